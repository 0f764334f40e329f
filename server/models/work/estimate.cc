#include "server/models/work/estimate.h"

#include <absl/container/node_hash_map.h>

#include <algorithm>
#include <cmath>

#include "server/models/work/step.h"

namespace gpuyard::server::work {
namespace {

// Each node, and each of its inputs, outputs and attributes, takes one of these.
constexpr int64_t kVisitBudget = 60'000;
constexpr int kMaxDepth = 32;
// Exporters give a loop that has only a condition the largest integer as its trip count.
constexpr double kEndlessTrips = 2e9;
constexpr double kMaxOperations = 1e30;

using Values = std::vector<Value>;

std::optional<double> KnownScalar(const Value& value) {
  if (!value.elements.has_value() || value.elements->size() != 1) return std::nullopt;
  return value.elements->front();
}

Values InputsOf(const Step& step) {
  Values values;
  for (size_t i = 0; i < step.input_count(); ++i) {
    values.push_back(step.HasInput(i) ? step.Input(i) : Value{.skipped = true});
  }
  return values;
}

// Gives the outputs of a Loop or a Scan. Those after its state are stacked over the iterations.
void GiveStacked(Step& step, std::span<const Value> last, size_t state_count, double trips) {
  for (size_t i = 0; i < last.size(); ++i) {
    step.AddOutput(last[i].shape);
    Numbers& shape = step.outputs.back().shape;
    if (i >= state_count) shape.insert(shape.begin(), trips);
  }
}

class Estimator {
 public:
  explicit Estimator(const Outline& model) : model_(model) {}

  Estimate Run(std::span<const Value> inputs) && {
    const Outline::Body& main = model_.bodies[0];
    for (size_t i = 0; i < std::min(inputs.size(), main.inputs.size()); ++i) {
      NoteSymbols(main.inputs[i], inputs[i].shape);
    }
    Outcome outcome = RunBody(0, inputs, nullptr);
    return {outcome.operations, guessed_, std::move(outcome.outputs), most_elements_};
  }

 private:
  struct Outcome {
    double operations = 0;
    Values outputs;
  };

  void NoteSymbols(int32_t value, const Numbers& shape) {
    const auto declared = model_.declared_shapes.find(value);
    if (declared == model_.declared_shapes.end()) return;
    for (int axis = 0; axis < declared->second.sizes_size(); ++axis) {
      const std::string& symbol = declared->second.sizes(axis).symbol();
      if (!symbol.empty()) symbols_[symbol] = At(shape, axis);
    }
  }

  // What the file says of a shape is better than a guess.
  void CorrectGuess(int32_t value, Numbers& shape) const {
    const auto declared = model_.declared_shapes.find(value);
    if (declared == model_.declared_shapes.end()) return;
    const auto& sizes = declared->second.sizes();
    if (sizes.size() != std::ssize(shape)) shape.assign(sizes.size(), 1);
    for (int axis = 0; axis < sizes.size(); ++axis) {
      const auto symbol = symbols_.find(sizes[axis].symbol());
      if (symbol != symbols_.end()) shape[axis] = symbol->second;
      if (sizes[axis].value() > 0) shape[axis] = static_cast<double>(sizes[axis].value());
    }
  }

  const Value* Find(int32_t value) const {
    if (const auto made = values_.find(value); made != values_.end()) {
      return made->second.skipped ? nullptr : &made->second;
    }
    const auto weight = model_.weights.find(value);
    return weight == model_.weights.end() ? nullptr : &weight->second;
  }

  // Returns whether there was enough left.
  bool Spend(size_t visits) {
    budget_ -= 1 + static_cast<int64_t>(visits);
    if (budget_ < 0) guessed_ = true;
    return budget_ >= 0;
  }

  Outcome RunBody(int32_t index, std::span<const Value> inputs, const Step* caller) {
    if (index == kNone || depth_ == kMaxDepth) return {};
    const Outline::Body& body = model_.bodies[index];
    if (!Spend(body.inputs.size() + body.outputs.size())) return {};
    for (size_t i = 0; i < body.inputs.size(); ++i) {
      values_[body.inputs[i]] = i < inputs.size() ? inputs[i] : Value{.skipped = true};
    }
    Outcome outcome;
    size_t done = 0;
    ++depth_;
    for (const Outline::Node& node : body.nodes) {
      if (!Spend(node.inputs.size() + node.outputs.size() + node.attributes.size())) break;
      outcome.operations += RunNode(node, caller);
      ++done;
    }
    --depth_;
    if (done > 0) {
      outcome.operations *= static_cast<double>(body.nodes.size()) / static_cast<double>(done);
    }
    for (const int32_t output : body.outputs) {
      const Value* value = Find(output);
      outcome.outputs.push_back(value != nullptr ? *value : Value());
    }
    return outcome;
  }

  Outcome RunSubgraph(const Step& step, std::string_view name, std::span<const Value> inputs,
                      const Step* caller) {
    const Outline::Attribute* graph = step.Find(name);
    return RunBody(graph == nullptr ? kNone : graph->body, inputs, caller);
  }

