#include "server/leases/outside_use.h"

#include <absl/strings/str_cat.h>

namespace gpuyard::server {

std::string ProcessText(const GpuProcess& process) {
  if (process.command.empty()) return absl::StrCat("pid ", process.pid);
  return absl::StrCat(process.command, " (pid ", process.pid, ", ", process.user, ")");
}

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
