#include <gtest/gtest.h>

#include <set>

#include "gpuyard/errors.h"
#include "server/placement/fitting.h"
#include "tests/server/graphs.h"

namespace gpuyard::server {
namespace {

constexpr int64_t kSide = 2048;
constexpr int64_t kSquareBytes = kSide * kSide * 4;

// Plans programs as they are, with no product split.
class Placing : public testing::Test {
 protected:
  absl::StatusOr<Plan> Fit(const std::shared_ptr<const Program>& program) const {
    PlanOptions options = PlainOptions(*program);
    options.soft_placement = soft_;
    options.feed_devices[0] = resident_on_;
    return FitProgram(program, Must(ResolveConstraints(*program->graph, options, machine_)),
                      options, machine_, situation_);
  }
  Report::Placement Last(const std::shared_ptr<const Program>& program) const {
    return Must(Fit(program)).report.placement.back();
  }

  static std::shared_ptr<const Program> Square(int64_t size = kSide,
                                               const std::string& device = "") {
    TestGraph graph;
    const std::string x = graph.Input(Matrix(size));
    return graph.Build({graph.Add("MatMul", {x, x}, device)});
  }

  // A chain of products, each with an input of its own.
  static std::shared_ptr<const Program> Layers(int count, const std::string& device = "") {
    TestGraph graph;
    std::string x = graph.Input(Matrix(kSide));
    for (int i = 0; i < count; ++i)
      x = graph.Add("MatMul", {x, graph.Input(Matrix(kSide))}, device);
    return graph.Build({x});
  }

  static std::set<int32_t> DevicesOf(const Plan& plan) {
    std::set<int32_t> devices;
    for (const Report::Placement& placement : plan.report.placement)
      devices.insert(placement.device);
    return devices;
  }

