#pragma once

#include "client/cli/message_json.h"
#include "client/cli/session.h"

namespace gpuyard::cli {

// What a user has on the servers.
struct Holdings {
  // Such as "1 lease (ab12cd: held), 2 jobs". Empty if there is nothing.
  std::string text;
  bool has_leases = false;
  Json json;
};

// For admins. It gives up soon, since the server need not be running.
absl::StatusOr<Holdings> AskForHoldings(const CommonFlags& common, const std::string& user);

}  // namespace gpuyard::cli
