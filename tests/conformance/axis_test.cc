// Scans, sorts and scatters, at sizes on both sides of where a back end divides the work.

#include <algorithm>
#include <cmath>
#include <numeric>

#include "tests/conformance/fixture.h"

namespace gpuyard::server {
namespace {

// Floating results are not rounded.
Number Combined(ElementOp op, DType dtype, Number a, Number b) {
  if (IsFloating(dtype) && op == ElementOp::kAdd) return a + b;
  if (IsFloating(dtype) && op == ElementOp::kMul) return a * b;
  return Evaluate(op, dtype, a, b);
}

// Long products of these neither vanish nor overflow, and long sums do not cancel.
Array RandomTerms(DType dtype, int64_t count, unsigned seed) {
  if (IsFloating(dtype)) return RandomArray(dtype, count, seed, 0.98, 1.02);
  Array odd = RandomBits(dtype, count, seed);
  for (int64_t i = 0; i < count && dtype != DType::kBool; ++i)
    odd.bytes[i * DTypeSize(dtype)] |= std::byte{1};
  return dtype == DType::kBool ? RandomArray(dtype, count, seed, 0, 1) : odd;
}

// Totals are kept in float64, so other dtypes are off by little more than their last rounding.
Tolerance OfTotals(DType dtype) { return {.ulps = dtype == DType::kFloat64 ? 1000 : 0.51L}; }

TEST_P(Conformance, ScansGiveRunningTotalsAlongAnyAxis) {
  const std::vector<Shape> shapes = {{1, 1, 1},   {300, 7, 1},  {3, 2049, 1}, {1, 20011, 1},
                                     {2, 9, 300}, {1, 3001, 3}, {5, 130, 33}};
  for (const DType dtype : kDTypes) {
    for (const auto op : {ScanKernel::Op::kSum, ScanKernel::Op::kProduct}) {
      const bool sums = op == ScanKernel::Op::kSum;
      const bool sampled =
          dtype == DType::kFloat32 || dtype == (sums ? DType::kInt64 : DType::kInt8);
      if (dtype == DType::kBool || (GeneratesCode() && !sampled)) continue;
      for (const Shape& shape : shapes) {
        const Array x = RandomTerms(dtype, ElementCount(shape), 1);
        Numbers expected = x.Values();
        for (int64_t i = 0; i < x.size(); ++i) {
          if (i / shape[2] % shape[1] == 0) continue;
          expected[i] = Combined(sums ? ElementOp::kAdd : ElementOp::kMul, dtype,
                                 expected[i - shape[2]], expected[i]);
        }
        const ScanKernel kernel{op, dtype, shape[0], shape[1], shape[2]};
        EXPECT_TRUE(Matches(Run(kernel, {x}, dtype, x.size()), expected, OfTotals(dtype)))
            << ShapeText(shape);
      }
    }
  }
}

TEST_P(Conformance, ARunningProductStaysZeroBeforeLargeFactors) {
  Numbers x(9000);
  std::iota(x.begin(), x.end(), 0);
  const ScanKernel kernel{ScanKernel::Op::kProduct, DType::kFloat32, 1, 9000};
  EXPECT_TRUE(Matches(Run(kernel, {{DType::kFloat32, x}}, DType::kFloat32, 9000), Numbers(9000)));
}

// It has ties, neighbours that differ only in their last bit, and every special value.
Array SortableValues(DType dtype, int64_t count) {
  Array values = RandomBits(dtype, count, 3);
  const Array specials(dtype, SpecialValues(dtype));
  const int64_t size = DTypeSize(dtype);
  for (int64_t i = 0; i + 1 < count; i += 3) {
    std::copy_n(&specials.bytes[i * 7 / 3 % specials.size() * size], size, &values.bytes[i * size]);
    std::copy_n(&values.bytes[i / 2 * size], size, &values.bytes[(i + 1) * size]);
    values.bytes[(i + 1) * size] ^= std::byte{1};
  }
  return values;
}

TEST_P(Conformance, SortsAreStableAndPutNaNLast) {
  const std::vector<std::array<int64_t, 3>> cases = {
      {3, 1, 1},       {700, 3, 3},     {5, 100, 7},  {2, 1024, 1024},
      {2, 1025, 1025}, {1, 5000, 5000}, {2, 4500, 5}, {1, 7000, 1500}};
  const auto less = [](Number a, Number b) { return !std::isnan(a) && (std::isnan(b) || a < b); };
  bool descending = false;
  for (const DType dtype : kDTypes) {
    if (dtype == DType::kBool || (GeneratesCode() && DTypeSize(dtype) == 1)) continue;
    descending = !descending;
    for (const auto& [rows, length, needed] : cases) {
      descending = !descending;
      const Array x = SortableValues(dtype, rows * length);
      const Numbers values = x.Values();
      const Array order =
          Run(SortKernel{dtype, rows, length, needed, descending}, {x}, DType::kInt64, x.size());
      for (int64_t start = 0; start < x.size(); start += length) {
        const Number* row = &values[start];
        std::vector<int64_t> expected(length);
        std::iota(expected.begin(), expected.end(), 0);
        std::ranges::stable_sort(expected, [&](int64_t a, int64_t b) {
          return descending ? less(row[b], row[a]) : less(row[a], row[b]);
        });
        for (int64_t i = 0; i < needed; ++i) {
          ASSERT_EQ(order[start + i], expected[i])
              << DTypeName(dtype) << ", place " << i << " of " << length;
        }
      }
    }
  }
}

Array OrderOfIndices(const Numbers& indices) {
  Numbers order(indices.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::stable_sort(order, {}, [&](Number i) { return indices[static_cast<size_t>(i)]; });
  return {DType::kInt64, order};
}

TEST_P(Conformance, ScattersMergeRepeatedIndicesInOrder) {
  using enum ScatterKernel::Op;
  const std::vector<std::tuple<ScatterKernel::Op, ElementOp, DType>> merges = {
      {kReplace, ElementOp::kWhere, DType::kInt16},
      {kAdd, ElementOp::kAdd, DType::kFloat32},
      {kMul, ElementOp::kMul, DType::kInt32},
      {kMin, ElementOp::kMin, DType::kUInt64},
      {kMax, ElementOp::kMax, DType::kFloat16}};
  const std::vector<std::array<int64_t, 3>> cases = {
      {1, 1, 1}, {900, 300, 1}, {3, 16001, 1}, {7, 20, 300}, {2, 700, 5}};
  for (const auto& [op, step, sampled] : merges) {
    for (const DType dtype : kDTypes) {
      if (GeneratesCode() && dtype != sampled) continue;
      if (dtype == DType::kBool && (op == kAdd || op == kMul)) continue;
      for (const auto& [length, count, row] : cases) {
        const Array data = RandomTerms(dtype, length * row, 1);
        const Array indices = RandomArray(DType::kInt64, count, 2, 0, length - 1);
        Numbers updates = RandomTerms(dtype, count * row, 3).Values();
        if (IsFloating(dtype) && count > 1) updates[count / 2] = NAN;
        Numbers expected = data.Values();
        for (int64_t i = 0; i < count * row; ++i) {
          Number& target = expected[static_cast<int64_t>(indices[i / row]) * row + i % row];
          target = op == kReplace ? updates[i] : Combined(step, dtype, target, updates[i]);
        }
        const Array result =
            Run(ScatterKernel{op, dtype, length, count, row},
                {data, indices, {dtype, updates}, OrderOfIndices(indices.Values())}, dtype,
                data.size());
        EXPECT_TRUE(Matches(result, expected, OfTotals(dtype)))
            << static_cast<int>(op) << " of " << count;
      }
    }
  }
}

TEST_P(Conformance, AScatterOutOfRangeNamesItsNodeAndWritesNothingThere) {
  const Array data(DType::kFloat32, {0, 0, 0});
  for (const auto op : {ScatterKernel::Op::kReplace, ScatterKernel::Op::kAdd}) {
    for (const Number bad : {-1.0L, 3.0L, 0x1p32L, -0x1p63L}) {
      const Numbers indices = {1, bad};
      const Array result =
          Run(ScatterKernel{op, DType::kFloat32, 3, 2, 1, 12},
              {data, {DType::kInt64, indices}, {DType::kFloat32, {5, 6}}, OrderOfIndices(indices)},
              DType::kFloat32, 3);
      EXPECT_TRUE(Matches(result, {0, 5, 0}));
      const std::optional<DataFault> fault = backend_->TakeDataFault();
      EXPECT_TRUE(fault.has_value() && fault->kind == DataFault::Kind::kIndexOutOfRange &&
                  fault->node == 12);
    }
  }
}

}  // namespace
}  // namespace gpuyard::server
