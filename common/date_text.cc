#include "common/date_text.h"

#include <absl/strings/ascii.h>
#include <absl/strings/numbers.h>
#include <absl/strings/str_cat.h>
#include <absl/strings/str_replace.h>

#include <array>
#include <regex>

#include "common/status_macros.h"
#include "common/text.h"
#include "common/time_text.h"
#include "gpuyard/errors.h"

namespace gpuyard {
namespace {

constexpr size_t kLongestDateText = 100;
constexpr std::array<std::string_view, 12> kMonthNames = {
    "january", "february", "march",     "april",   "may",      "june",
    "july",    "august",   "september", "october", "november", "december"};
// In the order of absl::Weekday.
constexpr std::array<std::string_view, 7> kWeekdayNames = {
    "monday", "tuesday", "wednesday", "thursday", "friday", "saturday", "sunday"};

// The place of the name that begins with `word`, which needs three letters.
template <size_t kCount>
std::optional<int> PlaceOfName(const std::array<std::string_view, kCount>& names,
                               std::string_view word) {
  for (size_t place = 0; place < kCount; ++place) {
    if (word.size() >= 3 && names[place].starts_with(word)) return static_cast<int>(place);
  }
  return std::nullopt;
}

int DigitsValue(const std::string& digits) {
  int value = 0;
  return absl::SimpleAtoi(digits, &value) ? value : 0;
}

// Takes the time of day out of the text, and then reads what is left as a day.
class DateReader {
 public:
  DateReader(std::string_view text, TimeDirection direction, absl::Time now, absl::TimeZone zone)
      : text_(text), step_(direction == TimeDirection::kFuture ? 1 : -1), now_(now), zone_(zone) {}

  absl::StatusOr<TypedTime> Read() {
    if (text_.size() > kLongestDateText) return Unreadable();
    rest_ = absl::StrReplaceAll(absl::AsciiStrToLower(text_),
                                {{"\xc2\xa0", " "}, {"\xe2\x80\xaf", " "}});
    absl::RemoveExtraAsciiWhitespace(&rest_);
    if (rest_ == "now") return TypedTime{now_};
    if (Take(R"(^(?:(?:now ?)?\+ ?|in )(.+)$)")) return FromNow(1);
    if (Take(R"(^(?:now ?)?- ?(.+)$)") || Take("^(.+) ago$")) return FromNow(-1);
    if (Take(R"(^@(\d{1,11})$)")) {
      int64_t seconds = 0;
      if (absl::SimpleAtoi(parts_[1], &seconds)) return TypedTime{absl::FromUnixSeconds(seconds)};
    }
    RETURN_IF_ERROR(TakeTimeOfDay());
    rest_ = std::regex_replace(rest_, std::regex(R"(,|\b(at|on|of)\b)"), " ");
    absl::RemoveExtraAsciiWhitespace(&rest_);
    ASSIGN_OR_RETURN(const absl::CivilDay day, ReadDay());
    if (!seconds_) return TypedTime{absl::FromCivil(day, zone_), absl::FromCivil(day + 1, zone_)};
    return OnDay(day);
  }

 private:
  // Removes the first match from the text, and keeps its groups.
  bool Take(const std::string& pattern) {
    std::smatch match;
    if (!std::regex_search(rest_, match, std::regex(pattern))) return false;
    parts_.assign(match.begin(), match.end());
    rest_ = absl::StrCat(match.prefix().str(), " ", match.suffix().str());
    absl::RemoveExtraAsciiWhitespace(&rest_);
    return true;
  }

  absl::Status Refuse(std::string_view why) const {
    return InvalidArgument("INVALID_REQUEST", absl::StrCat(Quote(text_), " ", why));
  }

  absl::Status Unreadable() const {
    return Refuse(
        "is not a date or a time of day; write it as in \"2027-03-05 14:00\", \"friday 9am\", "
        "\"14:00\" or \"+2h\"");
  }

  absl::Status Ambiguous(std::string_view one, std::string_view other) const {
    return Refuse(absl::StrCat("could mean ", one, " or ", other, "; write one of those"));
  }

  absl::StatusOr<TypedTime> FromNow(int sign) const {
    ASSIGN_OR_RETURN(const double seconds, ParseSeconds(parts_[1]));
    return TypedTime{now_ + absl::Seconds(sign * seconds)};
  }

