#pragma once

#include <deque>

#include "server/detached/job_store.h"
#include "server/service/graph_store.h"
#include "server/service/job_registry.h"
#include "server/service/stored_models.h"
#include "server/tensors/tensor_copier.h"

namespace gpuyard::server {

// Runs the stored jobs through the job service, again and again until each has ended. Every job is
// submitted as soon as it has been read, so its turn is the scheduler's to decide.
// Use it only from the executor's actions.
class DetachedJobs {
 public:
  struct Parts {
    Executor& executor;
    JobStore& store;
    JobRegistry& jobs;
    GraphStore& graphs;
    ModelStore& models;
    Residents& residents;
    TensorCopier& copier;
    const Machine& machine;
  };
  enum class Disposal : uint8_t { kCancel, kDelete };

  explicit DetachedJobs(const Parts& parts);
  // Begins with the jobs of earlier starts.
  void Start();

  // Takes a job that has its place in the job table, and whose files are complete.
  void Add(StoredJob job, uint64_t number, Done on_stored);
  // Stops one of the caller's jobs, detached or not, or for an admin anyone's.
  void Stop(const Caller& caller, const std::string& id, Disposal disposal, const Done& done);

  const Parts& parts() const { return parts_; }
  bool idle() const { return in_flight_ == 0 && !writing_; }

  // The rest is for the attempts.
  ModelRestorer& model_restorer() { return model_restorer_; }
  // The scheduler has answered an attempt for the first time, or it has failed before that.
  void OnLoaded();
  // An attempt that the server's end would cut short counts against its job, unless it is excused.
  void SetExcused(uint64_t number, bool excused);
  // Lets a waiting job keep its request in memory. Null if there is no room for that.
  std::shared_ptr<void> HoldRequest(std::shared_ptr<const Graph> graph, int64_t graph_bytes,
                                    int64_t input_bytes);

  // Each attempt ends with one of these three. With a pause, it is excused.
  void Finish(uint64_t number, JobStore::Outcome outcome);
  void Retry(uint64_t number, std::string cause, std::optional<Clock::duration> pause);
  // For one that has to wait, and could not hold its request of `bytes`. It waits on the disk.
  void Unload(uint64_t number, int64_t bytes);

 private:
  void Load(uint64_t number);
  void LoadAfter(Clock::duration pause, uint64_t number);
  // Returns whether the job has a new attempt, which is yet to be stored.
  bool Begin(uint64_t number);
  void WriteRows();
  void EndAttempt(uint64_t number);
  void ReloadThoseThatFit();
  void ReloadInRotation();

  const Parts parts_;
  ModelRestorer model_restorer_;
  bool started_ = false;
  int64_t in_flight_ = 0;

  std::deque<uint64_t> to_load_;
  int32_t loading_ = 0;
  std::set<uint64_t> changed_rows_;
  bool writing_ = false;

  std::vector<uint64_t> suspects_;  // Those that wait for the one in flight.
  bool suspect_in_flight_ = false;

  const int64_t most_held_bytes_;
  int64_t held_bytes_ = 0;
  std::map<const Graph*, int32_t> holders_of_graph_;
  std::deque<std::pair<uint64_t, int64_t>> unloaded_;  // With the bytes of their requests.
};

}  // namespace gpuyard::server
