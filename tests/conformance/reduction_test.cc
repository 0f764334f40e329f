// The reduction at the end of a MapKernel.

#include <cmath>

#include "tests/conformance/fixture.h"

namespace gpuyard::server {
namespace {

using ReduceOp = Reduction::Op;

struct Extents {
  int64_t outer;
  int64_t length;
  int64_t inner;
};

constexpr std::array<Reduction, 9> kReductions = {{{ReduceOp::kSum},
                                                   {ReduceOp::kMean},
                                                   {ReduceOp::kProduct},
                                                   {ReduceOp::kMin},
                                                   {ReduceOp::kMax},
                                                   {ReduceOp::kArgMin},
                                                   {ReduceOp::kArgMax},
                                                   {.op = ReduceOp::kArgMin, .last_index = true},
                                                   {.op = ReduceOp::kArgMax, .last_index = true}}};

MapCase ReductionOf(Array data, Reduction reduction, const Extents& extents) {
  MapCase map({data.size()});
  map.Dense(std::move(data));
  reduction.length = extents.length;
  reduction.inner = extents.inner;
  map.kernel.reduction = reduction;
  return map;
}

// Sums and products of these are exact in any order, and the extremes have ties.
Array ReductionData(DType dtype, ReduceOp op, const Extents& extents) {
  const int64_t count = extents.outer * extents.length * extents.inner;
  const double size = op < ReduceOp::kMin ? 100 : std::min<int64_t>(extents.length / 4 + 1, 5000);
  Numbers values = RandomArray(DType::kInt32, count, 1, -size, size).Values();
  for (int64_t i = 0; i < count; ++i) {
    Number& value = values[i];
    if (op == ReduceOp::kProduct) {
      const bool grows = i / extents.inner % extents.length % (extents.length / 5 + 1) == 0;
      value = (value < 0 ? -1 : 1) * (grows ? 3 : 1);
    }
    if (!IsFloating(dtype)) value = FromInteger(dtype, std::llround(value));
  }
  return {dtype, values};
}

testing::Message Describe(const Reduction& reduction) {
  return testing::Message() << "op " << static_cast<int>(reduction.op)
                            << (reduction.last_index ? " (last)" : "") << ", length "
                            << reduction.length << ", inner " << reduction.inner;
}

// A mean may be rounded twice.
Tolerance RoundingOf(ReduceOp op) { return {.ulps = op == ReduceOp::kMean ? 1.5 : 0.5}; }

TEST_P(Conformance, EveryReductionInEveryDType) {
  for (size_t d = 0; d < kDTypes.size(); ++d) {
    const DType dtype = kDTypes[d];
    for (size_t r = 0; r < kReductions.size(); ++r) {
      const ReduceOp op = kReductions[r].op;
      if (op == ReduceOp::kMean && !IsFloating(dtype)) continue;
      if (dtype == DType::kBool && op != ReduceOp::kMin && op != ReduceOp::kMax) continue;
      if (GeneratesCode() && (d + r) % 4 != 0) continue;
      const std::array<Extents, 4> cases = {{{3, 1300, 1}, {2, 37, 21}, {67, 3, 1}, {2, 700, 3}}};
      for (size_t i = 0; i < cases.size(); ++i) {
        if (GeneratesCode() && i != (d + r) / 4 % 2) continue;
        const MapCase map =
            ReductionOf(ReductionData(dtype, op, cases[i]), kReductions[r], cases[i]);
        EXPECT_TRUE(Matches(Run(map), map.Expected(), RoundingOf(op)))
            << Describe(*map.kernel.reduction);
      }
    }
  }
}

TEST_P(Conformance, ReductionsOfEveryProportion) {
  for (const Reduction& reduction : {kReductions[0], kReductions[6], kReductions[7]}) {
    if (GeneratesCode() && reduction.op == ReduceOp::kArgMax) continue;
    for (const Extents& extents : std::vector<Extents>{{1, 1, 1},
                                                       {5, 1, 7},
                                                       {1, 4, 1},
                                                       {1, 140001, 1},
                                                       {2, 35001, 1},
                                                       {17001, 4, 1},
                                                       {300, 33, 1},
                                                       {70, 1000, 1},
                                                       {1, 35001, 2},
                                                       {1, 2, 35001},
                                                       {1, 300, 257},
                                                       {2, 30, 1100},
                                                       {2500, 5, 6},
                                                       {3, 1100, 24}}) {
      const MapCase map =
          ReductionOf(ReductionData(DType::kFloat32, reduction.op, extents), reduction, extents);
      EXPECT_TRUE(Matches(Run(map), map.Expected())) << Describe(*map.kernel.reduction);
    }
  }
}

TEST_P(Conformance, ReductionsMeetNanAndInfinities) {
  for (const Extents& extents : {Extents{5, 2100, 1}, Extents{1, 2100, 5}, Extents{5, 6, 1}}) {
    Numbers values(5 * extents.length, 1);
    const auto at = [&](int64_t output, int64_t i) -> Number& {
      return values[extents.inner == 1 ? output * extents.length + i : i * 5 + output];
    };
    at(0, 2) = at(0, extents.length - 2) = NAN;
    at(0, 0) = INFINITY;
    at(1, extents.length - 1) = NAN;
    at(2, 1) = INFINITY;
    at(2, 4) = -INFINITY;
    for (int64_t i = 0; i < extents.length; ++i) {
      at(3, i) = -INFINITY;
      at(4, i) = INFINITY;
    }
    for (const Reduction& reduction : kReductions) {
      if (GeneratesCode() && extents.length == 6) continue;
      const MapCase map = ReductionOf({DType::kFloat32, values}, reduction, extents);
      EXPECT_TRUE(Matches(Run(map), map.Expected())) << Describe(*map.kernel.reduction);
    }
  }
}

TEST_P(Conformance, LongFloat32SumsAreAsAccurateAsPairwise) {
  // Adding one value again and again makes a running sum's errors pile up on one side.
  constexpr int64_t kCount = 3 << 20;
  const Array tenth(DType::kFloat32, {0.1L});
  for (const int64_t inner : {1, 3, 96}) {
    MapCase map({kCount});
    map.View(tenth, {0});
    map.kernel.reduction = {ReduceOp::kSum, kCount / inner, inner};
    EXPECT_TRUE(Matches(Run(map), Numbers(inner, tenth[0] * kCount / inner), {.ulps = 8})) << inner;
  }
}

TEST_P(Conformance, SumsAreTheSameEveryTime) {
  const MapCase map =
      ReductionOf(RandomArray(DType::kFloat32, 200001, 1), {ReduceOp::kSum}, {1, 200001, 1});
  const Array first = Run(map);
  for (int i = 0; i < 3; ++i) EXPECT_EQ(Run(map).bytes, first.bytes);
}

TEST_P(Conformance, AHalfMeanOutlivesASumThatOverflows) {
  const MapCase map =
      ReductionOf({DType::kFloat16, Numbers(3000, 60000)}, {ReduceOp::kMean}, {1, 3000, 1});
  EXPECT_TRUE(Matches(Run(map), {60000}));
}

TEST_P(Conformance, AProgramOnViewsFeedsAReduction) {
  for (const int64_t inner : {1, 45}) {
    MapCase map({7, 130, 45});
    const int32_t a = map.View(RandomArray(DType::kInt8, 7 * 130 * 45, 1, -99, 99), {130, 1, 910});
    const int32_t b = map.View(RandomArray(DType::kInt64, 45, 2, -1e9, 1e9), {0, 0, -1}, 44);
    const int32_t position = map.Position({0, 1, 0});
    map.Apply(ElementOp::kAdd, map.Apply(ElementOp::kMul, map.Cast(a, DType::kInt64), b), position);
    map.kernel.reduction = {ReduceOp::kSum, 130 * 45 / inner, inner};
    EXPECT_TRUE(Matches(Run(map), map.Expected())) << inner;
  }
}

}  // namespace
}  // namespace gpuyard::server
