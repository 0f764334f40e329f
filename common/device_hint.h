// Device hints, in every spelling that TensorFlow's Python and C++ sides take, plus PyTorch's
// "cuda:1" and GPU UUIDs. docs/placement.md lists them.
#pragma once

#include <absl/status/statusor.h>

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

namespace gpuyard {

// Each part that is set narrows the devices that the hint allows.
struct DeviceHint {
  // Upper case, and not always "CPU" or "GPU": "/device:TPU:0" is well formed.
  std::string type;
  std::optional<int32_t> index;
  // The start of a UUID, such as "GPU-8f3a".
  std::string uuid_prefix;
  std::string job;
  std::optional<int32_t> replica;
  std::optional<int32_t> task;

  bool operator==(const DeviceHint&) const = default;

  // False if the job, replica or task belongs to another machine.
  bool IsLocal() const;
  // False if any local device will do.
  bool NamesDevice() const { return !type.empty() || index.has_value(); }
};

// A hint as the cluster's node number `task` reads it: without its job and task, if it names that
// task. Any other text comes back as it is.
std::string HintForTask(const std::string& text, std::optional<int32_t> task);

// Fails with INVALID_DEVICE.
absl::StatusOr<DeviceHint> ParseDeviceHint(std::string_view text);

}  // namespace gpuyard
