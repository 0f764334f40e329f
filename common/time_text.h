#pragma once

#include <absl/status/statusor.h>

#include <string_view>

namespace gpuyard {

// Reads a time above zero, such as "30" (seconds), "500ms", "1h30m" or "2d".
absl::StatusOr<double> ParseSeconds(std::string_view text);

}  // namespace gpuyard
