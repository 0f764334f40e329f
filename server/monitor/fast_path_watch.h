#pragma once

#include "server/base/executor.h"
#include "server/base/verdicts.h"

namespace gpuyard::server {

// Follows the verdicts that GPU workers store on their fast paths. It reads the files off the
// executor. It must last as long as the server.
class FastPathWatch {
 public:
  FastPathWatch(Executor& executor, std::filesystem::path kernel_cache);

  // Reads the files again, unless it is doing so already.
  void Refresh();

  const std::filesystem::path& kernel_cache() const { return kernel_cache_; }
  const std::vector<Verdict>& verdicts() const { return verdicts_; }

 private:
  Executor& executor_;
  const std::filesystem::path kernel_cache_;
  std::vector<Verdict> verdicts_;
  bool refreshing_ = false;
};

}  // namespace gpuyard::server
