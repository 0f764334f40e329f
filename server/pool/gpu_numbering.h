// The numbers by which CUDA_VISIBLE_DEVICES names GPUs. They count all of the machine's GPUs,
// whichever of them this server owns, and in whatever order.
#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "server/protocol/messages.h"

namespace gpuyard::server {

struct GpuNumbering {
  struct Numbers {
    int32_t pci_order = 0;
    std::optional<int32_t> default_order;
  };

  std::map<std::string, Numbers> by_uuid;
  std::vector<int32_t> device_files;  // Those that the server could open when it counted.
  std::string obstacle;               // Why no number can be right. Empty if they are.
};

// `gpus` are all that CUDA shows with no mask. `default_order` has their UUIDs as CUDA orders them
// with no CUDA_DEVICE_ORDER, or is empty if that is unknown.
GpuNumbering NumberGpus(std::vector<ProbedGpu> gpus, const std::vector<std::string>& default_order);

// An emulated GPU gets a number that no real one has.
void NumberEmulatedGpu(const std::string& uuid, GpuNumbering& numbering);

}  // namespace gpuyard::server
