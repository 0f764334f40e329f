#include "server/worker/cpu/blocked_product.h"

#include <omp.h>

#include <utility>

#include "common/status_macros.h"
#include "server/worker/cpu/block_loops.h"
#include "server/worker/cpu/gemm.h"
#include "server/worker/cpu/scratch.h"

namespace gpuyard::server {
namespace {

// A packed block of B, and the next one on its way from memory, share the second-level cache.
constexpr int64_t kPackedBytes = 192 << 10;
// A strip of A with rows this long stays in the first-level cache.
constexpr int64_t kStripRowBytes = 1536;
// Dot products read B where it lies, so longer rows make longer reads from memory.
constexpr int64_t kDotRowBytes = 8192;
constexpr int64_t kMostBlockColumns = 1024;
// This many rows repay the packing of a block.
constexpr int64_t kMostBlockRows = 1536;

// Cuts a length into nearly equal parts, at multiples of a unit.
struct Cuts {
  Cuts(int64_t length, int64_t unit, int64_t most)
      : length(length),
        unit(unit),
        units(DivideUp(length, unit)),
        parts(DivideUp(units, most / unit)) {}

  IndexRange operator[](int64_t part) const { return {Start(part), Start(part + 1)}; }
  int64_t Start(int64_t part) const { return std::min(units * part / parts * unit, length); }
  int64_t Longest() const { return DivideUp(units, parts) * unit; }

  int64_t length;
  int64_t unit;
  int64_t units;
  int64_t parts;
};

// A task is one block of C. `T` is what the dtype is computed in.
template <typename T>
class ProductTasks {
 public:
  explicit ProductTasks(const BlockedProduct& product)
      : product_(product),
        loops_(BlocksOf<T>()),
        widens_(IsHalf(product.dtype)),
        size_(DTypeSize(product.dtype)),
        by_dots_(product.b_transposed && product.k >= 32 &&
                 (product.m <= loops_.strip_rows || product.n < 4)),
        terms_(product.k, std::min<int64_t>(product.k, 16),
               (by_dots_ ? kDotRowBytes : kStripRowBytes) / sizeof(T)),
        rows_(product.m, loops_.strip_rows, kMostBlockRows),
        columns_(product.n, loops_.panel_columns,
                 std::clamp<int64_t>(kPackedBytes / sizeof(T) / terms_.Longest(), 64,
                                     kMostBlockColumns)) {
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
        std::max(static_cast<int64_t>(kThreadWork / Work()), share <= 32 ? share : 1);
    return ParallelTry(Count(), grain, [&](int64_t begin, int64_t end) -> absl::Status {
      ASSIGN_OR_RETURN(const Buffers buffers, ThreadBuffers());
      const std::unique_ptr<RowMaker> maker = new_maker();
      for (int64_t task = begin; task < end; ++task) {
        const int64_t within = task % (rows_.parts * columns_.parts);
        RunBlock(locate(task / (rows_.parts * columns_.parts)), rows_[within / columns_.parts],
                 within % columns_.parts, task + 1 < end, maker.get(), buffers);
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

  void RunBlock(const BlockedProduct::Matrices& at, IndexRange rows, int64_t column_part,
                bool goes_on, RowMaker* maker, const Buffers& buffers) const {
    const IndexRange columns = columns_[column_part];
    const int64_t corner = rows.begin * product_.c_leading + columns.begin;
    const int64_t panels = DivideUp(columns.size(), loops_.panel_columns);
    T* const c = widens_ ? buffers.sums : reinterpret_cast<T*>(at.c) + corner;
    int64_t bias_leading = 0;
    const T* const bias = at.bias == nullptr ? nullptr
                                             : Read(at.bias + size_ * columns.begin, 1,
                                                    columns.size(), bias_leading, buffers.bias);
    Prefetcher next_block;
    Prefetcher next_strip;
    Strip<T> strip{.columns = columns.size(),
                   .panels = buffers.panels,
                   .c_leading = widens_ ? columns.size() : product_.c_leading,
                   .alpha = static_cast<T>(product_.alpha),
                   .ahead = {&next_strip, &next_block}};
    for (int64_t part = 0; part < terms_.parts; ++part) {
      const IndexRange terms = terms_[part];
      const bool last = part + 1 == terms_.parts;
      const StoredBlock block = BlockOfB(at.b, terms, columns);
      int64_t leading = product_.b_leading;
      const T* b = Read(block.first, block.rows, block.columns, leading, buffers.widened);
      bool packed = by_dots_;
      if (!last || (goes_on && column_part + 1 < columns_.parts)) {
        const StoredBlock next = last ? BlockOfB(at.b, terms_[0], columns_[column_part + 1])
                                      : BlockOfB(at.b, terms_[part + 1], columns);
        next_block = {next.first, next.rows, size_ * next.columns, size_ * product_.b_leading,
                      panels * DivideUp(rows.size(), loops_.strip_rows)};
      }
      if (maker != nullptr) maker->Select(terms);
      strip.addend_leading = part == 0 ? 0 : strip.c_leading;
      strip.relu = last && !widens_ && product_.relu;
      for (int64_t row = rows.begin; row < rows.end; row += strip.rows) {
        strip.rows = RowsOfStrip(rows.end - row);
        const std::byte* a = nullptr;
        if (maker != nullptr) {
          auto* const made = reinterpret_cast<std::byte*>(widens_ ? buffers.halves : buffers.strip);
          const RowMaker::Rows found = maker->Make(at.a, {row, row + strip.rows}, made);
          a = found.first;
          strip.a_leading = found.leading;
        } else {
          const int64_t pitch = size_ * product_.a_leading;
          a = at.a + row * pitch + size_ * terms.begin;
          strip.a_leading = product_.a_leading;
          if (const int64_t left = rows.end - row - strip.rows; left > 0) {
            next_strip = {a + strip.rows * pitch, RowsOfStrip(left), size_ * terms.size(), pitch,
                          panels};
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
      }
    }
    if constexpr (std::is_same_v<T, float>) {
      for (int64_t i = 0; widens_ && i < rows.size(); ++i) {
        FinishHalves(at, corner + i * product_.c_leading, c + i * columns.size(), columns.size(),
                     buffers.widened);
      }
    }
  }

  // A strip of one or two rows has too few sums to keep the processor busy, so the last two strips
  // share what is left.
  int64_t RowsOfStrip(int64_t left) const {
    if (left <= loops_.strip_rows) return left;
    return std::min(loops_.strip_rows, DivideUp(left, 2));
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
