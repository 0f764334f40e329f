#pragma once

#include <sched.h>

#include <atomic>
#include <chrono>

namespace gpuyard::server {

// Waits for work. Waking a sleeping thread takes longer than a small job's stage does, so while
// work comes thick and fast this polls for it instead. One long wait, whether for work or for a
// core that is busy computing, and it goes back to sleeping.
class SpinWait {
 public:
  // `poll` says whether there is work. `sleep` is called if it never did, and waits for some.
  template <typename Poll, typename Sleep>
  void Wait(const Poll& poll, const Sleep& sleep) {
    const auto give_up = std::chrono::steady_clock::now() + kWindow;
    const auto in_time = [&] { return std::chrono::steady_clock::now() < give_up; };
    for (; !(busy_ && poll()); sched_yield()) {
      if (busy_ && in_time()) continue;
      sleep();
      break;
    }
    busy_ = in_time() && sleeps_left_ == 0;
    if (sleeps_left_ > 0) --sleeps_left_;
  }

  // Several jobs are under way. They need the cores, and one wake-up serves many. Thread-safe.
  void NoteCrowd() { sleeps_left_ = kSleepsInACrowd; }

 private:
  static constexpr std::chrono::milliseconds kWindow{1};
  static constexpr int kSleepsInACrowd = 32;

  bool busy_ = false;
  std::atomic<int> sleeps_left_ = 0;
};

}  // namespace gpuyard::server
