#include "server/placement/cost_terms.h"

#include <absl/strings/str_cat.h>

#include <array>
#include <cmath>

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
                                                             "rows",
                                                             "attention",
                                                             "scan",
                                                             "sort",
                                                             "scatter",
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
    case ElementOp::kAtan:
    case ElementOp::kTanh:
      return WorkKind::kTanh;
    case ElementOp::kErf:
      return WorkKind::kErf;
    default:
      return std::nullopt;
  }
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
  const KernelWork work = WorkOf(*task.kernel);
  const Precision precision = PrecisionOf(work.dtype, work.allow_tf32 && device.has_tf32);
  const int32_t size = SizeClassOf(task.traffic_bytes);
  const auto arithmetic = [&](WorkKind kind, Precision its_precision, double flops) {
    const bool wide = its_precision == Precision::kFloat64;
    return CostTerm{FactorKey{kind, its_precision, false, size}.index(),
                    flops / (wide ? device.float64_flops : device.float32_flops)};
  };
  CostTerms terms = {LaunchTerm(device),
                     {FactorKey{work.kind, precision, true, size}.index(),
                      task.traffic_bytes / device.memory_bandwidth}};
  double flops = task.flops;
  if (const MapKernel* map = work.map) {
    for (const Instruction& instruction : map->program) {
      const std::optional<WorkKind> slow = SlowWorkOf(instruction.op);
      if (!slow.has_value()) continue;
      const double its_flops =
          FlopsOf(instruction.op) * static_cast<double>(ElementCount(map->shape));
      terms.push_back(arithmetic(*slow, PrecisionOf(instruction.dtype), its_flops));
      flops -= its_flops;
    }
  }
  if (flops > 0) terms.push_back(arithmetic(work.kind, precision, flops));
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
