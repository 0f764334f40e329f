#pragma once

#include <absl/status/statusor.h>

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <functional>
#include <optional>
#include <span>

#include "common/unique_fd.h"

namespace gpuyard {

// Reads a file or a pipe from start to end. Its errors do not name the path.
class InputFile {
 public:
  using Filler = std::function<absl::Status(std::span<std::byte>)>;

  static absl::StatusOr<InputFile> Open(const std::filesystem::path& path);
  // A member of an archive. `fill` gives its next bytes, and is never asked for more than `size`.
  InputFile(int64_t size, Filler fill) : remaining_(size), fill_(std::move(fill)) {}

  // Goes to `offset` from the start of a regular file. It fails past the end.
  absl::Status Seek(uint64_t offset);

  // Fills `buffer` unless the file ends first, and says how many bytes it read.
  absl::StatusOr<size_t> Read(std::span<std::byte> buffer);

  // The bytes not yet read. Unknown for a pipe.
  std::optional<int64_t> remaining() const { return remaining_; }

 private:
  InputFile() = default;

  UniqueFd fd_;
  std::optional<int64_t> remaining_;
  Filler fill_;
};

}  // namespace gpuyard
