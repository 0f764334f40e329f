// A scheduler over four GPUs, whose workers answer only when a test tells them to.
#pragma once

#include <gtest/gtest.h>

#include <array>

#include "server/base/log.h"
#include "server/jobs/scheduler.h"
#include "tests/server/fakes.h"
#include "tests/server/graphs.h"

namespace gpuyard::server {

struct Outcome final : JobObserver {
  void OnWaiting(int32_t place, const std::string& detail) override {
    position = place;
    waiting_for = detail;
  }
  void OnAdmitted(const std::vector<HostBytes>& /*feeds*/) override { admitted = true; }
  void OnFinished(absl::StatusOr<JobResult> result) override {
    status = result.status();
    if (!result.ok()) return;
    device = result->planned.plan->report.placement.back().device;
    plan = result->planned.plan;
    warnings = result->warnings;
    iterations = result->iterations;
    if (!result->kept.empty()) kept_id = result->kept[0].id;
  }

  uint64_t id = 0;
  int32_t position = 0;
  std::string waiting_for;
  bool admitted = false;
  std::optional<absl::Status> status;
  int32_t device = kNone;
  std::string kept_id;
  std::shared_ptr<const Plan> plan;
  std::vector<std::string> warnings;
  int64_t iterations = 0;
};

// Four GPUs of 100 MiB, and a CPU.
inline Inventory FourGpus() {
  Inventory inventory;
  for (int i = 0; i < 5; ++i) {
    inventory.devices.push_back({.name = absl::StrCat("device", i),
                                 .is_gpu = i < 4,
                                 .index = i % 4,
                                 .usable_bytes = (i < 4 ? 100 : 4096) * kMiB,
                                 .cores = {.threads = 1}});
  }
  return inventory;
}

class SchedulerTest : public testing::Test {
 protected:
  SchedulerTest() { ConfigureLog(LogLevel::kWarning, LogFormat::kText); }
  ~SchedulerTest() override {
    scheduler_.Shutdown();
    for (const Resident* left : scheduler_.residents().List("owner", "", SIZE_MAX)) {
      scheduler_.residents().Free("owner", std::string(left->id));
    }
    pool_.Shutdown([] {});
    executor_.Advance();
  }

  // A job that fills this much of a device with random numbers.
  static JobRequest Fill(int64_t mebibytes, const std::string& device) {
    TestGraph graph;
    return {.caller = {"owner"},
            .graph = graph.Check({graph.Add("RandomUniform", {}, device,
                                            {{"shape", List({mebibytes * kMiB / 4})}})})};
  }

  static JobRequest LongJob(const std::string& device) {
    TestGraph graph;
    const std::string start =
        graph.Add("RandomUniform", {}, device, {{"shape", List({1024, 1024})}});
    return {.caller = {"owner"}, .graph = graph.Check({graph.Power(start, device)})};
  }

  // Long, and with no product that could be split.
  static JobRequest Churn(const std::string& device) {
    JobRequest request = Fill(60, device);
    request.loop = PlanOptions::Loop{};
    request.repeat = 50;
    return request;
  }

  static JobRequest From(const std::string& user, int32_t priority, JobRequest request) {
    request.caller.user = user;
    request.priority = priority;
    return request;
  }

  // Sums a resident tensor that Fill made.
  static JobRequest Reader(const std::string& id, int64_t mebibytes, const std::string& device) {
    TestGraph graph;
    const std::string input = graph.Input({DType::kFloat32, {mebibytes * kMiB / 4}});
    return {.caller = {"owner"},
            .graph = graph.Check({graph.Add("ReduceSum", {input}, device)}),
            .inputs = {JobInput{.content = JobInput::InResident{id}}}};
  }

  std::string Keep(int64_t mebibytes, const std::string& device) {
    const auto job = Submit(Kept(Fill(mebibytes, device)));
    AnswerAll();
    return job->kept_id;
  }

  int32_t DeviceOfTensor(const std::string& id) {
    return Must(scheduler_.residents().Find("owner", id))->device;
  }

  static JobRequest Kept(JobRequest request, const KeepRequest& keep = {}) {
    request.keep = {keep};
    return request;
  }

  std::shared_ptr<Outcome> Submit(JobRequest request) {
    auto outcome = std::make_shared<Outcome>();
    outcome->id = ++last_id_;
    scheduler_.Submit(outcome->id, std::move(request), outcome);
    executor_.Advance();
    return outcome;
  }

  void Answer(int device, const StageDone& done = {}) {
    workers_[device]->Answer(done);
    executor_.Advance();
  }

  void AnswerAll() {
    for (bool answered = true; std::exchange(answered, false);) {
      for (int device = 0; device < std::ssize(workers_); ++device) {
        if (workers_[device] == nullptr || workers_[device]->stages.empty()) continue;
        Answer(device);
        answered = true;
      }
    }
  }

  std::array<FakeWorker*, 5> workers_{};
  FakeExecutor executor_;
  Pool pool_{executor_, FourGpus(), [this](const DeviceInfo& device, WorkerLink::Events events) {
               return std::make_unique<FakeWorker>(executor_, std::move(events),
                                                   workers_[device.is_gpu ? device.index : 4]);
             }};
  Scheduler scheduler_{executor_, pool_, {}};

 private:
  uint64_t last_id_ = 0;
};

}  // namespace gpuyard::server
