// A model's string output travels as bytes, `string_bytes` for each element, padded with zeros.
#pragma once

#include <absl/status/statusor.h>

#include "gpuyard/job.h"
#include "gpuyard/v1/graph.pb.h"

namespace gpuyard::internal {

inline bool HoldsStrings(const v1::Tensor& message) { return message.dtype() == "string"; }

// The type of the bytes that carry an output.
absl::StatusOr<TensorType> CarriedType(const v1::Tensor& message);

// `bytes` has the CarriedType of `message`.
StringTensor DecodeStrings(const v1::Tensor& message, const Tensor& bytes);

}  // namespace gpuyard::internal
