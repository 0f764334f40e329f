#pragma once

#include "gpuyard/errors.h"

namespace gpuyard::server {

inline absl::Status ShuttingDown() {
  return MakeError(absl::StatusCode::kUnavailable, "SHUTTING_DOWN", "the server is shutting down");
}

}  // namespace gpuyard::server
