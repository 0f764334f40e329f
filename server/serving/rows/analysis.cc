#include "server/serving/rows/analysis.h"

#include <absl/strings/numbers.h>
#include <absl/strings/str_cat.h>

#include "common/onnx_dtype.h"
#include "common/text.h"
#include "server/serving/rows/tracer.h"

namespace gpuyard::server {
namespace {

using rows::Flaw;
using rows::Flow;
using rows::kRows;

constexpr size_t kMaxAnalysedNodes = 50'000;
constexpr size_t kMaxAnalysedValues = 200'000;
constexpr std::string_view kTooLarge = "it has too many nodes to analyse";
constexpr int64_t kTypicalSize = 64;

work::Value ValueOfAttribute(const Attribute& attribute) {
  if (const auto* flag = std::get_if<bool>(&attribute.value)) {
    return {.elements = work::Numbers{*flag ? 1.0 : 0.0}};
  }
  if (const auto* number = std::get_if<double>(&attribute.value)) {
    return {.elements = work::Numbers{*number}, .integer = *number == std::floor(*number)};
  }
  const auto* list = std::get_if<Attribute::List>(&attribute.value);
  if (list == nullptr) return {};
  work::Value value{.shape = {static_cast<double>(list->size())}};
  if (std::ssize(*list) > work::kMaxKnownElements) return value;
  work::Numbers elements;
  for (const Attribute& item : *list) {
    // An integer that a double cannot hold is written as text.
    double number = 0;
    if (const auto* plain = std::get_if<double>(&item.value)) {
      number = *plain;
    } else if (const auto* text = std::get_if<std::string>(&item.value);
               text == nullptr || !absl::SimpleAtod(*text, &number)) {
      return value;
    }
    elements.push_back(number);
  }
  value.elements = std::move(elements);
  return value;
}

// Our ops have ONNX's names and attributes, so the same rules serve them.
work::Outline::Node OutlineNodeOf(const Node& node, size_t outputs_read) {
  work::Outline::Node outline{.op = std::string(node.op->name)};
  // ONNX lacks this op, and its shape follows like a sum's.
  outline.rule = work::FindRule("", outline.op == "Atan2" ? "Sum" : outline.op);
  for (const AttributeSpec& spec : node.op->attributes) {
    const auto given = node.attributes.find(spec.name);
    const Attribute& attribute = given == node.attributes.end() ? spec.fallback : given->second;
    if (std::holds_alternative<std::monostate>(attribute.value)) continue;
    work::Outline::Attribute& it =
        outline.attributes.emplace_back(std::string(spec.name), ValueOfAttribute(attribute));
    if (const auto* text = std::get_if<std::string>(&attribute.value)) it.text = *text;
    if (spec.kind == AttributeSpec::Kind::kDType) {
      const DType dtype = ParseDType(it.text).value_or(DType::kFloat32);
      it.value.elements = {static_cast<double>(OnnxNumberOf(dtype))};
    }
  }
  // The size of each part follows from how many there are, whether or not they are all read.
  const double parts = work::Step(outline, {}, nullptr).Number("num_outputs", 0);
  outline.outputs.resize(std::max(outputs_read, static_cast<size_t>(std::clamp(parts, 0.0, 1e4))));
  return outline;
}

class GraphTracer {
 public:
  explicit GraphTracer(const RowQuestion& question)
      : question_(question),
        graph_(*question.graph),
        made_(graph_.nodes.size()),
        outputs_read_(graph_.nodes.size(), 1) {
    const auto note = [&](Port port) {
      if (port.node == kNone) return;
      outputs_read_[port.node] = std::max<size_t>(outputs_read_[port.node], port.output + 1);
    };
    for (const Node& node : graph_.nodes) std::ranges::for_each(node.inputs, note);
    std::ranges::for_each(graph_.outputs, note, &Output::port);
  }

