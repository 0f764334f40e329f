// Times MakePlan on graphs of 100,000 tasks, for modelled GPUs.
#include <algorithm>
#include <chrono>
#include <cstdio>
#include <random>

#include "tests/server/graphs.h"

namespace gpuyard::server {
namespace {

constexpr int kTasks = 100'000;
constexpr int kRepeats = 3;

// Products, which do not fuse, in layers of `width`. Each reads two of the layer before.
std::shared_ptr<const Program> Layers(int width, int64_t size, const std::string& device) {
  std::mt19937 random(1);  // NOLINT(bugprone-random-generator-seed): every run times one graph.
  TestGraph graph;
  std::vector<std::string> layer(width);
  for (std::string& node : layer) node = graph.Input(Matrix(size), device);
  for (int tasks = width; tasks < kTasks; tasks += width) {
    const std::vector<std::string> before = layer;
    for (int i = 0; i < width; ++i) {
      layer[i] = graph.Add("MatMul", {before[i], before[random() % width]}, device);
    }
  }
  return graph.Build(layer);
}

void Measure(const char* name, const std::shared_ptr<const Program>& program) {
  for (const int gpus : {4, 8}) {
    // With room for the first plan: one that does not fit is planned again.
    Machine machine = MachineWith(gpus);
    std::ranges::fill(machine.capacity, int64_t{1} << 40);
    std::vector<double> seconds(kRepeats);
    for (double& taken : seconds) {
      const auto start = std::chrono::steady_clock::now();
      const Plan plan = Must(PlanOn(machine, program));
      taken = std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
    }
    std::ranges::sort(seconds);
    std::printf("MakePlan, %zu tasks, %s, %d GPUs: %.2f s\n", program->tasks.size(), name, gpus,
                seconds[kRepeats / 2]);
  }
}

}  // namespace
}  // namespace gpuyard::server

int main() {
  using gpuyard::server::Layers;
  using gpuyard::server::Measure;
  Measure("one chain", Layers(1, 256, ""));
  Measure("layers of 100 small products", Layers(100, 64, ""));
  Measure("layers of 100 larger products", Layers(100, 512, ""));
  Measure("the same, pinned", Layers(100, 512, "/gpu:0"));
}
