#include "server/worker/onnx/node_editor.h"

#include <absl/base/no_destructor.h>
#include <absl/strings/str_cat.h>

#include <algorithm>

#include "common/onnx_dtype.h"
#include "common/text.h"
#include "server/worker/onnx/conforming.h"

namespace gpuyard::server {
namespace {

constexpr int32_t kIntegerKind = 2;
constexpr int32_t kTensorKind = 4;
constexpr int32_t kIntegersKind = 7;

onnx_file::Attribute& NewAttribute(onnx_file::Node& node, std::string_view name, int32_t kind) {
  EraseAttribute(node, name);
  onnx_file::Attribute& attribute = *node.add_attributes();
  attribute.set_name(name);
  attribute.set_kind(kind);
  return attribute;
}

}  // namespace

const onnx_file::Attribute* FindAttribute(const onnx_file::Node& node, std::string_view name) {
  const auto found = std::ranges::find(node.attributes(), name, &onnx_file::Attribute::name);
  return found == node.attributes().end() ? nullptr : &*found;
}

int64_t IntegerOf(const onnx_file::Node& node, std::string_view name, int64_t absent) {
  const onnx_file::Attribute* attribute = FindAttribute(node, name);
  return attribute == nullptr ? absent : attribute->integer();
}

std::vector<int64_t> IntegersOf(const onnx_file::Node& node, std::string_view name) {
  const onnx_file::Attribute* attribute = FindAttribute(node, name);
  if (attribute == nullptr) return {};
  return {attribute->integers().begin(), attribute->integers().end()};
}

std::string TextOf(const onnx_file::Node& node, std::string_view name, std::string_view absent) {
  const onnx_file::Attribute* attribute = FindAttribute(node, name);
  return attribute == nullptr || attribute->text().empty() ? std::string(absent)
                                                           : attribute->text();
}

std::string InputOf(const onnx_file::Node& node, int index) {
  return index < node.inputs_size() ? node.inputs(index) : "";
}

void EraseAttribute(onnx_file::Node& node, std::string_view name) {
  auto& attributes = *node.mutable_attributes();
  const auto found = std::ranges::find(attributes, name, &onnx_file::Attribute::name);
  if (found != attributes.end()) attributes.erase(found);
}

void SetInteger(onnx_file::Node& node, std::string_view name, int64_t value) {
  NewAttribute(node, name, kIntegerKind).set_integer(value);
}

void SetIntegers(onnx_file::Node& node, std::string_view name, const std::vector<int64_t>& values) {
  NewAttribute(node, name, kIntegersKind).mutable_integers()->Add(values.begin(), values.end());
}

void SetInput(onnx_file::Node& node, int index, const std::string& value) {
  while (node.inputs_size() <= index) node.add_inputs();
  node.set_inputs(index, value);
}

onnx_file::Node MakeNode(std::string_view op, const std::vector<std::string>& inputs) {
  onnx_file::Node node;
  node.set_op(op);
  node.mutable_inputs()->Add(inputs.begin(), inputs.end());
  node.add_outputs();
  return node;
}

const ValueFacts& NodeEditor::FactsOf(const std::string& value) const {
  static const absl::NoDestructor<ValueFacts> nothing;
  for (const ValueScope* scope = &scope_; scope != nullptr; scope = scope->outer) {
    if (const auto found = scope->values.find(value); found != scope->values.end()) {
      return found->second;
    }
  }
  return *nothing;
}

bool NodeEditor::MayBeEmpty(const std::string& value) const {
  const std::optional<Shape>& shape = FactsOf(value).shape;
  return !shape.has_value() || std::ranges::any_of(*shape, [](int64_t size) { return size <= 0; });
}

std::optional<std::vector<int64_t>> NodeEditor::ListOf(std::string_view attribute,
                                                       int input) const {
  if (InputOf(node_, input).empty()) return IntegersOf(node_, attribute);
  const ValueFacts& list = FactsOf(node_.inputs(input));
  return list.shape == Shape{0} ? std::vector<int64_t>() : list.elements;
}

std::string NodeEditor::NewName() { return absl::StrCat(state_.prefix, ++state_.names); }

// ONNX Runtime's errors name the node, so each keeps the name of the one that it stands for.
std::string NodeEditor::Add(onnx_file::Node node) {
  for (std::string& output : *node.mutable_outputs()) output = NewName();
  node.set_name(absl::StrCat(node.outputs(0), "/", node_.name()));
  return written_.emplace_back(std::move(node)).outputs(0);
}

std::string NodeEditor::AddWithAxes(onnx_file::Node node, const std::vector<int64_t>& axes,
                                    int64_t since) {
  if (opset() >= since) {
    SetInput(node, 1, Constant(axes));
  } else {
    SetIntegers(node, "axes", axes);
  }
  return Add(std::move(node));
}

void NodeEditor::Finish(const std::string& value, int output) {
  Op("Identity", {value});
  written_.back().set_outputs(0, node_.outputs(output));
}

std::string NodeEditor::AddConstant(onnx_file::Tensor tensor) {
  onnx_file::Node node = MakeNode("Constant", {});
  *NewAttribute(node, "value", kTensorKind).mutable_tensor() = std::move(tensor);
  return Add(std::move(node));
}

std::string NodeEditor::Constant(const std::vector<int64_t>& list) {
  onnx_file::Tensor tensor;
  tensor.set_dtype(OnnxNumberOf(DType::kInt64));
  tensor.add_shape(std::ssize(list));
  tensor.mutable_int64s()->Add(list.begin(), list.end());
  return AddConstant(std::move(tensor));
}

std::string NodeEditor::Scalar(DType dtype, double number) {
  onnx_file::Tensor tensor;
  tensor.set_dtype(OnnxNumberOf(DType::kFloat64));
  tensor.add_doubles(number);
  return Cast(AddConstant(std::move(tensor)), dtype);
}

std::string NodeEditor::Cast(const std::string& value, DType dtype) {
  onnx_file::Node node = MakeNode("Cast", {value});
  SetInteger(node, "to", OnnxNumberOf(dtype));
  return Add(std::move(node));
}

Extent NodeEditor::SizeOf(const std::string& value, int64_t axis) {
  const Shape shape = FactsOf(value).shape.value_or(Shape());
  const int64_t place = axis < 0 ? axis + std::ssize(shape) : axis;
  // After a change of shape, only the sizes of the inputs and the weights can be trusted.
  const bool trusted = !state_.shapes_changed || FactsOf(value).maker == nullptr;
  if (trusted && place >= 0 && place < std::ssize(shape) && shape[place] != kUnknownSize) {
    return {shape[place]};
  }
  return ElementOf(Op("Shape", {value}), axis);
}

Extent NodeEditor::ElementOf(const std::string& list, int64_t index) {
  return {.name = Op("Gather", {list, Constant({index})})};
}

std::string NodeEditor::NameOf(const Extent& extent) {
  return extent.known.has_value() ? Constant({*extent.known}) : extent.name;
}

Extent NodeEditor::Compute(std::string_view op, const Extent& a, const Extent& b) {
  // Anything larger could overflow here, and is left to the run.
  const auto is_small = [](const Extent& it) {
    return it.known.has_value() && *it.known > -INT32_MAX && *it.known < INT32_MAX;
  };
  if (!is_small(a) || !is_small(b)) return {.name = Op(op, {NameOf(a), NameOf(b)})};
  const int64_t x = a.known.value_or(0);
  const int64_t y = b.known.value_or(1);
  return {op == "Add" ? x + y : op == "Sub" ? x - y : op == "Mul" ? x * y : x / y};
}

// Max takes integers only from opset 12 on.
Extent NodeEditor::AtLeastZero(const Extent& a) {
  if (a.known.has_value()) return {std::max<int64_t>(*a.known, 0)};
  return Compute("Div", Compute("Add", a, {.name = Op("Abs", {a.name})}), {2});
}

std::string NodeEditor::Join(const std::vector<Extent>& extents) {
  onnx_file::Node node = MakeNode("Concat", {});
  for (const Extent& extent : extents) node.add_inputs(NameOf(extent));
  SetInteger(node, "axis", 0);
  return Add(std::move(node));
}

absl::Status NodeEditor::Refusal(std::string_view cause) const {
  const std::string& name = node_.name().empty() ? node_.outputs(0) : node_.name();
  return absl::InvalidArgumentError(
      absl::StrCat("in its node ", Quote(name), " (", node_.op(), "), ", cause));
}

// ONNX has no op that asserts, but an index out of range fails, also if nothing reads the result.
absl::Status NodeEditor::RefuseIfPositive(const Extent& excess, std::string_view cause) {
  if (excess.known.has_value()) return *excess.known > 0 ? Refusal(cause) : absl::OkStatus();
  const std::string check = Op("Gather", {Constant({0}), AtLeastZero(excess).name});
  written_.back().set_name(absl::StrCat(check, kRefusalMark, Refusal(cause).message()));
  return absl::OkStatus();
}

}  // namespace gpuyard::server
