#include "server/serving/batching/call.h"

#include <absl/strings/str_cat.h>

namespace gpuyard::server {
namespace {

// An input without rows must be equal in all calls of a batch, so its bytes are part of a key.
constexpr size_t kMaxCommonInputBytes = 4096;

bool FeedHasRows(const JobRequest& request, const std::optional<LoneCall>& named, int32_t feed) {
  const std::optional<JobInput>& input = request.inputs[feed];
  if (!input.has_value() || input->type.shape.empty() || !TakesRows(request.graph->feeds[feed])) {
    return false;
  }
  if (!named.has_value()) return true;
  return TakesRows(
      named->model->body->feeds[std::ranges::find(named->feeds, feed) - named->feeds.begin()]);
}

bool FindBytes(const JobRequest& request, const JobInput& given, ModelCall::Input& input) {
  const int64_t size = ByteSize(given.type);
  if (const auto* content = std::get_if<JobInput::Inline>(&given.content)) {
    input.bytes = content->bytes;
    return std::ssize(input.bytes) == size;
  }
  const auto* segment = std::get_if<JobInput::InSegment>(&given.content);
  if (segment == nullptr || request.caller.session == nullptr) return false;
  const auto held = request.caller.session->segments.find(segment->id);
  if (held == request.caller.session->segments.end() || held->second->bytes < size) return false;
  input.segment = held->second;
  input.bytes = {reinterpret_cast<const char*>(input.segment->data()), static_cast<size_t>(size)};
  return true;
}

void AppendKeyText(std::string& key, std::string_view text) {
  absl::StrAppend(&key, text.size(), ":", text);
}

void AppendKeySizes(std::string& key, std::span<const int64_t> sizes) {
  for (const int64_t size : sizes) absl::StrAppend(&key, size, ",");
  key += ";";
}

// A graph's id differs from user to user. This is all else that such a graph has.
void AppendLoneGraph(std::string& key, const Graph& graph) {
  for (const Node& node : graph.nodes) {
    AppendKeyText(key, node.name);
    for (const Port input : node.inputs) absl::StrAppend(&key, input.node, ",");
    if (node.feed == kNone) {
      const Attributes attributes(node.attributes, node.op->attributes);
      AppendKeyText(key, attributes.Text("run"));
      AppendKeySizes(key, attributes.List("fed").value_or(Integers()));
      continue;
    }
    const Feed& feed = graph.feeds[node.feed];
    key += DTypeName(feed.dtype);
    if (feed.shape.has_value()) AppendKeySizes(key, *feed.shape);
    key += "|";
  }
  for (const auto& [name, port] : graph.outputs) {
    AppendKeyText(key, name);
    absl::StrAppend(&key, port.output, ",");
  }
}

}  // namespace

std::optional<int64_t> CountRows(const JobRequest& request, const std::optional<LoneCall>& named) {
  std::optional<int64_t> rows;
  for (int32_t feed = 0; feed < std::ssize(request.inputs); ++feed) {
    if (!FeedHasRows(request, named, feed)) continue;
    const int64_t size = request.inputs[feed]->type.shape[0];
    if (rows.value_or(size) != size) return std::nullopt;
    rows = size;
  }
  return rows;
}

bool ReadCall(ModelCall& call) {
  const JobRequest& request = call.request;
  if (request.detached || request.trace || request.loop.has_value() || !request.keep.empty()) {
    return false;
  }
  call.rows = CountRows(request, call.named).value_or(0);
  if (call.rows == 0) return false;
  call.inputs.resize(request.inputs.size());
  for (int32_t feed = 0; feed < std::ssize(request.inputs); ++feed) {
    if (!request.inputs[feed].has_value()) continue;
    ModelCall::Input& input = call.inputs[feed];
    if (!FindBytes(request, *request.inputs[feed], input)) return false;
    input.has_rows = FeedHasRows(request, call.named, feed);
    if (input.has_rows) {
      call.row_bytes += std::ssize(input.bytes) / call.rows;
    } else if (input.bytes.size() > kMaxCommonInputBytes || input.segment != nullptr) {
      // A client could change a segment after its bytes had been compared.
      return false;
    }
  }
  return call.row_bytes > 0 && call.rows * call.row_bytes <= kMaxBatchBytes / 2;
}

std::string QueueKey(const ModelCall& call) {
  const JobRequest& request = call.request;
  std::string key = absl::StrCat(request.priority, ",", request.soft_placement, request.fast,
                                 request.unfused, call.named.has_value());
  AppendKeyText(key, request.default_device);
  if (!call.named.has_value()) return key + request.graph->id;
  AppendKeyText(key, call.named->model->id);
  AppendLoneGraph(key, *request.graph);
  return key;
}

std::string GroupKey(const ModelCall& call) {
  std::string key;
  for (size_t feed = 0; feed < call.inputs.size(); ++feed) {
    key += "|";
    if (!call.request.inputs[feed].has_value()) continue;
    const auto& [dtype, shape] = call.request.inputs[feed]->type;
    const ModelCall::Input& input = call.inputs[feed];
    absl::StrAppend(&key, DTypeName(dtype), input.has_rows ? "*" : "=");
    AppendKeySizes(key, std::span(shape).subspan(input.has_rows ? 1 : 0));
    if (!input.has_rows) AppendKeyText(key, input.bytes);
  }
  return key;
}

RowQuestion QuestionAbout(const ModelCall& call) {
  const std::optional<LoneCall>& named = call.named;
  RowQuestion question{named.has_value() ? named->model->body : call.request.graph};
  for (int32_t i = 0; i < std::ssize(call.inputs); ++i) {
    const int32_t feed = named.has_value() ? named->feeds[i] : i;
    std::optional<RowInput>& input = question.inputs.emplace_back();
    if (!call.request.inputs[feed].has_value()) continue;
    input = {call.request.inputs[feed]->type, call.inputs[feed].has_rows};
    if (!input->has_rows) input->bytes = call.inputs[feed].bytes;
  }
  for (int32_t i = 0; i < std::ssize(call.request.graph->outputs); ++i) {
    question.outputs.push_back(named.has_value() ? named->outputs[i] : i);
  }
  return question;
}

}  // namespace gpuyard::server
