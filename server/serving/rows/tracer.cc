#include "server/serving/rows/tracer.h"

namespace gpuyard::server::rows {
namespace {

// Each node, and each of its inputs and outputs, is one visit.
constexpr int64_t kMaxVisits = 200'000;
constexpr int kMaxNesting = 32;

void Worsen(Flaw& flaw, const Flaw& other) {
  if (other.proof > flaw.proof) flaw = other;
}

Flow TooLarge() { return Lost({RowProof::kUnproven, "it has too many nodes to analyse"}); }

std::vector<const work::Value*> ValuesOf(std::span<const Flow* const> inputs) {
  std::vector<const work::Value*> values;
  values.reserve(inputs.size());
  for (const Flow* input : inputs) values.push_back(input == nullptr ? nullptr : &input->value);
  return values;
}

// Finds the axis of the rows in each output. Inputs that meet must agree on the rows' order.
Flaw FindRowAxes(const RowStep& node) {
  double run = 0;
  for (const Flow* input : node.inputs) {
    if (input == nullptr || !input->has_rows() || input->run == 0) continue;
    const bool picks = node.op() == "Gather" || node.op() == "GatherND";
    const bool counts = node.In(1).row_step != 0;
    if (run != 0 && run != input->run && !(picks && counts)) {
      return node.Mixes("pairs each row with other rows");
    }
    run = input->run;
  }
  for (Flow& output : node.outputs) {
    output.run = run;
    for (int32_t axis = 0; axis < output.rank(); ++axis) {
      const double size = output.value.shape[axis];
      if (!CountsRows(size)) continue;
      if (output.has_rows() || CountsRows(size / kRows)) {
        return node.Mixes("pairs each row with other rows");
      }
      output.axis = axis;
    }
  }
  return {};
}

Flaw CheckOp(RowStep& node, RowRule rule) {
  const auto any_input = [&](auto test) {
    return std::ranges::any_of(node.inputs, [&](const Flow* it) { return it && (it->*test)(); });
  };
  Flaw flaw = FindRowAxes(node);
  if (flaw.empty()) flaw = rule(node);
  if (node.step.guessed) return node.Unproven("has a shape or a setting that depends on the data");
  if (flaw.empty() && any_input(&Flow::counts_rows)) flaw = CheckRowCounts(node);
  if (flaw.empty() && any_input(&Flow::has_rows) &&
      !std::ranges::all_of(node.outputs, &Flow::has_rows)) {
    flaw = node.Mixes("combines the rows, or leaves some out");
  }
  return flaw;
}

}  // namespace

Flow Lost(Flaw flaw) { return {.flaw = std::move(flaw), .shape_doubted = true, .lost = true}; }

std::vector<Flow> Tracer::RunOp(const work::Outline::Node& node,
                                std::span<const Flow* const> inputs, const work::Step* caller) {
  const std::vector<const work::Value*> values = ValuesOf(inputs);
  work::Step step(node, values, caller);
  // These ops read nothing but the type of their last input.
  const bool reads_shape = node.op == "Shape" || node.op == "Size";
  const size_t read = inputs.size() - (!inputs.empty() && (reads_shape || node.op == "CastLike"));
  Flow common;
  for (size_t i = 0; i < inputs.size(); ++i) {
    if (inputs[i] == nullptr || (i >= read && !inputs[i]->shape_doubted)) continue;
    Worsen(common.flaw, inputs[i]->flaw);
    common.shape_doubted = common.shape_doubted || inputs[i]->shape_doubted;
    common.lost = common.lost || inputs[i]->lost;
  }
  if (common.lost && node.op.starts_with("DynamicQuantize")) {
    // Only weights are quantized beforehand, so this input has the rows, whatever its shape is.
    Worsen(common.flaw, RowStep{step}.Mixes("takes one scale from the whole batch"));
  }
  std::vector<Flow> outputs(std::max<size_t>(node.outputs.size(), 1), common);
  if (common.lost) return outputs;
  node.rule(step);
  if (step.outputs.empty()) step.outputs.emplace_back();
  for (size_t i = 0; i < outputs.size(); ++i) {
    outputs[i].value = step.outputs[std::min(i, step.outputs.size() - 1)];
    work::Normalize(outputs[i].value);
  }
  RowStep row_step{step, inputs.first(read), outputs};
  const RowRule rule = FindRowRule(node.op);
  Flaw flaw;
  if (rule == nullptr) {
    // The analysis goes on with a guessed shape, since a later op may still show that rows mix.
    const bool random =
        node.op.starts_with("Random") || node.op == "Bernoulli" || node.op == "Multinomial";
    flaw = row_step.Unproven(random ? "is random" : "is an op that the analysis does not know");
    const bool lost = !FindRowAxes(row_step).empty() || step.guessed;
    for (Flow& output : outputs) {
      output.shape_doubted = true;
      output.lost = lost;
    }
  } else {
    flaw = CheckOp(row_step, rule);
    if (!flaw.empty()) {
      Worsen(common.flaw, flaw);
      return {outputs.size(), Lost(common.flaw)};
    }
    flaw = FollowRowNumbers(row_step);
  }
  for (Flow& output : outputs) {
    Worsen(output.flaw, flaw);
    output.shape_doubted = output.shape_doubted || output.lost;
    if (!output.has_rows()) continue;
    most_elements_ = std::max(most_elements_, work::Count(output.value.shape) / kRows);
  }
  return outputs;
}

std::vector<Flow> Tracer::RunModel(const work::Outline& model,
                                   std::span<const Flow* const> inputs) {
  model_ = &model;
  values_.clear();
  return RunBody(0, inputs, nullptr);
}

const Flow* Tracer::Find(int32_t value) {
  if (const auto made = values_.find(value); made != values_.end()) {
    return made->second.value.skipped ? nullptr : &made->second;
  }
  if (value == kNone) return nullptr;
  const auto weight = model_->weights.find(value);
  if (weight != model_->weights.end()) return &(values_[value] = {.value = weight->second});
  // ONNX Runtime takes nodes in any order, so this may well have the rows.
  return &(values_[value] =
               Lost({RowProof::kUnproven, "a node reads a tensor that no earlier node makes"}));
}

std::vector<Flow> Tracer::RunBody(int32_t index, std::span<const Flow* const> inputs,
                                  const work::Step* caller) {
  if (index == kNone || depth_ == kMaxNesting) return {TooLarge()};
  const work::Outline::Body& body = model_->bodies[index];
  visits_ += std::ssize(body.inputs) + std::ssize(body.outputs);
  for (size_t i = 0; i < body.inputs.size(); ++i) {
    const bool given = i < inputs.size() && inputs[i] != nullptr;
    values_[body.inputs[i]] = given ? *inputs[i] : Flow{.value = {.skipped = true}};
  }
  ++depth_;
  for (const work::Outline::Node& node : body.nodes) {
    visits_ += 1 + std::ssize(node.inputs) + std::ssize(node.outputs);
    if (visits_ > kMaxVisits) break;
    const std::vector<Flow> made = RunNode(node, caller);
    for (size_t i = 0; i < node.outputs.size() && !made.empty(); ++i) {
      values_[node.outputs[i]] = made[std::min(i, made.size() - 1)];
    }
  }
  --depth_;
  if (visits_ > kMaxVisits) return {TooLarge()};
  std::vector<Flow> outputs;
  for (const int32_t output : body.outputs) {
    const Flow* flow = Find(output);
    outputs.push_back(
        flow != nullptr ? *flow : Lost({RowProof::kUnproven, "no node makes one of its outputs"}));
  }
  return outputs;
}

std::vector<Flow> Tracer::RunNode(const work::Outline::Node& node, const work::Step* caller) {
  std::vector<const Flow*> inputs;
  inputs.reserve(node.inputs.size());
  for (const int32_t input : node.inputs) inputs.push_back(Find(input));
  const bool nested = node.op == "If" || node.op == "Loop" || node.op == "Scan";
  // The outline lacks a function's defaults, which need not be those of the op.
  const bool takes_default = std::ranges::any_of(node.attributes, [&](const auto& it) {
    return !it.reference.empty() && (caller == nullptr || caller->Find(it.reference) == nullptr);
  });
  if (node.function == kNone && !nested && !takes_default) return RunOp(node, inputs, caller);
  const std::vector<const work::Value*> values = ValuesOf(inputs);
  work::Step step(node, values, caller);
  if (node.function != kNone && !takes_default) return RunBody(node.function, inputs, &step);
  const RowStep row_step{step, inputs, {}};
  const Flow& condition = row_step.In(0);
  const std::optional<work::Numbers>& known = condition.value.elements;
  if (node.op == "If" && condition.flaw.empty() && known.has_value() && known->size() == 1) {
    const auto* branch = step.Find(known->front() != 0 ? "then_branch" : "else_branch");
    return RunBody(branch == nullptr ? kNone : branch->body, {}, caller);
  }
  Flaw flaw =
      row_step.Unproven(takes_default ? "takes a setting from a function's default"
                                      : "runs a subgraph that the analysis does not follow");
  for (size_t i = 0; i < inputs.size(); ++i) Worsen(flaw, row_step.In(i).flaw);
  return {Lost(std::move(flaw))};
}

}  // namespace gpuyard::server::rows
