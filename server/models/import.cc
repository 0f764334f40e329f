#include "server/models/import.h"

#include <absl/container/flat_hash_map.h>
#include <absl/container/flat_hash_set.h>
#include <absl/strings/ascii.h>
#include <absl/strings/str_cat.h>

#include "common/onnx_dtype.h"
#include "common/status_macros.h"
#include "common/text.h"
#include "server/graph/folding.h"
#include "server/graph/graph.h"
#include "server/graph/numbers.h"
#include "server/models/import_ops.h"

namespace gpuyard::server {
namespace {

constexpr int64_t kOldestOpset = 7;
constexpr size_t kMaxInnerNameBytes = 200;
constexpr size_t kMaxObstacles = 100;
// Larger floats stay on their devices between jobs. Integers may decide shapes.
constexpr int64_t kMaxInlineFloats = 64;

bool IsDefaultDomain(std::string_view domain) { return domain.empty() || domain == "ai.onnx"; }

// Nothing for a tensor, a graph or the like.
std::optional<Attribute> PlainValueOf(const onnx_file::Attribute& attribute) {
  enum Kind : uint8_t { kReal = 1, kInteger = 2, kText = 3, kReals = 6, kIntegers = 7 };
  if (attribute.kind() == kReal) return Attribute{static_cast<double>(attribute.real())};
  if (attribute.kind() == kInteger) return IntegerValue(attribute.integer());
  if (attribute.kind() == kText) return Attribute{attribute.text()};
  if (attribute.kind() == kIntegers) {
    return IntegersValue(Integers(attribute.integers().begin(), attribute.integers().end()));
  }
  if (attribute.kind() != kReals) return std::nullopt;
  Attribute::List list;
  for (const double real : attribute.reals()) list.push_back({real});
  return Attribute{std::move(list)};
}

class Importer {
 public:
  Importer(const onnx_file::Model& model, const OnnxDataFiles& files)
      : model_(model), files_(files) {}

  absl::StatusOr<ImportedModel> Import() && {
    ReadHeader();
    for (const onnx_file::Node& node : model_.graph().nodes()) RETURN_IF_ERROR(ImportNode(node));
    for (const onnx_file::Port& output : model_.graph().outputs()) {
      ASSIGN_OR_RETURN(result_.outputs.emplace_back(), Read(output.name()));
    }
    if (obstacles_.empty()) CheckAsGraph();
    if (obstacles_.empty()) return std::move(result_);
    return ImportedModel{.obstacles = {obstacles_.begin(), obstacles_.end()}};
  }

 private:
  void Note(std::string_view obstacle) {
    if (obstacles_.size() < kMaxObstacles) obstacles_.insert(Abbreviate(obstacle, 300));
  }

  void ReadHeader() {
    for (const onnx_file::Opset& opset : model_.opsets()) {
      if (IsDefaultDomain(opset.domain())) opset_ = opset.version();
    }
    if (opset_ < kOldestOpset) Note(absl::StrCat("opset ", opset_));
    for (const auto& tensor : model_.graph().initializers()) initializers_[tensor.name()] = &tensor;
    for (const OnnxPort& input : OnnxInputs(model_)) {
      references_[input.name] = absl::StrCat("#", input_count_++);
      if (!ParseDType(input.dtype).ok()) Note(absl::StrCat("an input of ", input.dtype));
    }
  }

  std::string NewName(std::string_view wanted) {
    while (wanted.starts_with('/') || wanted.starts_with('#')) wanted.remove_prefix(1);
    std::string stem = Abbreviate(wanted.empty() ? "node" : wanted, kMaxInnerNameBytes);
    std::ranges::replace_if(stem, [](char c) { return c == ':' || absl::ascii_iscntrl(c); }, '_');
    std::string name = stem;
    for (int& count = uses_[stem]; !names_.insert(name).second;) {
      name = absl::StrCat(stem, "_", ++count);
    }
    return name;
  }

  std::string Add(std::string_view name, NodeDefinition node) {
    node.name = NewName(name);
    node.from_model = true;
    return result_.nodes.emplace_back(std::move(node)).name;
  }

  // Empty, with an obstacle noted, for a dtype that we lack.
  absl::StatusOr<std::optional<Weight>> ReadTensor(const onnx_file::Tensor& tensor) {
    absl::StatusOr<Weight> weight = ImportTensor(tensor, files_);
    if (weight.ok()) return *std::move(weight);
    if (!absl::IsUnimplemented(weight.status())) return weight.status();
    Note(weight.status().message());
    return std::nullopt;
  }

  absl::StatusOr<std::string> AddTensor(std::string_view name, const onnx_file::Tensor& tensor) {
    ASSIGN_OR_RETURN(std::optional<Weight> weight, ReadTensor(tensor));
    if (!weight.has_value()) return "";
    const auto& [dtype, shape] = weight->type;
    NodeDefinition node{.op = "Constant"};
    if (ElementCount(shape) <= (IsFloating(dtype) ? kMaxInlineFloats : kMaxFoldedElements)) {
      ASSIGN_OR_RETURN(node.value, CopyOf(*weight));
      return Add(name, std::move(node));
    }
    node.attributes = {{"dtype", {std::string(DTypeName(dtype))}}, {"shape", IntegersValue(shape)}};
    weight->node = Add(name, std::move(node));
    return result_.weights.emplace_back(*std::move(weight)).node;
  }

