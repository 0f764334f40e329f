// MapKernels that end in a reduction. How the work is divided depends only on its shape, so results
// do not change with timing or with the number of threads.

#include <algorithm>
#include <cmath>
#include <cstring>
#include <limits>

#include "server/worker/cpu/kernels.h"
#include "server/worker/cpu/parallel.h"
#include "server/worker/cpu/tile_program.h"

namespace gpuyard::server {
namespace {

using ReduceOp = Reduction::Op;

// Lengths are cut into pieces until there are about this many tasks for the threads.
constexpr int64_t kEnoughTasks = 256;

// Outputs that are worked out together: at most a tile of them, side by side. It spans several
// blocks only if they fit in a tile whole.
struct OutputGroup {
  int64_t first_block;
  int64_t blocks;
  int64_t first_column;
  int64_t columns;

  int64_t size() const { return blocks * columns; }
};

// The first or last of `length` values that is `wanted`, which one is.
template <typename T, typename Total>
int64_t FindValue(const T* values, int64_t length, int64_t stride, Total wanted, bool last) {
  const int64_t step = last ? -1 : 1;
  int64_t i = last ? length - 1 : 0;
  while (values[i * stride] != wanted && !std::isnan(values[i * stride])) i += step;
  return i;
}

// `Total` is double for floating dtypes, uint64_t for uint64, and int64_t for others.
template <typename Total>
class Reducer {
 public:
  Reducer(const MapKernel& kernel, FaultLog& faults)
      : program_(Translate(kernel, faults)),
        reduction_(*kernel.reduction),
        dtype_(kernel.ResultDType()),
        blocks_(ElementCount(kernel.shape) / (reduction_.length * reduction_.inner)),
        group_columns_(std::min(reduction_.inner, kTile)),
        group_blocks_(std::max<int64_t>(kTile / (reduction_.length * reduction_.inner), 1)),
        strips_(DivideUp(reduction_.inner, group_columns_)),
        groups_(DivideUp(blocks_, group_blocks_) * strips_) {
    const int64_t share = DivideUp(reduction_.length, DivideUp(kEnoughTasks, groups_));
    piece_length_ =
        RoundUp(std::max<int64_t>({share, program_.grain / group_columns_, 16}), TileRows());
    pieces_ = DivideUp(reduction_.length, piece_length_);
  }

  absl::Status operator()(const Launch& launch) const {
    if (pieces_ == 1) {
      ReduceWhole(launch);
    } else {
      ReduceInPieces(launch);
    }
    return absl::OkStatus();
  }

 private:
  using Narrow = std::conditional_t<std::is_unsigned_v<Total>, Total,
                                    std::conditional_t<std::is_integral_v<Total>, int32_t, float>>;

  // For each output of a group. Only kArgMin and kArgMax have indices.
  struct Partial {
    Total* totals;
    int64_t* indices;
  };

  bool FindsIndex() const { return GivesIndex(reduction_.op); }
  int64_t TileRows() const { return kTile / group_columns_; }

  ReduceOp FoldOp() const {
    if (reduction_.op == ReduceOp::kMean) return ReduceOp::kSum;
    if (reduction_.op == ReduceOp::kArgMin) return ReduceOp::kMin;
    return reduction_.op == ReduceOp::kArgMax ? ReduceOp::kMax : reduction_.op;
  }

  Total Identity() const {
    using Limits = std::numeric_limits<Total>;
    if (FoldOp() == ReduceOp::kMin)
      return Limits::has_infinity ? Limits::infinity() : Limits::max();
    if (FoldOp() == ReduceOp::kMax)
      return Limits::has_infinity ? -Limits::infinity() : Limits::min();
    return FoldOp() == ReduceOp::kProduct ? 1 : 0;
  }

  OutputGroup Group(int64_t index) const {
    const int64_t block = index / strips_ * group_blocks_;
    const int64_t column = index % strips_ * group_columns_;
    return {block, std::min(group_blocks_, blocks_ - block), column,
            std::min(group_columns_, reduction_.inner - column)};
  }

  int64_t FirstOutput(const OutputGroup& group) const {
    return group.first_block * reduction_.inner + group.first_column;
  }

  void ReduceWhole(const Launch& launch) const {
    const int64_t grain =
        DivideUp(program_.grain, group_blocks_ * reduction_.length * group_columns_);
    ParallelFor(groups_, grain, [&](int64_t begin, int64_t end) {
      TileRunner runner(program_, launch);
      alignas(64) Total totals[kTile];
      int64_t indices[kTile];
      for (int64_t i = begin; i < end; ++i) {
        const OutputGroup group = Group(i);
        ReduceRows(runner, group, 0, reduction_.length, {totals, indices});
        Store(group, {totals, indices}, launch.output);
      }
    });
  }