  Machine machine_ = MachineWith(3);
  Situation situation_;
  bool soft_ = false;
  int32_t resident_on_ = kNone;
};

#define EXPECT_SAYS(text, words) EXPECT_NE((text).find(words), std::string::npos) << (text)

TEST_F(Placing, TiesGoToTheLeastBacklogAndThenTheLowestNumber) {
  EXPECT_EQ(Last(Square()).device, 0);
  EXPECT_SAYS(Last(Square()).reason, "level with gpu1");
  situation_.backlog = {2e-12, 3e-12, 1e-12, 0};
  EXPECT_EQ(Last(Square()).device, 2);
  situation_.refine_seconds = 1e-3;
  EXPECT_EQ(DevicesOf(Must(Fit(Layers(1)))), std::set{2});
}

TEST_F(Placing, ThePredictionCountsQueuedCopiesAndTheBacklog) {
  const auto program = Layers(1, "/gpu:0");
  const double product = TaskSeconds(program->tasks.back(), machine_.devices[0]);
  const double copy = CopySeconds(machine_, kHostMemory, 1, kSquareBytes);
  const Plan plan = Must(Fit(program));
  EXPECT_NEAR(plan.predicted_seconds, 3 * copy - kHandOverSeconds + product, 1e-9);
  EXPECT_FALSE(plan.has_choices);
  EXPECT_TRUE(Must(Fit(Layers(1))).has_choices);
  situation_.backlog = {1, 0, 0, 0};
  EXPECT_NEAR(Must(Fit(program)).predicted_seconds, 1 + product + copy, 1e-9);
}

TEST_F(Placing, AnotherGpuIsNotTakenForANegligibleGain) {
  for (const int64_t size : {kSide / 4, kSide}) {
    TestGraph graph;
    const std::string chain = graph.Power(graph.Power(graph.Input(Matrix(kSide))));
    const std::string x = graph.Input(Matrix(size));
    const Plan plan = Must(Fit(graph.Build({chain, graph.Add("MatMul", {x, x})})));
    EXPECT_EQ(DevicesOf(plan).size(), size == kSide ? 2U : 1U);
    EXPECT_EQ(plan.report.placement.back().rule,
              size == kSide ? "earliest_finish" : "best_overall");
  }
}

TEST_F(Placing, AFasterGpuGetsMoreOfTheWork) {
  machine_ = MachineWith(2);
  machine_.devices[1].float32_flops *= 3;
  TestGraph graph;
  std::vector<std::string> chains(8);
  for (std::string& chain : chains) chain = graph.Power(graph.Input(Matrix(kSide)));
  const Plan plan = Must(Fit(graph.Build(chains)));
  EXPECT_NEAR(std::ranges::count(plan.report.placement, 1, &Report::Placement::device), 66, 4);
}

TEST_F(Placing, WorkFollowsResidentDataUnlessMovingPays) {
  resident_on_ = 1;
  situation_.backlog = {0, 1e-3, 0, 0};
  const Report::Placement placed = Last(Square());
  EXPECT_EQ(placed.device, 1);
  EXPECT_EQ(placed.rule, "next_to_data");
  EXPECT_SAYS(placed.reason, "16.0 MiB");
  situation_.backlog[1] = 1;
  EXPECT_EQ(Last(Square()).device, 0);
}

TEST_F(Placing, AWithheldGpuIsOnlyForItsPins) {
  machine_.devices[0].withheld = "leased to ann";
  EXPECT_EQ(Last(Square()).device, 1);
  EXPECT_EQ(Last(Square(kSide, "gpu")).device, 1);
  EXPECT_EQ(Last(Square(kSide, "/gpu:0")).device, 0);
  EXPECT_SAYS(Last(Square(kSide, "/gpu:0")).reason, "must wait, as gpu0 is leased to ann");
  soft_ = true;
  const Report::Placement moved = Last(Square(kSide, "/gpu:0"));
  EXPECT_EQ(moved.device, 1);
  EXPECT_EQ(moved.rule, "soft_placement");
  EXPECT_SAYS(moved.reason, "leased to ann");
}

TEST_F(Placing, WithEveryGpuWithheldHeavyWorkWaitsUnlessPlacementIsSoft) {
  for (int gpu = 0; gpu < 3; ++gpu) machine_.devices[gpu].withheld = "drained";
  EXPECT_EQ(Last(Square()).device, 0);
  EXPECT_EQ(Last(Square(4, "gpu")).device, 0);
  const Report light = Must(Fit(Square(256))).report;
  EXPECT_EQ(light.placement.back().rule, "no_gpu");
  EXPECT_SAYS(light.placement.back().reason, "gpu2 is drained");
  EXPECT_EQ(light.fallback_cause, "");
  soft_ = true;
  for (const char* hint : {"", "gpu", "/gpu:1"}) {
    const Report heavy = Must(Fit(Square(kSide, hint))).report;
    EXPECT_EQ(heavy.placement.back().device, 3);
    EXPECT_SAYS(heavy.fallback_cause, "gpu0 is drained");
    EXPECT_SAYS(heavy.warnings.back(), "heavy work is placed on the CPU");
  }
}

TEST_F(Placing, AGpuThatOthersUseIsTheLastResort) {
  machine_ = MachineWith(2);
  machine_.devices[0].outside_users = "python (pid 71, ann)";
  situation_.backlog = {0, 100, 0};
  EXPECT_EQ(Last(Square()).device, 1);
  EXPECT_SAYS(Last(Square()).reason, "gpu0 is in use by python (pid 71, ann)");
  machine_.capacity[2] = kSquareBytes;
  EXPECT_EQ(Last(Square()).device, 0);
  EXPECT_SAYS(Last(Square()).reason, "it must share");
}

TEST_F(Placing, OccupiedMemoryIsNotCountedOn) {
  machine_ = MachineWith(2, 1, 3 * kSquareBytes);
  situation_.occupied = {0, 2 * kSquareBytes, 0};
  const Report::Placement placed = Last(Square());
  EXPECT_EQ(placed.device, 1);
  EXPECT_EQ(placed.rule, "memory");
  EXPECT_SAYS(placed.reason, "32.0 MiB on gpu0, which has 16.0 MiB");
  const absl::Status refusal = Fit(Square(kSide, "/gpu:0")).status();
  EXPECT_EQ(ErrorField(refusal, "device"), "gpu0");
  EXPECT_EQ(ErrorField(refusal, "needed_bytes"), absl::StrCat(2 * kSquareBytes));
  EXPECT_EQ(ErrorField(refusal, "available_bytes"), absl::StrCat(kSquareBytes));
}

TEST_F(Placing, ALeanerOrderIsTriedBeforeRefusing) {
  TestGraph graph;
  std::vector<std::string> branches(8);
  for (std::string& branch : branches) {
    const std::string x = graph.Input({DType::kFloat32, {kSide, 4}}, "/gpu:0");
    const std::string wide =
        graph.Add("MatMul", {x, graph.Input({DType::kFloat32, {4, kSide}}, "/gpu:0")}, "/gpu:0");
    branch = graph.Add("MatMul", {wide, x}, "/gpu:0");
  }
  const auto program = graph.Build(branches);
  EXPECT_GT(Must(Fit(program)).memory[1].bytes, 8 * kSquareBytes);
  machine_.capacity[1] = 2 * kSquareBytes;
  EXPECT_LE(Must(Fit(program)).memory[1].bytes, 2 * kSquareBytes);
}

TEST_F(Placing, PinnedLayersThatDoNotFitAtOnceAreUploadedInTurn) {
  const auto program = Layers(12, "/gpu:0");
  const double overlapped = Must(Fit(program)).predicted_seconds;
  machine_.capacity[1] = 3 * kSquareBytes;
  const Plan plan = Must(Fit(program));
  EXPECT_EQ(plan.memory[1].bytes, 3 * kSquareBytes);
  EXPECT_NEAR(plan.predicted_seconds - overlapped,
              11 * CopySeconds(machine_, kHostMemory, 1, kSquareBytes), 1e-3);
}

TEST_F(Placing, AGraphTooLargeForOneGpuRunsAcrossSeveral) {
  // The way back needs every result of the way out, so no order is lean.
  TestGraph graph;
  std::vector<std::string> out = {graph.Input(Matrix(kSide))};
  for (int i = 0; i < 12; ++i) out.push_back(graph.Add("MatMul", {out.back(), out.back()}));
  std::string back = out.back();
  for (int i = 11; i > 0; --i) back = graph.Add("MatMul", {back, out[i]});
  const auto program = graph.Build({back});
  EXPECT_EQ(DevicesOf(Must(Fit(program))).size(), 1U);

  machine_ = MachineWith(3, 1, 8 * kSquareBytes);
  const Plan plan = Must(Fit(program));
  EXPECT_GT(DevicesOf(plan).size(), 1U);
  EXPECT_FALSE(DevicesOf(plan).contains(3));
  for (int memory = 1; memory <= 3; ++memory)
    EXPECT_LE(plan.memory[memory].bytes, 8 * kSquareBytes);
  EXPECT_GT(std::ranges::count(plan.report.placement, "memory", &Report::Placement::rule), 0);
  machine_ = MachineWith(1, 1, 8 * kSquareBytes);
  EXPECT_TRUE(absl::IsResourceExhausted(Fit(program).status()));
}

}  // namespace
}  // namespace gpuyard::server
