// Reads and writes small files whole. Errors name the file.
#pragma once

#include <absl/status/statusor.h>
#include <sys/stat.h>

#include <filesystem>
#include <string>
#include <string_view>

namespace gpuyard::cli {

// Makes a file that only its owner can read. It refuses to replace one, since the secret would
// then get the rights of a file that anybody may have put there.
absl::Status CreatePrivateFile(const std::filesystem::path& path, std::string_view text);
// A new file gets the owner of `folder`, its group, and that group's right to read. One that
// exists keeps its own.
absl::Status WriteFolderOwnersFile(const std::filesystem::path& path, std::string_view text,
                                   const struct stat& folder);
// Empty if there is no such file.
absl::StatusOr<std::string> ReadTextFile(const std::filesystem::path& path);

}  // namespace gpuyard::cli
