// The less common mathematical functions, and the ops on bits. The formulas avoid overflow and
// cancellation, so each is accurate over its whole domain.

#include <array>
#include <cmath>
#include <numbers>

#include "common/status_macros.h"
#include "server/graph/formulas.h"
#include "server/graph/op_families.h"

namespace gpuyard::server {
namespace {

// From here on, x * x + 1 is x * x even in float64.
constexpr double kDwarfsOne = 0x1p28;

Value SizeOf(Value x) { return Apply(ElementOp::kAbs, x); }
Value LogOf(Value x) { return Apply(ElementOp::kLog, x); }
Value LogOfOnePlus(Value x) { return Apply(ElementOp::kLog1p, x); }
Value ExpLessOne(Value x) { return Apply(ElementOp::kExpm1, x); }

// An odd function of x, from its value at |x|. A zero keeps its sign.
Value WithSignOf(Value x, Value size) { return Where(x < 0, -size, Where(Equal(x, 0), x, size)); }

Value Tangent(Value x) { return Apply(ElementOp::kSin, x) / Apply(ElementOp::kCos, x); }
Value ArcTangent(Value x) { return Apply(ElementOp::kAtan, x); }
Value ArcSine(Value x) { return ArcTangent(x / Sqrt((1 - x) * (1 + x))); }
Value ArcCosine(Value x) { return 2 * ArcTangent(Sqrt((1 - x) / (1 + x))); }

// e^x / 2, which may be finite although e^x is not.
Value HalfExp(Value x) {
  const Value root = Exp(0.5 * x);
  return 0.5 * root * root;
}

Value HyperbolicSine(Value x) {
  const Value size = SizeOf(x);
  const Value grown = Apply(ElementOp::kExpm1, size);
  return WithSignOf(x, Where(size < 80, 0.5 * (grown + grown / (grown + 1)), HalfExp(size)));
}

Value HyperbolicCosine(Value x) {
  const Value size = SizeOf(x);
  const Value grown = Exp(size);
  return Where(size < 80, 0.5 * grown + 0.5 / grown, HalfExp(size));
}

// log(1 + t), or for a large x the log(2 x) to which that tends.
Value AreaFunction(Value x, Value t) {
  const Value large = kDwarfsOne < x;
  return LogOfOnePlus(Where(large, x - 1, t)) + Cast(large, x.dtype()) * std::numbers::ln2;
}

Value AreaSine(Value x) {
  const Value size = SizeOf(x);
  const Value square = x * x;
  return WithSignOf(x, AreaFunction(size, size + square / (1 + Sqrt(1 + square))));
}

Value AreaCosine(Value x) {
  const Value excess = x - 1;
  return AreaFunction(x, excess + Sqrt(excess) * Sqrt(x + 1));
}

Value AreaTangent(Value x) {
  const Value size = SizeOf(x);
  return Where(1 < size, Literal(x, NAN), WithSignOf(x, 0.5 * LogOfOnePlus(2 * size / (1 - size))));
}

// Half types round once, at the end.
template <Value (*kFormula)(Value)>
absl::StatusOr<Value> RoundedOnce(Call& call) {
  return Cast(kFormula(Widen(call[0])), call[0].dtype());
}

// True for -0 too.
Value HasMinusSign(Value x) { return Max(x < 0, 1 / x < 0); }

absl::StatusOr<Value> Atan2(Call& call) {
  const Value rise = Widen(call[0]);
  const Value run = Widen(call[1]);
  // Two zeros or two infinities have no quotient.
  const Value slope = Where(Equal(SizeOf(rise), SizeOf(run)),
                            Cast(Not(Equal(rise, 0)), rise.dtype()), SizeOf(rise / run));
  const Value acute = ArcTangent(slope);
  const Value angle = Where(HasMinusSign(run), std::numbers::pi - acute, acute);
  return Cast(Where(HasMinusSign(rise), -angle, angle), call[0].dtype());
}

// In a floating dtype that is at least float32.
Value AsReal(Value x) { return IsFloating(x.dtype()) ? Widen(x) : Cast(x, DType::kFloat64); }

absl::StatusOr<Value> Celu(Call& call) {
  const double alpha = call.Real("alpha");
  if (alpha == 0) return Invalid("alpha must not be 0");
  const Value x = Widen(call[0]);
  return Cast(Where(x < 0, alpha * Apply(ElementOp::kExpm1, x / alpha), x), call[0].dtype());
}

absl::StatusOr<Value> Shrink(Call& call) {
  const Value x = AsReal(call[0]);
  const double limit = call.Real("lambd");
  const double bias = call.Real("bias");
  // Float64 would round a large integer, so a whole bias is applied in the integer's own dtype.
  const Value y = !IsFloating(call[0].dtype()) && bias == std::floor(bias) ? call[0] : x;
  return Cast(Where(x < -limit, y + bias, Where(limit < x, y - bias, Literal(y, 0))),
              call[0].dtype());
}

absl::StatusOr<Value> ReduceLogSumExp(Call& call) {
  ASSIGN_OR_RETURN(const Integers axes, AxesToReduce(call));
  ASSIGN_OR_RETURN(Shape shape, ReduceShape(call[0].shape(), axes, call.Flag("keepdims")));
  const Value x = AsReal(call[0]);
  const Value greatest = Reduce(Reduction::Op::kMax, x, axes);
  const Value shift = Where(SizeOf(greatest) < INFINITY, greatest, Literal(x, 0));
  const Value result = LogOf(Reduce(Reduction::Op::kSum, Exp(x - shift), axes)) + shift;
  return Reshape(Cast(result, call[0].dtype()), std::move(shape));
}

template <ElementOp kOp>
absl::StatusOr<Value> OnBits(Call& call) {
  return Apply(kOp, call[0], call[1]);
}

absl::StatusOr<Value> BitwiseNot(Call& call) {
  return Apply(ElementOp::kBitXor, call[0], Literal(call[0], -1));
}

absl::StatusOr<Value> BitShift(Call& call) {
  const bool left = call.Text("direction") == "LEFT";
  return Apply(left ? ElementOp::kShiftLeft : ElementOp::kShiftRight, call[0], call[1]);
}

absl::StatusOr<Value> BitCast(Call& call) {
  const Value x = call[0];
  const DType to = call.Type("to");
  if (DTypeSize(to) != DTypeSize(x.dtype())) {
    return InvalidArgument("DTYPE_MISMATCH",
                           absl::StrCat(DTypeName(x.dtype()), " and ", DTypeName(to),
                                        " differ in size; to convert values, use Cast"));
  }
  if (to == x.dtype() || (!IsFloating(to) && !IsFloating(x.dtype()))) return Cast(x, to);
  // A gather copies bytes whatever their dtype. This one has a single row.
  return Make(call.store(), GatherKernel{DType::kInt64, 1, 1, 1, ByteSize(x.expression().type)},
              {to, x.shape()}, std::array{x, Integer(call.store(), 0)});
}

template <Value (*kFormula)(Value)>
OpDefinition FunctionRow(std::string_view name, std::string_view summary) {
  return {name, {Operand("X")}, kFloats, RoundedOnce<kFormula>, {}, {}, {summary, "same"}};
}

template <ElementOp kOp>
OpDefinition BitwiseRow(std::string_view name, std::string_view summary) {
  return {name, {Operand("A"), Operand("B")}, kIntegers, OnBits<kOp>, {},
          {},   {summary, "broadcast"}};
}

}  // namespace

std::vector<OpDefinition> MathOps() {
  const std::vector one = {Operand("X")};
  AttributeSpec direction = Required(ChoiceAttribute("direction", {"LEFT", "RIGHT"}));
  direction.fallback = {};
  return {
      FunctionRow<Tangent>("Tan", "The tangent of each element."),
      FunctionRow<ArcSine>("Asin", "The inverse sine of each element."),
      FunctionRow<ArcCosine>("Acos", "The inverse cosine of each element."),
      FunctionRow<ArcTangent>("Atan", "The inverse tangent of each element."),
      FunctionRow<HyperbolicSine>("Sinh", "The hyperbolic sine of each element."),
      FunctionRow<HyperbolicCosine>("Cosh", "The hyperbolic cosine of each element."),
      FunctionRow<AreaSine>("Asinh", "The inverse hyperbolic sine of each element."),
      FunctionRow<AreaCosine>("Acosh", "The inverse hyperbolic cosine of each element."),
      FunctionRow<AreaTangent>("Atanh", "The inverse hyperbolic tangent of each element."),
      FunctionRow<LogOfOnePlus>("Log1p", "`log(1 + x)`, which stays accurate near 0."),
      FunctionRow<ExpLessOne>("Expm1", "`exp(x) - 1`, which stays accurate near 0."),
      {"Atan2",
       {Operand("X"), Operand("Y")},
       kFloats,
       Atan2,
       {},
       {},
       {"The angle whose tangent is `x / y`, in the quadrant that their signs give.", "broadcast"}},
      {"Celu",
       one,
       kFloats,
       Celu,
       {NumberAttribute("alpha", 1)},
       {},
       {"`x` where it is positive, and `alpha * (exp(x / alpha) - 1)` elsewhere.", "same"}},
      {"Shrink",
       one,
       kNumbers,
       Shrink,
       {NumberAttribute("bias", 0), NumberAttribute("lambd", 0.5)},
       {},
       {"0 where `x` is within `lambd` of 0. Elsewhere it moves `x` towards 0 by `bias`.", "same"}},
      {"ReduceLogSumExp",
       {Operand("data"), Optional(Setting("axes"))},
       kNumbers,
       ReduceLogSumExp,
       {FlagAttribute("keepdims", true), FlagAttribute("noop_with_empty_axes")},
       {},
       {"The logarithm of the sum of `exp(x)` over `axes`, with no overflow on the way.",
        "reduce"}},
      BitwiseRow<ElementOp::kBitAnd>("BitwiseAnd", "The bits that are set in both integers."),
      BitwiseRow<ElementOp::kBitOr>("BitwiseOr", "The bits that are set in either integer."),
      BitwiseRow<ElementOp::kBitXor>("BitwiseXor",
                                     "The bits that are set in just one of two integers."),
      {"BitwiseNot", one, kIntegers, BitwiseNot, {}, {}, {"Flips every bit.", "same"}},
      {"BitShift",
       {Operand("X"), Operand("Y")},
       kIntegers,
       BitShift,
       {direction},
       {},
       {"Shifts `x` by `y` bits, as NumPy does. A shift to the right keeps the sign.",
        "broadcast"}},
      {"BitCast",
       {Operand("input")},
       kAnyDType,
       BitCast,
       {Required(DTypeAttribute("to"))},
       {},
       {"The same bits, read as another dtype of the same size.", "same", {"to"}}},
  };
}

}  // namespace gpuyard::server
