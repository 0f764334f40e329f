// The devices that a server owns, as Pool::Devices and Pool::WatchDevices give them.
//
//   absl::StatusOr<DeviceList> gpus = pool.Devices("GPU");
//   if (gpus.ok()) std::cout << *gpus;
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

namespace gpuyard {

// A process that has memory on a GPU.
struct GpuProcess {
  int pid = 0;
  // These two are empty if the server cannot see the process.
  std::string user;
  std::string command;
  std::optional<int64_t> memory_bytes;
  std::string kind;  // "worker" (the server's own), "leased", "unleased", "display" or "mps".
};

// A lease on a GPU.
struct GpuHolder {
  std::string lease_id;
  std::string user;
  std::string purpose;
  int64_t memory_bytes = 0;  // Its share, or 0 if it has the whole GPU.
};

// A GPU, or a set of CPU cores.
struct Device {
  std::string name;  // Such as "/device:GPU:1". Empty for a GPU that another server owns.
  std::string type;  // "GPU" or "CPU".
  std::string model;
  // "idle", "busy", "leased", "occupied", "draining", "faulty" or "owned_elsewhere". Expect more.
  std::string state;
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

  std::vector<GpuHolder> holders;
  int queued_leases = 0;  // The waiting leases that could use it.

  // The driver's readings of a real GPU. Each is empty if it is unknown.
  std::optional<int64_t> memory_outside_bytes;  // Held by other programs.
  std::optional<int> utilization_percent;
  std::optional<int> temperature_celsius;
  std::optional<double> power_watts;
  std::optional<double> power_limit_watts;
  std::optional<int64_t> ecc_corrected_errors;  // These two count since the driver was loaded,
  std::optional<int64_t> ecc_uncorrected_errors;
  std::optional<int64_t> xid_errors;  // and this since the server started.
  int last_xid = 0;
  std::optional<std::vector<GpuProcess>> processes;
  std::string reading_error;  // Why there are none, if the driver fails or does not answer.

  // For a MIG instance, its card's UUID. Its sensors, clocks and ECC counts are that card's.
  std::string mig_parent_uuid;

  // The readings that say why a GPU is slow.
  std::optional<int> clock_mhz;
  std::optional<int> max_clock_mhz;
  std::optional<int> memory_clock_mhz;
  std::optional<int> max_memory_clock_mhz;
  std::optional<std::vector<std::string>> throttle_causes;  // Such as "power_cap" or "temperature".
  std::optional<double> energy_joules;                      // Used since the driver was loaded.
  std::optional<int64_t> pcie_rx_bytes_per_second;          // What the GPU receives,
  std::optional<int64_t> pcie_tx_bytes_per_second;          // and what it sends.
  std::optional<int> pcie_generation;
  std::optional<int> pcie_lanes;
  std::optional<int> max_pcie_lanes;

  bool is_real_gpu() const { return type == "GPU" && !emulated; }
};

struct DeviceList {
  std::vector<Device> devices;     // The GPUs, then the CPUs.
  std::vector<std::string> notes;  // Why GPUs are hidden, missing or unusable, if any are.
  // The nodes of a cluster that are left out, such as "/task:2 at b:7460". Each has a note too.
  std::vector<std::string> unreachable_nodes;
};

}  // namespace gpuyard
