#include <algorithm>
#include <array>
#include <cmath>

#include "common/status_macros.h"
#include "server/worker/onnx/corrections.h"

namespace gpuyard::server {
namespace {

// ONNX Runtime gives a number for a NaN.
void PassNaNOn(NodeEditor& editor) {
  const std::string& x = editor.node().inputs(0);
  editor.Finish(editor.Op("Where", {editor.Op("IsNaN", {x}), x, editor.Add(editor.node())}));
}

// A GELU that is spelt out gets its NaN from its last product, and ONNX Runtime fuses it.
bool IsInGelu(const NodeEditor& editor) {
  const onnx_file::Node* maker = editor.FactsOf(editor.node().inputs(0)).maker;
  return maker != nullptr && (maker->op() == "Div" || maker->op() == "Mul") &&
         editor.FactsOf(editor.node().outputs(0)).reading_ops == std::vector<std::string>{"Add"};
}

bool IsWeight(const NodeEditor& editor, const std::string& value) {
  const ValueFacts& it = editor.FactsOf(value);
  const bool reshaped = it.maker != nullptr && it.maker->op() == "Unsqueeze";
  return (reshaped ? editor.FactsOf(InputOf(*it.maker, 0)) : it).is_constant;
}

// ONNX Runtime multiplies each side by 0 or 1, which turns an infinity into NaN. Its Where is slow,
// and a sum gives the same for any finite slope.
void CorrectPRelu(NodeEditor& editor, DType dtype) {
  const std::string& x = editor.node().inputs(0);
  const std::string slope = InputOf(editor.node(), 1);
  // Its optimizer fails on a Mul by an empty constant.
  if (std::ranges::count(editor.FactsOf(slope).shape.value_or(Shape()), 0) > 0) return;
  const std::string zero = editor.Scalar(dtype, 0);
  if (IsWeight(editor, slope)) {
    const std::string below = editor.Op("Mul", {editor.Op("Min", {x, zero}), slope});
    return editor.Finish(editor.Op("Add", {editor.Op("Relu", {x}), below}));
  }
  editor.Finish(
      editor.Op("Where", {editor.Op("Less", {x, zero}), editor.Op("Mul", {x, slope}), x}));
}

// In place of a bound that is not given, ONNX Runtime would clip an infinity to a finite number.
void CorrectClip(NodeEditor& editor, DType dtype) {
  onnx_file::Node node = editor.node();
  if (InputOf(node, 1).empty()) SetInput(node, 1, editor.Scalar(dtype, -INFINITY));
  if (InputOf(node, 2).empty()) SetInput(node, 2, editor.Scalar(dtype, INFINITY));
  if (!editor.written().empty()) editor.Write(std::move(node));
}

// The sum can overflow although the mean does not.
void CorrectMean(NodeEditor& editor) {
  std::vector<std::string> terms;
  for (const std::string& x : editor.node().inputs()) {
    terms.push_back(editor.Cast(x, DType::kFloat64));
  }
  const std::string count = editor.Scalar(DType::kFloat64, static_cast<double>(terms.size()));
  editor.Finish(editor.Cast(editor.Op("Div", {editor.Op("Sum", terms), count}), DType::kFloat32));
}

// ONNX Runtime adds delta again and again, so its error grows. Element i is start + i * delta.
void CorrectRange(NodeEditor& editor, DType dtype) {
  const auto wide = [&](const std::string& x) { return editor.Cast(x, DType::kFloat64); };
  const onnx_file::Node& node = editor.node();
  const std::string count = wide(editor.Op("Size", {editor.Add(node)}));
  const std::string steps = editor.Op(
      "Range", {editor.Scalar(DType::kFloat64, 0), count, editor.Scalar(DType::kFloat64, 1)});
  const std::string distances = editor.Op("Mul", {steps, wide(InputOf(node, 2))});
  editor.Finish(editor.Cast(editor.Op("Add", {distances, wide(node.inputs(0))}), dtype));
}

// ONNX Runtime forgets beta if the product has no terms.
void CorrectGemm(NodeEditor& editor, DType dtype) {
  onnx_file::Node node = editor.node();
  const onnx_file::Attribute* beta = FindAttribute(node, "beta");
  if (beta == nullptr || beta->real() == 1 || InputOf(node, 2).empty()) return;
  const std::string factor = editor.Scalar(dtype, beta->real());
  // As in BLAS, C is not read if beta is 0.
  node.set_inputs(2, beta->real() == 0 ? factor : editor.Op("Mul", {node.inputs(2), factor}));
  EraseAttribute(node, "beta");
  editor.Write(std::move(node));
}

// With a vector on the right and an empty tensor on the left, it fails or writes nothing.
void CorrectMatMul(NodeEditor& editor) {
  constexpr int64_t kAxesInputSince = 13;
  onnx_file::Node node = editor.node();
  if (editor.FactsOf(InputOf(node, 1)).shape.value_or(Shape()).size() != 1) return;
  node.set_inputs(
      1, editor.AddWithAxes(MakeNode("Unsqueeze", {node.inputs(1)}), {1}, kAxesInputSince));
  editor.Finish(editor.AddWithAxes(MakeNode("Squeeze", {editor.Add(node)}), {-1}, kAxesInputSince));
}

// ONNX Runtime takes an empty list of axes for all of them. So a list that may be empty is given
// one more axis to drop.
void CorrectSqueeze(NodeEditor& editor) {
  const std::string axes = InputOf(editor.node(), 1);
  if (editor.FactsOf(axes).shape.value_or(Shape()).size() != 1 || !editor.MayBeEmpty(axes)) return;
  const std::string first = editor.Constant({0});
  const std::string shifts = editor.Op("Greater", {axes, editor.Constant({-1})});
  const std::string shifted = editor.Op("Add", {axes, editor.Cast(shifts, DType::kInt64)});
  const std::string x = editor.Op("Unsqueeze", {editor.node().inputs(0), first});
  editor.Finish(editor.Op("Squeeze", {x, editor.Join({{0}, {.name = shifted}})}));
}

// Going backwards, ONNX Runtime takes the greatest int32 or int64 for "to the start".
void CorrectSlice(NodeEditor& editor) {
  const auto any = [&](int input, const auto& matches) {
    const std::optional<std::vector<int64_t>> list = editor.ListOf("", input);
    return !list.has_value() || std::ranges::any_of(*list, matches);
  };
  onnx_file::Node node = editor.node();
  const std::optional<DType> dtype = editor.FactsOf(InputOf(node, 2)).dtype;
  if (!dtype.has_value() || !any(4, [](int64_t step) { return step < 0; }) ||
      !any(2, [](int64_t end) { return end == INT32_MAX || end == INT64_MAX; })) {
    return;
  }
  std::string ends = editor.Cast(node.inputs(2), DType::kInt64);
  for (const int64_t greatest : {int64_t{INT32_MAX}, int64_t{INT64_MAX}}) {
    const std::string is_greatest = editor.Op("Equal", {ends, editor.Constant({greatest})});
    ends = editor.Op("Sub", {ends, editor.Cast(is_greatest, DType::kInt64)});
  }
  node.set_inputs(2, editor.Cast(ends, *dtype));
  editor.Write(std::move(node));
}

// Gives where the divisor is 0.
absl::StatusOr<std::string> RefuseZeroDivisor(NodeEditor& editor, const std::string& divisor,
                                              DType dtype) {
  std::string zero = editor.Op("Equal", {divisor, editor.Scalar(dtype, 0)});
  const std::string zeros = editor.Op("ReduceSum", {editor.Cast(zero, DType::kInt64)});
  RETURN_IF_ERROR(editor.RefuseIfPositive(
      {.name = editor.Op("Reshape", {zeros, editor.Constant({1})})},
      "it divided an integer by zero; guard the divisor with Where, or use floats"));
  return zero;
}

// For integers other than int32 and int64, only 0 would kill the process. ONNX Runtime lacks some
// ops for them, so the divisor is checked as int64.
absl::Status CorrectOtherIntegerDivision(NodeEditor& editor, DType dtype) {
  onnx_file::Node node = editor.node();
  const std::string divisor = editor.Cast(InputOf(node, 1), DType::kInt64);
  ASSIGN_OR_RETURN(const std::string zero, RefuseZeroDivisor(editor, divisor, DType::kInt64));
  SetInput(node, 1,
           editor.Cast(editor.Op("Add", {divisor, editor.Cast(zero, DType::kInt64)}), dtype));
  // Without signs the two remainders are equal, and this one does not go through float64.
  if (node.op() == "Mod" && IsUnsigned(dtype)) SetInteger(node, "fmod", 0);
  editor.Write(std::move(node));
  return absl::OkStatus();
}

// Dividing by 0, or the least integer by -1, would kill the process. And ONNX Runtime takes C's
// remainder of integers in float64, which rounds large ones.
absl::Status CorrectIntegerDivision(NodeEditor& editor, DType dtype) {
  onnx_file::Node node = editor.node();
  const std::string divisor = InputOf(node, 1);
  const bool truncates = IntegerOf(node, "fmod") != 0;
  const std::optional<std::vector<int64_t>>& known = editor.FactsOf(divisor).elements;
  if (!truncates && known.has_value() &&
      std::ranges::none_of(*known, [](int64_t it) { return it == 0 || it == -1; })) {
    return absl::OkStatus();
  }
  ASSIGN_OR_RETURN(const std::string zero, RefuseZeroDivisor(editor, divisor, dtype));
  const std::string negates = editor.Op("Equal", {divisor, editor.Scalar(dtype, -1)});
  const std::string one = editor.Scalar(dtype, 1);
  const std::string safe = editor.Op("Where", {editor.Op("Or", {zero, negates}), one, divisor});
  node.set_inputs(1, safe);
  if (truncates) {
    const std::string whole = editor.Op("Mul", {editor.Op("Div", {node.inputs(0), safe}), safe});
    editor.Finish(editor.Op("Sub", {node.inputs(0), whole}));
  } else {
    const std::string sign = editor.Op("Where", {negates, divisor, one});
    editor.Finish(editor.Op("Mul", {editor.Add(std::move(node)), sign}));
  }
  return absl::OkStatus();
}

// The number of axes that a Pad lists, or 0 if that is not known.
int64_t PaddedAxisCount(const NodeEditor& editor) {
  constexpr int64_t kMostAxes = 64;
  if (const auto pads = editor.ListOf("pads", 1)) return std::ssize(*pads) / 2;
  const Shape list = editor.FactsOf(InputOf(editor.node(), 1)).shape.value_or(Shape());
  if (list.size() == 1 && list[0] >= 0) return std::min(list[0] / 2, kMostAxes);
  const std::string axes = InputOf(editor.node(), 3);
  const Shape shape =
      editor.FactsOf(axes.empty() ? editor.node().inputs(0) : axes).shape.value_or(Shape());
  if (axes.empty()) return std::ssize(shape);
  return shape.size() == 1 ? std::min(shape[0], kMostAxes) : 0;
}

Extent SizeOfPaddedAxis(NodeEditor& editor, int64_t index) {
  const std::string& x = editor.node().inputs(0);
  const std::string axes = InputOf(editor.node(), 3);
  if (axes.empty()) return editor.SizeOf(x, index);
  const std::vector<int64_t> known = editor.FactsOf(axes).elements.value_or(std::vector<int64_t>());
  if (index < std::ssize(known)) return editor.SizeOf(x, known[index]);
  return {.name =
              editor.Op("Gather", {editor.Op("Shape", {x}), editor.ElementOf(axes, index).name})};
}

// ONNX Runtime reads outside the tensor if it has to reflect or wrap more than once.
absl::Status GuardPad(NodeEditor& editor) {
  const onnx_file::Node& node = editor.node();
  const std::string mode = TextOf(node, "mode", "constant");
  if (mode != "reflect" && mode != "wrap") return absl::OkStatus();
  const std::optional<std::vector<int64_t>> pads = editor.ListOf("pads", 1);
  const auto pad_at = [&](int64_t index) {
    return pads.has_value() ? Extent{(*pads)[index]} : editor.ElementOf(node.inputs(1), index);
  };
  const auto minus = [&](const Extent& a, const Extent& b) { return editor.Compute("Sub", a, b); };
  const int64_t count = PaddedAxisCount(editor);
  for (int64_t i = 0; i < count; ++i) {
    const std::array sides = {pad_at(i), pad_at(count + i)};
    if (sides[0].known == 0 && sides[1].known == 0) continue;
    Extent kept = SizeOfPaddedAxis(editor, i);
    for (const Extent& pad : sides) kept = minus(kept, editor.AtLeastZero(minus({0}, pad)));
    const Extent most = editor.AtLeastZero(minus(kept, {mode == "reflect" ? 1 : 0}));
    for (const Extent& pad : sides) {
      RETURN_IF_ERROR(editor.RefuseIfPositive(
          minus(pad, most), "ONNX Runtime cannot pad by more than the input has; run it op by op"));
    }
  }
  if (!editor.written().empty()) editor.Write(node);
  return absl::OkStatus();
}

void CorrectFloatOp(NodeEditor& editor, DType dtype) {
  const std::string& op = editor.node().op();
  const bool may_be_empty = editor.MayBeEmpty(editor.node().inputs(0));
  if (op == "Mean" && dtype == DType::kFloat32) CorrectMean(editor);
  if (op == "Range") CorrectRange(editor, dtype);
  if (op == "Gemm" && may_be_empty) CorrectGemm(editor, dtype);
  if (op == "Clip" && editor.opset() >= 11) CorrectClip(editor, dtype);
  if (editor.opset() < 9) return;
  if (op == "PRelu") CorrectPRelu(editor, dtype);
  if ((op == "Erf" && !IsInGelu(editor)) || (op == "Sign" && dtype == DType::kFloat16)) {
    PassNaNOn(editor);
  }
}

}  // namespace

absl::Status CorrectOtherOp(NodeEditor& editor) {
  const onnx_file::Node& node = editor.node();
  if (node.op() == "Pad") return GuardPad(editor);
  if (node.op() == "Slice") CorrectSlice(editor);
  if (node.op() == "MatMul" && editor.opset() >= 11 && editor.MayBeEmpty(node.inputs(0))) {
    CorrectMatMul(editor);
  }
  if (node.op() == "Squeeze") CorrectSqueeze(editor);
  const DType dtype = editor.FactsOf(node.inputs(0)).dtype.value_or(DType::kBool);
  if (dtype == DType::kFloat32 || dtype == DType::kFloat64 || dtype == DType::kFloat16) {
    CorrectFloatOp(editor, dtype);
  }
  if ((node.op() != "Div" && node.op() != "Mod") || editor.opset() < 9) return absl::OkStatus();
  if (dtype == DType::kInt32 || dtype == DType::kInt64)
    return CorrectIntegerDivision(editor, dtype);
  if (IsUnsigned(dtype) || dtype == DType::kInt8 || dtype == DType::kInt16) {
    return CorrectOtherIntegerDivision(editor, dtype);
  }
  return absl::OkStatus();
}

}  // namespace gpuyard::server
