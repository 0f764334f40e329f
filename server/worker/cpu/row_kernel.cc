// RowKernel: all of its stages run on one block of rows before the next block is read.

#include <absl/container/inlined_vector.h>
#include <hwy/base.h>
#include <omp.h>

#include <cstring>
#include <limits>

#include "common/status_macros.h"
#include "server/worker/cpu/kernels.h"
#include "server/worker/cpu/row_stages.h"
#include "server/worker/cpu/scratch.h"
#include "server/worker/cpu/tile_program.h"
#include "server/worker/cpu/window.h"

namespace gpuyard::server {
namespace {

using TotalOp = Reduction::Op;

// A block is about this many elements, or else one row.
constexpr int64_t kRowBlockElements = 8 * kTile;
// A long row is reduced in pieces of this size, which threads can share.
constexpr int64_t kRowPiece = 32 * kTile;

double EmptyTotal(TotalOp op) {
  constexpr double kInfinity = std::numeric_limits<double>::infinity();
  return op == TotalOp::kMin ? kInfinity : op == TotalOp::kMax ? -kInfinity : -0.0;
}

template <typename T>
void StoreTotals(const double* totals, int64_t count, std::byte* to) {
  using Rounded = std::conditional_t<std::is_same_v<T, double>, double, float>;
  for (int64_t i = 0; i < count; ++i) {
    reinterpret_cast<T*>(to)[i] = hwy::ConvertScalarTo<T>(static_cast<Rounded>(totals[i]));
  }
}

class StagedRows {
 public:
  StagedRows(const RowKernel& kernel, FaultLog& faults)
      : split_(SplitIntoStages(kernel)),
        length_(kernel.length),
        rows_(ElementCount(kernel.map.shape) / length_),
        block_rows_(std::clamp<int64_t>(kRowBlockElements / length_, 1, kTile)) {
    for (const RowStages::Stage& stage : split_.stages)
      programs_.push_back(Translate(stage.map, faults));
    // With too few rows to go round, the threads share the pieces of each one.
    const bool by_pieces = rows_ < omp_get_max_threads() && length_ >= 2 * kRowPiece;
    grain_ = by_pieces ? rows_ : RoundUp(DivideUp(programs_.back().grain, length_), block_rows_);
  }

  absl::Status operator()(const Launch& launch) const {
    return ParallelTry(rows_, grain_, [&](int64_t begin, int64_t end) -> absl::Status {
      int64_t bytes = 0;
      for (const RowStages::Temporary& temporary : split_.temporaries) bytes += Room(temporary);
      ASSIGN_OR_RETURN(std::byte* const scratch, ThreadScratch(bytes));
      std::vector<std::byte*> buffers(launch.inputs.size() + split_.temporaries.size());
      std::ranges::copy(launch.inputs, buffers.begin());
      const std::span temporaries = std::span(buffers).last(split_.temporaries.size());
      for (int64_t row = begin; row < end; row += block_rows_) {
        PlaceTemporaries(scratch, row, temporaries);
        for (size_t i = 0; i < programs_.size(); ++i) {
          const RowStages::Stage& stage = split_.stages[i];
          std::byte* const kept = stage.kept.has_value() ? temporaries[*stage.kept] : nullptr;
          const IndexRange rows{row, std::min(row + block_rows_, end)};
          if (stage.total.has_value()) {
            Reduce(i, {.inputs = buffers, .output = kept}, rows, temporaries[*stage.total]);
          } else {
            Write(i, {.inputs = buffers, .output = stage.per_row ? kept : launch.output}, rows);
          }
        }
      }
      return absl::OkStatus();
    });
  }

 private:
  int64_t RowBytes(const RowStages::Temporary& temporary) const {
    return DTypeSize(temporary.dtype) * (temporary.per_row ? 1 : length_);
  }

  int64_t Room(const RowStages::Temporary& temporary) const {
    return RoundUp(block_rows_ * RowBytes(temporary) + kGranule * sizeof(double), 64);
  }

