// Connecting, devices, plans, warnings, deadlines and cancellation.

#include <csignal>
#include <future>
#include <sstream>
#include <thread>

#include "client/cpp/address.h"
#include "tests/client/cpp/support.h"

namespace gpuyard::test {
namespace {

Graph AddOne(const std::string& device = "") {
  const DeviceScope on(device);
  return {{"y", Input("x", DType::kFloat32) + 1}};
}

TEST(Connecting, ReadsTheAddressFromTheEnvironment) {
  const ScopedVariable address("GPUYARD_ADDRESS", SharedServer().address());
  EXPECT_EQ(Must(Pool::Connect()).address(), SharedServer().address());
}

TEST(Connecting, TakesAnySocketPath) {
  const TempFolder folder;
  const Server server({}, "unix:" + (folder / "socket").string());
  std::filesystem::create_symlink(folder / "socket", folder / "a b?c#d%41");
  const Pool pool = Must(Pool::Connect("unix:" + (folder / "a b?c#d%41").string()));
  EXPECT_EQ(Must(pool.Devices("GPU")).devices.size(), 2);
}

TEST(Connecting, RefusesMalformedAddresses) {
  for (const char* text : {"localhost", ":80", "localhost:", "localhost:0", "localhost:65536",
                           "http://localhost:80", "::1:80", "[::1]", "unix:", "local host:80"}) {
    EXPECT_EQ(ErrorReason(internal::ResolveAddress(text).status()), "INVALID_ADDRESS") << text;
  }
}

TEST(Connecting, KnowsWhichAddressesAreLocal) {
  for (const char* text : {"LocalHost:1", "a.localhost.:1", "127.3.2.1:1", "0.0.0.0:1", "[::1]:1",
                           "[::ffff:127.0.0.1]:1", "unix:x"}) {
    EXPECT_TRUE(Must(internal::ResolveAddress(text))[0].local) << text;
  }
  for (const char* text : {"127.example:1", "localhost.example:1", "[2001:db8::1]:1"}) {
    EXPECT_FALSE(Must(internal::ResolveAddress(text))[0].local) << text;
  }
}

TEST(Connecting, AnAbsentOrSilentServerIsUnavailable) {
  Server server;
  const Pool pool = server.Connect({.connect_timeout = 1s});
  server.Signal(SIGSTOP);
  const absl::Status silent = Pool::Connect(server.address(), {.connect_timeout = 100ms}).status();
  server.Kill();
  for (const absl::Status& error :
       {silent, Pool::Connect(server.address()).status(), pool.Devices().status()}) {
    EXPECT_TRUE(absl::IsUnavailable(error)) << error;
    EXPECT_EQ(ErrorReason(error), "SERVER_UNREACHABLE");
    EXPECT_THAT(error.message(), HasSubstr(server.address()));
  }
}

TEST(Local, LastsAsLongAsItsLastHandle) {
  std::optional<Pool> pool = Must(Pool::Local({.emulate_gpus = 3, .emulated_gpu_memory = "8MiB"}));
  const DeviceList gpus = Must(pool->Devices("gpu"));
  ASSERT_EQ(gpus.devices.size(), 3);
  EXPECT_EQ(gpus.devices[2].memory_total_bytes, 8 << 20);
  const std::string address = pool->address();
  std::optional<ResidentTensor> tensor = Must(pool->Put(Filled({1}, 7)));
  pool.reset();
  EXPECT_THAT(Floats(Must(tensor->Download())), ElementsAre(7));
  tensor.reset();
  EXPECT_TRUE(absl::IsUnavailable(Pool::Connect(address).status()));
}

TEST(Local, SaysWhyItDidNotStart) {
  const absl::Status refused = Pool::Local({.emulated_gpu_memory = "plenty"}).status();
  EXPECT_EQ(ErrorReason(refused), "SERVER_DID_NOT_START");
  EXPECT_THAT(refused.message(), HasSubstr("plenty"));
  const TempFolder folder;
  const ScopedVariable program("GPUYARD_SERVER", folder / "absent");
  EXPECT_EQ(ErrorReason(Pool::Local().status()), "SERVER_NOT_INSTALLED");
}

TEST(Devices, AreListedByType) {
  const Pool pool = SharedServer().Connect();
  const DeviceList all = Must(pool.Devices());
  ASSERT_EQ(all.devices.size(), 3);
  EXPECT_EQ(all.devices[1].name, "/device:GPU:1");
  EXPECT_TRUE(all.devices[1].emulated);
  EXPECT_GT(Must(pool.Devices("CPU")).devices.at(0).cores, 0);
  EXPECT_TRUE(absl::IsInvalidArgument(pool.Devices("abacus").status()));
}

TEST(Devices, AWatchSeesChangesAndOutlivesARestart) {
  Server server;
  const Pool pool = server.Connect({.connect_timeout = 60s});
  std::optional<ResidentTensor> tensor;
  bool restarted = false;
  const auto on_change = [&](const DeviceList& list) {
    const bool holds_tensor = list.devices.at(0).memory_live_bytes > 0;
    if (!tensor) tensor = Must(pool.Put(Filled({256}, 1), {.device = "/gpu:0"}));
    if (holds_tensor && !std::exchange(restarted, true)) {
      server.Kill();
      server.Start();
    }
    return holds_tensor || !restarted;
  };
  EXPECT_EQ(pool.WatchDevices(on_change, {.interval = 10ms, .timeout = 60s}), absl::OkStatus());
  EXPECT_TRUE(restarted);
}

TEST(Devices, AWatchCanBeCancelled) {
  std::stop_source cancel;
  const absl::Status status = SharedServer().Connect().WatchDevices(
      [&](const DeviceList&) { return cancel.request_stop(), true; }, {.stop = cancel.get_token()});
  EXPECT_TRUE(absl::IsCancelled(status)) << status;
}

TEST(Jobs, ReportPlacementCopiesAndTimes) {
  const Result result =
      Must(SharedServer().Connect().Run(AddOne("/gpu:1"), {{"x", Filled({100}, 1)}}));
  EXPECT_THAT(Floats(result.outputs.at("y")), testing::Each(2));
  const Placement& add = result.placement.back();
  EXPECT_THAT((std::vector{add.node, add.op, add.device, add.rule}),
              ElementsAre("y", "Add", "/device:GPU:1", "pinned"));
  EXPECT_TRUE(add.emulated);
  EXPECT_THAT(result.copies,
              testing::Contains(testing::FieldsAre("y", "/device:GPU:1", "host", 400)));
  EXPECT_GT(result.run_seconds, 0);
  EXPECT_THAT(result.job_id, testing::Not(IsEmpty()));
}

TEST(Jobs, AreTracedDrawnAndLogged) {
  const Pool pool = SharedServer().Connect();
  const Graph graph = AddOne("/gpu:1");
  const Inputs inputs = {{"x", Filled({100}, 1)}};
  const Result result = Must(pool.Run(graph, inputs, {.priority = 10, .trace = true}));
  EXPECT_THAT(result.trace, HasSubstr("GPU:1 (emulated)"));
  EXPECT_THAT(result.devices,
              ElementsAre(testing::FieldsAre("/device:GPU:1", true, 3, testing::Gt(0),
                                             testing::Gt(0), testing::Ge(400), 400)));
  EXPECT_THAT(PlacementLog(result), HasSubstr("MEASURED"));
  EXPECT_THAT(Must(pool.Plan(graph, inputs, {.dot = true})).dot, HasSubstr("Add on GPU:1"));
  EXPECT_EQ(ErrorReason(pool.Run(graph, inputs, {.priority = 11}).status()), "INVALID_REQUEST");
}

TEST(Jobs, APlanNeedsOnlyTypes) {
  const Pool pool = SharedServer().Connect();
  const TensorType type{DType::kFloat32, {1000, 1000}};
  const Plan plan = Must(pool.Plan(AddOne(), {{"x", type}}, {.default_device = "cuda:1"}));
  EXPECT_EQ(plan.outputs.at("y"), type);
  EXPECT_EQ(DeviceOf(plan, "y"), "/device:GPU:1");
  EXPECT_GT(plan.predicted_seconds, 0);
  EXPECT_THAT(plan.memory, testing::Not(IsEmpty()));
  EXPECT_EQ(ErrorReason(pool.Run(AddOne(), {{"x", type}}).status()), "MISSING_INPUT");
}

TEST(Jobs, ErrorsCarryTheirFields) {
  const Pool pool = SharedServer().Connect();
  const Node huge = RandomUniform({1'000'000, 1}) + RandomUniform({1, 1'000'000});
  const absl::Status error = pool.Run({{"huge", huge}}).status();
  EXPECT_TRUE(absl::IsResourceExhausted(error)) << error;
  EXPECT_EQ(ErrorField(error, "node"), "huge");
  EXPECT_GE(std::stoll(ErrorField(error, "needed_bytes")), 4'000'000'000'000);
  EXPECT_EQ(ErrorReason(pool.Run(AddOne(), {{"\xFF", Tensor()}}).status()), "INVALID_REQUEST");
}

TEST(Jobs, WarningsAreShownOnceUnlessHandled) {
  const Graph graph = AddOne("/gpu:7");
  const Inputs inputs = {{"x", Filled({}, 1)}};
  const Pool pool = SharedServer().Connect();
  EXPECT_EQ(ErrorReason(pool.Run(graph, inputs).status()), "DEVICE_NOT_FOUND");

  const auto run_softly = [&](const Pool& on) {
    testing::internal::CaptureStderr();
    on.Run(graph, inputs, {.soft_placement = true}).IgnoreError();
    return testing::internal::GetCapturedStderr();
  };
  EXPECT_THAT(run_softly(pool), HasSubstr("warning"));
  EXPECT_EQ(run_softly(pool), "");
  std::vector<std::string> seen;
  EXPECT_EQ(run_softly(SharedServer().Connect(
                {.on_warning = [&](const std::string& text) { seen.push_back(text); }})),
            "");
  EXPECT_EQ(seen, Must(pool.Run(graph, inputs, {.soft_placement = true})).warnings);
}

TEST(Jobs, CancellingStopsTheWork) {
  const Pool pool = SharedServer().Connect();
  std::stop_source cancel;
  auto job = std::async(std::launch::async, [&] {
    return pool.Run(EndlessGraph(), {}, {.stop = cancel.get_token()}).status();
  });
  EXPECT_TRUE(Eventually([&] { return LiveBytes(pool) > 0; }));
  cancel.request_stop();
  EXPECT_TRUE(absl::IsCancelled(job.get()));
  EXPECT_TRUE(Eventually([&] { return IsIdle(pool); }));
  EXPECT_TRUE(absl::IsCancelled(pool.Devices("", {.stop = cancel.get_token()}).status()));
}

TEST(Jobs, ADeadlineStopsTheWork) {
  const Pool pool = SharedServer().Connect();
  EXPECT_EQ(ErrorReason(pool.Run(EndlessGraph(), {}, {.timeout = 200ms}).status()), "TIMEOUT");
  EXPECT_TRUE(Eventually([&] { return IsIdle(pool); }));
  EXPECT_TRUE(absl::IsDeadlineExceeded(pool.Devices("", {.timeout = -1s}).status()));
  EXPECT_TRUE(pool.Devices("", {.timeout = Seconds::max()}).ok());
}

TEST(Jobs, ProgressArrivesAndItsCallbackMayThrow) {
  const Pool pool = SharedServer().Connect();
  const auto on_progress = [](const Progress& progress) {
    if (progress.state == "running" && progress.fraction > 0) throw std::range_error("enough");
  };
  EXPECT_THROW(pool.Run(EndlessGraph(), {}, {.on_progress = on_progress}).IgnoreError(),
               std::range_error);
  EXPECT_TRUE(Eventually([&] { return IsIdle(pool); }));
}

std::string Printed(const auto& value) { return (std::ostringstream() << value).str(); }

TEST(Printing, Tensors) {
  EXPECT_EQ(Printed(Tensor::Of<float>({2, 2}, {44, 0.1, 98, 128})), "[[ 44, 0.1],\n [ 98, 128]]");
  EXPECT_EQ(Printed(Tensor::Of<bool>({}, {true})), "true");
  EXPECT_EQ(Printed(Filled({1000}, 1)), "[1, 1, 1, ..., 1, 1, 1]");
  EXPECT_EQ(Printed(Filled({2, 0}, 1)), "[[],\n []]");
  EXPECT_LT(Printed(Filled({1LL << 40, 0}, 1)).size(), 100);
  EXPECT_LT(Printed(Filled(Shape(16, 2), 1)).size(), 20'000);
}

TEST(Printing, Devices) {
  const DeviceList list = {
      .devices =
          {{.name = "/device:GPU:0", .type = "GPU", .peers = {"/device:GPU:1"}},
           {.name = "/device:GPU:1", .type = "GPU", .state = "faulty", .state_cause = "hot"}},
      .notes = {"hidden by \x1b[2J and \xC2\x9B, not é"}};
  const std::string text = Printed(list);
  EXPECT_THAT(text, testing::ContainsRegex("GPU:0 +- +yes\n/device:GPU:1 +no +-\n"));
  EXPECT_THAT(text, HasSubstr("/device:GPU:1 is faulty: hot"));
  EXPECT_THAT(text, HasSubstr(R"(hidden by \x1b[2J and \xc2\x9b, not é)"));
}

}  // namespace
}  // namespace gpuyard::test
