// Files that save compiling a kernel twice, shared by all processes and build folders.
#pragma once

#include <string>

namespace standin {

std::string Checksum(const std::string& text);
// Empty if there is no such file.
std::string ReadFile(const std::string& path);

// A path with no extension for what is made from `key`, which must hold all that decides it.
std::string CacheStem(const std::string& key);
// Others see the whole file or none of it.
void WriteWhole(const std::string& path, const std::string& text);

}  // namespace standin
