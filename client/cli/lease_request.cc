#include "client/cli/lease_request.h"

#include <absl/strings/str_cat.h>

#include <cstdlib>

#include "client/cli/session.h"
#include "client/cpp/call.h"
#include "client/cpp/terminal_text.h"
#include "common/date_text.h"
#include "common/status_macros.h"
#include "common/text.h"
#include "gpuyard/errors.h"

namespace gpuyard::cli {
namespace {

// A job that starts while the server restarts should not fail for that.
constexpr Seconds kRestartPatience(3);
constexpr Seconds kReconnectDelay(0.1);
// A connection that takes longer than this shortens the wait.
constexpr Seconds kFreeConnectTime(1);
constexpr size_t kMaxPurposeBytes = 200;

absl::StatusOr<Session> OpenPatiently(const CommonFlags& common, const internal::Call& call,
                                      const LeaseOptions& options) {
  const internal::Call patience =
      call.Within(std::min(kRestartPatience, options.wait.value_or(kRestartPatience)));
  for (;;) {
    absl::StatusOr<Session> session = Session::Open(common, call);
    if (common.local || !absl::IsUnavailable(session.status()) ||
        !patience.Sleep(kReconnectDelay, "the server to start").ok()) {
      return session;
    }
  }
}

void WarnOfEmulation(const Granted& granted) {
  // A warning is not worth a failure, or a long wait.
  const Session& session = granted.session;
  const auto gpus = session.devices().List(session.call.Within(kRestartPatience), "GPU");
  if (!gpus.ok()) return;
  for (const Device& gpu : internal::ToDeviceList(*gpus).devices) {
    if (gpu.emulated && std::ranges::count(granted.lease.gpus(), gpu.name, &LeasedGpu::name) > 0) {
      Say("warning", absl::StrCat(gpu.name, " is emulated, so CUDA programs will not find it"));
    }
  }
}

}  // namespace

void AddGpuFlags(Command command, WishFlags& flags) {
  command.Count("--count", flags.count,
                "How many GPUs, all or none (default: 1, or one for each --device)");
  command.Size("--min-memory", flags.min_memory, "Only GPUs with at least this much memory in all");
  command.Text("--model", "TEXT", flags.model, "Only GPUs whose model contains this, such as H100")
      .NotEmpty();
  command.List("--device", "HINT", flags.devices, "Only this GPU; give it once for each")
      .NotEmpty();
  command.Size("--memory", flags.memory, "A share of this much of each GPU, instead of all of it");
}

void AddNumbersFlag(Command command, bool& numbers) {
  command.Switch("--numbers", numbers,
                 "Name the GPUs by number instead of UUID, as vLLM and DeepSpeed need");
}

void AddWishFlags(Command command, WishFlags& flags) {
  AddGpuFlags(command, flags);
  AddNumbersFlag(command, flags.numbers);
  command.Switch("--no-wait", flags.no_wait, "Fail if the GPUs are not free, instead of queueing");
  command.Text("--purpose", "TEXT", flags.purpose, "What other users see that the lease is for");
}

GpuWish WishOf(const WishFlags& flags) {
  return {.count = static_cast<int>(flags.count.value_or(0)),
          .min_memory_bytes = flags.min_memory.value_or(0),
          .model = flags.model,
          .devices = flags.devices,
          .memory_bytes = flags.memory.value_or(0)};
}

std::string PurposeOf(const WishFlags& flags) {
  return Abbreviate(internal::Printable(flags.purpose), kMaxPurposeBytes);
}

std::string LocalTimeText(LeaseInfo::Time time) { return DateTimeText(absl::FromChrono(time)); }

absl::StatusOr<Granted> WaitForLease(const CommonFlags& common, const WishFlags& flags,
                                     LeaseOptions options) {
  options.wish = WishOf(flags);
  options.purpose = PurposeOf(flags);
  options.numbers = flags.numbers;
  options.wait = flags.no_wait ? Seconds(0) : common.timeout;
  options.on_wait = [shown = std::string()](const LeaseInfo& lease) mutable {
    std::string line = absl::StrCat("number ", lease.queue_position, " in the queue",
                                    lease.state_cause.empty() ? "" : ": ", lease.state_cause);
    if (lease.expected_start_time) {
      const auto minute = std::chrono::ceil<std::chrono::minutes>(*lease.expected_start_time);
      absl::StrAppend(&line, "; expected to start by ", LocalTimeText(minute));
    }
    if (line != shown) Say("waiting", line);
    shown = std::move(line);
  };
  if (!options.on_notice) {
    options.on_notice = [](const LeaseNotice& notice) { Say("warning", notice.message); };
  }

  const internal::Call wait(common.timeout, options.stop);
  ASSIGN_OR_RETURN(Session session,
                   OpenPatiently(common, wait.WithGrace(internal::kLeaseWaitGrace), options));
  if (options.wait) options.wait = std::min(*options.wait, wait.remaining() + kFreeConnectTime);
  ASSIGN_OR_RETURN(Lease lease, session.leases().Acquire(session.call, options));
  Granted granted{std::move(session), std::move(lease)};
  WarnOfEmulation(granted);
  const LeaseInfo info = granted.lease.info();
  // A booking that sets the end has a notice of its own.
  if (info.expire_time && !info.time_limit &&
      std::ranges::count(info.notices, "booked", &LeaseNotice::kind) == 0) {
    Say("note",
        absl::StrCat("this server limits the length of leases, so this one ends in ",
                     internal::SpanText(*info.expire_time - std::chrono::system_clock::now())));
  }
  return granted;
}

absl::Status RefuseLocal(const CommonFlags& common, std::string_view command) {
  if (!common.local) return absl::OkStatus();
  return InvalidArgument(
      "INVALID_REQUEST",
      absl::StrCat("a private server ends with its command, and would undo `", command,
                   "` at once; start gpuyard-server, and leave out --local"));
}

std::string LeaseKey(const std::string& flag) {
  const char* variable = std::getenv(kLeaseKeyVariable);
  return flag.empty() && variable != nullptr ? variable : flag;
}

}  // namespace gpuyard::cli
