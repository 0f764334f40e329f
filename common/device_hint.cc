#include "common/device_hint.h"

#include <absl/strings/ascii.h>
#include <absl/strings/match.h>
#include <absl/strings/numbers.h>
#include <absl/strings/str_cat.h>
#include <absl/strings/str_split.h>

#include <algorithm>
#include <set>
#include <span>
#include <vector>

#include "common/text.h"
#include "gpuyard/errors.h"

namespace gpuyard {
namespace {

bool IsIdentifier(std::string_view text) {
  return !text.empty() && absl::ascii_isalpha(text[0]) &&
         std::ranges::all_of(text, [](char c) { return absl::ascii_isalnum(c) || c == '_'; });
}

bool IsUuidPrefix(std::string_view text) {
  if (!absl::StartsWithIgnoreCase(text, "GPU-") && !absl::StartsWithIgnoreCase(text, "MIG-")) {
    return false;
  }
  // '#' marks one of the logical devices of a split GPU.
  return text.size() > 4 && std::ranges::all_of(text.substr(4), [](char c) {
           return absl::ascii_isxdigit(c) || c == '-' || c == '#';
         });
}

// Spaces and a plus sign pass, as they do in Python's int().
bool ParseNumber(std::string_view text, std::optional<int32_t>* number) {
  if (text == "*") return true;
  int32_t value = 0;
  if (!absl::SimpleAtoi(text, &value) || value < 0) return false;
  *number = value;
  return true;
}

// `parts` is a type and perhaps an index.
bool ParseDevice(std::span<const std::string_view> parts, DeviceHint* hint) {
  if (parts.empty() || parts.size() > 2) return false;
  if (parts[0] != "*") {
    if (!IsIdentifier(parts[0])) return false;
    hint->type = absl::AsciiStrToUpper(parts[0]);
    if (hint->type == "CUDA") hint->type = "GPU";
  }
  return parts.size() == 1 || ParseNumber(parts[1], &hint->index);
}

bool IsShortDeviceType(std::string_view text) {
  const std::string type = absl::AsciiStrToUpper(text);
  return type == "CPU" || type == "GPU" || type == "CUDA" || type == "TPU";
}

// `key` is what the field sets; a hint sets nothing twice.
bool ParseField(std::string_view key, std::span<const std::string_view> parts, DeviceHint* hint) {
  if (key == "device") return ParseDevice(parts[0] == "device" ? parts.subspan(1) : parts, hint);
  if (parts.size() != 2) return false;
  if (key == "replica") return ParseNumber(parts[1], &hint->replica);
  if (key == "task") return ParseNumber(parts[1], &hint->task);
  if (key != "job") return false;
  if (parts[1] != "*") hint->job = parts[1];
  return parts[1] == "*" || IsIdentifier(parts[1]);
}

}  // namespace

bool DeviceHint::IsLocal() const {
  return (job.empty() || job == "localhost") && replica.value_or(0) == 0 && task.value_or(0) == 0;
}

std::string HintForTask(const std::string& text, std::optional<int32_t> task) {
  if (!task.has_value()) return text;
  const absl::StatusOr<DeviceHint> hint = ParseDeviceHint(text);
  if (!hint.ok() || hint->task != task) return text;
  std::string rest;
  for (const std::string_view field : absl::StrSplit(text, '/', absl::SkipEmpty())) {
    if (field.starts_with("job:") || field.starts_with("task:")) continue;
    absl::StrAppend(&rest, "/", field);
  }
  return rest;
}

absl::StatusOr<DeviceHint> ParseDeviceHint(std::string_view text) {
  DeviceHint hint;
  if (IsUuidPrefix(text)) {
    hint.type = "GPU";
    hint.uuid_prefix = absl::StrCat(absl::AsciiStrToUpper(text.substr(0, 4)),
                                    absl::AsciiStrToLower(text.substr(4)));
    return hint;
  }
  std::set<std::string_view> seen;
  for (const std::string_view field : absl::StrSplit(text, '/', absl::SkipEmpty())) {
    const std::vector<std::string_view> parts = absl::StrSplit(field, ':');
    const std::string_view key = IsShortDeviceType(parts[0]) ? "device" : parts[0];
    const bool repeated = !seen.insert(key).second;
    if (repeated || !ParseField(key, parts, &hint)) {
      return InvalidArgument(
          "INVALID_DEVICE",
          absl::StrCat("device hint ", Quote(text),
                       repeated ? absl::StrCat(" names more than one ", key) : " is malformed",
                       R"(; write it like "/gpu:1", "gpu", "/cpu:0" or "GPU-<uuid>")"),
          {{"device", std::string(text)}});
    }
  }
  return hint;
}

}  // namespace gpuyard
