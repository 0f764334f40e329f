// Checks what a job does with the outputs of its models that are not tensors of our dtypes.
#pragma once

#include "server/models/inlining.h"

namespace gpuyard::server {

// Strings pass through the server as uint8, with a further axis for their padded bytes. No op may
// see those bytes, so a job can only return strings, directly or through Identity nodes.
//
// Returns the job's outputs that are strings, in order. Refuses any other use of strings, and any
// use of a type that cannot be returned.
absl::StatusOr<std::vector<int32_t>> FindStringOutputs(const Graph& graph,
                                                       const InliningOptions& options);

}  // namespace gpuyard::server
