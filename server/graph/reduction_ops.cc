#include <numeric>

#include "common/status_macros.h"
#include "server/graph/call.h"
#include "server/graph/formulas.h"
#include "server/graph/op_families.h"

namespace gpuyard::server {
namespace {

using enum Reduction::Op;

Integers AxesFrom(int64_t first, int64_t rank) {
  Integers axes(rank - first);
  std::iota(axes.begin(), axes.end(), first);
  return axes;
}

// The mean of integers truncates, as their quotient does.
Value IntegerMean(Value x, const Integers& axes) {
  const DType wide = x.dtype() == DType::kUInt64 ? x.dtype() : DType::kInt64;
  const Value sum = Reduce(kSum, Cast(x, wide), axes);
  int64_t length = 1;
  for (const int64_t axis : axes) length *= x.shape()[axis];
  return Cast(sum / Literal(x.store(), wide, {std::max<int64_t>(length, 1)}), x.dtype());
}

template <Reduction::Op kOp>
absl::StatusOr<Value> ReduceAxes(Call& call) {
  const Value x = call[0];
  ASSIGN_OR_RETURN(const Integers axes, AxesToReduce(call));
  ASSIGN_OR_RETURN(Shape shape, ReduceShape(x.shape(), axes, call.Flag("keepdims")));
  const bool integer_mean = kOp == kMean && !IsFloating(x.dtype());
  return Reshape(integer_mean ? IntegerMean(x, axes) : Reduce(kOp, x, axes), std::move(shape));
}

template <Reduction::Op kOp>
absl::StatusOr<Value> ReduceToIndex(Call& call) {
  const Value x = call[0];
  ASSIGN_OR_RETURN(const int64_t axis, ResolveAxis(call.Integer("axis"), x.rank()));
  if (x.shape()[axis] == 0) {
    return WrongShape("axis ", axis, " of ", ShapeText(x.shape()), " has no element to choose");
  }
  ASSIGN_OR_RETURN(Shape shape, ReduceShape(x.shape(), {axis}, call.Flag("keepdims")));
  return Reshape(Reduce(kOp, x, {axis}, call.Flag("select_last_index")), std::move(shape));
}

template <bool kLogarithm>
absl::StatusOr<Value> Softmax(Call& call) {
  const Value x = call[0];
  ASSIGN_OR_RETURN(const int64_t axis, ResolveAxis(call.Integer("axis"), x.rank()));
  const Value shifted = Widen(x) - Widen(Reduce(kMax, x, {axis}));
  const Value sum = Reduce(kSum, Exp(shifted), {axis});
  return Cast(kLogarithm ? shifted - Apply(ElementOp::kLog, sum) : Exp(shifted) / sum, x.dtype());
}

absl::StatusOr<Value> LayerNormalization(Call& call) {
  const Value x = Widen(call[0]);
  ASSIGN_OR_RETURN(const int64_t axis, ResolveAxis(call.Integer("axis"), x.rank()));
  RETURN_IF_ERROR(CheckBroadcastsTo("Scale", call[1].shape(), x.shape()));
  const Integers axes = AxesFrom(axis, x.rank());
  const Value mean = Reduce(kMean, x, axes);
  // The other way round than below, so that each pass works it out and none stores it.
  const Value deviation = mean - x;
  const Value inverse = 1 / Sqrt(Reduce(kMean, deviation * deviation, axes) + call.Real("epsilon"));
  Value result = (x - mean) * inverse * Widen(call[1]);
  if (call[2].present()) {
    RETURN_IF_ERROR(CheckBroadcastsTo("B", call[2].shape(), x.shape()));
    result = result + Widen(call[2]);
  }
  call.later_outputs = {Cast(mean, DType::kFloat32), Cast(inverse, DType::kFloat32)};
  return Cast(result, call[0].dtype());
}

absl::StatusOr<Value> BatchNormalization(Call& call) {
  if (call.Flag("training_mode")) {
    return Invalid("it does inference only, so training_mode must be 0");
  }
  const Value x = Widen(call[0]);
  const int64_t channels = x.rank() > 1 ? x.shape()[1] : 1;
  Shape per_channel(std::max<int64_t>(x.rank() - 1, 0), 1);
  if (x.rank() > 1) per_channel[0] = channels;
  for (const Value parameter : call.inputs().subspan(1)) {
    if (parameter.shape() == Shape{channels}) continue;
    return WrongShape("for the input ", ShapeText(x.shape()),
                      ", each of the others must have shape [", channels, "], not ",
                      ShapeText(parameter.shape()));
  }
  const auto parameter = [&](size_t i) { return Reshape(Cast(call[i], x.dtype()), per_channel); };
  const Value factor = parameter(1) / Sqrt(parameter(4) + call.Real("epsilon"));
  return Cast((x - parameter(3)) * factor + parameter(2), call[0].dtype());
}

}  // namespace

absl::StatusOr<Integers> AxesToReduce(const Call& call) {
  ASSIGN_OR_RETURN(Integers axes, call.Setting(1));
  if (axes.empty() && !call.Flag("noop_with_empty_axes")) return AxesFrom(0, call[0].rank());
  return ResolveAxes(std::move(axes), call[0].rank());
}

std::vector<OpDefinition> ReductionOps() {
  const std::vector data_and_axes = {Operand("data"), Optional(Setting("axes"))};
  const std::vector of_reduce = {FlagAttribute("keepdims", true),
                                 FlagAttribute("noop_with_empty_axes")};
  const std::vector of_index = {IntegerAttribute("axis", 0), FlagAttribute("keepdims", true),
                                FlagAttribute("select_last_index")};
  const AttributeSpec last_axis = IntegerAttribute("axis", -1);
  const AttributeSpec epsilon = NumberAttribute("epsilon", 1e-5);
  return {
      Described({"ReduceSum", data_and_axes, kNumbers, ReduceAxes<kSum>, of_reduce},
                {"The sum over `axes`, by default all.", "reduce"}),
      Described({"ReduceMean", data_and_axes, kNumbers, ReduceAxes<kMean>, of_reduce},
                {"The mean over `axes`, by default all.", "reduce"}),
      Described({"ReduceProd", data_and_axes, kNumbers, ReduceAxes<kProduct>, of_reduce},
                {"The product over `axes`, by default all.", "reduce"}),
      Described({"ReduceMax", data_and_axes, kAnyDType, ReduceAxes<kMax>, of_reduce},
                {"The greatest element over `axes`, by default all.", "reduce"}),
      Described({"ReduceMin", data_and_axes, kAnyDType, ReduceAxes<kMin>, of_reduce},
                {"The least element over `axes`, by default all.", "reduce"}),
      Described({"ArgMax", {Operand("data")}, kNumbers, ReduceToIndex<kArgMax>, of_index},
                {"Where the greatest element is along `axis`.", "position", {"int64"}}),
      Described({"ArgMin", {Operand("data")}, kNumbers, ReduceToIndex<kArgMin>, of_index},
                {"Where the least element is along `axis`.", "position", {"int64"}}),
      Described({"Softmax", {Operand("input")}, kFloats, Softmax<false>, {last_axis}},
                {"`exp(x)` divided by its sum along `axis`, without overflow.", "same"}),
      Described({"LogSoftmax", {Operand("input")}, kFloats, Softmax<true>, {last_axis}},
                {"The logarithm of `softmax`, without underflow.", "same"}),
      Described({"LayerNormalization",
                 {Operand("X"), Operand("Scale"), Optional(Operand("B"))},
                 kFloats,
                 LayerNormalization,
                 {last_axis, epsilon, IntegerAttribute("stash_type", 1)},
                 {"Y", "Mean", "InvStdDev"}},
                {"Standardises over the axes from `axis` on, and then scales and shifts.",
                 "layer_normalization",
                 {"", "float32", "float32"},
                 "",
                 "statistics"}),
      Described(
          {"BatchNormalization",
           {Operand("X"), Operand("scale", &kFloats), Operand("B", &kFloats),
            Operand("input_mean", &kFloats), Operand("input_var", &kFloats)},
           kFloats,
           BatchNormalization,
           {epsilon, NumberAttribute("momentum"), FlagAttribute("training_mode")}},
          {"For inference. The operands after `x` have a value for each channel, which is axis 1.",
           "batch_normalization"}),
  };
}

}  // namespace gpuyard::server
