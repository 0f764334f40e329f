#include "server/models/work/outline.h"

#include <ranges>

#include "server/graph/numbers.h"
#include "server/models/import.h"
#include "server/models/work/step.h"
#include "server/protocol/kernel.h"

namespace gpuyard::server::work {
namespace {

// These bound the time that a rule can take. Real models stay far below them.
constexpr size_t kMaxTextBytes = 64;
constexpr int kMaxAttributes = 32;

std::string Shortened(const std::string& text) { return text.substr(0, kMaxTextBytes); }

template <typename List>
Value ValueOfList(const List& list, bool integer) {
  Value value{.shape = {static_cast<double>(list.size())}, .integer = integer};
  if (list.size() <= kMaxKnownElements) value.elements.emplace(list.begin(), list.end());
  return value;
}

class Outliner {
 public:
  Outliner(const onnx_file::Model& model, const OnnxDataFiles& files)
      : model_(model), files_(files) {}

  Outline Make() && {
    outline_.bodies.resize(1 + model_.functions_size());
    int32_t body = 0;
    for (const onnx_file::Function& function : model_.functions()) {
      functions_[{function.domain(), function.name(), function.overload()}] = ++body;
    }
    Outline::Body main = ReadGraph(model_.graph());
    outline_.bodies[0] = std::move(main);
    body = 0;
    for (const onnx_file::Function& function : model_.functions()) {
      Outline::Body read = ReadFunction(function);
      outline_.bodies[++body] = std::move(read);
    }
    return std::move(outline_);
  }

 private:
  // Each definition gets a new number, since two subgraphs may use the same name.
  int32_t Define(std::string_view name) {
    int32_t& value = values_.try_emplace(name, kNone).first->second;
    if (subgraph_depth_ > 0) hidden_.emplace_back(name, value);
    return value = value_count_++;
  }

  int32_t Find(std::string_view name) const {
    const auto found = values_.find(name);
    return name.empty() || found == values_.end() ? kNone : found->second;
  }

  // A name that is not defined yet gets a number that nothing makes. With kNone, it would pass for
  // an input that is skipped.
  int32_t FindInput(std::string_view name) {
    const int32_t value = Find(name);
    return value == kNone && !name.empty() ? value_count_++ : value;
  }

  Value ReadTensor(const onnx_file::Tensor& tensor) const {
    Value value{.shape = {tensor.shape().begin(), tensor.shape().end()}};
    Normalize(value);
    if (Count(value.shape) > kMaxKnownElements) return value;
    const absl::StatusOr<Weight> small = ImportTensor(tensor, files_);
    return small.ok() ? ValueOf(*small) : value;
  }

  void AddWeight(std::string_view name, Value value) {
    Normalize(value);
    value.constant = true;
    outline_.weights[Define(name)] = std::move(value);
  }

  void Declare(const google::protobuf::RepeatedPtrField<onnx_file::Port>& ports) {
    for (const onnx_file::Port& port : ports) {
      const onnx_file::TensorType& type = port.type().tensor();
      if (type.has_shape() && type.shape().ByteSizeLong() <= kMaxRank * kMaxTextBytes &&
          type.shape().sizes_size() <= static_cast<int>(kMaxRank)) {
        outline_.declared_shapes[Find(port.name())] = type.shape();
      }
    }
  }

  // The parser has bounded the depth.
  Outline::Body ReadGraph(const onnx_file::Graph& graph) {
    Outline::Body body;
    const int32_t first_weight = value_count_;
    for (const auto& tensor : graph.initializers()) AddWeight(tensor.name(), ReadTensor(tensor));
    for (const onnx_file::Port& input : graph.inputs()) {
      const bool has_default = Find(input.name()) >= first_weight;
      if (!has_default) body.inputs.push_back(Define(input.name()));
    }
    for (const onnx_file::Node& node : graph.nodes()) body.nodes.push_back(ReadNode(node));
    for (const auto& output : graph.outputs()) body.outputs.push_back(Find(output.name()));
    Declare(graph.inputs());
    Declare(graph.values());
    Declare(graph.outputs());
    return body;
  }

