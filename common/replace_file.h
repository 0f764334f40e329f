#pragma once

#include <absl/status/status.h>

#include <filesystem>
#include <initializer_list>
#include <string_view>

namespace gpuyard {

// Writes the pieces beside `path` and then renames, so that no reader sees half a file. It does not
// sync, and its errors do not name the path.
absl::Status ReplaceFile(const std::filesystem::path& path,
                         std::initializer_list<std::string_view> pieces);

}  // namespace gpuyard
