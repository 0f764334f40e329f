#include <gtest/gtest.h>
#include <unistd.h>

#include <fstream>
#include <random>

#include "server/costs/cost_model.h"
#include "tests/server/fakes.h"
#include "tests/server/graphs.h"

namespace gpuyard::server {
namespace {

constexpr int32_t kCards = 4;
constexpr int32_t kOtherModel = 3;
constexpr Calibration kMeasured{8e12, 2e11, 4e11, 20e9, 10e9};

// Three cards of one model and one of another, of which the first two are peers; and a CPU.
Inventory MixedCards() {
  Inventory inventory;
  for (int32_t i = 0; i < kCards; ++i) {
    const ProbedGpu card{.uuid = absl::StrCat("GPU-", i),
                         .model = i == kOtherModel ? "Other" : "Card",
                         .compute_major = 8,
                         .multiprocessors = 40,
                         .memory_bytes = 16384 * kMiB};
    inventory.devices.push_back({.name = absl::StrCat("gpu", i),
                                 .is_gpu = true,
                                 .index = i,
                                 .uuid = card.uuid,
                                 .memory_bytes = card.memory_bytes,
                                 .usable_bytes = card.memory_bytes,
                                 .card = card});
  }
  inventory.devices[0].peers = {"gpu1"};
  inventory.devices[1].peers = {"gpu0"};
  inventory.devices.push_back(
      {.name = "cpu", .index = 0, .usable_bytes = 16384 * kMiB, .cores = {.threads = 2}});
  return inventory;
}

// What a server has of costs, from its start to its end.
struct CostedServer {
  explicit CostedServer(const std::filesystem::path& folder) : costs(executor, pool, folder) {}
  ~CostedServer() {
    executor.Advance(std::chrono::minutes(1));
    pool.Shutdown([] {});
    executor.Advance();
  }

  // A product on one GPU, and then its transpose on another.
  Plan PlanOf(int32_t gpu, int64_t size, DType dtype = DType::kFloat32,
              int32_t then = kNone) const {
    TestGraph graph;
    const std::string x = graph.Input({dtype, {size, size}});
    std::string y = graph.Add("MatMul", {x, x}, absl::StrCat("gpu:", gpu));
    if (then != kNone) y = graph.Add("Transpose", {y}, absl::StrCat("gpu:", then));
    return Must(PlanOn(*costs.machine(), graph.Build({y})));
  }

  static const Stage& StageOn(const Plan& plan, int32_t device, Lane lane = Lane::kCompute) {
    return *std::ranges::find_if(
        plan.stages, [&](const Stage& it) { return it.device == device && it.lane == lane; });
  }

  double Predicted(int32_t gpu, int64_t size = 4096, DType dtype = DType::kFloat32) const {
    return StageOn(PlanOf(gpu, size, dtype), gpu).seconds;
  }

  void Ran(int32_t gpu, const StageDone& done, Lane lane = Lane::kCompute) {
    if (!plans.contains(gpu)) plans.emplace(gpu, PlanOf(gpu, 4096));
    const std::shared_ptr<const Machine> before = costs.machine();
    executor.Advance(FromSeconds(done.seconds));
    costs.Observe(plans.at(gpu), StageOn(plans.at(gpu), gpu, lane), done);
    changes += costs.machine() != before ? 1 : 0;
  }

  FakeExecutor executor;
  std::map<std::string, FakeWorker*> workers;
  Pool pool{executor, MixedCards(), [this](const DeviceInfo& device, WorkerLink::Events events) {
              return std::make_unique<FakeWorker>(executor, std::move(events),
                                                  workers[device.name]);
            }};
  CostModel costs;
  std::map<int32_t, Plan> plans;
  int changes = 0;
};

class CostsTest : public testing::Test {
 protected:
  CostsTest() { Restart(); }
  ~CostsTest() override {
    server_.reset();
    std::filesystem::remove_all(folder_);
  }

