// Times kernels through the server, as a share of what the bare card does.
#include <absl/strings/str_format.h>

#include <algorithm>
#include <bit>
#include <cmath>

#include "common/status_macros.h"
#include "tests/gpu_check/bare_card.h"
#include "tests/gpu_check/check.h"

namespace gpuyard {
namespace {

constexpr double kFusedTarget = 0.85;
constexpr double kProductTarget = 0.97;
// A graph on tensors of this size costs only the server's own work.
constexpr int64_t kTinySize = 64;

struct FusedCase {
  const char* name;
  int passes;  // How many matrices it reads or writes.
  std::vector<std::string> inputs;
  Node result;
};

// x and y are matrices, and `row` has one element for each of their columns.
std::vector<FusedCase> FusedCases(DType dtype) {
  const Node x = Input("x", dtype);
  const Node y = Input("y", dtype);
  return {{"fused chain", 3, {"x", "y", "row"}, Relu(x * y + Input("row", dtype)) * 0.5 - x},
          {"fused mean", 2, {"x", "y"}, ReduceMean(Abs(x - y))},
          {"fused row sums", 2, {"x", "y"}, ReduceSum(x * y, {1})},
          {"fused column sums", 2, {"x", "y"}, ReduceSum(x * y, {0})},
          {"transpose", 2, {"x"}, Transpose(x)}};
}

// The difference between a job that repeats and one that does not.
absl::StatusOr<double> IterationSeconds(const Pool& pool, const Node& result,
                                        const Inputs& inputs) {
  ASSIGN_OR_RETURN(const PreparedGraph step, pool.Prepare({{"result", result}}));
  const auto job_seconds = [&](int64_t repeat) {
    return MedianSeconds(kTimings, [&] {
      return step.Run(inputs, {.default_device = "/gpu:0", .repeat = repeat, .keep = {{"result"}}})
          .status();
    });
  };
  ASSIGN_OR_RETURN(const double shorter, job_seconds(2));
  ASSIGN_OR_RETURN(const double longer, job_seconds(2 + kRunsPerTiming));
  return (longer - shorter) / kRunsPerTiming;
}

absl::StatusOr<double> FusedSeconds(const Pool& pool, const FusedCase& fused, DType dtype,
                                    int64_t size) {
  Inputs inputs;
  for (const std::string& name : fused.inputs) {
    const Shape shape = name == "row" ? Shape{2 * size} : Shape{size, 2 * size};
    ASSIGN_OR_RETURN(const Result filled,
                     pool.Run({{name, RandomUniform(shape, {.dtype = dtype})}}, {},
                              {.default_device = "/gpu:0", .keep = {{name}}}));
    inputs.emplace(name, filled.kept.at(name));
  }
  return IterationSeconds(pool, fused.result, inputs);
}

absl::StatusOr<double> ProductSeconds(const Pool& pool, const Tensor& matrix) {
  ASSIGN_OR_RETURN(const ResidentTensor resident, pool.Put(matrix, {.device = "/gpu:0"}));
  const Node x = Input("x", matrix.dtype());
  return IterationSeconds(pool, MatMul(x, x), {{"x", resident}});
}

// Random, since a card's clock depends on the power that its data makes it draw.
Tensor SpeedMatrix(DType dtype, int64_t size) {
  Tensor floats = RandomTensor({size, size}, 3);
  if (dtype == DType::kFloat32) return floats;
  Tensor halves = Tensor::Allocate({dtype, {size, size}}).value();
  std::ranges::transform(floats.values<float>(),
                         reinterpret_cast<_Float16*>(halves.mutable_bytes().data()),
                         [](float value) { return static_cast<_Float16>(value); });
  return halves;
}

std::string ShareText(double share, const char* whole, double target) {
  return absl::StrFormat("%.0f%% of %s (target %.0f%%%s)", 100 * share, whole, 100 * target,
                         share < target ? ", MISSED" : "");
}

absl::StatusOr<std::string> FusedShare(const Pool& pool, const FusedCase& fused, DType dtype,
                                       int64_t size, const BareCard& bare) {
  ASSIGN_OR_RETURN(const double seconds, FusedSeconds(pool, fused, dtype, size));
  ASSIGN_OR_RETURN(const double overhead, FusedSeconds(pool, fused, dtype, kTinySize));
  const double speed = fused.passes * ByteSize({dtype, {size, 2 * size}}) / (seconds - overhead);
  return absl::StrFormat(
      "%.0f GB/s, %s", speed / 1e9,
      ShareText(speed / bare.copy_bytes_per_second, "copy bandwidth", kFusedTarget));
}

absl::StatusOr<std::string> ProductShare(const Pool& pool, const Tensor& matrix,
                                         const BareCard& bare) {
  ASSIGN_OR_RETURN(const double seconds, ProductSeconds(pool, matrix));
  ASSIGN_OR_RETURN(const double overhead,
                   ProductSeconds(pool, SpeedMatrix(matrix.dtype(), kTinySize)));
  const double operations = 2 * std::pow(matrix.shape()[0], 3);
  return absl::StrFormat("%.1f TFLOP/s, %s", operations / (seconds - overhead) / 1e12,
                         ShareText(bare.product_seconds.at(matrix.dtype()) / (seconds - overhead),
                                   "bare cuBLAS", kProductTarget));
}

}  // namespace

std::vector<Check> SpeedChecks(const Device& card, int64_t size) {
  size = static_cast<int64_t>(std::bit_floor(static_cast<uint64_t>(size)));
  const std::vector<Tensor> matrices = {SpeedMatrix(DType::kFloat32, size),
                                        SpeedMatrix(DType::kFloat16, size)};
  const absl::StatusOr<BareCard> bare =
      MeasureBareCard(card.pci_id, ByteSize({DType::kFloat32, {size, 2 * size}}), matrices);
  std::vector<Check> checks;
  const auto add = [&](std::string name, const auto& figures) {
    checks.push_back(
        {std::move(name), [bare, figures](const Pool& pool) -> absl::StatusOr<std::string> {
           RETURN_IF_ERROR(bare.status());
           return figures(pool, *bare);
         }});
  };
  add("copy bandwidth", [](const Pool&, const BareCard& measured) {
    return absl::StrFormat("%.0f GB/s, read plus written", measured.copy_bytes_per_second / 1e9);
  });
  for (const Tensor& matrix : matrices) {
    const DType dtype = matrix.dtype();
    for (const FusedCase& fused : FusedCases(dtype)) {
      add(absl::StrFormat("%s %s", DTypeName(dtype), fused.name),
          [=](const Pool& pool, const BareCard& measured) {
            return FusedShare(pool, fused, dtype, size, measured);
          });
    }
    add(absl::StrFormat("%s product speed", DTypeName(dtype)),
        [=](const Pool& pool, const BareCard& measured) {
          return ProductShare(pool, matrix, measured);
        });
  }
  return checks;
}

}  // namespace gpuyard
