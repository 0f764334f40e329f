#pragma once

#include <atomic>

#include "server/jobs/scheduler.h"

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

  TensorCopier(Executor& executor, Scheduler& scheduler, std::atomic<uint64_t>& next_job_id)
      : executor_(executor), scheduler_(scheduler), next_job_id_(next_job_id) {}

  void ToHost(const Resident& tensor, OnDownloaded on_downloaded);
  void ToDevice(Upload upload, OnUploaded on_uploaded);

 private:
  Executor& executor_;
  Scheduler& scheduler_;
  std::atomic<uint64_t>& next_job_id_;
};

}  // namespace gpuyard::server
