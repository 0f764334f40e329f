// GPUs by number, for programs that cannot read UUIDs in CUDA_VISIBLE_DEVICES.
#pragma once

#include <absl/status/statusor.h>

#include <span>
#include <string>
#include <vector>

#include "client/cpp/call.h"
#include "gpuyard/v1/status.pb.h"

namespace gpuyard::internal {

class Connection;

inline constexpr const char* kPciOrderVariable = "CUDA_DEVICE_ORDER=PCI_BUS_ID";

class GpuNumbers {
 public:
  enum class Order : uint8_t { kPci, kDefault };

  // Fails with NO_GPU_NUMBERS where no number can be right. `for_here` says that this process's
  // children will use them, and so must see the GPUs that the server sees.
  static absl::StatusOr<GpuNumbers> Fetch(Connection& node, const Call& call, bool for_here);
  // The one that this process's CUDA_DEVICE_ORDER gives.
  static Order OwnOrder();

  // Such as "3,2".
  absl::StatusOr<std::string> Mask(std::span<const std::string> uuids,
                                   Order order = Order::kPci) const;
  // CUDA_VISIBLE_DEVICES and CUDA_DEVICE_ORDER, each as "NAME=value".
  absl::StatusOr<std::vector<std::string>> Environment(std::span<const std::string> uuids) const;
  // The UUIDs of the GPUs that this process's environment names by number.
  std::vector<std::string> Exported() const;

 private:
  v1::GetGpuNumbersResponse table_;
};

// The numbers in a setting that seems to choose GPUs, such as "CUDA_VISIBLE_DEVICES=0,1",
// "--gpu 3" or "--device=cuda:2". It is empty for others, such as "SHLVL=1".
std::vector<std::string_view> GpuNumbersIn(std::string_view setting);

}  // namespace gpuyard::internal
