// What becomes of a graph's nodes. tests/ops/ checks the values that they give.

#include <gtest/gtest.h>

#include "tests/server/graphs.h"

namespace gpuyard::server {
namespace {

TEST(Program, EqualKernelsAreSharedUnlessTheyMustNameTheirNode) {
  for (const DType dtype : {DType::kFloat32, DType::kInt32}) {
    TestGraph graph;
    const auto quotient = [&] {
      return graph.Add("Div", {graph.Input({dtype, {8}}), graph.Input({dtype, {8}})});
    };
    const auto program = graph.Build({quotient(), quotient()});
    const auto kernel = [&](int output) {
      return program->tasks[program->outputs[output]].kernel.get();
    };
    EXPECT_EQ(kernel(0) == kernel(1), dtype == DType::kFloat32);
  }
}

TEST(Fusion, AChainWithAReductionIsOnePassThatStoresNothing) {
  TestGraph graph;
  const std::string range =
      graph.Add("Range", {}, "", {{"start", {0.0}}, {"limit", {1e8}}, {"delta", {1.0}}});
  const std::string x = graph.Add("Cast", {range}, "", {{"to", {"float32"}}});
  const std::string scale = graph.Add("Constant", {}, "", {{"value", {1.5}}});
  const std::string gate = graph.Add("Gelu", {graph.Add("Mul", {x, scale})});
  const auto program = graph.Build({graph.Add("ReduceSum", {graph.Add("Mul", {gate, x})})});
  ASSERT_EQ(program->tasks.size(), 1U);
  const Plan plan = Must(PlanOn(MachineWith(1), program));
  EXPECT_EQ(plan.memory[1].bytes, kBufferAlignment);
  for (size_t node = 0; node < 6; ++node) {
    EXPECT_EQ(plan.report.placement[node].device, 0);
    EXPECT_EQ(plan.report.placement[node].rule, "fused");
    EXPECT_EQ(plan.report.placement[node].part_of, 6);
  }
}

TEST(Fusion, NothingFusesOrMergesAcrossPins) {
  for (const auto& [second, kernels] : {std::pair("cuda:0", 1), {"/gpu:1", 2}, {"", 2}}) {
    TestGraph graph;
    const std::string x = graph.Input(Matrix(100));
    const std::string sum = graph.Add(
        "Add", {graph.Add("Exp", {x}, "/gpu:0"), graph.Add("Exp", {x}, second)}, "/gpu:0");
    EXPECT_EQ(KernelCount(*graph.Build({sum})), kernels) << second;
  }
}

TEST(Fusion, DuplicatesMergeButUnseededDrawsDoNot) {
  TestGraph graph;
  const std::string x = graph.Input(Matrix(100));
  const AttributeMap shape = {{"shape", List({5})}};
  const auto program = graph.Build({graph.Add("MatMul", {x, x}), graph.Add("MatMul", {x, x}),
                                    graph.Add("RandomUniform", {}, "", shape),
                                    graph.Add("RandomUniform", {}, "", shape)});
  EXPECT_EQ(KernelsOf<MatMulKernel>(*program).size(), 1U);
  EXPECT_EQ(KernelsOf<RandomUniformKernel>(*program).size(), 2U);
  EXPECT_EQ(std::ranges::count(program->fates, Fate::Kind::kMerged, &Fate::kind), 1);
}

TEST(Fusion, ASmallOperandIsNotComputedForEachElementOfALargeOne) {
  TestGraph graph;
  const std::string large = graph.Input(Matrix(1000));
  const std::string small = graph.Add("Exp", {graph.Input(Floats({1000}))});
  EXPECT_EQ(KernelCount(*graph.Build({graph.Add("Mul", {large, small})})), 2);
}

TEST(Fusion, KernelsStayWithinTheirLimits) {
  TestGraph graph;
  std::vector<std::string> terms(100);
  for (std::string& term : terms) term = graph.Add("Gelu", {graph.Input(Floats({9}))});
  std::string last = graph.Add("Sum", terms);
  for (int i = 0; i < 500; ++i) {
    last = graph.Add("Add", {last, graph.Add("Constant", {}, "", {{"value", {1.0 * i}}})});
  }
  const std::vector<MapKernel> kernels = KernelsOf<MapKernel>(*graph.Build({last}));
  EXPECT_LT(kernels.size(), 120U);
  for (const MapKernel& kernel : kernels) {
    EXPECT_LE(kernel.inputs.size(), MapKernel::kMaxInputs);
    EXPECT_LE(kernel.program.size(), MapKernel::kMaxInstructions);
  }
}

TEST(Fusion, TransposesAndABiasFoldIntoTheProduct) {
  TestGraph graph;
  const std::string a = graph.Add("Transpose", {graph.Input(Floats({30, 20}))});
  const std::string b = graph.Input(Floats({30, 40}));
  const std::string product = graph.Add("Transpose", {graph.Add("MatMul", {a, b})});
  const auto program = graph.Build({graph.Add("Add", {graph.Input(Floats({20})), product})});
  ASSERT_EQ(KernelCount(*program), 1);
  const MatMulKernel kernel = KernelsOf<MatMulKernel>(*program).at(0);
  EXPECT_EQ((Shape{kernel.m, kernel.n, kernel.k}), (Shape{40, 20, 30}));
  EXPECT_TRUE(kernel.a.transposed && !kernel.b.transposed && kernel.has_bias);
  for (const Fate& fate : program->fates) EXPECT_NE(fate.task, kNone);
}

TEST(Fusion, ReshapesCopyNothingAndMapsWorkInPlace) {
  TestGraph graph;
  const std::string x = graph.Add("Exp", {graph.Input(Matrix(1024))});
  const std::string flat = graph.Add("Reshape", {x}, "", {{"shape", List({4, -1})}});
  const auto program = graph.Build(
      {graph.Add("Unsqueeze", {graph.Add("Softmax", {flat})}, "", {{"axes", List({0})}})});
  const Plan plan = Must(PlanOn(MachineWith(0), program));
  EXPECT_LE(plan.memory[kHostMemory].bytes, (4 << 20) + 2 * kBufferAlignment);
}

TEST(Fusion, AMapThatTransposesDoesNotWorkInPlace) {
  TestGraph graph;
  const std::string x = graph.Input(Matrix(1024));
  const auto program = graph.Build({graph.Add("Add", {x, graph.Add("Transpose", {x})})});
  EXPECT_EQ(Must(PlanOn(MachineWith(0), program)).memory[kHostMemory].bytes, 8 << 20);
}

TEST(Fusion, ANodesSmallFirstTaskFollowsItsLargeInput) {
  TestGraph graph;
  const std::string x = graph.Add("Exp", {graph.Input(Floats({8, 64, 10000}))}, "/gpu:1");
  const std::string each = graph.Input(Floats({64}));
  const auto program = graph.Build({graph.Add("BatchNormalization", {x, each, each, each, each})});
  EXPECT_EQ(Must(PlanOn(MachineWith(2), program)).report.placement.back().device, 1);
}

TEST(Folding, ShapeArithmeticRunsNoKernel) {
  TestGraph graph;
  const std::string x = graph.Input(Floats({6, 4}));
  const std::string count = graph.Add("ReduceProd", {graph.Add("Shape", {x})});
  const auto program = graph.Build({graph.Add("Reshape", {x, count})});
  EXPECT_EQ(KernelCount(*program), 0);
  EXPECT_EQ(program->tasks.back().type.shape, Shape{24});
  EXPECT_EQ(Must(PlanOn(MachineWith(1), program)).report.placement[2].rule, "folded");
}

TEST(Folding, AProductOfConstantsStillRuns) {
  TestGraph graph;
  const std::string one =
      graph.Add("Constant", {}, "/gpu:0", {{"value", List({1})}, {"shape", List({1, 1})}});
  EXPECT_EQ(
      KernelsOf<MatMulKernel>(*graph.Build({graph.Add("MatMul", {one, one}, "/gpu:0")})).size(),
      1U);
}

TEST(FastPrecision, TenProductsOfAPowerBecomeFive) {
  for (const bool fast : {false, true}) {
    TestGraph graph;
    const auto program = graph.Build({graph.Power(graph.Input(Matrix(500)))}, fast);
    const std::vector<MatMulKernel> products = KernelsOf<MatMulKernel>(*program);
    EXPECT_EQ(products.size(), fast ? 5U : 10U);
    EXPECT_EQ(products[0].allow_tf32, fast);
    const Plan plan = Must(PlanOn(MachineWith(1), program));
    EXPECT_EQ(plan.report.shortcuts.size(), fast ? 1U : 0U);
    for (const Report::Placement& placement : plan.report.placement) EXPECT_EQ(placement.device, 0);
  }
}

TEST(FastPrecision, AChainThatEndsInAVectorMakesNoMatrix) {
  TestGraph graph;
  const std::string power = graph.Power(graph.Input(Matrix(500)));
  const auto program =
      graph.Build({graph.Add("MatMul", {power, graph.Input(Floats({500}))})}, true);
  for (const MatMulKernel& product : KernelsOf<MatMulKernel>(*program)) EXPECT_EQ(product.n, 1);
}

TEST(FastPrecision, AProductThatIsNeededElsewhereStays) {
  TestGraph graph;
  const std::string x = graph.Input(Matrix(500));
  const std::string square = graph.Add("MatMul", {x, x});
  const std::string last = graph.Add("MatMul", {square, graph.Input(Floats({500}))});
  EXPECT_TRUE(graph.Build({square, last}, true)->reordered.empty());
}

}  // namespace
}  // namespace gpuyard::server
