#include "server/pool/worker_process.h"

#include <absl/strings/str_cat.h>
#include <absl/strings/str_join.h>
#include <sched.h>
#include <sys/socket.h>
#include <sys/wait.h>

#include <array>
#include <csignal>

#include "common/process_identity.h"
#include "common/status_macros.h"
#include "server/base/connection.h"
#include "server/pool/spawn.h"
#include "server/protocol/wire.h"

namespace gpuyard::server {
namespace {

int LaneCount(const DeviceInfo& device, const WorkerProgram& program) {
  return device.is_gpu && !program.for_models ? kLaneCount : 1;
}

ProcessSpec SpecFor(const DeviceInfo& device, const WorkerProgram& program) {
  // Standard output is for the server's own words.
  ProcessSpec spec{.descriptors = {{STDOUT_FILENO, STDERR_FILENO}}};
  if (program.for_models) {
    spec.arguments = {program.path, "--serve"};
    spec.environment = {{"CUDA_VISIBLE_DEVICES", device.card ? device.card->uuid : ""}};
    return spec;
  }
  if (device.card.has_value()) {
    spec.arguments = {program.path, "--cuda", program.kernel_cache};
    spec.environment = {{"CUDA_VISIBLE_DEVICES", device.card->uuid}, {"OMP_NUM_THREADS", "1"}};
    return spec;
  }
  const std::string threads = absl::StrCat(device.cores.threads);
  // Under a quota the cores are shared with other programs, so the kernel picks among them.
  const bool bind = device.cores.threads == std::ssize(device.cores.cores);
  const std::string places =
      absl::StrJoin(device.cores.cores, ",", [](std::string* out, auto& cpus) {
        absl::StrAppend(out, "{", absl::StrJoin(cpus, ","), "}");
      });
  spec.arguments = {program.path, "--cpu", absl::StrCat(LaneCount(device, program))};
  spec.environment = {{"CUDA_VISIBLE_DEVICES", ""},
                      {"OMP_NUM_THREADS", threads},
                      {"OPENBLAS_NUM_THREADS", threads},
                      {"OMP_PLACES", bind ? std::optional(places) : std::nullopt},
                      {"OMP_PROC_BIND", bind ? "close" : "false"},
                      {"KMP_AFFINITY", std::nullopt},
                      {"ONEDNN_PRIMITIVE_CACHE_CAPACITY", "256"},
                      {"GOMP_CPU_AFFINITY", std::nullopt},
                      // Idle threads spin for a millisecond, then leave the cores to others.
                      {"KMP_BLOCKTIME", "1"}};
  return spec;
}

// A child inherits the affinity of the thread that spawns it.
absl::StatusOr<pid_t> SpawnOn(const CoreSet& cores, const ProcessSpec& spec) {
  if (cores.cores.empty()) return Spawn(spec);
  std::array<cpu_set_t, 16> before{};
  std::array<cpu_set_t, 16> mask{};
  for (const std::vector<int>& cpus : cores.cores) {
    for (const int cpu : cpus) CPU_SET_S(cpu, sizeof(mask), mask.data());
  }
  sched_getaffinity(0, sizeof(before), before.data());
  sched_setaffinity(0, sizeof(mask), mask.data());
  absl::StatusOr<pid_t> pid = Spawn(spec);
  sched_setaffinity(0, sizeof(before), before.data());
  return pid;
}

class WorkerProcess final : public WorkerLink {
 public:
  WorkerProcess(EventLoop& loop, Events events) : loop_(loop), events_(std::move(events)) {}

  absl::Status Start(const DeviceInfo& device, const WorkerProgram& program) {
    ProcessSpec spec = SpecFor(device, program);
    std::vector<UniqueFd> their_ends;
    for (int lane = 0; lane < LaneCount(device, program); ++lane) {
      std::array<int, 2> ends{};
      if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends.data()) != 0) {
        return absl::ErrnoToStatus(errno, "socketpair");
      }
      spec.descriptors[kFirstLaneFd + lane] = their_ends.emplace_back(ends[1]).get();
      lanes_->push_back(std::make_unique<Connection>(
          loop_, UniqueFd(ends[0]),
          [this, lane](std::string_view& bytes) { return Read(static_cast<Lane>(lane), bytes); },
          [this] {
            if (!hung_up_) Kill();
          }));
    }
    ASSIGN_OR_RETURN(pid_, SpawnWatched([&] { return SpawnOn(device.cores, spec); },
                                        [this](pid_t pid) { OnExit(pid); }));
    return absl::OkStatus();
  }

  int pid() const override { return pid_; }

  void Send(Lane lane, const WorkerRequest& request, int fd) override {
    if (!hung_up_) (*lanes_)[static_cast<size_t>(lane)]->Send(EncodeRequest(request), fd);
  }

  // The connections close later, since one of them may be reporting an event now.
  void HangUp() override {
    if (std::exchange(hung_up_, true)) return;
    loop_.Post([lanes = lanes_] { lanes->clear(); });
  }

  void Kill() override { kill(pid_, SIGKILL); }

  bool IsExiting() const override {
    if (const std::optional<ProcessStatus> status = ReadProcessStatus(pid_)) return status->exiting;
    // It is a zombie, unless /proc hides it.
    siginfo_t ended{};
    return waitid(P_PID, pid_, &ended, WEXITED | WNOHANG | WNOWAIT) == 0 && ended.si_pid != 0;
  }

 private:
  bool Read(Lane lane, std::string_view& bytes) const {
    while (const std::optional<std::string_view> body = TakeFrame(bytes)) {
      absl::StatusOr<WorkerReply> reply = DecodeReply(*body);
      if (!reply.ok()) return false;
      if (auto* done = std::get_if<StageDone>(&*reply)) {
        events_.on_stage_done(lane, std::move(*done));
      } else if (const auto* calibration = std::get_if<Calibration>(&*reply)) {
        events_.on_calibrated(*calibration);
      } else {
        events_.on_fence();
      }
    }
    return true;
  }

  // Only the loop reaps, so that Kill can never reach a process that has taken over the id.
  void OnExit(pid_t pid) {
    loop_.Post([this, pid] {
      hung_up_ = true;
      lanes_->clear();
      std::exchange(events_.on_exit, nullptr)(Reap(pid).text);
    });
  }

  EventLoop& loop_;
  Events events_;
  pid_t pid_ = 0;
  bool hung_up_ = false;
  using Connections = std::vector<std::unique_ptr<Connection>>;
  const std::shared_ptr<Connections> lanes_ = std::make_shared<Connections>();
};

}  // namespace

WorkerLauncher ProcessLauncher(EventLoop& loop, WorkerProgram program) {
  return [&loop, program = std::move(program)](
             const DeviceInfo& device,
             WorkerLink::Events events) -> absl::StatusOr<std::unique_ptr<WorkerLink>> {
    auto process = std::make_unique<WorkerProcess>(loop, std::move(events));
    RETURN_IF_ERROR(process->Start(device, program));
    return process;
  };
}

}  // namespace gpuyard::server
