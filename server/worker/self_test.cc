#include "server/worker/self_test.h"

#include <absl/cleanup/cleanup.h>

#include <array>
#include <vector>

#include "common/status_macros.h"

namespace gpuyard::server {
namespace {

constexpr int64_t kTestSide = 64;
constexpr int64_t kTestElements = kTestSide * kTestSide;
constexpr int64_t kTestBytes = kTestElements * sizeof(float);

absl::Status RunAndWait(Backend& backend, const Kernel& kernel, void* input, void* output) {
  ASSIGN_OR_RETURN(const CompiledKernel compiled, backend.Compile(kernel));
  const std::array inputs = {static_cast<std::byte*>(input), static_cast<std::byte*>(input)};
  absl::Status launched = compiled({.inputs = inputs, .output = static_cast<std::byte*>(output)});
  RETURN_IF_ERROR(backend.Wait(Lane::kCompute));
  return launched;
}

}  // namespace

absl::Status SelfTest(Backend& backend) {
  // Small whole numbers, whose sums are exact in any order.
  std::vector<float> matrix(kTestElements);
  for (int64_t i = 0; i < kTestElements; ++i) matrix[i] = static_cast<float>(i % 13 - 6);
  std::vector<float> product(kTestElements);

  ASSIGN_OR_RETURN(std::byte* const memory, backend.Allocate(2 * kTestBytes));
  const absl::Cleanup free = [&] { backend.Free(memory, 2 * kTestBytes); };
  const MatrixView view{.leading = kTestSide, .batch_strides = {0}};
  const MatMulKernel square{DType::kFloat32, kTestSide, kTestSide, kTestSide, {1}, view, view};
  using enum CopyKernel::Direction;
  RETURN_IF_ERROR(RunAndWait(backend, CopyKernel{kUpload, kTestBytes}, matrix.data(), memory));
  RETURN_IF_ERROR(RunAndWait(backend, square, memory, memory + kTestBytes));
  RETURN_IF_ERROR(
      RunAndWait(backend, CopyKernel{kDownload, kTestBytes}, memory + kTestBytes, product.data()));

  for (int64_t i = 0; i < kTestElements; ++i) {
    float expected = 0;
    for (int64_t k = 0; k < kTestSide; ++k) {
      expected += matrix[i - i % kTestSide + k] * matrix[k * kTestSide + i % kTestSide];
    }
    if (product[i] != expected) return absl::AbortedError("it computed a wrong product");
  }
  return absl::OkStatus();
}

}  // namespace gpuyard::server
