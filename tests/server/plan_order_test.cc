#include <gtest/gtest.h>

#include <map>
#include <numeric>
#include <random>
#include <set>

#include "server/placement/fitting.h"
#include "tests/server/graphs.h"

namespace gpuyard::server {
namespace {

// Runs a plan's stages in a random order of those that its waits allow, with a number standing for
// each tensor. A place that is reused too soon then holds the wrong number under some order.
class SymbolicRun {
 public:
  SymbolicRun(const Plan& plan, const PlanOptions& options, const Machine& machine,
              std::mt19937& random)
      : plan_(plan),
        program_(*plan.program),
        options_(options),
        machine_(machine),
        random_(random),
        expected_(program_.tasks.size()),
        memory_of_slot_(plan.slots.size()) {
    std::iota(memory_of_slot_.begin(), memory_of_slot_.end(), 0);
    for (int32_t i = 0; i < std::ssize(program_.tasks); ++i) {
      expected_[i] = Mix(program_.tasks[i].node, {});
      for (int32_t slot = 0; slot < std::ssize(plan.slots); ++slot) {
        if (plan.slots[slot].kind == Slot::Kind::kFeed &&
            plan.slots[slot].feed == program_.tasks[i].feed) {
          residents_[slot] = At({slot, 0}) = expected_[i];
          allocated_.insert(slot);
        }
      }
    }
  }

  void Check() {
    const auto stages = static_cast<int32_t>(plan_.stages.size());
    RunPart(0, plan_.loop ? plan_.loop->first : stages, plan_.loads);
    Expect();
    if (plan_.loop.has_value()) {
      for (int iteration = 0; iteration < 3; ++iteration) {
        if (iteration > 0) Carry();
        RunPart(plan_.loop->first, plan_.loop->end, {});
      }
      RunPart(plan_.loop->end, stages, {});
    }
    for (size_t i = 0; i < plan_.outputs.size(); ++i) {
      ASSERT_EQ(At(plan_.outputs[i]), expected_[program_.outputs[i]]);
    }
    for (const auto& [slot, value] : residents_) {
      const int32_t feed = plan_.slots[slot].feed;
      const bool lost =
          std::ranges::count(plan_.overwritten_feeds, feed, &Plan::OverwrittenFeed::feed) > 0;
      ASSERT_TRUE(lost ? std::ranges::count(options_.expendable_feeds, feed) > 0
                       : At({slot, 0}) == value);
    }
    for (const Plan::Load& load : plan_.loads) {
      ASSERT_TRUE(direct_copies_ == 0 || load.overwriter == kNone);
    }
  }

  int direct_copies() const { return direct_copies_; }

 private:
  uint64_t& At(Address address) {
    return contents_[{memory_of_slot_[address.slot], address.offset}];
  }

  void Expect() {
    for (size_t i = 0; i < program_.tasks.size(); ++i) {
      const Task& task = program_.tasks[i];
      if (task.kind == Task::Kind::kSource) continue;
      std::vector<uint64_t> inputs;
      inputs.reserve(task.inputs.size());
      for (const int32_t input : task.inputs) inputs.push_back(expected_[input]);
      expected_[i] = task.kind == Task::Kind::kView ? inputs[0] : Mix(task.node, inputs);
    }
  }

  void Carry() {
    const std::vector<uint64_t> before = expected_;
    for (const auto& [output, feed] : options_.loop->carries) {
      const int32_t source = program_.fates[program_.graph->feeds[feed].node].task;
      if (source != kNone) expected_[source] = before[program_.outputs[output]];
    }
    Expect();
    for (const auto& [a, b] : plan_.loop->swaps) std::swap(memory_of_slot_[a], memory_of_slot_[b]);
  }

  // Numbers from `end` up stand for the arrival of each load.
  void RunPart(int32_t first, int32_t end, const std::vector<Plan::Load>& loads) {
    std::vector<int32_t> waits;
    waits.reserve(plan_.stages.size());
    for (const Stage& stage : plan_.stages) waits.push_back(stage.waits);
    for (const Plan::Load& load : loads) {
      for (const int32_t reader : load.readers) ++waits[reader];
    }
    std::vector<int32_t> ready;
    for (int32_t i = first; i < end + std::ssize(loads); ++i) {
      if (i >= end || waits[i] == 0) ready.push_back(i);
    }
    int32_t ran = 0;
    while (!ready.empty()) {
      std::swap(ready[random_() % ready.size()], ready.back());
      const int32_t next = ready.back();
      ready.pop_back();
      ran += next < end ? 1 : 0;
      for (const int32_t stage : next < end ? Run(next) : Load(loads[next - end])) {
        ASSERT_LT(stage, end);
        if (stage != kNone && --waits[stage] == 0) ready.push_back(stage);
      }
    }
    ASSERT_EQ(ran, end - first) << "deadlock";
  }

  static uint64_t Mix(int32_t node, const std::vector<uint64_t>& inputs) {
    uint64_t value = node + 1;
    for (const uint64_t input : inputs)
      value = (value ^ (value >> 29)) * 0x9E3779B97F4A7C15U + input;
    return value;
  }

  std::vector<int32_t> Load(const Plan::Load& load) {
    At(load.address) = expected_[load.task];
    intact_[&At(load.address)] = &load;
    return load.readers;
  }

  void CheckDirectCopy(const Stage& stage, int32_t slot) {
    ++direct_copies_;
    EXPECT_EQ(std::ranges::count(machine_.devices[stage.device].direct_sources,
                                 Machine::GpuOf(plan_.slots[slot].memory)),
              1);
    EXPECT_TRUE(allocated_.contains(memory_of_slot_[slot]));
  }

