#include <cmath>
#include <numbers>

#include "server/graph/call.h"
#include "server/graph/formulas.h"
#include "server/graph/op_families.h"
#include "server/graph/products.h"

namespace gpuyard::server {
namespace {

using Lowered = absl::StatusOr<Value>;

template <ElementOp kOp>
Lowered Unary(Call& call) {
  return Apply(kOp, call[0]);
}

// Between each two inputs, from the left.
template <ElementOp kOp>
Lowered Between(Call& call) {
  Value result = call[0];
  for (const Value next : call.inputs().subspan(1)) result = Apply(kOp, result, next);
  return result;
}

template <ElementOp kOp>
Lowered Swapped(Call& call) {
  return Apply(kOp, call[1], call[0]);
}

// Half types round once, at the end.
template <Value (*kFormula)(Value, const Call&)>
Lowered Formula(Call& call) {
  return Cast(kFormula(Widen(call[0]), call), call[0].dtype());
}

Lowered Add(Call& call) {
  for (const int side : {0, 1}) {
    if (call.store().OnlyReadBy(call[side].id(), call.store().node())) {
      if (const Value biased = WithBias(call[side], call[1 - side]); biased.present())
        return biased;
    }
  }
  return call[0] + call[1];
}

Value SumIn(DType dtype, const Call& call) {
  Value sum = Cast(call[0], dtype);
  for (const Value next : call.inputs().subspan(1)) sum = sum + Cast(next, dtype);
  return sum;
}

Lowered SumOfInputs(Call& call) {
  const DType dtype = call[0].dtype();
  return Cast(SumIn(IsHalf(dtype) ? DType::kFloat32 : dtype, call), dtype);
}

// The sum can overflow although the mean does not.
Lowered MeanOfInputs(Call& call) {
  const DType dtype = call[0].dtype();
  const Value sum = SumIn(dtype == DType::kFloat16 ? DType::kFloat32 : DType::kFloat64, call);
  return Cast(sum / static_cast<double>(call.inputs().size()), dtype);
}

Lowered Mod(Call& call) {
  const Value divisor = call[1];
  if (call.Flag("fmod")) return Apply(ElementOp::kFMod, call[0], divisor);
  if (!IsFloating(divisor.dtype())) return Apply(ElementOp::kMod, call[0], divisor);
  const Value rest = Apply(ElementOp::kFMod, call[0], divisor);
  return Where(Where(divisor < 0, 0 < rest, rest < 0), rest + divisor, rest);
}

Lowered Pow(Call& call) {
  const Value base = call[0];
  const Value exponent = call[1];
  const std::optional<Number> known = exponent.expression().Scalar();
  if (known.has_value() && exponent.rank() == 0 &&
      Convert(*known, exponent.dtype(), DType::kFloat64).real == 2) {
    return base * base;
  }
  DType common = base.dtype();
  if (exponent.dtype() != common) {
    common = IsFloating(common) || IsFloating(exponent.dtype()) ? DType::kFloat64 : DType::kInt64;
  }
  return Cast(Apply(ElementOp::kPow, Cast(base, common), Cast(exponent, common)), base.dtype());
}

Lowered Clip(Call& call) {
  Value result = call[0];
  if (call[1].present()) result = Max(result, call[1]);
  if (call[2].present()) result = Min(result, call[2]);
  return result;
}

Lowered IsInf(Call& call) {
  const Value x = call[0];
  const bool negative = call.Flag("detect_negative");
  const bool positive = call.Flag("detect_positive");
  if (negative && positive) return Equal(Apply(ElementOp::kAbs, x), INFINITY);
  if (negative || positive) return Equal(x, positive ? INFINITY : -INFINITY);
  return Broadcast(Literal(call.store(), DType::kBool, {}), x.shape());
}

Lowered Sign(Call& call) {
  const Value x = call[0];
  return Where(0 < x, Literal(x, 1), Where(x < 0, Literal(x, -1), x));
}

Value SigmoidOp(Value x, const Call& /*call*/) { return Sigmoid(x); }

Value SoftplusOp(Value x, const Call& /*call*/) { return Softplus(x); }

Value LeakyRelu(Value x, const Call& call) { return Where(x < 0, x * call.Real("alpha"), x); }

Value EluOp(Value x, const Call& call) { return Elu(x, call.Real("alpha")); }

Value Gelu(Value x, const Call& call) {
  const Value step =
      call.Text("approximate") == "none"
          ? Apply(ElementOp::kErf, x * (1 / std::numbers::sqrt2))
          : Apply(ElementOp::kTanh, std::sqrt(2 / std::numbers::pi) * (x + 0.044715 * x * x * x));
  return 0.5 * x * (1 + step);
}

}  // namespace

std::vector<OpDefinition> ElementwiseOps() {
  using enum ElementOp;
  const std::vector one = {Operand("X")};
  const std::vector two = {Operand("A"), Operand("B")};
  const std::vector many = {Operands("data")};
  return {
      Described({"Add", two, kNumbers, Add}, {"`a + b`.", "broadcast"}),
      Described({"Sub", two, kNumbers, Between<kSub>}, {"`a - b`.", "broadcast"}),
      Described({"Mul", two, kNumbers, Between<kMul>}, {"`a * b`.", "broadcast"}),
      Described({"Div", two, kNumbers, Between<kDiv>},
                {"`a / b`. For integers it rounds toward zero.", "broadcast"}),
      Described({"Less", two, kNumbers, Between<kLess>}, {"`a < b`.", "broadcast", {"bool"}}),
      Described({"LessOrEqual", two, kNumbers, Between<kLessEqual>},
                {"`a <= b`.", "broadcast", {"bool"}}),
      Described({"Greater", two, kNumbers, Swapped<kLess>}, {"`a > b`.", "broadcast", {"bool"}}),
      Described({"GreaterOrEqual", two, kNumbers, Swapped<kLessEqual>},
                {"`a >= b`.", "broadcast", {"bool"}}),
      Described({"Equal", two, kAnyDType, Between<kEqual>}, {"`a == b`.", "broadcast", {"bool"}}),
      Described({"Mod", two, kNumbers, Mod, {FlagAttribute("fmod")}},
                {"The remainder, with the sign of `b`. With `fmod` it has that of `a`, as in C.",
                 "broadcast"}),
      Described(
          {"Pow", {Operand("X"), Operand("Y", &kNumbers)}, kNumbers, Pow},
          {"`base` to a power, in its own dtype. The exponent may have another.", "broadcast"}),
      Described({"Sum", many, kNumbers, SumOfInputs},
                {"The sum of several tensors, element by element.", "broadcast"}),
      Described({"Min", many, kNumbers, Between<kMin>},
                {"The least of several tensors, element by element.", "broadcast"}),
      Described({"Max", many, kNumbers, Between<kMax>},
                {"The greatest of several tensors, element by element.", "broadcast"}),
      Described({"Mean", many, kFloats, MeanOfInputs},
                {"The mean of several tensors, element by element.", "broadcast"}),
      Described({"Clip",
                 {Operand("input"), Optional(Operand("min")), Optional(Operand("max"))},
                 kNumbers,
                 Clip},
                {"`x`, held between two scalars.", "clip"}),
      Described({"Neg", one, kNumbers, Unary<kNeg>}, {"`-x`.", "same"}),
      Described({"Abs", one, kNumbers, Unary<kAbs>}, {"The absolute value.", "same"}),
      Described({"Sign", one, kNumbers, Sign}, {"-1, 0 or 1.", "same"}),
      Described({"Relu", one, kNumbers, [](Call& call) -> Lowered { return Max(call[0], 0); }},
                {"`max(x, 0)`.", "same"}),
      Described({"Sqrt", one, kFloats, Unary<kSqrt>}, {"The square root.", "same"}),
      Described({"Reciprocal", one, kFloats, [](Call& call) -> Lowered { return 1 / call[0]; }},
                {"`1 / x`.", "same"}),
      Described({"Exp", one, kFloats, Unary<kExp>}, {"e to the power `x`.", "same"}),
      Described({"Log", one, kFloats, Unary<kLog>}, {"The natural logarithm.", "same"}),
      Described({"Sin", one, kFloats, Unary<kSin>}, {"The sine.", "same"}),
      Described({"Cos", one, kFloats, Unary<kCos>}, {"The cosine.", "same"}),
      Described({"Tanh", one, kFloats, Unary<kTanh>}, {"The hyperbolic tangent.", "same"}),
      Described({"Erf", one, kFloats, Unary<kErf>}, {"The error function.", "same"}),
      Described({"Floor", one, kFloats, Unary<kFloor>}, {"Rounds down.", "same"}),
      Described({"Ceil", one, kFloats, Unary<kCeil>}, {"Rounds up.", "same"}),
      Described({"Round", one, kFloats, Unary<kRound>},
                {"Rounds halves to the even neighbour.", "same"}),
      Described({"Sigmoid", one, kFloats, Formula<SigmoidOp>}, {"`1 / (1 + exp(-x))`.", "same"}),
      Described({"Softplus", one, kFloats, Formula<SoftplusOp>}, {"`log(1 + exp(x))`.", "same"}),
      Described({"IsNaN", one, kFloats,
                 [](Call& call) -> Lowered { return Not(Equal(call[0], call[0])); }},
                {"Whether each element is NaN.", "same", {"bool"}, "is_nan"}),
      Described({"IsInf",
                 one,
                 kFloats,
                 IsInf,
                 {FlagAttribute("detect_negative", true), FlagAttribute("detect_positive", true)}},
                {"Whether each element is infinite.", "same", {"bool"}}),
      Described({"LeakyRelu", one, kFloats, Formula<LeakyRelu>, {NumberAttribute("alpha", 0.01)}},
                {"`x` where it is positive, and `alpha * x` elsewhere.", "same"}),
      Described({"Elu", one, kFloats, Formula<EluOp>, {NumberAttribute("alpha", 1)}},
                {"`x` where it is positive, and `alpha * (exp(x) - 1)` elsewhere.", "same"}),
      Described(
          {"Gelu", one, kFloats, Formula<Gelu>, {ChoiceAttribute("approximate", {"none", "tanh"})}},
          {"`x` times the normal distribution function of `x`.", "same"}),
      Described({"And", two, kBools, Between<kMin>}, {"Whether both are true.", "broadcast"}),
      Described({"Or", two, kBools, Between<kMax>}, {"Whether either is true.", "broadcast"}),
      Described(
          {"Xor", two, kBools, [](Call& call) -> Lowered { return Not(Equal(call[0], call[1])); }},
          {"Whether just one is true.", "broadcast"}),
      Described({"Not", one, kBools, [](Call& call) -> Lowered { return Not(call[0]); }},
                {"Whether `x` is false.", "same"}),
      Described({"Where",
                 {Operand("condition", &kBools), Operand("X"), Operand("Y")},
                 kAnyDType,
                 [](Call& call) -> Lowered { return Where(call[0], call[1], call[2]); }},
                {"`a` where `condition` holds, and `b` elsewhere. Both are computed throughout.",
                 "broadcast"}),
      // ONNX's `saturate` concerns only 8-bit floats.
      Described({"Cast",
                 {Operand("input")},
                 kAnyDType,
                 [](Call& call) -> Lowered { return Cast(call[0], call.Type("to")); },
                 {Required(DTypeAttribute("to")), IntegerAttribute("saturate")}},
                {"`x` in another dtype.", "same", {"to"}}),
      Described({"CastLike",
                 {Operand("input"), TypeOnly("target_type")},
                 kAnyDType,
                 [](Call& call) -> Lowered { return Cast(call[0], call[1].dtype()); },
                 {IntegerAttribute("saturate")}},
                {"`x` in the dtype of `like`.", "same", {"target_type"}}),
  };
}

}  // namespace gpuyard::server
