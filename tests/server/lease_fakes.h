// What the lease manager needs of a machine, as data that a test sets.
#pragma once

#include <map>

#include "server/jobs/gpu_sharing.h"
#include "server/leases/processes.h"
#include "server/leases/readings.h"

namespace gpuyard::server {

class FakeProcesses final : public Processes {
 public:
  static constexpr int32_t kInit = 1;
  static constexpr int64_t kUid = 1000;

  explicit FakeProcesses(const Executor& clock) : clock_(&clock) {
    Start(0, "init");
    self.pid = Start(kInit, "gpuyard-server");
  }

  // For a server that starts again, on a new executor.
  void ChangeClock(const Executor& clock) {
    epoch_ += clock_->Now() - clock.Now();
    clock_ = &clock;
  }

  int32_t Start(int32_t parent = kInit, std::string name = "job") {
    const int32_t pid = static_cast<int32_t>(++started_);
    live[pid] = {.key = {started_, pid}, .parent = parent, .name = std::move(name), .uid = kUid};
    return pid;
  }
  void Kill(int32_t pid) {
    live.erase(pid);
    for (auto& [other, process] : live) {
      if (process.parent == pid) process.parent = kInit;
    }
  }
  // Gives its PID to a new process.
  void Replace(int32_t pid) { live.at(pid).key.start_time = ++started_; }
  ProcessIdentity Identify(int32_t pid) const {
    return {self.boot_id, self.pid_namespace, pid, live.at(pid).key.start_time};
  }

  ProcessIdentity Self() const override { return self; }
  WallTime WallNow() const override { return epoch_ + clock_->Now().time_since_epoch(); }
  Sight Look(ProcessKey key) const override {
    return live.contains(key.pid) && live.at(key.pid).key == key ? Sight::kAlive : Sight::kGone;
  }
  int64_t UidOf(int32_t pid) const override { return live.at(pid).uid; }
  ProcessTable Scan(const ScanScope& /*scope*/) override {
    std::vector<SeenProcess> processes;
    processes.reserve(live.size());
    for (const auto& [pid, process] : live) processes.push_back(process);
    return ProcessTable(std::move(processes));
  }

  ProcessIdentity self{"boot", 7};
  std::map<int32_t, SeenProcess> live;

 private:
  const Executor* clock_;
  WallTime epoch_{std::chrono::hours(500'000)};
  uint64_t started_ = 0;
};

// `truth` shows only after a Refresh, or once a second. GPUs 0 and 1 are close, as are 2 and 3.
class FakeReadings final : public Readings {
 public:
  FakeReadings(Executor& executor, const std::vector<GpuReading>& truth)
      : executor_(executor), truth_(truth), latest_(truth) {
    ReadEverySecond();
  }

  const GpuReading& Of(int32_t gpu) const override { return latest_[gpu]; }
  int Closeness(int32_t gpu, int32_t other) const override { return gpu / 2 == other / 2 ? 2 : 1; }
  void Subscribe(std::function<void()> on_read) override {
    subscribers_.push_back(std::move(on_read));
  }
  void Refresh(Action on_read) override {
    if (hung) return;
    executor_.Post([this, on_read = std::move(on_read)]() mutable {
      latest_ = truth_;
      on_read();
    });
  }
  void ExcuseErrors(int32_t /*gpu*/) override {}

  bool hung = false;

 private:
  void ReadEverySecond() {
    executor_.PostAfter(std::chrono::seconds(1), [this] {
      latest_ = truth_;
      for (const std::function<void()>& on_read : subscribers_) on_read();
      ReadEverySecond();
    });
  }

  Executor& executor_;
  const std::vector<GpuReading>& truth_;
  std::vector<GpuReading> latest_;
  std::vector<std::function<void()>> subscribers_;
};

// A GPU makes way at once, unless it has jobs or is stuck.
class FakeSharing final : public GpuSharing {
 public:
  struct Gpu {
    std::string withheld;
    Booked booked;
    int64_t claimed = 0;
    int32_t jobs = 0;
    bool stuck = false;
    Action on_empty;
    Action on_room;
  };

  explicit FakeSharing(Executor& executor) : executor_(executor) {}

  void Withhold(int32_t gpu, std::string cause, Action on_empty) override {
    gpus[gpu].withheld = std::move(cause);
    gpus[gpu].on_empty = std::move(on_empty);
    SetJobs(gpu, gpus[gpu].jobs);
  }
  void Restore(int32_t gpu) override {
    gpus[gpu].withheld.clear();
    gpus[gpu].on_empty = nullptr;
  }
  void SetBooked(int32_t gpu, Booked booked) override { gpus[gpu].booked = std::move(booked); }
  void Claim(int32_t gpu, int64_t bytes, Action on_room) override {
    gpus[gpu].claimed = bytes;
    gpus[gpu].on_room = std::move(on_room);
    SetJobs(gpu, gpus[gpu].jobs);
  }
  void SetOutsideUse(int32_t /*gpu*/, OutsideUse /*use*/) override {}
  void SetDriverFault(int32_t /*gpu*/, const std::string& /*cause*/) override {}
  void TestSoon(int32_t /*gpu*/) override {}
  std::string FaultOf(int32_t /*gpu*/) const override { return ""; }
  int32_t JobsOn(int32_t device) const override {
    return gpus.contains(device) ? gpus.at(device).jobs : 0;
  }

  void SetJobs(int32_t gpu, int32_t jobs) {
    gpus[gpu].jobs = jobs;
    if (gpus[gpu].stuck) return;
    for (Action* waiting : {&gpus[gpu].on_empty, &gpus[gpu].on_room}) {
      if (jobs == 0 && *waiting != nullptr) executor_.Post(std::exchange(*waiting, nullptr));
    }
  }

  std::map<int32_t, Gpu> gpus;

 private:
  Executor& executor_;
};

}  // namespace gpuyard::server
