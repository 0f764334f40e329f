// Gives a product or a convolution its bias, residual and Relu: inside a library's kernel where
// that is right, and otherwise by maps.
#pragma once

#include "server/worker/cuda/gpu.h"

namespace gpuyard::server {

// A dense result. The step's inputs are the two operands, then the bias, then the residual.
struct FinishedResult {
  DType dtype = DType::kFloat32;
  int64_t rows = 0;
  int64_t columns = 0;  // The bias has an element for each.
  bool has_bias = false;
  Epilogue epilogue;
};

// It multiplies its sums by `scale` before it adds anything. UNIMPLEMENTED says that it did
// nothing.
using LibraryKernel = std::function<absl::Status(const Launch&, double scale)>;

// Tries the kernel that `make` gives, which is null if the library has none, and then
// `make_plain`'s. Some of the libraries' kernels make 0 of a NaN in their Relu. So each is tested
// on its first launch, and one that does so leaves the Relu to a map.
absl::StatusOr<CompiledKernel> PreferLibrary(
    Gpu& gpu, const FinishedResult& result, std::function<LibraryKernel(bool relu)> make,
    std::function<absl::StatusOr<CompiledKernel>()> make_plain);

// `sum` adds to what the output holds if there is a bias, and overwrites it otherwise.
absl::StatusOr<CompiledKernel> FinishByMaps(Gpu& gpu, const FinishedResult& result,
                                            CompiledKernel sum);

// Adds p.bias, p.residual and finish(p, sum, column, index), for a kernel that has an ElementType.
// It takes the launch parameters of EpilogueWords: `out`, `in`, `weights` and those two.
void AddEpilogue(const ConvKernel& kernel, SourceBuilder& source);
std::array<int64_t, 5> EpilogueWords(const ConvKernel& kernel, const Launch& launch);

}  // namespace gpuyard::server