  double RunNode(const Outline::Node& node, const Step* caller) {
    std::vector<const Value*> inputs;
    inputs.reserve(node.inputs.size());
    bool constant = !node.inputs.empty() && !node.op.starts_with("Random");
    for (const int32_t input : node.inputs) {
      const Value* value = inputs.emplace_back(Find(input));
      constant = constant && (value == nullptr || value->constant);
    }
    Step step(node, inputs, caller);
    if (RunNested(node, step, caller)) {
      constant = false;
    } else {
      node.rule(step);
    }
    if (step.outputs.empty()) step.outputs.emplace_back();
    guessed_ = guessed_ || step.guessed;
    for (size_t i = 0; i < node.outputs.size(); ++i) {
      Value output = step.outputs[std::min(i, step.outputs.size() - 1)];
      if (step.guessed) CorrectGuess(node.outputs[i], output.shape);
      if (!node.inputs.empty()) output.constant = constant;
      Normalize(output);
      most_elements_ = std::max(most_elements_, Count(output.shape));
      if (!step.operations.has_value())
        step.operations = kOperationsPerElement * Count(output.shape);
      values_[node.outputs[i]] = std::move(output);
    }
    // An invalid model can give a count that is negative or NaN.
    const double operations = constant ? 0 : step.operations.value_or(0);
    return operations > 0 ? std::min(operations, kMaxOperations) : 0;
  }

  // Returns false for a node that has no nodes of its own.
  bool RunNested(const Outline::Node& node, Step& step, const Step* caller) {
    if (node.function != kNone) {
      Give(step, RunBody(node.function, InputsOf(step), &step));
    } else if (node.op == "If") {
      RunIf(step, caller);
    } else if (node.op == "Loop") {
      RunLoop(step, caller);
    } else if (node.op == "Scan") {
      RunScan(step, caller);
    } else {
      return false;
    }
    return true;
  }

  static void Give(Step& step, const Outcome& outcome) {
    step.outputs = outcome.outputs;
    step.operations = outcome.operations;
  }

  // If the data picks the branch, the heavier one counts.
  void RunIf(Step& step, const Step* caller) {
    if (const std::optional<double> condition = KnownScalar(step.Input(0))) {
      return Give(step,
                  RunSubgraph(step, *condition != 0 ? "then_branch" : "else_branch", {}, caller));
    }
    const Outcome first = RunSubgraph(step, "then_branch", {}, caller);
    const Outcome second = RunSubgraph(step, "else_branch", {}, caller);
    Give(step, first.operations >= second.operations ? first : second);
    guessed_ = true;
  }

  // It follows the first iterations, and takes the rest to be like those. A loop that the data may
  // end counts only as far as it is sure to run.
  void RunLoop(Step& step, const Step* caller) {
    const double most = KnownScalar(step.Input(0)).value_or(kEndlessTrips);
    // The body reads the iteration's number, the condition and the state.
    Values carried = InputsOf(step);
    carried.resize(std::max<size_t>(carried.size(), 2));
    for (Value& value : carried) value.constant = false;
    const bool conditional = step.HasInput(1);
    if (!conditional) carried[1] = {.elements = Numbers{1}};
    const auto goes_on = [&] { return conditional ? KnownScalar(carried[1]) : 1.0; };
    Outcome last{.outputs = {carried.begin() + 1, carried.end()}};
    double operations = 0;
    double trips = 0;
    while (trips < most && goes_on() != 0) {
      if (trips > 0 && (budget_ < kVisitBudget / 2 || !goes_on().has_value())) {
        const bool counted = goes_on().has_value() && most < kEndlessTrips;
        if (counted) operations *= most / std::exchange(trips, most);
        guessed_ = guessed_ || !counted;
        break;
      }
      carried[0] = {.elements = Numbers{trips++}};
      Spend(carried.size());
      last = RunSubgraph(step, "body", carried, caller);
      operations += last.operations;
      std::copy_n(last.outputs.begin(), std::min(last.outputs.size(), carried.size() - 1),
                  carried.begin() + 1);
    }
    if (last.outputs.empty()) return;
    GiveStacked(step, std::span(last.outputs).subspan(1), carried.size() - 2, trips);
    step.operations = operations;
  }

  void RunScan(Step& step, const Step* caller) {
    Values inputs = InputsOf(step);
    const size_t state_count = IndexOf(-step.Number("num_scan_inputs", 1), inputs.size());
    const Numbers axes = step.List("scan_input_axes");
    double trips = 1;
    for (Value& input : inputs) input = {std::move(input.shape)};
    for (size_t i = state_count; i < inputs.size(); ++i) {
      const double axis = At(axes, static_cast<double>(i - state_count), 0);
      trips = At(inputs[i].shape, axis);
      Remove(inputs[i].shape, axis);
    }
    const Outcome each = RunSubgraph(step, "body", inputs, caller);
    GiveStacked(step, each.outputs, state_count, trips);
    step.operations = trips * each.operations;
  }

  const Outline& model_;
  // A step points at its inputs while its subgraphs add more values.
  absl::node_hash_map<int32_t, Value> values_;
  absl::flat_hash_map<std::string_view, double> symbols_;
  int64_t budget_ = kVisitBudget;
  int depth_ = 0;
  bool guessed_ = false;
  double most_elements_ = 0;
};

}  // namespace

Estimate EstimateCall(const Outline& model, std::span<const Value> inputs) {
  return Estimator(model).Run(inputs);
}

}  // namespace gpuyard::server::work
