// Writes named models into the API's messages.
#pragma once

#include "server/serving/model_loader.h"

namespace gpuyard::server {

using PortMessages = google::protobuf::RepeatedPtrField<v1::ModelPort>;

void WritePorts(std::span<const OnnxPort> ports, PortMessages& messages);
std::vector<OnnxPort> ReadPorts(const PortMessages& messages);

// Empty text is "auto".
absl::StatusOr<Batching> ParseBatching(std::string_view text);

// The fields that never change. Any thread may call it.
void WriteVersion(const ServedModel& version, v1::ModelVersion& message);

// Use it only from the executor's actions.
v1::NamedModel DescribeNamedModel(const NamedModel& model, const ModelLoader& loader,
                                  const Machine& machine);

}  // namespace gpuyard::server
