// AttentionKernel, a block of keys at a time, with the running softmax of Milakov and Gimelshein,
// "Online normalizer calculation for softmax". Only a few queries' scores exist at once.

#include <omp.h>

#include <limits>
#include <utility>

#include "common/status_macros.h"
#include "server/protocol/strides.h"
#include "server/worker/cpu/block_loops.h"
#include "server/worker/cpu/gemm.h"
#include "server/worker/cpu/kernels.h"
#include "server/worker/cpu/scratch.h"
#include "server/worker/cpu/tile.h"
#include "server/worker/cpu/window.h"

namespace gpuyard::server {
namespace {

// A block's keys and values stay in the second-level cache, and its scores in the first.
constexpr int64_t kKeyBlockElements = 48 << 10;
constexpr int64_t kMostBlockKeys = 384;
// This many queries repay the packing of a block.
constexpr int64_t kMostTaskQueries = 768;

void ReplaceMasked(const float* mask, int64_t count, float* scores) {
#pragma omp simd
  for (int64_t j = 0; j < count; ++j) {
    const float score = scores[j];
    scores[j] = mask[j] != 0 ? mask[j] : score;
  }
}

// A task is some of the queries of one index of the batch.
class BlockedAttention {
 public:
  explicit BlockedAttention(const AttentionKernel& kernel)
      : kernel_(kernel), heads_(ElementCount(kernel.batch)) {
    const int64_t most =
        std::min(kKeyBlockElements / (kernel.depth + kernel.value_depth), kMostBlockKeys);
    block_keys_ = RoundUp(DivideUp(kernel.keys, DivideUp(kernel.keys, most)), loops_.panel_columns);
    int64_t parts = DivideUp(kernel.queries, kMostTaskQueries);
    const int64_t threads = omp_get_max_threads();
    while (heads_ * parts % threads != 0 && heads_ * parts < 8 * threads) ++parts;
    task_queries_ = RoundUp(DivideUp(kernel.queries, parts), loops_.strip_rows);
  }

  absl::Status operator()(const Launch& launch) const {
    const int64_t parts = DivideUp(kernel_.queries, task_queries_);
    const double work =
        Multiplications(task_queries_ + 8, kernel_.keys, kernel_.depth + kernel_.value_depth + 16);
    const auto grain = static_cast<int64_t>(std::max(kThreadWork / work, 1.0));
    return ParallelTry(heads_ * parts, grain, [&](int64_t begin, int64_t end) -> absl::Status {
      ASSIGN_OR_RETURN(const Buffers buffers, ThreadBuffers());
      for (int64_t task = begin; task < end; ++task) {
        const int64_t first = task % parts * task_queries_;
        RunTask(launch, task / parts, {first, std::min(first + task_queries_, kernel_.queries)},
                buffers);
      }
      return absl::OkStatus();
    });
  }

 private:
  struct Buffers {
    float* keys;
    float* values;
    float* scores;
    float* sums;  // Of weighted values, for each query.
    RunningSoftmax* softmaxes;
    // For half types.
    float* widened;
    float* mask;
  };

  // One index of the batch in an operand.
  struct Matrix {
    std::byte* first;
    int64_t row_stride;
  };

  struct Floats {
    const float* first = nullptr;
    int64_t leading = 0;
  };

  int64_t ScorePitch() const { return block_keys_ + kGranule; }

  absl::StatusOr<Buffers> ThreadBuffers() const {
    const int64_t deepest =
        RoundUp(std::max(kernel_.depth, kernel_.value_depth), loops_.panel_columns);
    const int64_t block = block_keys_ * deepest;
    const int64_t strip = loops_.strip_rows * ScorePitch();
    const int64_t sums = task_queries_ * kernel_.value_depth;
    const int64_t widened = std::max(block, loops_.strip_rows * deepest);
    ASSIGN_OR_RETURN(std::byte* const memory, ThreadScratch(4 * (2 * block + 2 * strip + widened +
                                                                 sums + 2 * task_queries_)));
    auto* next = reinterpret_cast<float*>(memory);
    const auto take = [&](int64_t count) { return std::exchange(next, next + count); };
    return Buffers{take(block),
                   take(block),
                   take(strip),
                   take(sums),
                   reinterpret_cast<RunningSoftmax*>(take(2 * task_queries_)),
                   take(widened),
                   take(strip)};
  }

  Matrix Locate(std::byte* buffer, const AttentionKernel::Rows& view, int64_t head) const {
    const int64_t offset = view.offset + ViewOffset(kernel_.batch, view.batch_strides, head);
    return {buffer + DTypeSize(kernel_.dtype) * offset, view.row_stride};
  }

  Floats Read(const Matrix& matrix, IndexRange rows, IndexRange columns, float* buffer) const {
    const int64_t first = rows.begin * matrix.row_stride + columns.begin;
    if (!IsHalf(kernel_.dtype)) {
      return {reinterpret_cast<const float*>(matrix.first) + first, matrix.row_stride};
    }
    WidenRows(kernel_.dtype, matrix.first + 2 * first, matrix.row_stride, rows.size(),
              columns.size(), buffer);
    return {buffer, columns.size()};
  }

