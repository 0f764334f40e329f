// Building graphs, in code and from files.

#include <cmath>
#include <latch>
#include <thread>

#include "tests/client/cpp/support.h"

namespace gpuyard::test {
namespace {

std::string Line(int line) { return std::string(__FILE__) + ":" + std::to_string(line); }

Node Matrix(const std::string& name = "") { return Constant(Filled({2, 3}, 1), name); }

Result RunGraph(const Graph& graph, const Inputs& inputs = {}) {
  return Must(SharedServer().Connect().Run(graph, inputs));
}

TEST(Building, InfersShapesThroughUnknownSizes) {
  const Node x = Input("x", DType::kFloat64, Shape{5, kUnknownSize, 3});
  const Node y = MatMul(x, Constant(Tensor::Of<double>({3}, {1, 2, 3}))) * 2;
  EXPECT_EQ(y.shape(), (Shape{5, kUnknownSize}));
  EXPECT_EQ(y.dtype(), DType::kFloat64);
  EXPECT_EQ((y + Input("any", DType::kFloat64)).shape(), std::nullopt);
}

TEST(Building, ArithmeticAndRearrangingAgreeWithTheServer) {
  constexpr int64_t kStart = std::numeric_limits<int64_t>::min();
  const Node x = Input("x", DType::kFloat32, Shape{kUnknownSize, 3});
  const Node reversed = Slice(x, {.starts = {-1}, .ends = {kStart}, .axes = {1}, .steps = {-2}});
  EXPECT_EQ(reversed.shape(), (Shape{kUnknownSize, 2}));
  const Node y = Squeeze(Unsqueeze(Reshape(-(reversed - 1) / 2, {-1}), {0, 2}), {-1});
  EXPECT_EQ(y.shape(), (Shape{1, kUnknownSize}));
  EXPECT_EQ(Squeeze(y).shape(), std::nullopt);
  const Result result =
      RunGraph({{"y", y}}, {{"x", Tensor::Of<float>({2, 3}, {1, 2, 3, 4, 5, 6})}});
  EXPECT_EQ(result.outputs.at("y").shape(), (Shape{1, 4}));
  EXPECT_THAT(Floats(result.outputs.at("y")), ElementsAre(-1, 0, -2.5, -1.5));
  EXPECT_EQ(ErrorReason(Reshape(Matrix(), {4, -1}).status()), "SHAPE_MISMATCH");
}

TEST(Building, AMistakeNamesItsLineAndReachesTheCaller) {
  const Node product = MatMul(Matrix(), Matrix(), "product");
  const std::string line = Line(__LINE__ - 1);
  EXPECT_EQ(ErrorReason(product.status()), "SHAPE_MISMATCH");
  EXPECT_EQ(ErrorField(product.status(), "node"), "product");
  EXPECT_EQ(ErrorField(product.status(), "location"), line);
  EXPECT_THAT(product.status().message(), HasSubstr(line));

  const Graph graph = {{"out", Identity(product + 1)}};
  const Pool pool = SharedServer().Connect();
  EXPECT_EQ(pool.Run(graph).status(), product.status());
  EXPECT_EQ(pool.Plan(graph).status(), product.status());
  EXPECT_EQ(pool.Prepare(graph).status(), product.status());
}

TEST(Building, OperatorsKnowTheirLine) {
  const Node sum = Matrix() + Input("x", DType::kFloat64);
  EXPECT_EQ(ErrorField(sum.status(), "location"), Line(__LINE__ - 1));
  EXPECT_EQ(ErrorReason(sum.status()), "DTYPE_MISMATCH");
}

TEST(Building, RefusesBadArguments) {
  EXPECT_EQ(ErrorReason(Sum({}).status()), "INVALID_GRAPH");
  EXPECT_EQ(ErrorReason(Input("", DType::kBool).status()), "INVALID_GRAPH");
  EXPECT_EQ(ErrorReason(Matrix("a\nb").status()), "INVALID_GRAPH");
  EXPECT_EQ(ErrorReason(Matrix("\xFF").status()), "INVALID_GRAPH");
  EXPECT_EQ(ErrorReason(Input("x", DType::kBool, Shape{-2}).status()), "INVALID_TENSOR");
  EXPECT_EQ(ErrorReason(RandomUniform({1LL << 40, 1LL << 40}).status()), "LIMIT_EXCEEDED");
  EXPECT_THAT(Graph({{"a", Matrix()}, {"a", Matrix()}}).status().message(),
              HasSubstr("two outputs"));
  const Graph twins = {{"a", Input("x", DType::kFloat32) + Input("x", DType::kFloat32)}};
  EXPECT_EQ(ErrorField(twins.status(), "node"), "x");
  const DeviceScope on("/gpu:one");
  EXPECT_EQ(ErrorReason(Matrix().status()), "INVALID_DEVICE");
}

TEST(Building, TheServersErrorsNameTheLineToo) {
  const Node x = Input("x", DType::kFloat32);
  const Node square = MatMul(x, x);
  const std::string line = Line(__LINE__ - 1);
  const absl::Status error =
      SharedServer().Connect().Run({{"out", square + 1}}, {{"x", Filled({2, 3}, 1)}}).status();
  EXPECT_EQ(ErrorReason(error), "SHAPE_MISMATCH");
  EXPECT_EQ(ErrorField(error, "node"), "MatMul");
  EXPECT_EQ(ErrorField(error, "location"), line);
}

TEST(Building, NumbersTakeTheDTypeOfTheTensor) {
  const Node x = Constant(Tensor::Of<double>({2}, {1, -2}));
  const Result result = RunGraph({{"a", 0.1 * x + 1}, {"b", x * HUGE_VAL}});
  EXPECT_THAT(result.outputs.at("a").values<double>(), ElementsAre(0.1 + 1, 0.1 * -2 + 1));
  EXPECT_THAT(result.outputs.at("b").values<double>(), ElementsAre(HUGE_VAL, -HUGE_VAL));
}

TEST(Building, AConstantIsACopy) {
  Tensor tensor = Filled({1}, 1);
  const Node before = Constant(tensor);
  tensor.mutable_values<float>()[0] = 2;
  EXPECT_THAT(Floats(RunGraph({{"a", before}}).outputs.at("a")), ElementsAre(1));
}

TEST(Building, SeedsAreExact) {
  const auto draw = [](int64_t seed) {
    return Floats(
        RunGraph({{"r", RandomUniform({8}, {.low = 2, .high = 3, .seed = seed})}}).outputs.at("r"));
  };
  constexpr int64_t kSeed = int64_t{1} << 53;
  EXPECT_EQ(draw(kSeed), draw(kSeed));
  EXPECT_NE(draw(kSeed), draw(kSeed + 1));
  EXPECT_THAT(draw(1), testing::Each(testing::AllOf(testing::Ge(2), testing::Lt(3))));
}

TEST(Building, OutputsMayHaveAnyName) {
  const Node x = Input("x", DType::kFloat32);
  const Node twice = Mul(x, 2, "x");
  const Result result = RunGraph(
      {{"x", twice}, {"again", twice}, {"input", x}, {"x:0", x + 3}, {"", x + 4}, {"\n", x + 5}},
      {{"x", Filled({}, 1)}});
  std::map<std::string, float> values;
  for (const auto& [name, tensor] : result.outputs) values[name] = Floats(tensor)[0];
  EXPECT_EQ(values, (std::map<std::string, float>{
                        {"x", 2}, {"again", 2}, {"input", 1}, {"x:0", 4}, {"", 5}, {"\n", 6}}));
}

TEST(Building, VeryDeepGraphsNeedNoStack) {
  Node chain = Input("x", DType::kFloat32, Shape{});
  for (int i = 0; i < 50'000; ++i) chain = Sum({chain, chain});
  for (int i = 0; i < 50'000; ++i) {
    const ColocateWith beside(chain);
    chain = RandomUniform({});
  }
  EXPECT_EQ(Graph({{"out", chain}}).status(), absl::OkStatus());
}

TEST(Building, ADeepGraphRuns) {
  const Node one = Constant(Filled({}, 1));
  Node count = one;
  for (int i = 1; i < 5000; ++i) count = count + one;
  EXPECT_THAT(Floats(RunGraph({{"count", count}}).outputs.at("count")), ElementsAre(5000));
}

TEST(Scopes, NestAndRestore) {
  std::vector<Graph::Output> outputs;
  {
    const DeviceScope outer("/gpu:1");
    {
      const DeviceScope inner("cpu:0");
      outputs.emplace_back("inner", Matrix());
      const DeviceScope none("");
      outputs.emplace_back("cleared", Matrix());
    }
    outputs.emplace_back("outer", Matrix());
  }
  outputs.emplace_back("outside", Matrix());
  const Result result = RunGraph(Graph(outputs));
  EXPECT_EQ(DeviceOf(result, "inner"), "/device:CPU:0");
  EXPECT_EQ(DeviceOf(result, "outer"), "/device:GPU:1");
  for (const Placement& entry : result.placement) {
    EXPECT_EQ(entry.rule == "pinned", entry.node == "inner" || entry.node == "outer") << entry.node;
  }
}

TEST(Scopes, BelongToOneThread) {
  const DeviceScope here("/gpu:1");
  std::optional<Node> unscoped;
  std::latch opened(1);
  std::latch used(1);
  const std::jthread other([&] {
    unscoped = Matrix();
    const DeviceScope there("/gpu:0");
    opened.count_down();
    used.wait();
  });
  opened.wait();
  const Node mine = Matrix();
  used.count_down();
  const Result result = RunGraph({{"unscoped", *unscoped}, {"mine", mine}});
  EXPECT_NE(result.placement[0].rule, "pinned");
  EXPECT_EQ(DeviceOf(result, "mine"), "/device:GPU:1");
}

TEST(Scopes, ColocationBeatsAnOuterDevice) {
  const DeviceScope first("/gpu:1");
  const Node anchor = Constant(Filled({512, 512}, 1));
  const DeviceScope second("/gpu:0");
  const ColocateWith beside(anchor);
  EXPECT_EQ(DeviceOf(RunGraph({{"out", Matrix() + 1}}), "out"), "/device:GPU:1");
}

constexpr std::string_view kGraphText = R"({"nodes": [
  {"name": "x", "op": "Input", "attributes": {"dtype": "float32", "shape": [null]}},
  {"name": "y", "op": "Add", "inputs": ["x", "x"], "device": "/gpu:1", "colocate_with": ["x"]}],
 "outputs": ["y"]})";