  RowAnswer Run() && {
    size_t values = 0;
    for (const int32_t index : graph_.order) {
      if (graph_.nodes[index].needed) made_[index] = RunNode(index);
      values += graph_.nodes[index].inputs.size() + made_[index].size();
      if (values > kMaxAnalysedValues) return {RowProof::kImpossible, std::string(kTooLarge)};
      if (made_[index].empty())
        made_[index] = {rows::Lost({RowProof::kUnproven, "it has no outputs"})};
    }
    RowAnswer answer{.most_elements = tracer_.most_elements()};
    for (const int32_t index : question_.outputs) {
      const Flow& flow = FlowAt(graph_.outputs[index].port);
      const Flaw flaw = CheckOutput(graph_.outputs[index].name, flow);
      if (flaw.proof > answer.proof)
        std::tie(answer.proof, answer.reason) = std::tie(flaw.proof, flaw.reason);
      // On the publisher's word, an output that was not followed has one entry for each row.
      const double entries = flow.shape_doubted ? 1
                             : flow.has_rows()  ? flow.value.shape[0] / kRows
                                                : 0;
      answer.entries_per_row.push_back(static_cast<int64_t>(entries));
      answer.output_elements += work::Count(flow.value.shape) / (flow.has_rows() ? kRows : 1);
    }
    return answer;
  }

 private:
  const Flow& FlowAt(Port port) const {
    const std::vector<Flow>& all = made_[port.node];
    return all[std::min<size_t>(port.output, all.size() - 1)];
  }

  static Flaw CheckOutput(const std::string& name, const Flow& flow) {
    if (!flow.flaw.empty()) return flow.flaw;
    const auto impossible = [&](std::string_view problem) {
      return Flaw{RowProof::kImpossible, absl::StrCat("its output ", Quote(name), " ", problem)};
    };
    if (flow.counts_rows() || flow.row_step != 0) return impossible("counts the rows");
    if (!flow.has_rows()) return {};
    if (flow.axis == 0 && (flow.run == 0 || flow.run * kRows == flow.value.shape[0])) return {};
    return impossible("does not have one row after another along its first axis");
  }

  Flow FlowOfFeed(int32_t feed) const {
    const std::optional<RowInput>& input = question_.inputs[feed];
    if (!input.has_value()) return rows::Lost({RowProof::kImpossible, "an input is missing"});
    if (!ValidateType(input->type).ok()) {
      return rows::Lost({RowProof::kUnproven, "an input has a shape that cannot be analysed"});
    }
    if (!input->has_rows)
      return {.value = work::ValueOf({.type = input->type, .bytes = input->bytes})};
    Flow flow{.value = {.shape = {input->type.shape.begin(), input->type.shape.end()}}, .axis = 0};
    flow.value.shape[0] = kRows;
    return flow;
  }

  std::vector<Flow> RunNode(int32_t index) {
    const Node& node = graph_.nodes[index];
    if (node.feed != kNone) return {FlowOfFeed(node.feed)};
    if (node.constant != kNone) {
      const Tensor& tensor = graph_.constants[node.constant];
      const std::string_view bytes(reinterpret_cast<const char*>(tensor.bytes().data()),
                                   tensor.bytes().size());
      return {{.value = work::ValueOf({.type = tensor.type(), .bytes = bytes})}};
    }
    std::vector<const Flow*> inputs;
    inputs.reserve(node.inputs.size());
    for (const Port port : node.inputs)
      inputs.push_back(port.node == kNone ? nullptr : &FlowAt(port));
    const auto call = std::ranges::find(graph_.model_calls, index);
    if (call != graph_.model_calls.end()) {
      return RunModel(*question_.models[call - graph_.model_calls.begin()], inputs);
    }
    // A setting may be given as an attribute, where ONNX has only an input.
    std::vector<Flow> settings(node.op->inputs.size());
    for (size_t i = 0; i < settings.size(); ++i) {
      const InputSpec& spec = node.op->inputs[i];
      const auto given = node.attributes.find(spec.name);
      if (spec.use != InputSpec::Use::kSetting || given == node.attributes.end()) continue;
      inputs.resize(std::max(inputs.size(), i + 1));
      settings[i].value = ValueOfAttribute(given->second);
      if (inputs[i] == nullptr) inputs[i] = &settings[i];
    }
    return tracer_.RunOp(OutlineNodeOf(node, outputs_read_[index]), inputs, nullptr);
  }

