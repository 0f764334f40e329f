// Tensors on their way to the server and back.

#include <csignal>
#include <fstream>
#include <future>
#include <thread>

#include "tests/client/cpp/support.h"

namespace gpuyard::test {
namespace {

// The parameter is ConnectOptions::shared_memory.
class Transfer : public testing::TestWithParam<bool> {
 protected:
  Pool pool_ = SharedServer().Connect({.shared_memory = GetParam()});
};

void ExpectEcho(const Pool& pool, const std::vector<Tensor>& tensors,
                const RunOptions& options = {}) {
  std::vector<Graph::Output> outputs;
  Inputs inputs;
  for (const Tensor& tensor : tensors) {
    const std::string name = std::to_string(inputs.size());
    inputs[name] = tensor;
    outputs.emplace_back("out" + name, Identity(Input(name, tensor.dtype())));
  }
  const absl::StatusOr<Result> result = pool.Run(Graph(outputs), inputs, options);
  ASSERT_EQ(result.status(), absl::OkStatus());
  for (size_t i = 0; i < tensors.size(); ++i) {
    EXPECT_TRUE(Same(result->outputs.at(outputs[i].first), tensors[i]))
        << TypeText(tensors[i].type());
  }
}

Tensor Bytes(int64_t count, unsigned seed = 1) {
  return RandomBytes({DType::kUInt8, {count}}, seed);
}

int CountSharedMappings() {
  std::ifstream maps("/proc/self/maps");
  int count = 0;
  for (std::string line; std::getline(maps, line);) count += line.find("/memfd:") != line.npos;
  return count;
}

TEST_P(Transfer, SizesAroundEachThreshold) {
  for (const int64_t size : {1, 4 << 10, 256 << 10, 1 << 20, 3 << 20, 4 << 20, 8 << 20}) {
    for (const int64_t near : {size - 1, size, size + 1}) ExpectEcho(pool_, {Bytes(near, near)});
  }
}

TEST_P(Transfer, EveryDTypeAndSizeInOneJobOnAGpu) {
  std::vector<Tensor> tensors;
  for (int dtype = 0; dtype <= static_cast<int>(DType::kBool); ++dtype) {
    for (const Shape& shape : {Shape{}, {300'001}, {0}, {7, 1001}, {2, 0}}) {
      tensors.push_back(RandomBytes({static_cast<DType>(dtype), shape}, tensors.size()));
    }
  }
  ExpectEcho(pool_, tensors, {.default_device = "/gpu:1"});
}

TEST_P(Transfer, ASmallRequestMayHaveALargeAnswer) {
  const Node grid = Constant(Filled({2048, 1}, 1)) + Constant(Filled({1, 1024}, 2));
  EXPECT_TRUE(Same(Must(pool_.Run({{"grid", grid}})).outputs.at("grid"), Filled({2048, 1024}, 3)));
}

TEST_P(Transfer, AnOutputMayComeBackInItsInputsSegment) {
  const Graph graph = {{"y", Input("x", DType::kFloat32) + 1}};
  for (const float value : {1.0F, 5.0F}) {
    const Result result =
        Must(pool_.Run(graph, {{"x", Filled({1 << 18}, value)}}, {.default_device = "/cpu:0"}));
    EXPECT_TRUE(Same(result.outputs.at("y"), Filled({1 << 18}, value + 1)));
  }
  EXPECT_TRUE(Eventually([&] { return IsIdle(pool_); }));
}

TEST_P(Transfer, LargeConstantsTravelAsInputs) {
  const Tensor value = RandomBytes({DType::kInt64, {1 << 19}});
  const Graph graph = {{"out", Identity(Constant(value))}};
  EXPECT_TRUE(Same(Must(pool_.Run(graph)).outputs.at("out"), value));
  EXPECT_EQ(Must(pool_.Plan(graph)).outputs.at("out"), value.type());
}

TEST_P(Transfer, SharedMemoryIsUsedOnlyIfAllowed) {
  ExpectEcho(pool_, {Bytes(2 << 20)});
  EXPECT_EQ(CountSharedMappings() > 0, GetParam());
}

TEST_P(Transfer, MoreTensorsThanASessionHasSegments) {
  std::vector<Tensor> tensors;
  tensors.reserve(270);
  for (unsigned i = 0; i < 270; ++i) tensors.push_back(Bytes(256 << 10, i));
  ExpectEcho(pool_, tensors);
  EXPECT_LE(CountSharedMappings(), 16);
  EXPECT_TRUE(Eventually([&] { return IsIdle(pool_); }));
}

TEST_P(Transfer, ProgressCoversBothDirections) {
  std::map<std::string, double> reached;
  ExpectEcho(pool_, {Bytes(8 << 20), Bytes(10)}, {.on_progress = [&](const Progress& progress) {
               EXPECT_GE(progress.fraction, reached[progress.state]);
               reached[progress.state] = progress.fraction;
             }});
  EXPECT_EQ(reached["uploading"], 1);
  EXPECT_EQ(reached["downloading"], 1);
}

TEST_P(Transfer, CancellingHalfWayLeavesNothingBehind) {
  const Graph graph = {{"out", Identity(Input("x", DType::kUInt8))}};
  const Inputs inputs = {{"x", Bytes(80 << 20)}};
  for (const std::string state : {"uploading", "downloading"}) {
    std::stop_source cancel;
    const auto on_progress = [&](const Progress& progress) {
      if (progress.state == state) cancel.request_stop();
    };
    const absl::Status status =
        pool_.Run(graph, inputs, {.stop = cancel.get_token(), .on_progress = on_progress}).status();
    EXPECT_TRUE(absl::IsCancelled(status)) << state << ": " << status;
    EXPECT_TRUE(Eventually([&] { return IsIdle(pool_); })) << state;
  }
}

TEST_P(Transfer, ThreadsShareOnePool) {
  std::vector<std::jthread> threads(6);
  for (unsigned thread = 0; thread < threads.size(); ++thread) {
    threads[thread] = std::jthread([this, thread] {
      for (unsigned i = 0; i < 12; ++i) ExpectEcho(pool_, {Bytes(1000 << i, 100 * thread + i)});
    });
  }
}

TEST_P(Transfer, ATensorPastTheHostBudgetIsRefusedBeforeItsUpload) {
  const Server server({"--host-memory=32MiB"});
  const Pool pool = server.Connect({.shared_memory = GetParam()});
  double uploaded = 0;
  const auto on_progress = [&](const Progress& progress) { uploaded = progress.fraction; };
  const absl::Status error =
      pool.Put(Must(Tensor::Allocate({DType::kUInt8, {1 << 30}})), {.on_progress = on_progress})
          .status();
  EXPECT_EQ(ErrorReason(error), "OUT_OF_MEMORY") << error;
  EXPECT_LT(uploaded, 0.1);
  ExpectEcho(pool, {Bytes(1 << 20)});
}

// Each size fills the socket, by a unary call or by a stream.
TEST_P(Transfer, ADeadlineHoldsWhileTheServerIsFrozen) {
  for (const int64_t size : {1 << 20, 8 << 20}) {
    const TempFolder folder;
    const Server server({}, "unix:" + (folder / "socket").string());
    const Pool pool = server.Connect({.shared_memory = GetParam()});
    ExpectEcho(pool, {Bytes(size)});
    server.Signal(SIGSTOP);
    auto calls = std::async(std::launch::async, [&] {
      for (int i = 0; i < 2; ++i) {
        EXPECT_TRUE(absl::IsDeadlineExceeded(pool.Put(Bytes(size), {.timeout = 100ms}).status()));
      }
    });
    // Keepalive would end them after 30 s.
    EXPECT_EQ(calls.wait_for(25s), std::future_status::ready);
    server.Signal(SIGCONT);
    ExpectEcho(pool, {Bytes(3 << 20)});
  }
}

INSTANTIATE_TEST_SUITE_P(By, Transfer, testing::Bool(),
                         [](const auto& info) { return info.param ? "SharedMemory" : "Stream"; });

}  // namespace
}  // namespace gpuyard::test
