#pragma once

#include "server/models/model_job.h"

namespace gpuyard::server {

// The way in for every job. It passes those that call no model straight to the scheduler.
// Use it only from the executor's actions.
class JobRouter {
 public:
  JobRouter(Scheduler& scheduler, ModelStore& store) : scheduler_(scheduler), store_(store) {
    scheduler_.SetCaches(store_);
  }

  // As the scheduler's.
  void Submit(uint64_t id, JobRequest request, std::shared_ptr<JobObserver> observer);
  void Cancel(uint64_t id, const absl::Status& cause);
  void PlanOnly(JobRequest request, Planner::Answer answer);
  // These two also hold between the parts of a job.
  const std::string* OwnerOf(uint64_t id) const {
    const auto found = jobs_.find(id);
    return found == jobs_.end() ? scheduler_.OwnerOf(id) : &found->second->owner();
  }
  bool idle() const { return jobs_.empty() && scheduler_.job_count() == 0; }

 private:
  static constexpr int64_t kLayoutCacheBytes = int64_t{128} << 20;

  struct Decision {
    std::vector<ModelJob::Call> calls;
    LayoutOptions options;
  };

  absl::StatusOr<Decision> Decide(const JobRequest& request);
  std::map<int32_t, GroupPin> PinGroups(const Graph& graph, const Constraints& constraints,
                                        std::span<const LayoutOptions::Call> calls);

  Scheduler& scheduler_;
  ModelStore& store_;
  std::unordered_map<uint64_t, std::shared_ptr<ModelJob>> jobs_;
  LruCache<std::string, std::shared_ptr<const Layout>> layouts_{kLayoutCacheBytes};
};

}  // namespace gpuyard::server
