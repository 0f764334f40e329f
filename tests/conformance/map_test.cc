// How a MapKernel reads its inputs and writes its output.

#include <random>

#include "tests/conformance/fixture.h"

namespace gpuyard::server {
namespace {

using enum ElementOp;

struct StridedView {
  Shape shape;
  Strides strides;
  int64_t offset = 0;

  // Of the smallest buffer that holds it.
  int64_t Extent() const {
    int64_t extent = offset + 1;
    for (size_t i = 0; i < shape.size(); ++i) {
      extent += (shape[i] - 1) * std::max<int64_t>(strides[i], 0);
    }
    return extent;
  }
};

std::vector<StridedView> StridedViews() {
  return {{{1030}, {1}, 3},
          {{2500}, {0}, 2},
          {{1999}, {-2}, 4000},
          {{131, 257}, {1, 131}},
          {{3, 1500}, {1, 3}, 1},
          {{1500, 3}, {1, 1500}},
          {{70, 37}, {0, 1}},
          {{700, 5}, {1, 0}},
          {{3, 2100}, {2200, 1}, 7},
          {{33, 40}, {-1, -33}, 1319},
          {{5, 67, 35}, {2345, 1, 67}},
          {{35, 6, 41}, {1, 35, 210}},
          {{4, 9, 20}, {20, 80, 1}},
          {{2, 3, 2, 3, 2, 3, 2}, {1, -2, 6, 0, 12, 24, 72}, 4}};
}

TEST_P(Conformance, MapsOfAnySize) {
  for (const DType dtype : {DType::kFloat32, DType::kFloat64, DType::kBFloat16, DType::kUInt8}) {
    for (const int64_t count : {1, 3, 4, 15, 16, 17, 64, 255, 1025, 4096, 70003}) {
      MapCase map({count});
      const int32_t a = map.Dense(RandomArray(dtype, count, 1, 0, 100));
      map.Apply(kSub, a, map.Dense(RandomArray(dtype, count, 2, 0, 100)));
      EXPECT_TRUE(Matches(Run(map), map.Expected())) << count;
    }
  }
}

TEST_P(Conformance, StridedCopiesKeepEveryBit) {
  const std::array dtypes = {DType::kFloat32, DType::kBool, DType::kFloat16, DType::kFloat64};
  const std::vector<StridedView> views = StridedViews();
  for (size_t i = 0; i < views.size() * dtypes.size(); ++i) {
    const StridedView& view = views[i / dtypes.size()];
    const DType dtype = dtypes[i % dtypes.size()];
    if (GeneratesCode() && i % dtypes.size() != i / dtypes.size() % dtypes.size()) continue;
    MapCase positions(view.shape);
    positions.Position(view.strides, view.offset);
    MapCase map(view.shape);
    map.View(RandomBits(dtype, view.Extent(), 1), view.strides, view.offset);
    Bytes expected;
    for (const Number position : positions.Expected()) {
      const auto first = map.buffers[0].bytes.begin() + std::llround(position) * DTypeSize(dtype);
      expected.insert(expected.end(), first, first + DTypeSize(dtype));
    }
    EXPECT_TRUE(Run(map).bytes == expected) << DTypeName(dtype) << ShapeText(view.shape);
  }
}

TEST_P(Conformance, TransposesOfWholePacks) {
  for (const DType dtype : {DType::kUInt8, DType::kFloat16, DType::kFloat32}) {
    MapCase map({2, 144, 80});
    const int32_t turned = map.View(RandomArray(dtype, 24000, 1, 0, 100), {11520, 1, 144}, 32);
    if (dtype != DType::kFloat32) {
      map.Apply(kAdd, turned, map.View(RandomArray(dtype, 81, 2, 0, 100), {0, 0, 1}, 1));
    }
    EXPECT_TRUE(Matches(Run(map), map.Expected())) << DTypeName(dtype);
  }
}

TEST_P(Conformance, ProgramsReadViewsAndPositions) {
  const std::vector<StridedView> views = StridedViews();
  for (size_t i = 0; i < views.size(); i += GeneratesCode() ? 3 : 1) {
    const StridedView& view = views[i];
    MapCase map(view.shape);
    const int32_t strided =
        map.View(RandomArray(DType::kFloat16, view.Extent(), 1), view.strides, view.offset);
    const int32_t dense = map.Dense(RandomArray(DType::kFloat32, ElementCount(view.shape), 2));
    const int32_t position = map.Position(view.strides, view.offset - 100);
    const int32_t product = map.Apply(kMul, map.Cast(strided, DType::kFloat32), dense);
    map.Apply(kAdd, product, map.Cast(map.Cast(position, DType::kInt32), DType::kFloat32));
    EXPECT_TRUE(Matches(Run(map), map.Expected())) << ShapeText(view.shape);
  }
}

TEST_P(Conformance, PositionsHave64Bits) {
  MapCase map({3, 700});
  const int32_t position = map.Position({int64_t{1} << 40, -1}, (int64_t{1} << 31) + 300);
  EXPECT_TRUE(Matches(Run(map), map.Expected()));
  map.Cast(position, DType::kInt32);
  EXPECT_TRUE(Matches(Run(map), map.Expected()));
}

TEST_P(Conformance, AProgramNeedsNoInputs) {
  MapCase map({5003});
  map.Constant(DType::kInt8, -7);
  EXPECT_TRUE(Matches(Run(map), Numbers(5003, -7)));
}

TEST_P(Conformance, TwoViewsMayShareABuffer) {
  MapCase map({45, 45});
  const int32_t dense = map.Dense(RandomArray(DType::kFloat32, 45 * 45, 1));
  map.kernel.inputs.push_back({DType::kFloat32, 0, 0, {1, 45}});
  map.Apply(kSub, dense, dense + 1);
  EXPECT_TRUE(Matches(Run(map), map.Expected()));
}

TEST_P(Conformance, TheOutputMayBeAnInput) {
  for (const int64_t count : {5, 70001}) {
    MapCase map({count});
    const int32_t a = map.Dense(RandomArray(DType::kInt32, count, 1, -99, 99));
    const int32_t b = map.Dense(RandomArray(DType::kFloat32, count, 2));
    const int32_t product = map.Apply(kMul, map.Cast(a, DType::kFloat32), b);
    map.Apply(kFMod, map.Apply(kAdd, product, map.Cast(a, DType::kFloat32)), b);
    const Numbers expected = map.Expected();
    for (const int32_t reused : {a, b}) {
      const std::vector buffers = {Upload(map.buffers[a].bytes), Upload(map.buffers[b].bytes)};
      Queue(map.kernel, buffers, buffers[reused]);
      EXPECT_TRUE(Matches({Download(buffers[reused], 4 * count), DType::kFloat32}, expected));
    }
  }
}

TEST_P(Conformance, TheLongestProgramRuns) {
  const Shape shape(kMaxRank, 2);
  MapCase map(shape);
  for (size_t i = 0; i < MapKernel::kMaxInputs; ++i) {
    Strides strides(kMaxRank, 0);
    strides[i] = 1;
    map.View(RandomArray(DType::kInt64, 2, i, -1e6, 1e6), strides);
    if (i >= 10) map.kernel.shape[i] = 1;
  }
  // The first half's results all stay alive until the second half adds them up.
  constexpr int32_t kHalf = MapKernel::kMaxInstructions / 2;
  int32_t last = 0;
  for (int32_t i = 0; i < kHalf; ++i) last = map.Apply(kSub, i % MapKernel::kMaxInputs, last);
  for (int32_t i = 0; i < kHalf; ++i) last = map.Apply(kAdd, last, MapKernel::kMaxInputs + i);
  EXPECT_TRUE(Matches(Run(map), map.Expected()));
}

// Of exact ops in mixed dtypes, on operands that are dense, broadcast, scalar or constant.
MapCase RandomProgram(unsigned seed) {
  std::mt19937 random(seed);
  const auto below = [&](size_t limit) { return static_cast<int32_t>(random() % limit); };
  const int64_t rows = 1 + below(4);
  const int64_t columns = 1 + below(seed % 4 == 0 ? 700 : 9);
  const std::array<Strides, 5> layouts = {{{columns, 1}, {0, 0}, {0, 1}, {1, 0}, {1, rows}}};
  MapCase map({rows, columns});
  int32_t last = 0;
  for (int i = below(4); i >= 0; --i) {
    const Array data = RandomArray(kDTypes[below(kDTypes.size())], rows * columns, random(), -9, 9);
    last = map.View(data, layouts[below(layouts.size())]);
  }
  const auto operand = [&](DType dtype) {
    if (below(5) == 0) return map.Constant(dtype, FromInteger(dtype, below(7) - 2));
    const int32_t source = below(last + 1);
    return map.kernel.RegisterDType(source) == dtype ? source : map.Cast(source, dtype);
  };
  const std::array ops = {kWhere, kMin, kMax, kLess, kEqual, kAdd, kSub, kMul, kNeg, kAbs};
  for (int i = below(20); i >= 0; --i) {
    const DType dtype = kDTypes[below(kDTypes.size())];
    const ElementOp op = ops[below(dtype == DType::kBool ? 5 : ops.size())];
    const int32_t a = operand(op == kWhere ? DType::kBool : dtype);
    const int32_t b = op == kNeg || op == kAbs ? -1
                      : below(2) == 0          ? map.Cast(last, dtype)
                                               : operand(dtype);
    last = map.Apply(op, a, b, op == kWhere ? operand(dtype) : -1);
  }
  return map;
}

TEST_P(Conformance, RandomPrograms) {
  for (unsigned seed = 0; seed < (GeneratesCode() ? 4 : 300); ++seed) {
    const MapCase map = RandomProgram(seed);
    EXPECT_TRUE(Matches(Run(map), map.Expected())) << "seed " << seed;
  }
}

}  // namespace
}  // namespace gpuyard::server
