#include "server/jobs/gpu_health.h"

#include <absl/strings/str_cat.h>

#include "server/base/log.h"

namespace gpuyard::server {
namespace {

// One test may fail by chance, as when someone kills its worker.
constexpr int32_t kTestsBeforeQuarantine = 2;
// The pause between tests doubles from two seconds, up to about four minutes.
constexpr int32_t kMostDoublings = 8;

}  // namespace

GpuHealth::GpuHealth(Executor& executor, Pool& pool, int32_t gpus, Events events)
    : executor_(executor), pool_(pool), events_(std::move(events)), gpus_(gpus) {
  pool_.SetOnFault([this](int32_t device, const std::string& cause) {
    if (device < std::ssize(gpus_)) OnFault(device, cause);
  });
}

void GpuHealth::Maintain() {
  for (int32_t gpu = 0; gpu < std::ssize(gpus_); ++gpu) TestIfDue(gpu);
}

void GpuHealth::OnFault(int32_t gpu, const std::string& cause) {
  if (pool_.IsStuck(gpu)) return Quarantine(gpu, cause);
  if (gpus_[gpu].fault.empty()) AwaitTest(gpu, cause);
}

void GpuHealth::SetDriverFault(int32_t gpu, const std::string& cause) {
  if (gpus_[gpu].driver_fault == cause) return;
  const std::string before = std::exchange(gpus_[gpu].driver_fault, cause);
  if (!cause.empty()) return Quarantine(gpu, cause);
  if (pool_.IsStuck(gpu)) return;
  gpus_[gpu] = {.testing = gpus_[gpu].testing};
  // No worker can run there, so the driver's word is all that there is to go by.
  if (!pool_.inventory().devices[gpu].fault.empty()) return events_.on_changed();
  AwaitTest(gpu, before);
}

void GpuHealth::TestSoon(int32_t gpu) {
  gpus_[gpu].next_test = {};
  executor_.Post([this, gpu] { TestIfDue(gpu); });
}

void GpuHealth::AwaitTest(int32_t gpu, std::string_view cause) {
  gpus_[gpu].fault = absl::StrCat("awaiting a self-test, as ", cause);
  events_.on_changed();
  executor_.Post([this, gpu] { TestIfDue(gpu); });
}

void GpuHealth::TestIfDue(int32_t gpu) {
  Gpu& state = gpus_[gpu];
  if (state.fault.empty() || !state.driver_fault.empty() || state.testing ||
      executor_.Now() < state.next_test || pool_.IsStuck(gpu) || !events_.may_test(gpu)) {
    return;
  }
  state.testing = true;
  pool_.Run(gpu, Lane::kCompute,
            {.steps = std::make_shared<std::vector<Step>>(),
             .on_done = [this, gpu](const StageDone& done) { OnTested(gpu, done); },
             .self_test = true});
}

void GpuHealth::OnTested(int32_t gpu, const StageDone& done) {
  Gpu& state = gpus_[gpu];
  state.testing = false;
  if (!state.driver_fault.empty()) return;
  // Its worker was sent away meanwhile, or never went.
  if (done.outcome == StageDone::Outcome::kFatal &&
      (!events_.may_test(gpu) || pool_.IsStuck(gpu))) {
    return;
  }
  // A GPU that other programs have filled is not broken, and jobs say who is in their way.
  if (done.outcome == StageDone::Outcome::kOk || done.outcome == StageDone::Outcome::kOutOfMemory) {
    LogInfo("GPU back in service", {{"device", pool_.inventory().devices[gpu].name}});
    state = {};
    return events_.on_changed();
  }
  if (++state.failed_tests < kTestsBeforeQuarantine) {
    return executor_.Post([this, gpu] { TestIfDue(gpu); });
  }
  state.next_test =
      executor_.Now() + std::chrono::seconds(1 << std::min(state.failed_tests - 1, kMostDoublings));
  Quarantine(gpu, absl::StrCat("it failed its self-test (", done.message, ")"));
}

void GpuHealth::Quarantine(int32_t gpu, std::string_view cause) {
  gpus_[gpu].fault = absl::StrCat("quarantined, as ", cause);
  if (!std::exchange(gpus_[gpu].quarantined, true)) {
    LogWarning("GPU quarantined",
               {{"device", pool_.inventory().devices[gpu].name}, {"cause", cause}});
  }
  events_.on_changed();
}

}  // namespace gpuyard::server
