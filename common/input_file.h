#pragma once

#include <absl/status/statusor.h>

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <optional>
#include <span>

#include "common/unique_fd.h"

namespace gpuyard {

// Reads a file or a pipe from start to end. Its errors do not name the path.
class InputFile {
 public:
  static absl::StatusOr<InputFile> Open(const std::filesystem::path& path);

  // Fills `buffer` unless the file ends first, and says how many bytes it read.
  absl::StatusOr<size_t> Read(std::span<std::byte> buffer);

  // The bytes not yet read. Unknown for a pipe.
  std::optional<int64_t> remaining() const { return remaining_; }

 private:
  UniqueFd fd_;
  std::optional<int64_t> remaining_;
};

}  // namespace gpuyard
