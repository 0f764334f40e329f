#include "server/graph/random.h"

#include <cmath>
#include <numbers>

namespace gpuyard::server {
namespace {

// Half types are drawn as float32. Rounding could carry a value up to `high`, which is excluded.
Value WideUniform(const Draw& draw, double low, double high, uint32_t stream) {
  const bool single = draw.type.dtype != DType::kFloat64;
  const DType dtype = single ? DType::kFloat32 : DType::kFloat64;
  const auto from = static_cast<float>(low);
  const auto to = static_cast<float>(high);
  // Unseeded nodes share the job's nonce, so each needs a key of its own.
  const RandomUniformKernel kernel{
      .dtype = dtype,
      .count = ElementCount(draw.type.shape),
      .low = low,
      .scale = single ? to - from : high - low,
      .highest = single ? std::nextafter(to, from) : std::nextafter(high, low),
      .seed = static_cast<uint64_t>(draw.seed.value_or(draw.store.node())),
      .add_nonce = !draw.seed.has_value(),
      .stream = stream};
  return Make(draw.store, kernel, {dtype, draw.type.shape});
}

// The sum of coefficient(n) x^n over the odd n up to `degree`.
template <typename Coefficient>
Value OddSeries(Value x, int degree, Coefficient coefficient) {
  const Value square = x * x;
  Value sum = Literal(x, coefficient(degree));
  for (int n = degree - 2; n > 0; n -= 2) sum = sum * square + coefficient(n);
  return sum * x;
}

// Devices round their logarithms and sines differently, so these two use arithmetic alone.

// -ln(x), for a fraction that is not 0.
Value NegatedLog(Value x, bool single) {
  Value doublings = Literal(x, 0);
  for (int step = single ? 16 : 32; step > 0; step /= 2) {
    const Value small = x < std::ldexp(1, -step);
    x = Where(small, x * std::ldexp(1, step), x);
    doublings = Where(small, doublings + step, doublings);
  }
  const Value rest = OddSeries((1 - x) / (1 + x), single ? 13 : 31, [](int n) { return 2.0 / n; });
  return doublings * std::numbers::ln2 + rest;
}

// Within a quarter turn of 0.
Value Sine(Value x, bool single) {
  return OddSeries(x, single ? 11 : 21, [](int degree) {
    double coefficient = 1;
    for (int n = 3; n <= degree; n += 2) coefficient /= -n * (n - 1);
    return coefficient;
  });
}

}  // namespace

absl::StatusOr<Value> Uniform(const Draw& draw, double low, double high) {
  const DType dtype = draw.type.dtype;
  const auto rounded = [](double x, DType to) {
    return Convert({.real = x}, DType::kFloat64, to).real;
  };
  const double from = rounded(low, dtype);
  const double to = rounded(high, dtype);
  if (!std::isfinite(rounded(to - from, IsHalf(dtype) ? DType::kFloat32 : dtype)) || from > to) {
    return Invalid("it cannot draw ", DTypeName(dtype), " from low = ", low,
                   " up to high = ", high);
  }
  const Value drawn = Cast(WideUniform(draw, from, to, 0), dtype);
  return IsHalf(dtype) ? Where(drawn < to, drawn, Literal(drawn, from)) : drawn;
}

// The method of Box and Muller. Half a turn gives its sine the same distribution as a whole one.
Value Normal(const Draw& draw, double mean, double scale) {
  const bool single = draw.type.dtype != DType::kFloat64;
  const Value radius = Sqrt(2 * NegatedLog(1 - WideUniform(draw, 0, 1, 1), single));
  const Value angle = (WideUniform(draw, 0, 1, 2) - 0.5) * std::numbers::pi;
  return Cast(radius * Sine(angle, single) * scale + mean, draw.type.dtype);
}

}  // namespace gpuyard::server
