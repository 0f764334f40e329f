#include <gtest/gtest.h>

#include <map>
#include <random>
#include <set>

#include "gpuyard/errors.h"
#include "tests/server/graphs.h"

namespace gpuyard::server {
namespace {

Machine MachineWith(int gpus, int cpus = 1, int64_t gpu_bytes = int64_t{16} << 30) {
  Machine machine{.capacity = {int64_t{64} << 30},
                  .no_gpu_cause = gpus == 0 ? "there is none" : ""};
  for (int i = 0; i < gpus; ++i) {
    machine.devices.push_back({absl::StrCat("gpu", i), "", true, i, false, "", 4e12, 1e11, 2e11});
    machine.capacity.push_back(gpu_bytes);
  }
  for (int i = 0; i < cpus; ++i) {
    machine.devices.push_back({absl::StrCat("cpu", i), "", false, i, false, "", 2e11, 1e11, 3e10});
  }
  return machine;
}

PlanOptions PlainOptions(const Program& program) {
  return {.feed_devices = std::vector(program.graph->feeds.size(), kNone),
          .deliveries = std::vector(program.outputs.size(), PlanOptions::Delivery::kReturned)};
}

absl::StatusOr<Plan> PlanOn(const Machine& machine, const std::shared_ptr<const Program>& program,
                            const std::vector<double>& backlog = {}) {
  return MakePlan(program, PlainOptions(*program), machine, backlog);
}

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
      PlanOn(MachineWith(2, 1, 1'000'000'000), MatrixPowers(10000)).status();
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

// Runs a plan's stages in a random order of those that its waits allow, with a number standing for
// each tensor. A place that is reused too soon then holds the wrong number under some order.
class SymbolicRun {
 public:
  SymbolicRun(const Plan& plan, const Machine& machine) : plan_(plan), machine_(machine) {
    const Program& program = *plan.program;
    for (int32_t i = 0; i < std::ssize(program.tasks); ++i) {
      const Task& task = program.tasks[i];
      std::vector<uint64_t> inputs;
      for (const int32_t input : task.inputs) inputs.push_back(expected_[input]);
      expected_.push_back(task.kind == Task::Kind::kView ? inputs[0] : Mix(task.node, inputs));
      for (int32_t slot = 0; slot < std::ssize(plan.slots); ++slot) {
        if (plan.slots[slot].kind == Slot::Kind::kFeed &&
            plan.slots[slot].feed == task.feed) {
          contents_[{slot, 0}] = expected_[i];
        }
      }
    }
    for (const Stage& stage : plan.stages) waits_.push_back(stage.waits);
    for (const Plan::Load& load : plan.loads) {
      for (const int32_t reader : load.readers) ++waits_[reader];
    }
  }

  void Check(std::mt19937& random) {
    // Stages, and then the arrival of each feed.
    std::vector<int32_t> ready;
    const auto stages = static_cast<int32_t>(plan_.stages.size());
    for (int32_t i = 0; i < stages + std::ssize(plan_.loads); ++i) {
      if (i >= stages || waits_[i] == 0) ready.push_back(i);
    }
    int32_t ran = 0;
    while (!ready.empty()) {
      std::swap(ready[random() % ready.size()], ready.back());
      const int32_t next = ready.back();
      ready.pop_back();
      ran += next < stages ? 1 : 0;
      for (const int32_t stage :
           next < stages ? Run(plan_.stages[next]) : Load(plan_.loads[next - stages])) {
        if (stage != kNone && --waits_[stage] == 0) ready.push_back(stage);
      }
    }
    ASSERT_EQ(ran, stages) << "deadlock";
    for (size_t i = 0; i < plan_.outputs.size(); ++i) {
      const Address address = plan_.outputs[i];
      ASSERT_EQ((contents_[{address.slot, address.offset}]), expected_[plan_.program->outputs[i]]);
    }
  }

 private:
  static uint64_t Mix(int32_t node, const std::vector<uint64_t>& inputs) {
    uint64_t value = node + 1;
    for (const uint64_t input : inputs)
      value = (value ^ (value >> 29)) * 0x9E3779B97F4A7C15U + input;
    return value;
  }

  std::vector<int32_t> Load(const Plan::Load& load) {
    contents_[{load.address.slot, load.address.offset}] = expected_[load.task];
    return load.readers;
  }

  std::vector<int32_t> Run(const Stage& stage) {
    for (size_t i = 0; i < stage.steps.size(); ++i) {
      const Step& step = stage.steps[i];
      const auto* copy = std::get_if<CopyKernel>(&step.kernel);
      const auto at = [&](Address address, CopyKernel::Direction on_host_if) -> uint64_t& {
        const bool on_host = copy != nullptr && copy->direction == on_host_if;
        EXPECT_EQ(plan_.slots[stage.slots[address.slot]].memory,
                  on_host ? kHostMemory : machine_.MemoryOf(stage.device));
        return contents_[{stage.slots[address.slot], address.offset}];
      };
      std::vector<uint64_t> inputs;
      for (const Address& input : step.inputs)
        inputs.push_back(at(input, CopyKernel::Direction::kUpload));
      at(step.output, CopyKernel::Direction::kDownload) =
          copy != nullptr ? inputs[0] : Mix(stage.step_nodes[i], inputs);
    }
    std::vector<int32_t> freed = stage.dependents;
    freed.push_back(stage.next_in_lane);
    return freed;
  }

  const Plan& plan_;
  const Machine& machine_;
  std::vector<uint64_t> expected_;
  std::map<std::pair<int32_t, int64_t>, uint64_t> contents_;
  std::vector<int32_t> waits_;
};

TEST(Plan, RandomPlansKeepPinsAndAreRightInEveryOrder) {
  const std::vector<std::string> hints = {"/gpu:0", "/gpu:1", "/gpu:2", "/cpu:0",
                                          "/cpu:1", "gpu",    "",       ""};
  const std::vector<std::string> ops = {"MatMul", "Add", "Sum", "Neg", "Identity"};
  for (unsigned seed = 0; seed < 400; ++seed) {
    SCOPED_TRACE(seed);
    std::mt19937 random(seed);
    const auto pick = [&](const auto& items) { return items[random() % items.size()]; };
    Machine machine = MachineWith(3, 2);
    for (DeviceModel& device : machine.devices) device.emulated = device.is_gpu && seed % 2 == 0;
    const TensorType type = Matrix(pick(std::vector<int64_t>{4, 200, 600, 6000}));
    TestGraph graph;
    std::vector<std::string> nodes;
    std::vector<size_t> pins;
    for (int i = 0; i < 30; ++i) {
      const std::string& hint = hints[pins.emplace_back(random() % hints.size())];
      const std::string op = pick(ops);
      std::vector<std::string> inputs(op == "Sum" ? 3 : op == "Add" || op == "MatMul" ? 2 : 1);
      for (std::string& input : inputs)
        input = i < 3 ? "" : nodes[i - 1 - random() % std::min(i, 6)];
      nodes.push_back(i < 3 ? graph.Input(type, hint) : graph.Add(op, inputs, hint));
    }
    const auto program = graph.Build({nodes.back(), pick(nodes), pick(nodes)});
    PlanOptions options = PlainOptions(*program);
    for (int32_t& device : options.feed_devices) device = pick(std::vector{kNone, kNone, 0, 2, 3});
    for (auto& delivery : options.deliveries)
      delivery = static_cast<PlanOptions::Delivery>(random() % 3);
    const Plan plan = Must(MakePlan(program, options, machine, {}));
    for (size_t i = 0; i < pins.size(); ++i) {
      const int32_t device = plan.report.placement[i].device;
      if (device == kNone || hints[pins[i]].empty()) continue;
      ASSERT_TRUE(hints[pins[i]] == "gpu" ? device < 3 : device == static_cast<int32_t>(pins[i]));
    }
    for (int order = 0; order < 10; ++order)
      ASSERT_NO_FATAL_FAILURE(SymbolicRun(plan, machine).Check(random));
  }
}

}  // namespace
}  // namespace gpuyard::server
