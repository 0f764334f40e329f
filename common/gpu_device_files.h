#pragma once

#include <absl/strings/str_cat.h>
#include <unistd.h>

#include <cstdint>
#include <vector>

namespace gpuyard {

// The N of each /dev/nvidiaN that this process may open. A container or a Slurm job may have only
// some, and CUDA numbers just those. It opens none, since that would wake the GPU.
inline std::vector<int32_t> GpuDeviceFiles() {
  constexpr int32_t kFirstControlFile = 254;
  std::vector<int32_t> files;
  for (int32_t minor = 0; minor < kFirstControlFile; ++minor) {
    if (access(absl::StrCat("/dev/nvidia", minor).c_str(), R_OK | W_OK) == 0) {
      files.push_back(minor);
    }
  }
  return files;
}

}  // namespace gpuyard
