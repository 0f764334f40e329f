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

  double float32_flops = 0;  // All three are nominal, and per second.
  double float64_flops = 0;
  double memory_bandwidth = 0;

  // Why it takes no jobs for now, such as "leased to ann"; empty if it does.
  std::string withheld;
  // The outside programs that compute on it, such as "python (pid 71, ann)"; empty if none does.
  std::string outside_users;
  // The GPUs from whose memory this one can copy directly.
  std::vector<int32_t> direct_sources;

  // A GPU's links, in bytes per second. The default is about that of PCIe 3.
  double upload_bandwidth = 12e9;
  double download_bandwidth = 12e9;
  // From each GPU, if it is a direct source. If empty, the slower of their links to the host.
  std::vector<double> direct_bandwidths;
  // Measured over nominal time, for each factor of cost_terms.h. If empty, all are 1.
  std::vector<double> factors;

  bool is_card() const { return is_gpu && !emulated; }
  bool takes_jobs() const { return fault.empty() && withheld.empty(); }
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
  // Whether a copy between these memories is one step, and not two through the host.
  bool CopiesDirectly(int32_t from_memory, int32_t to_memory) const {
    if (from_memory == kHostMemory || to_memory == kHostMemory) return true;
    const std::vector<int32_t>& sources = devices[GpuOf(to_memory)].direct_sources;
    return std::ranges::find(sources, GpuOf(from_memory)) != sources.end();
  }
};

// What it takes for one device to learn that another has finished.
inline constexpr double kHandOverSeconds = 50e-6;

// The bytes per second of the link between two different memories that copy directly.
double LinkBandwidth(const Machine& machine, int32_t from_memory, int32_t to_memory);

// On idle links, with a hand-over for each step. It is 0 from a memory to itself.
double CopySeconds(const Machine& machine, int32_t from_memory, int32_t to_memory, int64_t bytes);

// Goes by the task's kind, kernel, dtype, flops and traffic.
double TaskSeconds(const Task& task, const DeviceModel& device);

}  // namespace gpuyard::server
