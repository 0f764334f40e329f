// Decides which requests `gpuyard web` answers (docs/web.md).
#pragma once

#include <absl/status/statusor.h>

#include <optional>
#include <string>
#include <vector>

#include "client/cli/web/http_server.h"

namespace gpuyard::cli {

struct HostAndPort {
  std::string host;  // In lower case, and without brackets.
  std::optional<int> port;
};

// Reads "host", "host:port" or "[address]:port".
absl::StatusOr<HostAndPort> ParseHostAndPort(std::string_view text);

// Whether every address that the host has is one of loopback.
absl::StatusOr<bool> IsLoopbackHost(const std::string& host);

// This machine's name, and then its full name if that is another.
std::vector<std::string> OwnHostNames();

// A new random token. With a file, the one that is in it, or else a new one that is stored there.
absl::StatusOr<std::string> WebToken(const std::string& file);

struct WebAccess {
  std::string token;
  bool on_loopback = true;
  std::vector<std::string> host_names;  // Those that browsers may use, besides localhost.

  // Another site's page can reach this server under a name of that site's, or send it requests.
  absl::Status CheckHostAndOrigin(const HttpRequest& request) const;
  absl::Status CheckToken(const HttpRequest& request) const;
};

}  // namespace gpuyard::cli
