// Converts between the protocol's tensors and those of jobs.
#pragma once

#include "server/serving/inference/request.h"

namespace gpuyard::server {

// Such as "FP32" and "BYTES".
std::string_view DatatypeName(Datatype datatype);
absl::StatusOr<Datatype> ParseDatatype(std::string_view name);

// Adds an element to a tensor of strings in the binary form.
void AppendString(std::string_view text, std::string& bytes);
// Takes the first element off one. It is empty if the bytes end too soon.
std::optional<std::string_view> TakeString(std::string_view& bytes);

// A tensor as a job has it. Strings are uint8, with a further axis for their padded bytes.
struct JobTensor {
  TensorType type;
  std::string_view bytes;
};

// Checks that the bytes fit the shape. The result may point into a new element of `storage`.
absl::StatusOr<JobTensor> ToJobTensor(const InferTensor& input, std::deque<std::string>& storage);

// The binary form of a job's strings, each of which is padded to `width`.
std::string UnpadStrings(std::string_view padded, size_t width);

}  // namespace gpuyard::server
