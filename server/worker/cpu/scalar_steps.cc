#include "server/worker/cpu/scalar_steps.h"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <limits>
#include <utility>

namespace gpuyard::server {
namespace {

// Nothing, for a division by zero.
template <typename T, ElementOp kOp>
std::optional<T> IntegerResult(T a, T b) {
  using Wrapping = std::make_unsigned_t<T>;
  constexpr Wrapping kBits = 8 * sizeof(T);
  if constexpr (kOp == ElementOp::kMin) {
    return std::min(a, b);
  } else if constexpr (kOp == ElementOp::kMax) {
    return std::max(a, b);
  } else if constexpr (kOp == ElementOp::kShiftLeft) {
    return static_cast<Wrapping>(b) < kBits ? static_cast<Wrapping>(a) << b : 0;
  } else if constexpr (kOp == ElementOp::kShiftRight) {
    return static_cast<Wrapping>(b) < kBits ? a >> b : a >> (kBits - 1) >> 1;
  } else if constexpr (kOp == ElementOp::kPow) {
    const bool inverts = std::cmp_less(b, 0);
    if (inverts && a == 0) return std::nullopt;
    if (inverts && a != 1 && std::cmp_not_equal(a, -1)) return 0;
    Wrapping power = 1;
    Wrapping square = a;
    for (T bits = inverts ? b & 1 : b; bits != 0; bits >>= 1, square *= square) {
      if ((bits & 1) != 0) power *= square;
    }
    return static_cast<T>(power);
  } else {
    if (b == 0) return std::nullopt;
    // The processor traps on the least integer divided by -1.
    if (std::cmp_equal(b, -1))
      return kOp == ElementOp::kDiv ? static_cast<T>(-static_cast<Wrapping>(a)) : 0;
    if (kOp == ElementOp::kDiv) return a / b;
    const T rest = a % b;
    return kOp == ElementOp::kMod && rest != 0 && std::cmp_less(rest, 0) != std::cmp_less(b, 0)
               ? rest + b
               : rest;
  }
}

template <typename T, ElementOp kOp>
void RunOnScalars(const TileStep& step, const TileFrame& frame, size_t count) {
  const T* a = frame.At<T>(step.a.place);
  const T* b = frame.At<T>(step.b.place);
  T* result = frame.At<T>(step.result);
  bool failed = false;
  for (size_t i = 0; i < count; ++i) {
    const T x = a[i & IndexMask(step.a)];
    const T y = b[i & IndexMask(step.b)];
    if constexpr (std::is_integral_v<T>) {
      const std::optional<T> value = IntegerResult<T, kOp>(x, y);
      failed |= !value.has_value();
      result[i] = value.value_or(0);
    } else {
      result[i] = kOp == ElementOp::kPow ? std::pow(x, y) : std::fmod(x, y);
    }
  }
  if (failed) frame.faults->Record({DataFault::Kind::kDivisionByZero, step.node});
}

void DoubleErfLoop(const std::byte* input, std::byte* output, size_t count) {
  for (size_t i = 0; i < count; ++i) {
    reinterpret_cast<double*>(output)[i] = std::erf(reinterpret_cast<const double*>(input)[i]);
  }
}

template <ElementOp kOp>
void CompareUInt64(const TileStep& step, const TileFrame& frame, size_t count) {
  const auto* a = frame.At<uint64_t>(step.a.place);
  const auto* b = frame.At<uint64_t>(step.b.place);
  auto* result = frame.At<int32_t>(step.result);
  for (size_t i = 0; i < count; ++i) {
    const uint64_t x = a[i & IndexMask(step.a)];
    const uint64_t y = b[i & IndexMask(step.b)];
    result[i] = kOp == ElementOp::kLess ? x < y : x <= y;
  }
}

// As ElementOp::kCast, for casts from or to uint64.
template <typename From, typename To>
void CastScalars(const std::byte* input, std::byte* output, size_t count) {
  for (size_t i = 0; i < count; ++i) {
    From x;
    std::memcpy(&x, input + i * sizeof(From), sizeof(From));
    To y = 0;
    if constexpr (std::is_integral_v<From>) {
      y = static_cast<To>(x);
    } else if (x >= 0) {
      y = x < 0x1p64 ? static_cast<To>(x) : std::numeric_limits<To>::max();
    } else if (x < 0) {
      y = static_cast<int64_t>(std::max<From>(x, -0x1p63));
    }
    std::memcpy(output + i * sizeof(To), &y, sizeof(To));
  }
}

template <typename T, ElementOp... kOps>
void AddOps(VectorLoops& loops) {
  ((loops[DTypeOf<T>()].steps[kOps] = RunOnScalars<T, kOps>), ...);
}

void AddUInt64Steps(VectorLoops& loops) {
  using enum ElementOp;
  AddOps<uint64_t, kMin, kMax, kDiv, kFMod, kMod, kPow, kShiftLeft, kShiftRight>(loops);
  DTypeLoops& own = loops[DType::kUInt64];
  own.steps[kLess] = CompareUInt64<kLess>;
  own.steps[kLessEqual] = CompareUInt64<kLessEqual>;
  own.unary[kAbs] = CastScalars<uint64_t, uint64_t>;
  own.cast[DType::kFloat32] = CastScalars<uint64_t, float>;
  own.cast[DType::kFloat64] = CastScalars<uint64_t, double>;
  loops[DType::kFloat32].cast[DType::kUInt64] = CastScalars<float, uint64_t>;
  loops[DType::kFloat64].cast[DType::kUInt64] = CastScalars<double, uint64_t>;
  loops[DType::kInt32].cast[DType::kUInt64] = loops[DType::kInt32].cast[DType::kInt64];
}

}  // namespace

void AddScalarSteps(VectorLoops& loops) {
  using enum ElementOp;
  AddOps<int32_t, kDiv, kFMod, kMod, kPow, kShiftLeft, kShiftRight>(loops);
  AddOps<int64_t, kDiv, kFMod, kMod, kPow, kShiftLeft, kShiftRight>(loops);
  AddUInt64Steps(loops);
  AddOps<float, kFMod>(loops);
  AddOps<double, kFMod, kPow>(loops);
  loops[DType::kFloat64].unary[kErf] = DoubleErfLoop;
}

}  // namespace gpuyard::server
