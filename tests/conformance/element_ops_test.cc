// The value of every ElementOp, in every dtype that it takes.

#include <cmath>

#include "tests/conformance/fixture.h"

namespace gpuyard::server {
namespace {

using enum ElementOp;

// In the order of ElementOp, from kMin on.
constexpr std::array kOpNames = {
    "Min",    "Max",       "Equal",      "Less", "LessEqual", "Neg",  "Abs",    "Add",
    "Sub",    "Mul",       "Div",        "FMod", "Mod",       "Pow",  "BitAnd", "BitOr",
    "BitXor", "ShiftLeft", "ShiftRight", "Sqrt", "Floor",     "Ceil", "Round",  "Exp",
    "Expm1",  "Log",       "Log1p",      "Sin",  "Cos",       "Atan", "Tanh",   "Erf"};
static_assert(kOpNames.size() == static_cast<int>(kLastElementOp) - static_cast<int>(kMin) + 1);

std::vector<ElementOp> OpsFor(DType dtype) {
  const ElementOp last = dtype == DType::kBool ? kLessEqual
                         : IsFloating(dtype)   ? kLastElementOp
                                               : kShiftRight;
  std::vector<ElementOp> ops;
  for (int i = static_cast<int>(kMin); i <= static_cast<int>(last); ++i) {
    const auto op = static_cast<ElementOp>(i);
    const bool needs_integers = op == kMod || (op >= kBitAnd && op <= kShiftRight);
    if (!needs_integers || !IsFloating(dtype)) ops.push_back(op);
  }
  return ops;
}

// Special values, and then random ones at each scale at which some function is interesting.
Numbers SampleValues(DType dtype, unsigned seed) {
  Numbers values = SpecialValues(dtype);
  const auto add = [&](const Array& array) {
    for (const Number value : array.Values()) values.push_back(value);
  };
  add(RandomBits(dtype, 400, seed));
  for (const double scale : {0.01, 1.0, 5.0, 20.0, 110.0, 800.0, 60000.0}) {
    add(RandomArray(dtype, 150, ++seed, -scale, scale));
  }
  // Where a sine or a cosine is nearly zero, it needs many digits of pi.
  for (int64_t turns = 1; turns < 1 << 26 && IsFloating(dtype); turns += turns / 8 + 1) {
    values.push_back(FromFloating(dtype, turns * std::acos(0.0L)));
  }
  return values;
}

TEST_P(Conformance, EveryOpInEveryDType) {
  for (const DType dtype : kDTypes) {
    Numbers a = SampleValues(dtype, 10);
    Numbers b = SampleValues(dtype, 20);
    const Numbers specials = SpecialValues(dtype);
    for (const Number first : specials) {
      a.insert(a.end(), specials.size(), first);
      b.insert(b.end(), specials.begin(), specials.end());
    }
    // Every op runs whichever is selected, so none may divide an integer by zero.
    Numbers divisors = b;
    for (size_t i = 0; i < b.size() && !IsFloating(dtype); ++i) {
      if (b[i] == 0 || (a[i] == 0 && b[i] < 0)) divisors[i] = 1;
    }
    Numbers exponents = b;
    for (size_t i = 0; i < b.size(); ++i) exponents[i] = b[i] == 0 ? b[i] : divisors[i];
    const std::array<const Numbers*, 3> seconds = {&b, &divisors, &exponents};
    const auto second_of = [](ElementOp op) { return op == kPow ? 2 : Divides(op) ? 1 : 0; };

    const std::vector<ElementOp> ops = OpsFor(dtype);
    MapCase inputs({std::ssize(a)});
    const int32_t index = inputs.Scalar(DType::kInt32, 0);
    const int32_t first = inputs.Dense({dtype, a});
    for (const Numbers* second : seconds) inputs.Dense({dtype, *second});
    const auto apply = [&](MapCase& map, ElementOp op) {
      const bool unary = op == kNeg || op == kAbs || op >= kSqrt;
      const int32_t result = map.Apply(op, first, unary ? -1 : first + 1 + second_of(op));
      return map.kernel.RegisterDType(result) == dtype ? result : map.Cast(result, dtype);
    };

    for (size_t chosen = 0; chosen < ops.size(); ++chosen) {
      const ElementOp op = ops[chosen];
      MapCase map = inputs;
      if (GeneratesCode()) {
        std::vector<int32_t> choices(ops.size());
        for (size_t i = 0; i < ops.size(); ++i) choices[i] = apply(map, ops[i]);
        map.Select(index, choices);
        map.buffers[index] = Array(DType::kInt32, {static_cast<Number>(chosen)});
      } else {
        apply(map, op);
      }
      const Array results = Run(map);
      // A half type's result is rounded from one that is far more accurate than it.
      const Number ulps = IsExact(op, dtype) ? 0 : IsHalf(dtype) ? 0.501 : 4;
      const Tolerance tolerance{.ulps = ulps, .signed_zeros = op > kMax};
      for (size_t i = 0; i < a.size(); ++i) {
        const Number second = (*seconds[second_of(op)])[i];
        const Number expected = Evaluate(op, dtype, a[i], second);
        if (IsClose(dtype, results[i], expected, tolerance)) continue;
        ADD_FAILURE() << DTypeName(dtype) << " "
                      << kOpNames[static_cast<int>(op) - static_cast<int>(kMin)] << "(" << a[i]
                      << ", " << second << ") is " << results[i] << ", not " << expected;
        break;
      }
    }
  }
}

TEST_P(Conformance, CastsBetweenAllDTypes) {
  constexpr int64_t kCount = 1801;
  MapCase inputs({kCount});
  const int32_t index = inputs.Scalar(DType::kInt32, 0);
  for (const DType from : kDTypes) {
    Numbers values = SampleValues(from, 30);
    // Ties for each half type, and a float64 that only becomes a tie as a float32.
    for (const Number tie : {0x1.002p0L, 0x1.006p0L, 0x1.01p0L, 0x1.03p0L, 0x1p-25L, 0x1.8p-24L}) {
      values.push_back(FromFloating(from, tie));
      values.push_back(FromFloating(from, tie * (1 + 0x1p-40L)));
    }
    values.resize(kCount);
    inputs.Dense(from == DType::kBool ? RandomBits(from, kCount, 1) : Array(from, values));
  }
  for (const DType to : kDTypes) {
    MapCase map = inputs;
    std::vector<int32_t> casts(kDTypes.size());
    for (int32_t i = 0; i < std::ssize(casts); ++i) casts[i] = map.Cast(index + 1 + i, to);
    map.Select(index, casts);
    for (size_t i = 0; i < kDTypes.size(); ++i) {
      map.buffers[index] = Array(DType::kInt32, {static_cast<Number>(i)});
      Numbers expected = map.buffers[index + 1 + i].Values();
      for (Number& value : expected) value = CastValue(kDTypes[i], to, value);
      EXPECT_TRUE(Matches(Run(map), expected, {.signed_zeros = true}))
          << "from " << DTypeName(kDTypes[i]);
    }
  }
}

TEST_P(Conformance, ConstantsKeepTheirBits) {
  for (const DType dtype : kDTypes) {
    if (GeneratesCode() && DTypeSize(dtype) != 8 && dtype != DType::kFloat16) continue;
    const Numbers specials = SpecialValues(dtype);
    // From both ends of the list, since a program has no room for all.
    Numbers values;
    for (size_t i = 0; i < std::min<size_t>(14, specials.size()); ++i) {
      values.insert(values.end(), {specials[i], specials[specials.size() - 1 - i]});
    }
    MapCase map({std::ssize(values)});
    const int32_t index = map.Cast(map.Position({1}), DType::kInt32);
    std::vector<int32_t> constants(values.size());
    for (size_t i = 0; i < values.size(); ++i) constants[i] = map.Constant(dtype, values[i]);
    map.Select(index, constants);
    EXPECT_TRUE(Matches(Run(map), values, {.signed_zeros = true}));
  }
}

TEST_P(Conformance, AnyByteButZeroIsTrue) {
  MapCase map({4});
  const int32_t a = map.Dense({Array(DType::kUInt8, {0, 2, 255, 128}).bytes, DType::kBool});
  const int32_t b = map.Dense({Array(DType::kUInt8, {7, 1, 4, 0}).bytes, DType::kBool});
  map.Apply(kWhere, a, map.Apply(kEqual, a, b), b);
  EXPECT_TRUE(Matches(Run(map), {1, 1, 1, 0}));
}

TEST_P(Conformance, EachResultIsRoundedOrWrappedBeforeTheNext) {
  for (const DType dtype : {DType::kFloat32, DType::kFloat16, DType::kBFloat16, DType::kInt8}) {
    MapCase map({1001});
    const int32_t a = map.Dense(RandomArray(dtype, 1001, 1, -100, 100));
    const int32_t b = map.Dense(RandomArray(dtype, 1001, 2, -100, 100));
    map.Apply(kDiv, map.Apply(kAdd, map.Apply(kMul, a, b), a), map.Constant(dtype, 3));
    EXPECT_TRUE(Matches(Run(map), map.Expected()));
  }
}

TEST_P(Conformance, SmallPowersThatAreTheSameForEveryElement) {
  Numbers values = SpecialValues(DType::kFloat32);
  for (const Number value : RandomBits(DType::kFloat32, 3000, 1).Values()) values.push_back(value);
  for (const Number power : {2, 3, 4}) {
    MapCase map({std::ssize(values)});
    const int32_t x = map.Dense({DType::kFloat32, values});
    map.Apply(kPow, x, map.Scalar(DType::kFloat32, power));
    EXPECT_TRUE(Matches(Run(map), map.Expected(), {.ulps = 4, .signed_zeros = true})) << power;
  }
}

}  // namespace
}  // namespace gpuyard::server
