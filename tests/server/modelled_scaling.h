// Unpinned reference program B at N = 10000, planned for GPUs of 4 TFLOP/s on 12 GB/s links.
#pragma once

#include <array>

#include "tests/server/graphs.h"

namespace gpuyard::server {

// A number of GPUs, and the least speed-up over one.
inline constexpr std::array<std::pair<int, double>, 3> kScalingTargets = {
    {{2, 1.9}, {4, 3.6}, {8, 6.3}}};

inline constexpr int32_t kOnHost = kNone;

// `holder` is the GPU on which both inputs are resident, or kOnHost.
inline Plan PlanPowers(int gpus, int32_t holder) {
  TestGraph graph;
  const std::string a = graph.Power(graph.Input(Matrix(10000)));
  const std::string b = graph.Power(graph.Input(Matrix(10000)));
  const auto program = graph.Build({graph.Add("Sum", {a, b}, "/cpu:0")});
  const Machine machine = MachineWith(gpus);
  PlanOptions options = PlainOptions(*program);
  options.feed_devices.assign(2, holder == kOnHost ? machine.first_cpu() : holder);
  return Must(MakePlan(program, options, machine, {}));
}

}  // namespace gpuyard::server
