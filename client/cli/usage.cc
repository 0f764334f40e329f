// gpuyard usage

#include "client/cli/usage.h"

#include <absl/strings/ascii.h>
#include <absl/strings/match.h>
#include <absl/strings/str_cat.h>
#include <absl/strings/str_format.h>
#include <absl/strings/str_replace.h>

#include <algorithm>
#include <iostream>

#include "client/cli/message_json.h"
#include "client/cli/session.h"
#include "client/cpp/messages.h"
#include "client/cpp/terminal_text.h"
#include "common/date_text.h"
#include "common/status_macros.h"
#include "gpuyard/errors.h"
#include "gpuyard/print.h"

namespace gpuyard::cli {
namespace {

struct UsageFlags {
  std::optional<Seconds> period;
  std::string from;
  std::string to;
  bool csv = false;
};

// A spreadsheet runs "=1+1" as a formula, and reads "007" as a number and "mar1" as a date.
bool SpreadsheetWouldConvert(const std::string& name) {
  if (name.empty() || name == "(unknown)") return false;
  // Some read the full-width forms of =, +, - and @ as those.
  if (!absl::ascii_isascii(name[0])) return name.starts_with("\xef\xbc");
  if (!absl::ascii_isalpha(name[0]) && name[0] != '_') return true;
  const std::string word = absl::AsciiStrToLower(name);
  if (word == "true" || word == "false") return true;
  const size_t end = word.find_first_of("0123456789-./ ");
  if (end < 3 || end == std::string::npos ||
      std::ranges::any_of(word.substr(end), absl::ascii_isalpha)) {
    return false;
  }
  return absl::StrContains(
      " january february march april may june july august september october november december",
      " " + word.substr(0, end));
}

std::string CsvText(const std::string& name) {
  std::string text = internal::Printable(name);
  if (SpreadsheetWouldConvert(text)) text.insert(0, "'");
  if (text.find_first_of(",;\" ") == std::string::npos) return text;
  return absl::StrCat("\"", absl::StrReplaceAll(text, {{"\"", "\"\""}}), "\"");
}

absl::Status ShowUsage(const CommonFlags& common, const UsageFlags& flags) {
  if (flags.csv && common.json) {
    return InvalidArgument("INVALID_REQUEST", "give --csv or --json, not both");
  }
  ASSIGN_OR_RETURN(const UsageRange range, ParseUsageRange(flags.from, flags.to));
  ASSIGN_OR_RETURN(const Session session, Session::Open(common));
  ASSIGN_OR_RETURN(const std::vector<v1::Usage> usage,
                   session.status().Usage(session.call, flags.period, range));
  if (flags.csv) {
    std::cout << UsageCsv(usage);
  } else if (common.json) {
    std::cout << Dump(UsageJson(usage)) << '\n';
  } else {
    std::cout << (usage.empty() ? "No use of a GPU is on record.\n" : "")
              << internal::ToEach(usage, internal::ToUserUsage);
  }
  return absl::OkStatus();
}

Command::Parser DateInto(std::string& value) {
  return [&value](const std::string& text) {
    value = text;
    return ParseDateTime(text, TimeDirection::kPast).status();
  };
}

}  // namespace

Json UsageJson(const std::vector<v1::Usage>& usage) {
  Json users = MessagesJson(usage);
  for (size_t i = 0; i < usage.size(); ++i) {
    users[i]["gpu_hours"] = internal::ToUserUsage(usage[i]).total_gpu_hours();
  }
  return {{"usage", users}};
}

std::string UsageCsv(const std::vector<v1::Usage>& usage) {
  std::string text =
      "user,gpu_hours,job_gpu_hours,leased_gpu_hours,used_gpu_hours,idle_gpu_hours,"
      "unmeasured_gpu_hours,unleased_gpu_hours,energy_kwh,unmetered_gpu_hours\n";
  for (const UserUsage& it : internal::ToEach(usage, internal::ToUserUsage)) {
    text += CsvText(it.user);
    for (const std::optional<double>& figure : std::initializer_list<std::optional<double>>{
             it.total_gpu_hours(), it.job_gpu_hours, it.leased_gpu_hours, it.used_gpu_hours,
             it.idle_gpu_hours, it.unmeasured_gpu_hours, it.unleased_gpu_hours, it.energy_kwh,
             it.unmetered_gpu_hours}) {
      absl::StrAppend(&text, ",", figure.has_value() ? absl::StrFormat("%.6f", *figure) : "");
    }
    text += '\n';
  }
  return text;
}

absl::StatusOr<UsageRange> ParseUsageRange(std::string_view from, std::string_view to) {
  UsageRange range;
  if (!from.empty()) {
    ASSIGN_OR_RETURN(const TypedTime start, ParseDateTime(from, TimeDirection::kPast));
    range.start = absl::ToChronoTime(start.time);
  }
  if (!to.empty()) {
    ASSIGN_OR_RETURN(const TypedTime end, ParseDateTime(to, TimeDirection::kPast));
    range.end = absl::ToChronoTime(end.day_end.value_or(end.time));
  }
  return range;
}

void AddUsageCommand(Command program) {
  auto& flags = program.Keep<UsageFlags>();
  const Command usage =
      program.Add("usage", "Give each user's leased and used GPU-hours, and their energy",
                  [&flags](const CommonFlags& common) { return ShowUsage(common, flags); });
  const Flag since =
      usage.Time("--since", flags.period, "Count only this far back, such as 12h or 30d");
  usage.Parsed("--from", "DATE", DateInto(flags.from), "Count from this day or time")
      .Excludes(since);
  usage.Parsed("--to", "DATE", DateInto(flags.to), "Count to the end of this day, or to this time");
  usage.Switch("--csv", flags.csv, "Print CSV, for a spreadsheet");
}

}  // namespace gpuyard::cli
