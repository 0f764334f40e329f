#pragma once

#include "server/worker/backend.h"

namespace gpuyard::server {

// Uploads a matrix, squares it, downloads the product and checks it. Call it on the compute lane.
absl::Status SelfTest(Backend& backend);

}  // namespace gpuyard::server
