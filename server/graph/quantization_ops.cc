// Integers that stand for (integer - zero point) * scale.

#include "common/status_macros.h"
#include "server/graph/formulas.h"
#include "server/graph/model_ops.h"
#include "server/graph/op_families.h"

namespace gpuyard::server {
namespace {

constexpr DTypeSet kBytes{"uint8 or int8", kBitsOf<DType::kUInt8, DType::kInt8>};

// A scale or a zero point is for the whole of `x`, for each index of an axis, or for each block of
// that axis. This makes it broadcast with `x`.
absl::StatusOr<Value> SpreadParameter(Value parameter, Value x, int64_t axis, int64_t block = 0) {
  if (parameter.count() == 1) return Reshape(parameter, {});
  ASSIGN_OR_RETURN(axis, ResolveAxis(axis, x.rank()));
  const int64_t size = x.shape()[axis];
  if (block <= 0) {
    RETURN_IF_ERROR(CheckShape("a scale or zero point for an axis", parameter, {size}));
    return AlongAxis(parameter, axis, x.rank());
  }
  Shape blocks = x.shape();
  blocks[axis] = size == 0 ? 0 : (size - 1) / block + 1;
  RETURN_IF_ERROR(CheckShape("a scale or zero point for blocks", parameter, blocks));
  return Gather(parameter, Positions(x.store(), size) / Integer(x.store(), block), axis);
}

absl::StatusOr<Value> ParameterOf(const Call& call, size_t input) {
  if (!call[input].present()) return Literal(call.store(), DType::kInt32, {});
  return SpreadParameter(call[input], call[0], call.Integer("axis"), call.Integer("block_size"));
}

std::optional<DType> DTypeIn(const Call& call, std::string_view attribute) {
  return call.Has(attribute) ? std::optional(call.Type(attribute)) : std::nullopt;
}

absl::StatusOr<Value> QuantizeLinear(Call& call) {
  const DType dtype =
      call[2].present() ? call[2].dtype() : DTypeIn(call, "output_dtype").value_or(DType::kUInt8);
  if (!kIntegers.Has(dtype) || DTypeSize(dtype) > 2 ||
      DTypeIn(call, "output_dtype").value_or(dtype) != dtype) {
    return InvalidArgument("DTYPE_MISMATCH",
                           "it makes integers of 8 or 16 bits, in the dtype of the zero point");
  }
  const DType precision = DTypeIn(call, "precision").value_or(call[1].dtype());
  if (!IsFloating(precision)) return Invalid("precision must be a floating dtype");
  ASSIGN_OR_RETURN(const Value scale, ParameterOf(call, 1));
  ASSIGN_OR_RETURN(const Value zero_point, ParameterOf(call, 2));
  const Value whole =
      Apply(ElementOp::kRound, Widen(Cast(call[0], precision) / Cast(scale, precision)));
  return RoundAndSaturate(whole + Cast(zero_point, whole.dtype()), dtype);
}

absl::StatusOr<Value> DequantizeLinear(Call& call) {
  const DType dtype = DTypeIn(call, "output_dtype").value_or(call[1].dtype());
  if (!IsFloating(dtype)) return Invalid("output_dtype must be a floating dtype");
  ASSIGN_OR_RETURN(Value scale, ParameterOf(call, 1));
  ASSIGN_OR_RETURN(const Value zero_point, ParameterOf(call, 2));
  scale = Widen(scale);
  return Cast((Cast(call[0], scale.dtype()) - Cast(zero_point, scale.dtype())) * scale, dtype);
}

// In float64, where the libraries' products are fast and sums of products of bytes are exact.
absl::StatusOr<Value> Centred(Value x, Value zero_point, int64_t axis) {
  x = Cast(x, DType::kFloat64);
  if (!zero_point.present()) return x;
  if (zero_point.rank() <= 1) {
    ASSIGN_OR_RETURN(zero_point, SpreadParameter(zero_point, x, axis));
  }
  RETURN_IF_ERROR(CheckBroadcastsTo("a zero point", zero_point.shape(), x.shape()));
  return x - Cast(zero_point, DType::kFloat64);
}

absl::StatusOr<Value> IntegerSums(const Call& call, std::string_view op, int64_t a_axis,
                                  int64_t b_axis) {
  ASSIGN_OR_RETURN(const Value a, Centred(call[0], call[2], a_axis));
  ASSIGN_OR_RETURN(const Value b, Centred(call[1], call[3], b_axis));
  ASSIGN_OR_RETURN(const Value sums, call.As(op, {a, b}, call.given()));
  return Cast(Cast(sums, DType::kInt64), DType::kInt32);
}

absl::StatusOr<Value> MatMulInteger(Call& call) { return IntegerSums(call, "MatMul", -2, -1); }

absl::StatusOr<Value> ConvInteger(Call& call) { return IntegerSums(call, "Conv", 1, 0); }

}  // namespace

std::vector<OpDefinition> QuantizationOps() {
  const std::vector of_linear = {IntegerAttribute("axis", 1), IntegerAttribute("block_size", 0),
                                 DTypeAttribute("output_dtype")};
  std::vector of_quantize = of_linear;
  // ONNX's `saturate` concerns only 8-bit floats.
  of_quantize.insert(of_quantize.end(),
                     {DTypeAttribute("precision"), IntegerAttribute("saturate")});
  return {
      Described(
          {"QuantizeLinear",
           {Operand("x"), Operand("scale", &kFloats), Optional(Operand("zero_point", &kIntegers))},
           kNumbers,
           QuantizeLinear,
           of_quantize},
          {"x / `scale`, rounded to even, plus `zero_point`, and kept within its dtype.",
           "same",
           {"zero_point|output_dtype|uint8"}}),
      Described({"DequantizeLinear",
                 {Operand("x"), Operand("scale", &kFloats), Optional(Operand("zero_point"))},
                 kIntegers,
                 DequantizeLinear,
                 of_linear},
                {"(x - `zero_point`) * `scale`.", "same", {"output_dtype|scale"}}),
  };
}

std::vector<ModelOp> QuantizedProductOps() {
  const std::vector of_conv = (*FindOp("Conv"))->attributes;
  const std::vector integers = {Operand("a"), Operand("b", &kBytes),
                                Optional(Operand("a_zero_point")),
                                Optional(Operand("b_zero_point", &kBytes))};
  return {
      {{"MatMulInteger", integers, kBytes, MatMulInteger}},
      {{"ConvInteger", integers, kBytes, ConvInteger, of_conv}},
  };
}

}  // namespace gpuyard::server
