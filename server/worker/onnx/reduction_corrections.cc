#include <algorithm>
#include <cmath>

#include "server/worker/onnx/corrections.h"

namespace gpuyard::server {
namespace {

// The opset from which reductions take their axes as an input. ReduceSum's came earlier.
constexpr int64_t kAxesAsInput = 18;

// ONNX Runtime's maxima and minima pass over a NaN, or not, depending on where it is.
bool LosesNaN(const NodeEditor& editor, std::optional<DType> dtype) {
  return editor.opset() >= 9 &&
         (dtype == DType::kFloat32 || dtype == DType::kFloat64 || dtype == DType::kFloat16);
}

std::string NaNsAsOnes(NodeEditor& editor, const std::string& x) {
  return editor.Cast(editor.Op("IsNaN", {x}), DType::kFloat32);
}

std::string AboveZero(NodeEditor& editor, const std::string& x) {
  return editor.Op("Greater", {x, editor.Scalar(DType::kFloat32, 0)});
}

void WriteKeepingNaN(NodeEditor& editor, onnx_file::Node node, DType dtype) {
  const std::string y = editor.Add(node);
  std::string has_nan;
  if (dtype == DType::kFloat32 && node.op().starts_with("Reduce")) {
    // A sum of magnitudes is NaN only if one of them is, and it takes no copy of the input.
    node.set_op("ReduceL1");
    has_nan = editor.Op("IsNaN", {editor.Add(std::move(node))});
  } else {
    node.set_inputs(0, NaNsAsOnes(editor, node.inputs(0)));
    if (node.op() == "ReduceMin") node.set_op("ReduceMax");
    has_nan = AboveZero(editor, editor.Add(std::move(node)));
  }
  editor.Finish(editor.Op("Where", {has_nan, editor.Scalar(dtype, NAN), y}));
}

void WriteIndexOfNaN(NodeEditor& editor) {
  onnx_file::Node node = editor.node();
  const std::string of_numbers = editor.Add(node);
  node.set_inputs(0, NaNsAsOnes(editor, node.inputs(0)));
  node.set_op("ArgMax");
  int64_t axis = IntegerOf(node, "axis");
  const std::optional<Shape>& shape = editor.FactsOf(editor.node().inputs(0)).shape;
  if (axis < 0 && shape.has_value()) axis += std::ssize(*shape);
  SetInteger(node, "axis", axis);
  onnx_file::Node any = MakeNode("ReduceMax", {node.inputs(0)});
  SetInteger(any, "keepdims", IntegerOf(node, "keepdims", 1));
  const std::string has_nan = AboveZero(editor, editor.AddWithAxes(any, {axis}, kAxesAsInput));
  editor.Finish(editor.Op("Where", {has_nan, editor.Add(std::move(node)), of_numbers}));
}

std::pair<int64_t, int64_t> IntegerLimits(DType dtype) {
  if (dtype == DType::kBool) return {0, 1};
  if (dtype == DType::kUInt8) return {0, UINT8_MAX};
  const int64_t greatest = INT64_MAX >> (64 - 8 * DTypeSize(dtype));
  return {-greatest - 1, greatest};
}

// The maximum or minimum of no integers would be 0, and that of no bools an error.
void WriteWithLimitIfEmpty(NodeEditor& editor, onnx_file::Node node, DType dtype) {
  const auto [least, greatest] = IntegerLimits(dtype);
  const std::string limit =
      editor.Op("Squeeze", {editor.Constant({node.op() == "ReduceMin" ? greatest : least})});
  const std::string filled = editor.Cast(editor.Op("Size", {node.inputs(0)}), DType::kBool);
  if (dtype == DType::kBool) node.set_inputs(0, editor.Cast(node.inputs(0), DType::kUInt8));
  const std::string y = editor.Cast(editor.Add(std::move(node)), DType::kInt64);
  editor.Finish(editor.Cast(editor.Op("Where", {filled, y, limit}), dtype));
}

// Of an empty tensor, ONNX Runtime would reduce no axis that is given as a negative one.
void CountAxesFromTheStart(NodeEditor& editor, onnx_file::Node& node) {
  std::optional<std::vector<int64_t>> axes = editor.ListOf("axes", 1);
  if (axes.has_value() && std::ranges::all_of(*axes, [](int64_t it) { return it >= 0; })) return;
  const std::optional<Shape>& shape = editor.FactsOf(node.inputs(0)).shape;
  const std::string given = InputOf(node, 1);
  if (axes.has_value() && shape.has_value()) {
    const int64_t rank = std::ssize(*shape);
    for (int64_t& axis : *axes) axis += axis < 0 && axis >= -rank ? rank : 0;
    return given.empty() ? SetIntegers(node, "axes", *axes)
                         : SetInput(node, 1, editor.Constant(*axes));
  }
  if (given.empty()) return;
  const std::string rank = editor.Op("Size", {editor.Op("Shape", {node.inputs(0)})});
  const std::string negative = editor.Op("Less", {given, editor.Constant({0})});
  SetInput(node, 1, editor.Op("Where", {negative, editor.Op("Add", {given, rank}), given}));
}

// Of an empty tensor, ONNX Runtime would reduce all axes in spite of noop_with_empty_axes.
std::string ReducedOverNothing(NodeEditor& editor, const std::string& x) {
  const std::string& op = editor.node().op();
  if (op == "ReduceL1" || op == "ReduceL2") return editor.Op("Abs", {x});
  if (op == "ReduceSumSquare") return editor.Op("Mul", {x, x});
  if (op != "ReduceLogSum") return x;
  const std::string logarithm = editor.Op("Log", {editor.Cast(x, DType::kFloat64)});
  return editor.Cast(logarithm, editor.FactsOf(x).dtype.value_or(DType::kFloat32));
}

// The same, where only the call will tell whether there are any axes.
void RefuseEmptyOverNothing(NodeEditor& editor) {
  const auto count = [&](int input) {
    return Extent{.name = editor.Op("Size", {editor.node().inputs(input)})};
  };
  editor
      .RefuseIfPositive(editor.Compute("Sub", editor.Compute("Sub", {1}, count(0)), count(1)),
                        "ONNX Runtime cannot reduce an empty tensor over no axes; run it op by op")
      .IgnoreError();  // Only a known excess fails now.
}

// The sums in some ops can leave the dtype's range although their results do not.
DType DTypeOfSum(std::string_view op, DType dtype) {
  if (op == "ReduceMean" && dtype == DType::kInt32) return DType::kInt64;
  const bool widens = dtype == DType::kFloat32 || dtype == DType::kInt32 || dtype == DType::kInt64;
  return widens && (op == "ReduceL2" || op == "ReduceLogSum") ? DType::kFloat64 : dtype;
}

void CorrectReduceOp(NodeEditor& editor, DType dtype) {
  onnx_file::Node node = editor.node();
  const std::string x = node.inputs(0);
  const bool may_be_empty = editor.MayBeEmpty(x);
  if (may_be_empty && IntegerOf(node, "noop_with_empty_axes") != 0 &&
      editor.ListOf("axes", 1) == std::vector<int64_t>()) {
    return editor.Finish(ReducedOverNothing(editor, x));
  }
  if (may_be_empty && IntegerOf(node, "noop_with_empty_axes") != 0 &&
      !editor.ListOf("axes", 1).has_value() && editor.MayBeEmpty(InputOf(node, 1))) {
    RefuseEmptyOverNothing(editor);
  }
  if (may_be_empty) CountAxesFromTheStart(editor, node);
  const bool picks = node.op() == "ReduceMax" || node.op() == "ReduceMin";
  if (picks && LosesNaN(editor, dtype)) return WriteKeepingNaN(editor, std::move(node), dtype);
  const bool integers = dtype == DType::kInt64 || dtype == DType::kInt32 || dtype == DType::kInt8 ||
                        dtype == DType::kUInt8 || dtype == DType::kBool;
  if (picks && integers && may_be_empty && editor.opset() >= 9) {
    return WriteWithLimitIfEmpty(editor, std::move(node), dtype);
  }
  if (const DType wide = DTypeOfSum(node.op(), dtype); wide != dtype) {
    node.set_inputs(0, editor.Cast(x, wide));
    return editor.Finish(editor.Cast(editor.Add(std::move(node)), dtype));
  }
  if (!editor.written().empty() || IntegersOf(node, "axes") != IntegersOf(editor.node(), "axes")) {
    editor.Write(std::move(node));
  }
}

// ONNX Runtime takes the variance as the mean square less the squared mean, which has no digits
// left if the mean is large. So it is given an input whose mean is near 0.
void CentreLayerNormalization(NodeEditor& editor) {
  onnx_file::Node node = editor.node();
  const ValueFacts& x = editor.FactsOf(node.inputs(0));
  const int64_t rank = x.shape.has_value() ? std::ssize(*x.shape) : 0;
  const int64_t first = IntegerOf(node, "axis", -1);
  if (x.shape.has_value() ? first < -rank || first >= rank : first != -1) return;
  std::vector<int64_t> axes;
  for (int64_t axis = first < 0 ? first + rank : first; axis < rank; ++axis) axes.push_back(axis);
  const std::string mean =
      editor.AddWithAxes(MakeNode("ReduceMean", {node.inputs(0)}), axes, kAxesAsInput);
  node.set_inputs(0, editor.Op("Sub", {node.inputs(0), mean}));
  if (node.outputs_size() < 2 || node.outputs(1).empty()) return editor.Write(std::move(node));
  node.set_outputs(1, "");
  editor.Write(std::move(node));
  editor.Finish(editor.Cast(mean, DType::kFloat32), 1);
}

// ONNX Runtime fuses a layer norm that is spelt out into the same kernel. With the mean taken off
// twice, the kernel starts at the second time.
void CentreDeviation(NodeEditor& editor) {
  const onnx_file::Node& node = editor.node();
  const onnx_file::Node* maker = editor.FactsOf(InputOf(node, 1)).maker;
  if (maker == nullptr || maker->op() != "ReduceMean" || InputOf(*maker, 0) != node.inputs(0) ||
      IntegerOf(*maker, "keepdims", 1) == 0 ||
      std::ranges::count(editor.FactsOf(node.outputs(0)).reading_ops, "Pow") == 0) {
    return;
  }
  onnx_file::Node mean = *maker;
  mean.set_inputs(0, editor.Add(node));
  editor.Finish(editor.Op("Sub", {mean.inputs(0), editor.Add(mean)}));
}

}  // namespace

void CorrectReduction(NodeEditor& editor) {
  const std::string& op = editor.node().op();
  const std::optional<DType> dtype = editor.FactsOf(InputOf(editor.node(), 0)).dtype;
  if (!dtype.has_value()) return;
  if (op.starts_with("Reduce")) return CorrectReduceOp(editor, *dtype);
  if (!LosesNaN(editor, dtype)) return;
  if (op == "GlobalMaxPool") WriteKeepingNaN(editor, editor.node(), *dtype);
  if (op == "ArgMax" || op == "ArgMin") WriteIndexOfNaN(editor);
  if (op == "LayerNormalization") CentreLayerNormalization(editor);
  if (op == "Sub") CentreDeviation(editor);
}

}  // namespace gpuyard::server
