#include "server/graph/program.h"

#include <absl/strings/str_cat.h>

#include <algorithm>
#include <ranges>

#include "common/status_macros.h"
#include "common/text.h"
#include "gpuyard/errors.h"
#include "server/graph/call.h"
#include "server/graph/fusion.h"
#include "server/graph/half_precision.h"
#include "server/graph/tasks.h"

namespace gpuyard::server {
namespace {

class ProgramBuilder {
 public:
  ProgramBuilder(Program& program, const ProgramOptions& options)
      : program_(program),
        graph_(*program.graph),
        options_(options),
        store_(graph_, options.unfused),
        folder_(store_),
        outputs_of_(graph_.nodes.size()) {}

  absl::Status Build() {
    // Unneeded nodes are checked too, but last, so that no needed one is merged into them.
    for (const bool needed : {true, false}) {
      for (const int32_t node : graph_.order) {
        if (graph_.nodes[node].needed == needed) RETURN_IF_ERROR(graph_.Blame(node, Lower(node)));
      }
    }
    for (const Output& output : graph_.outputs) {
      ASSIGN_OR_RETURN(const NodeValue value, ValueAt(output.port));
      program_.outputs.push_back(value.rounded.id());
    }
    const Fusion fusion(store_, program_.outputs);
    const std::vector<int32_t> task_of = MakeTasks(store_, fusion, options_.fast, program_.tasks);
    for (int32_t& output : program_.outputs) output = task_of[output];
    AccountForNodes(fusion, task_of);
    return absl::OkStatus();
  }

 private:
  absl::StatusOr<NodeValue> ValueAt(Port port) {
    const auto& outputs = outputs_of_[port.node];
    if (port.output < std::ssize(outputs)) return outputs[port.output];
    const std::string reference = absl::StrCat(graph_.nodes[port.node].name, ":", port.output);
    return InvalidArgument(
        "UNKNOWN_NODE",
        absl::StrCat(Quote(reference), " does not exist: ", graph_.Describe(port.node), " has ",
                     outputs.size(), " outputs"),
        {{"reference", reference}});
  }

  // An unneeded node that lacks a feed, or calls a model, gets no outputs.
  absl::Status Lower(int32_t index) {
    const Node& node = graph_.nodes[index];
    store_.Begin(index);
    if (node.constant != kNone) {
      const Tensor& value = graph_.constants[node.constant];
      outputs_of_[index] = {{Make(store_, Expression::Source{.value = value}, value.type())}};
      return absl::OkStatus();
    }
    if (node.feed != kNone) return LowerFeed(index);
    if (node.op->lower == nullptr) return absl::OkStatus();
    inputs_.assign(node.inputs.size(), NodeValue());
    rounded_inputs_.assign(node.inputs.size(), Value());
    for (size_t i = 0; i < inputs_.size(); ++i) {
      if (node.inputs[i].node == kNone) continue;
      if (outputs_of_[node.inputs[i].node].empty()) return absl::OkStatus();
      ASSIGN_OR_RETURN(inputs_[i], ValueAt(node.inputs[i]));
      rounded_inputs_[i] = inputs_[i].rounded;
    }
    RETURN_IF_ERROR(Call(node, rounded_inputs_, store_, folder_, false).CheckDTypes());
    const auto lower = [&](std::span<const Value> inputs) { return LowerFrom(index, inputs); };
    ASSIGN_OR_RETURN(outputs_of_[index], node.from_model
                                             ? LowerKeepingFloat32(node.op->name, inputs_, lower)
                                             : lower(rounded_inputs_));
    for (NodeValue& output : outputs_of_[index]) {
      output = {Distinct(output.rounded), Distinct(output.unrounded)};
    }
    return store_.status();
  }

  absl::StatusOr<NodeValues> LowerFrom(int32_t index, std::span<const Value> inputs) {
    const Node& node = graph_.nodes[index];
    Call call(node, inputs, store_, folder_, options_.fast && !options_.unfused);
    const absl::StatusOr<Value> first = node.op->lower(call);
    RETURN_IF_ERROR(store_.status());
    RETURN_IF_ERROR(first.status());
    NodeValues outputs = {{*first}};
    for (const Value output : call.later_outputs) outputs.push_back({output});
    if (call.reordered_products && node.needed) program_.reordered.push_back(index);
    return outputs;
  }

