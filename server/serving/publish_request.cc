#include "server/serving/publish_request.h"

#include <absl/strings/str_cat.h>

#include "common/status_macros.h"
#include "common/text.h"
#include "server/base/digest.h"
#include "server/graph/attributes.h"
#include "server/serving/describe.h"

namespace gpuyard::server {
namespace {

// Version numbers pass through JSON and JavaScript.
constexpr int64_t kMaxVersion = int64_t{1} << 52;

template <typename... Parts>
absl::Status CannotPublish(const Parts&... parts) {
  return InvalidArgument("INVALID_REQUEST", absl::StrCat(parts...));
}

absl::StatusOr<std::vector<OnnxPort>> NameOutputs(const v1::PublishModelRequest& message,
                                                  const Graph& graph) {
  std::vector<OnnxPort> outputs;
  if (message.outputs().empty()) {
    for (const Output& output : graph.outputs) outputs.push_back({output.name});
    return outputs;
  }
  std::set<std::string_view> names;
  for (const v1::ModelPort& port : message.outputs()) {
    RETURN_IF_ERROR(WithContext(CheckName(port.name()), "an output"));
    names.insert(port.name());
    outputs.push_back({port.name(), port.dtype()});
  }
  if (names.size() == outputs.size() && outputs.size() == graph.outputs.size()) return outputs;
  return CannotPublish(
      "`outputs` must give each of the graph's outputs a name of its own, and the graph must list "
      "each once; pass a repeated one through an Identity node");
}

}  // namespace

absl::StatusOr<PublishRequest> ReadPublishRequest(const v1::PublishModelRequest& message,
                                                  Caller caller, GraphStore& graphs) {
  RETURN_IF_ERROR(CheckModelName(message.name()));
  if (!message.request_id().empty()) {
    RETURN_IF_ERROR(WithContext(CheckName(message.request_id()), "request_id"));
  }
  if (message.version() < 0 || message.version() > kMaxVersion) {
    return CannotPublish("a version must be from 1 to 2^52, not ", message.version());
  }
  if (message.max_batch_size() < 0) return CannotPublish("max_batch_size must not be negative");
  PublishRequest request{.caller = std::move(caller),
                         .name = message.name(),
                         .request_id = message.request_id(),
                         .model_id = message.model_id(),
                         .run = message.run().empty() ? "auto" : message.run(),
                         .version = message.version(),
                         .max_batch_size = message.max_batch_size()};
  if (message.has_shared()) request.shared = message.shared();
  if (message.has_keep_loaded()) request.keep_loaded = message.keep_loaded();
  if (message.has_device()) {
    request.device = HintForTask(message.device(), request.caller.task);
    RETURN_IF_ERROR(ParseDeviceHint(*request.device).status());
  }
  ASSIGN_OR_RETURN(request.batching, ParseBatching(message.batching()));
  v1::PublishModelRequest settings = message;
  if (message.has_graph()) {
    ASSIGN_OR_RETURN(request.graph, graphs.Add(request.caller, message.graph()));
    ASSIGN_OR_RETURN(request.outputs, NameOutputs(message, *request.graph));
    // A graph's attributes are maps, which are written in any order.
    settings.set_model_id(request.graph->id);
  } else if (request.model_id.empty()) {
    return CannotPublish("the request needs a model_id or a graph");
  }
  request.fingerprint = Digest(settings.SerializeAsString());
  return request;
}

absl::Status TakeGraph(const Graph& graph, std::span<const size_t> places,
                       std::vector<OnnxPort> outputs, ServedModel& version) {
  GraphDefinition body;
  std::map<int32_t, size_t> place_of;
  for (size_t i = 0; i < places.size(); ++i) place_of[graph.model_calls[i]] = places[i];
  std::map<int32_t, int32_t> first_of_group;
  for (int32_t i = 0; i < std::ssize(graph.nodes); ++i) {
    const Node& node = graph.nodes[i];
    if (!node.needed) continue;
    NodeDefinition& written = body.nodes.emplace_back(DefinitionOf(graph, i));
    const int32_t first = first_of_group.emplace(node.group, i).first->second;
    if (first != i) written.colocate_with = {graph.nodes[first].name};
    if (place_of.contains(i)) written.attributes["model"] = {absl::StrCat(place_of[i])};
    if (node.feed == kNone) continue;
    if (node.op->name != "Input") {
      return graph.Blame(i, Invalid("a published graph's Constant must hold its own value"));
    }
    const Feed& feed = graph.feeds[node.feed];
    version.inputs.push_back({node.name, std::string(DTypeName(feed.dtype)), feed.shape});
  }
  for (const Output& output : graph.outputs) body.outputs.push_back(output.name);
  version.outputs = std::move(outputs);
  ASSIGN_OR_RETURN(version.body, CheckGraph(std::move(body), "body:" + version.id));
  return absl::OkStatus();
}

}  // namespace gpuyard::server
