#include "server/api/http/exchange.h"

#include "common/text.h"
#include "gpuyard/errors.h"
#include "server/api/http/json_tensors.h"

namespace gpuyard::server {
namespace {

// These follow Triton where it has the same error.
int HttpStatusOf(const absl::Status& error) {
  const std::string reason = ErrorReason(error);
  if (reason == "WRONG_METHOD") return 405;
  if (reason == "TRANSFER_STALLED") return 408;
  if (ErrorField(error, "limit") == "inference_bytes") return 413;
  if (reason == "QUOTA_EXCEEDED") return 429;
  if (reason == "OVERLOADED") return 503;
  switch (error.code()) {
    case absl::StatusCode::kUnauthenticated:
      return 401;
    case absl::StatusCode::kPermissionDenied:
      return 403;
    case absl::StatusCode::kNotFound:
      return 404;
    case absl::StatusCode::kInternal:
    case absl::StatusCode::kDataLoss:
    case absl::StatusCode::kUnknown:
      return 500;
    case absl::StatusCode::kUnimplemented:
      return 501;
    case absl::StatusCode::kUnavailable:
    case absl::StatusCode::kDeadlineExceeded:
      return 503;
    default:
      return 400;
  }
}

}  // namespace

HttpReply ErrorReply(const absl::Status& error) {
  constexpr size_t kMaxErrorBytes = 4096;
  HttpReply reply{.status = HttpStatusOf(error), .body = R"({"error":)"};
  WriteJsonString(Abbreviate(error.message(), kMaxErrorBytes), reply.body);
  WriteJsonString(ErrorReason(error), reply.body += R"(,"reason":)");
  reply.body += '}';
  if (reply.status == 401) reply.headers.emplace_back("WWW-Authenticate", "Bearer");
  if (reply.status == 405) reply.headers.emplace_back("Allow", ErrorField(error, "allow"));
  if (std::string seconds = ErrorField(error, "retry_after_seconds"); !seconds.empty()) {
    reply.headers.emplace_back("Retry-After", std::move(seconds));
  }
  return reply;
}

}  // namespace gpuyard::server
