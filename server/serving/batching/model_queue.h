// The calls of one model that have the same graph and options. It keeps one run on each device that
// they may use. Calls that come meanwhile wait here, and those of one shape leave as one batch.
// Use it only from the executor's actions.
#pragma once

#include "server/base/lru_cache.h"
#include "server/service/job_registry.h"
#include "server/serving/batching/batch_limits.h"
#include "server/serving/batching/gathering.h"
#include "server/serving/model_loader.h"

namespace gpuyard::server {

class ModelQueue : public std::enable_shared_from_this<ModelQueue> {
 public:
  struct Parts {
    Executor& executor;
    Scheduler& scheduler;
    JobRegistry& registry;
    ModelStore& models;
    ModelLoader& loader;
  };

  explicit ModelQueue(const Parts& parts) : parts_(parts) {}

  // For a call that the registry has entered.
  void Add(const CallRef& call);
  bool Holds(uint64_t id) const { return held_.contains(id); }
  // For a call that it holds.
  void Cancel(uint64_t id, const absl::Status& cause);
  // Adds a record for each call that it holds. `jobs` has the scheduler's records by their ids, and
  // loses those of batches.
  void List(std::map<uint64_t, JobRecord>& jobs) const;
  // As in JobHolder.
  std::vector<JobRecord> EndingWith(const JobRecord& ended) const;
  bool idle() const { return held_.empty() && runs_.empty(); }

 private:
  class Run;
  using RunRef = std::shared_ptr<Run>;

  void Analyse(const CallRef& call);
  void OnAnalysed(ShapeGroup& group, RowAnswer answer, Batching word);
  void LookAtDevices(const ModelCall& call);
  bool HasRoomFor(const ShapeGroup& group) const;
  double ExpectedWait(const ModelCall& call) const;

  void StartRuns();
  void WakeAt(Clock::time_point time);
  void Dequeue(const CallRef& call);
  std::vector<CallRef> TakeBatch(const CallRef& first);
  void Start(std::vector<CallRef> calls, bool waited = true);

  void OnWaiting(int32_t position, const std::string& detail);
  void OnRunEnded(Run& run, absl::StatusOr<JobResult> result);
  void Learn(const Run& run, const JobResult& result);
  void Gather(const Run& ended);
  void Retry(const Run& failed, size_t parts);
  void Answer(const Run& run, const JobResult& result);
  void End(const CallRef& call, JobRecord record, absl::StatusOr<JobResult> result);

  const Parts parts_;
  LruCache<std::string, std::shared_ptr<ShapeGroup>> groups_{256};
  // The calls that wait or are in a batch. The scheduler has those that run alone.
  std::map<uint64_t, CallRef> held_;
  // Says whose call starts the next batch. Each of these calls is also in its group's queue.
  FairQueue<CallRef> waiting_{std::chrono::seconds(1)};
  int64_t waiting_count_ = 0;
  int64_t waiting_rows_ = 0;
  std::deque<std::vector<CallRef>> retries_;  // Parts of batches that failed. They go first.
  std::vector<RunRef> runs_;
  Gathering gathering_;
  Clock::time_point wake_ = Clock::time_point::max();
  bool starting_ = false;

  DeviceRoom devices_;
  Clock::time_point devices_seen_ = Clock::time_point::min();
};

}  // namespace gpuyard::server
