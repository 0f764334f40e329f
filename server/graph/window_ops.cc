#include <numeric>

#include "common/status_macros.h"
#include "server/graph/call.h"
#include "server/graph/op_families.h"

namespace gpuyard::server {
namespace {

WindowSettings SettingsOf(const Call& call) {
  return {call.Text("auto_pad"), call.List("kernel_shape"),
          call.List("strides"),  call.List("dilations"),
          call.List("pads"),     call.Has("ceil_mode") && call.Flag("ceil_mode")};
}

Window WindowOf(const Sweep& sweep) {
  Window window;
  std::ranges::copy_backward(sweep.axes, window.end());
  return window;
}

absl::StatusOr<Value> Conv(Call& call) {
  const Value x = call[0];
  const Value bias = call[2];
  const int64_t groups = call.Integer("group");
  ASSIGN_OR_RETURN(const Sweep sweep,
                   ConvSweep(x.shape(), call[1].shape(), groups, SettingsOf(call)));
  const int64_t channels = sweep.result[1];
  if (bias.present() && bias.shape() != Shape{channels}) {
    return WrongShape("B must have shape [", channels, "], not ", ShapeText(bias.shape()));
  }
  if (x.count() == 0) {
    Shape per_channel(x.rank() - 1, 1);
    per_channel[0] = channels;
    return Broadcast(bias.present() ? Reshape(bias, per_channel) : Literal(x, 0), sweep.result);
  }
  return Make(call.store(),
              ConvKernel{x.dtype(), x.shape()[0], x.shape()[1], channels, groups, WindowOf(sweep),
                         bias.present()},
              {x.dtype(), sweep.result}, call.inputs().first(bias.present() ? 3 : 2));
}

absl::StatusOr<Value> Pool(const Call& call, PoolKernel::Op op) {
  const Value x = call[0];
  ASSIGN_OR_RETURN(const Sweep sweep, PoolSweep(x.shape(), SettingsOf(call)));
  const bool index = op == PoolKernel::Op::kMaxIndex;
  return Make(call.store(),
              PoolKernel{op, x.dtype(), x.shape()[0] * x.shape()[1], WindowOf(sweep),
                         index && call.Flag("storage_order")},
              {index ? DType::kInt64 : x.dtype(), sweep.result}, {&x, 1});
}

absl::StatusOr<Value> MaxPool(Call& call) {
  ASSIGN_OR_RETURN(call.later_outputs.emplace_back(), Pool(call, PoolKernel::Op::kMaxIndex));
  return Pool(call, PoolKernel::Op::kMax);
}

absl::StatusOr<Value> AveragePool(Call& call) {
  return Pool(call, call.Flag("count_include_pad") ? PoolKernel::Op::kAverageWithPadding
                                                   : PoolKernel::Op::kAverage);
}

// As a reduction, it fuses with the ops before it.
template <Reduction::Op kOp>
absl::StatusOr<Value> GlobalPool(Call& call) {
  if (call[0].rank() < 3) {
    return WrongShape("it takes a batch, channels and more dimensions, not ",
                      ShapeText(call[0].shape()));
  }
  Integers axes(call[0].rank() - 2);
  std::iota(axes.begin(), axes.end(), 2);
  return Reduce(kOp, call[0], axes);
}

std::vector<AttributeSpec> WindowAttributes(std::vector<AttributeSpec> own) {
  own.insert(own.end(),
             {ListAttribute("strides"), ListAttribute("dilations"), ListAttribute("pads"),
              ChoiceAttribute("auto_pad", {"NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER"})});
  return own;
}

}  // namespace

std::vector<OpDefinition> WindowOps() {
  const AttributeSpec kernel_shape = ListAttribute("kernel_shape");
  const AttributeSpec ceil_mode = FlagAttribute("ceil_mode");
  return {
      Described({"Conv",
                 {Operand("X"), Operand("W"), Optional(Operand("B"))},
                 kFloats,
                 Conv,
                 WindowAttributes({IntegerAttribute("group", 1), kernel_shape})},
                {"Convolves with `weights`, which are [output channels, channels / group, ...].",
                 "conv"}),
      Described({"MaxPool",
                 {Operand("X")},
                 kFloatsAndBytes,
                 MaxPool,
                 WindowAttributes(
                     {Required(kernel_shape), ceil_mode, IntegerAttribute("storage_order", 0)}),
                 {"Y", "Indices"}},
                {"Each window's greatest element, and its index in the flattened `x`.",
                 "pool",
                 {"", "int64"},
                 "",
                 "indices"}),
      Described({"AveragePool",
                 {Operand("X")},
                 kFloats,
                 AveragePool,
                 WindowAttributes(
                     {Required(kernel_shape), ceil_mode, FlagAttribute("count_include_pad")})},
                {"Each window's mean.", "pool"}),
      Described(
          {"GlobalMaxPool", {Operand("X")}, kFloats, GlobalPool<Reduction::Op::kMax>},
          {"Each channel's greatest element. The other axes stay, with size 1.", "global_pool"}),
      Described({"GlobalAveragePool", {Operand("X")}, kFloats, GlobalPool<Reduction::Op::kMean>},
                {"Each channel's mean. The other axes stay, with size 1.", "global_pool"}),
  };
}

}  // namespace gpuyard::server
