#include "server/models/import.h"

#include <absl/strings/str_cat.h>

#include <deque>

#include "common/onnx_dtype.h"
#include "common/status_macros.h"
#include "common/text.h"
#include "server/graph/model_ops.h"
#include "server/graph/subgraphs.h"
#include "server/models/import_functions.h"
#include "server/models/import_graph.h"

namespace gpuyard::server {
namespace {

using Reference = GraphWriter::Reference;
using OnnxAttributes = std::map<std::string_view, const onnx_file::Attribute*>;
template <typename T>
using Repeated = google::protobuf::RepeatedPtrField<T>;

constexpr size_t kMaxObstacles = 100;
// Larger floats stay on their devices between jobs. Integers may decide shapes.
constexpr int64_t kMaxInlineFloats = 64;
// Functions that call one another can make a huge graph of a small file.
constexpr int kMaxNesting = 40;
constexpr size_t kMaxExpandedBytes = size_t{64} << 20;
constexpr size_t kBytesOfName = 64;

// Nothing for a tensor, a graph or the like.
std::optional<Attribute> PlainValueOf(const onnx_file::Attribute& attribute) {
  enum Kind : uint8_t { kReal = 1, kInteger = 2, kText = 3, kReals = 6, kIntegers = 7, kTexts = 8 };
  if (attribute.kind() == kReal) return Attribute{static_cast<double>(attribute.real())};
  if (attribute.kind() == kInteger) return IntegerValue(attribute.integer());
  if (attribute.kind() == kText) return Attribute{attribute.text()};
  if (attribute.kind() == kIntegers) {
    return IntegersValue(Integers(attribute.integers().begin(), attribute.integers().end()));
  }
  if (attribute.kind() != kReals && attribute.kind() != kTexts) return std::nullopt;
  Attribute::List list;
  for (const double real : attribute.reals()) list.push_back({real});
  for (const std::string& text : attribute.texts()) list.push_back({text});
  return Attribute{std::move(list)};
}

int64_t DefaultOpset(const Repeated<onnx_file::Opset>& opsets, int64_t fallback) {
  for (const onnx_file::Opset& opset : opsets) {
    if (IsDefaultDomain(opset.domain())) fallback = opset.version();
  }
  return fallback;
}

// Whether the input is data, as against a few numbers that may well decide a shape.
bool HoldsData(const OnnxPort& input) {
  if (!input.shape.has_value() || input.shape->size() > 1) return true;
  return IsFloating(*ParseDType(input.dtype)) && !input.shape->empty() &&
         static_cast<uint64_t>(input.shape->front()) > kMaxRank;
}

// The names that the nodes of one of ONNX's graphs or functions can see.
struct Scope {
  GraphWriter* graph = nullptr;
  Scope* outer = nullptr;
  int64_t opset = 0;
  int nesting = 0;
  const OnnxAttributes* arguments = nullptr;  // Inside a function, the attributes of its call.
  std::string prefix;                         // For the names of nodes.
  absl::flat_hash_map<std::string_view, Reference> values;
  absl::flat_hash_map<std::string_view, const onnx_file::Tensor*> initializers;
};

class Importer {
 public:
  Importer(const onnx_file::Model& model, const OnnxDataFiles& files)
      : model_(model),
        files_(files),
        inputs_(OnnxInputs(model)),
        functions_(model),
        main_(inputs_.size()) {}

  absl::StatusOr<ImportedModel> Import() && {
    Scope scope{.graph = &main_, .opset = DefaultOpset(model_.opsets(), 0)};
    CheckOpset(scope.opset);
    for (size_t i = 0; i < inputs_.size(); ++i) {
      scope.values[inputs_[i].name] = main_.Input(i);
      if (!ParseDType(inputs_[i].dtype).ok()) Note(absl::StrCat("an input of ", inputs_[i].dtype));
    }
    ASSIGN_OR_RETURN(result_.outputs, ImportGraph(model_.graph(), scope));
    for (const onnx_file::Port& output : model_.graph().outputs()) {
      if (output.type().has_sequence() && !IsZipMapType(output.type()))
        Note("an output that is a sequence");
    }
    if (obstacles_.empty()) CheckAsGraph();
    result_.nodes = main_.TakeNodes();
    if (!obstacles_.empty()) result_ = {.obstacles = {obstacles_.begin(), obstacles_.end()}};
    for (const onnx_file::Port& input : model_.graph().inputs()) {
      const auto tensor = scope.initializers.find(input.name());
      if (tensor == scope.initializers.end()) continue;
      result_.defaulted.push_back({input.name(), tensors_[tensor->second].name});
    }
    return std::move(result_);
  }

