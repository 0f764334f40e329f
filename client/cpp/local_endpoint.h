// Finds the accounts that listen on an address of this machine.
#pragma once

#include <netinet/in.h>

#include <optional>
#include <string>
#include <vector>

#include "client/cpp/address.h"

namespace gpuyard::internal {

// An address whose listeners the kernel can name: a socket file, or a loopback port.
class LocalEndpoint {
 public:
  // Empty for an address of any other kind. It may ask a name server.
  static absl::StatusOr<std::optional<LocalEndpoint>> Of(const Address& address, const Call& call);

  // The same for every spelling of the address, and fit to name a file.
  std::string Key() const;
  // The listeners' uids, in order and joined by commas. Empty if there are none.
  std::string Accounts() const;

 private:
  std::string path_;  // Empty for TCP.
  int port_ = 0;
  std::vector<in6_addr> hosts_;  // IPv4 addresses are mapped.
};

}  // namespace gpuyard::internal
