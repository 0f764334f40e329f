// ConvTranspose, as one ordinary convolution. Along an axis with stride s, the outputs at
// q * s + r, for one remainder r, are a convolution of the input with every s-th tap. So each
// remainder gets filters of its own, and their results are interleaved and then cropped.

#include <array>

#include "common/status_macros.h"
#include "server/graph/formulas.h"
#include "server/graph/model_ops.h"
#include "server/graph/op_families.h"

namespace gpuyard::server {
namespace {

// So that the product of two cannot overflow.
constexpr int64_t kMaxWindowSize = (int64_t{1} << 31) - 1;

absl::StatusOr<Integers> WindowList(const Call& call, std::string_view name, int64_t count,
                                    int64_t least) {
  Integers list = call.List(name).value_or(Integers(count, least));
  // Some exporters put the batch and the channels in output_shape too.
  if (name == "output_shape" && std::ssize(list) == count + 2)
    list.erase(list.begin(), list.begin() + 2);
  const auto in_range = [&](int64_t number) { return number >= least && number <= kMaxWindowSize; };
  if (std::ssize(list) == count && std::ranges::all_of(list, in_range)) return list;
  return WrongShape("for this input, ", name, " needs ", count, " numbers from ", least, " to ",
                    kMaxWindowSize);
}

absl::Status CheckTransposedWeights(const Call& call) {
  const Shape& x = call[0].shape();
  const Shape& w = call[1].shape();
  const int64_t groups = call.Integer("group");
  if (x.size() < 3 || x.size() > 5) {
    return WrongShape("it takes a batch, channels and one to three more dimensions, not ",
                      ShapeText(x));
  }
  if (w.size() != x.size() || w[0] != x[1] || groups < 1 || groups > std::max<int64_t>(x[1], 1) ||
      x[1] % groups != 0) {
    return WrongShape("weights ", ShapeText(w), " do not suit the input ", ShapeText(x),
                      " with group = ", groups,
                      ": they are [input channels, output channels / group, ...]");
  }
  const Integers taps(w.begin() + 2, w.end());
  if (call.List("kernel_shape").value_or(taps) != taps) {
    return WrongShape("kernel_shape differs from the weights ", ShapeText(w));
  }
  return CheckShape("B", call[2], {w[1] * groups});
}

// Tap t of input i goes to output i * stride + t * dilation - pad_begin.
absl::StatusOr<std::vector<WindowAxis>> TransposedWindow(const Call& call) {
  const int64_t rank = call[0].rank() - 2;
  ASSIGN_OR_RETURN(const Integers strides, WindowList(call, "strides", rank, 1));
  ASSIGN_OR_RETURN(const Integers dilations, WindowList(call, "dilations", rank, 1));
  ASSIGN_OR_RETURN(const Integers pads, WindowList(call, "pads", 2 * rank, 0));
  ASSIGN_OR_RETURN(const Integers extra, WindowList(call, "output_padding", rank, 0));
  ASSIGN_OR_RETURN(const Integers wanted, WindowList(call, "output_shape", rank, 1));
  const std::string& mode = call.Text("auto_pad");
  if (mode != "NOTSET" && std::ranges::max(pads) > 0)
    return Invalid("it takes pads or auto_pad, but not both");
  std::vector<WindowAxis> axes;
  for (int64_t i = 0; i < rank; ++i) {
    WindowAxis axis{call[0].shape()[2 + i], 0,      call[1].shape()[2 + i], strides[i],
                    dilations[i],           pads[i]};
    if (std::min(axis.input, axis.taps) < 1 || std::max(axis.input, axis.taps) > kMaxWindowSize) {
      return WrongShape("the sizes of the input and the window must be from 1 to ", kMaxWindowSize);
    }
    const int64_t full =
        (axis.input - 1) * axis.stride + (axis.taps - 1) * axis.dilation + 1 + extra[i];
    axis.output = full - pads[i] - pads[rank + i];
    if (call.Has("output_shape") || mode.starts_with("SAME")) {
      axis.output = call.Has("output_shape") ? wanted[i] : axis.input * axis.stride;
      const int64_t total = std::max<int64_t>(full - axis.output, 0);
      axis.pad_begin = mode == "SAME_UPPER" ? total / 2 : total - total / 2;
    }
    if (axis.output < 1) return WrongShape("the pads leave nothing of an output of size ", full);
    axes.push_back(axis);
  }
  return axes;
}

// Cuts an axis to this size, or fills it up with zeros.
absl::StatusOr<Value> WithSize(Value x, int64_t axis, int64_t size) {
  Shape missing = x.shape();
  missing[axis] = size - missing[axis];
  if (missing[axis] <= 0) return missing[axis] == 0 ? x : Slice(x, axis, {.count = size});
  return Concatenate(std::array{x, Broadcast(Literal(x, 0), missing)}, axis);
}

// Writes out the zeros between dilated taps, and adds more up to a multiple of the stride.
absl::StatusOr<Value> SpreadTaps(Value w, int64_t at, const WindowAxis& axis) {
  if (axis.stride == 1) return w;
  if (axis.dilation > 1) {
    Shape shape = w.shape();
    Shape apart = shape;
    apart.insert(apart.begin() + at + 1, 1);
    ASSIGN_OR_RETURN(w, WithSize(Reshape(w, apart), at + 1, axis.dilation));
    shape[at] *= axis.dilation;
    w = Reshape(w, shape);
  }
  return WithSize(w, at, RoundUp((axis.taps - 1) * axis.dilation + 1, axis.stride));
}

// As [output channels * remainders, channels / groups, taps...], with the taps reversed.
absl::StatusOr<Value> FiltersByRemainder(Value w, int64_t groups,
                                         std::span<const WindowAxis> axes) {
  const int64_t rank = std::ssize(axes);
  for (int64_t i = 0; i < rank; ++i) {
    ASSIGN_OR_RETURN(w, SpreadTaps(w, 2 + i, axes[i]));
    RETURN_IF_ERROR(w.store().status());
  }
  Shape split = {groups, w.shape()[0] / groups, w.shape()[1]};
  Shape filters = {groups * split[2], split[1]};
  Integers order = {0, 2};
  for (int64_t i = 0; i < rank; ++i) {
    split.insert(split.end(), {w.shape()[2 + i] / axes[i].stride, axes[i].stride});
    filters[0] *= axes[i].stride;
    filters.push_back(split[3 + 2 * i]);
    order.push_back(4 + 2 * i);
  }
  w = Reshape(w, split);
  order.push_back(1);
  for (int64_t taps = 3; taps < w.rank(); taps += 2) {
    w = Slice(w, taps, {split[taps] - 1, -1, split[taps]});
    order.push_back(taps);
  }
  return Reshape(Transpose(w, order), filters);
}

absl::StatusOr<Value> ConvTranspose(Call& call) {
  RETURN_IF_ERROR(CheckTransposedWeights(call));
  ASSIGN_OR_RETURN(const std::vector<WindowAxis> axes, TransposedWindow(call));
  const int64_t rank = std::ssize(axes);
  const int64_t channels = call[1].shape()[1] * call.Integer("group");
  ASSIGN_OR_RETURN(const Value filters, FiltersByRemainder(call[1], call.Integer("group"), axes));
  Value bias = call[2];
  if (bias.present() && channels > 0) {
    const int64_t count = filters.shape()[0];
    bias = Reshape(Broadcast(Reshape(bias, {channels, 1}), {channels, count / channels}), {count});
  }
  Integers pads(2 * rank);
  Integers dilations;
  Integers skipped;  // The outputs before the first that is wanted.
  for (int64_t i = 0; i < rank; ++i) {
    const WindowAxis& axis = axes[i];
    dilations.push_back(axis.stride == 1 ? axis.dilation : 1);
    const int64_t reach = (filters.shape()[2 + i] - 1) * dilations[i];
    const int64_t first = std::min(axis.pad_begin / axis.stride, reach);
    const int64_t last = (axis.pad_begin + axis.output - 1) / axis.stride;
    pads[i] = reach - first;
    pads[rank + i] = std::max<int64_t>(last - (axis.input - 1), 0);
    skipped.push_back(axis.pad_begin - first * axis.stride);
  }
  ASSIGN_OR_RETURN(Value y, call.As("Conv", {call[0], filters, bias},
                                    {{"group", IntegerValue(call.Integer("group"))},
                                     {"pads", IntegersValue(pads)},
                                     {"dilations", IntegersValue(dilations)}}));
  Shape split = {y.shape()[0], channels};
  Shape joined = split;
  Integers order = {0, 1};
  for (int64_t i = 0; i < rank; ++i) {
    split.push_back(axes[i].stride);
    joined.push_back(y.shape()[2 + i] * axes[i].stride);
    order.insert(order.end(), {2 + rank + i, 2 + i});
  }
  split.insert(split.end(), y.shape().begin() + 2, y.shape().end());
  y = Reshape(Transpose(Reshape(y, split), order), joined);
  for (int64_t i = 0; i < rank; ++i) {
    if (axes[i].output != joined[2 + i]) y = Slice(y, 2 + i, {skipped[i], 1, axes[i].output});
  }
  return y;
}

// Adds patches up into an image. That is a transposed convolution of each channel, in which each
// element of a patch has a filter that is 1 at its own tap.
absl::StatusOr<Value> Col2Im(Call& call) {
  const Value x = call[0];
  if (x.rank() != 3) return WrongShape("it takes three dimensions, not ", ShapeText(x.shape()));
  ASSIGN_OR_RETURN(Shape image, call.Setting(1));
  ASSIGN_OR_RETURN(Shape taps, call.Setting(2));
  image.insert(image.begin(), {1, 1});
  RETURN_IF_ERROR(ValidateType({x.dtype(), image}));
  RETURN_IF_ERROR(ValidateType({x.dtype(), taps}));
  ASSIGN_OR_RETURN(const Sweep sweep, PoolSweep(image, {.kernel_shape = taps,
                                                        .strides = call.List("strides"),
                                                        .dilations = call.List("dilations"),
                                                        .pads = call.List("pads")}));
  RETURN_IF_ERROR(ValidateType({x.dtype(), sweep.result}));
  const int64_t size = ElementCount(taps);
  if (x.shape()[1] % size != 0 || x.shape()[2] != ElementCount(sweep.result)) {
    return WrongShape(ShapeText(x.shape()), " does not hold ", ElementCount(sweep.result),
                      " patches of ", size, " elements for each channel");
  }
  Integers uncovered;
  for (const WindowAxis& axis : sweep.axes) {
    const int64_t padded = axis.input + axis.pad_begin + axis.pad_end;
    uncovered.push_back((padded - (axis.taps - 1) * axis.dilation - 1) % axis.stride);
  }
  Shape patches = sweep.result;
  image[0] = x.shape()[0];
  image[1] = x.shape()[1] / size;
  patches[0] = image[0] * image[1];
  patches[1] = size;
  taps.insert(taps.begin(), {size, 1});
  const Value tap = Positions(call.store(), size);
  const Value filters = Reshape(Cast(Equal(AlongAxis(tap, 0, 2), tap), x.dtype()), taps);
  AttributeMap attributes = call.Given({"strides", "dilations", "pads"});
  attributes["output_padding"] = IntegersValue(uncovered);
  ASSIGN_OR_RETURN(const Value y,
                   call.As("ConvTranspose", {Reshape(x, patches), filters}, std::move(attributes)));
  return Reshape(y, image);
}

}  // namespace

std::vector<ModelOp> PatchOps() {
  return {{{"Col2Im",
            {Operand("input"), Setting("image_shape"), Setting("block_shape")},
            kFloats,
            Col2Im,
            {ListAttribute("strides"), ListAttribute("dilations"), ListAttribute("pads")}}}};
}

std::vector<OpDefinition> ConvTransposeOps() {
  return {Described(
      {"ConvTranspose",
       {Operand("X"), Operand("W"), Optional(Operand("B"))},
       kFloats,
       ConvTranspose,
       {IntegerAttribute("group", 1), ListAttribute("kernel_shape"), ListAttribute("strides"),
        ListAttribute("dilations"), ListAttribute("pads"), ListAttribute("output_padding"),
        ListAttribute("output_shape"),
        ChoiceAttribute("auto_pad", {"NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER"})}},
      {"A transposed convolution, whose weights are [channels, output channels / group, ...]."})};
}

}  // namespace gpuyard::server