  void RunTask(const Launch& launch, int64_t head, IndexRange queries,
               const Buffers& buffers) const {
    const int64_t depth = kernel_.depth;
    const int64_t value_depth = kernel_.value_depth;
    const Matrix q = Locate(launch.inputs[0], kernel_.q, head);
    const Matrix k = Locate(launch.inputs[1], kernel_.k, head);
    const Matrix v = Locate(launch.inputs[2], kernel_.v, head);
    const Matrix mask =
        kernel_.mask.has_value() ? Locate(launch.inputs[3], *kernel_.mask, head) : Matrix{};
    std::fill_n(buffers.softmaxes, queries.size(),
                RunningSoftmax{-std::numeric_limits<float>::infinity(), 0});
    for (int64_t key = 0; key < kernel_.keys; key += block_keys_) {
      const IndexRange keys{key, std::min(key + block_keys_, kernel_.keys)};
      Floats block = Read(k, keys, {0, depth}, buffers.widened);
      loops_.pack(block.first, true, block.leading, depth, keys.size(), buffers.keys);
      block = Read(v, keys, {0, value_depth}, buffers.widened);
      loops_.pack(block.first, false, block.leading, keys.size(), value_depth, buffers.values);
      for (int64_t query = queries.begin; query < queries.end; query += loops_.strip_rows) {
        const IndexRange rows{query, std::min(query + loops_.strip_rows, queries.end)};
        AddBlock(Read(q, rows, {0, depth}, buffers.widened),
                 mask.first == nullptr ? Floats{} : Read(mask, rows, keys, buffers.mask),
                 {rows.begin - queries.begin, rows.end - queries.begin}, keys, buffers);
      }
    }
    const Matrix output = Locate(launch.output, kernel_.output, head);
    for (int64_t i = 0; i < queries.size(); ++i) {
      Finish(buffers.sums + i * value_depth, buffers.softmaxes[i].sum,
             output.first + DTypeSize(kernel_.dtype) * (queries.begin + i) * output.row_stride);
    }
  }

  // `rows` are counted from the task's first query.
  void AddBlock(Floats q, Floats mask, IndexRange rows, IndexRange keys,
                const Buffers& buffers) const {
    const int64_t value_depth = kernel_.value_depth;
    const float* const addend = kernel_.mask_replaces ? nullptr : mask.first;
    // With no mask to add, the scores may run on to the end of a vector, which is faster.
    const int64_t columns = addend == nullptr ? RoundUp(keys.size(), loops_.lanes) : keys.size();
    loops_.multiply({.rows = rows.size(),
                     .columns = columns,
                     .terms = kernel_.depth,
                     .a = q.first,
                     .a_leading = q.leading,
                     .panels = buffers.keys,
                     .panel_pitch = kernel_.depth * kPanelWidth<float>,
                     .c = buffers.scores,
                     .c_leading = ScorePitch(),
                     .alpha = static_cast<float>(kernel_.scale),
                     .addend = addend,
                     .addend_leading = mask.leading});
    float* const sums = buffers.sums + rows.begin * value_depth;
    for (int64_t i = 0; i < rows.size(); ++i) {
      float* const scores = buffers.scores + i * ScorePitch();
      if (addend != mask.first) ReplaceMasked(mask.first + i * mask.leading, keys.size(), scores);
      const float factor = Blocks().softmax(scores, keys.size(), buffers.softmaxes[rows.begin + i]);
      if (keys.begin > 0 && factor != 1)
        Scale(sums + i * value_depth, factor, sums + i * value_depth);
    }
    loops_.multiply({.rows = rows.size(),
                     .columns = value_depth,
                     .terms = keys.size(),
                     .a = buffers.scores,
                     .a_leading = ScorePitch(),
                     .panels = buffers.values,
                     .panel_pitch = keys.size() * kPanelWidth<float>,
                     .c = sums,
                     .c_leading = value_depth,
                     .addend = keys.begin > 0 ? sums : nullptr,
                     .addend_leading = value_depth});
  }

  void Scale(const float* from, float factor, float* to) const {
    const int64_t count = kernel_.value_depth;
#pragma omp simd
    for (int64_t j = 0; j < count; ++j) to[j] = from[j] * factor;
  }

  // The weights of a query whose keys are all hidden add up to 0, and 0 / 0 gives it NaN.
  void Finish(float* sums, float weights, std::byte* output) const {
    float* const result = IsHalf(kernel_.dtype) ? sums : reinterpret_cast<float*>(output);
    if (weights > 0 || !kernel_.zero_for_nan) {
      Scale(sums, 1 / weights, result);
    } else {
      std::fill_n(result, kernel_.value_depth, 0.0F);
    }
    if (IsHalf(kernel_.dtype)) NarrowToHalves(kernel_.dtype, result, output, kernel_.value_depth);
  }

  AttentionKernel kernel_;
  BlockLoops<float> loops_ = BlocksOf<float>();
  int64_t heads_;
  int64_t block_keys_ = 0;
  int64_t task_queries_ = 0;
};

}  // namespace

CompiledKernel CompileForCpu(const AttentionKernel& kernel) { return BlockedAttention(kernel); }

}  // namespace gpuyard::server
