#include "server/monitor/monitor_process.h"

#include <absl/strings/str_cat.h>
#include <sys/socket.h>

#include <array>
#include <csignal>

#include "common/status_macros.h"
#include "server/base/log.h"
#include "server/pool/spawn.h"
#include "server/protocol/wire.h"

namespace gpuyard::server {
namespace {

// Without persistence mode, a driver takes several seconds to wake each GPU.
constexpr std::chrono::seconds kStartPatience{60};
constexpr std::chrono::seconds kAnswerPatience{5};
constexpr std::chrono::seconds kRestartPause{1};

}  // namespace

MonitorProcess::MonitorProcess(EventLoop& loop, const std::filesystem::path& worker_program,
                               const std::vector<std::string>& uuids,
                               std::function<void(GpuSample)> on_sample)
    : loop_(loop), arguments_{worker_program, "--monitor"}, on_sample_(std::move(on_sample)) {
  arguments_.insert(arguments_.end(), uuids.begin(), uuids.end());
}

void MonitorProcess::Ask(uint64_t round) {
  last_round_ = round;
  const Clock::time_point now = loop_.Now();
  // One that is stuck in the driver may outlive its killing, and then gets no company.
  if (pid_ == 0 && now >= next_start_) {
    next_start_ = now + kRestartPause;
    if (const absl::Status started = Start(); !started.ok()) trouble_ = started.message();
  }
  if (connection_ == nullptr) return;
  if (!unanswered_since_.has_value()) unanswered_since_ = now;
  if (now - *unanswered_since_ > (has_answered_ ? kAnswerPatience : kStartPatience)) return Kill();
  connection_->Send(std::string(reinterpret_cast<const char*>(&round), sizeof(round)));
}

absl::Status MonitorProcess::Start() {
  std::array<int, 2> ends{};
  if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends.data()) != 0) {
    return absl::ErrnoToStatus(errno, "socketpair");
  }
  UniqueFd ours(ends[0]);
  const UniqueFd theirs(ends[1]);
  const ProcessSpec spec{
      .arguments = arguments_,
      .environment = {{"OMP_NUM_THREADS", "1"}},
      .descriptors = {{STDOUT_FILENO, STDERR_FILENO}, {kMonitorFd, theirs.get()}}};
  ASSIGN_OR_RETURN(pid_, SpawnWatched([&] { return Spawn(spec); },
                                      [this](pid_t) { loop_.Post([this] { OnExit(); }); }));
  has_answered_ = false;
  unanswered_since_.reset();
  connection_ = std::make_unique<Connection>(
      loop_, std::move(ours), [this](std::string_view& bytes) { return Read(bytes); },
      [this] { Kill(); });
  return absl::OkStatus();
}

bool MonitorProcess::Read(std::string_view& bytes) {
  while (const std::optional<std::string_view> body = TakeFrame(bytes)) {
    absl::StatusOr<GpuSample> sample = DecodeSample(*body);
    if (!sample.ok()) return false;
    has_answered_ = true;
    unanswered_since_.reset();
    trouble_.clear();
    on_sample_(*std::move(sample));
  }
  return true;
}

void MonitorProcess::Kill() {
  kill(pid_, SIGKILL);
  connection_ = nullptr;
}

void MonitorProcess::OnExit() {
  connection_ = nullptr;
  std::string trouble =
      absl::StrCat("the process that reads the GPUs ", Reap(std::exchange(pid_, 0)).text);
  if (trouble != trouble_) LogWarning(trouble);
  trouble_ = std::move(trouble);
  Ask(last_round_);
}

}  // namespace gpuyard::server
