#pragma once

#include <map>
#include <string>

#include "server/protocol/samples.h"
#include "server/worker/monitor/speed_reader.h"

namespace gpuyard::server {

// Reads one GPU or MIG instance. Any of its calls may hang.
class CardReader {
 public:
  CardReader(const Nvml& nvml, std::string uuid) : nvml_(nvml), uuid_(std::move(uuid)) {}

  GpuSample Read();

  // These two need a Read that gave no error.
  nvmlDevice_t card() const { return card_; }
  // 0 for the worst link or an unknown one, and more for better.
  int32_t ClosenessTo(nvmlDevice_t other) const;

 private:
  nvmlReturn_t FindHandles();
  // Whether the call gave its reading. Notes a failure that is more than a missing feature.
  bool Gave(nvmlReturn_t result);
  void ReadSensors(GpuSample& sample);
  std::optional<std::string> ReadRecoveryAction() const;
  std::optional<std::vector<nvmlProcessInfo_t>> List(
      decltype(Nvml::nvmlDeviceGetComputeRunningProcesses) call);
  std::optional<std::vector<SampledProcess>> ReadProcesses();
  SampledProcess Identify(const nvmlProcessInfo_t& info);
  std::optional<std::vector<int32_t>> TakeXids();

  const Nvml& nvml_;
  const std::string uuid_;
  nvmlDevice_t device_ = nullptr;
  nvmlDevice_t card_ = nullptr;           // The same, or the card of a MIG instance.
  std::optional<unsigned> gpu_instance_;  // Only for a MIG instance.
  SpeedReader speed_;
  nvmlEventSet_t events_ = nullptr;
  std::map<uid_t, std::string> user_names_;
  // By PID and name. Each is read once, since that waits for a process that is stuck in the driver.
  std::map<std::pair<int32_t, std::string>, std::string> command_lines_;
  // Of the Read in progress.
  nvmlReturn_t failure_ = NVML_SUCCESS;
  bool gave_any_ = false;
};

}  // namespace gpuyard::server
