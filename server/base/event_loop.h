#pragma once

#include <absl/status/statusor.h>

#include <deque>
#include <functional>
#include <map>
#include <memory>
#include <mutex>
#include <thread>
#include <unordered_map>

#include "common/unique_fd.h"
#include "server/base/executor.h"
#include "server/base/spin_wait.h"
#include "server/base/thread_pool.h"

namespace gpuyard::server {

// The real Executor, which also watches sockets. Whichever thread posts to an idle loop runs the
// action itself: waking another would add some 40 microseconds to every small job.
class EventLoop final : public Executor {
 public:
  // Gets epoll's events. They are edge-triggered, so it must read or write all that it can.
  using Handler = std::function<void(uint32_t events)>;

  static absl::StatusOr<std::unique_ptr<EventLoop>> Create();
  // Offloaded work must have ended.
  ~EventLoop() override;

  Clock::time_point Now() const override { return Clock::now(); }
  void Post(Action action) override;
  void PostAfter(Clock::duration delay, Action action) override;
  void Offload(Action work) override { offloaded_.Run(std::move(work)); }

  void NoteCrowd() { spin_.NoteCrowd(); }

  // Call these from an action. A handler may unwatch its own descriptor.
  void Watch(int fd, uint32_t events, Handler handler);
  void ChangeEvents(int fd, uint32_t events);
  void Unwatch(int fd);

 private:
  EventLoop(UniqueFd epoll, UniqueFd wake);

  void Poll(const std::stop_token& stop);
  // Posts those that are due, and returns the milliseconds until the next, or -1.
  int FireTimers();
  void Wake();

  const UniqueFd epoll_;
  const UniqueFd wake_;
  std::unordered_map<int, std::shared_ptr<Handler>> handlers_;  // Touched only by actions.

  std::mutex mutex_;
  std::deque<Action> actions_;
  bool running_ = false;
  std::multimap<Clock::time_point, Action> timers_;
  ThreadPool offloaded_{4};

  SpinWait spin_;
  std::jthread poller_;
};

}  // namespace gpuyard::server
