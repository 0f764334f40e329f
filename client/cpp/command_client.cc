#include "client/cpp/command_client.h"

#include "client/cpp/messages.h"
#include "client/cpp/timestamps.h"
#include "gpuyard/errors.h"

namespace gpuyard::internal {

absl::StatusOr<Connection*> CommandClient::Server() const {
  if (!nodes_.is_cluster()) return &nodes_.at(0);
  return InvalidArgument("INVALID_REQUEST",
                         "each machine has its own queue of commands, and this address names a "
                         "cluster; give the address of one server");
}

absl::StatusOr<v1::GetQueueResponse> CommandClient::GetQueue(const Call& call) const {
  ASSIGN_OR_RETURN(Connection* const server, Server());
  v1::GetQueueResponse response;
  RETURN_IF_ERROR(server->Send(call, v1::GetQueueRequest(), &response));
  return response;
}

absl::StatusOr<std::vector<v1::QueuedCommand>> CommandClient::List(const Call& call,
                                                                   v1::ListCommandsRequest request,
                                                                   size_t limit) const {
  constexpr size_t kLargestPage = 1000;
  RETURN_IF_ERROR(RequireUtf8(request.owner(), "a user's name"));
  for (const std::string& state : request.states()) RETURN_IF_ERROR(RequireUtf8(state, "a state"));
  ASSIGN_OR_RETURN(Connection* const server, Server());
  std::vector<v1::QueuedCommand> commands;
  do {
    request.set_page_size(static_cast<int32_t>(std::min(kLargestPage, limit - commands.size())));
    v1::ListCommandsResponse page;
    RETURN_IF_ERROR(server->Send(call, request, &page));
    for (v1::QueuedCommand& command : *page.mutable_commands()) {
      commands.push_back(std::move(command));
    }
    request.set_page_token(page.next_page_token());
  } while (!request.page_token().empty() && commands.size() < limit);
  return commands;
}

absl::StatusOr<v1::QueuedCommand> CommandClient::Get(const Call& call, int64_t id,
                                                     Seconds wait) const {
  ASSIGN_OR_RETURN(Connection* const server, Server());
  v1::GetCommandRequest request;
  request.set_id(id);
  SetDuration(wait, request.mutable_wait());
  v1::GetCommandResponse response;
  RETURN_IF_ERROR(server->Send(call, request, &response));
  return std::move(*response.mutable_command());
}

absl::StatusOr<std::vector<v1::QueuedCommand>> CommandClient::Cancel(
    const Call& call, const std::vector<int64_t>& ids) const {
  ASSIGN_OR_RETURN(Connection* const server, Server());
  v1::CancelCommandsRequest request;
  request.mutable_ids()->Assign(ids.begin(), ids.end());
  v1::CancelCommandsResponse response;
  RETURN_IF_ERROR(server->Send(call, request, &response));
  return std::vector(response.commands().begin(), response.commands().end());
}

CommandInfo ToCommandInfo(const v1::QueuedCommand& message) {
  const v1::GpuWish& wish = message.wish();
  CommandInfo info{.id = message.id(),
                   .state = message.state(),
                   .state_cause = message.state_cause(),
                   .owner = message.owner(),
                   .name = message.name(),
                   .wish = {wish.count(),
                            wish.min_memory_bytes(),
                            wish.model(),
                            {wish.devices().begin(), wish.devices().end()},
                            wish.memory_bytes()},
                   .priority = message.priority(),
                   .after = {message.after().begin(), message.after().end()},
                   .create_time = ToTime(message.create_time()),
                   .gpus = {message.gpus().begin(), message.gpus().end()},
                   .lease_id = message.lease_id(),
                   .retry_of = message.retry_of(),
                   .retried_as = message.retried_as()};
  if (message.has_time_limit()) info.time_limit = ToSeconds(message.time_limit());
  if (message.has_start_time()) info.start_time = ToTime(message.start_time());
  if (message.has_end_time()) info.end_time = ToTime(message.end_time());
  if (message.has_expected_start_time()) {
    info.expected_start_time = ToTime(message.expected_start_time());
  }
  if (message.has_exit_status()) info.exit_status = message.exit_status();
  if (message.has_peak_memory_bytes()) info.peak_memory_bytes = message.peak_memory_bytes();
  if (message.has_mean_utilization_percent()) {
    info.mean_utilization_percent = message.mean_utilization_percent();
  }
  return info;
}

}  // namespace gpuyard::internal
