#include "common/time_text.h"

#include <absl/strings/numbers.h>
#include <absl/strings/str_cat.h>
#include <absl/time/time.h>

#include "common/text.h"

namespace gpuyard {

absl::StatusOr<double> ParseSeconds(std::string_view text) {
  double seconds = 0;
  if (text.ends_with('d') && absl::SimpleAtod(text.substr(0, text.size() - 1), &seconds)) {
    seconds *= 24 * 3600;
  } else if (absl::Duration duration; !absl::SimpleAtod(text, &seconds)) {
    seconds = absl::ParseDuration(text, &duration) ? absl::ToDoubleSeconds(duration) : 0;
  }
  if (seconds > 0) return seconds;
  return absl::InvalidArgumentError(
      absl::StrCat(Quote(text), " is not a time above zero; write it like 30, 500ms, 5m or 2h"));
}

}  // namespace gpuyard
