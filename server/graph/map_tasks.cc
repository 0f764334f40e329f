#include "server/graph/map_tasks.h"

#include <absl/hash/hash.h>

#include <algorithm>
#include <array>

#include "server/protocol/strides.h"

namespace gpuyard::server {
namespace {

// Until the number of inputs is known, instructions and totals are numbered after the most that
// there can be.
constexpr int32_t kAfterInputs = MapKernel::kMaxInputs;

bool CopiesAll(const MapKernel& kernel, const Task& task, const std::vector<Task>& tasks) {
  if (!kernel.program.empty() || kernel.reduction.has_value() || task.inputs.empty()) return false;
  const MapInput& input = kernel.inputs[0];
  return tasks[task.inputs[0]].bytes == task.bytes && input.offset == 0 &&
         AccessOf(kernel.shape, input.strides) == Access::kDense;
}

}  // namespace

bool MapTaskMaker::ByContent::operator()(const Kernel* a, const Kernel* b) const {
  if (a->index() != b->index()) return false;
  const auto* map = std::get_if<MapKernel>(a);
  return map != nullptr ? *map == std::get<MapKernel>(*b)
                        : std::get<RowKernel>(*a) == std::get<RowKernel>(*b);
}

size_t MapTaskMaker::ByContent::operator()(const Kernel* kernel) const {
  const auto* rows = std::get_if<RowKernel>(kernel);
  const MapKernel& map = rows == nullptr ? std::get<MapKernel>(*kernel) : rows->map;
  size_t hash = absl::HashOf(map.shape);
  for (const MapInput& it : map.inputs) hash = absl::HashOf(hash, it.buffer, it.offset, it.strides);
  for (const Instruction& it : map.program) hash = absl::HashOf(hash, it.Fields());
  return hash;
}

void MapTaskMaker::Make(int32_t root, Task& task) {
  const Expression& it = expressions_[root];
  auto [shape, view, reduction] = fusion_.PassOf(root);
  root_ = root;
  rows_ = {.map = {.shape = std::move(shape), .reduction = reduction}};
  for (const Reading& member : fusion_.MembersOf(root)) {
    if (expressions_[member.id].As<Expression::Reduce>() != nullptr) {
      AddTotal(member, task);
    } else {
      AddElement(member, task);
    }
  }
  if (it.As<Expression::Element>() == nullptr) {
    RegisterFor({reduction.has_value() ? it.inputs[0] : root, std::move(view)}, task);
  }
  Finish(task);
  if (CopiesAll(rows_.map, task, tasks_)) task.kind = Task::Kind::kView;
  task.kernel = rows_.totals.empty() ? Share(std::move(rows_.map)) : Share(std::move(rows_));
}

void MapTaskMaker::AddElement(const Reading& member, Task& task) {
  const Expression& it = expressions_[member.id];
  std::array<int32_t, 3> operands = {kNone, kNone, kNone};
  for (size_t i = 0; i < it.inputs.size(); ++i) {
    operands[i] = RegisterFor(fusion_.OperandOf(member, i, rows_.map.shape), task);
  }
  // A kernel that names no node can serve many.
  register_of_[member.id] = Append({it.As<Expression::Element>()->op, it.type.dtype, operands[0],
                                    operands[1], operands[2], CanFail(it) ? it.node : 0});
}

void MapTaskMaker::AddTotal(const Reading& member, Task& task) {
  const Expression& it = expressions_[member.id];
  const Shape& shape = rows_.map.shape;
  rows_.length = ElementCount(expressions_[it.inputs[0]].type.shape) / ElementCount(it.type.shape);
  const auto buffer = static_cast<int32_t>(kAfterInputs + rows_.totals.size());
  const int32_t of = RegisterFor(fusion_.OperandOf(member, 0, shape), task);
  rows_.totals.push_back({it.As<Expression::Reduce>()->op, of});
  Strides strides = DenseView(shape).strides;
  for (int64_t& stride : strides) stride /= rows_.length;
  register_of_[member.id] = InputFor({it.type.dtype, buffer, 0, std::move(strides)});
}

int32_t MapTaskMaker::Append(const Instruction& instruction) {
  rows_.map.program.push_back(instruction);
  return static_cast<int32_t>(kAfterInputs + rows_.map.program.size()) - 1;
}

int32_t MapTaskMaker::AppendOnce(const Instruction& instruction) {
  const std::vector<Instruction>& program = rows_.map.program;
  const auto made = std::ranges::find(program, instruction);
  if (made == program.end()) return Append(instruction);
  return static_cast<int32_t>(kAfterInputs + (made - program.begin()));
}

int32_t MapTaskMaker::InputFor(MapInput input) {
  std::vector<MapInput>& inputs = rows_.map.inputs;
  const auto index = std::ranges::find(inputs, input) - inputs.begin();
  if (index == std::ssize(inputs)) inputs.push_back(std::move(input));
  return static_cast<int32_t>(index);
}

int32_t MapTaskMaker::RegisterFor(Reading named, Task& task) {
  auto [id, view] =
      LookThrough(expressions_, std::move(named), rows_.map.shape, expressions_[root_].pin_class);
  const Expression& it = expressions_[id];
  const DType dtype = it.type.dtype;
  if (fusion_.WidensOnReading(id, root_)) {
    return AppendOnce(
        {ElementOp::kCast, dtype, RegisterFor({it.inputs[0], std::move(view)}, task)});
  }
  int32_t buffer = kNone;
  if (!fusion_.IsImmediate(id, root_)) {
    if (task_of_[id] == kNone) return register_of_[id];
    buffer = std::ranges::find(task.inputs, task_of_[id]) - task.inputs.begin();
    if (buffer == std::ssize(task.inputs)) task.inputs.push_back(task_of_[id]);
  } else if (const std::optional<Number> scalar = it.Scalar()) {
    return AppendOnce({.dtype = dtype, .integer = scalar->integer, .real = scalar->real});
  }
  return InputFor({dtype, buffer, view.offset, std::move(view.strides)});
}

void MapTaskMaker::Finish(Task& task) {
  MapKernel& kernel = rows_.map;
  const int64_t count = ElementCount(kernel.shape);
  const auto renumber = [&](int32_t& operand) {
    if (operand >= kAfterInputs) operand += std::ssize(kernel.inputs) - kAfterInputs;
  };
  for (Instruction& instruction : kernel.program) {
    for (int32_t* operand : {&instruction.a, &instruction.b, &instruction.c}) renumber(*operand);
  }
  for (RowKernel::Total& total : rows_.totals) renumber(total.of);
  rows_.buffers = static_cast<int32_t>(task.inputs.size());
  strides_.clear();
  for (MapInput& input : kernel.inputs) {
    strides_.push_back(std::move(input.strides));
    if (input.buffer >= kAfterInputs) {
      input.buffer += rows_.buffers - kAfterInputs;
    } else if (input.buffer != kNone) {
      task.traffic_bytes += static_cast<double>(
          std::min(tasks_[task.inputs[input.buffer]].bytes, count * DTypeSize(input.dtype)));
    }
  }
  MergeDimensions(kernel.shape, strides_);
  for (size_t i = 0; i < strides_.size(); ++i) kernel.inputs[i].strides = std::move(strides_[i]);
}

SharedKernel MapTaskMaker::Share(Kernel kernel) {
  if (const auto found = shared_.find(&kernel); found != shared_.end()) return found->second;
  SharedKernel shared(std::move(kernel));
  shared_.emplace(shared.get(), shared);
  return shared;
}

}  // namespace gpuyard::server
