// Shares loops among the worker's threads. Inside another such loop they run on the calling thread.
#pragma once

#include <absl/functional/function_ref.h>
#include <absl/status/status.h>

#include <cstdint>
#include "server/protocol/kernel.h"

namespace gpuyard::server {

// About as many bytes as must be copied to repay waking a thread.
inline constexpr int64_t kThreadBytes = 256 << 10;

using LoopBody = absl::FunctionRef<void(int64_t begin, int64_t end)>;

void RunOnAllThreads(int64_t count, int64_t grain, LoopBody body);

// Calls body(begin, end) on pieces of [0, count) that start at multiples of `grain`, which should
// be enough work to repay waking a thread.
template <typename Body>
void ParallelFor(int64_t count, int64_t grain, const Body& body) {
  if (count < 2 * grain) return body(int64_t{0}, count);
  RunOnAllThreads(count, grain, body);
}

// The same for a body that can fail. It returns one of the errors.
absl::Status ParallelTry(int64_t count, int64_t grain,
                         absl::FunctionRef<absl::Status(int64_t begin, int64_t end)> body);

}  // namespace gpuyard::server
