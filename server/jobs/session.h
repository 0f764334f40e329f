#pragma once

#include <memory>
#include <string>
#include <string_view>
#include <unordered_map>

#include "common/users_file.h"
#include "server/pool/slab.h"

namespace gpuyard::server {

// A client on this machine, which has proved who it is and can share memory.
struct Session {
  const uint64_t id;
  const std::string user;
  const bool is_admin = false;
  const int32_t pid = 0;  // Of the process that connected, or 0 if it is in an outer namespace.

  // Touch these only from the executor's actions.
  bool open = true;
  std::unordered_map<uint64_t, BlockRef> segments;  // Those that it holds, by their slabs' ids.

  // Takes a segment off the books. The client may still be reading it, so it is never used again,
  // and its pages last as long as the client's mapping.
  void Abandon(uint64_t segment) {
    const auto held = segments.extract(segment);
    held.mapped()->slab->left_to_client = true;
    held.mapped()->slab->worth_caching = false;
  }
};

// How long the server can tell a caller from all others.
enum class Identity : uint8_t { kNone, kForOneProcess, kLasting };

// A guest has no account or token, and is known by a key that its client made. No other user's name
// starts like this.
inline constexpr std::string_view kGuestPrefix = "guest:";

struct Caller {
  std::string user;
  std::shared_ptr<Session> session;  // Null for a remote client.
  Role role = Role::kUser;
  std::optional<int32_t> task;  // This server's number in the caller's cluster.
  Identity identity = Identity::kLasting;

  bool is_admin() const { return role == Role::kAdmin; }
};

}  // namespace gpuyard::server
