#include <gtest/gtest.h>

#include <random>
#include <set>

#include "tests/server/graphs.h"
#include "tests/server/modelled_scaling.h"

namespace gpuyard::server::splitting {
namespace {

constexpr int64_t kSide = 10000;
constexpr int64_t kOperandBytes = 4 * kSide * kSide;
using Devices = std::set<int32_t>;

// Its nodes are the two inputs and the product.
std::shared_ptr<const Program> OneProduct(const Shape& a, const Shape& b,
                                          const std::string& device = "") {
  TestGraph graph;
  const std::vector inputs = {graph.Input({DType::kFloat32, a}), graph.Input({DType::kFloat32, b})};
  return graph.Build({graph.Add("MatMul", inputs, device)});
}

std::shared_ptr<const Program> SquareProduct(const std::string& device = "") {
  return OneProduct({kSide, kSide}, {kSide, kSide}, device);
}

Devices SplitOver(const Plan& plan, int32_t node = 2) {
  const std::vector<int32_t>& devices = plan.report.placement[node].split_over;
  return {devices.begin(), devices.end()};
}

int64_t BytesCopied(const Plan& plan) {
  int64_t bytes = 0;
  for (const Report::Copy& copy : plan.report.copies) bytes += copy.bytes;
  return bytes;
}

TEST(Split, ReferenceProgramScalesAsModelled) {
  for (const int32_t holder : {kOnHost, 0}) {
    for (const auto& [gpus, target] : kScalingTargets) {
      EXPECT_GE(
          PlanPowers(1, holder).predicted_seconds / PlanPowers(gpus, holder).predicted_seconds,
          target)
          << gpus << " GPUs";
    }
  }
}

TEST(Split, ReferenceProgramUsesFourGpusWithNoExchange) {
  const Plan plan = PlanPowers(4, kOnHost);
  Devices named;
  for (int32_t node = 1; node <= 10; ++node) {
    const Report::Placement& entry = plan.report.placement[node];
    EXPECT_EQ(entry.rule, "split");
    EXPECT_EQ(SplitOver(plan, node), (Devices{0, 1, 2, 3}));
    EXPECT_EQ(entry.device, entry.split_over[0]);
    named.insert(entry.device);
  }
  EXPECT_EQ(named, (Devices{0, 1, 2, 3}));
  EXPECT_EQ(plan.report.placement.back().rule, "pinned");
  // Both inputs to each GPU, and both powers back.
  EXPECT_EQ(BytesCopied(plan), (2 * 4 + 2) * kOperandBytes);
}

TEST(Split, RowsTravelOnceAndLandInPlace) {
  const Plan plan = Must(PlanOn(MachineWith(4), OneProduct({4 * kSide, kSide}, {kSide, kSide})));
  EXPECT_TRUE(plan.report.placement[2].reason.starts_with("split by rows over 4 devices"));
  EXPECT_EQ(BytesCopied(plan), (4 + 4 + 4) * kOperandBytes);
  for (const Stage& stage : plan.stages) EXPECT_LT(stage.device, 4) << "the CPU has nothing to do";
}

TEST(Split, LayersStaySplitThroughBiasesAndSoftmax) {
  TestGraph graph;
  std::string x = graph.Add("Tanh", {graph.Input({DType::kFloat32, {4 * kSide, kSide}})});
  for (const char* op : {"Relu", "Softmax"}) {
    const std::string product = graph.Add("MatMul", {x, graph.Input(Matrix(kSide))});
    x = graph.Add(op, {graph.Add("Add", {product, graph.Input({DType::kFloat32, {kSide}})})});
  }
  const Plan plan = Must(PlanOn(MachineWith(2), graph.Build({x})));
  const int64_t weights = 2 * (kOperandBytes + 4 * kSide);
  EXPECT_EQ(BytesCopied(plan), 4 * kOperandBytes + 2 * weights + 4 * kOperandBytes);
  EXPECT_EQ(SplitOver(plan, 1), (Devices{0, 1}));
}

TEST(Split, AFasterGpuGetsMore) {
  Machine machine = MachineWith(2);
  machine.devices[1].float32_flops *= 3;
  std::vector<double> seconds(3);
  for (const Stage& stage : Must(PlanOn(machine, SquareProduct())).stages) {
    if (stage.lane == Lane::kCompute) seconds[stage.device] += stage.seconds;
  }
  EXPECT_GT(seconds[0], 0);
  EXPECT_NEAR(seconds[0], seconds[1], 0.1 * seconds[1]);
}

TEST(Split, KeepsToTheKindOfDevice) {
  EXPECT_EQ(SplitOver(Must(PlanOn(MachineWith(2, 2), SquareProduct("gpu")))), (Devices{0, 1}));
  EXPECT_EQ(SplitOver(Must(PlanOn(MachineWith(2, 2), SquareProduct("cpu")))), (Devices{2, 3}));
  EXPECT_EQ(SplitOver(Must(PlanOn(MachineWith(0, 2), SquareProduct()))), (Devices{0, 1}));
  EXPECT_EQ(SplitOver(Must(PlanOn(MachineWith(1, 2), SquareProduct()))), Devices{});
  EXPECT_EQ(SplitOver(Must(PlanOn(MachineWith(2, 2), SquareProduct("/gpu:1")))), Devices{});
}

TEST(Split, TakesOnlyIdleGpus) {
  Machine machine = MachineWith(6);
  machine.devices[0].withheld = "leased to ann";
  machine.devices[1].outside_users = "python (pid 71, ann)";
  const std::vector<double> backlog = {0, 0, 0.4, 0.002, 0, 0, 0};
  EXPECT_EQ(SplitOver(Must(PlanOn(machine, SquareProduct(), backlog))), (Devices{3, 4, 5}));
  EXPECT_EQ(SplitOver(Must(PlanOn(MachineWith(2), SquareProduct(), {1, 1, 0}))), Devices{});
}

TEST(Split, LeavesAGpuToTheJobsOwnPinnedWork) {
  TestGraph graph;
  const std::string input = graph.Input(Matrix(kSide));
  const std::string free = graph.Power(input);
  const std::string pinned = graph.Add("MatMul", {graph.Input(Matrix(kSide)), input}, "/gpu:0");
  const std::string more = graph.Add("MatMul", {pinned, pinned}, "/gpu:0");
  const auto program = graph.Build({free, graph.Add("MatMul", {more, more}, "/gpu:0")});
  EXPECT_EQ(SplitOver(Must(PlanOn(MachineWith(4), program))), (Devices{1, 2, 3}));
}

TEST(Split, NotForAMarginalGain) {
  EXPECT_EQ(SplitOver(Must(PlanOn(MachineWith(4), OneProduct({500, 500}, {500, 500})))), Devices{});
  Machine machine = MachineWith(2);
  machine.devices[1].float32_flops /= 20;
  EXPECT_EQ(SplitOver(Must(PlanOn(machine, SquareProduct()))), Devices{});
}

TEST(Split, FitsOperandsThatAreEachLargerThanAGpuEvenIfAllAreBusy) {
  const Machine machine = MachineWith(2, 1, kOperandBytes / 2);
  const Plan plan = Must(PlanOn(machine, SquareProduct("gpu"), {100, 100, 0}));
  EXPECT_EQ(SplitOver(plan), (Devices{0, 1}));
  EXPECT_TRUE(plan.report.placement[2].reason.ends_with("tile by tile"));
  for (const int32_t memory : {1, 2}) EXPECT_LE(plan.memory[memory].bytes, kOperandBytes / 2);
  EXPECT_TRUE(absl::IsResourceExhausted(PlanOn(machine, SquareProduct("/gpu:0")).status()));
}

TEST(Split, ALoopSendsSlicesOfAFixedInputOnce) {
  const auto program = OneProduct({kSide, kSide}, {kSide, 1});
  PlanOptions options = PlainOptions(*program);
  options.loop = PlanOptions::Loop{{{0, 1}}};
  const Plan plan = Must(MakePlan(program, options, MachineWith(4, 1, kOperandBytes / 2), {}));
  ASSERT_EQ(SplitOver(plan).size(), 4U);
  for (int32_t stage = plan.loop->first; stage < plan.loop->end; ++stage) {
    for (const Step& step : plan.stages[stage].steps) {
      const auto* copy = step.kernel.As<CopyKernel>();
      EXPECT_TRUE(copy == nullptr || copy->bytes <= 4 * kSide);
    }
  }
}

// The bytes that a step reads or writes.
struct Touch {
  int32_t stage;
  int32_t slot;
  int64_t begin;
  int64_t end;
  bool writes;
};

std::vector<Touch> TouchesOf(const Plan& plan) {
  std::vector<Touch> touches;
  for (int32_t index = 0; index < std::ssize(plan.stages); ++index) {
    const Stage& stage = plan.stages[index];
    for (size_t i = 0; i < stage.steps.size(); ++i) {
      const Step& step = stage.steps[i];
      const Task& task = plan.program->tasks[stage.step_tasks[i]];
      const auto* copy = step.kernel.As<CopyKernel>();
      const auto add = [&](Address at, const Task& of, bool writes) {
        const int64_t end = at.offset + (copy != nullptr ? copy->bytes : of.bytes);
        EXPECT_TRUE(copy != nullptr || at.offset % kBufferAlignment == 0 ||
                    plan.slots[stage.slots[at.slot]].memory == kHostMemory);
        EXPECT_LE(end, plan.slots[stage.slots[at.slot]].bytes);
        touches.push_back({index, stage.slots[at.slot], at.offset, end, writes});
      };
      for (size_t j = 0; j < step.inputs.size(); ++j)
        add(step.inputs[j], copy != nullptr ? task : plan.program->tasks[task.inputs[j]], false);
      add(step.output, task, true);
    }
  }
  return touches;
}

// Of two stages that touch one byte, and not just to read it, one must wait for the other.
void ExpectNoRace(const Plan& plan) {
  const size_t count = plan.stages.size();
  std::vector<std::vector<bool>> leads_to(count, std::vector<bool>(count));
  for (size_t stage = count; stage-- > 0;) {
    leads_to[stage][stage] = true;
    std::vector<int32_t> followers = plan.stages[stage].dependents;
    if (plan.stages[stage].next_in_lane != kNone)
      followers.push_back(plan.stages[stage].next_in_lane);
    for (const int32_t follower : followers) {
      for (size_t later = follower; later < count; ++later) {
        if (leads_to[follower][later]) leads_to[stage][later] = true;
      }
    }
  }
  const std::vector<Touch> touches = TouchesOf(plan);
  for (auto a = touches.begin(); a != touches.end(); ++a) {
    for (auto b = a + 1; b != touches.end(); ++b) {
      if (a->slot != b->slot || a->end <= b->begin || b->end <= a->begin) continue;
      ASSERT_TRUE(!(a->writes || b->writes) || leads_to[a->stage][b->stage]);
    }
  }
}

TEST(Split, RandomPlansKeepPinsAndHaveNoRaces) {
  const std::vector<std::string> hints = {"/gpu:1", "/cpu:0", "gpu", "", "", "", "", ""};
  const std::vector<std::string> ops = {"MatMul", "MatMul", "Add", "Transpose", "Softmax"};
  int split = 0;
  for (unsigned seed = 0; seed < 100; ++seed) {
    SCOPED_TRACE(seed);
    std::mt19937 random(seed);
    const auto pick = [&](const auto& items) { return items[random() % items.size()]; };
    const int64_t size = pick(std::vector<int64_t>{4001, 6000});
    const bool tight = seed % 4 == 0;
    Machine machine = MachineWith(3, 1, (tight ? 10 : 200) * size * size);
    for (int32_t gpu = 0; gpu < 3 && seed % 3 == 0; ++gpu)
      machine.devices[gpu].direct_sources = {(gpu + 1) % 3, (gpu + 2) % 3};
    TestGraph graph;
    std::vector nodes = {graph.Input(Matrix(size)), graph.Input(Matrix(size))};
    std::vector<std::string> given(2);
    for (int i = 0; i < 6; ++i) {
      const std::string op = pick(ops);
      std::vector inputs = {nodes.back()};
      if (op == "MatMul" || op == "Add") inputs.insert(inputs.begin() + random() % 2, pick(nodes));
      nodes.push_back(graph.Add(op, inputs, given.emplace_back(tight ? "" : pick(hints))));
    }
    const auto program = graph.Build({nodes.back(), pick(nodes)});
    PlanOptions options = PlainOptions(*program);
    for (int32_t& device : options.feed_devices) device = pick(std::vector{kNone, kNone, 2, 3});
    for (auto& delivery : options.deliveries)
      delivery = static_cast<PlanOptions::Delivery>(random() % 3);
    const absl::StatusOr<Plan> plan = MakePlan(program, options, machine, {});
    if (tight && !plan.ok()) continue;
    ASSERT_TRUE(plan.ok());
    for (size_t node = 0; node < nodes.size(); ++node) {
      const Report::Placement& entry = plan->report.placement[node];
      split += entry.rule == "split" ? 1 : 0;
      if (entry.device == kNone || !given[node].starts_with('/')) continue;
      EXPECT_EQ(entry.device, given[node] == "/gpu:1" ? 1 : 3);
      EXPECT_TRUE(entry.split_over.empty());
    }
    ASSERT_NO_FATAL_FAILURE(ExpectNoRace(*plan));
  }
  EXPECT_GT(split, 100);
}

}  // namespace
}  // namespace gpuyard::server::splitting
