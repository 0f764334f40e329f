// Every wait ends by its caller's deadline, and says what it was for. A stopped server answers
// nothing, so what a call's error says shows which wait ended it.

#include <csignal>
#include <future>

#include "tests/client/cpp/support.h"

namespace gpuyard::test {
namespace {

// Stops a server while it lives.
class Frozen {
 public:
  explicit Frozen(const Server& server) : server_(server) { server.Signal(SIGSTOP); }
  Frozen(const Frozen&) = delete;
  ~Frozen() { server_.Signal(SIGCONT); }

 private:
  const Server& server_;
};

void ExpectTimeout(const absl::Status& error, const std::string& what) {
  EXPECT_TRUE(absl::IsDeadlineExceeded(error)) << error;
  EXPECT_EQ(ErrorReason(error), "TIMEOUT") << error;
  EXPECT_THAT(ErrorField(error, "waiting_for"), HasSubstr(what));
  EXPECT_THAT(error.message(), HasSubstr("waiting for " + ErrorField(error, "waiting_for")));
}

TEST(Deadlines, EachCallToAStoppedServerSaysWhatItWaitedFor) {
  const Server server;
  const Pool pool = server.Connect();
  const Pool streaming = server.Connect({.shared_memory = false});
  const Tensor large = Filled({1 << 20}, 1);
  const ResidentTensor kept = Must(pool.Put(large));
  const Graph tiny = {{"y", Constant(Filled({1}, 1)) + 1}};
  const std::string answer = "an answer from the server at " + server.address();
  const CallOptions brief{.timeout = 50ms};
  const Frozen frozen(server);
  ExpectTimeout(pool.Put(large, {.timeout = 50ms}).status(), "shared memory");
  ExpectTimeout(streaming.Put(Filled({1 << 23}, 1), {.timeout = 50ms}).status(), "take the inputs");
  ExpectTimeout(pool.Run(tiny, {}, {.timeout = 50ms}).status(), answer);
  ExpectTimeout(pool.Submit(tiny, {}, {.timeout = 50ms}).status(), answer);
  ExpectTimeout(pool.GetResult("any", {.timeout = 50ms}).status(), answer);
  ExpectTimeout(pool.Prepare(tiny, brief).status(), answer);
  ExpectTimeout(kept.Free(brief), answer);
  ExpectTimeout(streaming.Devices("", brief).status(), answer);
  ExpectTimeout(pool.AcquireLease({.timeout = 50ms}).status(), answer);
  ExpectTimeout(pool.WatchDevices([](const DeviceList&) { return true; }, {.timeout = 50ms}),
                answer);
}

// Without a timeout, only keepalive would end it, and as UNAVAILABLE.
TEST(Deadlines, ALeasesWaitEndsIfItsServerIsStopped) {
  const Server server;
  const Pool pool = server.Connect();
  const Frozen frozen(server);
  ExpectTimeout(pool.AcquireLease({.wait = 10ms}).status(), "an answer");
}

// gRPC ends no call whose bytes are stuck in a full socket, so keepalive would end these after 30
// s.
TEST(Deadlines, SmallCallsEndThoughTheyFillTheSocket) {
  const TempFolder folder;
  const Server server({}, "unix:" + (folder / "socket").string());
  const Pool pool = server.Connect();
  Must(pool.Put(Filled({1 << 17}, 1)));
  const Frozen frozen(server);
  auto calls = std::async(std::launch::async, [&] {
    for (int i = 0; i < 60; ++i) {
      ExpectTimeout(pool.GetTensor(std::string(15'000, 'x'), {.timeout = 10ms}).status(), "answer");
    }
  });
  EXPECT_EQ(calls.wait_for(25s), std::future_status::ready);
}

// The local socket has room for fewer than 300 writes.
TEST(Deadlines, ACallGivesBackManySegmentsToAStoppedServer) {
  constexpr int kInputs = 400;
  const Server server;
  const Pool pool = server.Connect();
  const Tensor input = Filled({1 << 16}, 1);
  Inputs inputs;
  std::vector<Graph::Output> outputs;
  for (int i = 0; i < kInputs; ++i) {
    const std::string name = std::to_string(i);
    inputs[name] = input;
    outputs.emplace_back("sum" + name, ReduceSum(Input(name, DType::kFloat32)));
  }
  std::stop_source cancel;
  std::optional<Frozen> frozen;
  const auto on_progress = [&](const Progress& progress) {
    if (progress.fraction < 0.9 || frozen) return;
    frozen.emplace(server);
    cancel.request_stop();
  };
  auto call = std::async(std::launch::async, [&] {
    return pool
        .Run(Graph(outputs), inputs, {.stop = cancel.get_token(), .on_progress = on_progress})
        .status();
  });
  ASSERT_EQ(call.wait_for(60s), std::future_status::ready) << (server.Signal(SIGCONT), "");
  EXPECT_TRUE(absl::IsCancelled(call.get()));
  frozen.reset();
  EXPECT_THAT(Floats(Must(pool.Run(Graph(outputs), inputs)).outputs.at("sum0")),
              ElementsAre(1 << 16));
}

TEST(Deadlines, ATimeoutSaysThatTheServerIsAway) {
  Server server;
  const Pool pool = server.Connect({.connect_timeout = 1h});
  server.Kill();
  EXPECT_TRUE(Eventually([&] {
    const absl::Status error = pool.Devices("", {.timeout = 200ms}).status();
    return ErrorField(error, "waiting_for").ends_with("to come back");
  }));
}

TEST(Deadlines, ATimeoutSaysWhoHasTheGpu) {
  const Server server;
  const Pool pool = server.Connect();
  const Lease lease = Must(pool.AcquireLease({.wish = {.count = 2}}));
  const Graph graph = {{"y", Constant(Filled({1}, 1)) + 1}};
  const std::string id = Must(pool.Submit(graph, {}, {.default_device = "/gpu:0"})).id;
  const auto says = [](const absl::Status& error) {
    return ErrorField(error, "waiting_for").find("lease") != std::string::npos &&
           ErrorField(error, "waiting_for").find("GPU") != std::string::npos;
  };
  EXPECT_TRUE(Eventually([&] { return says(pool.GetResult(id, {.timeout = 300ms}).status()); }));
  EXPECT_TRUE(Eventually([&] { return says(pool.AcquireLease({.timeout = 300ms}).status()); }));
}

TEST(Deadlines, AStoppedNodeLeavesTimeForTheOthers) {
  const Server first;
  const Server second;
  const Pool pool = Must(Pool::Connect(first.address() + "," + second.address()));
  const Frozen frozen(second);
  // An id that no node made has every node asked afresh, which alone would take two seconds.
  EXPECT_TRUE(absl::IsNotFound(pool.GetJob("unknown", {.timeout = 1900ms}).status()));
}

}  // namespace
}  // namespace gpuyard::test
