#pragma once

#include "client/cpp/nodes.h"
#include "gpuyard/command.h"

namespace gpuyard::internal {

// Reads and changes the queue of commands, which belongs to one machine.
class CommandClient {
 public:
  explicit CommandClient(Nodes& nodes) : nodes_(nodes) {}

  // The server. It fails for a cluster.
  absl::StatusOr<Connection*> Server() const;

  absl::StatusOr<v1::GetQueueResponse> GetQueue(const Call& call) const;
  // Reads all the pages, or only as many as hold `limit` commands.
  absl::StatusOr<std::vector<v1::QueuedCommand>> List(const Call& call,
                                                      v1::ListCommandsRequest request = {},
                                                      size_t limit = SIZE_MAX) const;
  // It waits that long for the command to end.
  absl::StatusOr<v1::QueuedCommand> Get(const Call& call, int64_t id, Seconds wait = {}) const;
  absl::StatusOr<std::vector<v1::QueuedCommand>> Cancel(const Call& call,
                                                        const std::vector<int64_t>& ids) const;

 private:
  Nodes& nodes_;
};

CommandInfo ToCommandInfo(const v1::QueuedCommand& message);

inline bool HasEnded(const v1::QueuedCommand& command) {
  return command.state() != "waiting" && command.state() != "running";
}

}  // namespace gpuyard::internal
