#include "server/base/event_loop.h"

#include <sys/epoll.h>
#include <sys/eventfd.h>

#include <algorithm>
#include <array>

namespace gpuyard::server {
namespace {

void Control(int epoll, int operation, int fd, uint32_t events) {
  epoll_event event{.events = events | EPOLLET, .data = {.fd = fd}};
  epoll_ctl(epoll, operation, fd, &event);
}

}  // namespace

absl::StatusOr<std::unique_ptr<EventLoop>> EventLoop::Create() {
  UniqueFd epoll(epoll_create1(EPOLL_CLOEXEC));
  UniqueFd wake(eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK));
  if (!epoll.valid() || !wake.valid()) return absl::ErrnoToStatus(errno, "cannot start epoll");
  return std::unique_ptr<EventLoop>(new EventLoop(std::move(epoll), std::move(wake)));
}

EventLoop::EventLoop(UniqueFd epoll, UniqueFd wake)
    : epoll_(std::move(epoll)), wake_(std::move(wake)) {
  Control(epoll_.get(), EPOLL_CTL_ADD, wake_.get(), EPOLLIN);
  poller_ = std::jthread([this](const std::stop_token& stop) { Poll(stop); });
}

EventLoop::~EventLoop() {
  poller_.request_stop();
  Wake();
}

void EventLoop::Post(Action action) {
  std::unique_lock lock(mutex_);
  actions_.push_back(std::move(action));
  if (running_) return;
  running_ = true;
  while (!actions_.empty()) {
    Action next = std::move(actions_.front());
    actions_.pop_front();
    lock.unlock();
    next();
    next = nullptr;  // What it captured may post as it goes.
    lock.lock();
  }
  running_ = false;
}

void EventLoop::PostAfter(Clock::duration delay, Action action) {
  const std::lock_guard lock(mutex_);
  const auto timer = timers_.emplace(Now() + delay, std::move(action));
  if (timer == timers_.begin()) Wake();
}

void EventLoop::Watch(int fd, uint32_t events, Handler handler) {
  handlers_[fd] = std::make_shared<Handler>(std::move(handler));
  Control(epoll_.get(), EPOLL_CTL_ADD, fd, events);
}

void EventLoop::ChangeEvents(int fd, uint32_t events) {
  Control(epoll_.get(), EPOLL_CTL_MOD, fd, events);
}

void EventLoop::Unwatch(int fd) {
  handlers_.erase(fd);
  Control(epoll_.get(), EPOLL_CTL_DEL, fd, 0);
}

void EventLoop::Poll(const std::stop_token& stop) {
  std::array<epoll_event, 64> events{};
  while (!stop.stop_requested()) {
    const int next_timer = FireTimers();
    int count = 0;
    const auto wait = [&](int timeout) {
      count = epoll_wait(epoll_.get(), events.data(), events.size(), timeout);
      return count > 0;
    };
    spin_.Wait([&] { return wait(0); }, [&] { wait(next_timer); });
    for (int i = 0; i < count; ++i) {
      // If the descriptor is reused before this runs, its new handler just finds nothing to do.
      Post([this, fd = events[i].data.fd, what = events[i].events] {
        const auto found = handlers_.find(fd);
        if (found == handlers_.end()) return;
        const std::shared_ptr<Handler> handler = found->second;
        (*handler)(what);
      });
    }
  }
}

int EventLoop::FireTimers() {
  while (true) {
    std::unique_lock lock(mutex_);
    if (timers_.empty()) return -1;
    const auto wait = std::chrono::ceil<std::chrono::milliseconds>(timers_.begin()->first - Now());
    if (wait.count() > 0) return static_cast<int>(std::min<int64_t>(wait.count(), 3'600'000));
    Action due = std::move(timers_.extract(timers_.begin()).mapped());
    lock.unlock();
    Post(std::move(due));
  }
}

// Each write is a new edge, so the counter is never read.
void EventLoop::Wake() { eventfd_write(wake_.get(), 1); }

}  // namespace gpuyard::server
