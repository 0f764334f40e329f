// What the `queue` commands share: the server, the caller's spool, and the start of its runner.
#pragma once

#include "client/cli/session.h"
#include "client/cli/spool.h"
#include "client/cpp/command_client.h"

namespace gpuyard::cli {

// How long a runner or a supervisor with work to do waits for a server that is away.
inline constexpr std::chrono::hours kLongestQueueOutage(24);

struct QueueSession {
  static absl::StatusOr<QueueSession> Connect(const CommonFlags& common);
  // The same, and if the caller has commands and no runner, this starts one.
  static absl::StatusOr<QueueSession> Open(const CommonFlags& common);
  // For a runner or a supervisor. It fails with NOT_FOUND if the spool or its queue is gone.
  static absl::StatusOr<Session> Reach(const Spool& spool, const std::stop_token& stop = {});

  internal::CommandClient commands() const { return internal::CommandClient(*session.nodes); }
  internal::Connection& server() const { return session.nodes->at(0); }
  bool HasOwnCommands() const;
  // Fails unless the caller has an account on the server's machine.
  absl::StatusOr<Spool> OpenSpool() const;
  // The same, and it fails unless that command's files are in it.
  absl::StatusOr<Spool> SpoolOf(const v1::QueuedCommand& command) const;
  // Starts the runner unless there is one, and says whether it did.
  absl::StatusOr<bool> EnsureRunner(const Spool& spool) const;
  // The same for a caller whose commands were queued earlier. A failure is only a warning.
  void Resume() const;

  Session session;
  v1::GetQueueResponse queue;
};

// Each word is an id, a range such as "12-40", or several of those with commas or spaces.
absl::StatusOr<std::vector<int64_t>> ParseCommandIds(const std::vector<std::string>& words);

v1::ListCommandsRequest CommandFilter(const std::string& owner,
                                      std::initializer_list<const char*> states);

// `gpuyard queue list` with no flags of its own.
absl::Status ListWholeQueue(const CommonFlags& common);

void AddQueueAddCommands(Command queue);
void AddQueueListCommand(Command queue);
void AddQueueRunnerCommand(Command queue);
void AddQueueSupervisorCommand(Command queue);

}  // namespace gpuyard::cli
