#pragma once

#include <filesystem>
#include <memory>

#include "server/placement/plan.h"
#include "server/pool/pool.h"

namespace gpuyard::server {

// What work costs on each device and link. Use it only from the executor's actions.
class CostModel {
 public:
  // It keeps what it learns in `folder`, unless that is empty.
  CostModel(Executor& executor, Pool& pool, std::filesystem::path folder);

  // A new object only when costs have changed enough to repay new plans.
  const std::shared_ptr<const Machine>& machine() const { return machine_; }

  // Learns from a stage that has ended, well or badly.
  void Observe(const Plan& plan, const Stage& stage, const StageDone& done);

 private:
  std::shared_ptr<const Machine> machine_;
};

}  // namespace gpuyard::server
