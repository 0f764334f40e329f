#include "server/graph/tasks.h"

#include <absl/container/flat_hash_map.h>
#include <absl/hash/hash.h>

#include <algorithm>
#include <array>

#include "server/graph/kernel_work.h"
#include "server/protocol/strides.h"

namespace gpuyard::server {
namespace {

bool CopiesAll(const MapKernel& kernel, const Task& task, const std::vector<Task>& tasks) {
  if (!kernel.program.empty() || kernel.reduction.has_value() || task.inputs.empty()) return false;
  const MapInput& input = kernel.inputs[0];
  return tasks[task.inputs[0]].bytes == task.bytes && input.offset == 0 &&
         AccessOf(kernel.shape, input.strides) == Access::kDense;
}

// Many matrices times one are one tall product, which libraries run much faster.
void MergeBatch(MatMulKernel& kernel) {
  std::array strides = {std::move(kernel.a.batch_strides), std::move(kernel.b.batch_strides)};
  MergeDimensions(kernel.batch, strides);
  if (strides[1].back() == 0 && !kernel.a.transposed &&
      strides[0].back() == kernel.m * kernel.a.leading) {
    kernel.m *= std::exchange(kernel.batch.back(), 1);
    MergeDimensions(kernel.batch, strides);
  }
  kernel.a.batch_strides = std::move(strides[0]);
  kernel.b.batch_strides = std::move(strides[1]);
}

// For a form that is a kernel. It lacks only what must not keep equal expressions from merging.
SharedKernel KernelOf(const Expression& it, bool allow_tf32) {
  return std::visit(
      [&]<typename Form>(const Form& form) -> SharedKernel {
        if constexpr (std::convertible_to<Form, Kernel>) {
          Form kernel = form;
          if constexpr (requires { kernel.node; }) kernel.node = it.node;
          if constexpr (requires { kernel.allow_tf32; }) kernel.allow_tf32 = allow_tf32;
          return kernel;
        } else {
          return {};
        }
      },
      it.form);
}

// Hashes and compares kernels by what they compute.
struct ByMapContent {
  bool operator()(const MapKernel* a, const MapKernel* b) const { return *a == *b; }
  size_t operator()(const MapKernel* kernel) const {
    size_t hash = absl::HashOf(kernel->shape);
    for (const MapInput& it : kernel->inputs)
      hash = absl::HashOf(hash, it.buffer, it.offset, it.strides);
    for (const Instruction& it : kernel->program) hash = absl::HashOf(hash, it.Fields());
    return hash;
  }
};

class TaskMaker {
 public:
  TaskMaker(const Expressions& expressions, const Fusion& fusion, bool allow_tf32,
            std::vector<Task>& tasks)
      : expressions_(expressions),
        fusion_(fusion),
        allow_tf32_(allow_tf32),
        tasks_(tasks),
        task_of_(expressions.size(), kNone),
        register_of_(expressions.size()) {}

  std::vector<int32_t> MakeAll() && {
    int32_t count = 0;
    for (int32_t id = 0; id < expressions_.size(); ++id) {
      if (fusion_.RootOf(id) == id) task_of_[id] = count++;
    }
    tasks_.reserve(count);
    for (root_ = 0; root_ < expressions_.size(); ++root_) {
      if (task_of_[root_] == kNone) continue;
      Task& task = tasks_.emplace_back();
      Make(expressions_[root_], task);
      if (task.kernel.get() != nullptr) task.flops = WorkOf(*task.kernel).flops;
    }
    return std::move(task_of_);
  }

 private:
  void Make(const Expression& it, Task& task) {
    task.kind = Task::Kind::kKernel;
    task.node = it.node;
    task.type = it.type;
    task.bytes = ByteSize(it.type);
    task.traffic_bytes = static_cast<double>(task.bytes);
    if (Fusion::IsMap(it)) return MakeMap(it, task);
    for (const int32_t input : it.inputs) {
      task.inputs.push_back(task_of_[input]);
      task.traffic_bytes += static_cast<double>(ByteSize(expressions_[input].type));
    }
    const bool allow_tf32 = allow_tf32_ && it.type.dtype == DType::kFloat32;
    if (const auto* source = it.As<Expression::Source>()) {
      task.kind = Task::Kind::kSource;
      task.feed = source->feed;
      if (task.feed == kNone) task.constant = source->value;
    } else if (it.As<Expression::Product>() != nullptr) {
      MakeProduct(it, allow_tf32, task);
    } else if (const auto* call = it.As<Expression::ModelCall>()) {
      task.kind = Task::Kind::kCall;
      task.index = call->index;
    } else if (const auto* result = it.As<Expression::Result>()) {
      task.kind = Task::Kind::kResult;
      task.index = result->index;
    } else if (it.As<Expression::Reshape>() != nullptr) {
      task.kind = Task::Kind::kView;
    } else {
      task.kernel = KernelOf(it, allow_tf32);
      // It reads only the rows that it writes.
      if (it.As<GatherKernel>() != nullptr)
        task.traffic_bytes = 2 * static_cast<double>(task.bytes);
    }
  }

  void MakeProduct(const Expression& it, bool allow_tf32, Task& task) const {
    const Shape& shape = it.type.shape;
    MatMulKernel kernel{.dtype = it.type.dtype,
                        .m = shape.end()[-2],
                        .n = shape.back(),
                        .k = expressions_[it.inputs[0]].type.shape.back(),
                        .batch = {shape.begin(), shape.end() - 2},
                        .alpha = it.As<Expression::Product>()->alpha,
                        .has_bias = it.inputs.size() == 3,
                        .allow_tf32 = allow_tf32};
    for (const size_t operand : {0, 1}) {
      auto [id, view] = fusion_.MatrixOf(root_, operand);
      task.inputs[operand] = task_of_[id];
      (operand == 0 ? kernel.a : kernel.b) = std::move(view);
    }
    MergeBatch(kernel);
    task.kernel = std::move(kernel);
  }

