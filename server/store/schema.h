#pragma once

#include <span>

namespace gpuyard::server {

// The scripts that build the database, in order. Its version is the number that it has seen.
std::span<const char* const> Migrations();

}  // namespace gpuyard::server
