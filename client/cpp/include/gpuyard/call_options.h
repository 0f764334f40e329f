// Deadlines and cancellation. Calls block, so another thread cancels them.
//
//   std::stop_source cancel;
//   pool.Devices("GPU", {.timeout = 2s, .stop = cancel.get_token()});
#pragma once

#include <chrono>
#include <optional>
#include <stop_token>

namespace gpuyard {

// Any std::chrono duration converts to this.
using Seconds = std::chrono::duration<double>;

struct CallOptions {
  // For the whole call, with its retries. Past it the call fails with DEADLINE_EXCEEDED, for the
  // reason TIMEOUT.
  std::optional<Seconds> timeout = {};
  // A stop request ends the call with CANCELLED.
  std::stop_token stop = {};
};

}  // namespace gpuyard
