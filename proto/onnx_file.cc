#include "proto/onnx_file.h"

#include <absl/strings/cord.h>
#include <absl/strings/numbers.h>
#include <absl/strings/str_cat.h>
#include <absl/strings/str_split.h>

#include <algorithm>
#include <limits>

#include "common/onnx_dtype.h"
#include "common/text.h"
#include "gpuyard/errors.h"

namespace gpuyard {
namespace {

using VisitGraph = absl::FunctionRef<void(onnx_file::Graph&)>;
using VisitTensor = absl::FunctionRef<void(onnx_file::Tensor&)>;

void WalkGraph(onnx_file::Graph& graph, VisitGraph visit);

void WalkSubgraphs(onnx_file::Attribute& attribute, VisitGraph visit) {
  if (attribute.has_graph()) WalkGraph(*attribute.mutable_graph(), visit);
  for (auto& graph : *attribute.mutable_graphs()) WalkGraph(graph, visit);
}

void WalkSubgraphs(google::protobuf::RepeatedPtrField<onnx_file::Node>& nodes, VisitGraph visit) {
  for (onnx_file::Node& node : nodes) {
    for (auto& attribute : *node.mutable_attributes()) WalkSubgraphs(attribute, visit);
  }
}

// The parser has bounded the depth.
void WalkGraph(onnx_file::Graph& graph, VisitGraph visit) {
  visit(graph);
  WalkSubgraphs(*graph.mutable_nodes(), visit);
}

void VisitSparse(onnx_file::SparseTensor& sparse, VisitTensor visit) {
  if (sparse.has_values()) visit(*sparse.mutable_values());
  if (sparse.has_indices()) visit(*sparse.mutable_indices());
}

void VisitAttribute(onnx_file::Attribute& attribute, VisitTensor visit) {
  if (attribute.has_tensor()) visit(*attribute.mutable_tensor());
  if (attribute.has_sparse_tensor()) VisitSparse(*attribute.mutable_sparse_tensor(), visit);
  for (auto& tensor : *attribute.mutable_tensors()) visit(tensor);
  for (auto& sparse : *attribute.mutable_sparse_tensors()) VisitSparse(sparse, visit);
}

// As in ONNX Runtime, the last of a key counts.
std::string ExternalField(const onnx_file::Tensor& tensor, std::string_view key) {
  std::string value;
  for (const onnx_file::Entry& entry : tensor.external()) {
    if (entry.key() == key) value = entry.value();
  }
  return value;
}

// ONNX Runtime takes a location that starts with "*" for an address in its own memory.
bool StaysInFolder(const std::string& location) {
  const std::vector<std::string_view> parts = absl::StrSplit(location, absl::ByAnyChar("/\\"));
  return !parts[0].empty() && !location.starts_with("*") && std::ranges::count(parts, "..") == 0 &&
         location.find_first_of(std::string_view("\0\n", 2)) == std::string::npos;
}

OnnxPort ReadPort(const onnx_file::Port& message) {
  const onnx_file::TensorType& type = message.type().tensor();
  OnnxPort port{message.name(),
                message.type().has_tensor() ? OnnxDTypeName(type.dtype()) : "non-tensor"};
  if (!type.has_shape()) return port;
  port.shape = Shape();
  for (const onnx_file::Size& size : type.shape().sizes()) {
    port.shape->push_back(size.has_value() && size.value() >= 0 ? size.value() : kUnknownSize);
    port.symbols.push_back(size.symbol());
  }
  return port;
}

// The number of classes in each value that a ZipMap makes, or that an Identity passes on from one.
std::map<std::string_view, int64_t> CountClasses(const onnx_file::Graph& graph) {
  std::map<std::string_view, int64_t> counts;
  for (const onnx_file::Node& node : graph.nodes()) {
    if (node.inputs_size() != 1 || node.outputs_size() != 1) continue;
    if (IsZipMap(node)) {
      for (const onnx_file::Attribute& labels : node.attributes()) {
        counts[node.outputs(0)] += labels.integers_size() + labels.texts_size();
      }
    } else if (node.op() == "Identity" && counts.contains(node.inputs(0))) {
      counts[node.outputs(0)] = counts.at(node.inputs(0));
    }
  }
  return counts;
}

}  // namespace

absl::Status InvalidModel(std::string_view problem) {
  return InvalidArgument("INVALID_MODEL", problem);
}

absl::StatusOr<onnx_file::Model> ParseOnnx(std::string_view bytes) {
  if (bytes.size() >= std::numeric_limits<int32_t>::max()) {
    return InvalidModel("an ONNX file must be under 2 GiB; save its weights as external data");
  }
  onnx_file::Model model;
  if (!model.ParseFromString(absl::MakeCordFromExternal(bytes, [] {})) ||
      model.graph().outputs().empty()) {
    return InvalidModel("it is damaged, or is not an ONNX model; export it again");
  }
  return model;
}

void ForEachOnnxGraph(onnx_file::Model& model, VisitGraph visit) {
  WalkGraph(*model.mutable_graph(), visit);
  for (onnx_file::Function& function : *model.mutable_functions()) {
    WalkSubgraphs(*function.mutable_nodes(), visit);
    for (auto& attribute : *function.mutable_defaults()) WalkSubgraphs(attribute, visit);
  }
}

void ForEachOnnxNode(onnx_file::Model& model, absl::FunctionRef<void(onnx_file::Node&)> visit) {
  ForEachOnnxGraph(model, [&](onnx_file::Graph& graph) {
    for (onnx_file::Node& node : *graph.mutable_nodes()) visit(node);
  });
  for (onnx_file::Function& function : *model.mutable_functions()) {
    for (onnx_file::Node& node : *function.mutable_nodes()) visit(node);
  }
}

void ForEachOnnxTensor(onnx_file::Model& model, VisitTensor visit) {
  ForEachOnnxGraph(model, [&](onnx_file::Graph& graph) {
    for (auto& tensor : *graph.mutable_initializers()) visit(tensor);
    for (auto& sparse : *graph.mutable_sparse_initializers()) VisitSparse(sparse, visit);
  });
  ForEachOnnxNode(model, [&](onnx_file::Node& node) {
    for (auto& attribute : *node.mutable_attributes()) VisitAttribute(attribute, visit);
  });
  for (onnx_file::Function& function : *model.mutable_functions()) {
    for (auto& attribute : *function.mutable_defaults()) VisitAttribute(attribute, visit);
  }
}

absl::StatusOr<std::set<std::string>> ExternalLocations(onnx_file::Model& model) {
  std::set<std::string> locations;
  ForEachOnnxTensor(model, [&](const onnx_file::Tensor& tensor) {
    if (IsExternal(tensor)) locations.insert(ExternalField(tensor, "location"));
  });
  for (const std::string& location : locations) {
    if (StaysInFolder(location)) continue;
    return InvalidArgument("INVALID_MODEL",
                           absl::StrCat("its external data file ", Quote(location),
                                        " is not inside its folder; save it again beside its data"),
                           {{"file", location}});
  }
  return locations;
}

absl::StatusOr<std::string_view> ExternalBytes(const onnx_file::Tensor& tensor,
                                               const OnnxDataFiles& files) {
  const std::string location = ExternalField(tensor, "location");
  const auto refuse = [&](std::string_view problem) {
    return InvalidArgument("INVALID_MODEL",
                           absl::StrCat("its external data file ", Quote(location), problem),
                           {{"file", location}});
  };
  const auto file = files.find(location);
  if (file == files.end()) return refuse(" was not sent with it");
  const auto number = [&](std::string_view key, uint64_t absent) {
    const std::string text = ExternalField(tensor, key);
    uint64_t value = absent;
    return text.empty() || absl::SimpleAtoi(text, &value) ? value : UINT64_MAX;
  };
  const uint64_t size = file->second.size();
  const uint64_t offset = number("offset", 0);
  const uint64_t length = number("length", size - offset);
  if (offset <= size && length <= size - offset) return file->second.substr(offset, length);
  return refuse(absl::StrCat(" ends before the tensor ", Quote(tensor.name()), " does"));
}

bool IsZipMap(const onnx_file::Node& node) {
  return node.op() == "ZipMap" && node.domain() == "ai.onnx.ml";
}

bool IsZipMapType(const onnx_file::Type& type) {
  const onnx_file::MapType& map = type.sequence().element().map();
  const std::string key = OnnxDTypeName(map.key());
  return (key == "int64" || key == "string") &&
         map.value().tensor().dtype() == OnnxNumberOf(DType::kFloat32);
}

std::vector<OnnxPort> OnnxInputs(const onnx_file::Model& model) {
  std::set<std::string_view> defaults;
  for (const auto& tensor : model.graph().initializers()) defaults.insert(tensor.name());
  std::vector<OnnxPort> ports;
  for (const onnx_file::Port& input : model.graph().inputs()) {
    if (!defaults.contains(input.name())) ports.push_back(ReadPort(input));
  }
  return ports;
}

std::vector<OnnxPort> OnnxOutputs(const onnx_file::Model& model) {
  std::vector<OnnxPort> ports;
  ports.reserve(model.graph().outputs_size());
  const std::map<std::string_view, int64_t> classes = CountClasses(model.graph());
  for (const onnx_file::Port& output : model.graph().outputs()) {
    if (!IsZipMapType(output.type())) {
      ports.push_back(ReadPort(output));
      continue;
    }
    const auto count = classes.find(output.name());
    const Shape shape = {kUnknownSize, count == classes.end() ? kUnknownSize : count->second};
    ports.push_back({output.name(), "float32", shape, {"", ""}});
  }
  return ports;
}

}  // namespace gpuyard
