// Attention. A block takes some queries through all the keys, a tile at a time, and rescales what
// it has summed whenever a row's greatest score rises. So no score reaches the card's memory.
#include <absl/strings/str_cat.h>
#include <absl/strings/substitute.h>

#include <algorithm>

#include "common/status_macros.h"
#include "server/protocol/strides.h"
#include "server/worker/cuda/attention_source.h"
#include "server/worker/cuda/kernels.h"

namespace gpuyard::server {
namespace {

// Beyond this depth, a thread's sums would not fit in its registers.
constexpr int64_t kMostTensorCoreDepth = 128;

// $0 is the number of batch axes.
constexpr std::string_view kHeadSource = R"(
struct Head { const T *q, *k, *v, *mask; T* out; Index first_query; };
INLINE Head head_of_block(const Params& p) {
  Index rest = blockIdx.x;
  Head head = {p.q + p.q_offset, p.k + p.k_offset, p.v + p.v_offset, p.mask + p.mask_offset,
               p.out + p.out_offset, take(rest, p.query_tiles) * kQueries};
  UNROLLED for (int i = $0 - 1; i >= 0; --i) {
    const Index x = take(rest, p.batch[i]);
    head.q += x * (Index)p.q_batch[i];
    head.k += x * (Index)p.k_batch[i];
    head.v += x * (Index)p.v_batch[i];
    head.mask += x * (Index)p.mask_batch[i];
    head.out += x * (Index)p.out_batch[i];
  }
  return head;
}
INLINE float masked(const Params& p, float product, float mask) {
  return kMaskReplaces && mask != 0 ? mask : fma(product, p.scale, mask);
}
INLINE float no_score() { return __uint_as_float(0xff800000u); }
// While a row has only masked scores, subtracting their maximum would make NaN of them.
INLINE float shift_for(float greatest) { return greatest == no_score() ? 0 : greatest; }
)";

bool IsAligned(const AttentionKernel::Rows& rows, int64_t width) {
  const auto is_multiple = [&](int64_t elements) { return elements % width == 0; };
  return is_multiple(rows.offset) && is_multiple(rows.row_stride) &&
         std::ranges::all_of(rows.batch_strides, is_multiple);
}

bool HasAlignedRows(const AttentionKernel& kernel, int64_t width) {
  return kernel.depth % width == 0 && kernel.value_depth % width == 0 &&
         IsAligned(kernel.q, width) && IsAligned(kernel.k, width) && IsAligned(kernel.v, width) &&
         IsAligned(kernel.output, width);
}

int64_t ExtentOf(const AttentionKernel& kernel, const AttentionKernel::Rows& rows, int64_t count,
                 int64_t length) {
  return rows.offset +
         ViewOffset(kernel.batch, rows.batch_strides, ElementCount(kernel.batch) - 1) +
         (count - 1) * rows.row_stride + length;
}

// Declares all that attention_source.h lists, but the sizes of the tiles.
SourceBuilder AttentionSource(const AttentionKernel& kernel, int64_t queries_per_block) {
  const AttentionKernel::Rows mask =
      kernel.mask.value_or(AttentionKernel::Rows{.batch_strides = Strides(kernel.batch.size())});
  SourceBuilder source(
      std::max({ExtentOf(kernel, kernel.q, kernel.queries, kernel.depth),
                ExtentOf(kernel, kernel.k, kernel.keys, kernel.depth),
                ExtentOf(kernel, kernel.v, kernel.keys, kernel.value_depth),
                ExtentOf(kernel, kernel.output, kernel.queries, kernel.value_depth),
                ExtentOf(kernel, mask, kernel.queries, kernel.keys)}));
  source.ElementType(kernel.dtype);
  source.Constant("kQueries", queries_per_block);
  source.Constant("kDepth", RoundUp(kernel.depth, 16));
  source.Constant("kMasked", kernel.mask.has_value() ? 1 : 0);
  source.Constant("kMaskReplaces", kernel.mask_replaces ? 1 : 0);
  source.LaunchParameter("T*", "out");
  for (const char* name : {"q", "k", "v", "mask"}) source.LaunchParameter("const T*", name);
  for (const auto& [name, rows] :
       {std::pair("q", &kernel.q), std::pair("k", &kernel.k), std::pair("v", &kernel.v),
        std::pair("mask", &mask), std::pair("out", &kernel.output)}) {
    source.Parameter("Index", absl::StrCat(name, "_offset"), rows->offset);
    source.Parameter("Index", absl::StrCat(name, "_row"), rows->row_stride);
    source.IndexArray(absl::StrCat(name, "_batch"), rows->batch_strides);
  }
  source.Divisors("batch", kernel.batch);
  source.Divisor("query_tiles", DivideUp(kernel.queries, queries_per_block));
  source.Parameter("Index", "queries", kernel.queries);
  source.Parameter("Index", "keys", kernel.keys);
  source.Parameter("int", "depth", kernel.depth);
  source.Parameter("int", "value_depth", kernel.value_depth);
  source.Parameter("float", "scale", ValueBits(DType::kFloat32, kernel.scale));
  source.Parameter("int", "zero_for_nan", kernel.zero_for_nan ? 1 : 0);
  source.Append(absl::Substitute(kHeadSource, kernel.batch.size()));
  return source;
}

absl::StatusOr<CompiledKernel> LoadAttention(Gpu& gpu, const AttentionKernel& kernel,
                                             const SourceBuilder& source,
                                             int64_t queries_per_block) {
  ASSIGN_OR_RETURN(LoadedKernel loaded, gpu.Load(source));
  const Grid grid{ElementCount(kernel.batch) * DivideUp(kernel.queries, queries_per_block)};
  return [loaded = std::move(loaded), grid,
          masked = kernel.mask.has_value()](const Launch& launch) mutable {
    return loaded.Run(
        launch.lane, grid,
        {AddressWord(launch.output), AddressWord(launch.inputs[0]), AddressWord(launch.inputs[1]),
         AddressWord(launch.inputs[2]), masked ? AddressWord(launch.inputs[3]) : 0});
  };
}

// The tiles shrink as the depth grows, to fit in 48 KiB.
absl::StatusOr<CompiledKernel> CompilePlainAttention(Gpu& gpu, const AttentionKernel& kernel) {
  const int64_t deepest = std::max(kernel.depth, kernel.value_depth);
  const int64_t queries = deepest <= 128 ? 32 : 16;
  SourceBuilder source = AttentionSource(kernel, queries);
  source.Constant("kKeys", deepest <= 64 ? 64 : deepest <= 128 ? 32 : 16);
  source.Constant("kValueDepth", RoundUp(kernel.value_depth, 64));
  source.Constant("kAligned", HasAlignedRows(kernel, 4) ? 1 : 0);
  source.Append(kPlainAttentionSource);
  return LoadAttention(gpu, kernel, source, queries);
}

absl::StatusOr<CompiledKernel> CompileTensorCoreAttention(Gpu& gpu, const AttentionKernel& kernel) {
  constexpr int64_t kQueries = 128;
  const bool is_shallow = std::max(kernel.depth, kernel.value_depth) <= 64;
  SourceBuilder source = AttentionSource(kernel, kQueries);
  source.Constant("kKeys", is_shallow ? 64 : 32);
  source.Constant("kValueDepth", RoundUp(kernel.value_depth, 16));
  source.Constant("kBlocksAtOnce", is_shallow ? 2 : 1);
  const bool aligned =
      kernel.mask.has_value() && IsAligned(*kernel.mask, 8) && kernel.keys % 8 == 0;
  source.Constant("kMaskAligned", aligned ? 1 : 0);
  source.Helper(
      absl::Substitute(kTensorCoreHelpers, kernel.dtype == DType::kFloat16 ? "f16" : "bf16"));
  source.Append(kTensorCoreAttentionSource);
  return LoadAttention(gpu, kernel, source, kQueries);
}

absl::Status CheckTensorCoreAttention(Gpu& gpu, DType dtype) {
  constexpr int64_t kLength = 72;
  constexpr int64_t kDepth = 64;
  const AttentionKernel::Rows rows = {.batch_strides = {0}, .row_stride = kDepth};
  const AttentionKernel sample = {
      dtype,
      {1},
      kLength,
      kLength,
      kDepth,
      kDepth,
      rows,
      rows,
      rows,
      rows,
      AttentionKernel::Rows{.batch_strides = {0}, .row_stride = kLength},
      1.0 / kDepth};
  ASSIGN_OR_RETURN(const CompiledKernel fast, CompileTensorCoreAttention(gpu, sample));
  ASSIGN_OR_RETURN(const CompiledKernel plain, CompilePlainAttention(gpu, sample));
  return CompareOnSamples(gpu, fast, plain, {dtype, 4, kLength * kLength, kLength * kDepth});
}

}  // namespace

absl::StatusOr<CompiledKernel> CompileAttention(Gpu& gpu, const AttentionKernel& kernel) {
  if (IsHalf(kernel.dtype) && gpu.architecture() >= 80 && HasAlignedRows(kernel, 8) &&
      std::max(kernel.depth, kernel.value_depth) <= kMostTensorCoreDepth) {
    ASSIGN_OR_RETURN(
        const bool allowed,
        gpu.fast_paths().Allows(absl::StrCat(DTypeName(kernel.dtype), " attention on tensor cores"),
                                [&] { return CheckTensorCoreAttention(gpu, kernel.dtype); }));
    if (allowed) return CompileTensorCoreAttention(gpu, kernel);
  }
  return CompilePlainAttention(gpu, kernel);
}

}  // namespace gpuyard::server
