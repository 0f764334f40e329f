// What --json prints of the API's messages, which is all their fields (docs/cli.md). It is not
// protobuf's JSON form: 64-bit integers are numbers, what is unknown is null, a time has whole
// seconds, and a duration NAME is the number NAME_seconds.
#pragma once

#include <google/protobuf/message.h>

#include "client/cli/json.h"
#include "gpuyard/lease.h"

namespace gpuyard::cli {

Json MessageJson(const google::protobuf::Message& message);

template <typename Messages>
Json MessagesJson(const Messages& messages) {
  Json list = Json::array();
  for (const auto& message : messages) list.push_back(MessageJson(message));
  return list;
}

// `message` has `devices` and `notes`.
template <typename Message>
Json DevicesJson(const Message& message) {
  return {{"devices", MessagesJson(message.devices())},
          {"notes", std::vector<std::string>(message.notes().begin(), message.notes().end())}};
}

// A new lease, which alone has its key.
Json GrantJson(const Lease& lease);

}  // namespace gpuyard::cli
