// Every op, through a real server.

#include <cmath>

#include "tests/client/cpp/support.h"

namespace gpuyard::test {
namespace {

// How much of their shapes the inputs state.
enum class Stated : uint8_t { kSizes, kRank, kNothing };

struct OpCase {
  Node node;
  std::vector<double> expected;
  bool sizes_stay_unknown;
  int line;
};

// A use of each op and each option, with the elements that it must give.
class OpCases {
 public:
  explicit OpCases(Stated stated) : stated_(stated) {
    AddSources();
    AddElementwise();
    AddReductions();
    AddProductsAndWindows();
    AddShapes();
  }

  std::vector<OpCase> cases;
  Inputs inputs;

 private:
  using Values = std::initializer_list<double>;

  Node Feed(const Tensor& value) {
    const std::string name = "in" + std::to_string(inputs.size());
    inputs.emplace(name, value);
    if (stated_ == Stated::kNothing) return Input(name, value.dtype());
    return Input(
        name, value.dtype(),
        stated_ == Stated::kSizes ? value.shape() : Shape(value.shape().size(), kUnknownSize));
  }
  Node In(std::initializer_list<float> values, std::initializer_list<int64_t> shape = {}) {
    return Feed(
        Tensor::Of<float>(shape.size() > 0 ? Shape(shape) : Shape{std::ssize(values)}, values));
  }
  // Only the server knows its elements.
  Node List(std::initializer_list<int64_t> values) {
    used_list_ = true;
    return Feed(Tensor::Of<int64_t>({std::ssize(values)}, values));
  }
  void Case(const Node& node, Values expected,
            std::source_location where = std::source_location::current()) {
    cases.push_back(
        {node, expected, std::exchange(used_list_, false), static_cast<int>(where.line())});
  }

  void AddSources() {
    Case(ConstantOfShape({}, true, DType::kBool), {1});
    Case(ConstantOfShape(ShapeOf(v_), 7, DType::kUInt8), {7, 7, 7});
    Case(Range(5, 0, -2), {5, 3, 1});
    Case(Range(0, 0.3, 0.1), {0, 0.1, 0.2});
    Case(Range(3, 0, 1, DType::kFloat64), {});
    Case(Range(1, Gather(List({3}), 0)), {1, 2});
    Case(EyeLike(m_, {.dtype = DType::kInt32, .k = 1}), {0, 1, 0, 0, 0, 1});
    Case(RandomUniform(List({2}), {.low = 5, .high = 5.00001}), {5, 5});
    Case(RandomNormal({1, 2}, {.dtype = DType::kFloat64, .mean = 3, .scale = 1e-7}), {3, 3});
  }