  void Restart() {
    server_.reset();
    server_ = std::make_unique<CostedServer>(folder_);
  }

  const DeviceModel& Device(int32_t device) const {
    return server_->costs.machine()->devices[device];
  }

  bool AsksToCalibrate(int32_t gpu) {
    server_->pool.Warm(gpu);
    return server_->workers.at(Device(gpu).name)->asked_to_calibrate;
  }

  void CalibrateFirst() {
    ASSERT_TRUE(AsksToCalibrate(0));
    server_->workers.at("gpu0")->Calibrated(kMeasured);
  }

  // Each of the like cards in turn, with the second taking `slowness` times as long.
  void RunOnAll(int rounds, double slowness, Lane lane = Lane::kCompute) {
    for (int round = 0; round < rounds; ++round) {
      for (const int32_t gpu : {0, 1, 2}) {
        server_->Ran(gpu, {.seconds = 0.1 * (gpu == 1 ? slowness : 1) * noise_(random_)}, lane);
      }
    }
  }

  const std::filesystem::path folder_ = absl::StrCat(testing::TempDir(), "costs-", getpid());
  std::unique_ptr<CostedServer> server_;
  std::mt19937 random_{1};  // NOLINT(bugprone-random-generator-seed): tests must repeat.
  std::uniform_real_distribution<double> noise_{0.97, 1.03};
};

TEST_F(CostsTest, OneWorkerOfAModelCalibratesForAllAndNoneIsStartedForIt) {
  EXPECT_TRUE(server_->workers.empty());
  CalibrateFirst();
  EXPECT_FALSE(AsksToCalibrate(1));
  EXPECT_EQ(Device(2).float32_flops, kMeasured.float32_flops);
  EXPECT_EQ(Device(2).download_bandwidth, kMeasured.download_bandwidth);
  EXPECT_NE(Device(kOtherModel).float32_flops, kMeasured.float32_flops);
  EXPECT_TRUE(AsksToCalibrate(kOtherModel));
}

TEST_F(CostsTest, AWorkerThatDiesLeavesTheCalibrationToTheNext) {
  EXPECT_TRUE(AsksToCalibrate(0));
  EXPECT_FALSE(AsksToCalibrate(1));
  server_->workers.at("gpu0")->Kill();
  server_->executor.Advance();
  EXPECT_TRUE(AsksToCalibrate(2));
}

TEST_F(CostsTest, BusyCoresCannotSpoilACpusCalibration) {
  const double estimate = Device(kCards).float32_flops;
  ASSERT_TRUE(AsksToCalibrate(kCards));
  server_->workers.at("cpu")->Calibrated({.float32_flops = estimate / 100});
  EXPECT_DOUBLE_EQ(Device(kCards).float32_flops, estimate / 3);
}

TEST_F(CostsTest, StagesTeachOtherSizesAndLikeCardsButNotOtherWork) {
  const double float64 = server_->Predicted(0, 4096, DType::kFloat64);
  const double other = server_->Predicted(kOtherModel);
  for (int i = 0; i < 4; ++i) server_->Ran(0, {.seconds = 2.1, .setup_seconds = 2});
  EXPECT_NEAR(server_->Predicted(0), 0.1, 0.012);
  EXPECT_EQ(server_->Predicted(2), server_->Predicted(0));
  EXPECT_NEAR(server_->Predicted(0, 2048), 0.1 / 8, 0.002);
  EXPECT_EQ(server_->Predicted(0, 4096, DType::kFloat64), float64);
  EXPECT_EQ(server_->Predicted(kOtherModel), other);

  // A calibration that comes late changes only what has not been seen.
  CalibrateFirst();
  EXPECT_NEAR(server_->Predicted(0), 0.1, 0.012);
  EXPECT_GT(server_->Predicted(0, 4096, DType::kFloat64), 2 * float64);
}

TEST_F(CostsTest, OutliersColdStagesAndFailuresChangeNothingButALastingChangeDoes) {
  RunOnAll(10, 1);
  server_->changes = 0;
  for (int i = 0; i < 20; ++i) {
    server_->Ran(0, {.seconds = 5});
    server_->Ran(1, {.seconds = 5, .cold = true});
    server_->Ran(2, {.outcome = StageDone::Outcome::kFailed, .seconds = 0.001});
    server_->Ran(2, {});
    RunOnAll(2, 1);
  }
  EXPECT_LE(server_->changes, 1);
  EXPECT_NEAR(server_->Predicted(0), 0.1, 0.009);
  for (int i = 0; i < 8; ++i) server_->Ran(0, {.seconds = 0.2});
  EXPECT_NEAR(server_->Predicted(0), 0.2, 0.025);
}

TEST_F(CostsTest, HeavyNoiseKeepsLikeCardsEqualAndChangesFew) {
  noise_.param(decltype(noise_)::param_type(1, 3));
  RunOnAll(300, 1);
  server_->changes = 0;
  const Clock::time_point start = server_->executor.Now();
  for (int i = 0; i < 20; ++i) {
    RunOnAll(50, 1);
    ASSERT_EQ(server_->Predicted(0), server_->Predicted(1));
    ASSERT_EQ(server_->Predicted(0), server_->Predicted(2));
  }
  EXPECT_LE(server_->changes, 16 + ToSeconds(server_->executor.Now() - start) / 10);
}

TEST_F(CostsTest, ACardIsSetApartOnlyWhileItDiffersClearlyAndForLong) {
  RunOnAll(100, 1.1);
  RunOnAll(15, 2);
  EXPECT_EQ(server_->Predicted(1), server_->Predicted(0));
  RunOnAll(40, 2);
  EXPECT_NEAR(server_->Predicted(1) / server_->Predicted(0), 2, 0.2);
  EXPECT_EQ(server_->Predicted(2), server_->Predicted(0));
  EXPECT_EQ(Device(1).upload_bandwidth, Device(0).upload_bandwidth);
  Restart();
  EXPECT_NEAR(server_->Predicted(1) / server_->Predicted(0), 2, 0.2);
  RunOnAll(60, 1);
  EXPECT_EQ(server_->Predicted(1), server_->Predicted(0));
}

TEST_F(CostsTest, EachLinkIsLearntByItself) {
  const double download = Device(1).download_bandwidth;
  RunOnAll(60, 4, Lane::kUpload);
  constexpr double kBandwidth = 4096 * 4096 * 4 / 0.1;
  EXPECT_NEAR(Device(0).upload_bandwidth / kBandwidth, 1, 0.16);
  EXPECT_NEAR(Device(0).upload_bandwidth / Device(1).upload_bandwidth, 4, 0.4);
  EXPECT_EQ(Device(1).download_bandwidth, download);
  EXPECT_EQ(server_->Predicted(1), server_->Predicted(0));
}

TEST_F(CostsTest, PageFaultsAreLearntApartAndChargedOnlyToFreshMemory) {
  constexpr int64_t kBytes = int64_t{4096} * 4096 * 4;
  RunOnAll(10, 1, Lane::kDownload);
  for (int i = 0; i < 5; ++i) {
    server_->Ran(0, {.seconds = 0.3, .page_faults = kBytes / getpagesize()}, Lane::kDownload);
    RunOnAll(1, 1, Lane::kDownload);
  }
  EXPECT_NEAR(kBytes / Device(0).download_bandwidth, 0.1, 0.016);

  TestGraph graph;
  const std::string random =
      graph.Add("RandomUniform", {}, "gpu:0", {{"shape", List({4096, 4096})}});
  const Plan plan = Must(PlanOn(*server_->costs.machine(), graph.Build({random})));
  const auto slab = Slab::OnDevice(kBytes);
  const std::vector<BlockRef> slots(plan.slots.size(), std::make_shared<Block>(slab));
  EXPECT_NEAR(server_->costs.FirstTouchSeconds(plan, slots), 0.2, 0.04);
  slab->used = true;
  EXPECT_EQ(server_->costs.FirstTouchSeconds(plan, slots), 0);
}

TEST_F(CostsTest, ARefusedPairCopiesThroughTheHost) {
  EXPECT_EQ(Device(1).direct_sources, std::vector{0});
  EXPECT_TRUE(Device(2).direct_sources.empty());
  const Plan plan = server_->PlanOf(0, 1024, DType::kFloat32, /*then=*/1);
  server_->costs.Observe(plan, CostedServer::StageOn(plan, 1, Lane::kUpload),
                         {.outcome = StageDone::Outcome::kNoPeerAccess});
  CalibrateFirst();
  EXPECT_TRUE(Device(0).direct_sources.empty());
  EXPECT_TRUE(Device(1).direct_sources.empty());
}

TEST_F(CostsTest, CostsOutliveTheServerAndADamagedFileIsAMiss) {
  const double estimate = server_->Predicted(0);
  CalibrateFirst();
  RunOnAll(2, 1);
  Restart();
  const double learnt = server_->Predicted(0);
  EXPECT_NEAR(learnt, 0.1, 0.009);
  EXPECT_FALSE(AsksToCalibrate(0));

  // A sibling's file serves as well.
  std::filesystem::remove(folder_ / "GPU-1.json");
  std::filesystem::remove(folder_ / "GPU-2.json");
  Restart();
  EXPECT_DOUBLE_EQ(server_->Predicted(2), learnt);

  std::string good;
  std::getline(std::ifstream(folder_ / "GPU-0.json"), good);
  const auto with = [&](std::string_view from, std::string_view to) {
    return std::string(good).replace(good.find(from), from.size(), to);
  };
  for (const std::string& damaged :
       {std::string(), good.substr(0, good.size() / 2), std::string("[1]"),
        with("\"version\":", "\"version\":9"), with("\"float32_flops\":", "\"float32_flops\":-"),
        with("\"model\":\"", "\"model\":\"Another "), with(":[", ":[null,")}) {
    server_.reset();
    std::ofstream(folder_ / "GPU-0.json") << damaged;
    Restart();
    EXPECT_EQ(server_->Predicted(0), estimate) << damaged;
    EXPECT_TRUE(AsksToCalibrate(0));
  }
}

TEST(HostBudget, StaysInsideTheLimitOrSaysSo) {
  constexpr int64_t kGiB = 1024 * kMiB;
  const Host host{.cores = {{{0}, {1}}, 2}, .memory_bytes = 16 * kGiB, .memory_is_limited = true};
  EXPECT_EQ(Must(BudgetHost({}, host, 0)).tensor_bytes, 12 * kGiB);
  for (const int gpus : {1, 2, 4, 64}) {
    const HostBudget budget = Must(BudgetHost({.emulated_gpus = gpus}, host, 0));
    EXPECT_LE(budget.tensor_bytes + gpus * budget.emulated_gpu_bytes, 12 * kGiB);
    EXPECT_EQ(budget.warning, "");
  }
  EXPECT_LT(Must(BudgetHost({}, host, /*cards=*/8)).tensor_bytes, 12 * kGiB);
  EXPECT_EQ(
      BudgetHost({.host_memory = 17 * kGiB}, host, 0).status().message(),
      "--host-memory 17.0 GiB is more than the 16.0 GiB that the server's cgroup allows; lower "
      "it, or leave it out");
  EXPECT_NE(Must(BudgetHost({.host_memory = 16 * kGiB}, host, 0)).warning, "");
  const DeviceOptions large{.emulated_gpus = 2, .emulated_gpu_memory = 80 * kGiB};
  EXPECT_NE(Must(BudgetHost(large, host, 0)).warning.find("--emulated-gpu-memory"),
            std::string::npos);
}

}  // namespace
}  // namespace gpuyard::server