  absl::Status TakeTimeOfDay() {
    rest_ = std::regex_replace(rest_, std::regex(R"((\d)[t_](\d))"), "$1 $2");
    rest_ = std::regex_replace(rest_, std::regex(R"(\b(noon|midday)\b)"), "12:00");
    if (Take(R"(\bmidnight\b)")) {
      if (!rest_.empty()) {
        return Ambiguous(absl::StrCat("\"", rest_, " 00:00\""),
                         absl::StrCat("\"", rest_, " 24:00\""));
      }
      seconds_ = 0;
      return absl::OkStatus();
    }
    if (!Take(R"(\b(\d\d?)(?:[:.](\d\d)(?::(\d\d))?)? ?([ap])\.?m\b\.?)") &&
        !Take(R"(\b(\d\d?):(\d\d)(?::(\d\d)(?:[.,]\d+)?)?()(?!\d))")) {
      if (!Take(R"((?:^|^[a-z]+ (?:at )?)(\d\d?)$)")) return absl::OkStatus();
      // "March 5" is a day.
      if (PlaceOfName(kMonthNames, parts_[0].substr(0, parts_[0].find(' ')))) {
        rest_ = parts_[0];
        return absl::OkStatus();
      }
      return Ambiguous(absl::StrCat("a time of day, as in ", parts_[1], ":00,"),
                       absl::StrCat("a time from now, as in +", parts_[1], "h"));
    }
    int hour = DigitsValue(parts_[1]);
    const int minute = DigitsValue(parts_[2]);
    const int second = DigitsValue(parts_[3]);
    const bool twelve_hour = !parts_[4].empty();
    if (twelve_hour ? hour < 1 || hour > 12 : hour * 3600 + minute * 60 + second > 24 * 3600) {
      return Refuse("has an hour that no day has");
    }
    if (minute > 59 || second > 59) return Refuse("has more than 59 minutes or seconds");
    if (twelve_hour) hour = hour % 12 + (parts_[4] == "p" ? 12 : 0);
    seconds_ = hour * 3600 + minute * 60 + second;
    return TakeZone();
  }

  absl::Status TakeZone() {
    if (Take(R"((?:^| )(?:utc|gmt)?([+-])(\d\d?)(?::?([0-5]\d))?$)")) {
      const int offset = DigitsValue(parts_[2]) * 3600 + DigitsValue(parts_[3]) * 60;
      if (offset > 14 * 3600) return Refuse("has an offset that no time zone has");
      zone_ = absl::FixedTimeZone(parts_[1] == "-" ? -offset : offset);
    } else if (Take(R"(\b(z|utc|gmt)\b)")) {
      zone_ = absl::UTCTimeZone();
    }
    // Abbreviations are not unique in the world, so only the local zone's own are read.
    for (int month = 0; month < 12; ++month) {
      const absl::TimeZone::CivilInfo local = zone_.At(now_ + absl::Hours(24 * 30 * month));
      const std::string name = absl::AsciiStrToLower(local.zone_abbr);
      if (!absl::ascii_isalpha(name[0]) || !Take(absl::StrCat("\\b", name, "\\b"))) continue;
      zone_ = absl::FixedTimeZone(local.offset);
      break;
    }
    return absl::OkStatus();
  }

  // Whether the day lies in the wrong direction, at the time of day that was given.
  bool IsBehind(absl::CivilDay day) const {
    if (!seconds_) return (day - absl::ToCivilDay(now_, zone_)) * step_ < 0;
    // The present minute has not passed yet.
    const absl::Time time = absl::FromCivil(absl::CivilSecond(day) + *seconds_, zone_);
    return step_ > 0 ? time + absl::Minutes(1) <= now_ : time > now_;
  }

  absl::StatusOr<absl::CivilDay> ReadDay() {
    const absl::CivilDay today = absl::ToCivilDay(now_, zone_);
    if (rest_.empty() && seconds_) return IsBehind(today) ? today + step_ : today;
    if (rest_ == "today") return today;
    if (rest_ == "tomorrow") return today + 1;
    if (rest_ == "yesterday") return today - 1;
    const bool next = Take("^next ");
    const std::optional<int> weekday =
        PlaceOfName(kWeekdayNames, rest_.substr(0, rest_.find_first_of(" .")));
    if (weekday) Take(R"(^[a-z]+\.?)");
    const auto fits = [&](absl::CivilDay day) {
      return static_cast<int>(absl::GetWeekday(day)) == *weekday;
    };
    if (weekday && rest_.empty()) {
      absl::CivilDay day = next ? today + 1 : today;
      while (!fits(day) || (!next && IsBehind(day))) day += next ? 1 : step_;
      if (!next) return day;
      return Ambiguous(absl::FormatCivilTime(day), absl::FormatCivilTime(day + 7));
    }
    if (next) return Unreadable();
    ASSIGN_OR_RETURN(const absl::CivilDay day, ReadDate(today));
    if (!weekday || fits(day)) return day;
    return Refuse(absl::StrCat("names two days, since ", absl::FormatCivilTime(day), " is a ",
                               kWeekdayNames[static_cast<size_t>(absl::GetWeekday(day))]));
  }

