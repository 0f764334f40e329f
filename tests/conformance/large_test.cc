// Tensors of more than 2^31 elements. They never cross to the host whole.

#include "tests/conformance/fixture.h"

namespace gpuyard::server {
namespace {

TEST_P(Conformance, LargeTensorsPassTwoToThe31) {
  constexpr int64_t kColumns = 65539;
  constexpr int64_t kRows = 32771;
  constexpr int64_t kCount = kRows * kColumns;
  constexpr int64_t kLimit = int64_t{1} << 31;
  constexpr int64_t kSample = 1000;
  static_assert(kCount > kLimit + 2 * kColumns);

  const auto read = [&](std::byte* from, DType dtype, int64_t count) {
    Bytes bytes(count * DTypeSize(dtype));
    Queue(CopyKernel{CopyKernel::Direction::kDownload, std::ssize(bytes)}, {from}, bytes.data());
    Wait();
    return Array(std::move(bytes), dtype);
  };
  const Array rows = RandomArray(DType::kUInt8, kRows, 1, 0, 100);
  const Array columns = RandomArray(DType::kUInt8, kColumns, 2, 0, 100);
  const auto expected = [&](int64_t first, int64_t count) {
    Numbers values;
    for (int64_t i = first; i < first + count; ++i) {
      values.push_back(rows[i / kColumns] + columns[i % kColumns] + 1);
    }
    return values;
  };
  const auto check_samples = [&](std::byte* buffer) {
    for (const int64_t first : {int64_t{0}, kLimit - kBufferAlignment, kCount - kSample}) {
      EXPECT_TRUE(Matches(read(buffer + first, DType::kUInt8, kSample), expected(first, kSample)))
          << "from " << first;
    }
  };

  // A broadcast, and then a dense map in place.
  std::byte* const tensor = Allocate(kCount);
  MapCase outer_sum({kRows, kColumns});
  const int32_t row = outer_sum.View(rows, {1, 0});
  outer_sum.Apply(ElementOp::kAdd, row, outer_sum.View(columns, {0, 1}));
  Queue(outer_sum.kernel, {Upload(rows.bytes), Upload(columns.bytes)}, tensor);
  const MapKernel dense{{kCount}, {{DType::kUInt8, 0, 0, {1}}}};
  MapKernel increment = dense;
  increment.program = {{.dtype = DType::kUInt8, .integer = 1},
                       {ElementOp::kAdd, DType::kUInt8, 0, 1}};
  Queue(increment, {tensor}, tensor);
  check_samples(tensor);

  std::byte* const small = Allocate(kColumns);
  MapKernel sum = dense;
  sum.program = {{ElementOp::kCast, DType::kInt64, 0}};
  sum.reduction = {Reduction::Op::kSum, kCount};
  Queue(sum, {tensor}, small);
  Number total = kCount;
  for (const Number value : rows.Values()) total += value * kColumns;
  for (const Number value : columns.Values()) total += value * kRows;
  EXPECT_TRUE(Matches(read(small, DType::kInt64, 1), {total}));

  Queue(GatherKernel{DType::kInt64, 1, kRows, 1, kColumns},
        {tensor, Upload(Array(DType::kInt64, {-1}).bytes)}, small);
  EXPECT_TRUE(Matches(read(small, DType::kUInt8, kColumns), expected(kCount - kColumns, kColumns)));

  std::byte* const joined = Allocate(kCount + 3);
  Queue(ConcatKernel{1, {kCount, 3}}, {tensor, Upload(Array(DType::kUInt8, {0, 255, 0}).bytes)},
        joined);
  check_samples(joined);
  MapKernel peak = dense;
  peak.shape = {kCount + 3};
  peak.reduction = {Reduction::Op::kArgMax, kCount + 3};
  Queue(peak, {joined}, small);
  EXPECT_TRUE(Matches(read(small, DType::kInt64, 1), {kCount + 1}));
}

}  // namespace
}  // namespace gpuyard::server
