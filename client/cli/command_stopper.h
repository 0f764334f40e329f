// Stops a command and its descendants at its time limit, or when the server's policy asks. The
// server itself kills nothing, and the time limit needs no server.
#pragma once

#include <sys/types.h>

#include <chrono>
#include <condition_variable>
#include <functional>
#include <mutex>
#include <optional>
#include <set>
#include <string>
#include <thread>
#include <vector>

#include "common/process_identity.h"
#include "gpuyard/lease.h"

namespace gpuyard::cli {

// It warns before the time limit, then sends SIGTERM, and SIGKILL to what is left 10 seconds later.
// Thread-safe.
class CommandStopper {
 public:
  static constexpr int kExitTimeLimit = 124;  // As timeout(1) has it.
  static constexpr int kExitPolicy = 123;
  static constexpr int kExitAsked = 143;

  struct Options {
    std::optional<Seconds> time_limit = {};
    // The command's processes are this one's descendants, so it should be a subreaper. The default
    // is the calling process.
    pid_t root = 0;
    std::set<pid_t> spared = {};  // Children of `root` that are no part of the command.
    // Gets each warning, on the stopper's thread.
    std::function<void(std::string_view)> say = {};
  };

  struct Stopped {
    int exit_status = 0;
    std::string cause;  // Such as "it reached its time limit of 2h".
  };

  explicit CommandStopper(Options options);

  // Call it when the command starts, which is when its time begins to count.
  // With a lease, the limit moves as far as a renewal moves the lease's end.
  void Start(std::optional<Lease> lease = {});
  // Leaves one more child of `root` alone.
  void Spare(pid_t child);
  // Stops the command if the notice asks for that.
  void Hear(const LeaseNotice& notice);
  void Stop(std::string cause);
  bool IsStopping() const;
  // Whether any of the command's processes lives.
  bool CommandLives() const { return !Processes().empty(); }
  // Call it when the command has exited. If it was being stopped, this waits for its descendants.
  std::optional<Stopped> Finish();

 private:
  void Request(Stopped stop);
  void Work(const std::stop_token& finished, const std::optional<Lease>& lease);
  void AwaitTimeLimit(const std::stop_token& finished, const std::optional<Lease>& lease);
  void EndProcesses() const;
  std::vector<ProcessStatus> Processes() const;

  Options options_;
  mutable std::mutex mutex_;  // Guards `options_.spared` and `stop_`.
  std::condition_variable_any requested_;
  std::optional<Stopped> stop_;
  std::optional<Stopped> carried_out_;  // Only the thread uses it, until Finish.
  std::jthread thread_;
};

}  // namespace gpuyard::cli