TEST(GraphFiles, RunFromTextAndFromAFile) {
  const TempFolder folder;
  for (const Graph& graph : {Must(Graph::FromJson(kGraphText)),
                             Must(Graph::FromFile(folder.Write("g.json", kGraphText)))}) {
    EXPECT_THAT(graph.output_names(), ElementsAre("y"));
    EXPECT_THAT(Floats(RunGraph(graph, {{"x", Filled({2}, 4)}}).outputs.at("y")),
                ElementsAre(8, 8));
  }
}

// The bytes are those of the floats 1.5 and -2.
TEST(GraphFiles, TakeEveryFormOfProtobufsJson) {
  for (const std::string value : {R"({"dtype": "float32", "shape": [2], "data": "AADAPwAAAMA="})",
                                  R"({"dtype": "float32", "shape": ["2"], "data": "AADAPwAAAMA"})",
                                  R"({"data": "AADAPwAAAMA=", "streamed": null, "shape": 2.0,
                                      "dtype": "float32"})"}) {
    const Graph graph = Must(Graph::FromJson(R"({"outputs": "y", "nodes": [
      {"name": "x", "op": "Constant", "device": null, "value": )" +
                                             value + R"(},
      {"name": "y", "op": "Clip", "inputs": ["x", null, "x"], "colocateWith": ["x"]}]})"));
    EXPECT_THAT(Floats(RunGraph(graph).outputs.at("y")), ElementsAre(1.5, -2));
  }
}

