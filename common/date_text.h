// Dates and times of day as people type them, in local time.
#pragma once

#include <absl/status/statusor.h>
#include <absl/time/time.h>

#include <optional>
#include <string>
#include <string_view>

namespace gpuyard {

struct TypedTime {
  absl::Time time;
  // Set if the text named a day and no time of day. `time` is then the day's start, and this is the
  // next day's.
  std::optional<absl::Time> day_end;
};

// Where to look for a time that names no date, such as "14:00" or "friday".
enum class TimeDirection : uint8_t { kFuture, kPast };

// Reads "2027-03-05 14:00", "2027-03-05T14:00:00Z", "5 March 2pm", "tomorrow 9:00", "fri 18:00",
// "14:00", "now", "+2h", "in 90min", "3d ago" and the like. Text with two readings is refused, and
// the error gives both.
absl::StatusOr<TypedTime> ParseDateTime(std::string_view text, TimeDirection direction,
                                        absl::Time now = absl::Now(),
                                        absl::TimeZone zone = absl::LocalTimeZone());

// Such as "2027-03-05 14:00 CET", with seconds only if there are any. ParseDateTime reads it.
std::string DateTimeText(absl::Time time, absl::TimeZone zone = absl::LocalTimeZone());

}  // namespace gpuyard
