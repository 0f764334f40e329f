#include "server/jobs/fingerprint.h"

#include <absl/strings/str_cat.h>
#include <absl/strings/str_join.h>

#include <bit>
#include <numeric>

#include "common/text.h"

namespace gpuyard::server {
namespace {

// With its length, so that no text can pass for the fields around it.
std::string Delimited(std::string_view text) { return absl::StrCat(text.size(), ":", text); }

std::string TypeDigest(const TensorType& type) {
  return absl::StrCat(DTypeName(type.dtype), "[", absl::StrJoin(type.shape, ","), "]");
}

std::string ValueDigest(const TensorType& type, std::string_view bytes) {
  return absl::StrCat(TypeDigest(type), QuickHash(bytes));
}

void DescribeAttribute(const Attribute& attribute, std::string& text) {
  if (const auto* flag = std::get_if<bool>(&attribute.value)) {
    text += *flag ? "true" : "false";
  } else if (const auto* number = std::get_if<double>(&attribute.value)) {
    absl::StrAppend(&text, "#", std::bit_cast<uint64_t>(*number));
  } else if (const auto* word = std::get_if<std::string>(&attribute.value)) {
    text += Delimited(*word);
  } else if (const auto* list = std::get_if<Attribute::List>(&attribute.value)) {
    text += '[';
    for (const Attribute& item : *list) DescribeAttribute(item, text);
    text += ']';
  }
  text += ',';
}

// Numbers the nodes in the order in which a walk from the outputs meets them, so that equal graphs
// get equal numbers however they were written.
class NodeNumbers {
 public:
  explicit NodeNumbers(const Graph& graph) : numbers_(graph.nodes.size(), kNone) {}

  std::string Describe(Port port) {
    if (port.node == kNone) return "none,";
    if (numbers_[port.node] == kNone) {
      numbers_[port.node] = static_cast<int32_t>(met_.size());
      met_.push_back(port.node);
    }
    return absl::StrCat(numbers_[port.node], ".", port.output, ",");
  }
  std::optional<int32_t> TakeNext() {
    return taken_ < met_.size() ? std::optional(met_[taken_++]) : std::nullopt;
  }
  int32_t Of(int32_t node) const { return numbers_[node]; }

 private:
  std::vector<int32_t> numbers_;
  std::vector<int32_t> met_;
  size_t taken_ = 0;
};

std::string DescribeOperation(const Graph& graph, const Node& node, NodeNumbers& numbers) {
  if (node.feed != kNone) return "feed;";
  if (node.constant != kNone) {
    const Tensor& value = graph.constants[node.constant];
    return ValueDigest(value.type(),
                       {reinterpret_cast<const char*>(value.bytes().data()), value.bytes().size()});
  }
  std::string text = absl::StrCat(node.op->name, "(");
  for (const Port input : node.inputs) text += numbers.Describe(input);
  text += ')';
  for (const auto& [name, attribute] : node.attributes) {
    text += Delimited(name);
    DescribeAttribute(attribute, text);
  }
  return text += ';';
}

template <typename NumberOfFeed>
std::string DescribeOptions(const JobRequest& request, const NumberOfFeed& number_of_feed) {
  std::string text = absl::StrCat(request.fast ? "fast," : "", request.unfused ? "unfused," : "");
  if (!request.loop.has_value()) return text;
  std::vector<std::pair<int32_t, int32_t>> carries;
  carries.reserve(request.loop->carries.size());
  for (const auto& [output, feed] : request.loop->carries) {
    carries.emplace_back(output, number_of_feed(feed));
  }
  std::ranges::sort(carries);
  return absl::StrCat(text, "repeat ", request.repeat, " until ", request.loop->until, " carry ",
                      absl::StrJoin(carries, ",", absl::PairFormatter(">")), ";");
}

}  // namespace

InputDigests::InputDigests(const JobRequest& request) : inputs_(request.inputs.size()) {
  for (size_t feed = 0; feed < inputs_.size(); ++feed) {
    const std::optional<JobInput>& input = request.inputs[feed];
    if (!input.has_value()) continue;
    if (const auto* given = std::get_if<JobInput::Inline>(&input->content)) {
      inputs_[feed].digest = ValueDigest(input->type, given->bytes);
    } else if (const auto* resident = std::get_if<JobInput::InResident>(&input->content)) {
      inputs_[feed].digest = Delimited(resident->id);
    } else {
      inputs_[feed] = {TypeDigest(input->type), QuickHasher()};
    }
  }
}

void InputDigests::Append(int32_t feed, std::string_view bytes) {
  if (std::optional<QuickHasher>& pieces = inputs_[feed].pieces) pieces->Append(bytes);
}

void InputDigests::SetValue(int32_t feed, const TensorType& type, std::string_view bytes) {
  SetDigest(feed, ValueDigest(type, bytes));
}

std::string InputDigests::Of(int32_t feed) const {
  const Input& input = inputs_[feed];
  return input.pieces.has_value() ? input.digest + input.pieces->Hash() : input.digest;
}

Computation Computation::OfDetached(const JobRequest& request,
                                    std::span<const std::string> output_names) {
  const Graph& graph = *request.graph;
  Computation computation;
  QuickHasher hasher;
  NodeNumbers numbers(graph);
  for (size_t i = 0; i < graph.outputs.size(); ++i) {
    hasher.Append(Delimited(i < output_names.size() ? output_names[i] : graph.outputs[i].name));
    hasher.Append(numbers.Describe(graph.outputs[i].port));
  }
  while (const std::optional<int32_t> next = numbers.TakeNext()) {
    const Node& node = graph.nodes[*next];
    hasher.Append(DescribeOperation(graph, node, numbers));
    if (node.feed != kNone) computation.feeds_.push_back(node.feed);
  }
  computation.description_ = absl::StrCat(
      hasher.Hash(), request.trace ? "trace," : "",
      DescribeOptions(request, [&](int32_t feed) { return numbers.Of(graph.feeds[feed].node); }));
  return computation;
}

Computation Computation::OfKeeping(const JobRequest& request) {
  Computation computation;
  computation.description_ = absl::StrCat(request.graph->id, Delimited(request.default_device),
                                          DescribeOptions(request, std::identity()));
  for (const KeepRequest& keep : request.keep) {
    absl::StrAppend(&computation.description_, "keep ", keep.output, " ", Delimited(keep.name),
                    keep.lifetime.value_or(Clock::duration()).count(), ";");
  }
  computation.feeds_.resize(request.inputs.size());
  std::iota(computation.feeds_.begin(), computation.feeds_.end(), 0);
  return computation;
}

std::string Computation::Fingerprint(const InputDigests& inputs) const {
  std::string text = description_;
  for (const int32_t feed : feeds_) absl::StrAppend(&text, "|", inputs.Of(feed));
  return QuickHash(text);
}

absl::Status RequestIdReused(const std::string& request_id, std::string_view earlier_use,
                             ErrorFieldMap fields) {
  fields["request_id"] = request_id;
  return MakeError(absl::StatusCode::kAlreadyExists, "REQUEST_ID_REUSED",
                   absl::StrCat("the request id ", Quote(request_id), " already ", earlier_use,
                                ", from another graph, other inputs or other options; give this "
                                "request an id of its own"),
                   fields);
}

}  // namespace gpuyard::server
