#pragma once

#include <sched.h>

#include <chrono>

namespace gpuyard::server {

// Waits for work. Waking a sleeping thread takes longer than a small job's stage does, so while
// work comes thick and fast this polls for it instead. One long wait, whether for work or for a
// core that is busy computing, and it goes back to sleeping. Not thread-safe.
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
    busy_ = in_time();
  }

 private:
  static constexpr std::chrono::milliseconds kWindow{1};

  bool busy_ = false;
};

}  // namespace gpuyard::server
