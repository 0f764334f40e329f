// How many kernels rows, attention, epilogues and layouts leave. tests/ops/test_fusion.py checks
// the values that they give.

#include <gtest/gtest.h>

#include "tests/server/graphs.h"

namespace gpuyard::server {
namespace {

// Writes layers as PyTorch's exporters do.
class Network {
 public:
  using Name = std::string;

  explicit Network(DType dtype) : dtype_(dtype) { graph.from_model = true; }

  Name Tensor(Shape shape) { return graph.Input({dtype_, std::move(shape)}); }
  Name Op(std::string op, std::vector<Name> inputs, AttributeMap attributes = {}) {
    return graph.Add(std::move(op), std::move(inputs), "", std::move(attributes));
  }
  Name Scalar(double value) {
    return Op("Constant", {}, {{"value", {value}}, {"dtype", {std::string(DTypeName(dtype_))}}});
  }
  Name Reshape(const Name& x, const Shape& shape) {
    return Op("Reshape", {x}, {{"shape", List(shape)}});
  }
  Name Transpose(const Name& x, const Shape& order) {
    return Op("Transpose", {x}, {{"perm", List(order)}});
  }
  Name Mean(const Name& x, const Shape& axes) {
    return Op("ReduceMean", {x}, {{"axes", List(axes)}});
  }
  Name Linear(const Name& x, int64_t from, int64_t to) {
    return Op("Add", {Op("MatMul", {x, Tensor({from, to})}), Tensor({to})});
  }
  Name Norm(const Name& x, int64_t width) {
    return Op("LayerNormalization", {x, Tensor({width}), Tensor({width})});
  }
  Name Conv(const Name& x, int64_t from, int64_t to, int64_t taps, int64_t groups = 1) {
    return Op("Conv", {x, Tensor({to, from / groups, taps, taps}), Tensor({to})},
              {{"pads", List(Shape(4, taps / 2))}, {"group", {static_cast<double>(groups)}}});
  }

  // Of x[2, 16, 96], with 6 query heads. Gives the weights and the result.
  std::pair<Name, Name> Attention(const Name& x, const Name& mask, int64_t shared_heads = 6) {
    const auto heads = [&](int64_t count) {
      Name split = Transpose(Reshape(Linear(x, 96, 16 * count), {2, 16, count, 16}), {0, 2, 1, 3});
      if (count == 6) return split;
      const Name repeated = Op("Expand", {Reshape(split, {2, count, 1, 16, 16})},
                               {{"shape", List({2, count, 6 / count, 16, 16})}});
      return Reshape(repeated, {2, 6, 16, 16});
    };
    const Name q = Op("Mul", {heads(6), Scalar(0.5)});
    const Name turned = Transpose(Reshape(heads(shared_heads), {12, 16, 16}), {0, 2, 1});
    const Name k = Op("Mul", {Reshape(turned, {2, 6, 16, 16}), Scalar(0.5)});
    const Name weights = Op("Softmax", {Op("Add", {Op("MatMul", {q, k}), mask})});
    const Name safe = Op("Where", {Op("IsNaN", {weights}), Scalar(0), weights});
    const Name mixed = Op("MatMul", {safe, heads(shared_heads)});
    return {weights, Reshape(Transpose(mixed, {0, 2, 1, 3}), {2, 16, 96})};
  }

  TestGraph graph;

 private:
  DType dtype_;
};

class Fusions : public testing::TestWithParam<DType> {
 protected:
  // Every node must be accounted for, and no temporary may be wider than the network's dtype.
  std::shared_ptr<const Program> Build(std::vector<std::string> outputs) {
    auto program = net.graph.Build(std::move(outputs));
    for (const Task& task : program->tasks) EXPECT_EQ(task.type.dtype, GetParam());
    for (size_t node = 0; node < program->fates.size(); ++node) {
      const Node& it = program->graph->nodes[node];
      EXPECT_TRUE(program->fates[node].task != kNone || it.op->name == "Constant") << it.name;
    }
    return program;
  }

