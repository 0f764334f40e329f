// A clock and workers that move only when a test tells them to.
#pragma once

#include <deque>
#include <map>
#include <set>

#include "server/base/executor.h"
#include "server/pool/worker_link.h"

namespace gpuyard::server {

inline constexpr int64_t kMiB = 1 << 20;

class FakeExecutor final : public Executor {
 public:
  Clock::time_point Now() const override { return now_; }
  void Post(Action action) override { PostAfter({}, std::move(action)); }
  void PostAfter(Clock::duration delay, Action action) override {
    actions_.emplace(now_ + delay, std::move(action));
  }
  void Offload(Action work) override { Post(std::move(work)); }

  void Advance(Clock::duration duration = {}) {
    const Clock::time_point end = now_ + duration;
    while (!actions_.empty() && actions_.begin()->first <= end) {
      auto next = actions_.extract(actions_.begin());
      now_ = next.key();
      next.mapped()();
    }
    now_ = end;
  }

 private:
  Clock::time_point now_;
  std::multimap<Clock::time_point, Action> actions_;
};

class FakeWorker final : public WorkerLink {
 public:
  FakeWorker(Executor& executor, Events events, FakeWorker*& handle)
      : executor_(executor), events_(std::move(events)), handle_(handle) {
    handle_ = this;
  }
  ~FakeWorker() override {
    if (handle_ == this) handle_ = nullptr;
  }

  int pid() const override { return 1; }
  void Send(Lane lane, const WorkerRequest& request, int /*fd*/) override {
    if (const auto* run = std::get_if<RunStage>(&request)) stages.emplace_back(lane, *run);
    if (const auto* cancel = std::get_if<CancelJob>(&request)) cancelled.push_back(cancel->job);
    if (const auto* release = std::get_if<ReleaseSlab>(&request)) released.insert(release->slab);
    if (std::holds_alternative<Calibrate>(request)) asked_to_calibrate = true;
    if (!std::holds_alternative<Fence>(request)) return;
    ++fences_;
    executor_.Post([this, alive = std::weak_ptr(alive_)] {
      if (!alive.expired() && !stalled) Resume();
    });
  }
  void HangUp() override {
    hung_up = true;
    if (!stalled) Kill();
  }
  void Kill() override {
    if (events_.on_exit == nullptr || unkillable) return;
    executor_.Post([on_exit = std::exchange(events_.on_exit, nullptr)] { on_exit("died"); });
  }

  bool IsExiting() const override { return events_.on_exit == nullptr; }

  // Answers its oldest stage.
  void Answer(const StageDone& done = {}) {
    const Lane lane = stages.front().first;
    stages.pop_front();
    events_.on_stage_done(lane, done);
  }

  void Calibrated(const Calibration& calibration) { events_.on_calibrated(calibration); }

  void Resume() {
    stalled = false;
    for (int left = std::exchange(fences_, 0); left > 0; --left) events_.on_fence();
    if (hung_up) Kill();
  }

  std::deque<std::pair<Lane, RunStage>> stages;
  std::vector<uint64_t> cancelled;
  std::set<uint64_t> released;
  bool asked_to_calibrate = false;
  bool hung_up = false;
  // Until Resume, it passes no fence and does not exit when hung up on.
  bool stalled = false;
  bool unkillable = false;  // As a process is while it is stuck in the driver.

 private:
  Executor& executor_;
  Events events_;
  FakeWorker*& handle_;
  int fences_ = 0;
  const std::shared_ptr<bool> alive_ = std::make_shared<bool>();
};

}  // namespace gpuyard::server
