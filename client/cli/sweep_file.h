// Reads the file of `queue add --file`, which has one shell command to a line.
#pragma once

#include <absl/status/statusor.h>

#include <string>
#include <vector>

#include "client/cli/spool.h"

namespace gpuyard::cli {

// "-" is standard input. A line that could not do by itself what it does in a script is refused,
// as is one that the shell cannot parse, so that no sweep fails hours later for a slip.
absl::StatusOr<std::vector<SpooledCommand>> ReadSweepFile(const std::string& path);

}  // namespace gpuyard::cli
