// Cases in which a job could quietly get other values, or go to another server.

#include <unistd.h>

#include <future>
#include <latch>

#include "tests/client/cpp/support.h"

namespace gpuyard::test {
namespace {

constexpr uid_t kNobody = 65534;

Graph PlusOne() { return {{"y", Input("x", DType::kFloat32) + 1}}; }

Tensor ValueOf(const Node& node, const Inputs& inputs = {}) {
  Tensor value = Must(SharedServer().Connect().Run({{"out", node}}, inputs)).outputs.at("out");
  EXPECT_EQ(value.dtype(), node.dtype());
  return value;
}

TEST(KnownServers, AnIdlePoolSendsNothingToAnotherAccountAndReturnsToItsOwn) {
  if (geteuid() != 0) GTEST_SKIP() << "it needs a second account";
  const TempFolder home;
  const Inputs inputs = {{"x", Filled({1}, 1)}};
  // With the second folder nothing can be stored, so the process must remember.
  for (const std::filesystem::path& folder : {home / "state", home.Write("file", "") / "state"}) {
    const ScopedVariable state("XDG_STATE_HOME", folder);
    Server server;
    const Pool pool = server.Connect();
    const ResidentTensor held = Must(pool.Put(Filled({1}, 1)));
    server.Kill();
    {
      const Server impostor({}, server.address(), kNobody);
      EXPECT_EQ(ErrorReason(pool.Run(PlusOne(), inputs).status()), "SERVER_CHANGED");
      EXPECT_EQ(ErrorReason(pool.Submit(PlusOne(), inputs).status()), "SERVER_CHANGED");
      EXPECT_EQ(ErrorField(held.Download().status(), "found"), std::to_string(kNobody));
      EXPECT_EQ(ErrorReason(Pool::Connect(server.address()).status()), "SERVER_CHANGED");
      const TempFolder other_home;
      const ScopedVariable newcomer("XDG_STATE_HOME", other_home / "state");
      EXPECT_THAT(Must(impostor.Connect().Jobs()), IsEmpty());
    }
    server.Start();
    EXPECT_THAT(Floats(Must(pool.Run(PlusOne(), inputs)).outputs.at("y")), ElementsAre(2));
  }
}

TEST(ValuesAtTheCall, LaterWritesChangeNoConstantTensorOrDetachedJob) {
  Server server;
  const Pool pool = server.Connect();
  for (const int64_t size : {4, 1 << 16, 1 << 20}) {
    Tensor buffer = Filled({size}, 1);
    const Graph constant = {{"y", Constant(buffer) + 1}};
    const PreparedGraph prepared = Must(pool.Prepare(constant));
    const ResidentTensor resident = Must(pool.Put(buffer));
    const std::string id = Must(pool.Submit(PlusOne(), {{"x", buffer}})).id;
    std::ranges::fill(buffer.mutable_values<float>(), 7);

    const Tensor twos = Filled({size}, 2);
    EXPECT_TRUE(Same(Must(pool.Run(PlusOne(), {{"x", resident}})).outputs.at("y"), twos));
    server.Kill();
    server.Start();
    EXPECT_TRUE(Same(Must(pool.Run(constant)).outputs.at("y"), twos));
    EXPECT_TRUE(Same(Must(prepared.Run()).outputs.at("y"), twos));
    EXPECT_TRUE(Same(Must(pool.GetResult(id)).outputs.at("y"), twos));
  }
}

TEST(Names, NoneHidesALaterOutput) {
  const Node pair = Constant(Tensor::Of<float>({2}, {1, 2}));
  for (const std::string name : {"Split:1", "out:1", "parts:1"}) {
    const Inputs inputs = {{name, Filled({1}, 10)}};
    const Node second = Split(pair, {.num_outputs = 2}, name == "parts:1" ? "parts" : "")[1];
    const Graph graph = {{"sum", second + Input(name, DType::kFloat32)}, {"second", second}};
    const Result result = Must(SharedServer().Connect().Run(graph, inputs));
    EXPECT_THAT(Floats(result.outputs.at("sum")), ElementsAre(12));
    EXPECT_THAT(Floats(result.outputs.at("second")), ElementsAre(2));
  }
  const std::vector<Node> parts = Split(pair, {.num_outputs = 2});
  const Graph graph = {{"a", parts[0]}, {"b", parts[1]}, {"a:1", Neg(parts[0], "a:1")}};
  const Result result = Must(SharedServer().Connect().Run(graph));
  EXPECT_THAT(Floats(result.outputs.at("b")), ElementsAre(2));
  EXPECT_THAT(Floats(result.outputs.at("a:1")), ElementsAre(-1));
}

TEST(Names, ALargeConstantIsNeitherFedNorCarriedTo) {
  const Tensor ones = Filled({1 << 16}, 1);
  const Node named_alike = Input("Constant", DType::kFloat32);
  EXPECT_TRUE(Same(ValueOf(named_alike - Constant(ones), {{"Constant", Filled({1}, 5)}}),
                   Filled({1 << 16}, 4)));
  const Pool pool = SharedServer().Connect();
  const Graph graph = {{"y", Constant(ones) * 2}};
  EXPECT_EQ(ErrorReason(pool.Run(graph, {{"Constant", ones}}).status()), "INVALID_TENSOR");
  EXPECT_EQ(ErrorReason(pool.Run(graph, {}, {.repeat = 2, .carry = {{"y", "Constant"}}}).status()),
            "INVALID_TENSOR");
}

template <typename Axis>
concept ReadsAsAReduction =
    requires(Node x, Axis axis) { Max(x, axis); } || requires(Node x, Axis axis) { Sum(x, axis); };
static_assert(!ReadsAsAReduction<int>);

TEST(Reductions, OfIntegersAreNumPys) {
  const Node flags = Constant(Tensor::Of<int32_t>({4}, {1, 0, 1, 1}));
  EXPECT_THAT(ValueOf(ReduceMean(flags)).values<double>(), ElementsAre(0.75));
  EXPECT_THAT(ValueOf(ReduceSum(Equal(flags, 1))).values<int64_t>(), ElementsAre(3));
  const Node bytes = Constant(Tensor::Of<uint8_t>({1000}, std::vector<uint8_t>(1000, 200)));
  EXPECT_THAT(ValueOf(ReduceSum(bytes)).values<int64_t>(), ElementsAre(200'000));
  EXPECT_THAT(ValueOf(ReduceMean(bytes)).values<double>(), ElementsAre(200));
  EXPECT_THAT(ValueOf(ReduceMax(bytes)).values<uint8_t>(), ElementsAre(200));
  EXPECT_THAT(ValueOf(ReduceSum(bytes, {}, {.dtype = DType::kUInt8})).values<uint8_t>(),
              ElementsAre(64));
  const Node large = Constant(Tensor::Of<int32_t>({2}, {1 << 20, 1 << 20}));
  EXPECT_THAT(ValueOf(ReduceProd(large)).values<int64_t>(), ElementsAre(int64_t{1} << 40));
}

TEST(TensorNames, AreUniqueInACluster) {
  const Server first;
  const Server second;
  const Pool pool = Must(Pool::Connect(first.address() + "," + second.address()));
  const Tensor one = Filled({1}, 1);
  const auto put = [&](const std::string& name, const char* device) {
    return pool.Put(one, {.device = device, .name = name, .lifetime = 1h});
  };
  const std::string id = Must(put("w", "/task:0")).id();
  EXPECT_EQ(ErrorReason(put("w", "/task:1").status()), "TENSOR_NAME_TAKEN");
  const RunOptions keep{.default_device = "/task:1", .keep = {{"y", "w", 1h}}};
  EXPECT_EQ(ErrorReason(pool.Run(PlusOne(), {{"x", one}}, keep).status()), "TENSOR_NAME_TAKEN");
  EXPECT_EQ(ErrorReason(Must(pool.Prepare(PlusOne())).Run({{"x", one}}, keep).status()),
            "TENSOR_NAME_TAKEN");
  EXPECT_EQ(Must(pool.GetTensor("w")).id(), id);

  for (int round = 0; round < 8; ++round) {
    const std::string name = "raced" + std::to_string(round);
    std::latch start(2);
    const auto race = [&](const char* device) {
      start.arrive_and_wait();
      return put(name, device);
    };
    auto rival = std::async(std::launch::async, race, "/task:0");
    const std::array outcomes = {race("/task:1"), rival.get()};
    EXPECT_FALSE(outcomes[0].ok() && outcomes[1].ok());
    const absl::StatusOr<ResidentTensor> found = pool.GetTensor(name);
    EXPECT_EQ(found.ok(), outcomes[0].ok() || outcomes[1].ok());
    for (const absl::StatusOr<ResidentTensor>& outcome : outcomes) {
      EXPECT_EQ(outcome.ok() ? outcome->id() : ErrorReason(outcome.status()),
                outcome.ok() ? Must(found).id() : "TENSOR_NAME_TAKEN");
    }
  }
}

}  // namespace
}  // namespace gpuyard::test
