// The ops that read a tensor between its elements. They gather the neighbours of each position, and
// add them up with weights.

#include <cmath>

#include "common/status_macros.h"
#include "server/graph/formulas.h"
#include "server/graph/op_families.h"

namespace gpuyard::server {
namespace {

Value Floor(Value x) { return Apply(ElementOp::kFloor, x); }

Value Counting(Value like, int64_t count) {
  return Cast(Positions(like.store(), count), like.dtype());
}

// The nearest index inside an axis of this size. NaN gives 0.
Value IndexWithin(Value position, int64_t size) {
  return Min(Max(Cast(position, DType::kInt64), 0), Integer(position.store(), size - 1));
}

Value IsWithin(Value position, int64_t size) {
  return Equal(position, Min(Max(position, 0), static_cast<double>(size - 1)));
}

// The weight of a neighbour at this offset. The cubic is Keys's, with the coefficient `a`.
Value NeighbourWeight(Value offset, bool cubic, double a) {
  const Value d = Apply(ElementOp::kAbs, offset);
  if (!cubic) return Max(1 - d, 0);
  const Value near = ((a + 2) * d - (a + 3)) * d * d + 1;
  const Value far = (((d - 5) * d + 8) * d - 4) * a;
  return Where(d < 1, near, Where(d < 2, far, Literal(d, 0)));
}

struct ResizedAxis {
  int64_t axis = 0;
  int64_t input = 0;
  int64_t output = 0;
  // The scale is their quotient. They are kept apart so that whole positions come out exact.
  double scaled = 1;
  double unscaled = 1;
  double roi_start = 0;
  double roi_end = 1;

