// Merges rows into a copy of the data. All the updates of one row go to one thread, in their order.

#include <algorithm>
#include <array>
#include <cmath>
#include <cstring>
#include <span>

#include "server/worker/cpu/kernels.h"
#include "server/worker/cpu/parallel.h"
#include "server/worker/cpu/running_totals.h"

namespace gpuyard::server {
namespace {

constexpr int64_t kScatterColumns = 256;

// Merges these rows of the updates into `target`.
using MergeRows = void (*)(const ScatterKernel& kernel, const std::byte* updates,
                           std::span<const int64_t> rows, std::byte* target);

void ReplaceRow(const ScatterKernel& kernel, const std::byte* updates,
                std::span<const int64_t> rows, std::byte* target) {
  const int64_t bytes = kernel.row * DTypeSize(kernel.dtype);
  std::memcpy(target, updates + rows.back() * bytes, bytes);
}

template <typename T>
RunningTotal<T> Merged(ScatterKernel::Op op, RunningTotal<T> total, RunningTotal<T> next) {
  if (op == ScatterKernel::Op::kAdd) return total + next;
  if (op == ScatterKernel::Op::kMul) return total * next;
  using Ordered = std::conditional_t<std::is_integral_v<T>, T, double>;
  const auto a = static_cast<Ordered>(total);
  const auto b = static_cast<Ordered>(next);
  return std::isnan(b) || (op == ScatterKernel::Op::kMin ? b < a : a < b) ? next : total;
}

template <typename T>
void ReduceIntoRow(const ScatterKernel& kernel, const std::byte* updates,
                   std::span<const int64_t> rows, std::byte* target) {
  using Total = RunningTotal<T>;
  const ScatterKernel::Op op = kernel.op;
  std::array<Total, kScatterColumns> totals;
  for (int64_t first = 0; first < kernel.row; first += kScatterColumns) {
    const int64_t columns = std::min(kScatterColumns, kernel.row - first);
    T* const out = reinterpret_cast<T*>(target) + first;
    for (int64_t i = 0; i < columns; ++i) totals[i] = ConvertElement<Total>(out[i]);
    for (const int64_t row : rows) {
      const T* update = reinterpret_cast<const T*>(updates) + row * kernel.row + first;
      for (int64_t i = 0; i < columns; ++i)
        totals[i] = Merged<T>(op, totals[i], ConvertElement<Total>(update[i]));
    }
    for (int64_t i = 0; i < columns; ++i) out[i] = ConvertElement<T>(totals[i]);
  }
}

}  // namespace

CompiledKernel CompileForCpu(const ScatterKernel& kernel, FaultLog& faults) {
  const MergeRows merge = kernel.op == ScatterKernel::Op::kReplace
                              ? ReplaceRow
                              : WithStoredType(kernel.dtype, []<typename T>(T) -> MergeRows {
                                  return ReduceIntoRow<T>;
                                });
  return [kernel, merge, &faults](const Launch& launch) {
    const int64_t row_bytes = kernel.row * DTypeSize(kernel.dtype);
    ParallelFor(kernel.length * row_bytes, kThreadBytes, [&](int64_t begin, int64_t end) {
      std::memcpy(launch.output + begin, launch.inputs[0] + begin, end - begin);
    });
    const auto* indices = reinterpret_cast<const int64_t*>(launch.inputs[1]);
    const auto* order = reinterpret_cast<const int64_t*>(launch.inputs[3]);
    ParallelFor(
        kernel.count, DivideUp(kThreadBytes, row_bytes + 32), [&](int64_t begin, int64_t end) {
          // A run of equal indices belongs to the piece in which it starts.
          while (begin > 0 && begin < end && indices[order[begin]] == indices[order[begin - 1]])
            ++begin;
          while (begin < end) {
            const int64_t index = indices[order[begin]];
            const int64_t first = begin++;
            while (begin < kernel.count && indices[order[begin]] == index) ++begin;
            if (index < 0 || index >= kernel.length) {
              faults.Record({DataFault::Kind::kIndexOutOfRange, kernel.node});
            } else {
              merge(kernel, launch.inputs[2], {order + first, order + begin},
                    launch.output + index * row_bytes);
            }
          }
        });
    return absl::OkStatus();
  };
}

}  // namespace gpuyard::server