 private:
  void Note(std::string_view obstacle) {
    if (obstacles_.size() < kMaxObstacles) obstacles_.insert(Abbreviate(obstacle, 300));
  }

  void CheckOpset(int64_t opset) {
    if (opset < kOldestOpset) Note(absl::StrCat("opset ", opset));
    if (opset <= kNewestOpset) return;
    Note(absl::StrCat("opset ", opset, " (the newest that gpuyard knows is ", kNewestOpset, ")"));
  }

  // Counts what is written inside functions. False once that is too much.
  bool Expand(const Scope& scope, size_t bytes) {
    if (scope.arguments != nullptr) expanded_bytes_ += bytes;
    if (expanded_bytes_ <= kMaxExpandedBytes && scope.nesting <= kMaxNesting) return true;
    expanded_bytes_ = kMaxExpandedBytes + 1;
    Note("functions that call themselves, or that come to too many nodes");
    return false;
  }

  // Empty, with an obstacle noted, for a dtype that we lack.
  absl::StatusOr<std::optional<Weight>> ReadTensor(const onnx_file::Tensor& tensor) {
    absl::StatusOr<Weight> weight = ImportTensor(tensor, files_);
    if (weight.ok()) return *std::move(weight);
    if (!absl::IsUnimplemented(weight.status())) return weight.status();
    Note(weight.status().message());
    return std::nullopt;
  }

  // Every tensor belongs to the model's own graph, so that a function or a loop does not repeat it.
  absl::StatusOr<Reference> AddTensor(std::string_view name, const onnx_file::Tensor& tensor) {
    const auto [known, added] = tensors_.try_emplace(&tensor);
    if (!added) return known->second;
    ASSIGN_OR_RETURN(std::optional<Weight> weight, ReadTensor(tensor));
    if (!weight.has_value()) return Reference();
    const auto& [dtype, shape] = weight->type;
    NodeDefinition node{.op = "Constant"};
    if (ElementCount(shape) <= (IsFloating(dtype) ? kMaxInlineFloats : kMaxFoldedElements)) {
      ASSIGN_OR_RETURN(node.value, CopyOf(*weight));
      return known->second = main_.Add(name, std::move(node));
    }
    node.attributes = {{"dtype", {std::string(DTypeName(dtype))}}, {"shape", IntegersValue(shape)}};
    known->second = main_.Add(name, std::move(node));
    weight->node = known->second.name;
    result_.weights.push_back(*std::move(weight));
    return known->second;
  }

  // An initializer gets its node when it is first read.
  absl::StatusOr<Reference> Read(const std::string& value, const Scope& scope) {
    if (value.empty()) return Reference();
    for (const Scope* it = &scope; it != nullptr; it = it->outer) {
      if (const auto known = it->values.find(value); known != it->values.end())
        return known->second;
      const auto tensor = it->initializers.find(value);
      if (tensor != it->initializers.end()) return AddTensor(value, *tensor->second);
    }
    Note(absl::StrCat("the value ", Quote(value), ", which is sparse or is made by no node"));
    return Reference();
  }

  absl::StatusOr<Reference> ImportConstant(const OnnxAttributes& attributes,
                                           std::string_view name) {
    if (attributes.size() == 1) {
      const auto& [key, attribute] = *attributes.begin();
      if (attribute->has_tensor()) return AddTensor(name, attribute->tensor());
      const std::optional<Attribute> value = PlainValueOf(*attribute);
      const bool whole = key.starts_with("value_int");
      if (value.has_value() && (whole || key.starts_with("value_float"))) {
        const Attribute dtype{std::string(whole ? "int64" : "float32")};
        return main_.Add(name,
                         {.op = "Constant", .attributes = {{"dtype", dtype}, {"value", *value}}});
      }
    }
    Note("Constant, sparse or of strings");
    return Reference();
  }

