#pragma once

#include <future>

#include "server/base/executor.h"

namespace gpuyard::server {

// Runs `work` as an action, and waits for its result. Never call it from an action.
template <typename Work>
auto AwaitAction(Executor& executor, Work work) {
  std::packaged_task<decltype(work())()> task(std::move(work));
  auto result = task.get_future();
  executor.Post([task = std::move(task)]() mutable { task(); });
  return result.get();
}

}  // namespace gpuyard::server
