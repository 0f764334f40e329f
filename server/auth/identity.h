// What a caller may own, by how it has proved who it is (docs/security.md).
#pragma once

#include <absl/status/status.h>
#include <absl/strings/str_cat.h>

#include "gpuyard/errors.h"
#include "server/jobs/session.h"

namespace gpuyard::server {

// Fails unless the caller's identity lasts at least that long. `action` is such as "lease GPUs".
inline absl::Status RequireIdentity(const Caller& caller, Identity needed,
                                    std::string_view action) {
  if (caller.identity >= needed) return absl::OkStatus();
  return MakeError(
      absl::StatusCode::kUnauthenticated, "NO_IDENTITY",
      caller.identity == Identity::kNone
          ? absl::StrCat("an anonymous caller cannot ", action,
                         ", since the server cannot tell it from other anonymous callers; use a "
                         "current gpuyard client, or send a secret of 64 hexadecimal digits in the "
                         "header gpuyard-client-key")
          : absl::StrCat("this client cannot ", action,
                         ", since it could not store its key, and so no later process could get "
                         "the result; set XDG_STATE_HOME to a folder that it can write, or use a "
                         "connection file"));
}

// Release 0.1.0 stored the detached jobs of all callers without credentials under one owner. It is
// not known whose they are, so all such callers can still reach them.
inline bool OwnsDetachedJob(const Caller& caller, std::string_view owner) {
  return caller.user == owner || (owner == kAnonymous && caller.user.starts_with(kGuestPrefix));
}

}  // namespace gpuyard::server
