#include "server/worker/cpu/blocked_product.h"

#include <omp.h>

#include <utility>

#include "common/status_macros.h"
#include "server/worker/cpu/block_loops.h"
#include "server/worker/cpu/gemm.h"
#include "server/worker/cpu/scratch.h"

namespace gpuyard::server {
namespace {

static_assert(kPackedColumns == kPanelWidth<float>);

struct BlockLimits {
  int64_t row_bytes;  // Of a strip of A.
  int64_t block_bytes;
};

// A strip stays in the first-level cache. A block of B, and the next one on its way from memory,
// share the second.
constexpr BlockLimits kCopiedBlocks{1536, 192 << 10};
// Where neither operand is copied, it is better to pass over C less often.
constexpr BlockLimits kBlocksInPlace{4096, 384 << 10};
// With few rows, the time goes in reading B, of which the cache holds the last few such blocks.
constexpr BlockLimits kBlocksOfFewRows{2048, 96 << 10};
// Dot products read B where it lies, so longer rows make longer reads from memory.
constexpr int64_t kDotRowBytes = 8192;
constexpr int64_t kMostBlockColumns = 1024;
// This many rows repay the packing of a block.
constexpr int64_t kMostBlockRows = 1536;

// A task is one block of C. `T` is what the dtype is computed in.
template <typename T>
class ProductTasks {
 public:
  explicit ProductTasks(const BlockedProduct& product)
      : product_(product),
        loops_(BlocksOf<T>()),
        widens_(IsHalf(product.dtype)),
        size_(DTypeSize(product.dtype)),
        by_dots_(product.b_transposed && !product.b_packed && product.k >= 32 &&
                 (product.m <= loops_.strip_rows || product.n < 4)),
        has_few_rows_(product.b_packed && product.m <= 2 * loops_.strip_rows),
        limits_(has_few_rows_                                ? kBlocksOfFewRows
                : product.b_packed && product.run_terms == 0 ? kBlocksInPlace
                                                             : kCopiedBlocks),
        terms_(product.k, std::min<int64_t>(product.k, 16),
               (by_dots_ ? kDotRowBytes : limits_.row_bytes) / sizeof(T)),
        rows_(product.m, loops_.strip_rows, kMostBlockRows),
        columns_(product.n, loops_.panel_columns,
                 std::clamp<int64_t>(limits_.block_bytes / sizeof(T) / terms_.Longest(), 64,
                                     kMostBlockColumns)) {
    if (const int64_t run = product.run_terms; run % 16 == 0 && 2 * run >= terms_.Longest()) {
      terms_.parts = product.k / run * DivideUp(run, terms_.Longest());
    }
    // The terms of one sum are never shared out, so results do not depend on the threads.
    const int64_t threads = omp_get_max_threads();
    while (Count() % threads != 0 && Count() < 8 * threads && Work() >= 2 * kThreadWork) {
      const bool by_rows =
          rows_.Longest() > 2 * columns_.Longest() || columns_.parts == columns_.units;
      Cuts& cuts = by_rows ? rows_ : columns_;
      if (cuts.parts == cuts.units) break;
      ++cuts.parts;
    }
  }

  absl::Status Run(absl::FunctionRef<BlockedProduct::Matrices(int64_t)> locate,
                   absl::FunctionRef<std::unique_ptr<RowMaker>()> new_maker) const {
    // A thread takes neighbouring tasks, so that it can fetch the next one's block ahead.
    const int64_t threads = omp_get_max_threads();
    const int64_t share = Count() % threads == 0 ? Count() / threads : 1;
    const int64_t grain =
        std::max(static_cast<int64_t>(kThreadWork / Work()), share <= 64 ? share : 1);
    // A recurrent layer reads the same weights at each step. Going back and forth over them starts
    // each step with those that are still in the cache.
    thread_local bool went_back = false;
    const bool goes_back = went_back = has_few_rows_ && !went_back;
    const int64_t step = goes_back ? -1 : 1;
    return ParallelTry(Count(), grain, [&](int64_t begin, int64_t end) -> absl::Status {
      ASSIGN_OR_RETURN(const Buffers buffers, ThreadBuffers());
      const std::unique_ptr<RowMaker> maker = new_maker();
      for (int64_t task = goes_back ? end - 1 : begin, left = end - begin; left-- > 0;
           task += step) {
        const int64_t within = task % (rows_.parts * columns_.parts);
        const int64_t part = within % columns_.parts;
        const bool goes_on = left > 0 && part + step >= 0 && part + step < columns_.parts;
        RunBlock(locate(task / (rows_.parts * columns_.parts)), rows_[within / columns_.parts],
                 columns_[part], goes_on ? columns_[part + step] : IndexRange{}, maker.get(),
                 buffers);
      }
      return absl::OkStatus();
    });
  }