  std::vector<Flow> RunModel(const ModelContent& model, std::vector<const Flow*> inputs) {
    if (inputs.size() != model.inputs.size()) {
      return {rows::Lost({RowProof::kImpossible, "the call replaces the default of an input"})};
    }
    std::vector<Flow> strings(inputs.size());
    for (size_t i = 0; i < inputs.size(); ++i) {
      const OnnxPort& port = model.inputs[i];
      if (inputs[i] == nullptr) continue;
      if (inputs[i]->has_rows() && port.shape.has_value() &&
          inputs[i]->axis < std::ssize(*port.shape) &&
          (*port.shape)[inputs[i]->axis] != kUnknownSize) {
        return {rows::Lost(
            {RowProof::kImpossible,
             absl::StrCat("the model's input ", Quote(port.name),
                          " has a fixed number of rows; export it with a dynamic batch size")})};
      }
      // Strings travel as bytes, with one more axis.
      if (port.dtype != "string" || inputs[i]->rank() <= inputs[i]->axis + 1) continue;
      strings[i] = *inputs[i];
      strings[i].value.shape.pop_back();
      inputs[i] = &strings[i];
    }
    return tracer_.RunModel(model.outline, inputs);
  }

  const RowQuestion& question_;
  const Graph& graph_;
  rows::Tracer tracer_;
  std::vector<std::vector<Flow>> made_;  // By node.
  std::vector<size_t> outputs_read_;
};

}  // namespace

RowAnswer AnalyzeRows(const RowQuestion& question) {
  const auto has_rows = [](const std::optional<RowInput>& it) {
    return it.has_value() && it->has_rows;
  };
  if (std::ranges::none_of(question.inputs, has_rows)) {
    return {RowProof::kImpossible,
            "none of its inputs leaves its first size open; export it with a dynamic batch size"};
  }
  if (question.graph->nodes.size() > kMaxAnalysedNodes) {
    return {RowProof::kImpossible, std::string(kTooLarge)};
  }
  return GraphTracer(question).Run();
}

RowAnswer AnalyzeTypicalCall(std::shared_ptr<const Graph> graph,
                             std::vector<std::shared_ptr<const ModelContent>> models) {
  RowQuestion question{std::move(graph), std::move(models)};
  for (const Feed& feed : question.graph->feeds) {
    Shape shape = feed.shape.value_or(Shape{kUnknownSize, kUnknownSize});
    std::ranges::replace(shape, kUnknownSize, kTypicalSize);
    question.inputs.emplace_back(RowInput{{feed.dtype, std::move(shape)}, TakesRows(feed)});
  }
  for (int32_t i = 0; i < std::ssize(question.graph->outputs); ++i) question.outputs.push_back(i);
  return AnalyzeRows(question);
}

RowAnswer AnalyzeTypicalCall(std::shared_ptr<const ModelContent> model) {
  // The analysis needs no more of a graph than this, and ports may have names that nodes cannot.
  const auto graph = std::make_shared<Graph>();
  Node call{.needed = true};
  for (const OnnxPort& port : model->inputs) {
    const auto index = static_cast<int32_t>(graph->nodes.size());
    Feed& feed = graph->feeds.emplace_back(index, DType::kUInt8, port.shape);
    if (port.dtype == "string" && feed.shape.has_value()) feed.shape->push_back(kUnknownSize);
    graph->nodes.push_back({.needed = true, .feed = index});
    graph->order.push_back(index);
    call.inputs.push_back({index});
  }
  const auto index = static_cast<int32_t>(graph->nodes.size());
  graph->nodes.push_back(std::move(call));
  graph->order.push_back(index);
  graph->model_calls = {index};
  for (int32_t i = 0; i < std::ssize(model->outputs); ++i) {
    graph->outputs.push_back({model->outputs[i].name, {index, i}});
  }
  return AnalyzeTypicalCall(graph, {std::move(model)});
}

}  // namespace gpuyard::server
