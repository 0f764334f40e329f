#include "tests/gpu_check/check.h"

#include <algorithm>
#include <chrono>
#include <random>

#include "common/status_macros.h"

namespace gpuyard {

absl::StatusOr<double> MedianSeconds(int count, const std::function<absl::Status()>& run) {
  std::vector<double> times;
  for (int i = 0; i <= count; ++i) {
    const auto start = std::chrono::steady_clock::now();
    RETURN_IF_ERROR(run());
    if (i > 0) times.push_back(Seconds(std::chrono::steady_clock::now() - start).count());
  }
  std::ranges::sort(times);
  return times[times.size() / 2];
}

Tensor RandomTensor(const Shape& shape, unsigned seed, float low) {
  std::mt19937 random(seed);
  std::vector<float> values(ElementCount(shape));
  for (float& value : values)
    value = low + (1 - low) * static_cast<float>(random() >> 8) * 0x1p-24F;
  return Tensor::Of<float>(shape, values);
}

}  // namespace gpuyard
