// Resident tensors, prepared graphs, and what becomes of them when the server goes away.

#include <poll.h>
#include <sys/socket.h>

#include <array>
#include <atomic>
#include <csignal>
#include <thread>

#include "common/unique_fd.h"
#include "common/unix_socket.h"
#include "tests/client/cpp/support.h"

namespace gpuyard::test {
namespace {

Graph Doubling() { return {{"y", Input("x", DType::kFloat32) * 2}}; }

// Multiplies by a 1 MiB constant that has no hint of its own.
Graph WeightedSum() {
  const Node weights = Constant(Filled({512, 512}, 2));
  const DeviceScope on("/gpu:1");
  return {{"y", MatMul(Input("x", DType::kFloat32), weights)}};
}

void ExpectWeightedSum(const PreparedGraph& step, float x) {
  const absl::StatusOr<Result> result = step.Run({{"x", Filled({512, 512}, x)}});
  ASSERT_EQ(result.status(), absl::OkStatus());
  EXPECT_TRUE(Same(result->outputs.at("y"), Filled({512, 512}, 1024 * x)));
}

TEST(Residents, StayOnTheirDeviceUntilTheLastHandleGoes) {
  const Pool pool = SharedServer().Connect();
  const Tensor value = RandomBytes({DType::kInt64, {300, 400}});
  std::optional<ResidentTensor> first = Must(pool.Put(value, {.device = "/gpu:1"}));
  EXPECT_EQ(first->device(), "/device:GPU:1");
  EXPECT_EQ(first->type(), value.type());
  EXPECT_NE(first->owner(), "anonymous");
  EXPECT_GT(first->expire_time(), std::chrono::system_clock::now());
  EXPECT_EQ(Must(pool.Tensors()).at(0).id(), first->id());

  std::optional<ResidentTensor> second = first;
  first.reset();
  EXPECT_TRUE(Same(Must(second->Download()), value));
  second.reset();
  EXPECT_THAT(Must(pool.Tensors()), IsEmpty());
}

TEST(Residents, KeptOutputsFeedLaterJobs) {
  const Pool pool = SharedServer().Connect();
  const Node twice = Mul(Input("x", DType::kFloat32), 2, "twice");
  const PreparedGraph step = Must(pool.Prepare({{"kept", twice}, {"seen", twice}}));
  ResidentTensor x = Must(pool.Put(Filled({2}, 1)));
  for (const float expected : {2, 4, 8}) {
    const Result result = Must(step.Run({{"x", x}}, {.keep = {{"kept"}}}));
    EXPECT_THAT(Floats(result.outputs.at("seen")), testing::Each(expected));
    EXPECT_FALSE(result.outputs.contains("kept"));
    x = result.kept.at("kept");
  }
  EXPECT_THAT(Floats(Must(x.Download())), ElementsAre(8, 8));
  EXPECT_EQ(Must(pool.Tensors()).size(), 1);
  EXPECT_EQ(Must(step.Plan({{"x", x}})).outputs.at("kept"), x.type());
  EXPECT_THAT(step.Run({{"x", x}}, {.keep = {{"typo"}}}).status().message(),
              HasSubstr("kept, seen"));
}

TEST(Residents, NamedOnesOutliveTheirClient) {
  const PutOptions named = {.name = "weights", .lifetime = 1h};
  Must(SharedServer().Connect().Put(Filled({1}, 5), named));
  const Pool pool = SharedServer().Connect();
  EXPECT_EQ(ErrorReason(pool.Put(Filled({1}, 6), named).status()), "TENSOR_NAME_TAKEN");
  const ResidentTensor found = Must(pool.GetTensor("weights"));
  EXPECT_THAT(Floats(Must(found.Download())), ElementsAre(5));
  EXPECT_EQ(found.Free(), absl::OkStatus());
  EXPECT_EQ(found.Free(), absl::OkStatus());
  EXPECT_EQ(ErrorReason(found.Download().status()), "TENSOR_NOT_FOUND");
  EXPECT_EQ(ErrorReason(pool.GetTensor("weights").status()), "TENSOR_NOT_FOUND");
  EXPECT_TRUE(absl::IsInvalidArgument(pool.Put(Tensor(), {.name = "endless"}).status()));
}

TEST(Residents, AreRenewedWhileAHandleLives) {
  const Server server({"--tensor-grace=1"});
  const Pool pool = server.Connect();
  const ResidentTensor tensor = Must(pool.Put(Filled({1}, 3)));
  std::this_thread::sleep_until(tensor.expire_time() + 1500ms);
  EXPECT_THAT(Floats(Must(tensor.Download())), ElementsAre(3));
}

TEST(Residents, AFreeThatGetsNoAnswerIsFinishedLater) {
  const Server server;
  const Pool pool = server.Connect();
  std::vector<ResidentTensor> tensors = {Must(pool.Put(Filled({1}, 1))),
                                         Must(pool.Put(Filled({1}, 2)))};
  server.Signal(SIGSTOP);
  tensors.clear();
  server.Signal(SIGCONT);
  EXPECT_TRUE(Eventually([&] { return Must(pool.Tensors()).empty(); }));
}

TEST(Prepared, PutsLargeConstantsOnceBesideTheirReader) {
  const Pool pool = SharedServer().Connect();
  {
    const PreparedGraph step = Must(pool.Prepare(WeightedSum()));
    const ResidentTensor weights = Must(pool.Tensors()).at(0);
    EXPECT_EQ(weights.device(), "/device:GPU:1");
    ExpectWeightedSum(step, 1);
    ExpectWeightedSum(step, 3);
    EXPECT_EQ(Must(pool.Tensors()).at(0).id(), weights.id());
    // Someone else frees it.
    EXPECT_EQ(weights.Free(), absl::OkStatus());
    ExpectWeightedSum(step, 2);
  }
  EXPECT_THAT(Must(pool.Tensors()), IsEmpty());
}

TEST(Prepared, ALargeConstantsPinIsJudgedByEachJob) {
  const Pool pool = SharedServer().Connect({.on_warning = [](const std::string&) {}});
  const DeviceScope on("/gpu:9");
  const PreparedGraph step = Must(pool.Prepare({{"y", Constant(Filled({512, 512}, 1)) + 1}}));
  EXPECT_EQ(ErrorReason(step.Run().status()), "DEVICE_NOT_FOUND");
  EXPECT_TRUE(
      Same(Must(step.Run({}, {.soft_placement = true})).outputs.at("y"), Filled({512, 512}, 2)));
}

TEST(Prepared, RecoversFromARestartOnEveryThread) {
  Server server;
  const Pool pool = server.Connect({.connect_timeout = 60s});
  const PreparedGraph step = Must(pool.Prepare(WeightedSum()));
  const ResidentTensor mine = Must(pool.Put(Filled({512}, 1)));
  ExpectWeightedSum(step, 1);
  server.Kill();
  {
    std::vector<std::jthread> threads(4);
    for (int i = 0; i < 4; ++i) threads[i] = std::jthread(ExpectWeightedSum, step, i);
    server.Start();
  }
  const std::vector<ResidentTensor> tensors = Must(pool.Tensors());
  ASSERT_EQ(tensors.size(), 1);
  EXPECT_EQ(tensors[0].owner(), mine.owner());
  // Only the caller can upload its own input again.
  EXPECT_EQ(ErrorField(step.Run({{"x", mine}}).status(), "tensor"), mine.id());
}

TEST(Prepared, RecoversFromTheDeathOfAWorker) {
  const Server server;
  const Pool pool = server.Connect();
  const PreparedGraph step = Must(pool.Prepare(WeightedSum()));
  ExpectWeightedSum(step, 1);
  const auto worker = [&] { return Must(pool.Devices("GPU")).devices.at(1).worker_pid; };
  const pid_t first = worker();
  ASSERT_GT(first, 0);
  kill(first, SIGKILL);
  ASSERT_TRUE(Eventually([&] { return worker() != first; }));
  ExpectWeightedSum(step, 2);
}

// Forwards one connection after another, and drops the first whose reply contains `trigger`.
void Relay(const std::stop_token& stop, int listener, const std::string& target,
           const std::string& trigger, std::atomic<bool>& dropped) {
  std::array<UniqueFd, 2> ends;
  while (!stop.stop_requested()) {
    std::array<pollfd, 3> ready = {
        {{ends[0].get(), POLLIN, 0}, {ends[1].get(), POLLIN, 0}, {listener, POLLIN, 0}}};
    poll(ready.data(), ready.size(), 10);
    if (ready[2].revents != 0) {
      ends = {UniqueFd(accept(listener, nullptr, nullptr)), Must(ConnectUnix(target))};
    } else if (ready[0].revents != 0 || ready[1].revents != 0) {
      const int from = ready[0].revents != 0 ? 0 : 1;
      std::string data(1 << 16, '\0');
      data.resize(std::max<ssize_t>(0, read(ends[from].get(), data.data(), data.size())));
      if (data.empty() ||
          (from == 1 && data.find(trigger) != data.npos && !dropped.exchange(true))) {
        ends = {};
      } else {
        SendWithFd(ends[1 - from].get(), data, -1);
      }
    }
  }
}

TEST(Retries, ALostReplyMakesNoSecondTensor) {
  const TempFolder folder;
  const Server server({}, "unix:" + (folder / "server").string());
  const UniqueFd listener = Must(ListenUnix((folder / "relay").string()));
  std::atomic<bool> dropped = false;
  const std::jthread relay(Relay, listener.get(), folder / "server", "only-once",
                           std::ref(dropped));

  const Pool pool = Must(Pool::Connect("unix:" + (folder / "relay").string()));
  const Result result =
      Must(pool.Run(Doubling(), {{"x", Filled({1}, 4)}}, {.keep = {{"y", "only-once", 1h}}}));
  EXPECT_TRUE(dropped);
  EXPECT_THAT(Floats(Must(result.kept.at("y").Download())), ElementsAre(8));
  EXPECT_EQ(Must(pool.Tensors()).size(), 1);
}

TEST(Retries, AnUploadStartsAgainAfterARestart) {
  Server server;
  const Pool pool = server.Connect({.shared_memory = false, .connect_timeout = 60s});
  bool restarted = false;
  const auto restart = [&](const Progress& progress) {
    if (progress.state != "uploading" || std::exchange(restarted, true)) return;
    server.Kill();
    server.Start();
  };
  const Result result =
      Must(pool.Run(Doubling(), {{"x", Filled({4 << 20}, 1)}}, {.on_progress = restart}));
  EXPECT_TRUE(restarted);
  EXPECT_TRUE(Same(result.outputs.at("y"), Filled({4 << 20}, 2)));
}

}  // namespace
}  // namespace gpuyard::test
