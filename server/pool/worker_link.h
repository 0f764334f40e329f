// The server's line to one worker process. Tests put their own in its place.
#pragma once

#include <absl/status/statusor.h>

#include <functional>
#include <memory>
#include <string>

#include "server/pool/inventory.h"
#include "server/protocol/messages.h"

namespace gpuyard::server {

// Use it only from the executor's actions, which is also where its events arrive.
class WorkerLink {
 public:
  struct Events {
    std::function<void(Lane, StageDone)> on_stage_done;
    // The last event, once the process can touch no more memory. It may destroy the link.
    std::function<void(const std::string& ending)> on_exit;
    std::function<void()> on_fence;
    std::function<void(const Calibration&)> on_calibrated;
  };

  virtual ~WorkerLink() = default;

  virtual int pid() const = 0;
  // `fd` goes with a MapSlab.
  virtual void Send(Lane lane, const WorkerRequest& request, int fd) = 0;
  // The worker tidies up and exits once its current stages end. A repeat does nothing.
  virtual void HangUp() = 0;
  virtual void Kill() = 0;
  // It is true from before `on_exit`.
  virtual bool IsExiting() const = 0;
};

using WorkerLauncher = std::function<absl::StatusOr<std::unique_ptr<WorkerLink>>(
    const DeviceInfo&, WorkerLink::Events)>;

}  // namespace gpuyard::server
