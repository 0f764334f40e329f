#include "server/pool/gpu_numbering.h"

#include <algorithm>

#include "common/gpu_device_files.h"

namespace gpuyard::server {

GpuNumbering NumberGpus(std::vector<ProbedGpu> gpus,
                        const std::vector<std::string>& default_order) {
  GpuNumbering numbering{.device_files = GpuDeviceFiles()};
  std::ranges::sort(gpus, {}, &ProbedGpu::pci_id);
  for (int32_t number = 0; number < std::ssize(gpus); ++number) {
    const ProbedGpu& gpu = gpus[number];
    if (gpu.pci_id.empty()) {
      return {.obstacle =
                  "the driver does not say where one of this machine's GPUs is: " + gpu.fault};
    }
    GpuNumbering::Numbers& numbers = numbering.by_uuid[gpu.uuid];
    numbers.pci_order = number;
    const auto place = std::ranges::find(default_order, gpu.uuid);
    if (gpus.size() == 1) {
      numbers.default_order = 0;
    } else if (place != default_order.end()) {
      numbers.default_order = static_cast<int32_t>(place - default_order.begin());
    }
  }
  return numbering;
}

void NumberEmulatedGpu(const std::string& uuid, GpuNumbering& numbering) {
  const auto number = static_cast<int32_t>(numbering.by_uuid.size());
  numbering.by_uuid[uuid] = {number, number};
}

}  // namespace gpuyard::server
