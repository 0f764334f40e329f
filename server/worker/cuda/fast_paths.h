// A fast path depends on the card and on a vendor's code, so it is compared with a plain path
// before its first use. The verdict is kept beside the compiled kernels, where `doctor` finds it.
#pragma once

#include <absl/functional/function_ref.h>

#include <filesystem>
#include <map>
#include <string>

#include "server/worker/backend.h"

namespace gpuyard::server {

class Gpu;

// Only for the compute lane.
class FastPaths {
 public:
  // A verdict holds for one model of GPU, while `versions` stays the same.
  FastPaths(std::string model, std::string versions, std::filesystem::path cache_folder)
      : model_(std::move(model)),
        versions_(std::move(versions)),
        cache_folder_(std::move(cache_folder)) {}

  // Runs `check` if there is no verdict yet. The only error is that the check lost the device.
  absl::StatusOr<bool> Allows(const std::string& path, absl::FunctionRef<absl::Status()> check);

 private:
  const std::string model_;
  const std::string versions_;
  const std::filesystem::path cache_folder_;
  std::map<std::string, bool> verdicts_;
};

struct SampleSizes {
  DType dtype = DType::kFloat32;  // Or a half type.
  int inputs = 0;
  int64_t input_elements = 0;  // Of the largest.
  int64_t output_elements = 0;
};

// Runs both kernels on the same small whole numbers. They may differ by a half type's rounding.
absl::Status CompareOnSamples(Gpu& gpu, const CompiledKernel& fast, const CompiledKernel& plain,
                              const SampleSizes& sizes);

}  // namespace gpuyard::server
