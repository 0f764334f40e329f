// Reads the lists of GPUs in our own flags, such as "0-3", "0 1" or "gpu:1,GPU-8f3a". Unlike the
// driver with CUDA_VISIBLE_DEVICES, it refuses whatever it cannot read or find.
#pragma once

#include <absl/status/statusor.h>

#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace gpuyard::server {

// Gives a number or a device hint for each GPU, with ranges spelt out. "all" stands for the first
// `gpu_count` numbers, and "none" for no GPU.
absl::StatusOr<std::vector<std::string>> ParseGpuList(std::string_view list, size_t gpu_count);

// The places in `uuids` of the entries from ParseGpuList, in their order.
absl::StatusOr<std::vector<size_t>> FindListedGpus(std::span<const std::string> entries,
                                                   std::span<const std::string> uuids);

}  // namespace gpuyard::server