  void AddElementwise() {
    const Node twos = In({2, 2});
    const Node x = In({1, 2, 4}, {3, 1});
    Case(x + twos, {3, 3, 4, 4, 6, 6});
    Case(x - 2, {-1, 0, 2});
    Case(2 * x, {2, 4, 8});
    Case(1 / x, {1, 0.5, 0.25});
    Case(-x, {-1, -2, -4});
    Case(Mod(v_, 2), {0.5, 0, 0.5});
    Case(Mod(v_, 2, {.fmod = true}), {-1.5, 0, 0.5});
    Case(Pow(x, Cast(2, DType::kInt32)), {1, 4, 16});
    Case(Pow(2, x), {2, 4, 16});
    Case(Abs(v_), {1.5, 0, 2.5});
    Case(Sign(v_), {-1, 0, 1});
    Case(Clip(v_, 0), {0, 0, 2.5});
    Case(Clip(v_, {}, 1), {-1.5, 0, 1});
    Case(Sum({v_, v_, 1}), {-2, 1, 6});
    Case(Mean({v_, 1}), {-0.25, 0.5, 1.75});
    Case(Min({v_, 1}), {-1.5, 0, 1});
    Case(Max({1, v_}), {1, 1, 2.5});
    const Node four = In({4});
    Case(Sqrt(four), {2});
    Case(Reciprocal(four), {0.25});
    Case(Exp(four), {std::exp(4)});
    Case(Log(four), {std::log(4)});
    Case(Sin(four), {std::sin(4)});
    Case(Cos(four), {std::cos(4)});
    Case(Tanh(four), {std::tanh(4)});
    Case(Erf(four / 4), {std::erf(1)});
    Case(Sigmoid(four), {1 / (1 + std::exp(-4))});
    Case(Softplus(four), {std::log1p(std::exp(4))});
    Case(Floor(v_), {-2, 0, 2});
    Case(Ceil(v_), {-1, 0, 3});
    Case(Round(v_ + 1), {0, 1, 4});
    Case(Relu(v_), {0, 0, 2.5});
    Case(LeakyRelu(v_, 0.5), {-0.75, 0, 2.5});
    Case(Elu(v_, 2), {2 * std::expm1(-1.5), 0, 2.5});
    Case(Gelu(1), {0.8413447});
    Case(Gelu(1, {.approximate = "tanh"}), {0.841192});
    Case(Equal(x, 2), {0, 1, 0});
    Case(Less(x, 2), {1, 0, 0});
    Case(LessOrEqual(x, 2), {1, 1, 0});
    Case(Greater(x, 2), {0, 0, 1});
    Case(GreaterOrEqual(x, 2), {0, 1, 1});
    const Node truths = Cast(v_, DType::kBool);
    Case(And(truths, true), {1, 0, 1});
    Case(Or(truths, true), {1, 1, 1});
    Case(Xor(truths, true), {0, 1, 0});
    Case(Not(truths), {0, 1, 0});
    Case(IsNaN(Sqrt(v_)), {1, 0, 0});
    Case(IsInf(v_ / 0, {.detect_negative = false}), {0, 0, 1});
    Case(IsInf(v_ / 0, {.detect_positive = false}), {1, 0, 0});
    Case(Where(truths, 7, v_), {7, 0, 7});
    Case(CastLike(Identity(v_), truths), {1, 0, 1});
  }

  void AddReductions() {
    Case(ReduceSum(m_), {21});
    Case(ReduceSum(v_, Shape{}), {-1.5, 0, 2.5});
    Case(ReduceSum(m_, List({-1})), {6, 15});
    Case(ReduceProd(m_, {0}), {4, 10, 18});
    Case(ReduceMean(m_, {1}, {.keep_dims = true}), {2, 5});
    Case(ReduceMax(m_, {}, {.keep_dims = true}), {6});
    Case(ReduceMin(m_, List({0}), {.keep_dims = true}), {1, 2, 3});
    Case(ArgMax(m_), {1, 1, 1});
    Case(ArgMin(In({1, 1, 2}), -1, {.keep_dims = true, .select_last_index = true}), {1});
    const Node pair = In({1, 3}, {1, 2});
    Case(Softmax(Log(pair)), {0.25, 0.75});
    Case(LogSoftmax(pair, 0), {0, 0});
    const Node normal = LayerNormalization(In({1, 3, 2, 6}, {2, 2}), 2, 1, {.epsilon = 0});
    Case(normal, {-1, 3, -1, 3});
    Case(normal.output(1), {2, 4});
    Case(normal.output(1).output(2), {1, 0.5});
    Case(LayerNormalization(m_, 1, {}, {.axis = 0}).output(1), {3.5});
    Case(BatchNormalization(Cast(pair, DType::kFloat16), In({2, 3}), In({1, 0}), In({0, 1}),
                            In({3, 8}), 1),
         {2, 2});
  }

  void AddProductsAndWindows() {
    const Node image = In({1, 2, 3, 4, 5, 6, 7, 8, 9}, {1, 1, 3, 3});
    const Node line = In({1, 2, 3, 4, 5}, {1, 1, 5});
    const Node taps = In({1, 1}, {1, 1, 2});
    Case(MatMul(m_, In({1, 0, 1})), {4, 10});
    Case(Gemm(m_, m_, In({1, 2}), {.alpha = 2, .beta = 3, .trans_b = true}), {31, 70, 67, 160});
    Case(Gemm(m_, In({1, 1}, {2, 1}), {}, {.trans_a = true}), {5, 7, 9});
    Case(Einsum("ij,j", {m_, In({1, 0, 1})}), {4, 10});
    Case(Einsum("...ii->...i", {image}), {1, 5, 9});
    Case(Conv(image, In({1, 1, 1, 1}, {1, 1, 2, 2}), In({1})), {13, 17, 25, 29});
    Case(Conv(line, taps, {}, {.strides = {2}, .dilations = {2}, .pads = {1, 0}}), {2, 6});
    Case(Conv(line, taps, {}, {.strides = {2}, .auto_pad = "SAME_LOWER"}), {1, 5, 9});
    Case(Conv(In({1, 2}, {1, 2, 1}), In({3, 4}, {2, 1, 1}), {}, {.group = 2}), {3, 8});
    Case(MaxPool(image, {.kernel_shape = {2, 2}, .storage_order = 1}).output(1), {4, 7, 5, 8});
    Case(MaxPool(line, {.kernel_shape = {2}, .strides = {2}, .ceil_mode = true}), {2, 4, 5});
    Case(
        AveragePool(
            line, {.kernel_shape = {3}, .strides = {3}, .pads = {1, 0}, .count_include_pad = true}),
        {1, 4});
    Case(GlobalMaxPool(image), {9});
    Case(GlobalAveragePool(line), {3});
  }

