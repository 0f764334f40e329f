// The rules for ops that move, pick or repeat elements.
#include "server/serving/rows/rules.h"

namespace gpuyard::server::rows {
namespace {

using work::At;
using work::Count;
using work::Numbers;

// The elements keep their order, so a row's entries must stay a whole number of the new axis's.
Flaw KeepOrder(const RowStep& node, const Flow& input) {
  Flow& output = node.outputs[0];
  if (!input.has_rows() && !output.has_rows()) return {};
  if (!input.has_rows() || !output.has_rows() ||
      Count(output.value.shape) != Count(input.value.shape)) {
    return node.Mixes("has a shape that does not follow the number of rows");
  }
  const double entries = output.value.shape[output.axis] / kRows;
  const double before = input.value.shape[input.axis] / kRows;
  const double after = Count(input.value.shape, input.axis + 1);
  const double new_after = Count(output.value.shape, output.axis + 1);
  if (input.run == 0 && before == entries && after == new_after) return {};
  output.run = (input.run == 0 ? before : input.run) * after / new_after;
  if (output.run == std::floor(output.run) && std::fmod(entries, output.run) == 0) return {};
  return node.Mixes("moves elements from one row to another");
}

Flaw View(RowStep& node) {
  const Flow& x = node.In(0);
  if (node.op() == "Squeeze" && x.has_rows()) {
    const Numbers axes = node.step.Setting("axes", 1);
    if (axes.empty() || std::ranges::any_of(axes, [&](double it) { return IsRowAxis(x, it); })) {
      return node.Mixes("drops the axis of the rows if there is only one row");
    }
  }
  return KeepOrder(node, x);
}

Flaw KeepsRowCount(const RowStep& node) {
  const Flow& x = node.In(0);
  for (const Flow& output : node.outputs) {
    if (x.has_rows() && At(output.value.shape, x.axis) != x.value.shape[x.axis]) {
      return node.Mixes(kAlongRows);
    }
  }
  return {};
}

Flaw Slice(RowStep& node) {
  const Numbers ends = node.step.Setting("ends", 2);
  const Numbers axes = node.step.Setting("axes", 3);
  const Numbers strides = node.step.Setting("steps", 4);
  for (int i = 0; i < std::ssize(ends); ++i) {
    if (IsRowAxis(node.In(0), At(axes, i, i)) ? At(strides, i) != 1 : CountsRows(ends[i])) {
      return node.Mixes("cuts by the number of rows, or reorders them");
    }
  }
  return KeepsRowCount(node);
}

Flaw Split(RowStep& node) {
  if (!IsRowAxis(node.In(0), node.step.Number("axis", 0))) return {};
  return node.Unproven("cuts the axis of the rows");
}

Flaw Concat(RowStep& node) {
  const auto has_rows = [](const Flow* input) { return input != nullptr && input->has_rows(); };
  if (std::ranges::none_of(node.inputs, has_rows)) return {};
  if (!std::ranges::all_of(node.inputs, has_rows)) {
    return node.Mixes("joins the rows with a tensor of a fixed size");
  }
  if (IsRowAxis(node.In(0), node.step.Number("axis", 0))) {
    return node.Unproven("joins tensors along the axis of the rows");
  }
  return Elementwise(node);
}

Flaw Pad(RowStep& node) {
  const Numbers pads = node.step.Setting("pads", 1);
  const Numbers axes = node.step.Setting("", 3);
  const int count = static_cast<int>(pads.size() / 2);
  for (int i = 0; i < count; ++i) {
    if (IsRowAxis(node.In(0), At(axes, i, i)) && (pads[i] != 0 || pads[count + i] != 0)) {
      return node.Mixes(kAlongRows);
    }
  }
  return RestHaveNoRows(node);
}

Flaw Resize(RowStep& node) {
  const std::string_view policy = node.step.Text("keep_aspect_ratio_policy");
  if (node.step.Text("coordinate_transformation_mode") == "tf_crop_and_resize" ||
      (!policy.empty() && policy != "stretch") || !node.In(0).has_rows()) {
    return node.Unproven("has a mode or an input that the analysis does not follow");
  }
  return KeepsRowCount(node);
}

Flaw Expand(RowStep& node) {
  if (!node.In(0).has_rows()) node.outputs[0].run = 0;
  return LinesUp(node, node.In(0));
}

Flaw Tile(RowStep& node) {
  Flow& output = node.outputs[0];
  if (node.In(0).has_rows() || !output.has_rows()) return KeepsRowCount(node);
  const double size = At(node.In(0).value.shape, output.axis);
  output.run = size == 1 ? 0 : size;
  return {};
}

Flaw Fill(RowStep& node) {
  node.outputs[0].run = 0;
  return {};
}

Flaw Range(RowStep& node) {
  Flow& output = node.outputs[0];
  if (output.has_rows()) output.run = output.value.shape[0] / kRows;
  return {};
}

// Whether `indices` pick only from their own row of a table that has each row's entries together.
bool PicksOwnRow(const Flow& table, const Flow& indices) {
  const double entries = table.value.shape[table.axis] / kRows;
  return indices.has_rows() && indices.row_step == entries && indices.bounds.has_value() &&
         indices.bounds->least >= 0 && indices.bounds->most < entries &&
         (table.run == 0 || table.run == entries);
}

Flaw PickAlongRows(RowStep& node) {
  const Flow& indices = node.In(1);
  if (!PicksOwnRow(node.In(0), indices)) {
    return indices.row_step != 0 ? node.Unproven("may pick from other rows")
                                 : node.Mixes("picks rows by their place in the batch");
  }
  node.outputs[0].run = indices.run;
  return {};
}

Flaw Gather(RowStep& node) {
  const bool along_rows = IsRowAxis(node.In(0), node.step.Number("axis", 0));
  if (along_rows && !node.In(1).only_first_column) return PickAlongRows(node);
  return node.In(1).row_step != 0 ? node.Mixes("picks by each row's place in the batch") : Flaw();
}

Flaw GatherNd(RowStep& node) {
  const Flow& table = node.In(0);
  const Flow& indices = node.In(1);
  const double batch_axes = node.step.Number("batch_dims", 0);
  if (IsRowAxis(indices, -1)) return node.Mixes(kAlongRows);
  if (batch_axes == 0 && table.axis == 0 &&
      (indices.only_first_column || At(indices.value.shape, -1) == 1)) {
    return PickAlongRows(node);
  }
  const bool apart = table.has_rows() ? table.axis == indices.axis && table.axis < batch_axes
                                      : !indices.has_rows() || indices.axis >= batch_axes;
  return apart && indices.row_step == 0 ? Flaw() : node.Unproven("may pick from other rows");
}

// Each index stands for the element at its own place, but for one axis.
Flaw ByElement(RowStep& node) {
  const Flow& table = node.In(0);
  const double axis = node.step.Number("axis", 0);
  if (IsRowAxis(table, axis)) return node.Mixes(kAlongRows);
  for (size_t i = 1; i < node.inputs.size(); ++i) {
    const Flow& other = node.In(i);
    const bool looks_up =
        node.op() == "GatherElements" && !table.has_rows() && IsRowAxis(other, axis);
    if (other.axis != table.axis && !looks_up) return node.Unproven("may reach other rows");
  }
  return table.has_rows() ? Elementwise(node) : Flaw();
}

Flaw PickFeatures(RowStep& node) {
  if (node.In(0).has_rows()) return AlongAxis(node, -1);
  return node.In(0).rank() == 1 ? KeepOrder(node, node.In(1)) : RestHaveNoRows(node);
}

}  // namespace

void AddLayoutRowRules(RowRuleTable& table) {
  AddRowRule(table, "Flatten Identity Reshape Squeeze Unsqueeze", View);
  AddRowRule(table, "ArrayFeatureExtractor", PickFeatures);
  AddRowRule(table, "Concat", Concat);
  AddRowRule(table, "ConstantOfShape", Fill);
  AddRowRule(table, "Expand", Expand);
  AddRowRule(table, "Gather", Gather);
  AddRowRule(table, "GatherElements ScatterElements", ByElement);
  AddRowRule(table, "GatherND", GatherNd);
  AddRowRule(table, "Pad", Pad);
  AddRowRule(table, "Range", Range);
  AddRowRule(table, "Resize Upsample", Resize);
  AddRowRule(table, "Slice", Slice);
  AddRowRule(table, "Split", Split);
  AddRowRule(table, "Tile", Tile);
}

bool KeepsElements(std::string_view op) { return FindRowRule(op) == View; }

}  // namespace gpuyard::server::rows
