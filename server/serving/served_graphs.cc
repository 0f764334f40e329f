#include "server/serving/served_graphs.h"

#include <absl/strings/str_cat.h>

#include <algorithm>
#include <numeric>

#include "common/status_macros.h"
#include "common/text.h"
#include "server/base/digest.h"
#include "server/graph/attributes.h"

namespace gpuyard::server {
namespace {

// Clients pass tensors by their places, so the name of a lone one cannot mislead them.
std::string SignatureText(std::span<const OnnxPort> ports) {
  std::string text;
  for (const OnnxPort& port : ports) {
    absl::StrAppend(&text, port.dtype, " ", ports.size() > 1 ? port.name : "", "\n");
  }
  return text;
}

}  // namespace

bool CanServe(const OnnxPort& port) {
  return port.dtype == "string" || ParseDType(port.dtype).ok();
}

NodeDefinition InputNodeFor(const OnnxPort& port) {
  const bool is_string = port.dtype == "string";
  NodeDefinition node{.name = port.name, .op = "Input"};
  node.attributes["dtype"] = {is_string ? std::string("uint8") : port.dtype};
  if (!port.shape.has_value()) return node;
  Shape shape = *port.shape;
  if (is_string) shape.push_back(kUnknownSize);
  node.attributes["shape"] = IntegersValue(shape);
  return node;
}

GraphDefinition OneCallOf(std::span<const OnnxPort> inputs, std::span<const int32_t> places,
                          std::string model, std::string run) {
  GraphDefinition graph;
  NodeDefinition call{.name = "model", .op = "Model"};
  const auto clashes = [&](const OnnxPort& port) { return port.name.starts_with(call.name); };
  while (std::ranges::any_of(inputs, clashes)) call.name += "_";
  call.attributes["model"] = {std::move(model)};
  call.attributes["run"] = {std::move(run)};
  for (const OnnxPort& port : inputs) {
    graph.nodes.push_back(InputNodeFor(port));
    call.inputs.push_back(port.name);
  }
  for (const int32_t place : places) {
    graph.outputs.push_back(place == 0 ? call.name : absl::StrCat(call.name, ":", place));
  }
  graph.nodes.push_back(std::move(call));
  return graph;
}

absl::StatusOr<GraphDefinition> BodyOfModel(std::vector<OnnxPort> inputs,
                                            std::span<const OnnxPort> outputs, std::string run,
                                            ServedModel& version) {
  const auto refuse = [](std::string_view problem) {
    return InvalidArgument("DTYPE_MISMATCH",
                           absl::StrCat(problem, "; export the model with tensors of numbers"));
  };
  if (const auto odd = std::ranges::find_if_not(inputs, CanServe); odd != inputs.end()) {
    return refuse(absl::StrCat("gpuyard has no dtype for its input ", Quote(odd->name),
                               ", which is ", odd->dtype));
  }
  std::vector<int32_t> places;
  for (int32_t i = 0; i < std::ssize(outputs); ++i) {
    if (!CanServe(outputs[i])) continue;
    places.push_back(i);
    version.outputs.push_back(outputs[i]);
  }
  if (places.empty()) return refuse("gpuyard can return none of its outputs");
  version.inputs = std::move(inputs);
  return OneCallOf(version.inputs, places, "0", std::move(run));
}

absl::Status AddCallGraph(ServedModel& version) {
  std::vector<int32_t> places(version.outputs.size());
  std::iota(places.begin(), places.end(), 0);
  version.signature =
      Digest(SignatureText(version.inputs) + "->" + SignatureText(version.outputs)).substr(0, 12);
  ASSIGN_OR_RETURN(version.graph, CheckGraph(OneCallOf(version.inputs, places, "@" + version.name),
                                             "call:" + version.id));
  version.graph_bytes = version.graph->Weight() + version.body->Weight();
  return absl::OkStatus();
}

bool IsDynamicallyQuantized(onnx_file::Model& model) {
  bool found = false;
  ForEachOnnxNode(model, [&](const onnx_file::Node& node) {
    found = found || node.op().starts_with("DynamicQuantize");
  });
  return found;
}

}  // namespace gpuyard::server
