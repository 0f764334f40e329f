// ONNX Runtime leaves the dilation out of SAME padding, lets that padding go below 0, applies
// ceil_mode beside auto_pad, and refuses pads as large as the kernel. Some of its averages count
// taps beyond the padding. Such nodes get explicit pads, or a Pad before them.

#include <algorithm>
#include <cmath>
#include <numeric>

#include "common/status_macros.h"
#include "server/worker/onnx/corrections.h"

namespace gpuyard::server {
namespace {

class WindowCorrector {
 public:
  explicit WindowCorrector(NodeEditor& editor)
      : editor_(editor),
        node_(editor.node()),
        x_(InputOf(node_, 0)),
        mode_(TextOf(node_, "auto_pad", "NOTSET")),
        is_pool_(node_.op().ends_with("Pool")),
        rounds_up_(mode_ == "NOTSET" && IntegerOf(node_, "ceil_mode") != 0),
        counts_padding_(IntegerOf(node_, "count_include_pad") != 0) {}

  absl::Status Correct() {
    if ((!is_pool_ && !IsSame()) || !ReadAxes()) return absl::OkStatus();
    if (rounds_up_ && std::ranges::any_of(axes_, EndsWithEmptyWindows)) {
      return editor_.Refusal("with ceil_mode, the pads at the end must be less than the window");
    }
    if (is_pool_ && !IsSame()) RETURN_IF_ERROR(RefuseWindowsThatDoNotFit());
    const bool stray_ceil_mode = !rounds_up_ && IntegerOf(node_, "ceil_mode") != 0;
    if (stray_ceil_mode) EraseAttribute(node_, "ceil_mode");
    const bool wrong_pads =
        IsSame() && (MayMixUpPads() || std::ranges::any_of(axes_, MiscountsSamePads));
    const bool drops_window = rounds_up_ && std::ranges::any_of(axes_, MayDropWindow);
    if (wrong_pads || drops_window || NeedsPadNode()) {
      RETURN_IF_ERROR(WriteWithOwnPads(drops_window));
    } else if (stray_ceil_mode || !editor_.written().empty()) {
      editor_.Write(node_);
    }
    if (stray_ceil_mode || drops_window) editor_.NoteShapeChange();
    return absl::OkStatus();
  }

 private:
  struct Axis {
    int64_t index = 0;  // In the input.
    int64_t stride = 1;
    int64_t dilation = 1;
    int64_t taps = kUnknownSize;
    Extent before;
    Extent after;
    Extent beyond{0};  // How far the last window reaches past the padding.

    int64_t KnownSpan() const { return (taps - 1) * dilation + 1; }
  };

  static bool MiscountsSamePads(const Axis& axis) {
    return axis.dilation > 1 || axis.stride > std::max<int64_t>(axis.taps, 1);
  }

  // The kernels drop a window that starts in the padding, but shape inference may count it.
  static bool MayDropWindow(const Axis& axis) {
    return axis.stride + axis.after.known.value_or(0) > axis.KnownSpan();
  }

  static bool EndsWithEmptyWindows(const Axis& axis) {
    return axis.after.known >= axis.KnownSpan();
  }

  static bool HasLargePads(const Axis& axis) {
    return std::max(axis.before.known, axis.after.known) >= axis.taps;
  }

  bool IsSame() const { return mode_ == "SAME_UPPER" || mode_ == "SAME_LOWER"; }
  std::string Weights() const { return InputOf(node_, node_.op() == "QLinearConv" ? 3 : 1); }
  bool WantsIndices() const { return node_.outputs_size() > 1 && !node_.outputs(1).empty(); }
  bool IsBytes() const { return dtype_ == DType::kInt8 || dtype_ == DType::kUInt8; }