  // ConstantOfShape's tensor of one element becomes a dtype and a number.
  absl::Status ReadFill(const onnx_file::Tensor& tensor, AttributeMap& attributes) {
    ASSIGN_OR_RETURN(const std::optional<Weight> weight, ReadTensor(tensor));
    if (!weight.has_value()) return absl::OkStatus();
    if (ElementCount(weight->type.shape) != 1) {
      return InvalidModel("the value of a ConstantOfShape must have one element");
    }
    ASSIGN_OR_RETURN(const Tensor fill, CopyOf(*weight));
    const Number number = ElementAt(fill.bytes().data(), fill.dtype(), 0);
    attributes["dtype"] = {std::string(DTypeName(fill.dtype()))};
    attributes["value"] =
        IsFloating(fill.dtype()) ? Attribute{number.real} : IntegerValue(number.integer);
    return absl::OkStatus();
  }

  absl::Status ReadAttribute(std::string_view name, const onnx_file::Attribute& attribute,
                             NodeDefinition& node) {
    if (node.op == "ConstantOfShape" && attribute.has_tensor())
      return ReadFill(attribute.tensor(), node.attributes);
    const auto spec = std::ranges::find(node.model_op->attributes, name, &AttributeSpec::name);
    if (spec != node.model_op->attributes.end() && spec->kind == AttributeSpec::Kind::kDType) {
      // ONNX's 0 leaves a dtype unsaid.
      if (attribute.has_integer() && attribute.integer() == 0 && !spec->required)
        return absl::OkStatus();
      if (!DTypeOfOnnxNumber(attribute.integer()).has_value()) {
        Note(absl::StrCat(node.op, " to ", OnnxDTypeName(attribute.integer())));
      }
    }
    std::optional<Attribute> value = PlainValueOf(attribute);
    if (value.has_value()) {
      node.attributes[std::string(name)] = *std::move(value);
    } else {
      Note(node.op);
    }
    return absl::OkStatus();
  }

  absl::Status ImportSubgraphs(std::span<const onnx_file::Graph* const> graphs, Scope& scope,
                               NodeDefinition& node) {
    GraphWriter::OuterValues outer{scope.graph};
    std::deque<GraphWriter> writers;
    std::vector<std::vector<std::string>> outputs;
    for (const onnx_file::Graph* graph : graphs) {
      GraphWriter& writer = writers.emplace_back(graph->inputs_size(), &outer);
      Scope inner{&writer, &scope, scope.opset, scope.nesting + 1, scope.arguments};
      if (!Expand(inner, kBytesOfName * (graph->inputs_size() + graph->outputs_size() +
                                         graph->initializers_size()))) {
        return absl::OkStatus();
      }
      for (int i = 0; i < graph->inputs_size(); ++i)
        inner.values[graph->inputs(i).name()] = writer.Input(i);
      ASSIGN_OR_RETURN(outputs.emplace_back(), ImportGraph(*graph, inner));
      // One value may be several of the outputs.
      for (std::string& output : outputs.back()) {
        output = writer
                     .Add("output", {.op = "Identity",
                                     .inputs = {output},
                                     .model_op = FindModelOp("Identity", kNewestOpset)})
                     .name;
      }
    }
    if (!obstacles_.empty()) return absl::OkStatus();
    if (node.op == "Loop" && node.inputs.size() < 2) node.inputs.resize(2);
    node.inputs.insert(node.inputs.end(), outer.names.begin(), outer.names.end());
    const absl::Status status = [&]() -> absl::Status {
      Subgraphs subgraphs{.outer_values = outer.names.size()};
      for (size_t i = 0; i < writers.size(); ++i) {
        ASSIGN_OR_RETURN(subgraphs.graphs.emplace_back(), writers[i].Check(outputs[i]));
      }
      ASSIGN_OR_RETURN(node.subgraphs, CheckSubgraphs(node, std::move(subgraphs)));
      return absl::OkStatus();
    }();
    if (!status.ok()) Note(absl::StrCat(node.op, ": ", status.message()));
    if (node.op != "Scan") conditional_ops_.insert(node.op);
    return absl::OkStatus();
  }

