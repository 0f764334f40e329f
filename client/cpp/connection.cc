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

}  // namespace

Connection::Connection(Address address, std::optional<int32_t> task, ConnectOptions options,
                       std::unique_ptr<PrivateServer> server)
    : server_(std::move(server)),
      address_(std::move(address)),
      task_(task),
      options_(std::move(options)),
      channel_(address_, task, options_.connect_timeout),
      request_id_prefix_(RandomPrefix()) {}

absl::Status Connection::Open(const Call& call) {
  absl::Status status = opened_ ? absl::OkStatus() : Handshake(call, nullptr);
  if (absl::IsDeadlineExceeded(status)) {
    return Unreachable(absl::StrCat("no answer in ", SecondsText(call.timeout().count())));
  }
  if (absl::IsUnimplemented(status)) return Unreachable("another service is there");
  return absl::IsUnavailable(status) ? Unreachable(status.message()) : status;
}

std::string Connection::FullName(std::string_view device) const {
  return task_.has_value() ? absl::StrCat("/task:", *task_, device) : std::string(device);
}

absl::Status Connection::Try(const Call& call, Action action) {
  RETURN_IF_ERROR(call.Check());
  if (!opened_) RETURN_IF_ERROR(Handshake(call, nullptr));
  const std::shared_ptr<LocalSession> session = CurrentSession();
  absl::Status status = action({call, session.get()});
  if (absl::IsUnimplemented(status) && ErrorReason(status).empty()) return TooOld(call);
  if (!absl::IsUnauthenticated(status) || ErrorReason(status) != "SESSION_EXPIRED") return status;
  RETURN_IF_ERROR(Handshake(call, session.get()));
  return action({call, CurrentSession().get()});
}

absl::Status Connection::Retry(const Call& call, Action action) {
  absl::Status status = Try(call, action);
  if (!absl::IsUnavailable(status)) return status;
  Clock::time_point give_up_at = After(options_.connect_timeout);
  Seconds delay = kFirstRetryDelay;
  for (int outages = 1; call.retries() && Clock::now() < give_up_at;) {
    RETURN_IF_ERROR(call.Sleep(delay));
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

std::shared_ptr<LocalSession> Connection::CurrentSession() {
  const std::lock_guard lock(mutex_);
  return session_;
}

absl::Status Connection::Handshake(const Call& call, const LocalSession* expired) {
  ASSIGN_OR_RETURN(const auto handshaking, call.Lock(handshake_mutex_));
  if (CurrentSession().get() != expired) return absl::OkStatus();

  std::shared_ptr<LocalSession> session;
  v1::GetServerResponse server;
  RETURN_IF_ERROR(channel_.Send({call, nullptr}, v1::GetServerRequest(), &server));
  if (address_.tls != nullptr) {
    opened_ = true;
    return absl::OkStatus();
  }
  const std::string instance_id = server.instance_id();
  if (auto opened = LocalSession::Open(instance_id, call); opened.ok()) {
    // Anyone can listen on an abstract socket, so the server must know the token.
    const absl::Status known =
        channel_.Send({call, opened->get()}, v1::GetServerRequest(), &server);
    if (!known.ok() && !absl::IsUnauthenticated(known)) return known;
    if (known.ok()) session = *std::move(opened);
  } else {
    RETURN_IF_ERROR(call.Check());
  }
  if (session == nullptr) {
    // A server that has just gone must not pass for one on another machine.
    v1::GetServerResponse again;
    RETURN_IF_ERROR(channel_.Send({call, nullptr}, v1::GetServerRequest(), &again));
    if (again.instance_id() != instance_id) return absl::UnavailableError("it has just restarted");
  }
  const std::lock_guard lock(mutex_);
  session_ = std::move(session);
  opened_ = true;
  return absl::OkStatus();
}

absl::Status Connection::TooOld(const Call& call) {
  v1::GetServerResponse server;
  RETURN_IF_ERROR(channel_.Send({call, nullptr}, v1::GetServerRequest(), &server));
  return MakeError(
      absl::StatusCode::kUnimplemented, "SERVER_TOO_OLD",
      absl::StrCat("the server at ", address_.text, " is version ", server.version(),
                   ", and lacks this call of version " GPUYARD_VERSION "; upgrade the server"),
      {{"address", address_.text}});
}

absl::Status Connection::Unreachable(std::string_view cause) const {
  // gRPC puts the cause after several layers of its own.
  if (const size_t last = cause.rfind(": ");
      last != std::string_view::npos && cause.starts_with("failed to connect")) {
    cause.remove_prefix(last + 2);
  }
  return MakeError(absl::StatusCode::kUnavailable, "SERVER_UNREACHABLE",
                   server_ ? absl::StrCat("the private server has stopped (", cause, ")")
                           : absl::StrCat("cannot reach a gpuyard server at ", address_.text, " (",
                                          Abbreviate(cause, 300),
                                          "); start gpuyard-server, or check the address",
                                          address_.local && address_.tls == nullptr
                                              ? ""
                                              : ". One with TLS needs its own connection file"),
                   {{"address", address_.text}});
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
