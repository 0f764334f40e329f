// RowKernel.

#include <cmath>

#include "server/protocol/strides.h"
#include "tests/conformance/fixture.h"

namespace gpuyard::server {
namespace {

using enum ElementOp;
using TotalOp = Reduction::Op;

// The map's last buffers stand for the totals. Add the inputs, then the totals, then the program.
struct RowCase : MapCase {
  RowCase(Shape shape, size_t row_axes)
      : MapCase(std::move(shape)), outer(kernel.shape.begin(), kernel.shape.end() - row_axes) {}

  int64_t Length() const { return ElementCount(kernel.shape) / ElementCount(outer); }

  // Returns the register that reads it. Its `of` is filled in with the program.
  int32_t AddTotal(TotalOp op, DType dtype) {
    Strides strides(kernel.shape.size(), 0);
    std::ranges::copy(BroadcastStrides(outer, outer), strides.begin());
    totals.push_back({op});
    return View({dtype, Numbers(ElementCount(outer))}, strides);
  }

  std::vector<Array> Inputs() const { return {buffers.begin(), buffers.end() - totals.size()}; }

  RowKernel Rows() const {
    return {kernel, Length(), static_cast<int32_t>(buffers.size() - totals.size()), totals};
  }

  // Works out the totals in turn, each as a reduction of its own.
  Numbers Reference() const {
    MapCase whole = static_cast<const MapCase&>(*this);
    size_t buffer = buffers.size() - totals.size();
    for (const auto& [op, of] : totals) {
      MapCase part = whole;
      part.kernel.program.resize(std::max<int64_t>(of + 1 - std::ssize(kernel.inputs), 0));
      part.Cast(of, kernel.RegisterDType(of));
      part.kernel.reduction = {op, Length()};
      whole.buffers[buffer++] = {kernel.RegisterDType(of), part.Expected()};
    }
    return whole.Expected();
  }