  absl::Status LowerFeed(int32_t index) {
    const Node& node = graph_.nodes[index];
    const ProgramOptions::Feed& given = options_.feeds[node.feed];
    if (given.type.has_value()) {
      RETURN_IF_ERROR(CheckFeed(graph_.feeds[node.feed], *given.type));
      outputs_of_[index] = {
          {Make(store_, Expression::Source{node.feed, given.value}, *given.type)}};
    } else if (node.needed) {
      return InvalidArgument("MISSING_INPUT",
                             "no tensor was given for it; pass an input of that name");
    }
    return absl::OkStatus();
  }

  // A node that passes an input on still needs an expression of its own, to carry its pin.
  Value Distinct(Value output) const {
    const bool passed_on =
        output.present() && std::ranges::any_of(inputs_, [&](const NodeValue& input) {
          return input.rounded.id() == output.id() || input.unrounded.id() == output.id();
        });
    return passed_on ? View(output, output.shape(), IdentityMap(output.shape())) : output;
  }

  // What does an output's work, behind any views that its node put on it.
  int32_t Principal(int32_t id) const {
    for (;; id = store_[id].inputs[0]) {
      const Expression& it = store_[id];
      const bool is_view =
          it.As<Expression::View>() != nullptr || it.As<Expression::Reshape>() != nullptr;
      if (!is_view || store_[it.inputs[0]].node != it.node) return id;
    }
  }

  Fate FateOf(int32_t node, const Fusion& fusion, std::span<const int32_t> task_of) const {
    Fate fate{Fate::Kind::kFolded};
    for (const auto& [rounded, unrounded] : outputs_of_[node]) {
      for (const Value output : {rounded, unrounded}) {
        if (!output.present() || fusion.RootOf(output.id()) == kNone) continue;
        const int32_t principal = Principal(output.id());
        fate.task = task_of[fusion.RootOf(principal)];
        if (program_.tasks[fate.task].node == node) return {Fate::Kind::kRun, fate.task};
        fate.kind = store_[principal].node == node ? Fate::Kind::kFused : Fate::Kind::kMerged;
      }
    }
    const int32_t absorber = store_.AbsorberOf(node);
    if (fate.task != kNone || absorber == kNone || program_.fates[absorber].task == kNone)
      return fate;
    return {Fate::Kind::kFused, program_.fates[absorber].task};
  }

  // All a node's tasks go where its result is made, so that the log can name one device for it.
  void AccountForNodes(const Fusion& fusion, std::span<const int32_t> task_of) {
    program_.fates.resize(graph_.nodes.size());
    std::vector<int32_t> groups;
    groups.reserve(graph_.nodes.size());
    for (const Node& node : graph_.nodes) groups.push_back(node.group);
    for (const int32_t node : std::views::reverse(graph_.order)) {
      if (!graph_.nodes[node].needed) continue;
      const Fate fate = program_.fates[node] = FateOf(node, fusion, task_of);
      if (fate.kind == Fate::Kind::kFused) groups[node] = groups[program_.tasks[fate.task].node];
    }
    for (Task& task : program_.tasks) task.group = groups[task.node];
  }

  Program& program_;
  const Graph& graph_;
  const ProgramOptions& options_;
  Expressions store_;
  Folder folder_;
  std::vector<NodeValues> outputs_of_;  // By node.
  // Of the node that is being lowered.
  std::vector<NodeValue> inputs_;
  std::vector<Value> rounded_inputs_;
};

}  // namespace

absl::Status CheckFeed(const Feed& feed, const TensorType& given) {
  const bool shape_fits =
      !feed.shape.has_value() ||
      std::ranges::equal(*feed.shape, given.shape, [](int64_t declared, int64_t size) {
        return declared == kUnknownSize || declared == size;
      });
  if (feed.any_dtype || (shape_fits && feed.dtype == given.dtype)) return absl::OkStatus();
  return InvalidArgument(
      feed.dtype == given.dtype ? "SHAPE_MISMATCH" : "DTYPE_MISMATCH",
      absl::StrCat("it takes ", DTypeName(feed.dtype), feed.shape ? ShapeText(*feed.shape) : "",
                   ", but was given ", TypeText(given)));
}

absl::StatusOr<Program> Specialize(std::shared_ptr<const Graph> graph,
                                   const ProgramOptions& options) {
  Program program{.graph = std::move(graph)};
  for (const ProgramOptions::Feed& feed : options.feeds) program.feed_types.push_back(feed.type);
  RETURN_IF_ERROR(ProgramBuilder(program, options).Build());
  return program;
}

}  // namespace gpuyard::server