  absl::StatusOr<Reference> ImportOp(const onnx_file::Node& node, const OpDefinition& op,
                                     OnnxAttributes attributes, std::string_view name,
                                     Scope& scope) {
    NodeDefinition written{.op = node.op(), .model_op = &op};
    for (const std::string& input : node.inputs()) {
      ASSIGN_OR_RETURN(const Reference value, Read(input, scope));
      written.inputs.push_back(scope.graph->NameOf(value));
    }
    while (!written.inputs.empty() && written.inputs.back().empty()) written.inputs.pop_back();
    const bool has_subgraphs = op.name == "If" || op.name == "Loop" || op.name == "Scan";
    std::vector<const onnx_file::Graph*> graphs;
    for (const std::string_view key : {"then_branch", "else_branch", "body"}) {
      if (has_subgraphs && attributes.contains(key))
        graphs.push_back(&attributes.extract(key).mapped()->graph());
    }
    for (const auto& [key, attribute] : attributes)
      RETURN_IF_ERROR(ReadAttribute(key, *attribute, written));
    if (has_subgraphs) RETURN_IF_ERROR(ImportSubgraphs(graphs, scope, written));
    // Before opset 18, only its outputs say how many parts a Split makes.
    if (op.name == "Split" && !attributes.contains("split") && written.inputs.size() < 2) {
      written.attributes["num_outputs"] = IntegerValue(node.outputs_size());
    }
    return scope.graph->Add(name, std::move(written));
  }

  // The function's nodes join the graph of its call.
  absl::Status ImportCall(const onnx_file::Node& node, const onnx_file::Function& function,
                          OnnxAttributes arguments, std::string_view name, Scope& scope) {
    Scope inner{scope.graph,       nullptr,    DefaultOpset(function.opsets(), scope.opset),
                scope.nesting + 1, &arguments, Abbreviate(name, 100) + "/"};
    size_t bytes = kBytesOfName;
    for (const auto* names : {&function.inputs(), &function.outputs()}) {
      for (const std::string& it : *names) bytes += kBytesOfName + it.size();
    }
    for (const onnx_file::Attribute& it : function.defaults())
      bytes += kBytesOfName + it.name().size();
    if (!Expand(inner, bytes + kBytesOfName * function.opsets_size())) return absl::OkStatus();
    CheckOpset(inner.opset);
    for (const onnx_file::Attribute& fallback : function.defaults())
      arguments.emplace(fallback.name(), &fallback);
    for (int i = 0; i < function.inputs_size(); ++i) {
      ASSIGN_OR_RETURN(inner.values[function.inputs(i)],
                       i < node.inputs_size() ? Read(node.inputs(i), scope) : Reference());
    }
    RETURN_IF_ERROR(ImportNodes(function.nodes(), inner));
    for (int i = 0; i < std::min(node.outputs_size(), function.outputs_size()); ++i) {
      ASSIGN_OR_RETURN(const Reference output, Read(function.outputs(i), inner));
      scope.values[node.outputs(i)] = output;
    }
    return absl::OkStatus();
  }

  // Inside a function, an attribute may stand for one of the call's, which may be absent.
  static OnnxAttributes AttributesOf(const onnx_file::Node& node, const Scope& scope) {
    OnnxAttributes attributes;
    for (const onnx_file::Attribute& attribute : node.attributes()) {
      if (attribute.reference().empty() || scope.arguments == nullptr) {
        attributes[attribute.name()] = &attribute;
      } else if (scope.arguments->contains(attribute.reference())) {
        attributes[attribute.name()] = scope.arguments->at(attribute.reference());
      }
    }
    return attributes;
  }

  // Roughly what importing the node takes. Tensors are shared, and subgraphs count for themselves.
  static size_t BytesToImport(const onnx_file::Node& node, const OnnxAttributes& attributes) {
    size_t bytes =
        kBytesOfName * (2 + node.attributes_size()) + node.name().size() + node.op().size();
    for (const auto* names : {&node.inputs(), &node.outputs()}) {
      for (const std::string& name : *names) bytes += kBytesOfName + name.size();
    }
    for (const auto& [name, it] : attributes) {
      bytes += name.size() + (it->has_tensor() || it->has_graph() ? 0 : 8 * it->ByteSizeLong());
    }
    return bytes;
  }

