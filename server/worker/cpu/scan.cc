// Running sums and products. Each column is done in order, by one thread.

#include <algorithm>
#include <array>

#include "server/worker/cpu/kernels.h"
#include "server/worker/cpu/parallel.h"
#include "server/worker/cpu/running_totals.h"

namespace gpuyard::server {
namespace {

constexpr int64_t kScanColumns = 256;

// Scans `columns` neighbouring columns, the first of which starts at the element `start`.
template <typename T, ScanKernel::Op kOp>
void ScanColumns(const ScanKernel& kernel, const Launch& launch, int64_t start, int64_t columns) {
  using Total = RunningTotal<T>;
  const T* x = reinterpret_cast<const T*>(launch.inputs[0]) + start;
  T* y = reinterpret_cast<T*>(launch.output) + start;
  const auto advance = [&](Total& total, int64_t at) {
    const auto next = ConvertElement<Total>(x[at]);
    total = kOp == ScanKernel::Op::kSum ? total + next : total * next;
    y[at] = ConvertElement<T>(total);
  };
  const int64_t inner = kernel.inner;
  const int64_t end = kernel.length * inner;
  std::copy_n(x, columns, y);
  if (columns == 1) {
    auto total = ConvertElement<Total>(*x);
    for (int64_t row = inner; row < end; row += inner) advance(total, row);
    return;
  }
  std::array<Total, kScanColumns> totals;
  std::transform(x, x + columns, totals.begin(), ConvertElement<Total, T>);
  for (int64_t row = inner; row < end; row += inner) {
    for (int64_t i = 0; i < columns; ++i) advance(totals[i], row + i);
  }
}

}  // namespace

CompiledKernel CompileForCpu(const ScanKernel& kernel) {
  const auto scan = WithStoredType(kernel.dtype, [&]<typename T>(T) {
    return kernel.op == ScanKernel::Op::kSum ? ScanColumns<T, ScanKernel::Op::kSum>
                                             : ScanColumns<T, ScanKernel::Op::kProduct>;
  });
  return [kernel, scan](const Launch& launch) {
    const int64_t strips = DivideUp(kernel.inner, kScanColumns);
    const int64_t strip_bytes =
        kernel.length * std::min(kernel.inner, kScanColumns) * DTypeSize(kernel.dtype);
    ParallelFor(kernel.outer * strips, DivideUp(kThreadBytes, strip_bytes),
                [&](int64_t begin, int64_t end) {
                  for (int64_t i = begin; i < end; ++i) {
                    const int64_t column = i % strips * kScanColumns;
                    scan(kernel, launch, i / strips * kernel.length * kernel.inner + column,
                         std::min(kScanColumns, kernel.inner - column));
                  }
                });
    return absl::OkStatus();
  };
}

}  // namespace gpuyard::server
