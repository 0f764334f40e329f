#pragma once

#include <absl/functional/function_ref.h>

#include "server/worker/backend.h"

namespace gpuyard::server {

// Times a device's products, memory and links on the compute lane. Each is tried on more and more
// data until a run takes about a millisecond, so a slow device costs no more time than a fast one.
class Calibrator {
 public:
  Calibrator(Backend& backend, const Calibrate& request) : backend_(backend), request_(request) {}

  // Goes on from where it left off, asking before each run whether it may. If not, it returns
  // CANCELLED and holds no memory. Any other error means that the device is broken.
  absl::Status Continue(absl::FunctionRef<bool()> may_run);

  const Calibration& result() const { return result_; }

 private:
  Backend& backend_;
  const Calibrate request_;
  size_t probes_done_ = 0;
  Calibration result_;
};

}  // namespace gpuyard::server
