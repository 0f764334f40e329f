#include "client/cpp/trust.h"

#include <absl/strings/str_cat.h>

#include "client/cpp/handshake.h"
#include "client/cpp/local_endpoint.h"
#include "common/status_macros.h"
#include "common/text.h"
#include "gpuyard/errors.h"

namespace gpuyard::internal {

absl::StatusOr<std::vector<ServerAccount>> TrustServers(std::string_view address,
                                                        const Call& call) {
  ASSIGN_OR_RETURN(const std::vector<Address> nodes, ResolveAddress(address, call));
  std::vector<ServerAccount> accounts;
  for (const Address& node : nodes) {
    if (node.tls != nullptr) continue;
    ASSIGN_OR_RETURN(const std::optional<LocalEndpoint> endpoint, LocalEndpoint::Of(node, call));
    if (!endpoint) continue;
    Channel channel(node, std::nullopt, call.timeout());
    const absl::StatusOr<Greeting> greeting = Greet(channel, call);
    if (absl::IsCancelled(greeting.status())) return greeting.status();
    if (!greeting.ok()) {
      return MakeError(absl::StatusCode::kUnavailable, "SERVER_UNREACHABLE",
                       absl::StrCat("no gpuyard server answers at ", node.text,
                                    ", so nothing was accepted; start it, or check the address"),
                       {{"address", node.text}});
    }
    if (greeting->account) accounts.push_back(*greeting->account);
  }
  if (accounts.empty()) {
    return InvalidArgument(
        "INVALID_ADDRESS",
        absl::StrCat(Quote(AddressOrDefault(address)),
                     " uses TLS or is on another machine, so there is no account to accept"),
        {{"address", std::string(AddressOrDefault(address))}});
  }
  for (const ServerAccount& account : accounts) RETURN_IF_ERROR(AcceptServer(account));
  return accounts;
}

}  // namespace gpuyard::internal
