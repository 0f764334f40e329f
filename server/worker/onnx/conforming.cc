#include "server/worker/onnx/conforming.h"

#include <algorithm>
#include <set>

#include "common/onnx_dtype.h"
#include "common/status_macros.h"
#include "server/worker/onnx/analysis.h"
#include "server/worker/onnx/corrections.h"

namespace gpuyard::server {
namespace {

// Before it, ops broadcast by other rules.
constexpr int64_t kOldestEditedOpset = 7;
// A larger tensor decides no shape.
constexpr size_t kMostSettingBytes = 4096;

bool IsStandardDomain(std::string_view domain) { return domain.empty() || domain == "ai.onnx"; }

template <typename T>
std::vector<int64_t> Unpacked(const std::string& bytes) {
  std::vector<T> elements(bytes.size() / sizeof(T));
  std::copy_n(bytes.data(), elements.size() * sizeof(T), reinterpret_cast<char*>(elements.data()));
  return {elements.begin(), elements.end()};
}

void NoteTensor(const onnx_file::Tensor& tensor, ValueFacts& facts) {
  facts.is_constant = true;
  facts.dtype = DTypeOfOnnxNumber(tensor.dtype());
  facts.shape = Shape(tensor.shape().begin(), tensor.shape().end());
  const bool wide = facts.dtype == DType::kInt64;
  if ((!wide && facts.dtype != DType::kInt32) || tensor.shape_size() > 1 ||
      tensor.ByteSizeLong() > kMostSettingBytes) {
    return;
  }
  const std::string raw(tensor.raw());
  std::vector<int64_t> elements = wide ? Unpacked<int64_t>(raw) : Unpacked<int32_t>(raw);
  elements.insert(elements.end(), tensor.int64s().begin(), tensor.int64s().end());
  elements.insert(elements.end(), tensor.int32s().begin(), tensor.int32s().end());
  if (std::ssize(elements) == (tensor.shape().empty() ? 1 : tensor.shape(0)))
    facts.elements = std::move(elements);
}

void NotePort(const onnx_file::Port& port, ValueFacts& facts) {
  const onnx_file::TensorType& type = port.type().tensor();
  if (type.dtype() != 0) facts.dtype = DTypeOfOnnxNumber(type.dtype());
  if (!type.has_shape()) return;
  Shape& shape = facts.shape.emplace();
  for (const onnx_file::Size& size : type.shape().sizes()) {
    shape.push_back(size.has_value() && size.value() >= 0 ? size.value() : kUnknownSize);
  }
}

ValueScope ScopeOf(const onnx_file::Graph& inferred, const ValueScope* outer) {
  ValueScope scope{outer};
  for (const auto* ports : {&inferred.inputs(), &inferred.values(), &inferred.outputs()}) {
    for (const onnx_file::Port& port : *ports) NotePort(port, scope.values[port.name()]);
  }
  for (const auto& tensor : inferred.initializers())
    NoteTensor(tensor, scope.values[tensor.name()]);
  for (const onnx_file::Node& node : inferred.nodes()) {
    for (const std::string& output : node.outputs()) {
      if (!output.empty()) scope.values[output].maker = &node;
    }
    if (node.op() != "Constant" || node.outputs_size() != 1 || node.attributes_size() != 1)
      continue;
    ValueFacts& facts = scope.values[node.outputs(0)];
    if (node.attributes(0).has_tensor()) NoteTensor(node.attributes(0).tensor(), facts);
    if (node.attributes(0).name() == "value_int")
      facts.elements = std::vector{node.attributes(0).integer()};
    if (node.attributes(0).name() == "value_ints") facts.elements = IntegersOf(node, "value_ints");
  }
  for (const onnx_file::Node& node : inferred.nodes()) {
    for (const std::string& input : node.inputs()) {
      const auto read = scope.values.find(input);
      if (read != scope.values.end()) read->second.reading_ops.push_back(node.op());
    }
  }
  return scope;
}

// All but the shapes of the model's inputs, which each call is checked against.
void ForgetDeclaredShapes(onnx_file::Model& model, bool of_inner_inputs) {
  ForEachOnnxGraph(model, [&](onnx_file::Graph& graph) {
    for (auto* ports : {graph.mutable_inputs(), graph.mutable_values(), graph.mutable_outputs()}) {
      if (ports == &graph.inputs() && (!of_inner_inputs || &graph == &model.graph())) continue;
      for (onnx_file::Port& port : *ports) {
        if (port.type().has_tensor()) port.mutable_type()->mutable_tensor()->clear_shape();
      }
    }
  });
}

// The model with only the types of its large weights, so that analysing it copies none of them.
onnx_file::Model WithoutWeights(onnx_file::Model& model) {
  google::protobuf::RepeatedPtrField<onnx_file::Tensor> weights;
  weights.Swap(model.mutable_graph()->mutable_initializers());
  onnx_file::Model light = model;
  for (const onnx_file::Tensor& weight : weights) {
    onnx_file::Tensor& copy = *light.mutable_graph()->add_initializers();
    if (weight.ByteSizeLong() <= kMostSettingBytes) {
      copy = weight;
      continue;
    }
    copy.set_name(weight.name());
    copy.set_dtype(weight.dtype());
    *copy.mutable_shape() = weight.shape();
    copy.set_storage(1);
  }
  weights.Swap(model.mutable_graph()->mutable_initializers());
  return light;
}

std::string UnusedPrefix(onnx_file::Model& model) {
  const std::string stem = "gpuyard";
  size_t most_marks = 0;
  const auto avoid = [&](std::string_view name) {
    if (!name.starts_with(stem)) return;
    const size_t end = std::min(name.find_first_not_of('_', stem.size()), name.size());
    most_marks = std::max(most_marks, end - stem.size());
  };
  ForEachOnnxGraph(model, [&](const onnx_file::Graph& graph) {
    for (const auto& input : graph.inputs()) avoid(input.name());
    for (const auto& value : graph.values()) avoid(value.name());
    for (const auto& tensor : graph.initializers()) avoid(tensor.name());
    for (const auto& sparse : graph.sparse_initializers()) avoid(sparse.values().name());
    for (const onnx_file::Node& node : graph.nodes()) {
      avoid(node.name());
      std::ranges::for_each(node.outputs(), avoid);
    }
  });
  return stem + std::string(most_marks + 1, '_');
}

using Correction = absl::Status (*)(NodeEditor&);

absl::Status CorrectForCpu(NodeEditor& editor) {
  RETURN_IF_ERROR(CorrectWindow(editor));
  CorrectReduction(editor);
  return CorrectOtherOp(editor);
}

class Conformer {
 public:
  Conformer(onnx_file::Model& model, int64_t opset)
      : model_(model), state_{opset, UnusedPrefix(model)} {}

