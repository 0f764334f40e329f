// Errors are absl::Status values that also carry a stable reason and the facts as fields.
// docs/api.md lists them.
//
//   if (ErrorReason(status) == "OUT_OF_MEMORY") Shrink(ErrorField(status, "node"));
#pragma once

#include <absl/status/status.h>

#include <map>
#include <string>
#include <string_view>

namespace gpuyard {

using ErrorFieldMap = std::map<std::string, std::string>;

absl::Status MakeError(absl::StatusCode code, std::string_view reason, std::string_view message,
                       const ErrorFieldMap& fields = {});

// MakeError with the code INVALID_ARGUMENT.
absl::Status InvalidArgument(std::string_view reason, std::string_view message,
                             const ErrorFieldMap& fields = {});

// Puts "context: " before the message, and adds `fields` to those it has. OK stays OK.
absl::Status WithContext(const absl::Status& status, std::string_view context,
                         const ErrorFieldMap& fields = {});

// Each is empty if the status has none.
std::string ErrorReason(const absl::Status& status);
std::string ErrorField(const absl::Status& status, std::string_view key);
ErrorFieldMap ErrorFields(const absl::Status& status);

}  // namespace gpuyard
