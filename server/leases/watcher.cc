#include "server/leases/watcher.h"

#include <utility>

namespace gpuyard::server {
namespace {

void RunOnce(Action& action) {
  if (action != nullptr) std::exchange(action, nullptr)();
}

}  // namespace

void Watcher::Expect(int32_t pid, Clock::duration grace) {
  pid_ = pid;
  silence_ = -grace;
}

bool Watcher::Hear(const ProcessReport& report, int32_t pid, const ProcessIdentity& server) {
  const bool objected = objects();
  const bool was_pending = pending();
  pid_ = pid;
  silence_ = {};
  reported_.clear();
  unseen_ = false;
  for (const ProcessIdentity& process : report.processes) {
    if (process.boot_id == server.boot_id && process.pid_namespace == server.pid_namespace) {
      reported_.insert({process.start_time, process.pid});
    } else {
      unseen_ = true;
    }
  }
  answered_ = report.look == look_;
  if (answered_) EndLook();
  if (report.last) GiveUp();
  return (was_pending && !pending()) || (objected && !objects());
}

void Watcher::Wait(Clock::duration elapsed, Clock::duration limit) {
  silence_ += elapsed;
  if (present() && silence_ > limit) GiveUp();
}

void Watcher::GiveUp() {
  pid_.reset();
  reported_.clear();
  unseen_ = false;
  Wake();
  EndLook();
}

void Watcher::Hold(Executor& executor, Clock::duration pause, Action answer) {
  Wake();
  if (!present() || pending()) return answer();
  held_ = std::make_shared<Action>(std::move(answer));
  executor.PostAfter(pause, [held = held_] { RunOnce(*held); });
}

void Watcher::Wake() {
  if (held_ != nullptr) RunOnce(*held_);
}

void Watcher::AskForLook() {
  ++look_;
  answered_ = false;
  Wake();
}

void Watcher::AskForLastLook() {
  if (!std::exchange(asked_for_last_, true)) AskForLook();
}

void Watcher::AfterLook(Action action) {
  after_look_.push_back(std::move(action));
  if (!pending()) EndLook();
}

void Watcher::EndLook() {
  for (Action& action : std::exchange(after_look_, {})) action();
}

}  // namespace gpuyard::server
