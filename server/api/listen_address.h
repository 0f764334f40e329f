#pragma once

#include <absl/status/statusor.h>

#include <string>

namespace gpuyard::server {

struct ListenAddress {
  std::string host;  // Empty for a Unix socket.
  std::string port_or_path;
  // Whether only this machine can reach it. CheckListenAddress finds that out.
  bool is_local = false;
  bool tls = false;

  // As gRPC and the clients take it. `bound_port` stands in for a port of 0.
  std::string Text(int bound_port = 0) const;
};

// Reads "host:port", "tls:host:port" or "unix:PATH".
absl::StatusOr<ListenAddress> ParseListenAddress(std::string_view text);

// The same, and checks that nothing listens there yet. gRPC would take over
// a Unix socket, and be content with only some of a name's addresses.
absl::StatusOr<ListenAddress> CheckListenAddress(const std::string& text);

}  // namespace gpuyard::server
