#include "common/window_rules.h"

#include <absl/strings/str_cat.h>

#include <algorithm>

#include "common/shape_rules.h"
#include "common/status_macros.h"
#include "common/text.h"
#include "gpuyard/errors.h"

namespace gpuyard {
namespace {

// So that the product of two cannot overflow.
constexpr int64_t kMaxSetting = (int64_t{1} << 31) - 1;

absl::StatusOr<Integers> ListOf(std::string_view name, const std::optional<Integers>& given,
                                size_t count, int64_t least) {
  Integers list = given.value_or(Integers(count, least));
  const auto in_range = [&](int64_t number) { return number >= least && number <= kMaxSetting; };
  if (list.size() == count && std::ranges::all_of(list, in_range)) return list;
  return WrongShape("for this input, ", name, " needs ", count, " numbers from ", least, " to ",
                    kMaxSetting);
}

absl::Status CheckSpatialRank(const Shape& input) {
  if (input.size() >= 3 && input.size() <= 5) return absl::OkStatus();
  return WrongShape("it takes a batch, channels and one to three more dimensions, not ",
                    ShapeText(input));
}

absl::Status FitWindow(const WindowSettings& settings, WindowAxis& axis) {
  const int64_t reach = (axis.taps - 1) * axis.dilation + 1;
  if (settings.auto_pad.starts_with("SAME")) {
    axis.output = (axis.input + axis.stride - 1) / axis.stride;
    const int64_t total =
        std::max<int64_t>(0, (axis.output - 1) * axis.stride + reach - axis.input);
    axis.pad_begin = (settings.auto_pad == "SAME_LOWER" ? total + 1 : total) / 2;
    axis.pad_end = total - axis.pad_begin;
    return absl::OkStatus();
  }
  const bool ceil = settings.ceil_mode && settings.auto_pad == "NOTSET";
  const int64_t padded = axis.input + axis.pad_begin + axis.pad_end;
  const int64_t room = padded - reach + (ceil ? axis.stride - 1 : 0);
  if (room < 0) {
    return WrongShape("a window that spans ", reach, " does not fit in a padded size of ", padded);
  }
  axis.output = room / axis.stride + 1;
  // Rounding up adds no window that would start after the input.
  if (ceil && (axis.output - 1) * axis.stride >= axis.input + axis.pad_begin) --axis.output;
  return absl::OkStatus();
}

// `taps` may have unknown sizes.
absl::StatusOr<Sweep> SweepOf(const Shape& input, int64_t channels, const Integers& taps,
                              const WindowSettings& settings) {
  const std::string& mode = settings.auto_pad;
  if (mode != "NOTSET" && mode != "VALID" && mode != "SAME_UPPER" && mode != "SAME_LOWER") {
    return InvalidArgument(
        "INVALID_GRAPH",
        absl::StrCat("auto_pad is ", Quote(mode), "; use NOTSET, VALID, SAME_UPPER or SAME_LOWER"));
  }
  const size_t rank = taps.size();
  ASSIGN_OR_RETURN(const Integers strides, ListOf("strides", settings.strides, rank, 1));
  ASSIGN_OR_RETURN(const Integers dilations, ListOf("dilations", settings.dilations, rank, 1));
  ASSIGN_OR_RETURN(const Integers pads, ListOf("pads", settings.pads, 2 * rank, 0));
  if (mode != "NOTSET" && std::ranges::max(pads) > 0) {
    return InvalidArgument("INVALID_GRAPH", "it takes pads or auto_pad, but not both");
  }
  Sweep sweep{.result = {input[0], channels}};
  for (size_t i = 0; i < rank; ++i) {
    WindowAxis& axis = sweep.axes.emplace_back(WindowAxis{
        input[2 + i], kUnknownSize, taps[i], strides[i], dilations[i], pads[i], pads[rank + i]});
    if (axis.input != kUnknownSize && axis.taps != kUnknownSize) {
      RETURN_IF_ERROR(FitWindow(settings, axis));
    }
    sweep.result.push_back(axis.output);
  }
  return sweep;
}

}  // namespace

absl::StatusOr<Sweep> PoolSweep(const Shape& input, const WindowSettings& settings) {
  RETURN_IF_ERROR(CheckSpatialRank(input));
  ASSIGN_OR_RETURN(
      const Integers taps,
      ListOf("kernel_shape", settings.kernel_shape.value_or(Integers()), input.size() - 2, 1));
  return SweepOf(input, input[1], taps, settings);
}

absl::StatusOr<Sweep> ConvSweep(const Shape& input, const Shape& weights, int64_t groups,
                                const WindowSettings& settings) {
  RETURN_IF_ERROR(CheckSpatialRank(input));
  const auto unsuited = [&](std::string_view cause) {
    return WrongShape("weights ", ShapeText(weights), " do not suit the input ", ShapeText(input),
                      " with group = ", groups, ": ", cause);
  };
  if (weights.size() != input.size()) return unsuited("they need as many dimensions");
  if (groups < 1 || (weights[0] != kUnknownSize && weights[0] % groups != 0)) {
    return unsuited("their first size must be a multiple of group");
  }
  if (input[1] != kUnknownSize && weights[1] != kUnknownSize &&
      (input[1] % groups != 0 || input[1] / groups != weights[1])) {
    return unsuited("their second size times group must be the input's channels");
  }
  const Integers taps(weights.begin() + 2, weights.end());
  if (std::ranges::count(taps, kUnknownSize) == 0) {
    RETURN_IF_ERROR(ListOf("the weights' window", taps, taps.size(), 1).status());
    if (settings.kernel_shape.value_or(taps) != taps) return unsuited("kernel_shape differs");
  }
  return SweepOf(input, weights[0], taps, settings);
}

}  // namespace gpuyard
