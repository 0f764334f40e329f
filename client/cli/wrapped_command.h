#pragma once

#include <absl/status/statusor.h>
#include <sys/types.h>

#include <csignal>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <thread>
#include <vector>

#include "client/cli/signal_witness.h"
#include "common/unique_fd.h"

namespace gpuyard::cli {

// Says why `program` cannot run, if that shows already, and gives a shell's 126 or 127 for it.
std::optional<int> RefuseProgram(const std::string& program);

// A child that should behave as if this process were not in between. It stays in this process's
// group, so that the terminal and job control treat the two alike.
class WrappedCommand {
 public:
  // Forks, but holds the child back until Start, so that its id can be made known first. Call it
  // before any thread starts. Until Start, signals act on this process as usual.
  static absl::StatusOr<std::unique_ptr<WrappedCommand>> Prepare(std::vector<std::string> words);

  WrappedCommand(pid_t pid, UniqueFd gate, std::unique_ptr<SignalWitness> witness,
                 const sigset_t& usual_mask);

  pid_t pid() const { return pid_; }

  // Each variable is such as "NAME=value". Without this call the child ends, having run nothing.
  void Start(const std::vector<std::string>& variables);

  // Forwards signals until the command ends, and gives its status as a shell would. Its orphans
  // become children of this process.
  int Wait();

  // Call it after Wait. It reaps orphans while `go_on` says so, or until a signal asks this process
  // to end.
  static void WaitForOrphans(const std::function<bool()>& go_on);

  // If Ctrl-C killed the command, dies the same way: only then does a shell stop its script or
  // loop.
  void PassOnInterrupt() const;

 private:
  void Forward(siginfo_t signal);
  std::optional<int> Reap();
  void StopAlong(int signal) const;

  const pid_t pid_;
  UniqueFd gate_;
  std::unique_ptr<SignalWitness> witness_;
  std::jthread signal_taker_;
  bool asked_to_stop_ = false;
  std::optional<int> stopped_by_;
  bool saw_ctrl_c_ = false;
  bool interrupted_ = false;
};

}  // namespace gpuyard::cli
