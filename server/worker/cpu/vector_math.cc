#include "server/worker/cpu/vector_math.h"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <numbers>

#include "server/protocol/strides.h"
#include "server/worker/cpu/prefetch.h"
#include "server/worker/cpu/scalar_steps.h"

// Highway compiles this file once for each instruction set. These variants would add nothing.
#ifndef HWY_DISABLED_TARGETS
#define HWY_DISABLED_TARGETS \
  (HWY_SSSE3 | HWY_SSE4 | HWY_AVX3_DL | HWY_AVX3_ZEN4 | HWY_AVX3_SPR | HWY_AVX10_2 | HWY_ALL_SVE)
#endif
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "server/worker/cpu/vector_math.cc"
#include <hwy/foreach_target.h>
// After foreach_target.h.
#include <hwy/contrib/math/math-inl.h>
#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace gpuyard::server::HWY_NAMESPACE {

namespace hn = hwy::HWY_NAMESPACE;

template <typename T>
using Tag = hn::ScalableTag<T>;
template <typename T>
using Vector = hn::Vec<Tag<T>>;

}  // namespace gpuyard::server::HWY_NAMESPACE

// These too are compiled once for each instruction set, so they have no include guards. Each may
// use those above it.
// clang-format off
#include "server/worker/cpu/vector/functions.h"
#include "server/worker/cpu/vector/casts.h"
#include "server/worker/cpu/vector/steps.h"
#include "server/worker/cpu/vector/folds.h"
#include "server/worker/cpu/vector/views.h"
#include "server/worker/cpu/vector/philox.h"
// clang-format on

namespace gpuyard::server::HWY_NAMESPACE {

template <typename T>
void AddLaneLoops(DTypeLoops& loops) {
  AddCasts<T>(loops);
  AddSteps<T>(loops);
  AddFolds<T>(loops);
  loops.gather = GatherView<hwy::MakeUnsigned<T>>;
  if constexpr (std::is_integral_v<T>) loops.positions = ViewPositions<T>;
}

template <typename Stored, typename Lane>
void AddNarrowLoops(DTypeLoops& loops) {
  AddWidening<Stored, Lane>(loops);
  loops.gather = GatherView<hwy::UnsignedFromSize<sizeof(Stored)>>;
}

VectorLoops ChooseLoops() {
  VectorLoops loops;
  AddLaneLoops<float>(loops[DType::kFloat32]);
  AddLaneLoops<double>(loops[DType::kFloat64]);
  AddLaneLoops<int32_t>(loops[DType::kInt32]);
  AddLaneLoops<int64_t>(loops[DType::kInt64]);
  AddNarrowLoops<hwy::float16_t, float>(loops[DType::kFloat16]);
  AddNarrowLoops<hwy::bfloat16_t, float>(loops[DType::kBFloat16]);
  AddNarrowLoops<uint8_t, int32_t>(loops[DType::kUInt8]);
  AddNarrowLoops<int8_t, int32_t>(loops[DType::kInt8]);
  AddNarrowLoops<int16_t, int32_t>(loops[DType::kInt16]);
  AddNarrowLoops<uint16_t, int32_t>(loops[DType::kUInt16]);
  AddNarrowLoops<uint32_t, int64_t>(loops[DType::kUInt32]);
  // Most loops treat uint64 as they do int64. These and AddScalarSteps() replace the others.
  loops[DType::kUInt64] = loops[DType::kInt64];
  loops[DType::kUInt64].fold[Reduction::Op::kMin] = Fold<uint64_t, Reduction::Op::kMin>;
  loops[DType::kUInt64].fold[Reduction::Op::kMax] = Fold<uint64_t, Reduction::Op::kMax>;
  loops[DType::kBool] = loops[DType::kUInt8];
  loops[DType::kBool].widen = WidenBools;
  AddScalarSteps(loops);
  loops.constant = RunConstant;
  loops.philox = Philox;
  loops.target = HWY_TARGET;
  return loops;
}

}  // namespace gpuyard::server::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace gpuyard::server {

HWY_EXPORT(ChooseLoops);

const VectorLoops& Loops() {
  static const VectorLoops loops = HWY_DYNAMIC_DISPATCH(ChooseLoops)();
  return loops;
}

std::string VectorInstructions() {
  return Loops().target == HWY_AVX3 ? "AVX-512" : hwy::TargetName(Loops().target);
}

}  // namespace gpuyard::server
#endif
