// Turns messages into the command queue's requests, and its commands into messages.
#pragma once

#include "gpuyard/v1/commands.pb.h"
#include "server/commands/command_queue.h"
#include "server/jobs/session.h"

namespace gpuyard::server {

absl::StatusOr<std::vector<CommandSpec>> ReadCommandSpecs(const v1::AddCommandsRequest& message);
absl::StatusOr<CommandResult> ReadCommandResult(const v1::FinishCommandRequest& message);
void DescribeCommand(const CommandRecord& command, const CommandQueue& queue, const Caller& caller,
                     v1::QueuedCommand& message);
absl::Status WriteCommandPage(const v1::ListCommandsRequest& request, CommandQueue& queue,
                              const Caller& caller, v1::ListCommandsResponse& response);

}  // namespace gpuyard::server
