#include "server/worker/cpu/block_loops.h"

#include <cmath>
#include <limits>
#include <numbers>
#include <utility>

#include "server/worker/cpu/prefetch.h"

// As in vector_math.cc.
#ifndef HWY_DISABLED_TARGETS
#define HWY_DISABLED_TARGETS \
  (HWY_SSSE3 | HWY_SSE4 | HWY_AVX3_DL | HWY_AVX3_ZEN4 | HWY_AVX3_SPR | HWY_AVX10_2 | HWY_ALL_SVE)
#endif
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "server/worker/cpu/block_loops.cc"
#include <hwy/foreach_target.h>
// After foreach_target.h.
#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace gpuyard::server::HWY_NAMESPACE {

namespace hn = hwy::HWY_NAMESPACE;

template <typename T>
using Tag = hn::ScalableTag<T>;
template <typename T>
using Vector = hn::Vec<Tag<T>>;
template <typename T>
constexpr int64_t kLanesOf = hn::MaxLanes(Tag<T>());

// Calls body(0), body(1) and so on with no loop, so that arrays of vectors stay in registers.
template <int kCount, typename Body>
HWY_INLINE void Unrolled(const Body& body) {
  if constexpr (kCount > 0) {
    Unrolled<kCount - 1>(body);
    body(kCount - 1);
  }
}

}  // namespace gpuyard::server::HWY_NAMESPACE

// These too are compiled once for each instruction set, so they have no include guards.
// clang-format off
#include "server/worker/cpu/vector/functions.h"
#include "server/worker/cpu/blocks/packing.h"
#include "server/worker/cpu/blocks/strips.h"
#include "server/worker/cpu/blocks/dots.h"
#include "server/worker/cpu/blocks/softmax.h"
#include "server/worker/cpu/blocks/windows.h"
#include "server/worker/cpu/blocks/groups.h"
#include "server/worker/cpu/blocks/depthwise.h"
#include "server/worker/cpu/blocks/winograd.h"
// clang-format on

namespace gpuyard::server::HWY_NAMESPACE {

template <typename T>
BlockLoops<T> BlockLoopsFor() {
  return {kLanesOf<T>,
          kStripRows,
          std::max(2 * kLanesOf<T>, kPanelWidth<T>),
          PackPanels<T>,
          MultiplyStrip<T>,
          MultiplyByDots<T>,
          TransposeMatrix<T>,
          RunGroups<T>,
          RunWindows<T, WindowOp::kDepthwise>,
          RunWindows<T, WindowOp::kMax>,
          RunWindows<T, WindowOp::kAverage>};
}

AllBlockLoops ChooseBlockLoops() {
  return {BlockLoopsFor<float>(), BlockLoopsFor<double>(),
          ExtendSoftmax,          {WinogradInput, WinogradFilters, WinogradOutput},
          DepthwiseLoopFor,       CopyPixels};
}

}  // namespace gpuyard::server::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace gpuyard::server {

HWY_EXPORT(ChooseBlockLoops);

const AllBlockLoops& Blocks() {
  static const AllBlockLoops loops = HWY_DYNAMIC_DISPATCH(ChooseBlockLoops)();
  return loops;
}

}  // namespace gpuyard::server
#endif
