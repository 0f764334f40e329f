// A worker that takes time over its stages, keeps count of its memory, and computes nothing.
#pragma once

#include <gtest/gtest.h>

#include <array>
#include <deque>
#include <map>
#include <random>
#include <set>

#include "server/base/executor.h"
#include "server/pool/worker_link.h"

namespace gpuyard::server {

class SimulatedWorker;

// What a device is really doing, whatever the server believes.
struct SimulatedDevice {
  int64_t physical_bytes = 0;
  int64_t outside_bytes = 0;
  int64_t allocated_bytes = 0;
  std::set<SimulatedWorker*> workers;
  // Judges each stage as it starts.
  std::function<void(const RunStage&)> on_stage;
  std::function<void()> on_call;
};

class SimulatedWorker final : public WorkerLink {
 public:
  SimulatedWorker(Executor& executor, Events events, SimulatedDevice& device, std::mt19937& random)
      : executor_(executor), events_(std::move(events)), device_(device), random_(random) {
    device_.workers.insert(this);
  }

  int pid() const override { return 1; }
  void HangUp() override {
    Later(Pause(), [this] { Kill(); });
  }

  bool IsExiting() const override { return false; }
  void Kill() override {
    if (std::exchange(alive_, nullptr) == nullptr) return;
    executor_.PostAfter(Pause(), [this] {
      for (const auto& [slab, bytes] : allocated_) device_.allocated_bytes -= bytes;
      device_.workers.erase(this);
      std::exchange(events_.on_exit, nullptr)("died");
    });
  }

  void Send(Lane lane, const WorkerRequest& request, int /*fd*/) override {
    if (const auto* map = std::get_if<MapSlab>(&request)) mapped_.insert(map->slab);
    std::deque<WorkerRequest>& inbox = inboxes_[static_cast<size_t>(lane)];
    inbox.push_back(request);
    if (inbox.size() == 1) Later({}, [this, lane] { Serve(lane); });
  }

 private:
  Clock::duration Pause() { return std::chrono::microseconds(100 << random_() % 8); }

  void Later(Clock::duration delay, Action action) {
    executor_.PostAfter(delay,
                        [alive = std::weak_ptr(alive_), action = std::move(action)]() mutable {
                          if (!alive.expired()) action();
                        });
  }

  void Serve(Lane lane) {
    const WorkerRequest& request = inboxes_[static_cast<size_t>(lane)].front();
    if (const auto* run = std::get_if<RunStage>(&request)) {
      const Clock::duration length = Pause();
      StageDone done{.outcome = Begin(*run), .seconds = ToSeconds(length)};
      return Later(length, [this, lane, done = std::move(done)] {
        Next(lane);
        events_.on_stage_done(lane, done);
      });
    }
    if (std::holds_alternative<LoadModel>(request) || std::holds_alternative<CallModel>(request)) {
      return Later(std::holds_alternative<LoadModel>(request) ? 10 * Pause() : Pause(), [=, this] {
        const StageDone done = AsReplica(request);
        Next(lane);
        events_.on_stage_done(lane, done);
      });
    }
    if (const auto* release = std::get_if<ReleaseSlab>(&request)) {
      const auto freed = allocated_.extract(release->slab);
      if (!freed.empty()) device_.allocated_bytes -= freed.mapped();
      released_.insert(release->slab);
    }
    const bool fence = std::holds_alternative<Fence>(request);
    Next(lane);
    if (fence) events_.on_fence();
  }

  void Next(Lane lane) {
    std::deque<WorkerRequest>& inbox = inboxes_[static_cast<size_t>(lane)];
    inbox.pop_front();
    if (!inbox.empty()) Later({}, [this, lane] { Serve(lane); });
  }

  // A call needs as much again as its input to work in. An output named "rows" has half of them.
  StageDone AsReplica(const WorkerRequest& request) {
    device_.on_call();
    if (const auto* load = std::get_if<LoadModel>(&request)) {
      if (device_.allocated_bytes + device_.outside_bytes + load->most_bytes >
          device_.physical_bytes) {
        return {StageDone::Outcome::kOutOfMemory};
      }
      device_.allocated_bytes += allocated_[0] = load->most_bytes;
      return {};
    }
    // As in the real worker, a call that follows a failed load fails in the same way.
    if (!allocated_.contains(0)) return {StageDone::Outcome::kOutOfMemory};
    const auto& [inputs, outputs] = std::get<CallModel>(request);
    EXPECT_TRUE(mapped_.contains(inputs[0].place.slab) && mapped_.contains(outputs[0].place.slab));
    EXPECT_FALSE(released_.contains(inputs[0].place.slab) ||
                 released_.contains(outputs[0].place.slab));
    if (allocated_[0] < inputs[0].place.bytes) return {StageDone::Outcome::kOverBudget};
    TensorType type = inputs[0].type;
    if (outputs[0].name == "rows") type.shape[0] /= 2;
    return {.seconds = 0.01, .outputs = {{type}}};
  }

  StageDone::Outcome Begin(const RunStage& run) {
    device_.on_stage(run);
    for (const Binding& binding : run.bindings) {
      EXPECT_FALSE(released_.contains(binding.slab));
      if (mapped_.contains(binding.slab) || allocated_.contains(binding.slab)) continue;
      const int64_t total = device_.allocated_bytes + binding.slab_bytes;
      EXPECT_LE(total, device_.physical_bytes) << "a memory cap was passed";
      if (total + device_.outside_bytes > device_.physical_bytes) {
        return StageDone::Outcome::kOutOfMemory;
      }
      allocated_[binding.slab] = binding.slab_bytes;
      device_.allocated_bytes = total;
    }
    return StageDone::Outcome::kOk;
  }

  Executor& executor_;
  Events events_;
  SimulatedDevice& device_;
  std::mt19937& random_;
  std::shared_ptr<bool> alive_ = std::make_shared<bool>();
  std::array<std::deque<WorkerRequest>, kLaneCount> inboxes_;
  std::map<uint64_t, int64_t> allocated_;
  std::set<uint64_t> mapped_;
  std::set<uint64_t> released_;
};

}  // namespace gpuyard::server
