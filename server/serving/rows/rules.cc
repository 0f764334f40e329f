// For each op that the analysis knows, the conditions under which it keeps rows apart. The caller
// checks what holds for all ops: that each output has the rows on exactly one axis.
#include <absl/base/no_destructor.h>
#include <absl/strings/str_cat.h>
#include <absl/strings/str_replace.h>
#include <absl/strings/str_split.h>

#include "server/serving/rows/rules.h"

namespace gpuyard::server::rows {
namespace {

using work::Count;
using work::IndexOf;
using work::Numbers;

Flaw FirstInputOnly(RowStep& node) { return RestHaveNoRows(node); }

Flaw AnyInputs(RowStep& /*node*/) { return {}; }

// The first axis of its first `count` inputs is one of samples.
Flaw BySample(const RowStep& node, size_t count) {
  for (size_t i = 0; i < std::min(count, node.inputs.size()); ++i) {
    const Flow& input = node.In(i);
    if (!input.has_rows()) continue;
    if (input.axis != 0 || input.rank() < 2) return node.Mixes(kAlongRows);
    if (!node.In(0).has_rows()) return node.Unproven("has no rows in its first input");
  }
  return RestHaveNoRows(node, count);
}

Flaw FirstBySample(RowStep& node) { return BySample(node, 1); }

Flaw MaxPool(RowStep& node) {
  if (node.outputs.size() > 1 && node.In(0).has_rows()) {
    node.outputs[1].flaw = node.Mixes("gives indices that count from the start of the batch");
  }
  return BySample(node, 1);
}

Flaw BatchNormalization(RowStep& node) {
  const bool trains = node.step.Number("training_mode", 0) != 0 || node.outputs.size() > 1;
  if (trains && node.In(0).has_rows()) return node.Mixes("takes statistics over the batch");
  return BySample(node, 1);
}

Flaw Dropout(RowStep& node) {
  const bool trains = node.step.HasInput(2) && node.In(2).value.elements != Numbers{0};
  return trains ? node.Unproven("is random") : RestHaveNoRows(node);
}

Flaw Quantize(RowStep& node) {
  const bool by_axis = Count(node.In(1).value.shape) > 1;
  if (by_axis && (node.In(1).rank() > 1 ? node.In(0).has_rows()
                                        : IsRowAxis(node.In(0), node.step.Number("axis", 1)))) {
    return node.Unproven("has a scale for each row");
  }
  return RestHaveNoRows(node);
}

Flaw OverWholeTensor(RowStep& node) {
  return node.In(0).has_rows() ? node.Mixes("takes one scale from the whole batch") : Flaw();
}

Flaw AlongLastAxisByDefault(RowStep& node) { return AlongAxis(node, node.step.Number("axis", -1)); }

Flaw Cumulative(RowStep& node) {
  const Numbers axis = node.step.Setting("axis", 1);
  return axis.size() == 1 ? AlongAxis(node, axis[0]) : node.Unproven("has no known axis");
}

// Before opset 13 it works on all axes from `axis` on, and the default is 1.
Flaw Softmax(RowStep& node) {
  const Flow& x = node.In(0);
  if (!x.has_rows()) return {};
  if (IsRowAxis(x, node.step.Number("axis", -1))) return node.Mixes(kAlongRows);
  if (std::cmp_less(x.axis, IndexOf(node.step.Number("axis", 1), x.rank()))) return {};
  return node.Unproven("works on an axis before that of the rows");
}

Flaw OverTrailingAxes(RowStep& node) {
  const Flow& x = node.In(0);
  if (x.has_rows() &&
      std::cmp_greater_equal(x.axis, IndexOf(node.step.Number("axis", -1), x.rank()))) {
    return node.Mixes(kAlongRows);
  }
  return x.has_rows() ? Elementwise(node) : RestHaveNoRows(node);
}

Flaw Trilu(RowStep& node) {
  const Flow& x = node.In(0);
  return x.has_rows() && x.axis >= x.rank() - 2 ? node.Mixes(kAlongRows) : RestHaveNoRows(node);
}

Flaw MatMul(RowStep& node) {
  const size_t second = node.op() == "QLinearMatMul" ? 3 : 1;
  const Flow& a = node.In(0);
  const Flow& b = node.In(second);
  for (size_t i = 1; i < node.inputs.size(); ++i) {
    if (i != second && node.In(i).has_rows()) return node.Unproven("has a scale for each row");
  }
  if (IsRowAxis(a, -1) || IsRowAxis(b, b.rank() == 1 ? 0 : -2)) {
    return node.Mixes("sums over the rows");
  }
  const auto in_stack = [](const Flow& it) { return it.has_rows() && it.axis < it.rank() - 2; };
  if ((!in_stack(a) && !in_stack(b)) || a.rank() == 1 || b.rank() == 1) return {};
  Flaw flaw = LinesUp(node, a);
  return flaw.empty() ? LinesUp(node, b) : flaw;
}

Flaw Gemm(RowStep& node) {
  if (IsRowAxis(node.In(0), node.step.Number("transA", 0) != 0 ? 0 : 1) ||
      IsRowAxis(node.In(1), node.step.Number("transB", 0) != 0 ? 1 : 0)) {
    return node.Mixes("sums over the rows");
  }
  if (!node.In(0).has_rows() && !node.In(1).has_rows()) return RestHaveNoRows(node);
  return LinesUp(node, node.In(2));
}

// An axis under the ellipsis gets a label by its distance from the end of the ellipsis.
std::string LabelsOf(std::string term, int32_t rank) {
  const size_t ellipsis = term.find('.');
  if (ellipsis == std::string::npos) return term;
  std::string labels;
  for (auto left = rank + 1 - std::ssize(term); left > 0; --left) labels += static_cast<char>(left);
  return term.replace(ellipsis, 1, labels);
}

Flaw Einsum(RowStep& node) {
  // The outline cuts longer texts short.
  constexpr size_t kLongestEquation = 63;
  const std::string_view text = node.step.Text("equation");
  const std::vector<std::string> sides =
      absl::StrSplit(absl::StrReplaceAll(text, {{" ", ""}, {"...", "."}}), "->");
  const std::vector<std::string> terms = absl::StrSplit(sides[0], ',');
  const Flow& output = node.outputs[0];
  if (sides.size() != 2 || text.size() > kLongestEquation || terms.size() != node.inputs.size()) {
    return node.Unproven("has an equation that the analysis does not follow");
  }
  if (!output.has_rows()) return {};
  const char label = LabelsOf(sides[1], output.rank())[output.axis];
  for (size_t i = 0; i < terms.size(); ++i) {
    const Flow& input = node.In(i);
    const std::string labels = LabelsOf(terms[i], input.rank());
    if (std::ssize(labels) != input.rank()) return node.Unproven("does not fit its equation");
    for (int32_t axis = 0; axis < input.rank(); ++axis) {
      const bool fits = axis == input.axis ? labels[axis] == label
                                           : labels[axis] != label || input.value.shape[axis] == 1;
      if (!fits) return node.Mixes("pairs each row with other rows");
    }
  }
  return {};
}

// Its inputs are the sequences, three weights, the lengths, two states and a further weight.
Flaw Recurrent(RowStep& node) {
  const int32_t axis = node.step.Number("layout", 0) == 0 ? 1 : 0;
  if (!node.In(0).has_rows()) return RestHaveNoRows(node);
  for (size_t i = 0; i < node.inputs.size(); ++i) {
    const int32_t wanted = i == 4 ? 0 : i == 0 || i == 5 || i == 6 ? axis : kNone;
    if (node.step.HasInput(i) && node.In(i).axis != wanted) return node.Mixes(kAlongRows);
  }
  return {};
}

Flaw Attention(RowStep& node) {
  const Flow& mask = node.In(3);
  const bool standard = node.step.Find("num_heads") == nullptr;
  if (standard && mask.has_rows() && mask.rank() != 4)
    return node.Unproven("has rows in a short mask");
  // The outline knows only the first output's shape.
  for (Flow& later : node.outputs.subspan(1)) {
    later = node.outputs[0];
    later.flaw = node.Unproven("returns more than its result");
    later.lost = true;
  }
  return BySample(node, node.inputs.size());
}

Flaw AllBySample(RowStep& node) { return BySample(node, node.inputs.size()); }

Flaw OneHotEncoder(RowStep& node) {
  node.outputs[0].value.shape.push_back(node.step.Length("cats_int64s") +
                                        node.step.Length("cats_strings"));
  node.step.guessed = false;
  return {};
}

RowRuleTable MakeRowRules() {
  RowRuleTable table;
  AddRowRule(
      table,
      "Abs Acos Acosh Asin Asinh Atan Atanh Binarizer BitCast BitwiseNot Cast Ceil Celu Clip Cos "
      "Cosh Elu Erf Exp Expm1 FastGelu Floor Gelu HardSigmoid HardSwish IsInf IsNaN LabelEncoder "
      "LeakyRelu Log Log1p Mish Neg Not OneHot QuickGelu Reciprocal Relu Round Selu Shrink Sigmoid "
      "Sign Sin Sinh Softplus Softsign Sqrt Swish Tan Tanh ThresholdedRelu Transpose",
      FirstInputOnly);
  AddRowRule(
      table,
      "Add And Atan2 BiasGelu BitShift BitwiseAnd BitwiseOr BitwiseXor Div Equal Greater "
      "GreaterOrEqual Less LessOrEqual Max Mean Min Mod Mul Or PRelu Pow QLinearAdd QLinearMul Sub "
      "Sum Where Xor",
      Elementwise);
  // A reduction over the rows leaves no axis for them, which the caller notices.
  AddRowRule(
      table,
      "ArgMax ArgMin ReduceL1 ReduceL2 ReduceLogSum ReduceLogSumExp ReduceMax ReduceMean ReduceMin "
      "ReduceProd ReduceSum ReduceSumSquare",
      FirstInputOnly);
  AddRowRule(
      table,
      "AveragePool Conv ConvInteger ConvTranspose DepthToSpace GlobalAveragePool GlobalLpPool "
      "GlobalMaxPool GroupNormalization InstanceNormalization LRN LpPool MatMulNBits "
      "QLinearAveragePool QLinearConv QLinearGlobalAveragePool SpaceToDepth",
      FirstBySample);
  AddRowRule(
      table,
      "Imputer LinearClassifier LinearRegressor Normalizer SVMClassifier SVMRegressor Scaler "
      "TreeEnsemble TreeEnsembleClassifier TreeEnsembleRegressor ZipMap",
      FirstBySample);
  AddRowRule(table, "BlackmanWindow CastLike Constant HammingWindow HannWindow Shape Size",
             AnyInputs);
  AddRowRule(table, "ArgSort LpNormalization Sort TopK", AlongLastAxisByDefault);
  AddRowRule(table, "Attention MultiHeadAttention", Attention);
  AddRowRule(table, "BatchNormalization", BatchNormalization);
  AddRowRule(table, "CumProd CumSum", Cumulative);
  AddRowRule(table, "DequantizeLinear QuantizeLinear", Quantize);
  AddRowRule(table, "Dropout", Dropout);
  AddRowRule(table, "DynamicQuantizeLSTM DynamicQuantizeLinear DynamicQuantizeMatMul",
             OverWholeTensor);
  AddRowRule(table, "Einsum", Einsum);
  AddRowRule(table, "Gemm", Gemm);
  AddRowRule(table, "GridSample RotaryEmbedding", AllBySample);
  AddRowRule(table, "GRU LSTM RNN", Recurrent);
  AddRowRule(table, "Hardmax LogSoftmax Softmax", Softmax);
  AddRowRule(
      table,
      "LayerNormalization RMSNormalization SimplifiedLayerNormalization SkipLayerNormalization "
      "SkipSimplifiedLayerNormalization",
      OverTrailingAxes);
  AddRowRule(table, "MatMul MatMulInteger QLinearMatMul", MatMul);
  AddRowRule(table, "MaxPool", MaxPool);
  AddRowRule(table, "OneHotEncoder", OneHotEncoder);
  AddRowRule(table, "Trilu", Trilu);
  AddLayoutRowRules(table);
  return table;
}

}  // namespace

bool IsRowAxis(const Flow& flow, double axis) {
  return flow.has_rows() && std::cmp_equal(IndexOf(axis, flow.rank()), flow.axis);
}

Flaw RestHaveNoRows(const RowStep& node, size_t first) {
  for (size_t i = first; i < node.inputs.size(); ++i) {
    if (node.In(i).has_rows()) return node.Unproven("takes a weight or a setting from the rows");
  }
  return {};
}

Flaw LinesUp(const RowStep& node, const Flow& input) {
  const Flow& output = node.outputs[0];
  const int32_t axis = output.axis - output.rank() + input.rank();
  if (!output.has_rows()) return {};
  if (!input.has_rows()) {
    if (axis < 0 || input.value.shape[axis] == 1) return {};
    return node.Mixes("treats each row according to its place in the batch");
  }
  if (input.axis == axis && input.value.shape[axis] == output.value.shape[output.axis]) return {};
  return node.Mixes("pairs each row with other rows");
}

Flaw Elementwise(RowStep& node) {
  for (size_t i = 0; i < node.inputs.size(); ++i) {
    if (Flaw flaw = LinesUp(node, node.In(i)); !flaw.empty()) return flaw;
  }
  return {};
}

Flaw AlongAxis(const RowStep& node, double axis) {
  return IsRowAxis(node.In(0), axis) ? node.Mixes(kAlongRows) : RestHaveNoRows(node);
}

void AddRowRule(RowRuleTable& table, std::string_view ops, RowRule rule) {
  for (const std::string_view op : absl::StrSplit(ops, ' ')) table[op] = rule;
}

const Flow& RowStep::In(size_t index) const {
  static const absl::NoDestructor<Flow> kSkipped;
  return index < inputs.size() && inputs[index] != nullptr ? *inputs[index] : *kSkipped;
}

Flaw RowStep::Mixes(std::string_view how) const {
  return {RowProof::kImpossible, absl::StrCat("its rows are not independent: ", op(), " ", how)};
}

Flaw RowStep::Unproven(std::string_view why) const {
  constexpr size_t kLongestName = 64;
  return {RowProof::kUnproven, absl::StrCat("its rows are not known to be independent: ",
                                            op().substr(0, kLongestName), " ", why)};
}

RowRule FindRowRule(std::string_view op) {
  static const absl::NoDestructor<RowRuleTable> kTable(MakeRowRules());
  const auto found = kTable->find(op);
  return found == kTable->end() ? nullptr : found->second;
}

}  // namespace gpuyard::server::rows
