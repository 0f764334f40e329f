// The ops that only a model's nodes may use. half_precision.h widens their half inputs.

#include "common/status_macros.h"
#include "server/graph/call.h"
#include "server/graph/formulas.h"
#include "server/graph/op_families.h"

namespace gpuyard::server {
namespace {

template <Value (*kFormula)(Value, const Call&)>
absl::StatusOr<Value> OfFirstInput(Call& call) {
  return kFormula(call[0], call);
}

Value UnitClip(Value x) { return Min(Max(x, 0), 1); }

Value HardSigmoid(Value x, const Call& call) {
  return UnitClip(x * call.Real("alpha") + call.Real("beta"));
}

Value HardSwish(Value x, const Call& /*call*/) { return x * UnitClip(x * (1.0 / 6) + 0.5); }

Value Mish(Value x, const Call& /*call*/) { return x * Apply(ElementOp::kTanh, Softplus(x)); }

Value Softsign(Value x, const Call& /*call*/) { return x / (Apply(ElementOp::kAbs, x) + 1); }

Value Swish(Value x, const Call& call) { return x * Sigmoid(x * call.Real("alpha")); }

Value Selu(Value x, const Call& call) { return Elu(x, call.Real("alpha")) * call.Real("gamma"); }

Value ThresholdedRelu(Value x, const Call& call) {
  return Where(call.Real("alpha") < x, x, Literal(x, 0));
}

Value Tan(Value x, const Call& /*call*/) {
  return Apply(ElementOp::kSin, x) / Apply(ElementOp::kCos, x);
}

Value PRelu(Value x, const Call& call) { return Where(x < 0, x * call[1], x); }

Value Size(Value x, const Call& call) { return Literal(call.store(), DType::kInt64, {x.count()}); }

Value SumOver(Value x, const Integers& axes) { return Reduce(Reduction::Op::kSum, x, axes); }

Value NormL1(Value x, const Integers& axes) { return SumOver(Apply(ElementOp::kAbs, x), axes); }

Value SumOfSquares(Value x, const Integers& axes) { return SumOver(x * x, axes); }

// The sums in these two can leave the dtype's range although the results do not.
Value NormL2(Value x, const Integers& axes) {
  return Cast(Sqrt(SumOfSquares(Cast(x, DType::kFloat64), axes)), x.dtype());
}

Value LogOfSum(Value x, const Integers& axes) {
  return Cast(Apply(ElementOp::kLog, SumOver(Cast(x, DType::kFloat64), axes)), x.dtype());
}

template <Value (*kFormula)(Value, const Integers&)>
absl::StatusOr<Value> OverAxes(Call& call) {
  ASSIGN_OR_RETURN(const Integers axes, AxesToReduce(call));
  ASSIGN_OR_RETURN(Shape shape, ReduceShape(call[0].shape(), axes, call.Flag("keepdims")));
  return Reshape(kFormula(call[0], axes), std::move(shape));
}

}  // namespace

std::vector<OpDefinition> ModelOnlyOps() {
  const std::vector one = {Operand("X")};
  const std::vector data_and_axes = {Operand("data"), Optional(Setting("axes"))};
  const std::vector of_reduce = {IntegerAttribute("keepdims", 1),
                                 IntegerAttribute("noop_with_empty_axes", 0)};
  return {
      {"HardSigmoid",
       one,
       kFloats,
       OfFirstInput<HardSigmoid>,
       {NumberAttribute("alpha", 0.2), NumberAttribute("beta", 0.5)}},
      {"HardSwish", one, kFloats, OfFirstInput<HardSwish>},
      {"Mish", one, kFloats, OfFirstInput<Mish>},
      {"Softsign", one, kFloats, OfFirstInput<Softsign>},
      {"Swish", one, kFloats, OfFirstInput<Swish>, {NumberAttribute("alpha", 1)}},
      {"Selu",
       one,
       kFloats,
       OfFirstInput<Selu>,
       {NumberAttribute("alpha", 1.67326319217681884765625),
        NumberAttribute("gamma", 1.05070102214813232421875)}},
      {"ThresholdedRelu",
       one,
       kFloats,
       OfFirstInput<ThresholdedRelu>,
       {NumberAttribute("alpha", 1)}},
      {"Tan", one, kFloats, OfFirstInput<Tan>},
      {"PRelu", {Operand("X"), Operand("slope")}, kNumbers, OfFirstInput<PRelu>},
      {"Size", {TypeOnly("data")}, kAnyDType, OfFirstInput<Size>},
      {"ReduceL1", data_and_axes, kNumbers, OverAxes<NormL1>, of_reduce},
      {"ReduceL2", data_and_axes, kNumbers, OverAxes<NormL2>, of_reduce},
      {"ReduceSumSquare", data_and_axes, kNumbers, OverAxes<SumOfSquares>, of_reduce},
      {"ReduceLogSum", data_and_axes, kNumbers, OverAxes<LogOfSum>, of_reduce},
  };
}

}  // namespace gpuyard::server