  absl::Status Apply(Correction correction) {
    if (edits_at_inference_ != edits_) {
      inferred_ = model_;
      ForgetDeclaredShapes(inferred_, true);
      inferred_ = WithInferredTypes(inferred_);
      edits_at_inference_ = edits_;
    }
    correction_ = correction;
    return Edit(*model_.mutable_graph(), inferred_.graph(), nullptr);
  }

  bool changed() const { return edits_ > 0; }
  bool shapes_changed() const { return state_.shapes_changed; }

 private:
  // `inferred` has the same nodes as `graph`. The parser has bounded the depth.
  absl::Status Edit(onnx_file::Graph& graph, const onnx_file::Graph& inferred,
                    const ValueScope* outer) {
    ValueScope scope = ScopeOf(inferred, outer);
    google::protobuf::RepeatedPtrField<onnx_file::Node> nodes;
    nodes.Swap(graph.mutable_nodes());
    for (int i = 0; i < nodes.size(); ++i) {
      for (int j = 0; j < nodes[i].attributes_size(); ++j) {
        if (!nodes[i].attributes(j).has_graph()) continue;
        RETURN_IF_ERROR(Edit(*nodes[i].mutable_attributes(j)->mutable_graph(),
                             inferred.nodes(i).attributes(j).graph(), &scope));
      }
      NodeEditor editor(nodes[i], scope, state_);
      if (IsStandardDomain(nodes[i].domain()) && !nodes[i].inputs().empty() &&
          !nodes[i].outputs().empty()) {
        RETURN_IF_ERROR(correction_(editor));
      }
      edits_ += std::ssize(editor.written());
      if (editor.written().empty()) *graph.add_nodes() = std::move(nodes[i]);
      for (onnx_file::Node& node : editor.written()) *graph.add_nodes() = std::move(node);
    }
    return absl::OkStatus();
  }

  onnx_file::Model& model_;
  onnx_file::Model inferred_;
  EditState state_;
  Correction correction_ = nullptr;
  int64_t edits_ = 0;
  int64_t edits_at_inference_ = -1;
};

// ONNX Runtime looks through a Cast, and removes an Identity or a Dropout first.
bool PadsBeforePool(onnx_file::Model& model) {
  std::set<std::string> padded;
  bool found = false;
  ForEachOnnxNode(model, [&](const onnx_file::Node& node) {
    const std::string& op = node.op();
    const bool reads_padded = padded.contains(InputOf(node, 0));
    found = found || (reads_padded && op.ends_with("Pool"));
    if (op == "Pad" || (reads_padded && (op == "Cast" || op == "Identity" || op == "Dropout" ||
                                         op == "Transpose"))) {
      padded.insert(node.outputs().begin(), node.outputs().end());
    }
  });
  return found;
}

}  // namespace

absl::StatusOr<Conformed> ConformToSpecification(onnx_file::Model& model, bool on_card) {
  onnx_file::Model edited = WithoutWeights(model);
  if (!edited.functions().empty()) edited = WithFunctionsInlined(edited);
  int64_t version = 0;
  for (const onnx_file::Opset& opset : edited.opsets()) {
    if (IsStandardDomain(opset.domain())) version = opset.version();
  }
  if (version < kOldestEditedOpset) return Conformed{false, PadsBeforePool(edited)};
  Conformer conformer(edited, version);
  if (!on_card) RETURN_IF_ERROR(conformer.Apply(KeepFloat32));
  RETURN_IF_ERROR(conformer.Apply(on_card ? CorrectWindow : CorrectForCpu));
  const Conformed result{conformer.changed(), PadsBeforePool(edited)};
  if (!result.changed) return result;
  if (conformer.shapes_changed()) ForgetDeclaredShapes(edited, false);
  edited.mutable_graph()->mutable_initializers()->Swap(
      model.mutable_graph()->mutable_initializers());
  model = std::move(edited);
  return result;
}

}  // namespace gpuyard::server
