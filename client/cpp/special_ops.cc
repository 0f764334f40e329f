// The op functions that do more than pass their arguments on.

#include <absl/numeric/int128.h>
#include <absl/strings/str_cat.h>

#include <algorithm>
#include <cmath>

#include "client/cpp/op_rules.h"
#include "common/status_macros.h"
#include "gpuyard/errors.h"
#include "gpuyard/ops.h"

namespace gpuyard {
namespace {

using namespace internal;

// The three are all doubles or all integers.
absl::StatusOr<int64_t> RangeLength(const Attribute& start, const Attribute& limit,
                                    const Attribute& delta) {
  constexpr int64_t kTooLong = int64_t{1} << 62;
  if (const double* step = std::get_if<double>(&delta)) {
    const double length = std::ceil((std::get<double>(limit) - std::get<double>(start)) / *step);
    if (std::isfinite(length)) return static_cast<int64_t>(std::clamp<double>(length, 0, kTooLong));
  } else if (const int64_t stride = std::get<int64_t>(delta); stride != 0) {
    const absl::int128 span = absl::int128(std::get<int64_t>(limit)) - std::get<int64_t>(start);
    const absl::int128 length = (span + stride - (stride > 0 ? 1 : -1)) / stride;
    return static_cast<int64_t>(std::clamp<absl::int128>(length, 0, kTooLong));
  }
  return InvalidArgument("INVALID_GRAPH",
                         "start, limit and delta must be finite, and delta cannot be 0");
}

}  // namespace

Node Input(std::string name, DType dtype, std::optional<Shape> shape, std::source_location where) {
  return MakeNode(
      {"Input", Takes::kAny, {}, std::move(name), where, {{"dtype", DTypeAttribute(dtype)}}},
      [&](NodeState& node) {
        if (node.name.empty())
          return InvalidArgument("INVALID_GRAPH", "give it a name to feed it by");
        if (shape) node.attributes.emplace_back("shape", *shape);
        node.dtype = dtype;
        node.shape = std::move(shape);
        return absl::OkStatus();
      });
}

Node Constant(const Tensor& value, std::string name, std::source_location where) {
  return MakeNode({"Constant", Takes::kAny, {}, std::move(name), where},
                  [&](NodeState& node) -> absl::Status {
                    node.dtype = value.dtype();
                    node.shape = value.shape();
                    ASSIGN_OR_RETURN(node.value, Tensor::Allocate(value.type()));
                    std::ranges::copy(value.bytes(), node.value->mutable_bytes().begin());
                    return absl::OkStatus();
                  });
}

Node ConstantOfShape(const IntegerList& shape, const Operand& value, DType dtype,
                     std::string name) {
  OpCall call{
      "ConstantOfShape", Takes::kAny, {{"shape", Required(shape)}}, std::move(name), value.where};
  call.Set("dtype", dtype);
  absl::StatusOr<Attribute> filler = NumberAs(value, dtype);
  call.mistake.Update(filler.status());
  if (filler.ok()) call.attributes.emplace_back("value", *std::move(filler));
  return Apply(call, rules::SizesRule, {"dtype"});
}

Node Range(const Operand& start, const Operand& limit, const Operand& delta,
           std::optional<DType> dtype, std::string name) {
  bool has_node = false;
  bool has_real = false;
  for (const Operand* bound : {&start, &limit, &delta}) {
    has_node |= std::holds_alternative<Node>(bound->value);
    has_real |= std::holds_alternative<double>(bound->value);
  }
  if (has_node) {
    return MakeNode(
        {"Range", Takes::kNumbers, {start, limit, delta}, std::move(name), start.where},
        [&](NodeState& node) {
          for (const NodePtr& bound : node.inputs)
            RETURN_IF_ERROR(CheckScalar("each of start, limit and delta", bound->shape));
          node.shape = Shape{kUnknownSize};
          if (dtype.value_or(node.dtype) == node.dtype) return absl::OkStatus();
          return InvalidArgument("DTYPE_MISMATCH",
                                 absl::StrCat("its operands are ", DTypeName(node.dtype), ", not ",
                                              DTypeName(*dtype)));
        });
  }
  return MakeNode(
      {"Range", Takes::kAny, {}, std::move(name), start.where},
      [&](NodeState& node) -> absl::Status {
        node.dtype = dtype.value_or(has_real ? DType::kFloat32 : DType::kInt64);
        RETURN_IF_ERROR(CheckDType("its dtype", node.dtype, Takes::kNumbers));
        ASSIGN_OR_RETURN(const Attribute from, NumberAs(start, node.dtype));
        ASSIGN_OR_RETURN(const Attribute to, NumberAs(limit, node.dtype));
        ASSIGN_OR_RETURN(const Attribute step, NumberAs(delta, node.dtype));
        node.attributes = {
            {"start", from}, {"limit", to}, {"delta", step}, {"dtype", DTypeAttribute(node.dtype)}};
        ASSIGN_OR_RETURN(const int64_t length, RangeLength(from, to, step));
        node.shape = Shape{length};
        return absl::OkStatus();
      });
}

Node AddN(const Operands& operands, std::string name, std::source_location where) {
  return Sum(operands, std::move(name), where);
}

Node Einsum(const std::string& equation, const Operands& operands, std::string name,
            std::source_location where) {
  OpCall call{"Einsum", Takes::kNumbers, {}, std::move(name), where};
  call.AddAll(operands);
  call.Set("equation", equation);
  return Apply(call, rules::EinsumRule, {""});
}

std::vector<Node> Split(const Operand& x, const SplitOptions& options, std::string name) {
  OpCall call{"Split", Takes::kAny, {x, {"split", options.split}}, std::move(name), x.where};
  call.Set("axis", options.axis);
  call.Set("num_outputs", options.num_outputs);
  const Node first = Apply(call, rules::SplitRule, {""});
  const int64_t count = std::clamp<int64_t>(
      options.num_outputs.value_or(ListLength(options.split).value_or(1)), 1, kMaxListLength);
  std::vector<Node> parts;
  parts.reserve(count);
  for (int64_t i = 0; i < count; ++i) parts.push_back(first.output(i, x.where));
  return parts;
}

}  // namespace gpuyard
