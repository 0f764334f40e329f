#include "server/placement/cost_terms.h"

#include <absl/strings/str_cat.h>

#include <array>
#include <cmath>

#include "server/graph/tasks.h"

namespace gpuyard::server {
namespace {

constexpr auto kWorkNames = std::to_array<std::string_view>({"product",
                                                             "thin-product",
                                                             "small-products",
                                                             "conv",
                                                             "depthwise-conv",
                                                             "pool",
                                                             "map",
                                                             "strided-map",
                                                             "row-reduction",
                                                             "column-reduction",
                                                             "short-reduction",
                                                             "gather",
                                                             "move",
                                                             "random",
                                                             "division",
                                                             "remainder",
                                                             "power",
                                                             "root",
                                                             "exponential",
                                                             "logarithm",
                                                             "sine",
                                                             "tanh",
                                                             "erf",
                                                             "launch",
                                                             "upload",
                                                             "download",
                                                             "direct-copy",
                                                             "compute-fault",
                                                             "upload-fault",
                                                             "download-fault"});
static_assert(kWorkNames.size() == static_cast<size_t>(WorkKind::kCount));
constexpr auto kPrecisionNames =
    std::to_array<std::string_view>({"float32", "tf32", "float64", "half", "integer"});
constexpr auto kPrecisions = static_cast<int32_t>(Precision::kCount);

// A shorter run of elements does not keep vectors, or a product's tiles, full.
constexpr int64_t kShortRun = 32;
constexpr int64_t kSmallMatrixSide = 96;

int32_t SizeClassOf(double traffic_bytes) {
  if (traffic_bytes < FactorKey::kLeastTrafficBytes) return 0;
  return std::min(1 + std::ilogb(traffic_bytes / FactorKey::kLeastTrafficBytes),
                  FactorKey::kSizes - 1);
}

Precision PrecisionOf(DType dtype, bool uses_tf32 = false) {
  if (dtype == DType::kFloat32) return uses_tf32 ? Precision::kTf32 : Precision::kFloat32;
  if (dtype == DType::kFloat64) return Precision::kFloat64;
  return IsHalf(dtype) ? Precision::kHalf : Precision::kInteger;
}

WorkKind WorkOfMap(const MapKernel& map) {
  if (map.reduction.has_value()) {
    if (map.reduction->inner >= kShortRun) return WorkKind::kColumnReduction;
    const bool long_rows = map.reduction->inner == 1 && map.reduction->length >= kShortRun;
    return long_rows ? WorkKind::kRowReduction : WorkKind::kShortReduction;
  }
  const bool strided = std::ranges::any_of(map.inputs, [&](const MapInput& input) {
    return input.strides.back() < 0 || input.strides.back() > 1;
  });
  return strided || (map.shape.size() > 1 && map.shape.back() < kShortRun) ? WorkKind::kStridedMap
                                                                           : WorkKind::kMap;
}

std::optional<WorkKind> SlowWorkOf(ElementOp op) {
  switch (op) {
    case ElementOp::kDiv:
      return WorkKind::kDivision;
    case ElementOp::kFMod:
    case ElementOp::kMod:
      return WorkKind::kRemainder;
    case ElementOp::kPow:
      return WorkKind::kPower;
    case ElementOp::kSqrt:
      return WorkKind::kRoot;
    case ElementOp::kExp:
    case ElementOp::kExpm1:
      return WorkKind::kExponential;
    case ElementOp::kLog:
    case ElementOp::kLog1p:
      return WorkKind::kLogarithm;
    case ElementOp::kSin:
    case ElementOp::kCos:
      return WorkKind::kSine;
    case ElementOp::kTanh:
      return WorkKind::kTanh;
    case ElementOp::kErf:
      return WorkKind::kErf;
    default:
      return std::nullopt;
  }
}

std::pair<WorkKind, Precision> Classify(const Task& task, const DeviceModel& device) {
  const DType dtype = task.type.dtype;
  if (const auto* map = task.kernel.As<MapKernel>()) {
    // A comparison or an ArgMax does its work in the dtype that it reads.
    const bool reads_decide = !IsFloating(dtype) && !map->inputs.empty();
    return {WorkOfMap(*map), PrecisionOf(reads_decide ? map->inputs[0].dtype : dtype)};
  }
  if (const auto* product = task.kernel.As<MatMulKernel>()) {
    const auto [least, most] = std::minmax({product->m, product->n, product->k});
    const WorkKind large = least < kShortRun ? WorkKind::kThinProduct : WorkKind::kProduct;
    return {most < kSmallMatrixSide ? WorkKind::kSmallProducts : large,
            PrecisionOf(dtype, product->allow_tf32 && device.has_tf32)};
  }
  if (const auto* conv = task.kernel.As<ConvKernel>()) {
    const bool depthwise = conv->groups > 1 && conv->groups == conv->in_channels;
    return {depthwise ? WorkKind::kDepthwiseConv : WorkKind::kConv,
            PrecisionOf(dtype, conv->allow_tf32 && device.has_tf32)};
  }
  if (task.kernel.As<PoolKernel>() != nullptr) return {WorkKind::kPool, PrecisionOf(dtype)};
  if (task.kernel.As<RandomUniformKernel>() != nullptr) {
    return {WorkKind::kRandom, PrecisionOf(dtype)};
  }
  // These only move bytes, whatever their dtype.
  const bool gathers = task.kernel.As<GatherKernel>() != nullptr;
  return {gathers ? WorkKind::kGather : WorkKind::kMove, Precision::kFloat32};
}

}  // namespace

int32_t FactorKey::index() const {
  const int32_t kind = static_cast<int32_t>(work) * kPrecisions + static_cast<int32_t>(precision);
  return (2 * kind + (traffic ? 1 : 0)) * kSizes + size;
}

FactorKey FactorKey::At(int32_t index) {
  const int32_t kind = index / kSizes / 2;
  return {static_cast<WorkKind>(kind / kPrecisions), static_cast<Precision>(kind % kPrecisions),
          index / kSizes % 2 == 1, index % kSizes};
}

std::string FactorKey::Name() const {
  return absl::StrCat(kWorkNames[static_cast<size_t>(work)], " ",
                      kPrecisionNames[static_cast<size_t>(precision)],
                      traffic ? " traffic " : " arithmetic ", size);
}

CostTerms CostTermsOf(const Task& task, const DeviceModel& device) {
  const auto [work, precision] = Classify(task, device);
  const int32_t size = SizeClassOf(task.traffic_bytes);
  const auto arithmetic = [&](WorkKind kind, Precision its_precision, double flops) {
    const bool wide = its_precision == Precision::kFloat64;
    return CostTerm{FactorKey{kind, its_precision, false, size}.index(),
                    flops / (wide ? device.float64_flops : device.float32_flops)};
  };
  CostTerms terms = {LaunchTerm(device),
                     {FactorKey{work, precision, true, size}.index(),
                      task.traffic_bytes / device.memory_bandwidth}};
  double flops = task.flops;
  if (const auto* map = task.kernel.As<MapKernel>()) {
    for (const Instruction& instruction : map->program) {
      const std::optional<WorkKind> slow = SlowWorkOf(instruction.op);
      if (!slow.has_value()) continue;
      const double its_flops =
          FlopsOf(instruction.op) * static_cast<double>(ElementCount(map->shape));
      terms.push_back(arithmetic(*slow, PrecisionOf(instruction.dtype), its_flops));
      flops -= its_flops;
    }
  }
  if (flops > 0) terms.push_back(arithmetic(work, precision, flops));
  return terms;
}

CostTerm MoveTerm(int64_t bytes, const DeviceModel& device) {
  const double traffic = 2 * static_cast<double>(bytes);
  return {FactorKey{WorkKind::kMove, Precision::kFloat32, true, SizeClassOf(traffic)}.index(),
          traffic / device.memory_bandwidth};
}

CostTerm LaunchTerm(const DeviceModel& device) {
  return {FactorKey{WorkKind::kLaunch}.index(), device.is_gpu ? 5e-6 : 0.2e-6};
}

}  // namespace gpuyard::server