TEST(GraphFiles, KeepTheSignOfZero) {
  const Graph graph = Must(Graph::FromJson(R"({"outputs": ["x"], "nodes": [
    {"name": "x", "op": "Constant", "attributes": {"value": [-0, 0, -0.0]}}]})"));
  const std::vector<float> zeros = Floats(RunGraph(graph).outputs.at("x"));
  EXPECT_TRUE(std::signbit(zeros[0]) && !std::signbit(zeros[1]) && std::signbit(zeros[2]));
}

TEST(GraphFiles, CountLinesAcrossTheirPieces) {
  const TempFolder folder;
  const auto path = folder.Write("g.json", std::string(200'000, '\n') + R"({"nodes": 1})");
  EXPECT_EQ(ErrorField(Graph::FromFile(path).status(), "location"), path.string() + ":200001");
}

TEST(GraphFiles, EveryTruncationNamesItsLastLine) {
  for (size_t size = 1; size < kGraphText.size(); ++size) {
    const std::string_view text = kGraphText.substr(0, size);
    const absl::Status error = Graph::FromJson(text).status();
    EXPECT_THAT(error.message(), HasSubstr("truncated")) << text;
    EXPECT_EQ(ErrorField(error, "location"),
              "<json>:" + std::to_string(1 + std::ranges::count(text.substr(0, size - 1), '\n')));
  }
}

TEST(GraphFiles, DeepNestingIsRefused) {
  EXPECT_THAT(Graph::FromJson(R"({"outputs":)" + std::string(1'000'000, '[')).status().message(),
              HasSubstr("nested"));
}

}  // namespace
}  // namespace gpuyard::test
