#include "server/worker/cpu/scalar_steps.h"

#include <cmath>

namespace gpuyard::server {
namespace {

// Nothing, for a division by zero.
template <typename T, ElementOp kOp>
std::optional<T> IntegerResult(T a, T b) {
  using Wrapping = std::make_unsigned_t<T>;
  if constexpr (kOp == ElementOp::kPow) {
    if (b < 0 && a == 0) return std::nullopt;
    if (b < 0 && a != 1 && a != -1) return 0;
    Wrapping power = 1;
    Wrapping square = a;
    for (T bits = b < 0 ? b & 1 : b; bits != 0; bits >>= 1, square *= square) {
      if ((bits & 1) != 0) power *= square;
    }
    return static_cast<T>(power);
  } else {
    if (b == 0) return std::nullopt;
    // The processor traps on the least integer divided by -1.
    if (b == -1) return kOp == ElementOp::kDiv ? static_cast<T>(-static_cast<Wrapping>(a)) : 0;
    if (kOp == ElementOp::kDiv) return a / b;
    const T rest = a % b;
    return kOp == ElementOp::kMod && rest != 0 && (rest < 0) != (b < 0) ? rest + b : rest;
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

template <typename T, ElementOp... kOps>
void AddOps(VectorLoops& loops) {
  ((loops[DTypeOf<T>()].steps[kOps] = RunOnScalars<T, kOps>), ...);
}

}  // namespace

void AddScalarSteps(VectorLoops& loops) {
  using enum ElementOp;
  AddOps<int32_t, kDiv, kFMod, kMod, kPow>(loops);
  AddOps<int64_t, kDiv, kFMod, kMod, kPow>(loops);
  AddOps<float, kFMod>(loops);
  AddOps<double, kFMod, kPow>(loops);
  loops[DType::kFloat64].unary[kErf] = DoubleErfLoop;
}

}  // namespace gpuyard::server
