#include "server/worker/onnx/strings.h"

#include <absl/strings/str_cat.h>
#include <utf8_validity.h>

#include <algorithm>

namespace gpuyard::server {

absl::StatusOr<PaddedStrings> PadStrings(std::string_view joined, std::span<const size_t> starts,
                                         int64_t most_bytes) {
  const auto string_at = [&](size_t i) {
    const size_t end = i + 1 < starts.size() ? starts[i + 1] : joined.size();
    return joined.substr(starts[i], end - starts[i]);
  };
  PaddedStrings padded;
  for (size_t i = 0; i < starts.size(); ++i) {
    const std::string_view text = string_at(i);
    if (text.ends_with('\0') || !utf8_range::IsStructurallyValid(text)) {
      return absl::InvalidArgumentError(
          absl::StrCat("its string at index ", i,
                       " is not UTF-8, or ends with a zero byte; return binary data as uint8"));
    }
    padded.width = std::max<int64_t>(padded.width, std::ssize(text));
  }
  if (std::ssize(starts) > most_bytes / padded.width) {
    return absl::ResourceExhaustedError("its strings do not fit in the worker's memory");
  }
  padded.bytes.resize(starts.size() * padded.width);
  for (size_t i = 0; i < starts.size(); ++i) {
    std::ranges::copy(string_at(i), &padded.bytes[i * padded.width]);
  }
  return padded;
}

}  // namespace gpuyard::server
