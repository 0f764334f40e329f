#pragma once

#include "server/pool/pool.h"

namespace gpuyard::server {

// Keeps a GPU that has failed out of service until a worker passes its self-test. Only a failed
// test, a stuck worker or the driver quarantines a GPU, so no job can.
// Use it only from the executor's actions.
class GpuHealth {
 public:
  struct Events {
    std::function<void()> on_changed;
    // No worker may start on a GPU that is leased or drained.
    std::function<bool(int32_t gpu)> may_test;
  };

  GpuHealth(Executor& executor, Pool& pool, int32_t gpus, Events events);

  // Why it gets no work; empty if it does.
  const std::string& FaultOf(int32_t gpu) const { return gpus_[gpu].fault; }
  // Jobs wait for a GPU that is being tested, but not for one that is quarantined.
  bool IsQuarantined(int32_t gpu) const { return gpus_[gpu].quarantined; }

  // As in GpuSharing.
  void SetDriverFault(int32_t gpu, const std::string& cause);
  void TestSoon(int32_t gpu);

  // Starts the tests that are due. Call it about once a second.
  void Maintain();

 private:
  struct Gpu {
    std::string fault;
    std::string driver_fault;  // No test is run, or counts, while there is one.
    bool quarantined = false;
    bool testing = false;
    int32_t failed_tests = 0;
    Clock::time_point next_test;
  };

  void OnFault(int32_t gpu, const std::string& cause);
  void AwaitTest(int32_t gpu, std::string_view cause);
  void TestIfDue(int32_t gpu);
  void OnTested(int32_t gpu, const StageDone& done);
  void Quarantine(int32_t gpu, std::string_view cause);

  Executor& executor_;
  Pool& pool_;
  const Events events_;
  std::vector<Gpu> gpus_;
};

}  // namespace gpuyard::server
