#include "server/worker/cpu/parallel.h"

#include <omp.h>

#include <algorithm>
#include <mutex>

namespace gpuyard::server {

void RunOnAllThreads(int64_t count, int64_t grain, LoopBody body) {
  if (omp_in_parallel() != 0) return body(0, count);
  // A thread that is slowed by another program leaves its later pieces to the others.
  const int64_t piece = grain * DivideUp(count, grain * 8 * omp_get_max_threads());
#pragma omp parallel for schedule(dynamic)
  for (int64_t begin = 0; begin < count; begin += piece) {
    body(begin, std::min(begin + piece, count));
  }
}

absl::Status ParallelTry(int64_t count, int64_t grain,
                         absl::FunctionRef<absl::Status(int64_t begin, int64_t end)> body) {
  absl::Status outcome;
  std::mutex mutex;
  ParallelFor(count, grain, [&](int64_t begin, int64_t end) {
    const absl::Status status = body(begin, end);
    if (status.ok()) return;
    const std::lock_guard lock(mutex);
    outcome.Update(status);
  });
  return outcome;
}

}  // namespace gpuyard::server
