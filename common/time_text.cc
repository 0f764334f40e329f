#include "common/time_text.h"

#include <absl/strings/ascii.h>
#include <absl/strings/match.h>
#include <absl/strings/numbers.h>
#include <absl/strings/str_cat.h>
#include <absl/strings/str_replace.h>
#include <absl/strings/str_split.h>
#include <absl/strings/strip.h>
#include <absl/time/time.h>

#include <algorithm>
#include <array>
#include <span>
#include <vector>

#include "common/status_macros.h"
#include "common/text.h"

namespace gpuyard {
namespace {

struct TimeUnit {
  std::string_view names;  // The shortest comes first.
  double seconds;
};

constexpr auto kTimeUnits = std::to_array<TimeUnit>({
    {"w wk wks week weeks", 7 * 86400},
    {"d day days", 86400},
    {"h hr hrs hour hours", 3600},
    {"m min mins minute minutes", 60},
    {"s sec secs second seconds", 1},
    {"ms msec msecs millisecond milliseconds", 1e-3},
    {"us", 1e-6},
    {"ns", 1e-9},
});

bool IsAmong(std::string_view word, std::string_view names) {
  return absl::StrContains(absl::StrCat(" ", names, " "), absl::StrCat(" ", word, " "));
}

std::string_view ShortestName(const TimeUnit& unit) {
  return unit.names.substr(0, unit.names.find(' '));
}

absl::Status NotATime(std::string_view text) {
  return absl::InvalidArgumentError(absl::StrCat(
      Quote(text), " is not a time above zero; write it like 30s, 90min, 1h30m, 2d or 1:30:00"));
}

absl::Status TwoReadings(std::string_view text, std::string_view one, std::string_view other) {
  return absl::InvalidArgumentError(absl::StrCat(Quote(text), " could mean ", one, " or ", other,
                                                 "; write the one that you mean"));
}

template <typename Test>
std::string_view TakeWhile(std::string_view& rest, Test test) {
  const std::string_view taken =
      rest.substr(0, std::ranges::find_if_not(rest, test) - rest.begin());
  rest.remove_prefix(taken.size());
  return taken;
}

// Slurm's forms: H:M:S, D-H, D-H:M and D-H:M:S.
absl::StatusOr<double> ReadClockForm(std::string_view text, std::string_view form) {
  const size_t dash = form.find('-');
  const bool has_days = dash != std::string_view::npos;
  std::vector<std::string_view> fields = absl::StrSplit(form.substr(has_days ? dash + 1 : 0), ':');
  fields.insert(fields.begin(), has_days ? form.substr(0, dash) : "0");
  if (fields.size() > 4) return NotATime(text);
  double seconds = 0;
  for (size_t i = 0; i < fields.size(); ++i) {
    double count = 0;
    if (!std::ranges::all_of(fields[i], absl::ascii_isdigit) ||
        !absl::SimpleAtod(fields[i], &count)) {
      return NotATime(text);
    }
    seconds += count * kTimeUnits[i + 1].seconds;
  }
  // Slurm reads two fields as minutes and seconds, and a clock shows hours and minutes.
  if (!has_days && fields.size() == 3 && seconds > 0) {
    return TwoReadings(text, DurationText(seconds), DurationText(seconds / 60));
  }
  return seconds;
}

absl::StatusOr<double> ReadNumbersWithUnits(std::string_view text, std::string_view rest) {
  const auto is_gap = [](char letter) { return letter == ',' || absl::ascii_isspace(letter); };
  double seconds = 0;
  const TimeUnit* last = nullptr;
  while (!rest.empty()) {
    const std::string_view digits = TakeWhile(rest, [](char letter) {
      return absl::ascii_isdigit(letter) || letter == '.' || letter == ',';
    });
    double count = 0;
    if (digits.starts_with(',') || digits.ends_with(',') ||
        !absl::SimpleAtod(absl::StrReplaceAll(digits, {{",", "."}}), &count)) {
      return NotATime(text);
    }
    TakeWhile(rest, absl::ascii_isspace);
    const std::string_view name = TakeWhile(rest, absl::ascii_isalpha);
    if (digits.size() > 4 && digits[digits.size() - 4] == ',') {
      return TwoReadings(text, absl::StrCat(absl::StrReplaceAll(digits, {{",", ""}}), name),
                         absl::StrCat(absl::StrReplaceAll(digits, {{",", "."}}), name));
    }
    if (IsAmong(name, "mo mon month months")) {
      return TwoReadings(text, absl::StrCat(30 * count, "d"), absl::StrCat(31 * count, "d"));
    }
    if (IsAmong(name, "y yr yrs year years")) {
      return TwoReadings(text, absl::StrCat(365 * count, "d"), absl::StrCat(366 * count, "d"));
    }
    if (name.empty() && rest.empty() && last != nullptr && last->seconds > 60) {
      return TwoReadings(text, DurationText(seconds + count * last[1].seconds),
                         DurationText(seconds + count));
    }
    // A last number with no unit is seconds, if nothing else could be meant.
    const bool is_seconds =
        name.empty() && rest.empty() && (last == nullptr || last->seconds == 60);
    const auto unit = std::ranges::find_if(
        kTimeUnits, [&](const TimeUnit& it) { return IsAmong(is_seconds ? "s" : name, it.names); });
    if (unit == kTimeUnits.end()) return NotATime(text);
    last = &*unit;
    seconds += count * unit->seconds;
    TakeWhile(rest, is_gap);
    absl::ConsumePrefix(&rest, "and ");
  }
  return seconds;
}

}  // namespace

absl::StatusOr<double> ParseSeconds(std::string_view text) {
  const std::string_view bare = absl::StripAsciiWhitespace(text);
  // systemd and others write months with a capital M. Nobody counts more than twelve of them.
  if (int count = 0; bare.ends_with('M') &&
                     absl::SimpleAtoi(bare.substr(0, bare.size() - 1), &count) && count > 0 &&
                     count <= 12) {
    return TwoReadings(text, absl::StrCat(count, "min"),
                       absl::StrCat(30 * count, "d (", count, count == 1 ? " month)" : " months)"));
  }
  double seconds = 0;
  if (!absl::SimpleAtod(bare, &seconds)) {
    ASSIGN_OR_RETURN(seconds, bare.find_first_of(":-") != std::string_view::npos
                                  ? ReadClockForm(text, bare)
                                  : ReadNumbersWithUnits(text, absl::AsciiStrToLower(bare)));
  }
  if (seconds > 0) return seconds;
  return NotATime(text);
}

std::string DurationText(double seconds) {
  if (seconds < 60) return absl::StrCat(seconds, "s");
  std::string text;
  absl::Duration rest = absl::Seconds(seconds + 0.5);
  for (const TimeUnit& unit : std::span(kTimeUnits).subspan(1, 4)) {
    const int64_t count = absl::IDivDuration(rest, absl::Seconds(unit.seconds), &rest);
    if (count > 0) absl::StrAppend(&text, count, ShortestName(unit));
  }
  return text;
}

}  // namespace gpuyard
