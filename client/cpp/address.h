#pragma once

#include <absl/status/statusor.h>

#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "client/cpp/call.h"

namespace gpuyard::internal {

// From a connection file (docs/security.md). Each may be empty, and the last three are PEM.
struct Credentials {
  std::string token;
  std::string server_name;
  std::string authority;
  std::string certificate;
  std::string key;
  std::string file;  // The path that they were read from.
};

class DnsNodes;

// Where a server listens.
struct Address {
  // Where the node is now. Only one that came from "dns:NAME:PORT" ever moves.
  const Address& Current() const;
  // Moves it to a new address of its name, if the name no longer has its own.
  void LookUpAgain(const Call& call) const;

  std::string text;    // "host:port" or "unix:PATH".
  std::string target;  // The same, as gRPC spells it.
  bool local = false;  // On this machine, and so never behind a proxy.
  std::shared_ptr<const Credentials> tls = {};
  std::shared_ptr<DnsNodes> dns = {};
  size_t place = 0;  // Among the nodes of `dns`.
};

// Empty text means $GPUYARD_ADDRESS, or else the server's default.
std::string_view AddressOrDefault(std::string_view text);

// Looks only at the form of an address: it reads no file and asks no name server.
absl::Status CheckAddressForm(std::string_view text);

// Gives the nodes, in the order of their tasks.
absl::StatusOr<std::vector<Address>> ResolveAddress(std::string_view text, const Call& call = {});

}  // namespace gpuyard::internal
