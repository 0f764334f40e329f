#pragma once

#include <deque>
#include <mutex>
#include <thread>

#include "server/base/executor.h"

namespace gpuyard::server {

// Runs slow work on threads that last only while there is some. It must outlive its work.
// Thread-safe.
class ThreadPool {
 public:
  explicit ThreadPool(int most_threads) : most_threads_(most_threads) {}

  void Run(Action work) {
    const std::lock_guard lock(mutex_);
    queued_.push_back(std::move(work));
    if (threads_ == most_threads_) return;
    ++threads_;
    std::thread([this] { Serve(); }).detach();
  }

 private:
  void Serve() {
    std::unique_lock lock(mutex_);
    while (!queued_.empty()) {
      Action work = std::move(queued_.front());
      queued_.pop_front();
      lock.unlock();
      work();
      work = nullptr;
      lock.lock();
    }
    --threads_;
  }

  const int most_threads_;
  std::mutex mutex_;
  std::deque<Action> queued_;
  int threads_ = 0;
};

}  // namespace gpuyard::server