  double scale() const { return scaled / unscaled; }
  double Length() const { return static_cast<double>(input) * scaled / unscaled; }
};

absl::Status ResizeByScales(std::span<const double> scales, std::vector<ResizedAxis>& axes) {
  for (size_t i = 0; i < axes.size(); ++i) {
    axes[i].scaled = scales[i];
    double length = axes[i].Length();
    const bool is_sound = scales[i] > 0 && length < 0x1p56;
    if (!is_sound) {
      return WrongShape("the scale ", scales[i], " must be positive, and give a size below 2^56");
    }
    // As in ONNX's shape inference, so that 10 times the float32 0.7 is 7.
    if (length < 0x1p24) length = static_cast<float>(length);
    axes[i].output = static_cast<int64_t>(length);
  }
  return absl::OkStatus();
}

absl::Status ResizeToSizes(const Integers& sizes, std::string_view policy,
                           std::vector<ResizedAxis>& axes) {
  for (size_t i = 0; i < axes.size(); ++i) {
    if (sizes[i] < 0 || (sizes[i] > 0 && axes[i].input == 0)) {
      return WrongShape("an axis of size ", axes[i].input, " cannot be resized to ", sizes[i]);
    }
    axes[i].output = sizes[i];
    axes[i].scaled = static_cast<double>(sizes[i]);
    axes[i].unscaled = static_cast<double>(std::max<int64_t>(axes[i].input, 1));
  }
  if (policy == "stretch") return absl::OkStatus();
  const ResizedAxis lead = policy == "not_larger" ? std::ranges::min(axes, {}, &ResizedAxis::scale)
                                                  : std::ranges::max(axes, {}, &ResizedAxis::scale);
  for (ResizedAxis& axis : axes) {
    axis.scaled = lead.scaled;
    axis.unscaled = lead.unscaled;
    axis.output = static_cast<int64_t>(std::min(axis.Length() + 0.5, 0x1p60));
  }
  return absl::OkStatus();
}

absl::StatusOr<std::vector<ResizedAxis>> ResizedAxes(const Call& call) {
  const Value x = call[0];
  ASSIGN_OR_RETURN(const Integers named,
                   ResolveAxes(call.List("axes").value_or(AxesBetween(0, x.rank())), x.rank()));
  std::vector<ResizedAxis> axes;
  for (const int64_t axis : named) axes.push_back({axis, x.shape()[axis]});
  ASSIGN_OR_RETURN(const std::vector<double> scales, call.RealSetting(2));
  ASSIGN_OR_RETURN(const Integers sizes, call.Setting(3));
  if (scales.empty() == sizes.empty() || scales.size() + sizes.size() != axes.size()) {
    return WrongShape("it takes either scales or sizes, with a number for each of ", axes.size(),
                      " axes");
  }
  RETURN_IF_ERROR(sizes.empty()
                      ? ResizeByScales(scales, axes)
                      : ResizeToSizes(sizes, call.Text("keep_aspect_ratio_policy"), axes));
  if (call.Text("coordinate_transformation_mode") != "tf_crop_and_resize") return axes;
  ASSIGN_OR_RETURN(const std::vector<double> roi, call.RealSetting(1));
  if (roi.size() != 2 * axes.size()) return WrongShape("roi needs ", 2 * axes.size(), " numbers");
  for (size_t i = 0; i < axes.size(); ++i) {
    axes[i].roi_start = roi[i];
    axes[i].roi_end = roi[axes.size() + i];
  }
  return axes;
}

// Where each output lies in the input, in float64.
Value SourcePositions(const Call& call, const ResizedAxis& axis) {
  const std::string& mode = call.Text("coordinate_transformation_mode");
  const Value at = Cast(Positions(call.store(), axis.output), DType::kFloat64);
  const auto last = static_cast<double>(axis.input - 1);
  if (mode == "align_corners" || mode == "tf_crop_and_resize") {
    const double span = (axis.roi_end - axis.roi_start) * last;
    if (axis.output > 1) return at * span / (axis.Length() - 1) + axis.roi_start * last;
    return at + (mode == "align_corners" ? 0 : axis.roi_start * last + span / 2);
  }
  if (mode == "asymmetric") return at * axis.unscaled / axis.scaled;
  if (mode == "pytorch_half_pixel" && axis.output == 1) return at;
  const Value centre = (at + 0.5) * axis.unscaled / axis.scaled;
  if (mode == "tf_half_pixel_for_nn") return centre;
  if (mode != "half_pixel_symmetric") return centre - 0.5;
  return centre + ((last + 1) / 2 * (1 - static_cast<double>(axis.output) / axis.Length()) - 0.5);
}

absl::StatusOr<Value> ResizeNearest(const Call& call, Value x, const ResizedAxis& axis) {
  const std::string& mode = call.Text("nearest_mode");
  const int64_t times = axis.output / axis.input;
  if (mode == "floor" && call.Text("coordinate_transformation_mode") == "asymmetric" &&
      axis.scale() == static_cast<double>(times)) {
    Shape shape = x.shape();
    Shape repeated = shape;
    repeated.insert(repeated.begin() + axis.axis + 1, 1);
    x = Reshape(x, repeated);
    repeated[axis.axis + 1] = times;
    shape[axis.axis] = axis.output;
    return Reshape(Broadcast(x, repeated), shape);
  }
  Value at = SourcePositions(call, axis);
  // Scales are float32, so a position within their rounding of a whole one is meant to be whole.
  if (axis.input < 1 << 22) at = Cast(at, DType::kFloat32);
  if (mode.starts_with("round")) at = at + (mode == "round_prefer_ceil" ? 0.5 : -0.5);
  const bool down = mode == "floor" || mode == "round_prefer_ceil";
  return Gather(x, IndexWithin(down ? Floor(at) : Apply(ElementOp::kCeil, at), axis.input),
                axis.axis);
}

absl::StatusOr<Value> Interpolate(const Call& call, Value x, const ResizedAxis& axis) {
  const bool cubic = call.Text("mode") == "cubic";
  // Antialiasing widens the filter by as much as the axis shrinks.
  const double narrowing = call.Flag("antialias") ? std::min(axis.scale(), 1.0) : 1;
  const double reach = std::ceil((cubic ? 2 : 1) / narrowing);
  const auto taps = 2 * static_cast<int64_t>(reach);
  const Value at = SourcePositions(call, axis);
  const Value neighbours = Floor(at) + (AlongAxis(Counting(at, taps), 0, 2) + (1 - reach));
  Value weights = NeighbourWeight((neighbours - at) * narrowing, cubic, call.Real("cubic_coeff_a"));
  const bool excludes = call.Flag("exclude_outside");
  if (excludes) weights = Where(IsWithin(neighbours, axis.input), weights, Literal(at, 0));
  if (excludes || narrowing < 1) weights = weights / Reduce(Reduction::Op::kSum, weights, {0});
  Shape shape = x.shape();
  shape[axis.axis] = axis.output;
  Shape spread(x.rank() - axis.axis + 1, 1);
  spread[0] = taps;
  spread[1] = axis.output;
  weights = Reshape(Cast(weights, x.dtype()), spread);
  ASSIGN_OR_RETURN(const Value gathered, Gather(x, IndexWithin(neighbours, axis.input), axis.axis));
  if (taps > 4) return Reshape(Reduce(Reduction::Op::kSum, gathered * weights, {axis.axis}), shape);
  // So few terms are quicker as a map, which also fuses with the ops after it.
  Value sum;
  for (int64_t tap = 0; tap < taps; ++tap) {
    const Value term = Slice(gathered, axis.axis, {tap, 1, 1}) * Slice(weights, 0, {tap, 1, 1});
    sum = sum.present() ? sum + term : term;
  }
  return Reshape(sum, shape);
}

absl::StatusOr<Value> Resize(Call& call) {
  ASSIGN_OR_RETURN(std::vector<ResizedAxis> axes, ResizedAxes(call));
  TensorType type = call[0].expression().type;
  for (const ResizedAxis& axis : axes) type.shape[axis.axis] = axis.output;
  RETURN_IF_ERROR(ValidateType(type));
  if (ElementCount(type.shape) == 0) return Broadcast(Literal(call[0], 0), type.shape);
  const bool nearest = call.Text("mode") == "nearest";
  if (!nearest && type.dtype == DType::kBool) return Invalid("only the mode nearest resizes bools");
  std::erase_if(axes, [](const ResizedAxis& axis) {
    return axis.scale() == 1 && axis.roi_start == 0 && axis.roi_end == 1;
  });
  // The tensor stays smallest if the axes that shrink go first. Inner axes are slowest to gather.
  std::ranges::sort(axes, {},
                    [](const ResizedAxis& it) { return std::pair(it.scale(), -it.axis); });
  Value x = call[0];
  if (!nearest) x = IsFloating(type.dtype) ? Widen(x) : Cast(x, DType::kFloat64);
  for (const ResizedAxis& axis : axes) {
    ASSIGN_OR_RETURN(x, nearest ? ResizeNearest(call, x, axis) : Interpolate(call, x, axis));
  }
  for (const ResizedAxis& axis : axes) {
    if (call.Text("coordinate_transformation_mode") != "tf_crop_and_resize") break;
    const Value inside = IsWithin(Cast(SourcePositions(call, axis), DType::kFloat32), axis.input);
    x = Where(AlongAxis(inside, axis.axis, x.rank()), x,
              Literal(x, call.Real("extrapolation_value")));
  }
  return nearest || IsFloating(type.dtype) ? Cast(x, type.dtype) : RoundAndSaturate(x, type.dtype);
}

// Mirrors whole positions at the ends of an axis, until they are inside it.
Value Reflected(Value position, int64_t size, bool align_corners) {
  if (size == 1) return position;
  const double edge = align_corners ? 0 : -0.5;
  const double period = 2 * static_cast<double>(align_corners ? size - 1 : size);
  const Value phase =
      Apply(ElementOp::kFMod, Apply(ElementOp::kAbs, position - edge), Literal(position, period));
  return Min(phase, period - phase) + edge;
}

absl::StatusOr<Value> GridSample(Call& call) {
  const Value x = call[0];
  const Shape& shape = x.shape();
  const int64_t rank = x.rank() - 2;
  Shape result = call[1].shape();
  if (rank < 1 || rank > 3 || result.size() != shape.size() || result[0] != shape[0] ||
      result.back() != rank) {
    return WrongShape(
        "X must be [batch, channels, sizes...], with one to three sizes, and the grid "
        "[batch, new sizes..., number of sizes], but they are ",
        ShapeText(shape), " and ", ShapeText(result));
  }
  result.pop_back();
  const Value grid =
      Reshape(call[1], {shape[0], ElementCount({result.begin() + 1, result.end()}), rank});
  result.insert(result.begin() + 1, shape[1]);
  if (x.count() == 0) return Broadcast(Literal(x, 0), result);
  const std::string& mode = call.Text("mode");
  const std::string& padding = call.Text("padding_mode");
  const bool align_corners = call.Flag("align_corners");
  const int64_t taps = mode == "nearest" ? 1 : mode == "linear" ? 2 : 4;

  // These have an axis of neighbours for each of x's sizes, and then [batch, points, 1].
  Value row = AlongAxis(Positions(call.store(), shape[0]), 0, 3);
  Value weight;
  Value inside;
  for (int64_t i = 0; i < rank; ++i) {
    const int64_t size = shape[2 + i];
    const auto length = static_cast<double>(size);
    const Value unit = Widen(Slice(grid, 2, {rank - 1 - i, 1, 1})) + 1;
    const Value at = align_corners ? unit / 2 * (length - 1) : (unit * length - 1) / 2;
    Value neighbours = Apply(ElementOp::kRound, at);
    if (taps > 1) {
      neighbours = Floor(at) + (AlongAxis(Counting(at, taps), i, rank + 3) - (taps == 4 ? 1 : 0));
      const Value own = NeighbourWeight(neighbours - at, taps == 4, -0.75);
      weight = i == 0 ? own : weight * own;
    }
    inside = i == 0 ? IsWithin(neighbours, size) : Min(inside, IsWithin(neighbours, size));
    if (padding == "reflection") neighbours = Reflected(neighbours, size, align_corners);
    row = row * Integer(call.store(), size) + IndexWithin(neighbours, size);
  }
  Integers channels_last = AxesBetween(0, x.rank());
  std::rotate(channels_last.begin() + 1, channels_last.begin() + 2, channels_last.end());
  const Value rows = Reshape(Transpose(x, channels_last), {x.count() / shape[1], shape[1]});
  ASSIGN_OR_RETURN(Value y,
                   Gather(rows, Reshape(row, {row.shape().begin(), row.shape().end() - 1}), 0));
  if (taps > 1) {
    y = IsFloating(x.dtype()) ? Widen(y) : Cast(y, DType::kFloat64);
    y = y * Cast(weight, y.dtype());
  }
  if (padding == "zeros") y = Where(inside, y, Literal(y, 0));
  y = Reshape(Reduce(Reduction::Op::kSum, y, AxesBetween(0, y.rank() - 3)),
              {shape[0], grid.shape()[1], shape[1]});
  return Reshape(Transpose(Cast(y, x.dtype()), {0, 2, 1}), result);
}

// Crops or pads each axis equally at both ends.
absl::StatusOr<Value> CenterCropPad(Call& call) {
  const Value x = call[0];
  ASSIGN_OR_RETURN(const Integers axes,
                   ResolveAxes(call.List("axes").value_or(AxesBetween(0, x.rank())), x.rank()));
  ASSIGN_OR_RETURN(const Integers sizes, call.Setting(1));
  if (sizes.size() != axes.size()) return WrongShape("shape needs ", axes.size(), " sizes");
  RETURN_IF_ERROR(ValidateType({x.dtype(), sizes}));
  Integers pads(2 * x.rank());
  for (size_t i = 0; i < axes.size(); ++i) {
    const int64_t growth = sizes[i] - x.shape()[axes[i]];
    pads[axes[i]] = growth / 2;
    pads[x.rank() + axes[i]] = growth - growth / 2;
  }
  return call.As("Pad", {x}, {{"pads", IntegersValue(pads)}});
}

}  // namespace

std::vector<OpDefinition> SamplingOps() {
  return {
      Described(
          {"Resize",
           {Operand("X"), Optional(Setting("roi", &kFloats)), Optional(Setting("scales", &kFloats)),
            Optional(Setting("sizes"))},
           kAnyDType,
           Resize,
           {{"roi", AttributeSpec::Kind::kNumbers},
            {"scales", AttributeSpec::Kind::kNumbers},
            ChoiceAttribute("mode", {"nearest", "linear", "cubic"}),
            ListAttribute("axes"),
            ChoiceAttribute(
                "coordinate_transformation_mode",
                {"half_pixel", "half_pixel_symmetric", "pytorch_half_pixel", "align_corners",
                 "asymmetric", "tf_crop_and_resize", "tf_half_pixel_for_nn"}),
            ChoiceAttribute("nearest_mode",
                            {"round_prefer_floor", "round_prefer_ceil", "floor", "ceil"}),
            ChoiceAttribute("keep_aspect_ratio_policy", {"stretch", "not_larger", "not_smaller"}),
            FlagAttribute("antialias"),
            FlagAttribute("exclude_outside"),
            NumberAttribute("cubic_coeff_a", -0.75),
            NumberAttribute("extrapolation_value", 0)}},
          {"Resamples to `sizes`, or by `scales`, which have a number for each of `axes`."}),
      Described(
          {"GridSample",
           {Operand("X"), Operand("grid", &kFloats)},
           kNumbers,
           GridSample,
           {ChoiceAttribute("mode", {"linear", "nearest", "cubic"}),
            ChoiceAttribute("padding_mode", {"zeros", "border", "reflection"}),
            FlagAttribute("align_corners")}},
          {"Samples each channel at the points of `grid`, whose coordinates run from -1 to 1."}),
      Described({"CenterCropPad",
                 {Operand("data"), Setting("shape")},
                 kAnyDType,
                 CenterCropPad,
                 {ListAttribute("axes")}},
                {"Crops `axes`, or pads them with zeros, to `shape`, keeping the centre."}),
  };
}

}  // namespace gpuyard::server