  Shape outer;
  std::vector<RowKernel::Total> totals;
};

DType WideDType(DType dtype) { return IsHalf(dtype) ? DType::kFloat32 : dtype; }

// Of the register `x`, plus `mask` if there is one.
void AddSoftmax(RowCase& rows, int32_t x, int32_t mask = -1) {
  const DType dtype = rows.kernel.RegisterDType(x);
  const int32_t most = rows.AddTotal(TotalOp::kMax, WideDType(dtype));
  const int32_t sum = rows.AddTotal(TotalOp::kSum, WideDType(dtype));
  if (mask >= 0) x = rows.Apply(kAdd, x, mask);
  rows.totals[0].of = IsHalf(dtype) ? rows.Cast(x, DType::kFloat32) : x;
  rows.totals[1].of = rows.Apply(kExp, rows.Apply(kSub, rows.totals[0].of, most));
  const int32_t result = rows.Apply(kDiv, rows.totals[1].of, sum);
  if (IsHalf(dtype)) rows.Cast(result, dtype);
}

void AddNormalization(RowCase& rows, int32_t x, int32_t scale, int32_t bias) {
  const DType dtype = rows.kernel.RegisterDType(x);
  const DType wide = WideDType(dtype);
  const int32_t mean = rows.AddTotal(TotalOp::kMean, wide);
  const int32_t variance = rows.AddTotal(TotalOp::kMean, wide);
  const auto widened = [&](int32_t index) {
    return IsHalf(dtype) ? rows.Cast(index, wide) : index;
  };
  rows.totals[0].of = widened(x);
  const int32_t centred = rows.Apply(kSub, rows.totals[0].of, mean);
  rows.totals[1].of = rows.Apply(kMul, centred, centred);
  const int32_t spread = rows.Apply(kSqrt, rows.Apply(kAdd, variance, rows.Constant(wide, 1e-5)));
  int32_t result = rows.Apply(kDiv, centred, spread);
  result = rows.Apply(kMul, result, widened(scale));
  result = rows.Apply(kAdd, result, widened(bias));
  if (IsHalf(dtype)) rows.Cast(result, dtype);
}

Tolerance SoftmaxError(DType dtype) { return {.ulps = IsHalf(dtype) ? 1.0 : 32.0}; }
Tolerance NormalizationError(DType dtype) { return {1, 64 * Epsilon(WideDType(dtype))}; }

struct RowSize {
  int64_t rows;
  int64_t length;
};

#define EXPECT_ROWS(rows, tolerance)                                                   \
  EXPECT_TRUE(Matches(Run((rows).Rows(), (rows).Inputs(), (rows).kernel.OutputDType(), \
                          ElementCount((rows).kernel.shape)),                          \
                      (rows).Reference(), tolerance))                                  \
      << ShapeText((rows).kernel.shape)

TEST_P(Conformance, SoftmaxOfEveryRowLength) {
  const std::vector<RowSize> sizes = {{5, 1},    {1100, 3},  {1, 10},   {67, 32},
                                      {33, 197}, {9, 512},   {5, 1025}, {3, 4096},
                                      {2, 9001}, {2, 50257}, {1, 70000}};
  for (size_t d = 0; d < kFloats.size(); ++d) {
    for (size_t i = 0; i < sizes.size(); ++i) {
      const auto [count, length] = sizes[i];
      if ((GeneratesCode() || length > 5000) && (i + d) % 4 != 0) continue;
      RowCase rows({count, length}, 1);
      AddSoftmax(rows, rows.Dense(RandomArray(kFloats[d], count * length, i, -6, 6)));
      EXPECT_ROWS(rows, SoftmaxError(kFloats[d]));
    }
  }
}

TEST_P(Conformance, LayerNormalizationOfEveryRowLength) {
  const std::vector<RowSize> sizes = {{3, 1},    {70, 96},  {19, 768},  {300, 7},
                                      {6, 1001}, {3, 5120}, {2, 51203}, {1, 2048}};
  for (size_t d = 0; d < kFloats.size(); ++d) {
    for (size_t i = 0; i < sizes.size(); ++i) {
      const auto [count, length] = sizes[i];
      if ((GeneratesCode() || length > 5000) && i % 4 != d) continue;
      RowCase rows({count, length}, 1);
      const int32_t x = rows.Dense(RandomArray(kFloats[d], count * length, 1, -1, 3));
      const int32_t scale = rows.View(RandomArray(kFloats[d], length, 2), {0, 1});
      AddNormalization(rows, x, scale, rows.View(RandomArray(kFloats[d], length, 3), {0, 1}));
      EXPECT_ROWS(rows, NormalizationError(kFloats[d]));
    }
  }
}

TEST_P(Conformance, GroupNormalization) {
  // The axes are images, groups, a group's channels, and pixels.
  for (const bool channels_last : {false, true}) {
    const DType dtype = channels_last ? DType::kFloat32 : DType::kFloat16;
    for (const int64_t pixels : {35, 1024}) {
      if (GeneratesCode() && channels_last != (pixels == 35)) continue;
      RowCase rows({2, 3, 4, pixels}, 2);
      const Array data = RandomArray(dtype, 24 * pixels, 1);
      const int32_t x = channels_last ? rows.View(data, {12 * pixels, 4, 1, 12}) : rows.Dense(data);
      const int32_t scale = rows.View(RandomArray(dtype, 12, 2), {0, 4, 1, 0});
      AddNormalization(rows, x, scale, rows.View(RandomArray(dtype, 12, 3), {0, 4, 1, 0}));
      EXPECT_ROWS(rows, NormalizationError(dtype));
    }
  }
}

TEST_P(Conformance, RowsOfViews) {
  for (const int64_t length : {40, 1100}) {
    for (const DType dtype : {DType::kFloat32, DType::kBFloat16}) {
      if (GeneratesCode() && IsHalf(dtype) != (length == 40)) continue;
      // The rows start at odd places, and the mask runs backwards and is the same for each head.
      RowCase rows({2, 3, 5, length}, 1);
      const int64_t pitch = length + 3;
      const int32_t x =
          rows.View(RandomArray(dtype, 30 * pitch, 1), {15 * pitch, pitch, 3 * pitch, 1}, 1);
      AddSoftmax(rows, x,
                 rows.View(RandomArray(dtype, 2 * length, 2), {length, 0, 0, -1}, length - 1));
      EXPECT_ROWS(rows, SoftmaxError(dtype));
    }
  }
}

TEST_P(Conformance, RowsKeepNanToThemselves) {
  for (const int64_t length : {10, 197, 9001}) {
    if (GeneratesCode() && length == 197) continue;
    Numbers x = RandomArray(DType::kFloat32, 6 * length, 1).Values();
    x[length - 1] = NAN;
    x[2 * length] = INFINITY;
    std::fill_n(&x[3 * length], 2 * length - 1, -INFINITY);
    RowCase rows({6, length}, 1);
    AddSoftmax(rows, rows.Dense({DType::kFloat32, x}));
    EXPECT_ROWS(rows, SoftmaxError(DType::kFloat32));
  }
}

TEST_P(Conformance, RowsWithFourTotalsOfMixedDTypes) {
  for (const auto [count, length] : {RowSize{45, 50}, {3, 2500}}) {
    // The data are small whole numbers, so that every sum is exact.
    RowCase rows({count, length}, 1);
    const auto whole = [](DType dtype, int64_t size) {
      return Array(dtype, RandomArray(DType::kInt8, size, size, -9, 9).Values());
    };
    const int32_t x = rows.Dense(whole(DType::kFloat16, count * length));
    const int32_t each_row = rows.View(whole(DType::kFloat32, count), {1, 0});
    const int32_t keep = rows.View(RandomArray(DType::kBool, length, 1, 0, 1), {0, 1});
    const int32_t column = rows.Position({0, 1});
    const int32_t least = rows.AddTotal(TotalOp::kMin, DType::kFloat16);
    const int32_t most = rows.AddTotal(TotalOp::kMax, DType::kFloat64);
    const int32_t sum = rows.AddTotal(TotalOp::kSum, DType::kFloat32);
    const int32_t repeated = rows.AddTotal(TotalOp::kSum, DType::kFloat32);
    rows.totals[0].of = x;
    const int32_t wide = rows.Cast(x, DType::kFloat64);
    rows.totals[1].of = rows.Apply(kAdd, wide, rows.Cast(column, DType::kFloat64));
    const int32_t raised = rows.Cast(rows.Apply(kSub, x, least), DType::kFloat32);
    rows.totals[2].of = rows.Apply(kWhere, keep, raised, each_row);
    // This one is the same all along a row.
    rows.totals[3].of = rows.Apply(kAdd, each_row, rows.Cast(most, DType::kFloat32));
    rows.Cast(rows.Apply(kAdd, rows.Apply(kSub, sum, repeated), raised), DType::kInt32);
    EXPECT_ROWS(rows, Tolerance{});
  }
}

TEST_P(Conformance, ARowMayBeTheWholeTensor) {
  RowCase rows({6, 50}, 2);
  const int32_t x = rows.View(RandomArray(DType::kFloat32, 300, 1), {1, 6});
  const int32_t mean = rows.AddTotal(TotalOp::kMean, DType::kFloat32);
  rows.totals[0].of = x;
  rows.Apply(kLess, x, mean);
  EXPECT_ROWS(rows, Tolerance{});
}

#undef EXPECT_ROWS

}  // namespace
}  // namespace gpuyard::server
