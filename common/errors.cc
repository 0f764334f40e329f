#include "gpuyard/errors.h"

#include <absl/strings/cord.h>
#include <absl/strings/str_cat.h>
#include <absl/strings/strip.h>

namespace gpuyard {
namespace {

constexpr std::string_view kReasonKey = "gpuyard/reason";
constexpr std::string_view kFieldPrefix = "gpuyard/field/";

std::string Payload(const absl::Status& status, std::string_view key) {
  return std::string(status.GetPayload(key).value_or(absl::Cord()));
}

}  // namespace

absl::Status MakeError(absl::StatusCode code, std::string_view reason, std::string_view message,
                       const ErrorFieldMap& fields) {
  absl::Status status(code, message);
  if (!reason.empty()) status.SetPayload(kReasonKey, absl::Cord(reason));
  for (const auto& [key, value] : fields) {
    status.SetPayload(absl::StrCat(kFieldPrefix, key), absl::Cord(value));
  }
  return status;
}

absl::Status InvalidArgument(std::string_view reason, std::string_view message,
                             const ErrorFieldMap& fields) {
  return MakeError(absl::StatusCode::kInvalidArgument, reason, message, fields);
}

absl::Status WithContext(const absl::Status& status, std::string_view context,
                         const ErrorFieldMap& fields) {
  if (status.ok()) return status;
  ErrorFieldMap merged = ErrorFields(status);
  merged.insert(fields.begin(), fields.end());
  return MakeError(status.code(), ErrorReason(status),
                   absl::StrCat(context, ": ", status.message()), merged);
}

std::string ErrorReason(const absl::Status& status) { return Payload(status, kReasonKey); }

std::string ErrorField(const absl::Status& status, std::string_view key) {
  return Payload(status, absl::StrCat(kFieldPrefix, key));
}

ErrorFieldMap ErrorFields(const absl::Status& status) {
  ErrorFieldMap fields;
  status.ForEachPayload([&](std::string_view key, const absl::Cord& value) {
    if (absl::ConsumePrefix(&key, kFieldPrefix)) fields.emplace(key, std::string(value));
  });
  return fields;
}

}  // namespace gpuyard
