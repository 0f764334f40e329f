// The queue of commands (docs/commands.md). It checks and answers the calls of commands.proto.
//
// The server runs nothing, and never learns what a command is. It gives a user's runner the name of
// an entry in that user's own spool, and the runner starts each entry at most once.
#pragma once

#include <deque>

#include "server/commands/command_scheduler.h"

namespace gpuyard::server {

struct CommandSetup {
  StoredCommands stored;
  size_t gpu_count = 0;
};

struct UserCommands {
  int32_t waiting = 0;
  int32_t running = 0;
  int32_t stalled = 0;
};

// What a runner is told.
struct RunnerWork {
  std::vector<const CommandRecord*> commands;
  int32_t unfinished = 0;
  uint64_t version = 0;
};

struct CommandResult {
  CommandState state = CommandState::kFailed;
  std::string cause;
  std::optional<int32_t> exit_status;
  std::optional<WallTime> end_time;
};

// Use it only from the executor's actions, and keep no pointer beyond one. An answer to a change
// comes after that change is on the disk.
class CommandQueue {
 public:
  static constexpr size_t kMaxUnfinishedPerUser = 20'000;

  template <typename... Results>
  using Answer = std::function<void(const absl::Status&, const Results&...)>;

  CommandQueue(Executor& executor, Store& store, LeaseManager& leases, const Processes& processes,
               CommandSetup setup);

  // These three first notice the runners that have gone.
  const std::map<int64_t, CommandRecord>& List();
  std::map<std::string, UserCommands> CountByUser();
  absl::StatusOr<const CommandRecord*> Get(int64_t id);
  // How many of the user's commands wait or run.
  int ActiveCountOf(const std::string& user) const;

  // As others should see them.
  static CommandState StateOf(const CommandRecord& command);
  std::string CauseOf(const CommandRecord& command) const;
  std::optional<WallTime> ExpectedStartOf(const CommandRecord& command) const;

  void Add(const LeaseCaller& caller, std::string spool, std::vector<CommandSpec> specs,
           Answer<std::vector<int64_t>> answer);
  void Cancel(const LeaseCaller& caller, const std::vector<int64_t>& ids, Answer<> answer);
  // Runs `then` when the command has ended, or after `wait`.
  absl::Status AwaitEnd(int64_t id, Clock::duration wait, bool until_cancelled, Action then);

  void Poll(const std::string& user, const std::string& spool, const ProcessIdentity& runner,
            uint64_t version, std::function<void(const RunnerWork&)> answer);
  void Start(const std::string& user, int64_t id, const ProcessIdentity& supervisor,
             Answer<RunnerQueue::Grant> answer);
  void Finish(const std::string& user, int64_t id, CommandResult result, Answer<> answer);

  // Answers the calls that are held back. Running commands carry on, for the next server.
  void Shutdown();

 private:
  struct Addition {
    LeaseCaller caller;
    std::string spool;
    std::vector<CommandSpec> specs;
    Answer<std::vector<int64_t>> answer;
  };
  struct Waiter {
    bool until_cancelled = false;
    Action then;
  };

  absl::StatusOr<CommandRecord*> FindOwn(const std::string& user, int64_t id);
  void AddNext();
  void EndAddition(const absl::Status& status, const std::vector<int64_t>& ids);
  absl::StatusOr<std::vector<CommandRecord>> MakeRecords(Addition& addition);
  absl::Status ResolveAfter(CommandSpec& spec, const std::map<int64_t, int64_t>& new_retries);
  void Wake(const CommandRecord& command);

  Executor& executor_;
  Store& store_;
  LeaseManager& leases_;
  const Processes& processes_;
  CommandTable table_;
  CommandScheduler scheduler_;
  int64_t last_id_;
  // One is stored at a time, so that each is checked against all the earlier ones.
  std::deque<Addition> additions_;
  std::map<std::pair<int64_t, uint64_t>, Waiter> waiters_;  // By the command's id.
  uint64_t last_call_ = 0;
  bool stopping_ = false;
};

}  // namespace gpuyard::server
