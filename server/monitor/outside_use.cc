#include "server/monitor/outside_use.h"

#include <absl/strings/str_cat.h>

#include "server/leases/wording.h"

namespace gpuyard::server {

void ShareOutsideUse(Readings& readings, int32_t gpu_count, GpuSharing& sharing) {
  readings.Subscribe([&readings, &sharing, bytes = std::vector<int64_t>(gpu_count)]() mutable {
    for (int32_t gpu = 0; gpu < std::ssize(bytes); ++gpu) {
      const GpuReading& reading = readings.Of(gpu);
      // While our own worker obscures the figure, the last one is the best guess.
      bytes[gpu] = reading.outside_bytes.value_or(reading.error.empty() ? bytes[gpu] : 0);
      GpuSharing::OutsideUse use{.bytes = bytes[gpu]};
      for (const GpuProcess& process : reading.processes.value_or(std::vector<GpuProcess>())) {
        if (process.kind != GpuProcess::Kind::kCompute) continue;
        absl::StrAppend(&use.users, use.users.empty() ? "" : ", ", ProcessText(process));
      }
      sharing.SetOutsideUse(gpu, std::move(use));
    }
  });
}

}  // namespace gpuyard::server
