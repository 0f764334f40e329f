// Runs host-compiled kernels, and turns their crashes into CUDA's errors.
#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>

#include "model/kernel_abi.h"

namespace standin {

struct KernelLaunch {
  const KernelEntry* entry;
  // Gives a faster build of it, which takes over the rest of a launch that proves to be long.
  std::function<const KernelEntry*()> optimize;
  bool has_barriers;
  Index3 grid_size, block_size;
  unsigned dynamic_shared_bytes;
};

// Throws Failure if the kernel faults. Kernels run one at a time, as do their blocks.
Traffic RunKernel(const KernelLaunch& launch, void** parameters);

// Installs the signal handler that RunKernel needs. It also names the cause when host code
// touches the given addresses, and then leaves the crash to whatever handled it before.
void CatchMemoryFaults(uintptr_t device_base, size_t device_bytes);

}  // namespace standin
