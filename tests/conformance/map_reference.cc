#include "tests/conformance/map_reference.h"

#include <cmath>

#include "server/protocol/strides.h"

namespace gpuyard::server {
namespace {

using enum ElementOp;

// In uint64_t, which wraps.
uint64_t IntegerResult(ElementOp op, __int128 a, __int128 b) {
  const auto x = static_cast<uint64_t>(a);
  const auto y = static_cast<uint64_t>(b);
  switch (op) {
    case kNeg:
      return -x;
    case kAbs:
      return a < 0 ? -x : x;
    case kAdd:
      return x + y;
    case kSub:
      return x - y;
    case kMul:
      return x * y;
    case kDiv:
      return b == -1 ? -x : a / b;
    case kFMod:
      return b == -1 ? 0 : a % b;
    case kMod:
      return (a % b + b) % b;
    case kBitAnd:
      return x & y;
    case kBitOr:
      return x | y;
    case kBitXor:
      return x ^ y;
    case kShiftLeft:
      return y < 64 ? x << y : 0;
    case kShiftRight:
      return a >> std::min<uint64_t>(y, 64);
    default:
      if (b == 0) return 1;
      if (b < 0) return a == 1 || a == -1 ? (b % 2 == 0 ? 1 : x) : 0;
      const uint64_t root = IntegerResult(kPow, a, b / 2);
      return root * root * (b % 2 == 0 ? 1 : x);
  }
}

// Rounding to double first changes no float32 result of these ops.
double ExactResult(ElementOp op, double a, double b) {
  if (op == kNeg) return -a;
  if (op == kAbs) return std::abs(a);
  if (op == kAdd) return a + b;
  if (op == kSub) return a - b;
  if (op == kMul) return a * b;
  if (op == kDiv) return a / b;
  if (op == kFMod) return std::fmod(a, b);
  if (op == kSqrt) return std::sqrt(a);
  if (op == kFloor) return std::floor(a);
  return op == kCeil ? std::ceil(a) : std::nearbyint(a);
}

Number InexactResult(ElementOp op, Number a, Number b) {
  // For long double, glibc is wrong about -infinity to the power -2^63.
  if (op == kPow && std::isinf(a)) return std::pow(static_cast<double>(a), static_cast<double>(b));
  if (op == kPow) return std::pow(a, b);
  if (op == kExp) return std::exp(a);
  if (op == kExpm1) return std::expm1(a);
  if (op == kLog) return std::log(a);
  if (op == kLog1p) return std::log1p(a);
  if (op == kSin) return std::sin(a);
  if (op == kCos) return std::cos(a);
  if (op == kAtan) return std::atan(a);
  return op == kTanh ? std::tanh(a) : std::erf(a);
}

Number ReduceOne(const Reduction& reduction, DType dtype, const Number* first) {
  using Op = Reduction::Op;
  const bool sums = reduction.op == Op::kSum || reduction.op == Op::kMean;
  const bool least = reduction.op == Op::kMin || reduction.op == Op::kArgMin;
  Number result = *first;
  int64_t index = 0;
  for (int64_t i = 1; i < reduction.length; ++i) {
    const Number value = first[i * reduction.inner];
    if (sums || reduction.op == Op::kProduct) {
      if (IsFloating(dtype)) {
        result = sums ? result + value : result * value;
      } else {
        result = Evaluate(sums ? kAdd : kMul, dtype, result, value);
      }
      continue;
    }
    const bool ties = value == result || (std::isnan(value) && std::isnan(result));
    const bool wins = std::isnan(value) || (least ? value < result : value > result);
    if (ties ? reduction.last_index : wins) {
      result = value;
      index = i;
    }
  }
  if (reduction.op >= Op::kArgMin) return index;
  return reduction.op == Op::kMean ? result / reduction.length : result;
}

}  // namespace

Number Evaluate(ElementOp op, DType dtype, Number a, Number b) {
  if (op == kMin) return std::isnan(a) || a < b ? a : b;
  if (op == kMax) return std::isnan(a) || a > b ? a : b;
  if (op == kEqual) return a == b ? 1 : 0;
  if (op == kLess) return a < b ? 1 : 0;
  if (op == kLessEqual) return a <= b ? 1 : 0;
  if (!IsExact(op, dtype)) return InexactResult(op, a, b);
  if (IsFloating(dtype)) return FromFloating(dtype, ExactResult(op, a, b));
  return FromInteger(dtype, static_cast<int64_t>(IntegerResult(op, a, b)));
}

Number CastValue(DType from, DType to, Number value) {
  return IsFloating(from) ? FromFloating(to, value) : FromInteger(to, static_cast<__int128>(value));
}

int32_t MapCase::Dense(Array data) {
  Strides strides(kernel.shape.size(), 1);
  for (size_t i = strides.size() - 1; i > 0; --i) strides[i - 1] = strides[i] * kernel.shape[i];
  return View(std::move(data), strides);
}

int32_t MapCase::Scalar(DType dtype, Number value) {
  return View({dtype, {value}}, Strides(kernel.shape.size(), 0));
}

int32_t MapCase::View(Array data, Strides strides, int64_t offset) {
  kernel.inputs.push_back(
      {data.dtype, static_cast<int32_t>(buffers.size()), offset, std::move(strides)});
  buffers.push_back(std::move(data));
  return static_cast<int32_t>(kernel.inputs.size() - 1);
}

int32_t MapCase::Position(Strides strides, int64_t offset) {
  kernel.inputs.push_back({DType::kInt64, -1, offset, std::move(strides)});
  return static_cast<int32_t>(kernel.inputs.size() - 1);
}

int32_t MapCase::Append(const Instruction& instruction) {
  kernel.program.push_back(instruction);
  return static_cast<int32_t>(kernel.inputs.size() + kernel.program.size() - 1);
}

int32_t MapCase::Constant(DType dtype, Number value) {
  if (!IsFloating(dtype))
    return Append({.dtype = dtype, .integer = static_cast<int64_t>(static_cast<__int128>(value))});
  return Append({.dtype = dtype, .real = static_cast<double>(FromFloating(dtype, value))});
}

int32_t MapCase::Cast(int32_t a, DType to) { return Append({kCast, to, a}); }

int32_t MapCase::Apply(ElementOp op, int32_t a, int32_t b, int32_t c) {
  const bool compares = op == kEqual || op == kLess || op == kLessEqual;
  return Append(
      {op, compares ? DType::kBool : kernel.RegisterDType(op == kWhere ? b : a), a, b, c});
}

int32_t MapCase::Select(int32_t index, const std::vector<int32_t>& choices) {
  int32_t result = choices[0];
  for (size_t i = 1; i < choices.size(); ++i) {
    result = Apply(kWhere, Apply(kEqual, index, Constant(DType::kInt32, i)), choices[i], result);
  }
  return result;
}

Numbers MapCase::Expected() const {
  Numbers results(ElementCount(kernel.shape));
  Numbers registers;
  for (int64_t i = 0; i < std::ssize(results); ++i) {
    registers.clear();
    for (const MapInput& input : kernel.inputs) {
      const int64_t position = input.offset + ViewOffset(kernel.shape, input.strides, i);
      registers.push_back(input.buffer < 0 ? position : buffers[input.buffer][position]);
    }
    for (const Instruction& step : kernel.program) {
      const auto at = [&](int32_t index) { return index < 0 ? 0 : registers[index]; };
      if (step.op == kConstant) {
        registers.push_back(IsFloating(step.dtype) ? Number{step.real}
                                                   : FromInteger(step.dtype, step.integer));
      } else if (step.op == kCast) {
        registers.push_back(CastValue(kernel.RegisterDType(step.a), step.dtype, at(step.a)));
      } else if (step.op == kWhere) {
        registers.push_back(at(at(step.a) != 0 ? step.b : step.c));
      } else {
        registers.push_back(
            Evaluate(step.op, kernel.RegisterDType(step.a), at(step.a), at(step.b)));
      }
    }
    results[i] = registers.back();
  }
  if (!kernel.reduction.has_value()) return results;
  const auto [op, length, inner, last_index] = *kernel.reduction;
  Numbers reduced(results.size() / length);
  for (int64_t i = 0; i < std::ssize(reduced); ++i) {
    reduced[i] = ReduceOne(*kernel.reduction, kernel.ResultDType(),
                           &results[i / inner * length * inner + i % inner]);
  }
  return reduced;
}

}  // namespace gpuyard::server
