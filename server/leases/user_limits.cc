#include "server/leases/user_limits.h"

#include <absl/strings/ascii.h>
#include <absl/strings/match.h>
#include <absl/strings/numbers.h>
#include <absl/strings/str_cat.h>
#include <absl/strings/str_replace.h>
#include <absl/strings/str_split.h>
#include <absl/strings/strip.h>

#include <algorithm>
#include <cmath>

#include "common/status_macros.h"
#include "common/text.h"
#include "common/time_text.h"
#include "gpuyard/errors.h"
#include "server/leases/snapshot.h"

namespace gpuyard::server {
namespace {

constexpr std::string_view kLimitsFileSource = "the limits file";
constexpr double kMostGpusInLimit = 1e6;
constexpr double kMostSecondsInLimit = 100 * 365 * 86400.0;

// The user's own line decides, or else the most generous of their groups, or else the default.
template <typename Value>
std::optional<Value> LimitInFile(const Limits& limits, const std::string& user,
                                 std::optional<Value> UserLimits::* field) {
  const auto own = limits.users.find(user);
  if (own != limits.users.end() && (own->second.*field).has_value()) return own->second.*field;
  std::optional<Value> most;
  for (const auto& [name, group] : limits.groups) {
    if (group.members.contains(user)) most = std::max(most, group.each.*field);
  }
  return most.has_value() ? most : limits.defaults.*field;
}

bool MeansNoLimit(std::string_view value) { return absl::EqualsIgnoreCase(value, "unlimited"); }

absl::StatusOr<int64_t> ParseGpuLimit(std::string_view value) {
  if (MeansNoLimit(value)) return UserLimits::kAnyGpus;
  if (double gpus = 0; absl::SimpleAtod(value, &gpus) && gpus >= 0 && gpus <= kMostGpusInLimit) {
    return std::llround(gpus * kWholeGpu);
  }
  return absl::InvalidArgumentError(
      absl::StrCat(Quote(value), " is not a number of GPUs, such as 2, 0.5 or unlimited"));
}

absl::StatusOr<Clock::duration> ParseLengthLimit(std::string_view value) {
  if (MeansNoLimit(value)) return UserLimits::kAnyLength;
  ASSIGN_OR_RETURN(const double seconds, ParseSeconds(value));
  return FromSeconds(std::min(seconds, kMostSecondsInLimit));
}

struct LimitsLine {
  std::vector<std::string> subject;  // Such as {"user", "ann"}.
  std::map<std::string, std::string> settings;
};

// A value runs up to the next key, so it may hold spaces, as "1h 30m" and "ann, bob" do.
absl::StatusOr<LimitsLine> SplitLimitsLine(std::string_view text) {
  const std::string spaced =
      absl::StrReplaceAll(text, {{"=", " = "}, {"\"", ""}, {"\xc2\xa0", " "}});
  const std::vector<std::string> words =
      absl::StrSplit(spaced, absl::ByAnyChar(" \t"), absl::SkipEmpty());
  LimitsLine line;
  std::string* value = nullptr;
  for (size_t i = 0; i < words.size(); ++i) {
    if (i + 1 < words.size() && words[i + 1] == "=") {
      const std::string key = absl::StrReplaceAll(absl::AsciiStrToLower(words[i++]), {{"_", "-"}});
      const auto [setting, is_new] = line.settings.try_emplace(key);
      if (!is_new) return absl::InvalidArgumentError(absl::StrCat(Quote(key), " is set twice"));
      value = &setting->second;
    } else if (value == nullptr) {
      line.subject.push_back(words[i]);
    } else {
      absl::StrAppend(value, value->empty() ? "" : " ", words[i]);
    }
  }
  return line;
}

absl::Status ReadLimitsLine(std::string_view text, std::set<std::string>& seen, Limits& limits) {
  ASSIGN_OR_RETURN(const LimitsLine line, SplitLimitsLine(text));
  if (line.subject.empty() && line.settings.empty()) return absl::OkStatus();
  const std::string kind = line.subject.empty() ? "" : absl::AsciiStrToLower(line.subject[0]);
  const bool is_named = kind == "user" || kind == "group";
  if (is_named ? line.subject.size() != 2 : kind != "default" || line.subject.size() != 1) {
    return absl::InvalidArgumentError(
        "write `default`, `user NAME` or `group NAME`, and then settings such as gpus=2");
  }
  const std::string name = is_named ? line.subject[1] : "";
  if (!std::ranges::all_of(name, absl::ascii_isgraph) || absl::StrContains(name, ',')) {
    return absl::InvalidArgumentError(absl::StrCat(Quote(name), " is not one name, in ASCII"));
  }
  if (!seen.insert(absl::StrCat(kind, " ", name)).second) {
    return absl::InvalidArgumentError(
        absl::StrCat(kind, is_named ? " " : "", name, " has a line already"));
  }
  GroupLimits* group = kind == "group" ? &limits.groups[name] : nullptr;
  UserLimits& own = group != nullptr ? group->each
                    : is_named       ? limits.users[name]
                                     : limits.defaults;
  for (const auto& [key, value] : line.settings) {
    if (key == "max-lease") {
      ASSIGN_OR_RETURN(own.max_length, ParseLengthLimit(value));
    } else if (key == (group == nullptr ? "gpus" : "gpus-each")) {
      ASSIGN_OR_RETURN(own.gpus, ParseGpuLimit(value));
    } else if (key == "gpus") {
      ASSIGN_OR_RETURN(group->gpus, ParseGpuLimit(value));
    } else if (key == "members" && group != nullptr) {
      if (!std::ranges::all_of(value, absl::ascii_isprint)) {
        return absl::InvalidArgumentError("the members' names must be in ASCII");
      }
      group->members = absl::StrSplit(value, absl::ByAnyChar(", "), absl::SkipEmpty());
    } else {
      return absl::InvalidArgumentError(absl::StrCat(
          Quote(key), " is not a setting here; use ",
          group == nullptr ? "gpus or max-lease" : "members, gpus, gpus-each or max-lease"));
    }
  }
  return absl::OkStatus();
}

}  // namespace

std::vector<Limits::Quota> Limits::QuotasOf(const std::string& user,
                                            const LeaseOptions& options) const {
  std::vector<Quota> quotas;
  if (const std::optional<int64_t> own = LimitInFile(*this, user, &UserLimits::gpus)) {
    quotas.push_back({"", *own, kLimitsFileSource});
  } else if (options.quota_gpus.has_value()) {
    quotas.push_back({"", *options.quota_gpus * kWholeGpu, "--quota-leased-gpus"});
  }
  for (const auto& [name, group] : groups) {
    if (group.gpus.has_value() && group.members.contains(user)) {
      quotas.push_back({name, *group.gpus, kLimitsFileSource});
    }
  }
  std::erase_if(quotas, [](const Quota& quota) { return quota.gpus == UserLimits::kAnyGpus; });
  return quotas;
}

std::optional<Limits::Length> Limits::MaxLengthOf(const std::string& user,
                                                  const LeaseOptions& options) const {
  const std::optional<Clock::duration> most = LimitInFile(*this, user, &UserLimits::max_length);
  if (most == UserLimits::kAnyLength) return std::nullopt;
  if (most.has_value()) return Length{*most, kLimitsFileSource};
  if (options.max_length.has_value()) return Length{*options.max_length, "--max-lease"};
  return std::nullopt;
}

bool Limits::IsMember(const std::string& user, const std::string& group) const {
  const auto found = groups.find(group);
  return found != groups.end() && found->second.members.contains(user);
}

absl::StatusOr<Limits> ParseLimits(std::string_view text) {
  if (absl::StrContains(text, '\0')) {
    return absl::InvalidArgumentError("it holds zero bytes, as UTF-16 does; save it as UTF-8");
  }
  absl::ConsumePrefix(&text, "\xef\xbb\xbf");
  const std::string lines = absl::StrReplaceAll(text, {{"\r\n", "\n"}, {"\r", "\n"}});
  Limits limits;
  std::set<std::string> seen;
  int number = 0;
  for (const std::string_view line : absl::StrSplit(lines, '\n')) {
    ++number;
    const absl::Status read = ReadLimitsLine(line.substr(0, line.find('#')), seen, limits);
    if (!read.ok()) return WithContext(read, absl::StrCat("line ", number));
  }
  return limits;
}

}  // namespace gpuyard::server
