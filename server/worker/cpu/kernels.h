// The CPU's kernels. Each has finished when it returns.
#pragma once

#include <algorithm>
#include <array>

#include "server/worker/backend.h"

namespace gpuyard::server {

absl::StatusOr<CompiledKernel> CompileForCpu(const ElementwiseKernel& kernel);
absl::StatusOr<CompiledKernel> CompileForCpu(const MatMulKernel& kernel);
absl::StatusOr<CompiledKernel> CompileForCpu(const RandomUniformKernel& kernel);
absl::StatusOr<CompiledKernel> CompileForCpu(const StridedCopyKernel& kernel);

// Calls body(begin, end) on pieces of [0, count) that start at multiples of `grain`, which should
// be enough work to repay waking a thread.
template <typename Body>
void ParallelFor(int64_t count, int64_t grain, const Body& body) {
  if (count < 2 * grain) return body(int64_t{0}, count);
#pragma omp parallel for schedule(static)
  for (int64_t begin = 0; begin < count; begin += grain) {
    body(begin, std::min(begin + grain, count));
  }
}

// Writes elements [begin, end) of a strided view to `output`, densely.
template <typename T>
void GatherRange(const T* input, const Shape& shape, const Strides& strides, int64_t begin,
                 int64_t end, T* output) {
  const size_t last = shape.size() - 1;
  std::array<int64_t, kMaxRank> index;
  int64_t offset = 0;
  for (int64_t rest = begin, i = static_cast<int64_t>(last); i >= 0; rest /= shape[i--]) {
    index[i] = rest % shape[i];
    offset += index[i] * strides[i];
  }
  const int64_t step = strides[last];
  for (int64_t left = end - begin; left > 0;) {
    const int64_t run = std::min(left, shape[last] - index[last]);
    if (step == 1) {
      std::copy_n(input + offset, run, output);
    } else {
      for (int64_t i = 0; i < run; ++i) output[i] = input[offset + i * step];
    }
    output += run;
    left -= run;
    offset += run * step;
    index[last] += run;
    for (size_t i = last; i > 0 && index[i] == shape[i]; --i) {
      offset += strides[i - 1] - shape[i] * strides[i];
      index[i] = 0;
      ++index[i - 1];
    }
  }
}

}  // namespace gpuyard::server
