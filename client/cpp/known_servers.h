// Remembers which account serves each address of this machine, as ssh remembers host keys. While
// a server is down, any user can take its port (docs/security.md).
#pragma once

#include <absl/status/statusor.h>

#include <string>
#include <string_view>

namespace gpuyard::internal {

// Who serves an address now.
struct ServerAccount {
  std::string address;
  std::string key;   // From LocalEndpoint.
  std::string uids;  // Joined by commas, or "unknown".
};

// Remembers the first account that it is given for an address, and fails with SERVER_CHANGED for
// any other.
absl::Status CheckKnownServer(const ServerAccount& found);
// Remembers this account in place of any other.
absl::Status AcceptServer(const ServerAccount& found);

// Such as "alice (uid 1000)".
std::string AccountText(std::string_view uids);

}  // namespace gpuyard::internal
