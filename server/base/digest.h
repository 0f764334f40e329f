#pragma once

#include <string>
#include <string_view>

namespace gpuyard::server {

// SHA-256, in hexadecimal.
std::string Digest(std::string_view bytes);

// Unguessable, in hexadecimal.
std::string RandomHex(size_t bytes);

}  // namespace gpuyard::server
