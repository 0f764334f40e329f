#include "server/worker/cpu/vector_math.h"

// Highway compiles this file once for each instruction set. These variants would add nothing.
#ifndef HWY_DISABLED_TARGETS
#define HWY_DISABLED_TARGETS \
  (HWY_SSSE3 | HWY_SSE4 | HWY_AVX3_DL | HWY_AVX3_ZEN4 | HWY_AVX3_SPR | HWY_AVX10_2 | HWY_ALL_SVE)
#endif
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "server/worker/cpu/vector_math.cc"
#include <hwy/foreach_target.h>
// After foreach_target.h.
#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace gpuyard::server::HWY_NAMESPACE {

namespace hn = hwy::HWY_NAMESPACE;

template <typename T, typename Function>
HWY_INLINE void Map(const T* a, const T* b, size_t count, T* result, Function function) {
  const hn::ScalableTag<T> tag;
  const size_t lanes = hn::Lanes(tag);
  size_t i = 0;
  for (; i + lanes <= count; i += lanes) {
    hn::StoreU(function(hn::LoadU(tag, a + i), hn::LoadU(tag, b + i)), tag, result + i);
  }
  if (const size_t rest = count - i; rest > 0) {
    hn::StoreN(function(hn::LoadN(tag, a + i, rest), hn::LoadN(tag, b + i, rest)), tag, result + i,
               rest);
  }
}

template <typename T>
HWY_INLINE void ApplyTo(ElementOp op, const T* a, const T* b, size_t count, T* result) {
  using Vector = hn::Vec<hn::ScalableTag<T>>;
  switch (op) {
    case ElementOp::kAdd:
      return Map(a, b, count, result, [](Vector x, Vector y) HWY_ATTR { return hn::Add(x, y); });
    case ElementOp::kSub:
      return Map(a, b, count, result, [](Vector x, Vector y) HWY_ATTR { return hn::Sub(x, y); });
    case ElementOp::kMul:
      return Map(a, b, count, result, [](Vector x, Vector y) HWY_ATTR { return hn::Mul(x, y); });
    case ElementOp::kDiv:
      return Map(a, b, count, result, [](Vector x, Vector y) HWY_ATTR { return hn::Div(x, y); });
    case ElementOp::kNeg:
      return Map(a, b, count, result, [](Vector x, Vector) HWY_ATTR { return hn::Neg(x); });
  }
}

void ApplyFloat(ElementOp op, const float* a, const float* b, size_t count, float* result) {
  ApplyTo(op, a, b, count, result);
}

void ApplyDouble(ElementOp op, const double* a, const double* b, size_t count, double* result) {
  ApplyTo(op, a, b, count, result);
}

// The constants are those of Salmon and others, "Parallel random numbers: as easy as 1, 2, 3".
void Philox(uint64_t key, uint64_t first_block, uint32_t* words) {
  const hn::CappedTag<uint32_t, kPhiloxBatch> tag;
  const auto first_multiplier = hn::Set(tag, 0xD2511F53U);
  const auto second_multiplier = hn::Set(tag, 0xCD9E8D57U);
  for (size_t block = 0; block < kPhiloxBatch; block += hn::Lanes(tag)) {
    auto c0 = hn::Iota(tag, static_cast<uint32_t>(first_block + block));
    auto c1 = hn::Set(tag, static_cast<uint32_t>(first_block >> 32));
    auto c2 = hn::Zero(tag);
    auto c3 = hn::Zero(tag);
    auto k0 = static_cast<uint32_t>(key);
    auto k1 = static_cast<uint32_t>(key >> 32);
    for (int round = 0; round < 10; ++round, k0 += 0x9E3779B9U, k1 += 0xBB67AE85U) {
      const auto next0 = hn::Xor3(hn::MulHigh(c2, second_multiplier), c1, hn::Set(tag, k0));
      const auto next2 = hn::Xor3(hn::MulHigh(c0, first_multiplier), c3, hn::Set(tag, k1));
      c1 = hn::Mul(c2, second_multiplier);
      c3 = hn::Mul(c0, first_multiplier);
      c0 = next0;
      c2 = next2;
    }
    hn::StoreInterleaved4(c0, c1, c2, c3, tag, words + 4 * block);
  }
}

int64_t Target() { return HWY_TARGET; }

}  // namespace gpuyard::server::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace gpuyard::server {

HWY_EXPORT(ApplyFloat);
HWY_EXPORT(ApplyDouble);
HWY_EXPORT(Philox);
HWY_EXPORT(Target);

std::string VectorInstructions() {
  const int64_t target = HWY_DYNAMIC_DISPATCH(Target)();
  return target == HWY_AVX3 ? "AVX-512" : hwy::TargetName(target);
}

void Apply(ElementOp op, const float* a, const float* b, int64_t count, float* result) {
  HWY_DYNAMIC_DISPATCH(ApplyFloat)(op, a, b, count, result);
}

void Apply(ElementOp op, const double* a, const double* b, int64_t count, double* result) {
  HWY_DYNAMIC_DISPATCH(ApplyDouble)(op, a, b, count, result);
}

void PhiloxBatch(uint64_t key, uint64_t first_block, uint32_t* words) {
  HWY_DYNAMIC_DISPATCH(Philox)(key, first_block, words);
}

}  // namespace gpuyard::server
#endif
