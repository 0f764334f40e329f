// What `gpuyard queue list` shows, for `top` and the web page too.
#pragma once

#include "client/cli/json.h"
#include "client/cli/session.h"
#include "gpuyard/v1/commands.pb.h"

namespace gpuyard::cli {

// As `queue list --json`, but with at most `limit` of the waiting commands and `limit` of the
// caller's ended ones. It starts no runner.
absl::StatusOr<Json> QueueJson(const Session& session, size_t limit = 200);

}  // namespace gpuyard::cli