  absl::Status ImportNode(const onnx_file::Node& node, Scope& scope) {
    OnnxAttributes attributes = AttributesOf(node, scope);
    const std::string name = scope.prefix + (node.name().empty() ? node.op() : node.name());
    const bool standard = IsDefaultDomain(node.domain());
    // The ops of an opset that we do not know are not named as obstacles too.
    const int64_t opset = std::clamp(scope.opset, kOldestOpset, kNewestOpset);
    const OpDefinition* op = standard ? FindModelOp(node.op(), opset) : nullptr;
    // Before opset 9, Scan had a batch axis.
    if (node.op() == "Scan" && opset < 9) op = nullptr;
    Reference made;
    if (!Expand(scope, BytesToImport(node, attributes))) return absl::OkStatus();
    if (standard && node.op() == "Constant") {
      ASSIGN_OR_RETURN(made, ImportConstant(attributes, name));
    } else if (op != nullptr) {
      ASSIGN_OR_RETURN(made, ImportOp(node, *op, std::move(attributes), name, scope));
    } else if (const onnx_file::Function* function = FunctionOf(node, opset)) {
      return ImportCall(node, *function, std::move(attributes), name, scope);
    } else {
      Note(standard ? node.op() : absl::StrCat(node.domain(), ".", node.op()));
    }
    for (int i = 0; i < node.outputs_size(); ++i) {
      Reference& output = scope.values[node.outputs(i)] = made;
      if (i > 0 && !made.name.empty()) absl::StrAppend(&output.name, ":", i);
    }
    return absl::OkStatus();
  }

  const onnx_file::Function* FunctionOf(const onnx_file::Node& node, int64_t opset) {
    const onnx_file::Function* own = functions_.Own(node);
    return own != nullptr || !IsDefaultDomain(node.domain())
               ? own
               : functions_.Standard(node.op(), opset);
  }

  absl::Status ImportNodes(const Repeated<onnx_file::Node>& nodes, Scope& scope) {
    for (const onnx_file::Node& node : nodes) {
      if (expanded_bytes_ > kMaxExpandedBytes) break;
      RETURN_IF_ERROR(ImportNode(node, scope));
    }
    return absl::OkStatus();
  }

  // Returns the names of its outputs.
  absl::StatusOr<std::vector<std::string>> ImportGraph(const onnx_file::Graph& graph,
                                                       Scope& scope) {
    for (const auto& tensor : graph.initializers()) scope.initializers[tensor.name()] = &tensor;
    RETURN_IF_ERROR(ImportNodes(graph.nodes(), scope));
    std::vector<std::string> outputs;
    for (const onnx_file::Port& output : graph.outputs()) {
      if (expanded_bytes_ > kMaxExpandedBytes) break;
      ASSIGN_OR_RETURN(const Reference value, Read(output.name(), scope));
      outputs.push_back(scope.graph->NameOf(value));
    }
    return outputs;
  }

  // Finds an attribute or an output that our form of an op lacks, and conditions on the data.
  void CheckAsGraph() {
    const absl::StatusOr<std::shared_ptr<const Graph>> graph = main_.Check(result_.outputs);
    if (!graph.ok()) return Note(graph.status().message());
    const std::vector<Feed>& feeds = (*graph)->feeds;
    for (size_t i = 0; i < feeds.size(); ++i) {
      if (!feeds[i].decides_shape || (i < inputs_.size() && !HoldsData(inputs_[i]))) continue;
      for (const std::string& op : conditional_ops_)
        Note(absl::StrCat(op, " that depends on the data"));
    }
  }

  const onnx_file::Model& model_;
  const OnnxDataFiles& files_;
  const std::vector<OnnxPort> inputs_;
  ModelFunctions functions_;
  GraphWriter main_;
  absl::flat_hash_map<const onnx_file::Tensor*, Reference> tensors_;
  size_t expanded_bytes_ = 0;
  std::set<std::string> conditional_ops_;
  std::set<std::string> obstacles_;
  ImportedModel result_;
};

}  // namespace

absl::StatusOr<ImportedModel> ImportModel(const onnx_file::Model& model,
                                          const OnnxDataFiles& files) {
  return Importer(model, files).Import();
}

}  // namespace gpuyard::server