  // Its names hide those of the graph around it only until it ends.
  Outline::Body ReadSubgraph(const onnx_file::Graph& graph) {
    const size_t hidden_before = hidden_.size();
    ++subgraph_depth_;
    Outline::Body body = ReadGraph(graph);
    --subgraph_depth_;
    for (; hidden_.size() > hidden_before; hidden_.pop_back()) {
      values_[hidden_.back().first] = hidden_.back().second;
    }
    return body;
  }

  Outline::Body ReadFunction(const onnx_file::Function& function) {
    values_ = {};
    Outline::Body body;
    for (const std::string& input : function.inputs()) body.inputs.push_back(Define(input));
    for (const onnx_file::Node& node : function.nodes()) body.nodes.push_back(ReadNode(node));
    for (const std::string& output : function.outputs()) body.outputs.push_back(Find(output));
    return body;
  }

  Outline::Node ReadNode(const onnx_file::Node& message) {
    Outline::Node node{.op = message.op(), .rule = FindRule(message.domain(), message.op())};
    const auto function = functions_.find({message.domain(), message.op(), message.overload()});
    if (function != functions_.end()) node.function = function->second;
    for (const std::string& input : message.inputs()) node.inputs.push_back(FindInput(input));
    for (const auto& attribute : message.attributes() | std::views::take(kMaxAttributes)) {
      node.attributes.push_back(ReadAttribute(attribute));
    }
    for (const std::string& output : message.outputs()) node.outputs.push_back(Define(output));
    return node;
  }

  Outline::Attribute ReadAttribute(const onnx_file::Attribute& message) {
    Outline::Attribute attribute{.name = Shortened(message.name()),
                                 .text = Shortened(message.text()),
                                 .reference = Shortened(message.reference())};
    if (message.has_graph()) {
      Outline::Body body = ReadSubgraph(message.graph());
      attribute.body = static_cast<int32_t>(outline_.bodies.size());
      outline_.bodies.push_back(std::move(body));
    } else if (message.has_tensor()) {
      attribute.value = ReadTensor(message.tensor());
    } else if (message.has_integer()) {
      attribute.value.elements = {static_cast<double>(message.integer())};
    } else if (message.has_real()) {
      attribute.value = {.elements = Numbers{message.real()}, .integer = false};
    } else if (!message.reals().empty()) {
      attribute.value = ValueOfList(message.reals(), /*integer=*/false);
    } else if (!message.texts().empty()) {
      attribute.value.shape = {static_cast<double>(message.texts_size())};
    } else {
      attribute.value = ValueOfList(message.integers(), /*integer=*/true);
      for (int i = 0; i < message.integers_size(); ++i) {
        if (i == 0 || message.integers(i) != message.integers(i - 1)) ++attribute.runs;
      }
    }
    return attribute;
  }

  const onnx_file::Model& model_;
  const OnnxDataFiles& files_;
  Outline outline_;
  std::map<std::array<std::string_view, 3>, int32_t> functions_;
  absl::flat_hash_map<std::string_view, int32_t> values_;
  std::vector<std::pair<std::string_view, int32_t>> hidden_;  // What a name meant before, or kNone.
  int subgraph_depth_ = 0;
  int32_t value_count_ = 0;
};

}  // namespace

Value ValueOf(const Weight& tensor) {
  const auto& [dtype, shape] = tensor.type;
  Value value{.shape = {shape.begin(), shape.end()}, .integer = !IsFloating(dtype)};
  const int64_t count = ElementCount(shape);
  if (count > kMaxKnownElements || std::ssize(tensor.bytes) != ByteSize(tensor.type)) return value;
  // The copy is aligned, which the bytes may not be.
  const absl::StatusOr<Tensor> copy = CopyOf(tensor);
  if (!copy.ok()) return value;
  Numbers& elements = value.elements.emplace();
  for (int64_t i = 0; i < count; ++i) {
    const Number number = ElementAt(copy->bytes().data(), dtype, i);
    elements.push_back(value.integer ? static_cast<double>(number.integer) : number.real);
  }
  return value;
}

Outline OutlineOf(const onnx_file::Model& model, const OnnxDataFiles& files) {
  return Outliner(model, files).Make();
}

}  // namespace gpuyard::server::work
