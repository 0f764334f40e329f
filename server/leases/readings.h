// What the driver says of each GPU. A reading that it does not give is empty, never zero.
#pragma once

#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "server/base/executor.h"
#include "server/protocol/samples.h"

namespace gpuyard::server {

struct GpuProcess {
  enum class Kind : uint8_t { kCompute, kDisplay, kWorker, kMpsServer };

  int32_t pid = 0;
  Kind kind = Kind::kCompute;
  std::optional<int64_t> memory_bytes;
  // These two are empty if the server cannot see the process.
  std::string user;
  std::string command;       // The program's name, which everybody may see.
  std::string command_line;  // It may hold secrets, so show it only through privacy.h.
  bool untraceable = false;  // The driver lists it in place of the process that is really there.
};

struct GpuReading {
  std::string error;             // Why there are no readings; empty if there are.
  std::string fault;             // Why the GPU is unfit for work; empty if nothing says so.
  bool fault_may_pass = false;   // It is only a short silence, which jobs wait out.
  bool driver_mismatch = false;  // The error is that NVML and the kernel's driver differ.
  std::optional<std::vector<GpuProcess>> processes;
  std::optional<int64_t> outside_bytes;  // Held by all but this server's workers.
  std::optional<int32_t> utilization_percent;
  std::optional<int32_t> temperature_celsius;
  std::optional<double> power_watts;
  std::optional<double> power_limit_watts;
  std::optional<int64_t> ecc_corrected;
  std::optional<int64_t> ecc_uncorrected;
  std::optional<int64_t> xid_count;
  int32_t last_xid = 0;
  SpeedReadings speed;
};

// GPUs are numbered as in the inventory. Use it only from the executor's actions.
class Readings {
 public:
  virtual ~Readings() = default;

  virtual const GpuReading& Of(int32_t gpu) const = 0;
  // How well two GPUs are connected: 0 for the worst or unknown, and more for better.
  virtual int Closeness(int32_t gpu, int32_t other) const = 0;

  // `on_read` runs after each round of readings, which is about once a second.
  virtual void Subscribe(std::function<void()> on_read) = 0;
  // Reads every GPU now. `on_read` runs soon, and later than this call, even if one hangs.
  virtual void Refresh(Action on_read) = 0;
  // On an admin's word: the errors that the GPU has had so far no longer count as its fault.
  virtual void ExcuseErrors(int32_t gpu) = 0;
};

}  // namespace gpuyard::server
