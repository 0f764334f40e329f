#pragma once

#include "server/jobs/mover.h"
#include "server/jobs/planner.h"

namespace gpuyard::server {

// Looks for a plan that need not wait for others to give up memory: first one that leaves idle
// tensors where they are, then one that only avoids outside programs.
// Use it only from the executor's actions.
class PlanFinder {
 public:
  PlanFinder(Planner& planner, Pool& pool, Mover& mover, const Machine& machine)
      : planner_(planner), pool_(pool), mover_(mover), machine_(machine) {}

  // Answers with the plain plan if there is no such one.
  void Find(const JobRef& job, Planner::Answer answer);

 private:
  // Whose memory a plan stays clear of.
  enum class Avoiding : uint8_t { kOutsideAndIdle, kOutside };

  void PlanAround(const JobRef& job, Avoiding avoiding, PlannedJob plain, Planner::Answer answer);
  std::vector<int64_t> Occupied(const Job& job, Avoiding avoiding) const;

  Planner& planner_;
  Pool& pool_;
  Mover& mover_;
  const Machine& machine_;
};

}  // namespace gpuyard::server
