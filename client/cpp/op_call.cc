#include "client/cpp/op_call.h"

#include <absl/strings/str_cat.h>
#include <absl/strings/str_join.h>

#include <algorithm>
#include <cmath>

#include "client/cpp/access.h"
#include "client/cpp/elements.h"
#include "client/cpp/messages.h"
#include "common/status_macros.h"
#include "common/text.h"
#include "gpuyard/errors.h"

namespace gpuyard::internal {
namespace {

bool IsAmong(DType dtype, Takes takes) {
  return (static_cast<uint32_t>(takes) & BitsOf({dtype})) != 0;
}

std::vector<DType> DTypesOf(Takes takes) {
  std::vector<DType> dtypes;
  for (int number = 0; number <= static_cast<int>(kLastDType); ++number) {
    if (const auto dtype = static_cast<DType>(number); IsAmong(dtype, takes))
      dtypes.push_back(dtype);
  }
  return dtypes;
}

// For a number that no node gives a dtype.
DType DefaultDType(Takes takes) {
  for (const DType dtype : {DType::kFloat32, DType::kUInt8, DType::kInt64}) {
    if (IsAmong(dtype, takes)) return dtype;
  }
  return DTypesOf(takes).front();
}

absl::Status CheckText(std::string_view key, const std::string& text, OpCall::Choices choices) {
  RETURN_IF_ERROR(RequireUtf8(text, key));
  if (choices.size() == 0 || std::ranges::count(choices, text) > 0) return absl::OkStatus();
  return InvalidArgument("INVALID_GRAPH", absl::StrCat(key, " is ", Quote(text), "; use one of ",
                                                       absl::StrJoin(choices, ", ")));
}

bool Holds(DType dtype, int64_t number) {
  if (dtype == DType::kInt32) return std::in_range<int32_t>(number);
  if (dtype == DType::kUInt8) return std::in_range<uint8_t>(number);
  if (dtype == DType::kInt8) return std::in_range<int8_t>(number);
  if (dtype == DType::kInt16) return std::in_range<int16_t>(number);
  if (dtype == DType::kUInt16) return std::in_range<uint16_t>(number);
  if (dtype == DType::kUInt32) return std::in_range<uint32_t>(number);
  if (dtype == DType::kUInt64) return std::in_range<uint64_t>(number);
  return dtype != DType::kBool || number == 0 || number == 1;
}

absl::StatusOr<NodePtr> InputFor(const Operand& operand, DType dtype,
                                 const std::source_location& where) {
  if (const Node* node = std::get_if<Node>(&operand.value)) return Access::State(*node);
  ASSIGN_OR_RETURN(Attribute value, NumberAs(operand, dtype));
  Attributes attributes = {{"dtype", DTypeAttribute(dtype)}, {"value", std::move(value)}};
  return Access::State(MakeNode({"Constant", Takes::kAny, {}, "", where, std::move(attributes)},
                                [dtype](NodeState& node) {
                                  node.dtype = dtype;
                                  node.shape = Shape();
                                  return absl::OkStatus();
                                }));
}

absl::StatusOr<DType> SharedDType(const OpCall& call) {
  std::optional<DType> shared;
  for (const Argument& argument : call.arguments) {
    if (argument.own_dtype || argument.node() == nullptr) continue;
    const DType dtype = argument.node()->dtype();
    if (shared.value_or(dtype) != dtype) {
      return InvalidArgument("DTYPE_MISMATCH",
                             absl::StrCat("operands must have one dtype, but are ",
                                          DTypeName(*shared), " and ", DTypeName(dtype)));
    }
    shared = dtype;
  }
  if (!shared) return DefaultDType(call.takes);
  RETURN_IF_ERROR(CheckDType("its dtype", *shared, call.takes));
  return *shared;
}

absl::Status BindList(const Argument& argument, NodeState& node) {
  if (const Integers* plain = std::get_if<Integers>(&argument.list->value)) {
    node.attributes.emplace_back(argument.role, *plain);
  }
  if (argument.node() == nullptr) return absl::OkStatus();
  const std::optional<Shape>& shape = argument.node()->shape();
  if (!shape || (shape->size() <= 1 && ListLength(*argument.list).value_or(0) <= kMaxListLength))
    return absl::OkStatus();
  return InvalidArgument(
      "SHAPE_MISMATCH",
      absl::StrCat(argument.role, " must be a short vector, not of shape ", ShapeText(*shape)));
}

}  // namespace

Argument::Argument(std::string_view role, const IntegerList& integers)
    : role(role), own_dtype(Takes::kIndices), list(integers) {
  if (const Node* node = std::get_if<Node>(&integers.value)) operand = *node;
}

void OpCall::AddAll(const Operands& operands) {
  if (operands.list.empty())
    mistake.Update(InvalidArgument("INVALID_GRAPH", "give at least one operand"));
  arguments.insert(arguments.end(), operands.list.begin(), operands.list.end());
}

void OpCall::AddLoose(std::string_view role, const Operand& operand) {
  const bool both_typed =
      arguments[0].node() != nullptr && std::holds_alternative<Node>(operand.value);
  if (both_typed) {
    arguments.emplace_back(role, operand, takes);
  } else {
    arguments.emplace_back(operand);
  }
}

void OpCall::AddSetting(std::string_view key, const std::optional<Operand>& setting, Takes dtypes) {
  const bool is_node = setting && std::holds_alternative<Node>(setting->value);
  arguments.emplace_back(key, is_node ? setting : std::nullopt, dtypes);
  if (!setting) return;
  if (const auto* integer = std::get_if<int64_t>(&setting->value)) Set(key, *integer);
  if (const auto* number = std::get_if<double>(&setting->value)) Set(key, *number);
}

void OpCall::AddSetting(std::string_view key, const NumberList& setting, Takes dtypes) {
  const Node* node = std::get_if<Node>(&setting.value);
  arguments.emplace_back(key, node != nullptr ? std::optional<Operand>(*node) : std::nullopt,
                         dtypes);
  if (node == nullptr) Set(key, std::get<std::vector<double>>(setting.value));
}

void OpCall::Set(std::string_view key, const std::string& text, Choices choices) {
  mistake.Update(CheckText(key, text, choices));
  attributes.emplace_back(key, text);
}

void OpCall::Set(std::string_view key, const std::vector<std::string>& texts, Choices choices) {
  for (const std::string& text : texts) mistake.Update(CheckText(key, text, choices));
  if (!texts.empty()) attributes.emplace_back(key, texts);
}

KnownList OpCall::List(std::string_view key) const {
  const auto found = std::ranges::find(arguments, key, &Argument::role);
  return KnownList(found == arguments.end() ? IntegerList() : found->list.value_or(IntegerList()));
}

IntegerList Required(const IntegerList& list) {
  return std::holds_alternative<std::monostate>(list.value) ? IntegerList(Integers()) : list;
}

absl::Status BindArguments(const OpCall& call, NodeState& node) {
  RETURN_IF_ERROR(call.mistake);
  node.attributes = call.attributes;
  for (const Argument& argument : call.arguments) {
    if (argument.node() == nullptr || !Access::State(*argument.node())->holds_strings) continue;
    node.holds_strings = true;
    if (call.op == "Identity") continue;
    return InvalidArgument("DTYPE_MISMATCH",
                           "an operand holds a model's strings, which can only be a job's output");
  }
  ASSIGN_OR_RETURN(node.dtype, SharedDType(call));
  for (const Argument& argument : call.arguments) {
    NodePtr& input = node.inputs.emplace_back();
    if (argument.list) RETURN_IF_ERROR(BindList(argument, node));
    if (!argument.operand) continue;
    const bool like_others =
        !argument.own_dtype ||
        (IsAmong(DType::kFloat32, *argument.own_dtype) && IsAmong(node.dtype, *argument.own_dtype));
    const DType for_number = like_others ? node.dtype : DefaultDType(*argument.own_dtype);
    ASSIGN_OR_RETURN(input, InputFor(*argument.operand, for_number, call.where));
    RETURN_IF_ERROR(
        CheckDType(argument.role, input->dtype, argument.own_dtype.value_or(Takes::kAny)));
  }
  while (!node.inputs.empty() && node.inputs.back() == nullptr) node.inputs.pop_back();
  return absl::OkStatus();
}

absl::Status CheckDType(std::string_view role, DType dtype, Takes takes) {
  if (IsAmong(dtype, takes)) return absl::OkStatus();
  std::string message = absl::StrCat(role, " must be one of ");
  for (const DType taken : DTypesOf(takes)) absl::StrAppend(&message, DTypeName(taken), ", ");
  return InvalidArgument("DTYPE_MISMATCH", absl::StrCat(message, "not ", DTypeName(dtype)));
}

absl::StatusOr<Attribute> NumberAs(const Operand& number, DType dtype) {
  const auto* real = std::get_if<double>(&number.value);
  const auto* integer = std::get_if<int64_t>(&number.value);
  if (real == nullptr && integer == nullptr)
    return InvalidArgument("INVALID_GRAPH", "it takes a number, not a node");
  if (IsAmong(dtype, Takes::kFloats))
    return real != nullptr ? *real : static_cast<double>(*integer);
  if (integer != nullptr || (std::abs(*real) < 0x1p63 && *real == std::trunc(*real))) {
    const int64_t whole = integer != nullptr ? *integer : static_cast<int64_t>(*real);
    if (Holds(dtype, whole))
      return dtype == DType::kBool ? Attribute(whole == 1) : Attribute(whole);
  }
  return InvalidArgument(
      "INVALID_TENSOR", absl::StrCat(DTypeName(dtype), " cannot hold ",
                                     real != nullptr ? absl::StrCat(*real) : absl::StrCat(*integer),
                                     ", and nothing is converted silently"));
}

std::optional<Shape> InputShape(const NodeState& node, size_t index) {
  return index < node.inputs.size() && node.inputs[index] ? node.inputs[index]->shape
                                                          : std::nullopt;
}

std::vector<Shape> KnownInputShapes(const NodeState& node) {
  std::vector<Shape> shapes;
  for (const NodePtr& input : node.inputs) {
    if (input->shape) shapes.push_back(*input->shape);
  }
  return shapes;
}

absl::Status CheckScalar(std::string_view role, const std::optional<Shape>& shape) {
  const auto may_be_one = [](int64_t size) { return size == 1 || size == kUnknownSize; };
  if (!shape || std::ranges::all_of(*shape, may_be_one)) return absl::OkStatus();
  return InvalidArgument("SHAPE_MISMATCH",
                         absl::StrCat(role, " must be a scalar, not of shape ", ShapeText(*shape)));
}

std::optional<size_t> ListLength(const IntegerList& list) {
  if (const Integers* plain = std::get_if<Integers>(&list.value)) return plain->size();
  const Node* node = std::get_if<Node>(&list.value);
  if (node == nullptr || !node->shape() || node->shape()->size() > 1) return std::nullopt;
  // A scalar counts as a list of one.
  const int64_t length = node->shape()->empty() ? 1 : node->shape()->front();
  return length >= 0 ? std::optional(length) : std::nullopt;
}

KnownList::KnownList(const IntegerList& list)
    : given(!std::holds_alternative<std::monostate>(list.value)), length(ListLength(list)) {
  if (!length) return;
  if (const Integers* plain = std::get_if<Integers>(&list.value)) {
    sizes = values = *plain;
    return;
  }
  const NodeState& node = *Access::State(std::get<Node>(list.value));
  sizes = node.measured.value_or(Shape(*length, kUnknownSize));
  for (size_t i = 0; node.value && i < *length; ++i)
    (*sizes)[i] = std::get<int64_t>(ElementAt(*node.value, i));
  if (node.value || std::ranges::count(*sizes, kUnknownSize) == 0) values = sizes;
}

absl::Status CheckSizes(const KnownList& list) {
  return list.values ? ValidateType({DType::kUInt8, *list.values}) : absl::OkStatus();
}

absl::StatusOr<std::optional<Shape>> ReducedShape(const std::optional<Shape>& input,
                                                  const KnownList& axes, bool keep_dims) {
  if (!axes.given && !keep_dims) return Shape();
  if (!input) return input;
  if (!axes.given) return Shape(input->size(), 1);
  if (axes.values) return ReduceShape(*input, *axes.values, keep_dims);
  if (keep_dims) return Shape(input->size(), kUnknownSize);
  if (!axes.length || *axes.length > input->size()) return std::nullopt;
  return Shape(input->size() - *axes.length, kUnknownSize);
}

}  // namespace gpuyard::internal
