#include "server/graph/tasks.h"

#include <algorithm>
#include <array>

#include "server/graph/kernel_work.h"
#include "server/graph/map_tasks.h"
#include "server/protocol/strides.h"

namespace gpuyard::server {
namespace {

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

template <typename Producer>
Producer With(const FoldedEpilogue* epilogue, Producer kernel) {
  if (epilogue == nullptr) return kernel;
  kernel.has_bias = kernel.has_bias || epilogue->bias != kNone;
  kernel.epilogue = {.has_residual = epilogue->residual != kNone, .relu = epilogue->relu};
  return kernel;
}

class TaskMaker {
 public:
  TaskMaker(const Expressions& expressions, const Fusion& fusion, bool allow_tf32,
            std::vector<Task>& tasks)
      : expressions_(expressions),
        fusion_(fusion),
        allow_tf32_(allow_tf32),
        tasks_(tasks),
        task_of_(expressions.size(), kNone),
        maps_(expressions, fusion, task_of_, tasks) {}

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
    if (fusion_.IsMap(root_)) return maps_.Make(root_, task);
    const FoldedEpilogue* epilogue = fusion_.EpilogueOf(root_);
    const int32_t producer = epilogue == nullptr ? root_ : epilogue->producer;
    const Expression& maker = expressions_[producer];
    const absl::InlinedVector<int32_t, 4> inputs = fusion_.InputsOf(root_);
    for (size_t i = 0; i < inputs.size(); ++i) {
      task.inputs.push_back(task_of_[inputs[i]]);
      // A view may show only a part of what the kernel is given.
      const int32_t shown = i < maker.inputs.size() ? maker.inputs[i] : inputs[i];
      task.traffic_bytes += static_cast<double>(ByteSize(expressions_[shown].type));
    }
    const bool allow_tf32 = allow_tf32_ && it.type.dtype == DType::kFloat32;
    if (const auto* source = it.As<Expression::Source>()) {
      task.kind = Task::Kind::kSource;
      task.feed = source->feed;
      if (task.feed == kNone) task.constant = source->value;
    } else if (maker.As<Expression::Product>() != nullptr) {
      task.kernel = With(epilogue, ProductOf(producer, allow_tf32));
    } else if (epilogue != nullptr) {
      task.kernel = With(epilogue, *KernelOf(maker, allow_tf32).As<ConvKernel>());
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

  MatMulKernel ProductOf(int32_t id, bool allow_tf32) const {
    const Expression& it = expressions_[id];
    const Shape& shape = it.type.shape;
    MatMulKernel kernel{.dtype = it.type.dtype,
                        .m = shape.end()[-2],
                        .n = shape.back(),
                        .k = expressions_[it.inputs[0]].type.shape.back(),
                        .batch = {shape.begin(), shape.end() - 2},
                        .a = fusion_.MatrixOf(id, 0).second,
                        .b = fusion_.MatrixOf(id, 1).second,
                        .alpha = it.As<Expression::Product>()->alpha,
                        .has_bias = it.inputs.size() == 3,
                        .allow_tf32 = allow_tf32};
    MergeBatch(kernel);
    return kernel;
  }

  const Expressions& expressions_;
  const Fusion& fusion_;
  const bool allow_tf32_;
  std::vector<Task>& tasks_;
  std::vector<int32_t> task_of_;
  MapTaskMaker maps_;
  int32_t root_ = 0;  // The one whose task is being made.
};

}  // namespace

std::vector<int32_t> MakeTasks(const Expressions& expressions, const Fusion& fusion,
                               bool allow_tf32, std::vector<Task>& tasks) {
  return TaskMaker(expressions, fusion, allow_tf32, tasks).MakeAll();
}

}  // namespace gpuyard::server