  absl::StatusOr<absl::CivilDay> ReadDate(absl::CivilDay today) {
    const auto number = [this](size_t part) { return DigitsValue(parts_[part]); };
    if (Take(R"(^(\d{4})[-/.](\d\d?)[-/.](\d\d?)$)") || Take(R"(^(\d{4})(\d\d)(\d\d)$)")) {
      return Date(today, number(1), number(2), number(3));
    }
    if (!seconds_ && Take(R"(^([01]?\d|2[0-3])\.([0-5]\d)$)")) {
      return Ambiguous(absl::StrCat("the time ", parts_[1], ":", parts_[2]),
                       "a date such as 2027-03-05");
    }
    if (Take(R"(^(\d\d?)[-/.](\d\d?)(?:[-/.](\d{4})?)?$)")) {
      const absl::StatusOr<absl::CivilDay> day_first = Date(today, number(3), number(2), number(1));
      const absl::StatusOr<absl::CivilDay> month_first =
          Date(today, number(3), number(1), number(2));
      if (!day_first.ok() || !month_first.ok() || *day_first == *month_first) {
        return day_first.ok() ? day_first : month_first;
      }
      return Ambiguous(absl::FormatCivilTime(*day_first), absl::FormatCivilTime(*month_first));
    }
    if (Take(R"(^([a-z]+)\.? (\d\d?)(?:st|nd|rd|th)?(?: (\d{4}))?$)")) {
      std::swap(parts_[1], parts_[2]);
    } else if (!Take(R"(^(\d\d?)(?:st|nd|rd|th|\.)?[ -]?([a-z]+)\.?(?:[ -](\d{4}))?$)")) {
      return Unreadable();
    }
    const std::optional<int> month = PlaceOfName(kMonthNames, parts_[2]);
    if (!month) return Unreadable();
    return Date(today, number(3), *month + 1, number(1));
  }

  // A year of 0 stands for the nearest one in the wanted direction.
  absl::StatusOr<absl::CivilDay> Date(absl::CivilDay today, int year, int month, int day) const {
    absl::CivilDay date(year == 0 ? today.year() : year, month, day);
    if (year == 0 && (date - today) * step_ < 0) {
      date = absl::CivilDay(today.year() + step_, month, day);
    }
    if (date.month() != month || date.day() != day) return Refuse("is not a day of the calendar");
    return date;
  }

  absl::StatusOr<TypedTime> OnDay(absl::CivilDay day) const {
    const absl::TimeZone::TimeInfo found = zone_.At(absl::CivilSecond(day) + *seconds_);
    if (found.kind == absl::TimeZone::TimeInfo::UNIQUE) return TypedTime{found.pre};
    if (found.kind == absl::TimeZone::TimeInfo::SKIPPED) {
      return Refuse(absl::StrCat("does not exist, since the clocks go forward to ",
                                 DateTimeText(found.trans, zone_)));
    }
    constexpr std::string_view kWithOffset = "%Y-%m-%d %H:%M%Ez";
    return Ambiguous(absl::FormatTime(kWithOffset, found.pre, zone_),
                     absl::FormatTime(kWithOffset, found.post, zone_));
  }

  const std::string_view text_;
  const int step_;  // 1 towards the future, and -1 towards the past.
  const absl::Time now_;
  absl::TimeZone zone_;
  std::string rest_;
  std::vector<std::string> parts_;
  std::optional<int> seconds_;  // Since the day began, by the clock.
};

}  // namespace

absl::StatusOr<TypedTime> ParseDateTime(std::string_view text, TimeDirection direction,
                                        absl::Time now, absl::TimeZone zone) {
  return DateReader(text, direction, now, zone).Read();
}

std::string DateTimeText(absl::Time time, absl::TimeZone zone) {
  const bool has_seconds = absl::ToCivilSecond(time, zone).second() != 0;
  return absl::FormatTime(has_seconds ? "%Y-%m-%d %H:%M:%S %Z" : "%Y-%m-%d %H:%M %Z", time, zone);
}

}  // namespace gpuyard
