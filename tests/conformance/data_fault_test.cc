// Mistakes in a job's data name their node, and leave the back end usable.

#include "tests/conformance/fixture.h"

namespace gpuyard::server {
namespace {

testing::AssertionResult IsFault(std::optional<DataFault> fault, DataFault::Kind kind,
                                 int32_t node) {
  if (!fault.has_value()) return testing::AssertionFailure() << "no fault";
  return testing::AssertionResult(fault->kind == kind && fault->node == node)
         << "kind " << static_cast<int>(fault->kind) << " at node " << fault->node;
}

// Node 5 divides by 1, and then node 9 applies `op`. With `faulty`, one element divides by zero.
MapCase Division(ElementOp op, DType dtype, int64_t count, bool faulty) {
  Numbers a(count, 1);
  Numbers b(count, op == ElementOp::kPow ? -1 : 1);
  if (faulty) (op == ElementOp::kPow ? a : b)[count - 2] = 0;
  MapCase map({count});
  const int32_t first = map.Dense({dtype, a});
  const int32_t second = map.Dense({dtype, b});
  const int32_t quotient = map.Apply(ElementOp::kDiv, first, map.Constant(dtype, 1));
  map.kernel.program.back().node = 5;
  map.Apply(op, quotient, second);
  map.kernel.program.back().node = 9;
  return map;
}

TEST_P(Conformance, IntegerDivisionByZeroNamesItsNode) {
  using enum ElementOp;
  for (const auto& [op, dtype] : {std::pair{kDiv, DType::kInt32},
                                  {kMod, DType::kInt64},
                                  {kFMod, DType::kUInt8},
                                  {kPow, DType::kInt8}}) {
    for (const int64_t count : {3, 70001}) {
      Run(Division(op, dtype, count, true));
      EXPECT_TRUE(IsFault(backend_->TakeDataFault(), DataFault::Kind::kDivisionByZero, 9));
      // Lanes past the end of a tensor must not count as zeros.
      const MapCase sound = Division(op, dtype, count, false);
      EXPECT_TRUE(Matches(Run(sound), sound.Expected()));
      EXPECT_FALSE(backend_->TakeDataFault().has_value());
    }
  }
}

TEST_P(Conformance, ScalarDivisionsUnderAReductionFaultToo) {
  MapCase map({3000});
  const int32_t zero = map.Scalar(DType::kInt32, 0);
  map.Apply(ElementOp::kDiv, zero, zero);
  map.kernel.program.back().node = 100000;
  map.kernel.reduction = {Reduction::Op::kSum, 3000};
  Run(map);
  EXPECT_TRUE(IsFault(backend_->TakeDataFault(), DataFault::Kind::kDivisionByZero, 100000));
}

TEST_P(Conformance, AnIndexOutOfRangeNamesItsNode) {
  const std::vector<std::pair<int64_t, Number>> cases = {
      {4, 4}, {4, -5}, {4, 0x1p32L}, {4, 0x1p63L - 1}, {4, -0x1p63L}, {0, 0}};
  for (const auto& [length, index] : cases) {
    const Array data(DType::kFloat32, Numbers(length, 1));
    Run(GatherKernel{DType::kInt64, 1, length, 3, 4, 12}, {data, {DType::kInt64, {0, index, -1}}},
        DType::kFloat32, 3);
    EXPECT_TRUE(IsFault(backend_->TakeDataFault(), DataFault::Kind::kIndexOutOfRange, 12)) << index;
  }
}

TEST_P(Conformance, TheEarliestKernelsFaultIsReported) {
  const Array one(DType::kInt32, {1});
  const GatherKernel gather{DType::kInt32, 1, 1, 1, 4, 30};
  const MapCase division = Division(ElementOp::kDiv, DType::kInt32, 3, true);
  Run(gather, {one, one}, DType::kInt32, 1);
  Run(division);
  EXPECT_TRUE(IsFault(backend_->TakeDataFault(), DataFault::Kind::kIndexOutOfRange, 30));
  Run(division);
  Run(gather, {one, one}, DType::kInt32, 1);
  EXPECT_TRUE(IsFault(backend_->TakeDataFault(), DataFault::Kind::kDivisionByZero, 9));
}

}  // namespace
}  // namespace gpuyard::server
