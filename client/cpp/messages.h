// Converts between the API's messages and the client's plain types.
#pragma once

#include <absl/status/statusor.h>

#include <span>
#include <string_view>
#include <vector>

#include "gpuyard/device.h"
#include "gpuyard/job.h"
#include "gpuyard/model.h"
#include "gpuyard/status.h"
#include "gpuyard/v1/devices.pb.h"
#include "gpuyard/v1/jobs.pb.h"
#include "gpuyard/v1/models.pb.h"
#include "gpuyard/v1/status.pb.h"

namespace gpuyard::internal {

inline std::string_view AsText(std::span<const std::byte> bytes) {
  return {reinterpret_cast<const char*>(bytes.data()), bytes.size()};
}

// Protobuf cannot carry a string that is not UTF-8. `what` is such as "an input's name".
absl::Status RequireUtf8(std::string_view text, std::string_view what);

// For a reply that breaks the API.
absl::Status BadResponse(std::string_view cause);

void SetType(const TensorType& type, v1::Tensor* message);
void SetDuration(Seconds seconds, google::protobuf::Duration* message);
Seconds ToSeconds(const google::protobuf::Duration& message);

// `message` is a Tensor or a ResidentTensor.
template <typename Message>
absl::StatusOr<TensorType> ToType(const Message& message) {
  const absl::StatusOr<DType> dtype = ParseDType(message.dtype());
  if (!dtype.ok()) return BadResponse(dtype.status().message());
  return TensorType{*dtype, {message.shape().begin(), message.shape().end()}};
}

// `convert` is one of the functions below.
template <typename Plain, typename Message>
std::vector<Plain> ToEach(const std::vector<Message>& messages, Plain (*convert)(const Message&)) {
  std::vector<Plain> converted;
  converted.reserve(messages.size());
  for (const Message& message : messages) converted.push_back(convert(message));
  return converted;
}

Device ToDevice(const v1::Device& message);
JobInfo ToJobInfo(const v1::Job& job);
inline bool IsActive(const v1::Job& job) { return JobInfo{.state = job.state()}.active(); }
std::vector<ModelPort> ToModelPorts(const google::protobuf::RepeatedPtrField<v1::ModelPort>& ports);
ModelInfo ToModelInfo(const v1::Model& message);
// Takes the message's strings.
void MoveReport(v1::Report* message, Report* report);

}  // namespace gpuyard::internal