  void AddShapes() {
    const Values all = {1, 2, 3, 4, 5, 6};
    const Node deep = In({1, 2, 3, 4, 5, 6}, {1, 2, 3});
    Case(Reshape(m_, {0, -1, 1}), all);
    Case(Reshape(In({}, {2, 0}), {0, 5}, {.allow_zero = true}), {});
    Case(Reshape(In({1}), {}), {1});
    Case(Reshape(m_, List({3, -1})), all);
    Case(Reshape(m_, Constant(Tensor::Of<int64_t>({2}, {-1, 2}))), all);
    Case(Reshape(m_, ShapeOf(deep)), all);
    Case(Flatten(deep, -1), all);
    Case(Squeeze(deep), all);
    Case(Squeeze(deep, List({0})), all);
    Case(Unsqueeze(m_, {0, -1}), all);
    Case(Unsqueeze(m_, List({1})), all);
    Case(Transpose(m_), {1, 4, 2, 5, 3, 6});
    Case(Transpose(deep, {2, 0, 1}), {1, 4, 2, 5, 3, 6});
    Case(Concat({m_, In({7, 8}, {2, 1})}, -1), {1, 2, 3, 7, 4, 5, 6, 8});
    Case(Split(m_, {.num_outputs = 2})[0], {1, 2, 3});
    Case(Split(m_, {.axis = -1, .split = {1, 0, 2}})[2], {2, 3, 5, 6});
    Case(Split(m_, {.axis = 1, .split = Reshape(List({2, 1}), {2})})[1], {3, 6});
    Case(Slice(m_, {.starts = {-1}, .ends = {INT64_MIN}, .axes = {1}, .steps = {-2}}),
         {3, 1, 6, 4});
    Case(Slice(m_, {.starts = {1}, .ends = List({3})}), {4, 5, 6});
    Case(Slice(m_, {List({0}), List({3}), List({1}), List({2})}), {1, 3, 4, 6});
    Case(Gather(m_, -1), {4, 5, 6});
    Case(Gather(m_, Feed(Tensor::Of<int32_t>({1, 2}, {2, 0})), 1), {3, 1, 6, 4});
    Case(Expand(3, Gather(List({2}), 0)), {3, 3});
    Case(Expand(In({1, 2}), {2, 1}), {1, 2, 1, 2});
    Case(Expand(1, ShapeOf(m_, {.end = -1})), {1, 1});
    Case(Pad(v_, {1, -1}, {.constant_value = 1}), {1, -1.5, 0});
    Case(Pad(m_, List({1, 0}), {.mode = "reflect", .axes = {1}}), {2, 1, 2, 3, 5, 4, 5, 6});
    Case(ShapeOf(deep, {.start = -2}), {2, 3});
  }