  std::vector<int32_t> Run(int32_t index) {
    const Stage& stage = plan_.stages[index];
    for (size_t i = 0; i < stage.steps.size(); ++i) {
      const Step& step = stage.steps[i];
      const auto* copy = step.kernel.As<CopyKernel>();
      const auto at = [&](Address address, CopyKernel::Direction on_host_if) -> uint64_t& {
        const bool on_host = copy != nullptr && copy->direction == on_host_if;
        EXPECT_EQ(plan_.slots[stage.slots[address.slot]].memory,
                  on_host ? kHostMemory : machine_.MemoryOf(stage.device));
        allocated_.insert(memory_of_slot_[stage.slots[address.slot]]);
        return At({stage.slots[address.slot], address.offset});
      };
      std::vector<uint64_t> inputs;
      inputs.reserve(step.inputs.size());
      for (const Address& input : step.inputs) {
        if (copy != nullptr && copy->direction == CopyKernel::Direction::kPeer) {
          CheckDirectCopy(stage, stage.slots[input.slot]);
          inputs.push_back(At({stage.slots[input.slot], input.offset}));
        } else {
          inputs.push_back(at(input, CopyKernel::Direction::kUpload));
        }
      }
      uint64_t& output = at(step.output, CopyKernel::Direction::kDownload);
      output = copy != nullptr ? inputs[0] : Mix(program_.tasks[stage.step_tasks[i]].node, inputs);
      if (const auto load = intact_.extract(&output)) {
        // A carried feed is overwritten only in the second iteration.
        const bool carried = plan_.slots[load.mapped()->address.slot].kind == Slot::Kind::kCarried;
        EXPECT_EQ(load.mapped()->overwriter, carried ? plan_.loop->first : index);
      }
    }
    std::vector<int32_t> freed = stage.dependents;
    freed.push_back(stage.next_in_lane);
    return freed;
  }

  const Plan& plan_;
  const Program& program_;
  const PlanOptions& options_;
  const Machine& machine_;
  std::mt19937& random_;
  std::vector<uint64_t> expected_;
  std::vector<int32_t> memory_of_slot_;
  std::map<int32_t, uint64_t> residents_;
  std::map<std::pair<int32_t, int64_t>, uint64_t> contents_;
  std::set<int32_t> allocated_;  // The slots' memories that their own device has met.
  std::map<const uint64_t*, const Plan::Load*> intact_;
  int direct_copies_ = 0;
};

TEST(Plan, RandomPlansKeepPinsAndAreRightInEveryOrder) {
  const std::vector<std::string> hints = {"/gpu:0", "/gpu:1", "/gpu:2", "/cpu:0",
                                          "/cpu:1", "gpu",    "",       ""};
  const std::vector<std::string> ops = {"MatMul",   "Add",       "Sum",    "Neg",
                                        "Identity", "Transpose", "Softmax"};
  int direct_copies = 0;
  size_t overwritten_feeds = 0;
  for (unsigned seed = 0; seed < 600; ++seed) {
    SCOPED_TRACE(seed);
    std::mt19937 random(seed);
    const auto pick = [&](const auto& items) { return items[random() % items.size()]; };
    Machine machine = MachineWith(3, 2);
    for (DeviceModel& device : machine.devices) device.emulated = device.is_gpu && seed % 2 == 0;
    for (int32_t pair = 0; pair < 9 && seed % 5 < 3; ++pair) {
      if (pair / 3 != pair % 3 && random() % 3 > 0)
        machine.devices[pair / 3].direct_sources.push_back(pair % 3);
    }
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
    const std::string of_feed = graph.Add("Neg", {nodes[seed % 3]}, "/cpu:0");
    const auto program = graph.Build({nodes.back(), pick(nodes), pick(nodes), of_feed});
    PlanOptions options = PlainOptions(*program);
    for (int32_t& device : options.feed_devices) device = pick(std::vector{kNone, kNone, 0, 2, 3});
    for (auto& delivery : options.deliveries)
      delivery = static_cast<PlanOptions::Delivery>(random() % 3);
    for (int32_t feed = 0; feed < 3; ++feed) {
      if (options.feed_devices[feed] == 3 && seed % 4 > 0) options.expendable_feeds.push_back(feed);
    }
    if (seed % 3 == 0) {
      options.loop = PlanOptions::Loop();
      for (int32_t feed = 0; feed < 3; ++feed) {
        const auto output = static_cast<int32_t>(random() % (program->outputs.size() + 1));
        if (output < std::ssize(program->outputs)) options.loop->carries.push_back({output, feed});
      }
    }
    // Not split, since a number stands for a whole tensor. split_test.cc has those plans.
    const Constraints constraints = Must(ResolveConstraints(*program->graph, options, machine));
    const Plan plan = Must(FitProgram(program, constraints, options, machine, {}));
    for (size_t i = 0; i < pins.size(); ++i) {
      const int32_t device = plan.report.placement[i].device;
      if (device == kNone || hints[pins[i]].empty()) continue;
      ASSERT_TRUE(hints[pins[i]] == "gpu" ? device < 3 : device == static_cast<int32_t>(pins[i]));
    }
    overwritten_feeds += plan.overwritten_feeds.size();
    for (int order = 0; order < 5; ++order) {
      SymbolicRun run(plan, options, machine, random);
      ASSERT_NO_FATAL_FAILURE(run.Check());
      direct_copies += run.direct_copies();
    }
  }
  EXPECT_GT(direct_copies, 1000);
  EXPECT_GT(overwritten_feeds, 0);
}

}  // namespace
}  // namespace gpuyard::server
