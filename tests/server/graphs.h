// Short ways to write graphs and machines in tests.
#pragma once

#include <absl/strings/str_cat.h>

#include <stdexcept>

#include "server/graph/program.h"
#include "server/placement/plan.h"

namespace gpuyard::server {

// Fails the test that calls it.
template <typename T>
T Must(absl::StatusOr<T> value) {
  if (!value.ok()) throw std::runtime_error(value.status().ToString());
  return *std::move(value);
}

inline Attribute List(const std::vector<int64_t>& integers) {
  Attribute::List list;
  for (const int64_t integer : integers) list.push_back({absl::StrCat(integer)});
  return {list};
}

class TestGraph {
 public:
  std::string Input(const TensorType& type, std::string device = "") {
    options_.feeds.push_back({type});
    return Add("Input", {}, std::move(device), {{"dtype", {std::string(DTypeName(type.dtype))}}});
  }

  std::string Add(std::string op, std::vector<std::string> inputs, std::string device = "",
                  AttributeMap attributes = {}) {
    const std::string name = absl::StrCat("n", definition_.nodes.size());
    definition_.nodes.push_back(
        {name, std::move(op), std::move(inputs), std::move(device), std::move(attributes)});
    definition_.nodes.back().from_model = from_model;
    return name;
  }

  // Ten products of `matrix` onto itself.
  std::string Power(const std::string& matrix, const std::string& device = "") {
    std::string power = matrix;
    for (int i = 0; i < 10; ++i) power = Add("MatMul", {matrix, power}, device);
    return power;
  }

  std::shared_ptr<const Graph> Check(std::vector<std::string> outputs) {
    static int count = 0;
    definition_.outputs = std::move(outputs);
    return Must(CheckGraph(definition_, absl::StrCat("graph", ++count)));
  }

  std::shared_ptr<const Program> Build(std::vector<std::string> outputs, bool fast = false) {
    options_.fast = fast;
    return std::make_shared<Program>(Must(Specialize(Check(std::move(outputs)), options_)));
  }

  bool from_model = false;  // For the nodes that are added from now on.

 private:
  GraphDefinition definition_;
  ProgramOptions options_;
};

inline TensorType Matrix(int64_t size) { return {DType::kFloat32, {size, size}}; }

template <typename K>
std::vector<K> KernelsOf(const Program& program) {
  std::vector<K> kernels;
  for (const Task& task : program.tasks) {
    const K* kernel = task.kernel.As<K>();
    if (task.kind == Task::Kind::kKernel && kernel != nullptr) kernels.push_back(*kernel);
  }
  return kernels;
}

inline int64_t KernelCount(const Program& program) {
  return std::ranges::count(program.tasks, Task::Kind::kKernel, &Task::kind);
}

inline TensorType Floats(Shape shape) { return {DType::kFloat32, std::move(shape)}; }

inline Machine MachineWith(int gpus, int cpus = 1, int64_t gpu_bytes = int64_t{16} << 30) {
  Machine machine{.capacity = {int64_t{64} << 30},
                  .no_gpu_cause = gpus == 0 ? "there is none" : ""};
  for (int i = 0; i < gpus; ++i) {
    machine.devices.push_back(
        {absl::StrCat("gpu", i), "", true, i, false, "", false, 4e12, 1e11, 2e11});
    machine.capacity.push_back(gpu_bytes);
  }
  for (int i = 0; i < cpus; ++i) {
    machine.devices.push_back(
        {absl::StrCat("cpu", i), "", false, i, false, "", false, 2e11, 1e11, 3e10});
  }
  return machine;
}

inline PlanOptions PlainOptions(const Program& program) {
  return {.feed_devices = std::vector(program.graph->feeds.size(), kNone),
          .deliveries = std::vector(program.outputs.size(), PlanOptions::Delivery::kReturned)};
}

inline absl::StatusOr<Plan> PlanOn(const Machine& machine,
                                   const std::shared_ptr<const Program>& program,
                                   const std::vector<double>& backlog = {}) {
  return MakePlan(program, PlainOptions(*program), machine, {backlog});
}

}  // namespace gpuyard::server
