// The devices as the planner sees them, and what work costs on them.
#pragma once

#include <algorithm>
#include <string>
#include <vector>

#include "server/graph/program.h"

namespace gpuyard::server {

// Memories are numbered: the host's, which all CPU devices share, and then each GPU's.
inline constexpr int32_t kHostMemory = 0;

struct DeviceModel {
  std::string name;
  std::string uuid;
  bool is_gpu = false;
  int32_t index = 0;  // Among devices of its type.
  bool emulated = false;
  std::string fault;  // Why it can run nothing; empty if it can.
  bool has_tf32 = false;

  double float32_flops = 0;  // All three are per second.
  double float64_flops = 0;
  double memory_bandwidth = 0;

  // Why it takes no jobs for now, such as "leased to ann"; empty if it does.
  std::string withheld;
  // The outside programs that compute on it, such as "python (pid 71, ann)"; empty if none does.
  std::string outside_users;
  // The GPUs from whose memory this one can copy directly.
  std::vector<int32_t> direct_sources;
};

struct Machine {
  std::vector<DeviceModel> devices;  // The GPUs, then at least one CPU.
  std::vector<int64_t> capacity;     // The bytes that jobs may use in each memory.
  std::string no_gpu_cause;          // Why no GPU is usable, if none is.

  int32_t first_cpu() const { return static_cast<int32_t>(capacity.size()) - 1; }
  int32_t MemoryOf(int32_t device) const { return device < first_cpu() ? device + 1 : kHostMemory; }
  static int32_t GpuOf(int32_t memory) { return memory - 1; }
  std::string_view MemoryName(int32_t memory) const {
    return memory == kHostMemory ? std::string_view("host") : devices[GpuOf(memory)].name;
  }
};

// What it takes for one device to learn that another has finished.
inline constexpr double kHandOverSeconds = 50e-6;

// Between the host and a GPU, on a link like PCIe 3.
inline double CopySeconds(int64_t bytes) {
  return kHandOverSeconds + static_cast<double>(bytes) / 12e9;
}

inline double TaskSeconds(const Task& task, const DeviceModel& device) {
  if (task.kind != Task::Kind::kKernel) return 0;
  const double flops =
      task.type.dtype == DType::kFloat64 ? device.float64_flops : device.float32_flops;
  const double launch = device.is_gpu ? 5e-6 : 0.2e-6;
  return launch + std::max(task.flops / flops, task.traffic_bytes / device.memory_bandwidth);
}

}  // namespace gpuyard::server