  // The stages index a temporary as if it had every row, so it gets the address that row 0 would
  // have. That lies outside the scratch memory, and so is worked out as a number.
  void PlaceTemporaries(std::byte* scratch, int64_t row, std::span<std::byte*> addresses) const {
    for (size_t i = 0; i < addresses.size(); scratch += Room(split_.temporaries[i++])) {
      const uintptr_t start =
          reinterpret_cast<uintptr_t>(scratch) - row * RowBytes(split_.temporaries[i]);
      addresses[i] = reinterpret_cast<std::byte*>(start);  // NOLINT(performance-no-int-to-ptr)
    }
  }

  void Write(size_t stage, const Launch& launch, IndexRange rows) const {
    const int64_t length = split_.stages[stage].per_row ? 1 : length_;
    const int64_t first = rows.begin * length;
    ParallelFor(rows.size() * length, kRowPiece, [&](int64_t begin, int64_t end) {
      TileRunner runner(programs_[stage], launch);
      for (; begin < end; begin += kTile) runner.Write(first + begin, std::min(kTile, end - begin));
    });
  }

  // If the launch has an output, the stage's results are also kept there.
  void Reduce(size_t stage, const Launch& launch, IndexRange rows, std::byte* temporary) const {
    const MapKernel& map = split_.stages[stage].map;
    const TotalOp op = map.reduction.value_or(Reduction{}).op;
    const TotalOp folded = op == TotalOp::kMean ? TotalOp::kSum : op;
    const DType dtype = map.ResultDType();
    const int64_t size = DTypeSize(dtype);
    const FoldLoop fold = Loops()[LaneDType(dtype)].fold[folded];
    const auto add = [&](TileRunner& runner, int64_t first, int64_t count, int64_t length,
                         double* totals) {
      const std::byte* values = runner.Evaluate(first, count * length);
      if (launch.output != nullptr)
        std::memcpy(launch.output + first * size, values, count * length * size);
      fold(values, count, length, 1, reinterpret_cast<std::byte*>(totals));
    };

    std::array<double, kTile> totals;
    std::fill_n(totals.begin(), rows.size(), EmptyTotal(op));
    if (length_ <= kTile) {
      TileRunner runner(programs_[stage], launch);
      for (int64_t i = 0, step = kTile / length_; i < rows.size(); i += step) {
        add(runner, (rows.begin + i) * length_, std::min(step, rows.size() - i), length_,
            &totals[i]);
      }
    }
    for (int64_t i = 0; length_ > kTile && i < rows.size(); ++i) {
      absl::InlinedVector<double, 4> pieces(DivideUp(length_, kRowPiece), EmptyTotal(op));
      ParallelFor(length_, kRowPiece, [&](int64_t begin, int64_t end) {
        TileRunner runner(programs_[stage], launch);
        for (; begin < end; begin += kTile) {
          add(runner, (rows.begin + i) * length_ + begin, 1, std::min(kTile, end - begin),
              &pieces[begin / kRowPiece]);
        }
      });
      Loops()[DType::kFloat64].fold[folded](reinterpret_cast<std::byte*>(pieces.data()), 1,
                                            pieces.size(), 1,
                                            reinterpret_cast<std::byte*>(&totals[i]));
    }
    for (int64_t i = 0; op == TotalOp::kMean && i < rows.size(); ++i) {
      totals[i] /= static_cast<double>(length_);
    }
    const auto store = dtype == DType::kFloat32   ? StoreTotals<float>
                       : dtype == DType::kFloat64 ? StoreTotals<double>
                       : dtype == DType::kFloat16 ? StoreTotals<hwy::float16_t>
                                                  : StoreTotals<hwy::bfloat16_t>;
    store(totals.data(), rows.size(), temporary + rows.begin * size);
  }

  RowStages split_;
  std::vector<TileProgram> programs_;
  int64_t length_;
  int64_t rows_;
  int64_t block_rows_;
  int64_t grain_ = 0;
};

}  // namespace

CompiledKernel CompileForCpu(const RowKernel& kernel, FaultLog& faults) {
  return StagedRows(kernel, faults);
}

}  // namespace gpuyard::server
