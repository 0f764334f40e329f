#pragma once

#include <absl/status/statusor.h>

#include <string>
#include <string_view>

namespace gpuyard::internal {

// Where a server listens.
struct Address {
  std::string text;    // "host:port" or "unix:PATH".
  std::string target;  // The same, as gRPC spells it.
  bool local = false;  // On this machine, and so never behind a proxy.
};

// Empty text means $GPUYARD_ADDRESS, or else the server's default.
absl::StatusOr<Address> ParseAddress(std::string_view text);

}  // namespace gpuyard::internal
