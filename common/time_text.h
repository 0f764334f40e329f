// Lengths of time, as people type them. The Python and Node.js clients have the same rules, and
// tests/client/time_cases.json holds the three to them.
#pragma once

#include <absl/status/statusor.h>

#include <string>
#include <string_view>

namespace gpuyard {

// Reads a time above zero, such as "30" (seconds), "500ms", "90min", "1h 30m", "2 Days", or Slurm's
// "1:30:00" and "1-12:00:00". One that has two readings, such as "1:30", is refused with both.
absl::StatusOr<double> ParseSeconds(std::string_view text);

// Such as "1h30m", which ParseSeconds reads back.
std::string DurationText(double seconds);

}  // namespace gpuyard