  // False for attributes that are not valid, which ONNX Runtime reports.
  bool ReadAxes() {
    std::vector<int64_t> taps = IntegersOf(node_, "kernel_shape");
    const Shape weights = editor_.FactsOf(Weights()).shape.value_or(Shape());
    if (taps.empty() && weights.size() > 2) taps.assign(weights.begin() + 2, weights.end());
    std::vector<int64_t> strides = IntegersOf(node_, "strides");
    std::vector<int64_t> dilations = IntegersOf(node_, "dilations");
    std::vector<int64_t> pads = IntegersOf(node_, "pads");
    const size_t rank = std::max({taps.size(), strides.size(), dilations.size()});
    const auto complete = [](std::vector<int64_t>& list, size_t count, int64_t least) {
      if (list.empty()) list.assign(count, least);
      return list.size() == count &&
             std::ranges::all_of(list, [&](int64_t it) { return it >= least && it < INT32_MAX; });
    };
    if (!complete(taps, rank, is_pool_ ? 1 : kUnknownSize) || !complete(strides, rank, 1) ||
        !complete(dilations, rank, 1) || !complete(pads, 2 * rank, 0)) {
      return false;
    }
    for (size_t i = 0; i < rank; ++i) {
      axes_.push_back({static_cast<int64_t>(i) + 2, strides[i], dilations[i], taps[i],
                       Extent{mode_ == "NOTSET" ? pads[i] : 0},
                       Extent{mode_ == "NOTSET" ? pads[rank + i] : 0}});
    }
    dtype_ = editor_.FactsOf(x_).dtype;
    return true;
  }

  // Its newer AveragePool takes one side's padding for another's, when it counts the taps.
  bool MayMixUpPads() const { return counts_padding_ && axes_.size() > 1 && editor_.opset() >= 19; }

  bool NeedsPadNode() const {
    if (!is_pool_) return false;
    // A window of nothing but an 8-bit dtype's lowest value would get no index.
    if (std::ranges::any_of(axes_, HasLargePads) || (WantsIndices() && IsBytes())) return true;
    const auto is_uneven = [&](const Axis& axis) {
      return axis.before.known != axes_[0].before.known || axis.after.known != axis.before.known;
    };
    return (counts_padding_ && rounds_up_) ||
           (MayMixUpPads() && std::ranges::any_of(axes_, is_uneven));
  }

  Extent Plus(const Extent& a, const Extent& b) { return editor_.Compute("Add", a, b); }
  Extent Minus(const Extent& a, const Extent& b) { return editor_.Compute("Sub", a, b); }
  Extent Times(const Extent& a, int64_t b) { return editor_.Compute("Mul", a, {b}); }
  Extent Over(const Extent& a, int64_t b) { return editor_.Compute("Div", a, {b}); }
  Extent RoundedDown(const Extent& a, int64_t step) { return Times(Over(a, step), step); }

  // ONNX Runtime would give such an axis one window, or none.
  absl::Status RefuseWindowsThatDoNotFit() {
    for (const Axis& axis : axes_) {
      const int64_t least = axis.KnownSpan() - axis.before.known.value_or(0) -
                            axis.after.known.value_or(0) - (rounds_up_ ? axis.stride - 1 : 0);
      if (least <= 1) continue;
      RETURN_IF_ERROR(editor_.RefuseIfPositive(
          Minus({least}, editor_.SizeOf(x_, axis.index)),
          "the window does not fit in the padded input; give it a larger input"));
    }
    return absl::OkStatus();
  }

  void FindSamePads(Axis& axis) {
    Extent total{axis.KnownSpan() - 1};
    if (axis.taps == kUnknownSize) {
      total = Times(Minus(editor_.SizeOf(Weights(), axis.index), {1}), axis.dilation);
    }
    if (axis.stride > 1 && total.known != 0) {
      const Extent last = Minus(editor_.SizeOf(x_, axis.index), {1});
      total = editor_.AtLeastZero(Minus(total, Minus(last, RoundedDown(last, axis.stride))));
    }
    axis.before = Over(Plus(total, {mode_ == "SAME_LOWER" ? 1 : 0}), 2);
    axis.after = Minus(total, axis.before);
  }

