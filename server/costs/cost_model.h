#pragma once

#include <filesystem>
#include <map>
#include <memory>
#include <optional>
#include <set>
#include <span>

#include "server/placement/plan.h"
#include "server/pool/pool.h"

namespace gpuyard::server {

class CostFiles;
class DeviceFamily;

// What work costs on each device and link: estimated at first, then calibrated when a worker
// starts, and corrected by the times of real stages. Use it only from the executor's actions.
class CostModel {
 public:
  // It keeps what it learns in `folder`, unless that is empty.
  CostModel(Executor& executor, Pool& pool, std::filesystem::path folder);
  ~CostModel();

  // A new object only when costs have changed enough to repay new plans.
  const std::shared_ptr<const Machine>& machine() const {
    machine_seen_ = true;
    return machine_;
  }

  // Learns from a stage that has ended, well or badly.
  void Observe(const Plan& plan, const Stage& stage, const StageDone& done);

  // The pairs of peers whose copies now go through the host, lower first, and why.
  using RefusedPairs = std::map<std::pair<int32_t, int32_t>, std::string>;
  const RefusedPairs& refused_pairs() const { return refused_; }

  // What a job will lose to first touching the pages of its host memory, where `slots` has any that
  // no stage has used yet. Plans leave this out, since most jobs reuse memory.
  double FirstTouchSeconds(const Plan& plan, std::span<const BlockRef> slots) const;

 private:
  void CalibrateIfNew(int32_t device, Worker& worker);
  void DropDirectCopies(const Plan& plan, const Stage& stage, const StageDone& done);
  bool RepaysNewPlans(double seconds, double published_seconds);
  void Publish();
  // At once, unless the last time was less than `period` ago.
  void SaveSoon(Clock::duration period);

  Executor& executor_;
  const Inventory& inventory_;
  const std::unique_ptr<CostFiles> files_;
  std::vector<std::unique_ptr<DeviceFamily>> families_;
  std::vector<DeviceFamily*> family_of_;  // By device.
  std::set<const DeviceFamily*> calibrating_;
  RefusedPairs refused_;
  std::shared_ptr<const Machine> machine_;
  // Until somebody has seen a machine, replacing it costs no plan.
  mutable bool machine_seen_ = false;

  // By how much the stages since the last change were mispredicted, for want of another.
  double missed_seconds_ = 0;
  // Each change puts this further off, and none is made while it is too far.
  Clock::time_point rested_;
  Clock::time_point next_long_sample_;
  Clock::time_point last_saved_;
  std::optional<Clock::time_point> next_save_;
};

}  // namespace gpuyard::server
