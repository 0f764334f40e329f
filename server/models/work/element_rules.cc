// Rules for ops that make or combine elements, or reduce them. Exporters compute shapes with these,
// so they work out the elements of small tensors.
#include <absl/base/no_destructor.h>

#include <algorithm>
#include <cmath>

#include "common/onnx_dtype.h"
#include "server/models/work/step.h"
#include "server/protocol/kernel.h"

namespace gpuyard::server::work {
namespace {

// It gets an element of each of the first three inputs.
using Formula = double (*)(double, double, double);

const absl::flat_hash_map<std::string_view, Formula>& Formulas() {
  using D = double;
  static const absl::NoDestructor<absl::flat_hash_map<std::string_view, Formula>> kFormulas({
      {"Abs", [](D a, D, D) { return std::abs(a); }},
      {"Add", [](D a, D b, D) { return a + b; }},
      {"And", [](D a, D b, D) { return a * b; }},
      {"Ceil", [](D a, D, D) { return std::ceil(a); }},
      {"Div", [](D a, D b, D) { return a / b; }},
      {"Equal", [](D a, D b, D) { return a == b ? 1.0 : 0.0; }},
      {"Floor", [](D a, D, D) { return std::floor(a); }},
      {"Greater", [](D a, D b, D) { return a > b ? 1.0 : 0.0; }},
      {"GreaterOrEqual", [](D a, D b, D) { return a >= b ? 1.0 : 0.0; }},
      {"Less", [](D a, D b, D) { return a < b ? 1.0 : 0.0; }},
      {"LessOrEqual", [](D a, D b, D) { return a <= b ? 1.0 : 0.0; }},
      {"Max", [](D a, D b, D) { return std::max(a, b); }},
      {"Min", [](D a, D b, D) { return std::min(a, b); }},
      {"Mod", [](D a, D b, D) { return a - b * std::floor(a / b); }},
      {"Mul", [](D a, D b, D) { return a * b; }},
      {"Neg", [](D a, D, D) { return -a; }},
      {"Not", [](D a, D, D) { return 1 - a; }},
      {"Or", [](D a, D b, D) { return std::max(a, b); }},
      {"Pow", [](D a, D b, D) { return std::pow(a, b); }},
      {"Round", [](D a, D, D) { return std::nearbyint(a); }},
      {"Sqrt", [](D a, D, D) { return std::sqrt(a); }},
      {"Sub", [](D a, D b, D) { return a - b; }},
      {"Where", [](D a, D b, D c) { return a != 0 ? b : c; }},
  });
  return *kFormulas;
}

void Elementwise(Step& step) {
  Value& output = step.outputs.emplace_back();
  for (size_t i = 0; i < step.input_count(); ++i) {
    output.shape = Broadcast(output.shape, step.ShapeOf(i));
  }
  const bool selects = step.op() == "Where";
  const auto formula = Formulas().find(step.op());
  const double count = Count(output.shape);
  if (count > kMaxKnownElements || formula == Formulas().end()) return;
  if (step.input_count() > (selects ? 3 : 2)) return;
  std::array<Numbers, 3> operands;
  for (size_t i = 0; i < step.input_count(); ++i) {
    operands[i] = step.Input(i).elements.value_or(Numbers());
    if (operands[i].size() != 1 && std::ssize(operands[i]) != static_cast<int>(count)) return;
  }
  output.integer = step.Input(selects ? 1 : 0).integer;
  Numbers& elements = output.elements.emplace();
  for (int i = 0; i < static_cast<int>(count); ++i) {
    const auto operand = [&](size_t it) { return At(operands[it], i, At(operands[it], 0)); };
    const double element = formula->second(operand(0), operand(1), operand(2));
    elements.push_back(output.integer ? std::trunc(element) : element);
  }
}

void Cast(Step& step) {
  Value& output = step.outputs.emplace_back(step.Input(0));
  const std::optional<DType> dtype = DTypeOfOnnxNumber(step.Number("to", 0));
  output.integer = dtype.has_value() ? !IsFloating(*dtype) : step.Input(1).integer;
  if (!output.integer || !output.elements.has_value()) return;
  for (double& element : *output.elements) {
    element = dtype == DType::kBool ? static_cast<double>(element != 0) : std::trunc(element);
  }
}

void Constant(Step& step) {
  for (const char* name : {"value", "value_int", "value_ints", "value_float", "value_floats"}) {
    if (const Outline::Attribute* given = step.Find(name)) step.outputs = {given->value};
  }
  for (Value& output : step.outputs) output.constant = true;
  step.operations = 0;
}

// Gives an output of this shape, filled with the one element of `fill` if that is known.
void Fill(Step& step, Numbers shape, const Value& fill) {
  Value& output = step.outputs.emplace_back(Value{std::move(shape), {}, fill.integer});
  Normalize(output);
  const double count = Count(output.shape);
  if (count > kMaxKnownElements || !fill.elements.has_value()) return;
  output.elements = fill.elements->size() == 1
                        ? Numbers(static_cast<size_t>(count), fill.elements->front())
                        : *fill.elements;
}

void ConstantOfShape(Step& step) {
  const Outline::Attribute* fill = step.Find("value");
  Fill(step, step.Setting("", 0), fill != nullptr ? fill->value : Value{{}, Numbers{0}, false});
}

void Expand(Step& step) {
  Fill(step, Broadcast(step.ShapeOf(0), step.Setting("", 1)), step.Input(0));
}

void Range(Step& step) {
  const double start = At(step.Setting("", 0), 0, 0);
  const double delta = At(step.Setting("", 2), 0);
  const double count = std::ceil((At(step.Setting("", 1), 0, start + delta) - start) / delta);
  step.AddOutput({count});
  if (step.guessed || count > kMaxKnownElements) return;
  step.outputs[0].integer = step.Input(0).integer;
  Numbers& elements = step.outputs[0].elements.emplace();
  for (int i = 0; i < count; ++i) elements.push_back(start + i * delta);
}

void Reduce(Step& step) {
  const Value& input = step.Input(0);
  const Numbers axes =
      step.op().starts_with("Arg") ? Numbers{step.Number("axis", 0)} : step.Setting("axes", 1);
  const bool all = axes.empty() && step.Number("noop_with_empty_axes", 0) == 0;
  const bool keeps = step.Number("keepdims", 1) != 0;
  const size_t rank = input.shape.size();
  Value& output = step.outputs.emplace_back();
  for (size_t axis = 0; axis < rank; ++axis) {
    const bool reduced =
        all || std::ranges::any_of(axes, [&](double it) { return IndexOf(it, rank) == axis; });
    if (!reduced || keeps) output.shape.push_back(reduced ? 1 : input.shape[axis]);
  }
  step.operations = kOperationsPerElement * Count(input.shape);
  if (step.op() == "ReduceProd" && input.elements.has_value()) {
    output.elements = {Count(*input.elements)};
  }
}

void TopK(Step& step) {
  Numbers shape = step.ShapeOf(0);
  step.operations = kOperationsPerElement * Count(shape);
  Replace(shape, step.Number("axis", -1), At(step.Setting("k", 1), 0));
  step.AddOutput(std::move(shape));
}

void NonZero(Step& step) {
  step.AddOutput({static_cast<double>(step.ShapeOf(0).size()), Count(step.ShapeOf(0))});
  step.guessed = true;
}

void OneHot(Step& step) {
  Numbers shape = step.ShapeOf(0);
  const size_t axis = std::min(IndexOf(step.Number("axis", -1), shape.size() + 1), shape.size());
  shape.insert(shape.begin() + axis, At(step.Setting("", 1), 0));
  step.AddOutput(std::move(shape));
}

}  // namespace

void AddElementRules(RuleTable& table) {
  for (const auto& [op, formula] : Formulas()) table[op] = Elementwise;
  AddRule(table, "BitShift BitwiseAnd BitwiseOr BitwiseXor Mean QLinearAdd QLinearMul Sum Xor",
          Elementwise);
  AddRule(table, "BlackmanWindow HammingWindow HannWindow",
          [](Step& it) { it.AddOutput(it.Setting("", 0)); });
  AddRule(table, "Cast CastLike", Cast);
  AddRule(table, "Constant", Constant);
  AddRule(table, "ConstantOfShape", ConstantOfShape);
  AddRule(table, "Expand", Expand);
  AddRule(table, "NonZero", NonZero);
  AddRule(table, "OneHot", OneHot);
  AddRule(table, "RandomNormal RandomUniform", [](Step& it) { it.AddOutput(it.List("shape")); });
  AddRule(table, "Range", Range);
  AddRule(table,
          "ArgMax ArgMin ReduceL1 ReduceL2 ReduceLogSum ReduceLogSumExp ReduceMax ReduceMean "
          "ReduceMin ReduceProd ReduceSum ReduceSumSquare",
          Reduce);
  AddRule(table, "TopK", TopK);
}

}  // namespace gpuyard::server::work
