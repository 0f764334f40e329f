#include <gtest/gtest.h>

#include <map>
#include <set>

#include "gpuyard/errors.h"
#include "tests/server/graphs.h"

namespace gpuyard::server {
namespace {

std::shared_ptr<const Program> MatrixPowers(int64_t size, const std::string& device = "") {
  TestGraph graph;
  const std::string a = graph.Power(graph.Input(Matrix(size)), device);
  const std::string b = graph.Power(graph.Input(Matrix(size)), device);
  return graph.Build({graph.Add("Sum", {a, b}, "/cpu:0")});
}

// The devices of one of MatrixPowers' chains, with its input.
std::set<int32_t> ChainDevices(const Plan& plan, int chain) {
  std::set<int32_t> devices;
  for (int i = 0; i < 11; ++i) devices.insert(plan.report.placement[11 * chain + i].device);
  return devices;
}

TEST(Plan, GivesEachUnpinnedChainItsOwnGpu) {
  for (const int gpus : {2, 4, 8}) {
    for (const int64_t size : {256, 2048, 10000}) {
      if (gpus > 2 && size > 256) continue;  // Those are split.
      const Plan plan = Must(PlanOn(MachineWith(gpus), MatrixPowers(size)));
      EXPECT_EQ(ChainDevices(plan, 0), std::set{0});
      EXPECT_EQ(ChainDevices(plan, 1), std::set{1});
      EXPECT_EQ(plan.report.copies.size(), 4U);
    }
  }
}

TEST(Plan, GoesRoundQueuedWork) {
  const Plan plan = Must(PlanOn(MachineWith(4), MatrixPowers(2048), {5, 0, 5, 0, 0}));
  EXPECT_EQ(ChainDevices(plan, 0), std::set{1});
  EXPECT_EQ(ChainDevices(plan, 1), std::set{3});
}

TEST(Plan, HeavyWorkWaitsForABusyGpuInsteadOfTakingTheCpu) {
  EXPECT_EQ(ChainDevices(Must(PlanOn(MachineWith(1), MatrixPowers(1024), {1000, 0})), 0),
            std::set{0});
}

TEST(Plan, TinyWorkStaysOnTheCpuWithoutAWarning) {
  const Plan plan = Must(PlanOn(MachineWith(2), MatrixPowers(4)));
  EXPECT_EQ(ChainDevices(plan, 0), std::set{2});
  EXPECT_EQ(plan.report.placement[1].rule, "too_small");
  EXPECT_EQ(plan.stages.size(), 1U);
  EXPECT_TRUE(plan.report.warnings.empty());
}

TEST(Plan, LargeCopiesHaveLanesOfTheirOwnAndStagesAreShort) {
  const Plan plan = Must(PlanOn(MachineWith(1), MatrixPowers(10000, "/gpu:0")));
  std::map<Lane, int> stages;
  for (const Stage& stage : plan.stages) {
    if (stage.device == 0) ++stages[stage.lane];
    EXPECT_EQ(stage.steps.size(), 1U);
  }
  EXPECT_EQ(stages,
            (std::map<Lane, int>{{Lane::kCompute, 20}, {Lane::kUpload, 2}, {Lane::kDownload, 2}}));
}

TEST(Plan, ReusesMemory) {
  constexpr int64_t kMatrixBytes = 400'000'000;
  const Plan plan = Must(PlanOn(MachineWith(2), MatrixPowers(10000)));
  EXPECT_EQ(plan.memory[kHostMemory].bytes, 2 * kMatrixBytes);
  EXPECT_EQ(plan.memory[1].bytes, 3 * kMatrixBytes);
}

TEST(Plan, RefusesAJobThatCanNeverFit) {
  const absl::Status status =
      PlanOn(MachineWith(2, 1, 1'000'000'000), MatrixPowers(10000, "/gpu:0")).status();
  EXPECT_TRUE(absl::IsResourceExhausted(status));
  EXPECT_EQ(ErrorField(status, "needed_bytes"), "1200000000");
  EXPECT_EQ(ErrorField(status, "available_bytes"), "1000000000");
}

TEST(Plan, SizesThatAddUpPast64BitsAreRefused) {
  TestGraph graph;
  std::vector<std::string> outputs(1000);
  for (std::string& output : outputs) output = graph.Input({DType::kUInt8, {int64_t{1} << 56}});
  EXPECT_TRUE(absl::IsResourceExhausted(PlanOn(MachineWith(0), graph.Build(outputs)).status()));
}

TEST(Plan, ManyLargeOutputsInSegmentsCannotOverflow) {
  TestGraph graph;
  std::vector<std::string> outputs(128);
  for (std::string& output : outputs) output = graph.Input({DType::kUInt8, {int64_t{1} << 56}});
  const auto program = graph.Build(outputs);
  PlanOptions options = PlainOptions(*program);
  std::ranges::fill(options.deliveries, PlanOptions::Delivery::kShared);
  EXPECT_TRUE(absl::IsResourceExhausted(MakePlan(program, options, MachineWith(0), {}).status()));
}

TEST(Plan, PlacesThatDownloadsHoldDoNotStopTheReuseOfOthers) {
  TestGraph graph;
  std::vector<std::string> chain = {graph.Input(Matrix(1024))};
  for (int i = 0; i < 1000; ++i)
    chain.push_back(graph.Add("MatMul", {chain[0], chain.back()}, "/gpu:0"));
  chain.erase(chain.begin() + 41, chain.end() - 1);
  EXPECT_EQ(Must(PlanOn(MachineWith(1), graph.Build(chain))).memory[1].bytes, 43 * (4 << 20));
}

}  // namespace
}  // namespace gpuyard::server
