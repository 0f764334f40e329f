// The small files that all of a user's clients share, in the folder `client` of the state folder.
#pragma once

#include <absl/status/statusor.h>

#include <filesystem>
#include <string>
#include <string_view>

namespace gpuyard::internal {

// Empty if the user has no home.
std::filesystem::path ClientStatePath(const std::filesystem::path& name);

// Gives the file's line, without white space around it. If there is no file, it stores `line`.
// Of several processes that do so at once, all get the same line.
absl::StatusOr<std::string> ReadOrCreateState(const std::filesystem::path& path,
                                              std::string_view line);

absl::Status ReplaceState(const std::filesystem::path& path, std::string_view line);

}  // namespace gpuyard::internal
