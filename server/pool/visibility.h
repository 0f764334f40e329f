// Reads a list of GPUs by the driver's rules for CUDA_VISIBLE_DEVICES, which docs/server.md gives.
#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace gpuyard::server {

struct Selection {
  std::vector<size_t> chosen;  // In the list's order.
  std::string problem;         // The entry that ended or emptied the list, if one did.
};

// Only the first `numbered` of `uuids` can be named by a number.
Selection SelectGpus(std::string_view list, std::span<const std::string> uuids,
                     size_t numbered = SIZE_MAX);

}  // namespace gpuyard::server