 private:
  struct Buffers {
    T* panels;
    T* strip;
    // The rest are for half types.
    T* halves;
    T* widened;
    T* bias;
    T* sums;
  };

  int64_t Count() const { return product_.count * rows_.parts * columns_.parts; }

  // Of one task, with its packing and its stores.
  double Work() const {
    return Multiplications(rows_.Longest() + 8, columns_.Longest(), product_.k + 8);
  }

  absl::StatusOr<Buffers> ThreadBuffers() const {
    const int64_t block = terms_.Longest() * columns_.Longest();
    const int64_t strip = loops_.strip_rows * terms_.Longest();
    const int64_t sums = rows_.Longest() * columns_.Longest();
    ASSIGN_OR_RETURN(
        std::byte* const memory,
        ThreadScratch(sizeof(T) *
                      (block + strip + (widens_ ? strip + block + columns_.Longest() + sums : 0))));
    T* const first = reinterpret_cast<T*>(memory);
    if (!widens_) return Buffers{first, first + block};
    return Buffers{first,
                   first + block,
                   first + block + strip,
                   first + block + 2 * strip,
                   first + 2 * (block + strip),
                   first + 2 * (block + strip) + columns_.Longest()};
  }

  // Some rows of a matrix, as numbers of type T. `leading` may change.
  const T* Read(const std::byte* first, int64_t rows, int64_t columns, int64_t& leading,
                T* buffer) const {
    if constexpr (std::is_same_v<T, float>) {
      if (widens_) {
        WidenRows(product_.dtype, first, leading, rows, columns, buffer);
        leading = columns;
        return buffer;
      }
    }
    return reinterpret_cast<const T*>(first);
  }

  // A block of B as it lies in memory.
  struct StoredBlock {
    const std::byte* first;
    int64_t rows;
    int64_t columns;
  };

  StoredBlock BlockOfB(const std::byte* b, IndexRange terms, IndexRange columns) const {
    if (product_.b_transposed) std::swap(terms, columns);
    return {b + size_ * (terms.begin * product_.b_leading + columns.begin), terms.size(),
            columns.size()};
  }

  const T* PanelsAt(const std::byte* b, IndexRange terms, IndexRange columns) const {
    return reinterpret_cast<const T*>(b) + columns.begin * product_.k +
           terms.begin * kPanelWidth<T>;
  }

