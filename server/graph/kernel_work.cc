#include "server/graph/kernel_work.h"

#include <algorithm>
#include <cmath>

namespace gpuyard::server {
namespace {

// What one element takes, in the time of a product's operations.
constexpr double kSimpleFlops = 2;
constexpr double kCostlyFlops = 40;
constexpr double kRandomFlops = 60;
constexpr double kSerialFlops = 100;  // For a step that vectors cannot speed up.

// A shorter run of elements does not keep vectors, or a product's tiles, full.
constexpr int64_t kShortRun = 32;
constexpr int64_t kSmallMatrixSide = 96;

// The product of sizes may not fit in an integer.
template <typename... Sizes>
double Times(Sizes... sizes) {
  return (static_cast<double>(sizes) * ...);
}

double TapsOf(const Window& window) {
  return Times(window[0].taps, window[1].taps, window[2].taps);
}

WorkKind KindOfMap(const MapKernel& map) {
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

KernelWork Describe(const MapKernel& map) {
  double flops = map.reduction.has_value() ? kSimpleFlops : 0;
  for (const Instruction& instruction : map.program) flops += FlopsOf(instruction.op);
  // A comparison or an ArgMax does its work in the dtype that it reads.
  const bool reads_decide = !IsFloating(map.OutputDType()) && !map.inputs.empty();
  return {.kind = KindOfMap(map),
          .dtype = reads_decide ? map.inputs[0].dtype : map.OutputDType(),
          .flops = Times(flops, ElementCount(map.shape)),
          .map = &map};
}

KernelWork Describe(const RowKernel& rows) {
  KernelWork work = Describe(rows.map);
  work.kind = rows.length < kShortRun ? WorkKind::kShortReduction : WorkKind::kRows;
  work.flops += Times(kSimpleFlops, rows.totals.size(), ElementCount(rows.map.shape));
  return work;
}

KernelWork Describe(const MatMulKernel& product) {
  const auto [least, most] = std::minmax({product.m, product.n, product.k});
  const WorkKind large = least < kShortRun ? WorkKind::kThinProduct : WorkKind::kProduct;
  return {most < kSmallMatrixSide ? WorkKind::kSmallProducts : large, product.dtype,
          Times(2, ElementCount(product.batch), product.m, product.n, product.k),
          product.allow_tf32};
}

KernelWork Describe(const AttentionKernel& it) {
  const double per_score = Times(2, it.depth + it.value_depth) + kCostlyFlops;
  return {WorkKind::kAttention, it.dtype,
          Times(per_score, ElementCount(it.batch), it.queries, it.keys), it.allow_tf32};
}

KernelWork Describe(const ConvKernel& conv) {
  const bool depthwise = conv.groups > 1 && conv.groups == conv.in_channels;
  return {depthwise ? WorkKind::kDepthwiseConv : WorkKind::kConv, conv.dtype,
          Times(2, conv.batch, conv.out_channels, Volume(conv.window, &WindowAxis::output),
                TapsOf(conv.window), conv.in_channels / conv.groups),
          conv.allow_tf32};
}

KernelWork Describe(const PoolKernel& pool) {
  return {WorkKind::kPool, pool.dtype,
          Times(kSimpleFlops, pool.planes, pool.channels, Volume(pool.window, &WindowAxis::output),
                TapsOf(pool.window))};
}

KernelWork Describe(const RandomUniformKernel& random) {
  return {WorkKind::kRandom, random.dtype, Times(kRandomFlops, random.count)};
}

KernelWork Describe(const ScanKernel& scan) {
  const double each = scan.inner < kShortRun ? kSerialFlops : kSimpleFlops;
  return {WorkKind::kScan, scan.dtype, Times(each, scan.outer, scan.length, scan.inner)};
}

KernelWork Describe(const SortKernel& sort) {
  return {WorkKind::kSort, sort.dtype,
          Times(kSerialFlops, sort.rows, sort.length, std::log2(2 + Times(sort.needed)))};
}

KernelWork Describe(const ScatterKernel& scatter) {
  return {WorkKind::kScatter, scatter.dtype,
          Times(kSerialFlops + Times(kSimpleFlops, scatter.row), scatter.count)};
}

KernelWork Describe(const GatherKernel& /*gather*/) { return {WorkKind::kGather}; }
KernelWork Describe(const ConcatKernel& /*concat*/) { return {}; }
KernelWork Describe(const CopyKernel& /*copy*/) { return {}; }
KernelWork Describe(const DiscardKernel& /*discard*/) { return {}; }

}  // namespace

KernelWork WorkOf(const Kernel& kernel) {
  return std::visit([](const auto& kind) { return Describe(kind); }, kernel);
}

double FlopsOf(ElementOp op) {
  if (op == ElementOp::kConstant) return 0;
  return IsCostly(op) ? kCostlyFlops : kSimpleFlops;
}

}  // namespace gpuyard::server
