// The server's end of `gpuyard lease watch`. Only root can read another user's environment, so that
// helper runs as the lease's user and reports the processes that were given the lease.
//
// The server holds each report's answer back, and the watcher searches again when it gets one. So
// the server can have a fresh look at once, and ends no lease on an old one.
#pragma once

#include <memory>

#include "server/base/executor.h"
#include "server/leases/processes.h"

namespace gpuyard::server {

// leases.proto explains these.
struct ProcessReport {
  std::vector<ProcessIdentity> processes;
  uint64_t look = 0;
  bool used = false;
  bool last = false;
};

// Use it only from the executor's actions. The actions that it is given must only post their work.
class Watcher {
 public:
  // Empty if the lease has no watcher, and 0 if the server does not know its process.
  std::optional<int32_t> pid() const { return pid_; }
  bool present() const { return pid_.has_value(); }
  // The number for its next report to repeat.
  uint64_t look() const { return look_; }
  // True while a look that the server asked for has not been reported.
  bool pending() const { return present() && !answered_; }
  // True unless it has said, and recently enough, that no process has the lease.
  bool objects() const { return pending() || unseen_ || !reported_.empty(); }
  // Those of the reported processes that are in the server's PID namespace.
  const std::set<ProcessKey>& reported() const { return reported_; }

  // Counts on a watcher that was there before the server restarted.
  void Expect(int32_t pid, Clock::duration grace);
  // Returns whether a decision may have waited for this report.
  bool Hear(const ProcessReport& report, int32_t pid, const ProcessIdentity& server);
  // Leaves out a reported process that works under another lease.
  void Disregard(ProcessKey process) { reported_.erase(process); }
  // Counts its silence, and gives it up after `limit`.
  void Wait(Clock::duration elapsed, Clock::duration limit);
  void GiveUp();

  // Runs `answer` after `pause`, or as soon as the server wants a report.
  void Hold(Executor& executor, Clock::duration pause, Action answer);
  void Wake();
  void AskForLook();
  // The same, but only the first time.
  void AskForLastLook();
  // Runs `action` once no look is pending.
  void AfterLook(Action action);

 private:
  void EndLook();

  std::optional<int32_t> pid_;
  uint64_t look_ = 1;
  bool answered_ = false;
  bool asked_for_last_ = false;
  std::set<ProcessKey> reported_;
  bool unseen_ = false;  // It reported a process of another namespace.
  Clock::duration silence_{};
  std::shared_ptr<Action> held_;
  std::vector<Action> after_look_;
};

}  // namespace gpuyard::server
