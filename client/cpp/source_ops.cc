// The ops that bring tensors into a graph.

#include <absl/numeric/int128.h>
#include <absl/strings/str_cat.h>

#include <algorithm>
#include <cmath>

#include "client/cpp/op_call.h"
#include "common/status_macros.h"
#include "gpuyard/errors.h"
#include "gpuyard/ops.h"

namespace gpuyard {
namespace {

using namespace internal;

absl::Status SetShapeAndDType(NodeState& node, const IntegerList& shape, DType dtype) {
  const KnownList known(Required(shape));
  node.dtype = dtype;
  node.attributes.emplace_back("dtype", DTypeAttribute(dtype));
  node.shape = known.sizes;
  return CheckSizes(known);
}

Node Random(std::string_view op, const IntegerList& shape, DType dtype, std::optional<int64_t> seed,
            Attributes attributes, std::string name, const std::source_location& where) {
  if (seed) attributes.emplace_back("seed", *seed);
  return MakeNode({op,
                   Takes::kAny,
                   {{"shape", Required(shape)}},
                   std::move(name),
                   where,
                   std::move(attributes)},
                  [&](NodeState& node) {
                    RETURN_IF_ERROR(CheckDType("its dtype", dtype, Takes::kFloats));
                    return SetShapeAndDType(node, shape, dtype);
                  });
}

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
  return MakeNode(
      {"ConstantOfShape", Takes::kAny, {{"shape", Required(shape)}}, std::move(name), value.where},
      [&](NodeState& node) -> absl::Status {
        ASSIGN_OR_RETURN(Attribute filler, NumberAs(value, dtype));
        node.attributes.emplace_back("value", std::move(filler));
        return SetShapeAndDType(node, shape, dtype);
      });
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

Node EyeLike(const Operand& x, const EyeLikeOptions& options, std::string name) {
  return MakeNode({"EyeLike", Takes::kAny, {x}, std::move(name), x.where}, [&](NodeState& node) {
    node.dtype = options.dtype.value_or(node.dtype);
    node.attributes = {{"dtype", DTypeAttribute(node.dtype)}, {"k", options.k}};
    node.shape = InputShape(node, 0).value_or(Shape(2, kUnknownSize));
    if (node.shape->size() == 2) return absl::OkStatus();
    return InvalidArgument("SHAPE_MISMATCH",
                           absl::StrCat("it takes a matrix, not ", ShapeText(*node.shape)));
  });
}

Node RandomUniform(const IntegerList& shape, const RandomUniformOptions& options, std::string name,
                   std::source_location where) {
  return Random("RandomUniform", shape, options.dtype, options.seed,
                {{"low", options.low}, {"high", options.high}}, std::move(name), where);
}

Node RandomNormal(const IntegerList& shape, const RandomNormalOptions& options, std::string name,
                  std::source_location where) {
  return Random("RandomNormal", shape, options.dtype, options.seed,
                {{"mean", options.mean}, {"scale", options.scale}}, std::move(name), where);
}

}  // namespace gpuyard
