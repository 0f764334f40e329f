#include "server/graph/packed_weights.h"

#include <absl/container/flat_hash_map.h>

#include <algorithm>

namespace gpuyard::server {
namespace {

// Dense matrices, one after another, that are the whole of a task's result.
struct WeightMatrices {
  int32_t task = kNone;
  int64_t count = 1;
  int64_t terms = 0;
  int64_t columns = 0;
  bool transposed = false;

  int64_t PaddedColumns() const { return RoundUp(columns, kPackedColumns); }
  auto Fields() const { return std::tuple(task, count, terms, columns, transposed); }
};

class WeightPacker {
 public:
  WeightPacker(const ProgramOptions& options, Program& program)
      : program_(program),
        first_weight_(std::ssize(program.graph->feeds) - std::ssize(options.round->weights)) {}

  void Pack() {
    std::vector<Task> old = std::exchange(program_.tasks, {});
    program_.tasks.reserve(2 * old.size());
    std::vector<int32_t> places;
    places.reserve(old.size());
    for (Task& task : old) {
      for (int32_t& input : task.inputs) input = places[input];
      if (const auto* product = task.kernel.As<MatMulKernel>()) PackOperand(*product, task);
      if (const auto* conv = task.kernel.As<ConvKernel>()) PackOperand(*conv, task);
      places.push_back(Add(std::move(task)));
    }
    for (int32_t& output : program_.outputs) output = places[output];
    for (Fate& fate : program_.fates) {
      if (fate.task != kNone) fate.task = places[fate.task];
    }
  }

 private:
  enum class Origin : uint8_t { kConstants, kWeights, kJob };

  Origin OriginOf(const Task& task) const {
    if (!program_.graph->nodes[task.node].from_model) return Origin::kJob;
    if (task.kind == Task::Kind::kSource) {
      if (task.constant.has_value()) return Origin::kConstants;
      const bool is_weight =
          task.feed >= first_weight_ && task.feed < std::ssize(program_.graph->feeds);
      return is_weight ? Origin::kWeights : Origin::kJob;
    }
    if (task.kernel.As<RandomUniformKernel>() != nullptr) return Origin::kJob;
    Origin origin = Origin::kConstants;
    for (const int32_t input : task.inputs) origin = std::max(origin, origins_[input]);
    return origin;
  }

  int32_t Add(Task task) {
    origins_.push_back(OriginOf(task));
    program_.tasks.push_back(std::move(task));
    return static_cast<int32_t>(program_.tasks.size()) - 1;
  }

  // This must not depend on the job's shapes, since a replica keeps only the packed form.
  bool CanPack(DType dtype, const WeightMatrices& it, const Task& reader) const {
    return dtype == DType::kFloat32 && it.columns >= kPackedColumns &&
           program_.graph->nodes[reader.node].from_model && origins_[it.task] == Origin::kWeights &&
           program_.tasks[it.task].bytes == DTypeSize(dtype) * it.count * it.terms * it.columns;
  }

  void PackOperand(ConvKernel kernel, Task& task) {
    const WeightMatrices filters{task.inputs[1], 1,
                                 kernel.in_channels * Volume(kernel.window, &WindowAxis::taps),
                                 kernel.out_channels, /*transposed=*/true};
    if (kernel.groups != 1 || !CanPack(kernel.dtype, filters, task)) return;
    task.inputs[1] = Packed(filters, task);
    kernel.packed = true;
    task.kernel = kernel;
  }

  void PackOperand(MatMulKernel kernel, Task& task) {
    MatrixView& b = kernel.b;
    WeightMatrices matrices{task.inputs[1], 1, kernel.k, kernel.n, b.transposed};
    for (size_t i = kernel.batch.size(); i-- > 0;) {
      if (kernel.batch[i] == 1) b.batch_strides[i] = 0;
      if (b.batch_strides[i] == 0) continue;
      if (b.batch_strides[i] != matrices.count * kernel.k * kernel.n) return;
      b.batch_strides[i] = matrices.count * kernel.k * matrices.PaddedColumns();
      matrices.count *= kernel.batch[i];
    }
    if (b.offset != 0 || b.leading != (b.transposed ? kernel.k : kernel.n) ||
        !CanPack(kernel.dtype, matrices, task)) {
      return;
    }
    task.inputs[1] = Packed(matrices, task);
    b.transposed = false;
    b.leading = matrices.PaddedColumns();
    kernel.packed = true;
    task.kernel = std::move(kernel);
  }

  int32_t Packed(const WeightMatrices& it, const Task& reader) {
    const auto [known, is_new] =
        packed_.try_emplace(std::pair(it.Fields(), program_.graph->nodes[reader.node].pin_class));
    if (!is_new) return known->second;
    const int64_t columns = it.PaddedColumns();
    const Shape shape = {it.count, columns / kPackedColumns, it.terms, kPackedColumns};
    const auto add = [&](Kernel kernel, std::vector<int32_t> inputs) {
      const TensorType type{DType::kFloat32, shape};
      return Add({.kind = Task::Kind::kKernel,
                  .node = reader.node,
                  .group = reader.group,
                  .inputs = std::move(inputs),
                  .type = type,
                  .bytes = ByteSize(type),
                  .kernel = std::move(kernel),
                  .traffic_bytes = 2 * static_cast<double>(ByteSize(type))});
    };
    int32_t padded = it.task;
    if (columns > it.columns) {
      // Any values will do for the padding, so it is taken from the weights themselves.
      const int64_t bytes = DTypeSize(DType::kFloat32) * (it.transposed ? it.terms : 1);
      padded = add(ConcatKernel{it.count * (it.transposed ? 1 : it.terms),
                                {bytes * it.columns, bytes * (columns - it.columns)}},
                   {it.task, it.task});
    }
    const int64_t column = it.transposed ? it.terms : 1;
    const Strides strides = {it.terms * columns, kPackedColumns * column,
                             it.transposed ? 1 : columns, column};
    return known->second = add(
               MapKernel{.shape = shape, .inputs = {{DType::kFloat32, 0, 0, strides}}}, {padded});
  }

  Program& program_;
  const int64_t first_weight_;
  std::vector<Origin> origins_;  // For each task so far.
  absl::flat_hash_map<std::pair<decltype(WeightMatrices().Fields()), int32_t>, int32_t> packed_;
};

}  // namespace

void PackWeights(const ProgramOptions& options, Program& program) {
  if (options.round->packs_weights && !options.unfused) WeightPacker(options, program).Pack();
}

}  // namespace gpuyard::server
