// The devices that a server owns. They are found once, at start-up.
#pragma once

#include <absl/status/statusor.h>

#include <filesystem>
#include <optional>
#include <string>
#include <vector>

#include "common/unique_fd.h"
#include "server/pool/gpu_numbering.h"
#include "server/pool/host.h"
#include "server/protocol/messages.h"

namespace gpuyard::server {

struct DeviceInfo {
  std::string name;
  bool is_gpu = false;
  int32_t index = 0;  // Among devices of its type.
  bool emulated = false;
  std::string uuid;
  std::string model;
  std::string fault;  // Why it can run nothing; empty if it can.
  int64_t memory_bytes = 0;
  int64_t usable_bytes = 0;  // What is left for jobs after the worker's own needs.
  std::vector<std::string> peers;

  // The physical GPU or MIG instance, which several devices share when it is split.
  std::optional<ProbedGpu> card;
  int32_t part = 0;  // Of its card. A card's parts follow one another.
  // For the others.
  CoreSet cores;

  // Its fault keeps only this server's jobs off it.
  bool leases_only() const { return card.has_value() && card->lacks_toolkit; }
};

struct Inventory {
  // Why some GPUs are not among the devices. The reason is such as "HIDDEN_BY_FLAG".
  struct Absence {
    std::string reason;
    std::string message;
  };

  std::vector<DeviceInfo> devices;  // The GPUs, then the CPUs.
  std::vector<DeviceInfo> owned_elsewhere;
  std::string vector_instructions;
  std::vector<Absence> absences;
  // Why GPUs are hidden, missing or unusable.
  std::vector<std::string> notes;
  // Completes "no GPU is usable, as ..."; empty if one is.
  std::string no_gpu_cause;
  GpuNumbering numbering;
  std::vector<UniqueFd> gpu_locks;
  // Their speeds are to be estimated, and never measured.
  bool fixed_costs = false;
};

struct DeviceOptions {
  std::optional<std::string> gpus;
  int cpu_devices = 1;
  std::optional<int> cpu_threads;
  int emulated_gpus = 0;
  std::optional<int64_t> emulated_gpu_memory;
  int split_gpus = 1;
  std::optional<int64_t> host_memory;
  // False only to look at the GPUs, without keeping them from a server that is starting.
  bool lock_gpus = true;
  bool fixed_costs = false;
};

// What a worker may take of its device's memory to calibrate. It is part of the worker's overhead.
int64_t CalibrationBytes(const DeviceInfo& device);

// How the host's memory is shared out.
struct HostBudget {
  int64_t tensor_bytes = 0;
  int64_t emulated_gpu_bytes = 0;  // Of each.
  std::string warning;
};

// `cards` is the number of devices that are real GPUs.
absl::StatusOr<HostBudget> BudgetHost(const DeviceOptions& options, const Host& host, int cards);

// Asks `worker_program` for the GPUs, and locks those that this server is to own.
absl::StatusOr<Inventory> TakeInventory(const DeviceOptions& options,
                                        const std::filesystem::path& worker_program);

}  // namespace gpuyard::server