  // An initializer gets its node when it is first read.
  absl::StatusOr<std::string> Read(const std::string& value) {
    if (value.empty()) return "";
    if (const auto known = references_.find(value); known != references_.end()) {
      return known->second;
    }
    const auto tensor = initializers_.find(value);
    if (tensor == initializers_.end()) {
      Note(absl::StrCat("the value ", Quote(value), ", which is sparse or is made by no node"));
      return "";
    }
    ASSIGN_OR_RETURN(std::string name, AddTensor(value, *tensor->second));
    return references_[value] = std::move(name);
  }

  absl::StatusOr<std::string> ImportConstant(const onnx_file::Node& node, std::string_view name) {
    if (node.attributes_size() == 1) {
      const onnx_file::Attribute& attribute = node.attributes(0);
      if (attribute.has_tensor()) return AddTensor(name, attribute.tensor());
      const std::optional<Attribute> value = PlainValueOf(attribute);
      const bool whole = attribute.name().starts_with("value_int");
      if (value.has_value() && (whole || attribute.name().starts_with("value_float"))) {
        const Attribute dtype{std::string(whole ? "int64" : "float32")};
        return Add(name, {.op = "Constant", .attributes = {{"dtype", dtype}, {"value", *value}}});
      }
    }
    Note("Constant, sparse or of strings");
    return "";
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

  absl::StatusOr<std::string> ImportOther(const onnx_file::Node& node, std::string_view name) {
    ForeignNode foreign{.op = node.op(), .opset = opset_, .output_count = node.outputs_size()};
    for (const std::string& input : node.inputs()) {
      ASSIGN_OR_RETURN(foreign.inputs.emplace_back(), Read(input));
    }
    bool plain = IsDefaultDomain(node.domain());
    for (const onnx_file::Attribute& attribute : node.attributes()) {
      if (node.op() == "ConstantOfShape" && attribute.has_tensor()) {
        RETURN_IF_ERROR(ReadFill(attribute.tensor(), foreign.attributes));
      } else if (std::optional<Attribute> value = PlainValueOf(attribute)) {
        foreign.attributes[attribute.name()] = *std::move(value);
      } else {
        plain = false;
      }
      if (attribute.name() == "to" && !DTypeOfOnnxNumber(attribute.integer()).has_value()) {
        Note(absl::StrCat(node.op(), " to ", OnnxDTypeName(attribute.integer())));
      }
    }
    const AddNode add = [&](std::string op, std::vector<std::string> inputs, AttributeMap given) {
      while (!inputs.empty() && inputs.back().empty()) inputs.pop_back();
      return Add(
          name, {.op = std::move(op), .inputs = std::move(inputs), .attributes = std::move(given)});
    };
    const std::optional<std::string> made =
        plain ? ImportOp(std::move(foreign), add) : std::nullopt;
    if (made.has_value()) return *made;
    Note(IsDefaultDomain(node.domain()) ? node.op() : absl::StrCat(node.domain(), ".", node.op()));
    return "";
  }

  absl::Status ImportNode(const onnx_file::Node& node) {
    const std::string& name = node.name().empty() ? node.op() : node.name();
    const bool constant = node.op() == "Constant" && IsDefaultDomain(node.domain());
    ASSIGN_OR_RETURN(const std::string made,
                     constant ? ImportConstant(node, name) : ImportOther(node, name));
    for (int i = 0; i < node.outputs_size(); ++i) {
      references_[node.outputs(i)] = i == 0 ? made : absl::StrCat(made, ":", i);
    }
    return absl::OkStatus();
  }

  // Finds an attribute or an output that our form of an op lacks.
  void CheckAsGraph() {
    GraphDefinition definition{result_.nodes, result_.outputs};
    for (int i = 0; i < input_count_; ++i) {
      definition.nodes.push_back({.name = absl::StrCat("#", i),
                                  .op = "Input",
                                  .attributes = {{"dtype", {std::string("float32")}}}});
    }
    const absl::Status status = CheckGraph(std::move(definition), "").status();
    if (!status.ok()) Note(status.message());
  }

  const onnx_file::Model& model_;
  const OnnxDataFiles& files_;
  int64_t opset_ = 0;
  int input_count_ = 0;
  absl::flat_hash_map<std::string, const onnx_file::Tensor*> initializers_;
  absl::flat_hash_map<std::string, std::string> references_;  // Ours, for each of ONNX's values.
  absl::flat_hash_set<std::string> names_;
  absl::flat_hash_map<std::string, int> uses_;
  std::set<std::string> obstacles_;
  ImportedModel result_;
};

}  // namespace

absl::StatusOr<ImportedModel> ImportModel(const onnx_file::Model& model,
                                          const OnnxDataFiles& files) {
  return Importer(model, files).Import();
}

}  // namespace gpuyard::server
