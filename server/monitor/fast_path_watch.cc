#include "server/monitor/fast_path_watch.h"

#include <utility>

namespace gpuyard::server {

FastPathWatch::FastPathWatch(Executor& executor, std::filesystem::path kernel_cache)
    : executor_(executor),
      kernel_cache_(std::move(kernel_cache)),
      verdicts_(ListVerdicts(kernel_cache_)) {}

void FastPathWatch::Refresh() {
  if (std::exchange(refreshing_, true)) return;
  executor_.Offload([this] {
    executor_.Post([this, verdicts = ListVerdicts(kernel_cache_)]() mutable {
      verdicts_ = std::move(verdicts);
      refreshing_ = false;
    });
  });
}

}  // namespace gpuyard::server
