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
#include "server/graph/packed_weights.h"
#include "server/graph/prepared_weights.h"
#include "server/graph/rewriting.h"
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
    if (!graph_.model_calls.empty() && options_.round.has_value()) AddKnown();
    // Unneeded nodes are checked too, but last, so that no needed one is merged into them.
    for (const bool needed : {true, false}) {
      for (const int32_t node : graph_.order) {
        if (graph_.nodes[node].needed != needed || !Includes(node)) continue;
        RETURN_IF_ERROR(graph_.Blame(node, Lower(node)));
      }
    }
    RETURN_IF_ERROR(AddOutputs());
    // A call is checked against its forecast even if only the shapes of its outputs are read.
    std::vector<int32_t> roots = program_.outputs;
    for (const auto& [port, result] : results_) roots.push_back(result.id());
    // A later plan of the job may need an upload that this one does not.
    for (size_t feed = 0; cutter_.has_value() && feed < graph_.feeds.size(); ++feed) {
      const int32_t node = graph_.feeds[feed].node;
      if (options_.feeds[feed].streamed && Includes(node)) {
        roots.push_back(outputs_of_[node][0].rounded.id());
      }
    }
    rewriting_ = Rewrite(store_, folder_, roots);
    RETURN_IF_ERROR(store_.status());
    const Fusion fusion(store_, roots);
    const std::vector<int32_t> task_of = MakeTasks(store_, fusion, options_.fast, program_.tasks);
    for (size_t i = 0; i < program_.outputs.size(); ++i) program_.outputs[i] = task_of[roots[i]];
    AccountForNodes(fusion, task_of);
    if (!options_.round.has_value()) return absl::OkStatus();
    for (Task& task : program_.tasks) {
      task.streamed = task.feed != kNone && options_.feeds[task.feed].streamed;
      if (task.kind == Task::Kind::kCall) task.flops = round_.calls[task.node].forecast.operations;
    }
    PackWeights(options_, program_);
    PrepareWeights(options_, round_, program_);
    program_.round = std::make_shared<Round>(std::move(round_));
    return absl::OkStatus();
  }

 private:
  bool Includes(int32_t node) const { return !cutter_.has_value() || cutter_->Includes(node); }

  void AddKnown() {
    cutter_.emplace(graph_, options_.round->known);
    auto feed = static_cast<int32_t>(graph_.feeds.size());
    for (const Port port : options_.round->known) {
      const ProgramOptions::Feed& given = options_.feeds[feed];
      NodeValues& outputs = outputs_of_[port.node];
      outputs.resize(std::max<size_t>(outputs.size(), port.output + 1));
      store_.Begin(port.node);
      outputs[port.output] = {Make(store_, Expression::Source{feed++, given.value}, *given.type)};
    }
  }

  absl::Status AddOutputs() {
    const auto add = [this](Port port) -> absl::Status {
      const auto result = results_.find(port);
      absl::StatusOr<NodeValue> value =
          result == results_.end() ? ValueAt(port) : NodeValue{result->second};
      if (value.ok()) program_.outputs.push_back(value->rounded.id());
      return value.status();
    };
    if (round_.last) {
      for (const Output& output : graph_.outputs) RETURN_IF_ERROR(add(output.port));
    } else {
      cutter_->Cut(ends_, [this](int32_t feed) { return !options_.feeds[feed].streamed; }, round_);
      for (const Port port : round_.passed) RETURN_IF_ERROR(add(port));
    }
    for (int32_t feed = 0; feed < std::ssize(graph_.feeds); ++feed) {
      const int32_t node = graph_.feeds[feed].node;
      if (!options_.feeds[feed].kept || !graph_.nodes[node].needed || !Includes(node)) continue;
      round_.kept_feeds.push_back(feed);
      RETURN_IF_ERROR(add({node}));
    }
    return absl::OkStatus();
  }

  // The nodes that read an open call get no outputs, and so wait for a later round.
  absl::Status LowerCall(int32_t index) {
    const Node& node = graph_.nodes[index];
    const bool frugal = options_.round->frugal;
    if (frugal && !round_.last) return absl::OkStatus();
    const auto number = static_cast<int32_t>(std::ranges::find(graph_.model_calls, index) -
                                             graph_.model_calls.begin());
    Expression call{Expression::ModelCall{number}, {DType::kUInt8, {0}}};
    std::vector<CallInput> inputs;
    for (size_t i = 0; i < node.inputs.size(); ++i) {
      if (node.inputs[i].node == kNone) return Invalid("a model's input cannot be skipped");
      const Expression& input = store_[call.inputs.emplace_back(rounded_inputs_[i].id())];
      const auto* source = input.As<Expression::Source>();
      inputs.push_back({input.type, source == nullptr ? std::string_view() : source->bytes()});
      if (frugal && source == nullptr) ends_.push_back(node.inputs[i].node);
    }
    if (frugal) round_.last = false;
    if (frugal && !ends_.empty()) return absl::OkStatus();
    const RoundOptions::Call& options = options_.round->calls[number];
    Round::Call& made = round_.calls[index] = {.slow = options.slow};
    ASSIGN_OR_RETURN(made.forecast, options.forecast(inputs));
    const std::set<int32_t>& read = cutter_->OutputsRead(index);
    made.open = frugal || options.open || node.decides_shape ||
                std::ranges::any_of(
                    read, [&](int32_t output) { return !made.forecast.outputs[output].certain; });
    const int32_t id = store_.Add(std::move(call));
    ends_.push_back(index);
    round_.last = round_.last && !made.open;
    if (!made.open) outputs_of_[index].resize(made.forecast.outputs.size());
    for (const int32_t output : read) {
      TensorType type = made.forecast.outputs[output].type;
      if (made.open) type = {DType::kUInt8, {RoomFor(options, output, ByteSize(type))}};
      const Value result(store_, store_.Add({Expression::Result{output}, std::move(type), {id}}));
      results_[{index, output}] = result;
      if (!made.open) outputs_of_[index][output] = {result};
    }
    return store_.status();
  }

  // A call runs again if an output outgrows its room, so a guess gets some to spare.
  int64_t RoomFor(const RoundOptions::Call& call, int32_t output, int64_t guess) const {
    const auto needed = call.output_bytes.find(output);
    if (needed != call.output_bytes.end()) return needed->second;
    constexpr int64_t kLeast = int64_t{64} << 10;
    const int64_t most = int64_t{options_.round->frugal ? 4 : 1024} << 20;
    return std::clamp(2 * std::min(guess, most), kLeast, most);
  }

  // Whether the node only gives a name to a whole model's output, which then stays on the host.
  bool RenamesResult(const Node& node) const {
    if (!cutter_.has_value() || node.op->name != "Identity") return false;
    const Node& maker = graph_.nodes[store_[rounded_inputs_[0].id()].node];
    return maker.op->name == "Model" &&
           (node.pin_class == kNone || node.pin_class == maker.pin_class);
  }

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
    if (node.op->lower == nullptr && !cutter_.has_value()) return absl::OkStatus();
    inputs_.assign(node.inputs.size(), NodeValue());
    rounded_inputs_.assign(node.inputs.size(), Value());
    for (size_t i = 0; i < inputs_.size(); ++i) {
      if (node.inputs[i].node == kNone) continue;
      if (outputs_of_[node.inputs[i].node].empty()) return absl::OkStatus();
      ASSIGN_OR_RETURN(inputs_[i], ValueAt(node.inputs[i]));
      rounded_inputs_[i] = inputs_[i].rounded;
    }
    if (node.op->lower == nullptr) return LowerCall(index);
    if (RenamesResult(node)) {
      outputs_of_[index] = {inputs_[0]};
      return absl::OkStatus();
    }
    RETURN_IF_ERROR(Call(node, rounded_inputs_, store_, folder_, false).CheckDTypes());
    if (node.op->name == "IsInf") ShowOverflow(node.inputs[0].node);
    const auto lower = [&](std::span<const Value> inputs) { return LowerFrom(index, inputs); };
    ASSIGN_OR_RETURN(outputs_of_[index], node.from_model
                                             ? LowerKeepingFloat32(node.op->name, inputs_, lower)
                                             : lower(rounded_inputs_));
    for (NodeValue& output : outputs_of_[index]) {
      output = {Distinct(output.rounded), Distinct(output.unrounded)};
    }
    return store_.status();
  }

  // Exporters widen a half type before IsInf, and that cast would pass on the unrounded value.
  void ShowOverflow(int32_t maker) {
    const Node& cast = graph_.nodes[maker];
    if (!cast.from_model || cast.op->name != "Cast") return;
    const absl::StatusOr<NodeValue> narrow = ValueAt(cast.inputs[0]);
    if (!narrow.ok() || !narrow->unrounded.present()) return;
    rounded_inputs_[0] = Cast(narrow->rounded, rounded_inputs_[0].dtype());
    inputs_[0] = {rounded_inputs_[0]};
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

  // The root that does a lowered expression's work, or kNone.
  int32_t RootOf(int32_t lowered, const Fusion& fusion) const {
    const int32_t id = rewriting_.SuccessorOf(lowered);
    if (id == kNone) return kNone;
    if (fusion.RootOf(id) != kNone) return fusion.RootOf(id);
    const auto cover = rewriting_.covered_by.find(id);
    return cover == rewriting_.covered_by.end() ? kNone : fusion.RootOf(cover->second);
  }

  Fate FateOf(int32_t node, const Fusion& fusion, std::span<const int32_t> task_of) const {
    Fate fate{Fate::Kind::kFolded};
    for (const auto& [rounded, unrounded] : outputs_of_[node]) {
      for (const Value output : {rounded, unrounded}) {
        if (!output.present() || RootOf(output.id(), fusion) == kNone) continue;
        const int32_t principal = Principal(output.id());
        fate.task = task_of[RootOf(principal, fusion)];
        if (program_.tasks[fate.task].node == node) return {Fate::Kind::kRun, fate.task};
        const int32_t maker = store_[principal].node;
        const bool fused = maker == node || graph_.nodes[maker].op->name == "Model";
        fate.kind = fused ? Fate::Kind::kFused : Fate::Kind::kMerged;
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
      if (!graph_.nodes[node].needed || !Includes(node)) continue;
      const Fate fate = program_.fates[node] = FateOf(node, fusion, task_of);
      if (fate.kind == Fate::Kind::kFused) groups[node] = groups[program_.tasks[fate.task].node];
    }
    for (int32_t i = 0; i < std::ssize(program_.tasks); ++i) {
      Task& task = program_.tasks[i];
      task.group = groups[task.node];
      if (task.kind == Task::Kind::kCall) program_.fates[task.node] = {Fate::Kind::kRun, i};
    }
  }

  Program& program_;
  const Graph& graph_;
  const ProgramOptions& options_;
  Expressions store_;
  Folder folder_;
  Rewriting rewriting_;
  std::vector<NodeValues> outputs_of_;  // By node.
  // Of the node that is being lowered.
  std::vector<NodeValue> inputs_;
  std::vector<Value> rounded_inputs_;

  std::optional<RoundCutter> cutter_;  // If the graph calls whole models.
  Round round_;
  std::map<Port, Value> results_;
  std::vector<int32_t> ends_;  // The nodes that the round must reach, if it is not the last.
};

}  // namespace

absl::Status CheckFeed(const Feed& feed, const TensorType& given) {
  const bool shape_fits =
      !feed.shape.has_value() ||
      std::ranges::equal(*feed.shape, given.shape, [](int64_t declared, int64_t size) {
        return declared == kUnknownSize || declared == size;
      });
  if (shape_fits && feed.dtype == given.dtype) return absl::OkStatus();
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