  void ReduceInPieces(const Launch& launch) const {
    // Each group's partial results are a matrix, with a row for each piece.
    std::vector<Total> partial_totals(blocks_ * reduction_.inner * pieces_);
    std::vector<int64_t> partial_indices(partial_totals.size());
    const auto partial = [&](const OutputGroup& group, int64_t piece) {
      const int64_t first = FirstOutput(group) * pieces_ + piece * group.size();
      return Partial{&partial_totals[first], &partial_indices[first]};
    };
    ParallelFor(groups_ * pieces_, 1, [&](int64_t begin, int64_t end) {
      TileRunner runner(program_, launch);
      // Threads would fight over the cache lines of neighbouring partial results.
      alignas(64) Total totals[kTile];
      for (int64_t i = begin; i < end; ++i) {
        const OutputGroup group = Group(i % groups_);
        const int64_t row = i / groups_ * piece_length_;
        const Partial result = partial(group, i / groups_);
        ReduceRows(runner, group, row, std::min(row + piece_length_, reduction_.length),
                   {totals, result.indices});
        std::copy_n(totals, group.size(), result.totals);
      }
    });
    alignas(64) Total totals[kTile];
    int64_t indices[kTile];
    for (int64_t i = 0; i < groups_; ++i) {
      const OutputGroup group = Group(i);
      const Partial pieces = partial(group, 0);
      Clear(group, 0, {totals, indices});
      Accumulate(pieces.totals, group, 0, pieces_, {totals, indices});
      for (int64_t j = 0; j < group.size() && FindsIndex(); ++j) {
        indices[j] = pieces.indices[indices[j] * group.size() + j];
      }
      Store(group, {totals, indices}, launch.output);
    }
  }

  // If no value beats the identity, the first is as good as any.
  void Clear(const OutputGroup& group, int64_t first_row, Partial result) const {
    std::fill_n(result.totals, group.size(), Identity());
    if (FindsIndex()) std::fill_n(result.indices, group.size(), first_row);
  }

  void ReduceRows(TileRunner& runner, const OutputGroup& group, int64_t begin, int64_t end,
                  Partial result) const {
    Clear(group, begin, result);
    const int64_t tile_rows = TileRows();
    for (int64_t row = begin; row < end; row += tile_rows) {
      const int64_t rows = std::min(tile_rows, end - row);
      const int64_t start = (group.first_block * reduction_.length + row) * reduction_.inner;
      const std::byte* values = runner.Evaluate(start + group.first_column, rows * group.size());
      if (LaneDType(dtype_) == DTypeOf<Total>()) {
        Accumulate(reinterpret_cast<const Total*>(values), group, row, rows, result);
      } else {
        Accumulate(reinterpret_cast<const Narrow*>(values), group, row, rows, result);
      }
    }
  }

  // Takes in values[group.blocks, rows, group.columns].
  template <typename T>
  void Accumulate(const T* values, const OutputGroup& group, int64_t first_row, int64_t rows,
                  Partial result) const {
    const auto fold_into = [&](Total* totals) {
      Loops()[DTypeOf<T>()].fold[FoldOp()](reinterpret_cast<const std::byte*>(values), group.blocks,
                                           rows, group.columns,
                                           reinterpret_cast<std::byte*>(totals));
    };
    if (!FindsIndex()) return fold_into(result.totals);
    // Vectors find the extremes, and only one that wins is searched for.
    alignas(64) Total extremes[kTile];
    std::fill_n(extremes, group.size(), Identity());
    fold_into(extremes);
    const bool last = reduction_.last_index;
    for (int64_t block = 0, i = 0; block < group.blocks; ++block, values += rows * group.columns) {
      for (int64_t column = 0; column < group.columns; ++column, ++i) {
        if (last ? Beats(result.totals[i], extremes[i]) : !Beats(extremes[i], result.totals[i]))
          continue;
        result.totals[i] = extremes[i];
        result.indices[i] =
            first_row + FindValue(values + column, rows, group.columns, extremes[i], last);
      }
    }
  }

  bool Beats(Total a, Total b) const {
    return !std::isnan(b) && !(reduction_.op == ReduceOp::kArgMin ? a >= b : a <= b);
  }

  // It converts the totals in place, so they must have room for whole granules.
  void Store(const OutputGroup& group, Partial result, std::byte* output) const {
    const int64_t count = group.size();
    auto* values = reinterpret_cast<std::byte*>(result.totals);
    if (FindsIndex()) {
      values = reinterpret_cast<std::byte*>(result.indices);
    } else {
      for (int64_t i = 0; i < count && reduction_.op == ReduceOp::kMean; ++i) {
        result.totals[i] /= static_cast<Total>(reduction_.length);
      }
      const DType cast = dtype_ == DType::kBool ? dtype_ : LaneDType(dtype_);
      for (const UnaryLoop loop : {Loops()[DTypeOf<Total>()].cast[cast], Loops()[dtype_].narrow}) {
        if (loop != nullptr) loop(values, values, count);
      }
    }
    std::memcpy(output + FirstOutput(group) * program_.output_bytes, values,
                count * program_.output_bytes);
  }

  TileProgram program_;
  Reduction reduction_;
  DType dtype_;
  int64_t blocks_;  // The operand is [blocks, length, inner].
  int64_t group_columns_;
  int64_t group_blocks_;
  int64_t strips_;  // Groups across one block.
  int64_t groups_;
  int64_t piece_length_;
  int64_t pieces_;
};

}  // namespace

CompiledKernel CompileReduction(const MapKernel& kernel, FaultLog& faults) {
  if (IsFloating(kernel.ResultDType())) return Reducer<double>(kernel, faults);
  if (kernel.ResultDType() == DType::kUInt64) return Reducer<uint64_t>(kernel, faults);
  return Reducer<int64_t>(kernel, faults);
}

}  // namespace gpuyard::server
