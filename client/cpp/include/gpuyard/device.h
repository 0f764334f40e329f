// The devices that a server owns, as Pool::Devices and Pool::WatchDevices give them.
//
//   absl::StatusOr<DeviceList> gpus = pool.Devices("GPU");
//   if (gpus.ok()) std::cout << *gpus;
#pragma once

#include <cstdint>
#include <string>
#include <vector>

namespace gpuyard {

// A GPU, or a set of CPU cores.
struct Device {
  std::string name;  // Such as "/device:GPU:1". Empty for a GPU that another server owns.
  std::string type;  // "GPU" or "CPU".
  std::string model;
  std::string state;  // "idle", "busy", "faulty" or "owned_elsewhere". Expect more.
  std::string state_cause;
  bool emulated = false;  // CPU cores that stand in for a GPU.

  int64_t memory_total_bytes = 0;   // All CPU devices show the one budget that they share.
  int64_t memory_live_bytes = 0;    // Held by jobs and resident tensors.
  int64_t memory_cached_bytes = 0;  // Held for reuse.
  int jobs = 0;                     // Jobs that have work left here,
  double queued_seconds = 0;        // and the predicted time of that work.
  int worker_pid = 0;               // 0 while the device has no worker process.

  // GPUs only.
  std::string uuid;
  std::string pci_id;
  std::string compute_capability;
  std::vector<std::string> peers;  // The GPUs whose memory this one can access directly.

  // CPUs and emulated GPUs only.
  int cores = 0;
  std::string vector_instructions;
};

struct DeviceList {
  std::vector<Device> devices;     // The GPUs, then the CPUs.
  std::vector<std::string> notes;  // Why GPUs are hidden, missing or unusable, if any are.
};

}  // namespace gpuyard
