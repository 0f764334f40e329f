// The less common activations. Half types round once, at the end.

#include "common/status_macros.h"
#include "server/graph/formulas.h"
#include "server/graph/op_families.h"

namespace gpuyard::server {
namespace {

template <Value (*kFormula)(Value, const Call&)>
absl::StatusOr<Value> Activated(Call& call) {
  return Cast(kFormula(Widen(call[0]), call), call[0].dtype());
}

Value HardSigmoidOp(Value x, const Call& call) {
  return HardSigmoid(x, call.Real("alpha"), call.Real("beta"));
}

Value HardSwish(Value x, const Call& /*call*/) { return x * HardSigmoid(x, 1.0 / 6, 0.5); }

Value Mish(Value x, const Call& /*call*/) { return x * Apply(ElementOp::kTanh, Softplus(x)); }

Value SoftsignOp(Value x, const Call& /*call*/) { return Softsign(x); }

Value Swish(Value x, const Call& call) { return x * Sigmoid(x * call.Real("alpha")); }

Value Selu(Value x, const Call& call) { return Elu(x, call.Real("alpha")) * call.Real("gamma"); }

Value ThresholdedRelu(Value x, const Call& call) {
  return Where(call.Real("alpha") < x, x, Literal(x, 0));
}

absl::StatusOr<Value> PRelu(Call& call) { return Where(call[0] < 0, call[0] * call[1], call[0]); }

}  // namespace

std::vector<OpDefinition> ActivationOps() {
  const std::vector one = {Operand("X")};
  const AttributeSpec alpha = NumberAttribute("alpha", 1);
  return {
      Described({"HardSigmoid",
                 one,
                 kFloats,
                 Activated<HardSigmoidOp>,
                 {NumberAttribute("alpha", 0.2), NumberAttribute("beta", 0.5)}},
                {"`alpha` * x + `beta`, kept between 0 and 1.", "same"}),
      Described({"HardSwish", one, kFloats, Activated<HardSwish>},
                {"x times x / 6 + 0.5, which is kept between 0 and 1.", "same"}),
      Described({"Mish", one, kFloats, Activated<Mish>}, {"x * tanh(softplus(x)).", "same"}),
      Described({"Softsign", one, kFloats, Activated<SoftsignOp>}, {"x / (1 + abs(x)).", "same"}),
      Described({"Swish", one, kFloats, Activated<Swish>, {alpha}},
                {"x * sigmoid(`alpha` * x), which is also called SiLU.", "same"}),
      Described({"Selu",
                 one,
                 kFloats,
                 Activated<Selu>,
                 {NumberAttribute("alpha", 1.67326319217681884765625),
                  NumberAttribute("gamma", 1.05070102214813232421875)}},
                {"`gamma` * elu(x, `alpha`).", "same"}),
      Described({"ThresholdedRelu", one, kFloats, Activated<ThresholdedRelu>, {alpha}},
                {"x where it is greater than `alpha`, and 0 elsewhere.", "same"}),
      Described({"PRelu", {Operand("X"), Operand("slope")}, kNumbers, PRelu},
                {"`slope` * x where x is negative, and x elsewhere.", "broadcast", {}, "prelu"}),
  };
}

}  // namespace gpuyard::server
