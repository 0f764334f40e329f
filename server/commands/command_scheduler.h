// Leads commands from their arrival to their end. It follows what they come after, requests leases
// for the next few of each runner, and hands the grants to that runner.
#pragma once

#include "server/commands/command_table.h"
#include "server/commands/ready_commands.h"
#include "server/leases/lease_manager.h"

namespace gpuyard::server {

// The commands of one spool that have not ended. A user has one spool, unless that user's shells
// differ in their state folders.
struct RunnerQueue {
  struct Request {
    uint64_t serial = 0;
    uint64_t ticket = 0;
    std::optional<Lease> news;
  };
  struct Grant {
    Lease lease;
    std::string key;
  };

  int32_t waiting = 0;
  ReadyCommands ready;
  std::map<int64_t, Request> requests;  // For some of the ready ones.
  std::map<int64_t, Grant> grants;      // Since this server started.
  std::set<int64_t> running;

  std::optional<ProcessIdentity> runner;  // While there is one.
  Clock::time_point runner_due;           // Its next call should come before this.
  uint64_t version = 0;                   // It grows when the runner has something new to do.
  std::map<uint64_t, Action> polls;       // The runner's calls that are held back.
  bool sync_posted = false;
};

// Use it only from the executor's actions.
class CommandScheduler {
 public:
  using Key = std::pair<std::string, std::string>;  // The owner and the spool.

  // `on_change` gets a command that has ended or has been abandoned.
  CommandScheduler(Executor& executor, CommandTable& table, LeaseManager& leases,
                   const Processes& processes, size_t gpu_count,
                   std::function<void(const CommandRecord&)> on_change);

  const std::map<Key, RunnerQueue>& queues() const { return queues_; }
  RunnerQueue* Find(const Key& key);
  bool IsStalled(const RunnerQueue& queue) const;
  // For a command that waits.
  std::string WhyWaiting(const CommandRecord& command) const;
  std::optional<WallTime> ExpectedStart(const CommandRecord& command) const;
  static LeaseRequest RequestFor(const CommandRecord& command);

  // For a command that has not ended, when it is added and after a restart.
  void Admit(CommandRecord& command);
  // Empty if the command has been granted no lease.
  std::optional<RunnerQueue::Grant> Start(CommandRecord& command);
  // For a running command that its supervisor did not start after all.
  void PutBack(CommandRecord& command);
  // Those that come after it become ready, or are skipped.
  void End(CommandRecord& command, CommandState state, std::string cause, WallTime time);

  void HearRunner(const Key& key, const ProcessIdentity& runner);
  // Notices the runners and the supervisors that have gone.
  void CheckProcesses();
  // Answers the runners, and requests nothing more.
  void Shutdown();

 private:
  static Key KeyOf(const CommandRecord& command) { return {command.owner, command.spool}; }
  bool IsGone(const ProcessIdentity& process) const;
  // Returns the cause if the command must be skipped.
  std::string Review(CommandRecord& command);
  void Leave(CommandRecord& command);
  void Release(const CommandRecord& command, const std::string& lease_id);
  void WakeRunner(RunnerQueue& queue);
  void PostSync(const Key& key);
  void Sync(RunnerQueue& queue);
  void OnAnswer(int64_t id, uint64_t serial, const absl::StatusOr<Lease>& lease,
                const std::string& key);
  void OnGrant(CommandRecord& command, const Lease& lease, const std::string& key);
  void OnLeaseEnded(const Lease& lease);
  void KeepTicking();

  Executor& executor_;
  CommandTable& table_;
  LeaseManager& leases_;
  const Processes& processes_;
  const ProcessIdentity self_;
  const size_t window_head_;
  const std::function<void(const CommandRecord&)> on_change_;

  std::map<Key, RunnerQueue> queues_;
  std::map<int64_t, std::set<int64_t>> dependents_;    // Of the commands that have not ended.
  std::unordered_map<std::string, int64_t> by_lease_;  // Until the lease has ended.
  uint64_t last_serial_;
  bool ticking_ = false;
  bool stopping_ = false;
};

}  // namespace gpuyard::server
