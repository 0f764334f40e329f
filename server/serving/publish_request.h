// A request to publish, in plain types, and the version that it describes.
#pragma once

#include "server/service/graph_store.h"
#include "server/serving/served_model.h"

namespace gpuyard::server {

struct PublishRequest {
  Caller caller;
  std::string name;
  std::string request_id;
  std::string fingerprint;  // Equal only for requests that ask for the same.

  // It has either a model, or a graph and what to call that graph's outputs.
  std::string model_id;
  std::string run;
  std::shared_ptr<const Graph> graph;
  std::vector<OnnxPort> outputs;

  int64_t version = 0;
  std::optional<bool> shared;
  std::optional<bool> keep_loaded;
  std::optional<std::string> device;
  Batching batching = Batching::kAuto;
  int64_t max_batch_size = 0;
  std::optional<Clock::time_point> deadline;  // For loading.
};

// Any thread may call these.

absl::StatusOr<PublishRequest> ReadPublishRequest(const v1::PublishModelRequest& message,
                                                  Caller caller, GraphStore& graphs);

// Gives `version` its body, its inputs, and the names of its outputs. The body has only the nodes
// of `graph` that its outputs need. `places` says which reader each of its model calls is to use.
absl::Status TakeGraph(const Graph& graph, std::span<const size_t> places,
                       std::vector<OnnxPort> outputs, ServedModel& version);

}  // namespace gpuyard::server