  void MakeMap(const Expression& it, Task& task) {
    Pass pass = fusion_.PassOf(root_);
    MapKernel kernel{.shape = std::move(pass.shape), .reduction = pass.reduction};
    for (const Reading& member : fusion_.MembersOf(root_)) {
      const Expression& element = expressions_[member.id];
      std::array<int32_t, 3> operands = {kNone, kNone, kNone};
      for (size_t i = 0; i < element.inputs.size(); ++i) {
        operands[i] = RegisterFor(fusion_.InputOf(member, i), kernel, task);
      }
      const ElementOp op = element.As<Expression::Element>()->op;
      const DType dtype = element.type.dtype;
      // A kernel that names no node can serve many.
      const bool can_fail = !IsFloating(dtype) && (Divides(op) || op == ElementOp::kPow);
      register_of_[member.id] = Append(
          {op, dtype, operands[0], operands[1], operands[2], can_fail ? element.node : 0}, kernel);
    }
    if (it.As<Expression::Element>() == nullptr) {
      RegisterFor({pass.reduction.has_value() ? it.inputs[0] : root_, pass.map}, kernel, task);
    }
    Finish(kernel, task);
    if (CopiesAll(kernel, task, tasks_)) task.kind = Task::Kind::kView;
    task.kernel = Share(std::move(kernel));
  }

  SharedKernel Share(MapKernel kernel) {
    if (const auto found = maps_.find(&kernel); found != maps_.end()) return found->second;
    SharedKernel shared(std::move(kernel));
    maps_.emplace(shared.As<MapKernel>(), shared);
    return shared;
  }

  // Until the number of inputs is known, instructions are numbered after the most there can be.
  static int32_t Append(const Instruction& instruction, MapKernel& kernel) {
    kernel.program.push_back(instruction);
    return static_cast<int32_t>(MapKernel::kMaxInputs + kernel.program.size()) - 1;
  }

  int32_t RegisterFor(Reading named, MapKernel& kernel, Task& task) {
    const auto [id, map] = fusion_.LookThrough(std::move(named), root_);
    const Expression& it = expressions_[id];
    const bool immediate = fusion_.IsImmediate(id, root_);
    if (!immediate && task_of_[id] == kNone) return register_of_[id];
    if (const std::optional<Number> scalar = immediate ? it.Scalar() : std::nullopt) {
      const auto made = std::ranges::find_if(kernel.program, [&](const Instruction& other) {
        return other.op == ElementOp::kConstant && other.dtype == it.type.dtype &&
               Number{other.integer, other.real} == *scalar;
      });
      if (made != kernel.program.end())
        return MapKernel::kMaxInputs + (made - kernel.program.begin());
      return Append({.dtype = it.type.dtype, .integer = scalar->integer, .real = scalar->real},
                    kernel);
    }
    StridedView view = Locate(map, it.type.shape, kernel.shape.size());
    MapInput input{it.type.dtype, kNone, view.offset, std::move(view.strides)};
    if (!immediate) {
      input.buffer = std::ranges::find(task.inputs, task_of_[id]) - task.inputs.begin();
      if (input.buffer == std::ssize(task.inputs)) task.inputs.push_back(task_of_[id]);
    }
    const auto index = std::ranges::find_if(kernel.inputs,
                                            [&](const MapInput& other) {
                                              return other.buffer == input.buffer &&
                                                     other.offset == input.offset &&
                                                     other.strides == input.strides;
                                            }) -
                       kernel.inputs.begin();
    if (index == std::ssize(kernel.inputs)) kernel.inputs.push_back(std::move(input));
    return static_cast<int32_t>(index);
  }

  void Finish(MapKernel& kernel, Task& task) {
    const int64_t count = ElementCount(kernel.shape);
    const auto gap = static_cast<int32_t>(MapKernel::kMaxInputs - kernel.inputs.size());
    for (Instruction& instruction : kernel.program) {
      for (int32_t* operand : {&instruction.a, &instruction.b, &instruction.c}) {
        if (*operand >= std::ssize(kernel.inputs)) *operand -= gap;
      }
    }
    strides_.clear();
    for (MapInput& input : kernel.inputs) {
      strides_.push_back(std::move(input.strides));
      if (input.buffer == kNone) continue;
      task.traffic_bytes += static_cast<double>(
          std::min(tasks_[task.inputs[input.buffer]].bytes, count * DTypeSize(input.dtype)));
    }
    MergeDimensions(kernel.shape, strides_);
    for (size_t i = 0; i < strides_.size(); ++i) kernel.inputs[i].strides = std::move(strides_[i]);
  }

  const Expressions& expressions_;
  const Fusion& fusion_;
  const bool allow_tf32_;
  std::vector<Task>& tasks_;
  std::vector<int32_t> task_of_;
  std::vector<int32_t> register_of_;
  int32_t root_ = 0;  // The one whose task is being made.
  std::vector<Strides> strides_;
  absl::flat_hash_map<const MapKernel*, SharedKernel, ByMapContent, ByMapContent> maps_;
};

}  // namespace

std::vector<int32_t> MakeTasks(const Expressions& expressions, const Fusion& fusion,
                               bool allow_tf32, std::vector<Task>& tasks) {
  return TaskMaker(expressions, fusion, allow_tf32, tasks).MakeAll();
}

}  // namespace gpuyard::server
