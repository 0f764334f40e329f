#pragma once

#include <chrono>
#include <mutex>
#include <thread>

#include "gpuyard/job.h"

namespace gpuyard::cli {

// Shows long work on standard error, and leaves no trace when it ends. Off a terminal it only
// says what a long wait is for.
class ProgressBar {
 public:
  ProgressBar();

  void Update(const Progress& progress);

 private:
  void Animate(const std::stop_token& stop);

  const std::chrono::steady_clock::time_point start_ = std::chrono::steady_clock::now();
  std::mutex mutex_;
  Progress progress_{.state = "running"};
  std::jthread thread_;
};

}  // namespace gpuyard::cli
