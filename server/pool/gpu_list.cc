#include "server/pool/gpu_list.h"

#include <absl/strings/ascii.h>
#include <absl/strings/match.h>
#include <absl/strings/numbers.h>
#include <absl/strings/str_cat.h>
#include <absl/strings/str_split.h>

#include <algorithm>
#include <optional>

#include "common/device_hint.h"
#include "common/status_macros.h"
#include "common/text.h"

namespace gpuyard::server {
namespace {

// More than any machine has. It bounds the work that a range can cause.
constexpr int32_t kLongestGpuRange = 1024;

std::optional<int32_t> ReadDigits(std::string_view text) {
  int32_t number = 0;
  if (!std::ranges::all_of(text, absl::ascii_isdigit) || !absl::SimpleAtoi(text, &number)) {
    return std::nullopt;
  }
  return number;
}

// Empty unless the text names one local GPU, by its number or its UUID.
std::optional<DeviceHint> ReadGpuName(std::string_view text) {
  if (const std::optional<int32_t> number = ReadDigits(text)) return DeviceHint{.index = number};
  absl::StatusOr<DeviceHint> hint = ParseDeviceHint(text);
  if (!hint.ok() || hint->type != "GPU" || !hint->IsLocal()) return std::nullopt;
  if (!hint->index.has_value() && hint->uuid_prefix.empty()) return std::nullopt;
  return *std::move(hint);
}

absl::Status AddListEntry(std::string_view entry, std::vector<std::string>& entries) {
  if (ReadGpuName(entry).has_value()) {
    entries.emplace_back(entry);
    return absl::OkStatus();
  }
  const std::pair<std::string_view, std::string_view> ends =
      absl::StrSplit(entry, absl::MaxSplits('-', 1));
  const std::optional<int32_t> first = ReadGpuName(ends.first).value_or(DeviceHint()).index;
  const std::optional<int32_t> last = ReadGpuName(ends.second).value_or(DeviceHint()).index;
  if (!first.has_value() || !last.has_value()) {
    return absl::InvalidArgumentError(
        absl::StrCat(Quote(entry), " names no GPU; write a number, a range such as 0-3, a name ",
                     "such as gpu:1, or a UUID. The whole list may also be all or none"));
  }
  if (*last < *first || *last - *first >= kLongestGpuRange) {
    return absl::InvalidArgumentError(
        absl::StrCat("the range ", Quote(entry),
                     *last < *first ? " runs backwards" : " has more GPUs than any machine"));
  }
  for (int64_t number = *first; number <= *last; ++number) entries.push_back(absl::StrCat(number));
  return absl::OkStatus();
}

absl::StatusOr<size_t> FindListedGpu(const std::string& entry, std::span<const std::string> uuids) {
  const DeviceHint hint = ReadGpuName(entry).value_or(DeviceHint{.index = -1});
  std::vector<size_t> matches;
  for (int32_t i = 0; i < std::ssize(uuids); ++i) {
    if (hint.index.value_or(i) == i && absl::StartsWithIgnoreCase(uuids[i], hint.uuid_prefix)) {
      matches.push_back(i);
    }
  }
  if (matches.size() == 1) return matches[0];
  if (!matches.empty()) {
    return absl::InvalidArgumentError(absl::StrCat(Quote(entry), " fits both ", uuids[matches[0]],
                                                   " and ", uuids[matches[1]],
                                                   "; give more of it"));
  }
  std::string known;
  for (size_t i = 0; i < uuids.size(); ++i) {
    absl::StrAppend(&known, i == 0 ? "" : ", ", i, " (", uuids[i], ")");
  }
  return absl::InvalidArgumentError(
      absl::StrCat("there is no GPU ", Quote(entry), "; ",
                   uuids.empty() ? "no GPU is visible" : "the visible GPUs are ", known));
}

}  // namespace

absl::StatusOr<std::vector<std::string>> ParseGpuList(std::string_view list, size_t gpu_count) {
  const std::vector<std::string_view> words =
      absl::StrSplit(list, absl::ByAnyChar(", \t\r\n"), absl::SkipEmpty());
  if (words.empty() && absl::StrContains(list, ',')) {
    return absl::InvalidArgumentError(
        absl::StrCat(Quote(list), " names no GPU; for that, write none"));
  }
  const auto is_only = [&](std::string_view word) {
    return words.size() == 1 && absl::EqualsIgnoreCase(words[0], word);
  };
  std::vector<std::string> entries;
  if (is_only("all")) {
    for (size_t number = 0; number < gpu_count; ++number) entries.push_back(absl::StrCat(number));
  } else if (!is_only("none")) {
    for (const std::string_view word : words) RETURN_IF_ERROR(AddListEntry(word, entries));
  }
  return entries;
}

absl::StatusOr<std::vector<size_t>> FindListedGpus(std::span<const std::string> entries,
                                                   std::span<const std::string> uuids) {
  std::vector<size_t> chosen;
  for (const std::string& entry : entries) {
    ASSIGN_OR_RETURN(const size_t place, FindListedGpu(entry, uuids));
    if (std::ranges::count(chosen, place) > 0) {
      return absl::InvalidArgumentError(
          absl::StrCat(Quote(entry), " names GPU ", place, " a second time"));
    }
    chosen.push_back(place);
  }
  return chosen;
}

}  // namespace gpuyard::server
