#pragma once

#include <cstdint>

namespace gpuyard::server {

// The immediate action that NVIDIA's Xid catalog gives for an error.
enum class XidAction : uint8_t {
  kNone,
  kRestartProgram,  // The GPU is fit for other programs.
  kAskDriver,       // It depends on details that only the driver's recovery action sums up.
  kResetGpu,        // Or a reboot or a repair. Errors that the catalog lacks are taken as this.
};

XidAction ActionForXid(int32_t xid);

}  // namespace gpuyard::server
