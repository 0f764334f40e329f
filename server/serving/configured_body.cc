#include "server/serving/configured_body.h"

#include <absl/strings/str_cat.h>

#include "common/status_macros.h"
#include "common/text.h"
#include "server/graph/attributes.h"
#include "server/serving/served_graphs.h"

namespace gpuyard::server {
namespace {

template <typename... Parts>
absl::Status Contradiction(const TritonConfig::Tensor& tensor, const Parts&... parts) {
  return absl::InvalidArgumentError(absl::StrCat("config.pbtxt: ", Quote(tensor.name), parts...));
}

Shape WithBatchAxis(const TritonConfig& config, Shape shape, int64_t size) {
  if (config.max_batch_size > 0) shape.insert(shape.begin(), size);
  return shape;
}

// Makes the model's port what callers see.
absl::Status ConfigurePort(const TritonConfig& config, const TritonConfig::Tensor& tensor,
                           OnnxPort& port) {
  if (!tensor.dtype.empty() && tensor.dtype != port.dtype) {
    return Contradiction(tensor, " is ", tensor.dtype, " there, but ", port.dtype, " in the model");
  }
  if (tensor.dims.empty() && !tensor.reshape.has_value()) return absl::OkStatus();
  Shape inner = WithBatchAxis(config, tensor.reshape.value_or(tensor.dims), kUnknownSize);
  const auto agree = [](int64_t a, int64_t b) {
    return a == b || a == kUnknownSize || b == kUnknownSize;
  };
  if (port.shape.has_value() && !std::ranges::equal(inner, *port.shape, agree)) {
    return Contradiction(tensor, " has shape ", ShapeText(inner), " there, but ",
                         ShapeText(*port.shape), " in the model");
  }
  if (tensor.reshape.has_value()) {
    port.shape = WithBatchAxis(config, tensor.dims, kUnknownSize);
    port.symbols.clear();
    return absl::OkStatus();
  }
  for (size_t axis = 0; port.shape.has_value() && axis < inner.size(); ++axis) {
    inner[axis] = std::max(inner[axis], (*port.shape)[axis]);
  }
  port.shape = std::move(inner);
  return absl::OkStatus();
}

// Adds a Reshape of `source`, and makes `source` its name.
absl::Status AddReshape(const TritonConfig& config, const TritonConfig::Tensor& tensor,
                        const Shape& shape, const std::string& prefix, std::string& source,
                        std::vector<NodeDefinition>& nodes) {
  if (std::ranges::count(shape, kUnknownSize) > 1) {
    return Contradiction(tensor, " has a reshape with several sizes of -1, which gpuyard lacks");
  }
  NodeDefinition& node =
      nodes.emplace_back(absl::StrCat(prefix, "/reshape", nodes.size()), "Reshape");
  node.inputs = {std::exchange(source, node.name)};
  // A size of 0 is copied from the operand.
  node.attributes["shape"] = IntegersValue(WithBatchAxis(config, shape, 0));
  return absl::OkStatus();
}

}  // namespace

absl::Status Configure(const TritonConfig& config, std::vector<OnnxPort> inputs,
                       std::span<const OnnxPort> outputs, ServedModel& version) {
  ASSIGN_OR_RETURN(GraphDefinition body, BodyOfModel(std::move(inputs), outputs, "auto", version));
  NodeDefinition call = std::move(body.nodes.back());
  body.nodes.pop_back();
  std::set<std::string> ignored = config.ignored;
  for (const TritonConfig::Tensor& tensor : config.inputs) {
    const auto port = std::ranges::find(version.inputs, tensor.name, &OnnxPort::name);
    if (port == version.inputs.end()) {
      return Contradiction(tensor, " is not one of the inputs that the model needs");
    }
    RETURN_IF_ERROR(ConfigurePort(config, tensor, *port));
    const size_t place = port - version.inputs.begin();
    body.nodes[place] = InputNodeFor(*port);
    if (!tensor.reshape.has_value()) continue;
    RETURN_IF_ERROR(
        AddReshape(config, tensor, *tensor.reshape, call.name, call.inputs[place], body.nodes));
  }
  // A config that lists outputs serves only those.
  std::vector<OnnxPort> ports;
  std::vector<std::string> sources;
  for (const TritonConfig::Tensor& tensor : config.outputs) {
    const auto port = std::ranges::find(version.outputs, tensor.name, &OnnxPort::name);
    if (port == version.outputs.end() ||
        std::ranges::count(ports, tensor.name, &OnnxPort::name) > 0) {
      return Contradiction(tensor, " is not one of the model's outputs, or is listed twice");
    }
    RETURN_IF_ERROR(ConfigurePort(config, tensor, ports.emplace_back(*port)));
    std::string& source = sources.emplace_back(body.outputs[port - version.outputs.begin()]);
    if (!tensor.reshape.has_value()) continue;
    RETURN_IF_ERROR(AddReshape(config, tensor, tensor.dims, call.name, source, body.nodes));
  }
  if (!ports.empty()) {
    version.outputs = std::move(ports);
    body.outputs = std::move(sources);
  }
  body.nodes.push_back(std::move(call));

  const auto takes_any_batch = [](const OnnxPort& port) {
    return !port.shape.has_value() || (!port.shape->empty() && port.shape->front() == kUnknownSize);
  };
  if (config.max_batch_size > 0 && std::ranges::all_of(version.inputs, takes_any_batch)) {
    version.batching = Batching::kAlways;
    version.max_batch_size = config.max_batch_size;
  } else if (config.max_batch_size > 0) {
    ignored.insert("max_batch_size");
  }
  version.device = config.device;
  version.ignored.assign(ignored.begin(), ignored.end());
  ASSIGN_OR_RETURN(version.body, CheckGraph(std::move(body), "body:" + version.id));
  return AddCallGraph(version);
}

}  // namespace gpuyard::server
