// ONNX Runtime's CPU provider computes float16 in float32, and rounds only for the ops that it has
// float16 kernels for. Those merely move or pick elements, but may stand between a sum of squares
// and its root. So after arithmetic they are given float32, as they are op by op.

#include <absl/algorithm/container.h>
#include <absl/strings/str_split.h>

#include <algorithm>

#include "server/worker/onnx/corrections.h"

namespace gpuyard::server {
namespace {

constexpr std::string_view kPickingOps =
    "Reshape Flatten Squeeze Unsqueeze Transpose Expand Slice Split Concat Gather Pad Tile Where "
    "Clip Min Max ReduceMin ReduceMax Abs Neg";
constexpr std::string_view kGrowingOps =
    "Add Sub Mul Div Pow Sum Exp Reciprocal ReduceSum ReduceMean ReduceProd ReduceL1 ReduceL2 "
    "ReduceSumSquare AveragePool GlobalAveragePool";

bool IsListed(std::string_view ops, std::string_view op) {
  return absl::c_linear_search(absl::StrSplit(ops, ' '), op);
}

// IsInf of a widened float16 may get the unrounded value. Scaled so, that overflows where it would
// have.
void ShowOverflow(NodeEditor& editor) {
  const std::string& input = editor.node().inputs(0);
  const onnx_file::Node* maker = editor.FactsOf(input).maker;
  const bool is_widened = maker != nullptr && maker->op() == "Cast" &&
                          editor.FactsOf(InputOf(*maker, 0)).dtype == DType::kFloat16;
  if (!is_widened && editor.FactsOf(input).dtype != DType::kFloat16) return;
  constexpr double kLeastOverflow = 65520;
  onnx_file::Node node = editor.node();
  SetInput(node, 0,
           editor.Op("Mul", {editor.Cast(input, DType::kFloat32),
                             editor.Scalar(DType::kFloat32, 0x1p128 / kLeastOverflow)}));
  editor.Write(std::move(node));
}

}  // namespace

absl::Status KeepFloat32(NodeEditor& editor) {
  if (editor.node().op() == "IsInf" && editor.node().inputs_size() == 1) ShowOverflow(editor);
  const auto is_unrounded = [&](const std::string& input) {
    const ValueFacts& it = editor.FactsOf(input);
    return it.dtype == DType::kFloat16 &&
           (!it.wide_form.empty() ||
            (it.maker != nullptr && IsListed(kGrowingOps, it.maker->op())));
  };
  if (!std::ranges::any_of(editor.node().inputs(), is_unrounded) ||
      !IsListed(kPickingOps, editor.node().op())) {
    return absl::OkStatus();
  }
  onnx_file::Node node = editor.node();
  for (std::string& input : *node.mutable_inputs()) {
    const ValueFacts& it = editor.FactsOf(input);
    if (it.dtype != DType::kFloat16) continue;
    input = it.wide_form.empty() ? editor.Cast(input, DType::kFloat32) : it.wide_form;
  }
  editor.Add(std::move(node));
  const auto outputs = editor.written().back().outputs();
  for (int i = 0; i < outputs.size(); ++i) {
    if (editor.node().outputs(i).empty()) continue;
    editor.Finish(editor.Cast(outputs[i], DType::kFloat16), i);
    editor.NoteWideForm(i, outputs[i]);
  }
  return absl::OkStatus();
}

}  // namespace gpuyard::server