  Network net{GetParam()};
};

INSTANTIATE_TEST_SUITE_P(EachDType, Fusions, testing::Values(DType::kFloat32, DType::kFloat16));

TEST_P(Fusions, ANormalizationReadsAndWritesOnce) {
  const std::string x = net.Tensor({64, 8, 32});
  const auto rescaled = [&](const std::string& y, const Shape& axes) {
    const std::string power = net.Mean(net.Op("Pow", {y, net.Scalar(2)}), axes);
    return net.Op("Div", {y, net.Op("Sqrt", {net.Op("Add", {power, net.Scalar(1e-3)})})});
  };
  const std::string groups = net.Reshape(net.Tensor({64, 8, 32}), {64, 2, 128});
  const std::string grouped = rescaled(net.Op("Sub", {groups, net.Mean(groups, {2})}), {2});
  const auto program =
      Build({net.Op("Softmax", {x}), net.Op("LogSoftmax", {net.Tensor({64, 8, 32})}),
             net.Op("Gelu", {net.Norm(net.Op("Neg", {x}), 32)}), rescaled(x, {1, 2}),
             net.Op("Mul", {net.Reshape(grouped, {64, 8, 32}), net.Tensor({8, 1})})});
  EXPECT_EQ(KernelCount(*program), 5);
  EXPECT_EQ(KernelsOf<RowKernel>(*program).size(), 5U);
  for (const int32_t output : program->outputs) {
    EXPECT_LT(program->tasks[output].traffic_bytes, 2.01 * program->tasks[output].bytes);
  }
}

TEST_P(Fusions, RowsThatAreReadTransposedAreStoredFirst) {
  const auto program = Build({net.Transpose(net.Op("Softmax", {net.Tensor({64, 48})}), {1, 0})});
  EXPECT_EQ(KernelCount(*program), 2);
}

TEST_P(Fusions, ABertLayerIsTenKernels) {
  std::string x = net.Tensor({2, 16, 96});
  const std::string mask = net.Tensor({2, 1, 1, 16});
  for (int layer = 0; layer < 3; ++layer) {
    x = net.Norm(net.Op("Add", {net.Linear(net.Attention(x, mask).second, 96, 96), x}), 96);
    const std::string wide = net.Op("Gelu", {net.Linear(x, 96, 384)});
    x = net.Norm(net.Op("Add", {net.Linear(wide, 384, 96), x}), 96);
  }
  const auto program = Build({x});
  EXPECT_EQ(KernelCount(*program), 30);
  const AttentionKernel attention = KernelsOf<AttentionKernel>(*program).at(2);
  EXPECT_TRUE(attention.zero_for_nan && attention.mask.has_value());
  EXPECT_EQ(attention.scale, 0.25);
  for (const MatMulKernel& product : KernelsOf<MatMulKernel>(*program)) EXPECT_EQ(product.m, 32);
}

TEST_P(Fusions, HeadsThatShareKeysReadThemInPlace) {
  const auto program =
      Build({net.Attention(net.Tensor({2, 16, 96}), net.Tensor({16, 16}), 2).second});
  EXPECT_EQ(KernelCount(*program), 4);
  EXPECT_EQ(KernelsOf<AttentionKernel>(*program).at(0).batch, (Shape{2, 2, 3}));
}

TEST_P(Fusions, WeightsThatAreAnOutputAreWritten) {
  const auto [weights, y] = net.Attention(net.Tensor({2, 16, 96}), net.Tensor({16, 16}));
  EXPECT_TRUE(KernelsOf<AttentionKernel>(*net.graph.Build({weights, y})).empty());
}

TEST_P(Fusions, AResidualBlockIsItsConvolutions) {
  std::string x = net.Op("Relu", {net.Conv(net.Tensor({2, 3, 12, 12}), 3, 16, 3)});
  x = net.Op("MaxPool", {x}, {{"kernel_shape", List({2, 2})}});
  const std::string inner = net.Conv(net.Op("Relu", {net.Conv(x, 16, 8, 1)}), 8, 32, 1);
  x = net.Op("Relu", {net.Op("Add", {inner, net.Conv(x, 16, 32, 1)})});
  x = net.Op("Relu", {net.Op("Add", {net.Conv(x, 32, 32, 1), x})});
  const auto program = Build({net.Op("Flatten", {net.Op("GlobalAveragePool", {x})})});
  const std::vector<ConvKernel> convs = KernelsOf<ConvKernel>(*program);
  ASSERT_EQ(convs.size(), 5U);
  EXPECT_TRUE(convs[3].channels_last && convs[3].epilogue == (Epilogue{true, true}));
  EXPECT_EQ(KernelsOf<PoolKernel>(*program).at(0).channels, 16);
  // The input's transpose, that of the one wide filter, and the mean.
  EXPECT_EQ(KernelsOf<MapKernel>(*program).size(), 3U);
}

TEST_P(Fusions, AResultThatIsReadTwiceTakesNoEpilogue) {
  const std::string y = net.Linear(net.Tensor({8, 8}), 8, 8);
  const auto program = Build({y, net.Op("Relu", {y})});
  EXPECT_EQ(KernelsOf<MatMulKernel>(*program).at(0).epilogue, Epilogue());
}

TEST(Layout, ItCarriesFromOneConvolutionToTheNext) {
  Network net(DType::kFloat32);
  const std::string first =
      net.Conv(net.Transpose(net.Tensor({2, 6, 6, 3}), {0, 3, 1, 2}), 3, 8, 1);
  std::string x = net.Op("Mul", {first, net.Op("Sigmoid", {net.Mean(first, {2, 3})})});
  x = net.Op("Concat", {x, first}, {{"axis", {1.0}}});
  x = net.Op("Pad", {x}, {{"pads", List({0, 0, 1, 0, 0, 0, 1, 0})}, {"mode", {"edge"}}});
  x = net.Transpose(net.Linear(net.Norm(net.Transpose(x, {0, 2, 3, 1}), 16), 16, 16), {0, 3, 1, 2});
  x = net.Op("Expand", {net.Reshape(x, {2, 16, 8, 1, 6, 1})}, {{"shape", List({2, 1, 2})}});
  x = net.Conv(net.Reshape(x, {2, 16, 16, 12}), 16, 4, 1);
  const auto program = net.graph.Build({net.Transpose(x, {0, 2, 3, 1})});
  EXPECT_EQ(KernelsOf<RowKernel>(*program).size(), 1U);
  for (const MapKernel& map : KernelsOf<MapKernel>(*program)) {
    for (const MapInput& input : map.inputs) EXPECT_LE(input.strides.back(), 1);
  }
}

TEST(Rows, AFewLongRowsGoToReductionsThatDivideThem) {
  TestGraph graph;
  const auto program = graph.Build({graph.Add("Softmax", {graph.Input(Floats({2, 1 << 20}))})});
  EXPECT_TRUE(KernelsOf<RowKernel>(*program).empty());
}

TEST(Weights, AQueueDoesNotMoveThemOffTheirGpu) {
  for (const bool from_model : {false, true}) {
    TestGraph graph;
    const std::string x = graph.Input(Matrix(300));
    graph.from_model = from_model;
    const auto program = graph.Build({graph.Add("MatMul", {x, graph.Input(Matrix(300))})});
    PlanOptions options = PlainOptions(*program);
    options.feed_devices[1] = 0;
    const Plan plan = Must(MakePlan(program, options, MachineWith(2), {{1, 0, 0}}));
    EXPECT_EQ(plan.report.placement.back().device, from_model ? 0 : 1);
  }
}

TEST(Weights, AProductThatReadsThemIsNotSplitForSpeed) {
  for (const bool from_model : {false, true}) {
    TestGraph graph;
    const std::string x = graph.Input(Matrix(10000));
    graph.from_model = from_model;
    const auto program = graph.Build({graph.Add("MatMul", {x, graph.Input(Matrix(10000))})});
    const Plan plan = Must(PlanOn(MachineWith(2), program));
    EXPECT_EQ(plan.report.placement.back().rule == "split", !from_model);
  }
}

TEST(Pins, NoRowAttentionOrEpilogueCrossesOne) {
  TestGraph graph;
  const std::string x = graph.Input(Matrix(64));
  const std::string weights =
      graph.Add("Softmax", {graph.Add("MatMul", {x, x}, "/gpu:0")}, "/gpu:1");
  const std::string y = graph.Add("Relu", {graph.Add("MatMul", {weights, x}, "/gpu:1")}, "/gpu:0");
  const auto program = graph.Build({graph.Add("Sub", {y, graph.Add("ReduceMax", {y}, "/gpu:1")})});
  EXPECT_EQ(KernelCount(*program), 6);
}

}  // namespace
}  // namespace gpuyard::server
