// A first reading of a graph file. Protobuf's JSON parser lets loose syntax pass, rounds large
// integers and keeps no positions, so this checks the first two and records the third.
#pragma once

#include <absl/status/statusor.h>

#include <string>
#include <string_view>
#include <vector>

namespace gpuyard::internal {

// The "file:line" of each entry of "nodes". `file` is only a name for messages.
absl::StatusOr<std::vector<std::string>> OutlineGraph(std::string_view text, std::string_view file);

}  // namespace gpuyard::internal
