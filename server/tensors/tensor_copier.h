#pragma once

#include "server/jobs/scheduler.h"
#include "server/service/job_service.h"

namespace gpuyard::server {

// Copies tensors to and from devices for the server itself. Each copy is a small job, so it waits
// for memory and makes way for leases as any other does. Its callback runs in a later action.
// Use it only from the executor's actions.
class TensorCopier {
 public:
  using OnDownloaded = std::function<void(const absl::StatusOr<HostBytes>&)>;
  using OnUploaded = std::function<void(const absl::StatusOr<JobInput::Held>&)>;

  struct Upload {
    std::string owner;
    TensorType type;
    int32_t device = 0;
    bool may_wait = true;  // Otherwise it fails unless the device has room for it now.
    // Writes the tensor's bytes to `place`, and then calls `on_filled` from an action.
    std::function<void(HostBytes place, std::function<void(const absl::Status&)> on_filled)> fill;
  };

  // `ids` only numbers the copies, which count against no quota.
  TensorCopier(Executor& executor, Scheduler& scheduler, JobService& ids)
      : executor_(executor), scheduler_(scheduler), ids_(ids) {}

  void ToHost(const Resident& tensor, OnDownloaded on_downloaded);
  void ToDevice(Upload upload, OnUploaded on_uploaded);

 private:
  Executor& executor_;
  Scheduler& scheduler_;
  JobService& ids_;
};

}  // namespace gpuyard::server
