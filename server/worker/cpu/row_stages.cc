#include "server/worker/cpu/row_stages.h"

#include <algorithm>

#include "server/worker/cpu/tile.h"

namespace gpuyard::server {
namespace {

// The results for a longer row would leave the cache before they were read again.
constexpr int64_t kLongestKeptRow = 1 << 18;

class StageSplitter {
 public:
  // Unless it `saves_work`, each stage starts again from the kernel's inputs and the totals.
  StageSplitter(const RowKernel& kernel, bool saves_work)
      : kernel_(kernel),
        map_(kernel.map),
        saves_work_(saves_work),
        outer_rank_(map_.shape.size()),
        registers_(map_.inputs.size() + map_.program.size()) {
    for (int64_t length = 1; length < kernel.length;) length *= map_.shape[--outer_rank_];
    for (size_t i = 0; i < registers_.size(); ++i) registers_[i].varies = HowItVaries(i);
  }

  RowStages Split() && {
    for (const RowKernel::Total& total : kernel_.totals) {
      result_.temporaries.push_back({map_.RegisterDType(total.of), true});
    }
    for (size_t i = 0; i < kernel_.totals.size(); ++i) {
      const size_t of = kernel_.totals[i].of;
      RowStages::Stage stage{.map = ElementMap(of), .total = i};
      stage.map.reduction = {kernel_.totals[i].op, kernel_.length};
      if (IsWorthKeeping(of, stage.map)) stage.kept = Keep(of, /*per_row=*/false);
      result_.stages.push_back(std::move(stage));
    }
    MapKernel last = ElementMap(registers_.size() - 1);
    result_.stages.push_back({std::move(last)});
    return std::move(result_);
  }

 private:
  enum class Varies : uint8_t { kNever, kByRow, kByElement };

  struct Register {
    Varies varies = Varies::kNever;
    std::optional<size_t> kept;
  };

  std::vector<size_t> Operands(size_t index) const {
    std::vector<size_t> operands;
    if (index < map_.inputs.size()) return operands;
    const Instruction& instruction = map_.program[index - map_.inputs.size()];
    for (const int32_t operand : {instruction.a, instruction.b, instruction.c}) {
      if (operand >= 0) operands.push_back(operand);
    }
    return operands;
  }

  Varies HowItVaries(size_t index) const {
    Varies varies = Varies::kNever;
    for (const size_t operand : Operands(index))
      varies = std::max(varies, registers_[operand].varies);
    for (size_t axis = 0; index < map_.inputs.size() && axis < map_.shape.size(); ++axis) {
      if (map_.inputs[index].strides[axis] == 0 || map_.shape[axis] == 1) continue;
      varies = axis < outer_rank_ ? Varies::kByRow : Varies::kByElement;
    }
    return varies;
  }

  // Which registers a stage reads or works out on its way to `target`. It reads those that are
  // kept, and those for which `is_ready` is true.
  template <typename IsReady>
  std::vector<bool> Needed(size_t target, const IsReady& is_ready) const {
    std::vector<bool> needed(target + 1);
    needed[target] = true;
    for (size_t i = target + 1; i-- > 0;) {
      if (!needed[i] || registers_[i].kept.has_value() || is_ready(i)) continue;
      for (const size_t operand : Operands(i)) needed[operand] = true;
    }
    return needed;
  }

  size_t Keep(size_t index, bool per_row) {
    result_.temporaries.push_back({map_.RegisterDType(index), per_row});
    registers_[index].kept = result_.temporaries.size() - 1;
    return result_.temporaries.size() - 1;
  }

