#pragma once

#include <string>
#include <string_view>

namespace gpuyard::server {

// SHA-256, in hexadecimal.
std::string Digest(std::string_view bytes);

// Takes the same time wherever they differ.
bool SameDigest(std::string_view a, std::string_view b);

// Unguessable, in hexadecimal.
std::string RandomHex(size_t bytes);

}  // namespace gpuyard::server