  Stated stated_;
  bool used_list_ = false;
  const Node m_ = In({1, 2, 3, 4, 5, 6}, {2, 3});
  const Node v_ = In({-1.5, 0, 2.5});
};

void CheckOps(Stated stated) {
  const OpCases ops(stated);
  std::vector<Graph::Output> outputs;
  for (const OpCase& op : ops.cases) {
    outputs.emplace_back(std::to_string(op.line), op.node);
    outputs.emplace_back("wide " + std::to_string(op.line), Cast(op.node, DType::kFloat64));
  }
  const Result result = Must(SharedServer().Connect().Run(Graph(outputs), ops.inputs));
  for (const OpCase& op : ops.cases) {
    const testing::ScopedTrace trace(__FILE__, op.line, "in this case");
    const Tensor& actual = result.outputs.at(std::to_string(op.line));
    const bool exact = stated == Stated::kSizes && !op.sizes_stay_unknown;
    Shape inferred = op.node.shape().value_or(exact ? Shape{kUnknownSize} : actual.shape());
    for (size_t i = 0; !exact && i < std::min(inferred.size(), actual.shape().size()); ++i) {
      if (inferred[i] == kUnknownSize) inferred[i] = actual.shape()[i];
    }
    EXPECT_EQ(TypeText({op.node.dtype(), inferred}), TypeText(actual.type()));

    const auto values = result.outputs.at("wide " + std::to_string(op.line)).values<double>();
    ASSERT_EQ(values.size(), op.expected.size());
    for (size_t i = 0; i < values.size(); ++i) EXPECT_NEAR(values[i], op.expected[i], 2e-5);
  }
}

TEST(Ops, GiveTheInferredTypesAndTheRightValues) { CheckOps(Stated::kSizes); }
TEST(Ops, InferNothingFalseFromUnknownSizes) { CheckOps(Stated::kRank); }
TEST(Ops, InferNothingFalseFromUnknownRanks) { CheckOps(Stated::kNothing); }

void ExpectMistake(const Node& node, std::string_view reason, const std::string& words,
                   std::source_location where = std::source_location::current()) {
  const testing::ScopedTrace trace(__FILE__, where.line(), "in this case");
  EXPECT_EQ(ErrorReason(node.status()), reason);
  EXPECT_THAT(node.status().message(), HasSubstr(words));
  EXPECT_EQ(ErrorField(node.status(), "location"), __FILE__ ":" + std::to_string(where.line()));
}

TEST(Ops, VisibleMistakesNameTheirLine) {
  const Node m = Input("m", DType::kFloat32, Shape{2, 3});
  const Node image = Input("image", DType::kFloat32, Shape{kUnknownSize, 3, 4, 4});
  const Node bytes = Input("bytes", DType::kUInt8, Shape{2});
  const Node list = Input("list", DType::kInt64);
  ExpectMistake(Sqrt(bytes), "DTYPE_MISMATCH", "Sqrt: its dtype must be one of float32");
  ExpectMistake(Where(m, m, m), "DTYPE_MISMATCH", "the condition");
  ExpectMistake(Gather(m, m), "DTYPE_MISMATCH", "indices");
  ExpectMistake(Reshape(m, bytes), "DTYPE_MISMATCH", "shape must be");
  ExpectMistake(RandomNormal({1}, {.dtype = DType::kInt8}), "DTYPE_MISMATCH", "int8");
  ExpectMistake(bytes + 256, "INVALID_TENSOR", "uint8 cannot hold 256");
  ExpectMistake(list * 0.5, "INVALID_TENSOR", "int64 cannot hold 0.5");
  ExpectMistake(Expand(m, {-1, 3}), "INVALID_TENSOR", "Expand");
  ExpectMistake(Reshape(m, Cast(m, DType::kInt64)), "SHAPE_MISMATCH", "short vector");
  ExpectMistake(ReduceSum(m, {2}), "SHAPE_MISMATCH", "axis 2");
  ExpectMistake(Softmax(m, -3), "SHAPE_MISMATCH", "axis -3");
  ExpectMistake(Clip(m, m), "SHAPE_MISMATCH", "scalar");
  ExpectMistake(Gemm(m, m, m, {.trans_b = true}), "SHAPE_MISMATCH", "does not broadcast");
  ExpectMistake(Conv(image, image, m), "SHAPE_MISMATCH", "bias");
  ExpectMistake(MaxPool(image, {.kernel_shape = {5, 5}}), "SHAPE_MISMATCH", "does not fit");
  ExpectMistake(GlobalMaxPool(m), "SHAPE_MISMATCH", "batch");
  ExpectMistake(Concat({m, image}), "SHAPE_MISMATCH", "cannot join");
  ExpectMistake(Split(m, {.split = {1, 1, 1}}).at(2), "SHAPE_MISMATCH", "cannot split");
  ExpectMistake(Split(m, {.split = list}).at(0), "SHAPE_MISMATCH", "length");
  ExpectMistake(Split(m, {}).at(0), "INVALID_GRAPH", "num_outputs");
  ExpectMistake(Einsum("ij->k", {m}), "INVALID_GRAPH", "letter");
  ExpectMistake(Pad(m, {1, 1}, {.mode = "zero"}), "INVALID_GRAPH", "reflect");
  ExpectMistake(Range(0, 1, 0), "INVALID_GRAPH", "delta");
  ExpectMistake(ConstantOfShape({1}, m), "INVALID_GRAPH", "not a node");
  ExpectMistake(m.output(1), "INVALID_GRAPH", "no output 1");
}

TEST(Ops, SettingsOptionsAndOutputsOfEachKindReachTheServer) {
  const Node x = Constant(Tensor::Of<float>({1, 3}, {3, 1, 2}));
  const Node cell = ConstantOfShape({1, 1, 1}, 1);
  const Node bytes = QuantizeLinear(x, 0.5, 10);
  const std::vector<std::pair<Node, std::vector<float>>> cases = {
      {TopK(x, 2).output(1), {0, 2}},
      {TopK(x, ShapeOf(x, {.end = 1}), -1, {.largest = false}), {1}},
      {Resize(x, {.scales = {1, 2}}), {3, 3, 1, 1, 2, 2}},
      {Resize(x, {.scales = Constant(Tensor::Of<float>({2}, {2, 1}))}), {3, 1, 2, 3, 1, 2}},
      {bytes, {16, 12, 14}},
      {DequantizeLinear(bytes, 0.5, 10), {3, 1, 2}},
      {RNN(3 * cell, cell, cell, {.activations = {"Relu"}}).output(1), {3}},
  };
  const Pool pool = SharedServer().Connect();
  for (const auto& [node, values] : cases) {
    const Result result = Must(pool.Run({{"y", node}, {"floats", Cast(node, DType::kFloat32)}}));
    EXPECT_EQ(result.outputs.at("y").dtype(), node.dtype());
    EXPECT_THAT(Floats(result.outputs.at("floats")), testing::ElementsAreArray(values));
  }
}

TEST(Ops, LargeIntegersAreExact) {
  constexpr int64_t kOdd = (int64_t{1} << 53) + 1;
  const Node sum = Range(kOdd, kOdd + 2) + kOdd;
  EXPECT_THAT(
      Must(SharedServer().Connect().Run({{"sum", sum}})).outputs.at("sum").values<int64_t>(),
      ElementsAre(2 * kOdd, 2 * kOdd + 1));
}

TEST(Ops, OutputsOfOneOpCanBeReturnedTwiceKeptAndColocatedWith) {
  const std::vector<Node> parts = [] {
    const DeviceScope on("/gpu:1");
    return Split(Input("x", DType::kFloat32), {.num_outputs = 3});
  }();
  const ColocateWith beside(parts[2]);
  const Graph graph = {{"b", parts[1]}, {"again", parts[1].output(1)}, {"sum", Sum(parts)}};
  const Result result = Must(SharedServer().Connect().Run(
      graph, {{"x", Tensor::Of<float>({3}, {1, 2, 3})}}, {.keep = {{"again"}}}));
  EXPECT_THAT(Floats(result.outputs.at("b")), ElementsAre(2));
  EXPECT_THAT(Floats(Must(result.kept.at("again").Download())), ElementsAre(2));
  EXPECT_THAT(Floats(result.outputs.at("sum")), ElementsAre(6));
  EXPECT_EQ(DeviceOf(result, "sum"), "/device:GPU:1");
}

TEST(Ops, ASmallInputDecidesAShapeInAStreamAndInAPlan) {
  const Inputs inputs = {{"x", Filled({1 << 20}, 1)},
                         {"sizes", Tensor::Of<int64_t>({2}, {-1, 256})}};
  const Graph graph = {
      {"out", ReduceSum(Reshape(Input("x", DType::kFloat32), Input("sizes", DType::kInt64)), {0})}};
  const Pool pool = SharedServer().Connect({.shared_memory = false});
  EXPECT_EQ(Must(pool.Run(graph, inputs)).outputs.at("out").shape(), Shape{256});
  EXPECT_EQ(Must(pool.Plan(graph, inputs)).outputs.at("out").shape, Shape{256});
}

}  // namespace
}  // namespace gpuyard::test