  // The last window must start before the padding at the end.
  void FindOverhang(Axis& axis) {
    if (axis.stride == 1) return;
    const Extent end = Plus(editor_.SizeOf(x_, axis.index), axis.before);
    const Extent room = Minus(Plus(end, axis.after), {axis.KnownSpan()});
    const Extent start = RoundedDown(Plus(room, {axis.stride - 1}), axis.stride);
    const Extent latest = RoundedDown(Minus(end, {1}), axis.stride);
    const Extent last_start = Minus(start, editor_.AtLeastZero(Minus(start, latest)));
    axis.beyond = editor_.AtLeastZero(Minus(last_start, room));
  }

  // For all the input's axes, as Pad takes them.
  std::vector<Extent> AllPads(bool with_own) {
    std::vector<Extent> pads(2 * (axes_.size() + 2), Extent{0});
    for (const Axis& axis : axes_) {
      if (with_own) pads[axis.index] = axis.before;
      pads[pads.size() / 2 + axis.index] = with_own ? Plus(axis.after, axis.beyond) : axis.beyond;
    }
    return pads;
  }

  static std::optional<std::vector<int64_t>> Known(const std::vector<Extent>& extents) {
    std::vector<int64_t> numbers;
    for (const Extent& extent : extents) {
      if (!extent.known.has_value()) return std::nullopt;
      numbers.push_back(*extent.known);
    }
    return numbers;
  }

  // Before opset 11, Pad takes only attributes, and only floats.
  absl::StatusOr<std::string> Padded(const std::string& value, const std::vector<Extent>& pads,
                                     const std::string& fill = "") {
    if (editor_.opset() >= 11) return editor_.Op("Pad", {value, editor_.Join(pads), fill});
    const std::optional<std::vector<int64_t>> known = Known(pads);
    if (!known.has_value() || WantsIndices() || IsBytes()) {
      return editor_.Refusal(
          "ONNX Runtime would pad wrongly; run it op by op, or export it with opset 11 or later");
    }
    onnx_file::Node pad = MakeNode("Pad", {value});
    SetIntegers(pad, "pads", *known);
    if (node_.op() == "MaxPool") {
      onnx_file::Attribute& lowest = *pad.add_attributes();
      lowest.set_name("value");
      lowest.set_kind(1);
      lowest.set_real(-INFINITY);
    }
    return editor_.Add(std::move(pad));
  }

  std::string SlideOver(const std::string& padded) {
    node_.set_inputs(0, padded);
    return editor_.Add(node_);
  }

  absl::Status WriteWithOwnPads(bool drops_window) {
    std::vector<Extent> pads(2 * axes_.size());
    for (size_t i = 0; i < axes_.size(); ++i) {
      if (IsSame()) FindSamePads(axes_[i]);
      if (rounds_up_) FindOverhang(axes_[i]);
      pads[i] = axes_[i].before;
      pads[axes_.size() + i] = axes_[i].after;
    }
    for (const char* name : {"auto_pad", "pads", "ceil_mode"}) EraseAttribute(node_, name);
    const std::optional<std::vector<int64_t>> known = Known(pads);
    if (known.has_value() && !NeedsPadNode()) {
      SetIntegers(node_, "pads", *known);
      if (rounds_up_) SetInteger(node_, "ceil_mode", 1);
      // With older opsets there is no better way, and the kernel itself is right.
      if (!drops_window || editor_.opset() < 11) {
        editor_.Write(node_);
        return absl::OkStatus();
      }
      for (const char* name : {"pads", "ceil_mode"}) EraseAttribute(node_, name);
    }
    if (node_.op() == "MaxPool") return WriteMaxPool();
    if (node_.op() == "AveragePool") return WriteAveragePool();
    // A quantized input's zero is its third input.
    const std::string zero = IsBytes() ? InputOf(node_, 2) : "";
    ASSIGN_OR_RETURN(const std::string padded, Padded(x_, AllPads(true), zero));
    editor_.Finish(SlideOver(padded));
    return absl::OkStatus();
  }

