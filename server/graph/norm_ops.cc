// Norms, and the ops that normalize by them.

#include <array>

#include "common/status_macros.h"
#include "server/graph/formulas.h"
#include "server/graph/op_families.h"

namespace gpuyard::server {
namespace {

Value SumOver(Value x, const Integers& axes) { return Reduce(Reduction::Op::kSum, x, axes); }

Value MeanOver(Value x, const Integers& axes) { return Reduce(Reduction::Op::kMean, x, axes); }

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
  return Reshape(Cast(kFormula(Widen(call[0]), axes), call[0].dtype()), std::move(shape));
}

absl::Status CheckHasChannels(Value x) {
  if (x.rank() >= 2) return absl::OkStatus();
  return WrongShape("it takes a batch and channels, not ", ShapeText(x.shape()));
}

absl::StatusOr<Value> NormalizeGroups(const Call& call, int64_t groups) {
  const Shape& shape = call[0].shape();
  RETURN_IF_ERROR(CheckShape("the scale", call[1], {shape[1]}));
  RETURN_IF_ERROR(CheckShape("the bias", call[2], {shape[1]}));
  if (call[0].count() == 0) return call[0];
  const int64_t members = shape[1] / groups;
  const Value x =
      Widen(Reshape(call[0], {shape[0], groups, members, call[0].count() / shape[0] / shape[1]}));
  const auto parameter = [&](size_t i) { return Widen(Reshape(call[i], {groups, members, 1})); };
  const Value mean = MeanOver(x, {2, 3});
  // The other way round than below, so that each pass works it out and none stores it.
  const Value deviation = mean - x;
  const Value inverse = 1 / Sqrt(MeanOver(deviation * deviation, {2, 3}) + call.Real("epsilon"));
  return Reshape(Cast((x - mean) * inverse * parameter(1) + parameter(2), call[0].dtype()), shape);
}

absl::StatusOr<Value> InstanceNormalization(Call& call) {
  RETURN_IF_ERROR(CheckHasChannels(call[0]));
  return NormalizeGroups(call, call[0].shape()[1]);
}

absl::StatusOr<Value> GroupNormalization(Call& call) {
  RETURN_IF_ERROR(CheckHasChannels(call[0]));
  const int64_t groups = call.Integer("num_groups");
  if (groups >= 1 && call[0].shape()[1] % groups == 0) return NormalizeGroups(call, groups);
  return WrongShape("num_groups is ", groups, ", which does not divide the ", call[0].shape()[1],
                    " channels");
}

absl::StatusOr<Value> RmsNormalization(Call& call) {
  const Value x = Widen(call[0]);
  ASSIGN_OR_RETURN(const int64_t axis, ResolveAxis(call.Integer("axis"), x.rank()));
  RETURN_IF_ERROR(CheckBroadcastsTo("scale", call[1].shape(), x.shape()));
  const Value inverse =
      1 / Sqrt(MeanOver(x * x, AxesBetween(axis, x.rank())) + call.Real("epsilon"));
  return Cast(x * inverse * Cast(call[1], x.dtype()), call[1].dtype());
}

absl::StatusOr<Value> LpNormalization(Call& call) {
  const Value x = Widen(call[0]);
  ASSIGN_OR_RETURN(const int64_t axis, ResolveAxis(call.Integer("axis"), x.rank()));
  const int64_t p = call.Integer("p");
  if (p != 1 && p != 2) return Invalid("p must be 1 or 2, not ", p);
  const Value norm = p == 1 ? NormL1(x, {axis}) : NormL2(x, {axis});
  return Cast(Where(Equal(norm, 0), Literal(x, 0), x / norm), call[0].dtype());
}

Value Raised(Value x, double exponent) {
  if (exponent == 1) return x;
  if (exponent == 2) return x * x;
  return exponent == 0.5 ? Sqrt(x) : Apply(ElementOp::kPow, x, Literal(x, exponent));
}

absl::StatusOr<Value> LocalResponseNormalization(Call& call) {
  RETURN_IF_ERROR(CheckHasChannels(call[0]));
  const Value x = Widen(call[0]);
  const int64_t size = call.Integer("size");
  if (size < 1) return Invalid("size must be at least 1, not ", size);
  if (x.count() == 0) return call[0];
  const Shape& shape = x.shape();
  const Value squares = Reshape(x * x, {shape[0], 1, shape[1], x.count() / shape[0] / shape[1]});
  ASSIGN_OR_RETURN(const Value mean,
                   call.As("AveragePool", {squares},
                           {{"kernel_shape", IntegersValue(Integers{size, 1})},
                            {"pads", IntegersValue(Integers{(size - 1) / 2, 0, size / 2, 0})},
                            {"count_include_pad", {1.0}}}));
  const Value base = Reshape(mean, shape) * call.Real("alpha") + call.Real("bias");
  return Cast(x / Raised(base, call.Real("beta")), call[0].dtype());
}

// The windows are summed by a convolution with ones.
absl::StatusOr<Value> LpPool(Call& call) {
  const Value x = Widen(call[0]);
  const auto p = static_cast<double>(call.Integer("p"));
  if (p < 1) return Invalid("p must be at least 1, not ", p);
  ASSIGN_OR_RETURN(
      const Sweep sweep,
      PoolSweep(x.shape(), {call.Text("auto_pad"), call.List("kernel_shape"), call.List("strides"),
                            call.List("dilations"), call.List("pads"), call.Flag("ceil_mode")}));
  Shape planes = {x.shape()[0] * x.shape()[1], 1};
  Shape taps = {1, 1};
  Integers pads(2 * sweep.axes.size());
  for (size_t i = 0; i < sweep.axes.size(); ++i) {
    const WindowAxis& axis = sweep.axes[i];
    planes.push_back(axis.input);
    taps.push_back(axis.taps);
    const int64_t reach = (axis.output - 1) * axis.stride + (axis.taps - 1) * axis.dilation + 1;
    pads[i] = axis.pad_begin;
    pads[sweep.axes.size() + i] = std::max<int64_t>(reach - axis.input - axis.pad_begin, 0);
  }
  AttributeMap attributes = call.Given({"strides", "dilations"});
  attributes["pads"] = IntegersValue(pads);
  const Value powers = Reshape(Raised(Apply(ElementOp::kAbs, x), p), planes);
  ASSIGN_OR_RETURN(
      Value sums, call.As("Conv", {powers, Broadcast(Literal(x, 1), taps)}, std::move(attributes)));
  for (size_t i = 0; i < sweep.axes.size(); ++i) {
    sums = Slice(sums, static_cast<int64_t>(2 + i), {.count = sweep.axes[i].output});
  }
  return Cast(Raised(Reshape(sums, sweep.result), 1 / p), call[0].dtype());
}

}  // namespace

