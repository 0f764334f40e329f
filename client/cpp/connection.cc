#include "client/cpp/connection.h"

#include <absl/strings/str_cat.h>

#include <algorithm>
#include <cstdio>
#include <random>

#include "client/cpp/terminal_text.h"
#include "common/status_macros.h"
#include "common/text.h"
#include "gpuyard/errors.h"

namespace gpuyard::internal {
namespace {

constexpr Seconds kFirstRetryDelay(0.02);
constexpr Seconds kLongestRetryDelay(0.25);
// A job that takes its connection down each time must not be repeated for ever.
constexpr int kMaxOutages = 3;
constexpr size_t kMaxRememberedWarnings = 1000;

std::string RandomPrefix() {
  std::random_device random;
  std::string prefix;
  for (int i = 0; i < 4; ++i) absl::StrAppend(&prefix, absl::Hex(random(), absl::kZeroPad8));
  return prefix + "-";
}

bool IsSessionExpired(const absl::Status& status) {
  return absl::IsUnauthenticated(status) && ErrorReason(status) == "SESSION_EXPIRED";
}

}  // namespace

Connection::Connection(Address address, std::optional<int32_t> task, ConnectOptions options,
                       std::unique_ptr<PrivateServer> server)
    : server_(std::move(server)),
      address_(std::move(address)),
      task_(task),
      options_(std::move(options)),
      channel_(address_, task, options_.connect_timeout),
      handshake_(channel_, server_ ? Handshake::Server::kPrivate : Handshake::Server::kShared),
      request_id_prefix_(RandomPrefix()) {}

absl::Status Connection::Open(const Call& call) {
  absl::Status status = handshake_.Ensure(call).status();
  if (absl::IsDeadlineExceeded(status)) {
    return Unreachable(absl::StrCat("no answer in ", SecondsText(call.timeout().count())));
  }
  if (absl::IsUnimplemented(status)) return Unreachable("another service is there");
  return absl::IsUnavailable(status) ? Unreachable(status.message()) : status;
}

std::string Connection::FullName(std::string_view device) const {
  return task_.has_value() ? absl::StrCat("/task:", *task_, device) : std::string(device);
}

absl::Status Connection::TryOnce(const Call& call, Action action) {
  RETURN_IF_ERROR(call.Check());
  ASSIGN_OR_RETURN(const std::shared_ptr<const ClientIdentity> identity, handshake_.Ensure(call));
  absl::Status status = action(identity->For(call));
  if (absl::IsUnavailable(status)) handshake_.Doubt(*identity);
  if (IsSessionExpired(status)) handshake_.Expire(*identity);
  if (absl::IsUnimplemented(status) && ErrorReason(status).empty()) return TooOld(call);
  return status;
}

absl::Status Connection::Try(const Call& call, Action action) {
  absl::Status status = TryOnce(call, action);
  if (IsSessionExpired(status)) status = TryOnce(call, action);
  // An error that names a job is the server's own, so that server is not silent.
  const bool silent = absl::IsDeadlineExceeded(status) && ErrorReason(status) == "TIMEOUT" &&
                      ErrorField(status, "job").empty();
  if (silent != silent_ && !absl::IsCancelled(status)) silent_ = silent;
  if (!silent) return status;
  return WaitingFor(std::move(status), absl::StrCat("an answer from the server at ", address()));
}

absl::Status Connection::Retry(const Call& call, Action action) {
  absl::Status status = Try(call, action);
  if (!absl::IsUnavailable(status)) return status;
  Clock::time_point give_up_at = After(options_.connect_timeout);
  Seconds delay = kFirstRetryDelay;
  for (int outages = 1; call.retries() && Clock::now() < give_up_at;) {
    RETURN_IF_ERROR(call.Sleep(delay, absl::StrCat("the server at ", address(), " to come back")));
    delay = std::min(2 * delay, kLongestRetryDelay);
    const Clock::time_point start = Clock::now();
    status = Try(call, action);
    if (!absl::IsUnavailable(status)) return status;
    // An attempt that outlasted any try at connecting had reached the server.
    if (Clock::now() - start > 2 * options_.connect_timeout && ++outages <= kMaxOutages) {
      give_up_at = After(options_.connect_timeout);
    }
  }
  return ErrorReason(status).empty() ? Unreachable(status.message()) : status;
}

absl::Status Connection::TooOld(const Call& call) {
  ASSIGN_OR_RETURN(const Greeting greeting, Greet(channel_, call));
  return MakeError(
      absl::StatusCode::kUnimplemented, "SERVER_TOO_OLD",
      absl::StrCat("the server at ", address(), " is version ", greeting.server.version(),
                   ", and lacks this call of version " GPUYARD_VERSION "; upgrade the server"),
      {{"address", address()}});
}

absl::Status Connection::Unreachable(std::string_view cause) const {
  // gRPC puts the cause after several layers of its own.
  if (const size_t last = cause.rfind(": ");
      last != std::string_view::npos && cause.starts_with("failed to connect")) {
    cause.remove_prefix(last + 2);
  }
  return MakeError(absl::StatusCode::kUnavailable, "SERVER_UNREACHABLE",
                   server_ ? absl::StrCat("the private server has stopped (", cause, ")")
                           : absl::StrCat("cannot reach a gpuyard server at ", address(), " (",
                                          Abbreviate(cause, 300),
                                          "); start gpuyard-server, or check the address",
                                          address_.local && address_.tls == nullptr
                                              ? ""
                                              : ". One with TLS needs its own connection file"),
                   {{"address", address()}});
}

std::string Connection::NewRequestId() {
  return absl::StrCat(request_id_prefix_, request_count_.fetch_add(1, std::memory_order_relaxed));
}

void Connection::ShowWarnings(const std::vector<std::string>& warnings) {
  for (const std::string& warning : warnings) {
    if (options_.on_warning) {
      options_.on_warning(warning);
      continue;
    }
    const std::lock_guard lock(mutex_);
    if (shown_warnings_.size() >= kMaxRememberedWarnings) shown_warnings_.clear();
    if (shown_warnings_.insert(warning).second) {
      std::fprintf(stderr, "gpuyard: warning: %s\n", Printable(warning).c_str());
    }
  }
}

}  // namespace gpuyard::internal
