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

}  // namespace gpuyard::internal