std::vector<OpDefinition> NormOps() {
  const std::vector data_and_axes = {Operand("data"), Optional(Setting("axes"))};
  const std::vector of_reduce = {FlagAttribute("keepdims", true),
                                 FlagAttribute("noop_with_empty_axes")};
  const std::vector scaled = {Operand("X"), Operand("scale"), Operand("bias")};
  const AttributeSpec epsilon = NumberAttribute("epsilon", 1e-5);
  const AttributeSpec stash_type = IntegerAttribute("stash_type", 1);
  const AttributeSpec last_axis = IntegerAttribute("axis", -1);
  return {
      Described({"ReduceL1", data_and_axes, kNumbers, OverAxes<NormL1>, of_reduce},
                {"The sum of the absolute values over `axes`.", "reduce"}),
      Described({"ReduceL2", data_and_axes, kNumbers, OverAxes<NormL2>, of_reduce},
                {"The Euclidean norm over `axes`.", "reduce"}),
      Described({"ReduceSumSquare", data_and_axes, kNumbers, OverAxes<SumOfSquares>, of_reduce},
                {"The sum of the squares over `axes`.", "reduce"}),
      Described({"ReduceLogSum", data_and_axes, kNumbers, OverAxes<LogOfSum>, of_reduce},
                {"The logarithm of the sum over `axes`.", "reduce"}),
      Described(
          {"InstanceNormalization", scaled, kFloats, InstanceNormalization, {epsilon}},
          {"Gives each channel of each sample mean 0 and variance 1, then scales it.", "same"}),
      Described({"GroupNormalization",
                 scaled,
                 kFloats,
                 GroupNormalization,
                 {Required(IntegerAttribute("num_groups")), epsilon, stash_type}},
                {"Gives each group of channels mean 0 and variance 1, then scales each channel.",
                 "same"}),
      Described({"RMSNormalization",
                 {Operand("X"), Operand("scale", &kFloats)},
                 kFloats,
                 RmsNormalization,
                 {last_axis, epsilon, stash_type}},
                {"Divides by the root mean square over the axes from `axis` on, then scales.",
                 "same",
                 {"scale"},
                 "rms_normalization"}),
      Described({"LpNormalization",
                 {Operand("X")},
                 kFloats,
                 LpNormalization,
                 {last_axis, IntegerAttribute("p", 2)}},
                {"Divides by the norm along `axis`. Zeros stay zeros.", "same"}),
      Described(
          {"LRN",
           {Operand("X")},
           kFloats,
           LocalResponseNormalization,
           {Required(IntegerAttribute("size")), NumberAttribute("alpha", 1e-4),
            NumberAttribute("beta", 0.75), NumberAttribute("bias", 1)}},
          {"Local response normalization, over `size` neighbouring channels.", "same", {}, "lrn"}),
      Described({"LpPool",
                 {Operand("X")},
                 kFloats,
                 LpPool,
                 {Required(ListAttribute("kernel_shape")), IntegerAttribute("p", 2),
                  FlagAttribute("ceil_mode"), ListAttribute("strides"), ListAttribute("dilations"),
                  ListAttribute("pads"),
                  ChoiceAttribute("auto_pad", {"NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER"})}},
                {"Each window's `p`-norm.", "pool"}),
  };
}

}  // namespace gpuyard::server
