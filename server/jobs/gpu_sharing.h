#pragma once

#include <set>
#include <string>

#include "server/base/executor.h"

namespace gpuyard::server {

// How graph jobs make way for other users of a GPU. Use it only from the executor's actions.
// Callbacks are posted, so they never run within the call that they were given to.
class GpuSharing {
 public:
  struct OutsideUse {
    int64_t bytes = 0;
    // The programs that compute on it, such as "python (pid 71, ann)"; empty if none does.
    std::string users;
  };

  struct Booked {
    bool operator==(const Booked&) const = default;

    std::string cause;  // Completes "it is". Empty if the GPU is not booked.
    std::set<std::string> users;
  };

  virtual ~GpuSharing() = default;

  // Keeps jobs off a GPU. `cause` completes "it is", as in "leased to ann"; a second call changes
  // it. `on_empty` runs once running stages have ended, tensors have moved to the host and the
  // worker has exited, unless Restore comes first. If it is null, running jobs go on to their end.
  virtual void Withhold(int32_t gpu, std::string cause, Action on_empty) = 0;
  virtual void Restore(int32_t gpu) = 0;
  // Keeps the jobs of all other users off a GPU, and moves off those that are running.
  virtual void SetBooked(int32_t gpu, Booked booked) = 0;

  // Sets the memory that is promised to outside programs and that they have yet to allocate.
  // `on_room`, which may be null, runs once that much is really free, unless a later call comes
  // first.
  virtual void Claim(int32_t gpu, int64_t bytes, Action on_room) = 0;
  virtual void SetOutsideUse(int32_t gpu, OutsideUse use) = 0;

  // Sets why the driver holds a GPU unfit, or "" once it no longer does. Jobs do not wait for such
  // a GPU, and it returns only by passing its self-test.
  virtual void SetDriverFault(int32_t gpu, const std::string& cause) = 0;
  // If the GPU is out of service, its next self-test begins without the usual pause.
  virtual void TestSoon(int32_t gpu) = 0;

  // The jobs that have work left on a device.
  virtual int32_t JobsOn(int32_t device) const = 0;
  // Why a GPU that has failed is still out of service; empty if it is not.
  virtual std::string FaultOf(int32_t gpu) const = 0;
};

}  // namespace gpuyard::server