  absl::Status UnknownDType() const {
    return editor_.Refusal(
        "ONNX Runtime would pad wrongly, and the input's dtype is not known; declare it");
  }

  // The mean over the padded input, divided by the share of the window's taps that count.
  absl::Status WriteAveragePool() {
    if (!dtype_.has_value()) return UnknownDType();
    EraseAttribute(node_, "count_include_pad");
    std::vector<Extent> sizes = {{1}, {1}};
    for (const Axis& axis : axes_) {
      const Extent size = editor_.SizeOf(x_, axis.index);
      sizes.push_back(counts_padding_ ? Plus(size, Plus(axis.before, axis.after)) : size);
    }
    const std::string ones =
        editor_.Op("Expand", {editor_.Scalar(*dtype_, 1), editor_.Join(sizes)});
    ASSIGN_OR_RETURN(const std::string counted, Padded(ones, AllPads(!counts_padding_)));
    ASSIGN_OR_RETURN(const std::string padded, Padded(x_, AllPads(true)));
    editor_.Finish(editor_.Op("Div", {SlideOver(padded), SlideOver(counted)}));
    return absl::OkStatus();
  }

  // Bytes are pooled as floats, so that the padding can be less than any of them.
  absl::Status WriteMaxPool() {
    if (!dtype_.has_value()) return UnknownDType();
    const DType dtype = *dtype_;
    const double lowest = dtype == DType::kInt8 ? -128.5 : IsBytes() ? -0.5 : -INFINITY;
    const std::string fill = editor_.Scalar(IsBytes() ? DType::kFloat32 : dtype, lowest);
    const std::string x = IsBytes() ? editor_.Cast(x_, DType::kFloat32) : x_;
    const bool column_major = IntegerOf(node_, "storage_order") != 0;
    EraseAttribute(node_, "storage_order");
    ASSIGN_OR_RETURN(const std::string padded, Padded(x, AllPads(true), fill));
    const std::string y = SlideOver(padded);
    const std::string indices = WantsIndices() ? editor_.written().back().outputs(1) : "";
    editor_.Finish(IsBytes() ? editor_.Cast(y, dtype) : y);
    if (indices.empty()) return absl::OkStatus();
    const std::string none = editor_.Scalar(DType::kInt64, -1);
    ASSIGN_OR_RETURN(const std::string places, Padded(Places(column_major), AllPads(true), none));
    const std::string flat = editor_.Op("Reshape", {places, editor_.Constant({-1})});
    editor_.Finish(editor_.Op("Gather", {flat, indices}), 1);
    return absl::OkStatus();
  }

  // Each element's index in the input.
  std::string Places(bool column_major) {
    std::vector<int64_t> order(axes_.size() + 2);
    std::iota(order.begin(), order.end(), 0);
    if (column_major) std::reverse(order.begin() + 2, order.end());
    const std::string all =
        editor_.Op("Range", {editor_.Scalar(DType::kInt64, 0), editor_.Op("Size", {x_}),
                             editor_.Scalar(DType::kInt64, 1)});
    const std::string shape =
        editor_.Op("Gather", {editor_.Op("Shape", {x_}), editor_.Constant(order)});
    onnx_file::Node transpose = MakeNode("Transpose", {editor_.Op("Reshape", {all, shape})});
    SetIntegers(transpose, "perm", order);
    return editor_.Add(std::move(transpose));
  }

  NodeEditor& editor_;
  onnx_file::Node node_;
  const std::string x_;
  const std::string mode_;
  const bool is_pool_;
  const bool rounds_up_;
  const bool counts_padding_;
  std::optional<DType> dtype_;
  std::vector<Axis> axes_;
};

}  // namespace

absl::Status CorrectWindow(NodeEditor& editor) {
  const std::string& op = editor.node().op();
  const bool slides = op == "Conv" || op == "ConvInteger" || op == "QLinearConv" ||
                      op == "MaxPool" || op == "AveragePool" || op == "LpPool";
  return slides ? WindowCorrector(editor).Correct() : absl::OkStatus();
}

}  // namespace gpuyard::server
