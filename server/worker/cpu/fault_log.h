#pragma once

#include <atomic>
#include <optional>

#include "server/protocol/kernel.h"

namespace gpuyard::server {

// Keeps the first DataFault that any thread meets. It is taken between kernels.
class FaultLog {
 public:
  void Record(DataFault fault) {
    if (!recorded_.exchange(true)) fault_ = fault;
  }

  std::optional<DataFault> Take() {
    return recorded_.exchange(false) ? std::optional(fault_) : std::nullopt;
  }

 private:
  std::atomic<bool> recorded_ = false;
  DataFault fault_;
};

}  // namespace gpuyard::server
