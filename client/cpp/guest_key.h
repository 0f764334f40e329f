// The identity of a client that has neither TLS nor a local session (docs/security.md).
#pragma once

#include <absl/status/statusor.h>

#include <string>
#include <string_view>

namespace gpuyard::internal {

// A header to send with each call.
struct GuestKey {
  std::string header;
  std::string value;
};

// Each server gets a key of its own, so that none can pass for this user at another.
absl::StatusOr<GuestKey> GuestKeyFor(std::string_view node_id);

}  // namespace gpuyard::internal