  // It first adds stages for the values that are the same all along a row.
  MapKernel ElementMap(size_t target) {
    const auto is_hoisted = [&](size_t i) {
      return saves_work_ && i >= map_.inputs.size() && registers_[i].varies == Varies::kByRow;
    };
    const std::vector<bool> needed = Needed(target, is_hoisted);
    for (size_t i = 0; i <= target; ++i) {
      if (!needed[i] || !is_hoisted(i) || registers_[i].kept.has_value()) continue;
      MapKernel map = Slice(i);
      map.shape.resize(outer_rank_);
      for (MapInput& input : map.inputs) input.strides.resize(outer_rank_);
      result_.stages.push_back({.map = std::move(map), .per_row = true, .kept = Keep(i, true)});
    }
    return Slice(target);
  }

  bool IsWorthKeeping(size_t index, const MapKernel& slice) const {
    const DType dtype = map_.RegisterDType(index);
    if (!saves_work_ || kernel_.length > kLongestKeptRow || dtype != LaneDType(dtype) ||
        registers_[index].varies != Varies::kByElement || registers_[index].kept.has_value()) {
      return false;
    }
    bool is_read_later = index + 1 == registers_.size();
    for (size_t i = index + 1; i < registers_.size(); ++i) {
      is_read_later |= std::ranges::count(Operands(i), index) > 0;
    }
    const auto is_costly = [](const Instruction& step) { return IsCostly(step.op); };
    const auto is_scattered = [](const MapInput& input) {
      return input.strides.back() != 0 && input.strides.back() != 1;
    };
    return is_read_later &&
           (slice.program.size() > 1 || std::ranges::any_of(slice.program, is_costly) ||
            std::ranges::any_of(slice.inputs, is_scattered));
  }

  MapInput ViewOfTemporary(size_t temporary) const {
    const auto [dtype, per_row] = result_.temporaries[temporary];
    MapInput input{dtype, kernel_.buffers + static_cast<int32_t>(temporary), 0,
                   Strides(map_.shape.size())};
    int64_t stride = 1;
    for (size_t axis = per_row ? outer_rank_ : map_.shape.size(); axis-- > 0;) {
      input.strides[axis] = stride;
      stride *= map_.shape[axis];
    }
    return input;
  }

  // The part of the map whose result is `target`.
  MapKernel Slice(size_t target) const {
    const std::vector<bool> needed = Needed(target, [](size_t) { return false; });
    MapKernel slice{.shape = map_.shape};
    std::vector<int32_t> renamed(target + 1, -1);
    for (size_t i = 0; i <= target; ++i) {
      const std::optional<size_t> kept = registers_[i].kept;
      if (!needed[i] || (!kept.has_value() && i >= map_.inputs.size())) continue;
      renamed[i] = static_cast<int32_t>(slice.inputs.size());
      slice.inputs.push_back(kept.has_value() ? ViewOfTemporary(*kept) : map_.inputs[i]);
    }
    for (size_t i = map_.inputs.size(); i <= target; ++i) {
      if (!needed[i] || renamed[i] >= 0) continue;
      Instruction instruction = map_.program[i - map_.inputs.size()];
      for (int32_t* operand : {&instruction.a, &instruction.b, &instruction.c}) {
        if (*operand >= 0) *operand = renamed[*operand];
      }
      renamed[i] = static_cast<int32_t>(slice.inputs.size() + slice.program.size());
      slice.program.push_back(instruction);
    }
    return slice;
  }

  const RowKernel& kernel_;
  const MapKernel& map_;
  bool saves_work_;
  size_t outer_rank_;  // The axes before the row's.
  std::vector<Register> registers_;
  RowStages result_;
};

}  // namespace

RowStages SplitIntoStages(const RowKernel& kernel) {
  RowStages split = StageSplitter(kernel, /*saves_work=*/true).Split();
  // Temporaries are inputs too, and a map can have only so many.
  const bool fits = std::ranges::all_of(split.stages, [](const RowStages::Stage& stage) {
    return stage.map.inputs.size() <= MapKernel::kMaxInputs;
  });
  if (fits) return split;
  return StageSplitter(kernel, /*saves_work=*/false).Split();
}

}  // namespace gpuyard::server
