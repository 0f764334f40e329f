// Exported models compute with the number of rows, to make shapes, and with each row's own number,
// to pick from that row. Any other use of either would make a row's result depend on its batch.
#include "server/serving/rows/flow.h"

namespace gpuyard::server::rows {
namespace {

bool IsOneOf(std::string_view op, std::initializer_list<std::string_view> ops) {
  return std::ranges::count(ops, op) > 0;
}

// Whether that input of the op is a size, for which its own rule answers.
bool IsSizeInput(std::string_view op, size_t input) {
  return (input == 0 && op == "ConstantOfShape") ||
         (input == 1 && IsOneOf(op, {"Expand", "Range", "Reshape", "Tile"})) ||
         (input == 2 && op == "Slice") || (input == 3 && op == "Resize");
}

// Whether the result would follow in the same way for any number of rows from 1 on.
bool HoldsForAnyCount(std::string_view op, double a, double b, double result) {
  if (!CountsRows(a) && !CountsRows(b)) return true;
  const bool both = CountsRows(a) && CountsRows(b);
  if (op == "Mul") return !both && (result == 0 || CountsRows(result));
  if (op == "Div") return both || (CountsRows(a) && CountsRows(a / b));
  if (op == "Mod") return both || (CountsRows(a) && CountsRows(a / b));
  if (both)
    return IsOneOf(op, {"Add", "Sub", "Min", "Max", "Equal", "Less", "LessOrEqual", "Greater",
                        "GreaterOrEqual"});
  const double other = CountsRows(a) ? b : a;
  const double least = (CountsRows(a) ? a : b) / kRows;
  if (IsOneOf(op, {"Add", "Sub"})) return other == 0;
  if (IsOneOf(op, {"Min", "Max"})) return least > 0 && other <= least;
  return least > 0 && other < least &&
         IsOneOf(op, {"Equal", "Less", "LessOrEqual", "Greater", "GreaterOrEqual"});
}

bool FollowsArithmetic(const RowStep& node) {
  const std::string& op = node.op();
  const auto known = [](const Flow& it) { return it.value.elements.has_value(); };
  if (!std::ranges::all_of(node.outputs, known)) return false;
  if (IsOneOf(op, {"Concat", "Abs", "Neg", "Floor", "Ceil", "Cast", "CastLike"})) return true;
  if (op == "Where") return !node.In(0).counts_rows();
  if (KeepsElements(op) || IsOneOf(op, {"Expand", "Gather", "Slice", "Split", "ReduceProd"})) {
    const auto counts = [](const Flow* it) { return it != nullptr && it->counts_rows(); };
    return std::ranges::none_of(node.inputs.subspan(1), counts) &&
           (op != "ReduceProd" ||
            std::ranges::count_if(*node.In(0).value.elements, CountsRows) == 1);
  }
  if (node.inputs.size() != 2 || !known(node.In(0)) || !known(node.In(1))) return false;
  const work::Numbers& results = *node.outputs[0].value.elements;
  for (int i = 0; i < std::ssize(results); ++i) {
    const auto operand = [&](size_t input) {
      const work::Numbers& all = *node.In(input).value.elements;
      return work::At(all, i, work::At(all, 0));
    };
    if (!HoldsForAnyCount(op, operand(0), operand(1), results[i])) return false;
  }
  return true;
}

std::optional<Flow::Bounds> BoundsOf(const Flow& flow) {
  const std::optional<work::Numbers>& elements = flow.value.elements;
  if (!elements.has_value() || elements->empty()) return flow.bounds;
  return Flow::Bounds{std::ranges::min(*elements), std::ranges::max(*elements)};
}

bool FollowRange(const RowStep& node) {
  Flow& output = node.outputs[0];
  const double start = work::At(node.step.Setting("", 0), 0);
  const double delta = work::At(node.step.Setting("", 2), 0);
  const double entries = output.has_rows() ? output.run : output.value.shape[0];
  const double last = start + delta * (entries - 1);
  output.bounds = {std::min(start, last), std::max(start, last)};
  if (output.has_rows()) output.row_step = delta * entries;
  return !output.has_rows() || start == 0;
}

bool FollowSumOrProduct(const RowStep& node) {
  Flow& output = node.outputs[0];
  const bool first_counts = node.In(0).row_step != 0;
  const Flow& x = node.In(first_counts ? 0 : 1);
  const Flow& y = node.In(first_counts ? 1 : 0);
  const std::optional<Flow::Bounds> a = BoundsOf(x);
  const std::optional<Flow::Bounds> b = BoundsOf(y);
  if (x.only_first_column || y.row_step != 0) return false;
  if (node.op() == "Add") {
    output.row_step = x.row_step;
    if (a.has_value() && b.has_value()) output.bounds = {a->least + b->least, a->most + b->most};
    return true;
  }
  if (!b.has_value() || b->least != b->most || b->least <= 0) return x.row_step == 0;
  output.row_step = x.row_step * b->least;
  if (a.has_value()) output.bounds = {a->least * b->least, a->most * b->least};
  return true;
}

// Returns false if the op does something else with rows' numbers than pass them on.
bool PassOnRowNumbers(const RowStep& node) {
  const std::string& op = node.op();
  const Flow& x = node.In(0);
  Flow& output = node.outputs[0];
  const auto count_rows = [&](size_t first) {
    return std::ranges::any_of(node.inputs.subspan(std::min(first, node.inputs.size())),
                               [](const Flow* it) { return it != nullptr && it->row_step != 0; });
  };
  if (op == "Range") return FollowRange(node);
  if (op == "Add" || op == "Mul") return FollowSumOrProduct(node);
  if (op == "ArgMax" || op == "ArgMin") {
    output.bounds = {0, work::At(x.value.shape, node.step.Number("axis", 0)) - 1};
  }
  const bool stays_int64 = op == "Cast" && node.step.Number("to", 0) == 7;
  const bool joins_columns =
      op == "Concat" && x.row_step != 0 && work::At(x.value.shape, -1) == 1 &&
      std::cmp_equal(work::IndexOf(node.step.Number("axis", 0), x.rank()) + 1, x.rank());
  if (KeepsElements(op) || op == "Expand" || stays_int64 || joins_columns) {
    output.row_step = x.row_step;
    output.bounds = BoundsOf(x);
    output.only_first_column = joins_columns;
    return !x.only_first_column && !count_rows(1);
  }
  // Their own rules check the indices.
  if (op == "Gather" || op == "GatherND") return x.row_step == 0;
  return !count_rows(0);
}

}  // namespace

Flaw CheckRowCounts(const RowStep& node) {
  bool as_number = false;
  bool meets_data = false;
  for (size_t i = 0; i < node.inputs.size(); ++i) {
    as_number = as_number || (node.In(i).counts_rows() && !IsSizeInput(node.op(), i));
    meets_data = meets_data || node.In(i).has_rows();
  }
  if (as_number && meets_data) return node.Mixes("computes with the number of rows");
  if (as_number ? FollowsArithmetic(node) : node.outputs[0].has_rows()) return {};
  return node.Unproven("uses the number of rows in a way that the analysis does not follow");
}

Flaw FollowRowNumbers(RowStep& node) {
  return PassOnRowNumbers(node) ? Flaw()
                                : node.Mixes("computes with each row's place in the batch");
}

}  // namespace gpuyard::server::rows
