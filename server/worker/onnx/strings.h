// Gives strings one width, so that they can travel as a tensor of bytes.
#pragma once

#include <absl/status/statusor.h>

#include <span>
#include <string>
#include <string_view>

namespace gpuyard::server {

struct PaddedStrings {
  int64_t width = 1;
  std::string bytes;  // Each string is followed by zero bytes up to `width`.
};

// `joined` holds the strings end to end, and `starts` says where each begins. A string that a
// client could not read back exactly is INVALID_ARGUMENT. A result larger than `most_bytes` is
// RESOURCE_EXHAUSTED.
absl::StatusOr<PaddedStrings> PadStrings(std::string_view joined, std::span<const size_t> starts,
                                         int64_t most_bytes);

}  // namespace gpuyard::server
