// Parses a graph's JSON straight into its message. Protobuf's own JSON parser lets loose syntax
// pass, rounds large integers and keeps no positions.
#pragma once

#include <absl/functional/function_ref.h>
#include <absl/status/statusor.h>

#include <string>
#include <string_view>

#include "gpuyard/graph.h"

namespace gpuyard::internal {

// `next_piece` gives the text in pieces, and then an empty one. `file` is only a name for messages.
absl::StatusOr<Graph> ReadGraphJson(absl::FunctionRef<std::string_view()> next_piece,
                                    const std::string& file);

}  // namespace gpuyard::internal
