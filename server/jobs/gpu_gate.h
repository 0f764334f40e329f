#pragma once

#include <map>

#include "server/costs/cost_model.h"
#include "server/jobs/gpu_health.h"
#include "server/jobs/gpu_sharing.h"
#include "server/jobs/mover.h"
#include "server/jobs/workload.h"

namespace gpuyard::server {

// Knows which GPUs, and how much of their memory, jobs may use, and clears the rest for others.
// Use it only from the executor's actions.
class GpuGate final : public GpuSharing {
 public:
  // How long a job that is in the way has to finish by itself.
  static constexpr std::chrono::milliseconds kGrace{250};

  struct Events {
    // A GPU was withheld or restored, so waiting jobs' plans are out of date.
    std::function<void()> on_changed;
    // A running job must leave a GPU. Returns the host memory that it lacks for that, or 0.
    std::function<int64_t(const JobRef&, int32_t gpu)> evict;
  };

  GpuGate(Executor& executor, Pool& pool, const CostModel& costs, const Workload& workload,
          Mover& mover, const JobTable& jobs, Events events);

  void Withhold(int32_t gpu, std::string cause, Action on_empty) override;
  void Restore(int32_t gpu) override;
  void SetBooked(int32_t gpu, Booked booked) override;
  void Claim(int32_t gpu, int64_t bytes, Action on_room) override;
  void SetOutsideUse(int32_t gpu, OutsideUse use) override;
  void SetDriverFault(int32_t gpu, const std::string& cause) override {
    health_.SetDriverFault(gpu, cause);
  }
  void TestSoon(int32_t gpu) override { health_.TestSoon(gpu); }
  int32_t JobsOn(int32_t device) const override {
    return workload_.job_counts()[device] + (pool_.RunsCancelledStage(device) ? 1 : 0);
  }
  std::string FaultOf(int32_t gpu) const override { return health_.FaultOf(gpu); }
  GpuHealth& health() { return health_; }

  // The costs, with what is known here. A new object only after a change.
  const std::shared_ptr<const Machine>& CurrentMachine();
  const std::string& WithheldCause(int32_t gpu) const;
  // The GPUs that are booked for users other than the request's.
  std::vector<int32_t> BarredGpus(const JobRequest& request) const;
  // These two also count those bookings.
  const std::shared_ptr<const Machine>& CurrentMachine(const std::vector<int32_t>& barred_gpus);
  const std::string& WithheldCause(int32_t gpu, const JobRequest& request) const;
  // Whether a GPU is being cleared so that its worker can be replaced, to stop a cancelled job.
  bool IsStopping(int32_t gpu) const { return gpus_[gpu].stopping.open; }
  const std::string& OutsideUsers(int32_t gpu) const { return gpus_[gpu].outside.users; }

  bool is_clearing() const;
  // The host memory that clearing waits for.
  int64_t lacking_host_bytes() const { return lacking_host_bytes_; }
  // Takes the next steps. Call it whenever memory has been freed or moved.
  void Clear();

 private:
  struct Request {
    Action on_done;
    Clock::time_point since;
    uint64_t serial = 0;  // Counts up, so that the answer to a replaced request is dropped.
    bool open = false;    // Something may still be in its way.
  };

  struct Gpu {
    std::string withheld;
    Booked booked;
    OutsideUse outside;
    int64_t claimed = 0;
    Request emptying;
    Request room;
    Request stopping;
  };

  bool IsBarred(int32_t gpu, const JobRequest& request) const;
  void EvictBarredJobs(int32_t gpu);
  void OnChanged();
  void Open(Request& request, Action on_done);
  Action Closer(Request& request);
  void ReplaceIfOverdue(int32_t gpu);
  // Moves tensors, and then jobs, until `excess` bytes are on their way out.
  void Free(int32_t gpu, int64_t excess, const Request& request);

  Executor& executor_;
  Pool& pool_;
  const CostModel& costs_;
  const Workload& workload_;
  Mover& mover_;
  const JobTable& jobs_;
  const Events events_;
  std::vector<Gpu> gpus_;
  GpuHealth health_;
  std::shared_ptr<const Machine> costed_;   // What `current_` was made from.
  std::shared_ptr<const Machine> current_;  // Null after a change.
  // Made from `current_`, by the GPUs that are barred.
  std::map<std::vector<int32_t>, std::shared_ptr<const Machine>> with_bookings_;
  int64_t lacking_host_bytes_ = 0;
};

}  // namespace gpuyard::server
