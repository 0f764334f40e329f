#include "proto/grpc_status.h"

#include <string>
#include <string_view>

#include <absl/strings/numbers.h>

#include "common/text.h"
#include "gpuyard/errors.h"
#include "gpuyard/v1/errors.pb.h"

namespace gpuyard {
namespace {

constexpr std::string_view kErrorInfoType = "type.googleapis.com/google.rpc.ErrorInfo";

// Errors travel in headers, which clients begin to drop past 8 KiB. The message is sent twice,
// and each byte outside ASCII takes three.
constexpr size_t kMaxMessageBytes = 1200;
constexpr size_t kMaxFieldBytes = 1024;
constexpr size_t kMaxDetailsBytes = 3000;

}  // namespace

grpc::Status ToGrpcStatus(const absl::Status& status) {
  if (status.ok()) return grpc::Status::OK;
  v1::ErrorInfo info;
  info.set_reason(ErrorReason(status));
  info.set_domain("gpuyard");
  for (const auto& [key, value] : ErrorFields(status)) {
    (*info.mutable_metadata())[key] = Abbreviate(value, kMaxFieldBytes);
  }
  const std::string message = Abbreviate(status.message(), kMaxMessageBytes);
  v1::ErrorStatus details;
  details.set_code(status.raw_code());
  if (message.size() + info.ByteSizeLong() <= kMaxDetailsBytes) details.set_message(message);
  v1::ErrorDetail* detail = details.add_details();
  detail->set_type_url(kErrorInfoType);
  detail->set_value(info.SerializeAsString());
  if (int64_t seconds = 0; absl::SimpleAtoi(ErrorField(status, "retry_after_seconds"), &seconds)) {
    v1::RetryInfo retry;
    retry.mutable_retry_delay()->set_seconds(seconds);
    detail = details.add_details();
    detail->set_type_url("type.googleapis.com/google.rpc.RetryInfo");
    detail->set_value(retry.SerializeAsString());
  }
  return {static_cast<grpc::StatusCode>(status.code()), message, details.SerializeAsString()};
}

absl::Status FromGrpcStatus(const grpc::Status& status) {
  if (status.ok()) return absl::OkStatus();
  const auto code = static_cast<absl::StatusCode>(status.error_code());
  v1::ErrorStatus details;
  if (details.ParseFromString(status.error_details())) {
    for (const v1::ErrorDetail& detail : details.details()) {
      v1::ErrorInfo info;
      if (detail.type_url() != kErrorInfoType || !info.ParseFromString(detail.value())) continue;
      return MakeError(code, info.reason(), status.error_message(),
                       {info.metadata().begin(), info.metadata().end()});
    }
  }
  return {code, status.error_message()};
}

}  // namespace gpuyard