  // `following` are the columns of the thread's next task, if it has the same rows.
  void RunBlock(const BlockedProduct::Matrices& at, IndexRange rows, IndexRange columns,
                IndexRange following, RowMaker* maker, const Buffers& buffers) const {
    const int64_t corner = rows.begin * product_.c_leading + columns.begin;
    const int64_t panels = DivideUp(columns.size(), loops_.panel_columns);
    const int64_t strips = DivideUp(rows.size(), loops_.strip_rows);
    T* const c = widens_ ? buffers.sums : reinterpret_cast<T*>(at.c) + corner;
    int64_t bias_leading = 0;
    const T* const bias = at.bias == nullptr ? nullptr
                                             : Read(at.bias + size_ * columns.begin, 1,
                                                    columns.size(), bias_leading, buffers.bias);
    // The processor sees short rows coming by itself.
    const bool fetches_rows = maker == nullptr && size_ * product_.a_leading > 512;
    Prefetcher next_block;
    Prefetcher next_strip;
    Strip<T> strip{
        .columns = columns.size(),
        .panels = buffers.panels,
        .c_leading = widens_ ? columns.size() : product_.c_leading,
        .alpha = static_cast<T>(product_.alpha),
        .ahead = {fetches_rows ? &next_strip : nullptr, product_.b_packed ? nullptr : &next_block}};
    for (int64_t part = 0; part < terms_.parts; ++part) {
      const IndexRange terms = terms_[part];
      const bool last = part + 1 == terms_.parts;
      const bool has_next = !last || following.size() > 0;
      const IndexRange next_terms = terms_[last ? 0 : part + 1];
      const IndexRange next_columns = last ? following : columns;
      int64_t leading = product_.b_leading;
      const T* b = nullptr;
      bool packed = by_dots_ || product_.b_packed;
      if (product_.b_packed) {
        strip.panels = PanelsAt(at.b, terms, columns);
        strip.panel_pitch = product_.k * kPanelWidth<T>;
        // Each strip fetches its share of the next block.
        strip.fetch = {reinterpret_cast<uintptr_t>(PanelsAt(at.b, next_terms, next_columns)),
                       has_next ? DivideUp(64, strips) : 0};
      } else {
        const StoredBlock block = BlockOfB(at.b, terms, columns);
        b = Read(block.first, block.rows, block.columns, leading, buffers.widened);
        strip.panel_pitch = terms.size() * kPanelWidth<T>;
        const StoredBlock next = BlockOfB(at.b, next_terms, next_columns);
        next_block = {next.first, has_next ? next.rows : 0, size_ * next.columns,
                      size_ * product_.b_leading, panels * strips};
      }
      if (maker != nullptr) maker->Select(terms);
      strip.addend_leading = part == 0 ? 0 : strip.c_leading;
      strip.relu = last && !widens_ && product_.relu;
      for (int64_t row = rows.begin; row < rows.end; row += strip.rows) {
        strip.rows = loops_.RowsOfStrip(rows.end - row);
        const std::byte* a = nullptr;
        if (maker != nullptr) {
          auto* const made = reinterpret_cast<std::byte*>(widens_ ? buffers.halves : buffers.strip);
          const RowMaker::Rows found = maker->Make(at.a, {row, row + strip.rows}, made);
          a = found.first;
          strip.a_leading = found.leading;
          strip.runs = found.runs;
        } else {
          const int64_t pitch = size_ * product_.a_leading;
          a = at.a + row * pitch + size_ * terms.begin;
          strip.a_leading = product_.a_leading;
          if (const int64_t left = rows.end - row - strip.rows; fetches_rows && left > 0) {
            next_strip = {a + strip.rows * pitch, loops_.RowsOfStrip(left), size_ * terms.size(),
                          pitch, panels};
          }
        }
        // Even with no terms, the first part writes the bias and the last applies the epilogue.
        if (a == nullptr && part > 0 && !last) continue;
        strip.terms = a == nullptr ? 0 : terms.size();
        strip.a = a == nullptr ? buffers.strip
                               : Read(a, strip.rows, strip.terms, strip.a_leading, buffers.strip);
        if (a != nullptr && !std::exchange(packed, true)) {
          loops_.pack(b, product_.b_transposed, leading, strip.terms, columns.size(),
                      buffers.panels);
        }
        const int64_t offset = (row - rows.begin) * strip.c_leading;
        strip.c = c + offset;
        strip.addend = part == 0 ? bias : strip.c;
        if (last && !widens_ && at.residual != nullptr) {
          strip.residual = reinterpret_cast<const T*>(at.residual) + corner + offset;
        }
        if (by_dots_) {
          loops_.multiply_by_dots(strip, b, leading);
        } else {
          loops_.multiply(strip);
        }
        strip.fetch.address += strip.fetch.bytes_per_term * terms.size();
      }
    }
    if constexpr (std::is_same_v<T, float>) {
      for (int64_t i = 0; widens_ && i < rows.size(); ++i) {
        FinishHalves(at, corner + i * product_.c_leading, c + i * columns.size(), columns.size(),
                     buffers.widened);
      }
    }
  }

  void FinishHalves(const BlockedProduct::Matrices& at, int64_t first, float* sums, int64_t count,
                    float* buffer) const {
    if (at.residual != nullptr) WidenHalves(product_.dtype, at.residual + 2 * first, buffer, count);
    ApplyEpilogue(sums, at.residual != nullptr ? buffer : nullptr, product_.relu, count);
    NarrowToHalves(product_.dtype, sums, at.c + 2 * first, count);
  }

  const BlockedProduct& product_;
  const BlockLoops<T>& loops_;
  bool widens_;
  int64_t size_;
  bool by_dots_;  // With so few rows or columns, packing would cost more than it saves.
  bool has_few_rows_;
  BlockLimits limits_;
  Cuts terms_;
  Cuts rows_;
  Cuts columns_;
};

}  // namespace

absl::Status BlockedProduct::Run(absl::FunctionRef<Matrices(int64_t)> locate,
                                 absl::FunctionRef<std::unique_ptr<RowMaker>()> new_maker) const {
  if (dtype == DType::kFloat64) return ProductTasks<double>(*this).Run(locate, new_maker);
  return ProductTasks<float>(*this).Run(locate, new_maker);
}

}  // namespace gpuyard::server
