// Reads and replaces small files whole.
#pragma once

#include <absl/status/statusor.h>
#include <sys/stat.h>

#include <filesystem>
#include <string>
#include <string_view>

namespace gpuyard::cli {

// Only its owner can read it. Whatever was at `path` stays until the new file is whole.
absl::Status WritePrivateFile(const std::filesystem::path& path, std::string_view text);
// The same, but it gets the owner of `folder`, its group, and that group's right to read.
absl::Status WriteFolderOwnersFile(const std::filesystem::path& path, std::string_view text,
                                   const struct stat& folder);
// Empty if there is no such file.
absl::StatusOr<std::string> ReadTextFile(const std::filesystem::path& path);

}  // namespace gpuyard::cli
