#include "server/service/from_proto.h"

#include <absl/container/flat_hash_set.h>
#include <absl/strings/str_cat.h>

#include <algorithm>
#include <cstring>
#include <ranges>

#include "common/status_macros.h"
#include "common/text.h"
#include "gpuyard/errors.h"
#include "server/jobs/fingerprint.h"

namespace gpuyard::server {
namespace {

using google::protobuf::Value;

template <typename... Parts>
absl::Status InvalidRequest(const Parts&... parts) {
  return InvalidArgument("INVALID_REQUEST", absl::StrCat(parts...));
}

template <typename... Parts>
absl::Status InvalidTensor(const Parts&... parts) {
  return InvalidArgument("INVALID_TENSOR", absl::StrCat(parts...));
}

// Protobuf's parser has already bounded the depth.
absl::StatusOr<Attribute> ReadAttribute(const Value& value) {
  switch (value.kind_case()) {
    case Value::kBoolValue:
      return Attribute{value.bool_value()};
    case Value::kNumberValue:
      return Attribute{value.number_value()};
    case Value::kStringValue:
      return Attribute{value.string_value()};
    case Value::kStructValue:
      return InvalidArgument("INVALID_GRAPH", "an attribute cannot hold an object");
    case Value::kListValue:
      break;
    default:
      return Attribute();
  }
  Attribute::List list;
  list.reserve(value.list_value().values_size());
  for (const Value& item : value.list_value().values()) {
    ASSIGN_OR_RETURN(list.emplace_back(), ReadAttribute(item));
  }
  return Attribute{std::move(list)};
}

absl::StatusOr<TensorType> ReadType(const v1::Tensor& message) {
  TensorType type{.shape = {message.shape().begin(), message.shape().end()}};
  ASSIGN_OR_RETURN(type.dtype, ParseDType(message.dtype()));
  RETURN_IF_ERROR(ValidateType(type));
  return type;
}

absl::Status CheckData(const v1::Tensor& message, const TensorType& type) {
  if (std::ssize(message.data()) == ByteSize(type)) return absl::OkStatus();
  return InvalidTensor(TypeText(type), " takes ", ByteSize(type), " bytes, but ",
                       message.data().size(), " were sent");
}

absl::StatusOr<NodeDefinition> ReadNode(const v1::Node& message) {
  NodeDefinition node{
      .name = message.name(),
      .op = message.op(),
      .inputs = {message.inputs().begin(), message.inputs().end()},
      .device = message.device(),
      .colocate_with = {message.colocate_with().begin(), message.colocate_with().end()}};
  for (const auto& [name, value] : message.attributes().fields()) {
    ASSIGN_OR_RETURN(node.attributes[name], ReadAttribute(value));
  }
  if (!message.has_value()) return node;
  ASSIGN_OR_RETURN(const TensorType type, ReadType(message.value()));
  RETURN_IF_ERROR(CheckData(message.value(), type));
  ASSIGN_OR_RETURN(node.value, Tensor::Allocate(type));
  std::memcpy(node.value->mutable_bytes().data(), message.value().data().data(), ByteSize(type));
  return node;
}

absl::StatusOr<int32_t> FindFeed(const Graph& graph, const std::string& name) {
  const auto found = graph.node_by_name.find(name);
  if (found != graph.node_by_name.end() && graph.nodes[found->second].feed != kNone) {
    return graph.nodes[found->second].feed;
  }
  constexpr int kShown = 10;
  std::string names;
  for (const Feed& feed : graph.feeds | std::views::take(kShown)) {
    absl::StrAppend(&names, names.empty() ? "" : ", ", Quote(graph.nodes[feed.node].name));
  }
  if (graph.feeds.size() > kShown) names += " and more";
  return InvalidArgument("INVALID_TENSOR",
                         absl::StrCat("the graph has no input named ", Quote(name), "; it has ",
                                      names.empty() ? "none" : names),
                         {{"node", name}});
}

enum class Content : uint8_t { kRequired, kOptional };

bool IsStreamedTensor(const v1::Tensor& message) {
  return message.streamed() || message.has_filling_segment_id();
}

absl::StatusOr<JobInput> ReadInput(const v1::Tensor& message, Content content) {
  if (message.has_resident_id())
    return JobInput{.content = JobInput::InResident{message.resident_id()}};
  JobInput input;
  ASSIGN_OR_RETURN(input.type, ReadType(message));
  if (content == Content::kOptional && !message.has_data()) return input;
  if (IsStreamedTensor(message)) {
    input.content = JobInput::Streamed{message.filling_segment_id()};
  } else if (message.has_segment_id()) {
    input.content = JobInput::InSegment{message.segment_id()};
  } else {
    RETURN_IF_ERROR(CheckData(message, input.type));
    input.content = JobInput::Inline{message.data()};
  }
  return input;
}

// The fields that running and planning share.
template <typename Message>
absl::StatusOr<JobRequest> ReadJob(const Message& message, Caller&& caller, GraphStore& graphs,
                                   Content content) {
  if (!message.has_graph() && !message.has_prepared_id()) {
    return InvalidRequest("the request needs a graph or a prepared_id");
  }
  const std::string& precision = message.options().precision();
  if (!precision.empty() && precision != "strict" && precision != "fast") {
    return InvalidRequest("precision is ", Quote(precision), R"(; use "strict" or "fast")");
  }
  const int32_t priority = message.options().priority();
  if (priority < -kMaxPriority || priority > kMaxPriority) {
    return InvalidRequest("priority must be from ", -kMaxPriority, " to ", kMaxPriority, ", not ",
                          priority);
  }
  std::string device = HintForTask(message.options().default_device(), caller.task);
  JobRequest request{.caller = std::move(caller),
                     .default_device = std::move(device),
                     .soft_placement = message.options().soft_placement(),
                     .fast = precision == "fast",
                     .unfused = message.options().unfused(),
                     .priority = priority};
  ASSIGN_OR_RETURN(request.graph, message.has_graph()
                                      ? graphs.Add(request.caller, message.graph())
                                      : graphs.Find(request.caller.user, message.prepared_id()));
  const Graph& graph = *request.graph;
  request.inputs.resize(graph.feeds.size());
  for (const v1::Tensor& tensor : message.inputs()) {
    ASSIGN_OR_RETURN(const int32_t feed, FindFeed(graph, tensor.name()));
    absl::StatusOr<JobInput> input = ReadInput(tensor, content);
    if (request.inputs[feed].has_value()) input = InvalidTensor("it was given two tensors");
    RETURN_IF_ERROR(graph.Blame(graph.feeds[feed].node, input.status()));
    request.inputs[feed] = *std::move(input);
  }
  return request;
}

absl::flat_hash_map<std::string_view, int32_t> OutputsByName(const Graph& graph) {
  absl::flat_hash_map<std::string_view, int32_t> outputs;
  for (int32_t i = 0; i < std::ssize(graph.outputs); ++i) outputs.emplace(graph.outputs[i].name, i);
  return outputs;
}

absl::Status ReadIteration(const v1::Iteration& message, JobRequest& request) {
  constexpr int64_t kMostRepeats = std::numeric_limits<int32_t>::max();
  request.repeat = message.repeat();
  if (request.repeat < 1 || request.repeat > kMostRepeats) {
    return InvalidRequest("repeat must be from 1 to ", kMostRepeats, ", not ", request.repeat);
  }
  const Graph& graph = *request.graph;
  const auto outputs = OutputsByName(graph);
  const auto find = [&](std::string_view role, const std::string& name) -> absl::StatusOr<int32_t> {
    if (const auto found = outputs.find(name); found != outputs.end()) return found->second;
    return InvalidRequest(role, " names ", Quote(name),
                          ", which is not one of the graph's outputs");
  };
  PlanOptions::Loop& loop = request.loop.emplace(PlanOptions::Loop());
  std::vector<bool> carried(graph.feeds.size());
  for (const v1::Carry& carry : message.carry()) {
    ASSIGN_OR_RETURN(const int32_t output, find("carry", carry.output()));
    const absl::StatusOr<int32_t> feed = FindFeed(graph, carry.input());
    if (!feed.ok())
      return InvalidRequest("cannot carry ", Quote(carry.output()), ": ", feed.status().message());
    if (carried[*feed] || graph.feeds[*feed].decides_shape) {
      return graph.Blame(
          graph.feeds[*feed].node,
          InvalidRequest(carried[*feed] ? "two outputs are carried into it"
                                        : "it decides a shape, so nothing can be carried into it"));
    }
    carried[*feed] = true;
    loop.carries.push_back({output, *feed});
  }
  if (!message.until().empty()) {
    ASSIGN_OR_RETURN(loop.until, find("until", message.until()));
  }
  return absl::OkStatus();
}

absl::Status ReadKeep(const v1::RunRequest& message, JobRequest& request) {
  auto unkept = OutputsByName(*request.graph);
  absl::flat_hash_set<std::string_view> names;
  for (const v1::Keep& keep : message.keep()) {
    const auto output = unkept.extract(keep.output());
    if (output.empty()) {
      return InvalidRequest("cannot keep ", Quote(keep.output()),
                            ": it is not one of the graph's outputs, or is kept twice");
    }
    KeepRequest& kept = request.keep.emplace_back(output.mapped(), keep.name());
    if (keep.name().empty() == keep.has_lifetime()) {
      return InvalidRequest("to keep ", Quote(keep.output()),
                            " past its client, give both a name and a lifetime");
    }
    if (keep.name().empty()) continue;
    if (const absl::Status named = CheckName(keep.name()); !named.ok()) {
      return InvalidRequest("cannot keep ", Quote(keep.output()), ": ", named.message());
    }
    if (!names.insert(keep.name()).second) {
      return InvalidRequest("two outputs cannot both be kept as ", Quote(keep.name()));
    }
    ASSIGN_OR_RETURN(kept.lifetime, ReadDuration("lifetime", keep.lifetime()));
  }
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<GraphDefinition> ReadGraph(const v1::Graph& message) {
  GraphDefinition graph{.outputs = {message.outputs().begin(), message.outputs().end()}};
  graph.nodes.reserve(message.nodes_size());
  for (const v1::Node& node : message.nodes()) {
    absl::StatusOr<NodeDefinition> read = ReadNode(node);
    if (!read.ok()) {
      return WithContext(read.status(), absl::StrCat("node ", Quote(node.name())),
                         {{"node", node.name()}});
    }
    graph.nodes.push_back(*std::move(read));
  }
  return graph;
}

absl::StatusOr<JobRequest> ReadRunRequest(const v1::RunRequest& message, Caller caller,
                                          GraphStore& graphs) {
  if (message.request_id().size() > kMaxNameBytes) {
    return InvalidArgument(
        "LIMIT_EXCEEDED", absl::StrCat("request_id is past the limit of ", kMaxNameBytes, " bytes"),
        {{"limit", "name_bytes"}});
  }
  ASSIGN_OR_RETURN(JobRequest request,
                   ReadJob(message, std::move(caller), graphs, Content::kRequired));
  request.accept_shared_memory = message.accept_shared_memory();
  request.accept_partial_outputs = message.accept_partial_outputs();
  request.trace = message.trace();
  if (message.has_iteration()) RETURN_IF_ERROR(ReadIteration(message.iteration(), request));
  if (!message.keep().empty()) {
    request.request_id = message.request_id();
    RETURN_IF_ERROR(ReadKeep(message, request));
    if (!request.request_id.empty()) request.digests = std::make_shared<InputDigests>(request);
  }
  return request;
}

int64_t RequestBytes(const v1::RunRequest& message, const JobRequest& request) {
  int64_t bytes = message.has_graph() ? request.graph->Weight() : 0;
  for (const v1::Tensor& input : message.inputs()) bytes += std::ssize(input.data());
  return bytes;
}

std::vector<StreamedFeed> StreamedFeeds(const v1::RunRequest& message, const JobRequest& request) {
  const Graph& graph = *request.graph;
  std::vector<StreamedFeed> feeds;
  for (const v1::Tensor& tensor : message.inputs()) {
    if (!IsStreamedTensor(tensor)) continue;
    const int32_t feed = graph.nodes[graph.node_by_name.at(tensor.name())].feed;
    const JobInput& input = *request.inputs[feed];
    feeds.push_back({feed, ByteSize(input.type), SegmentOf(input) != 0});
  }
  return feeds;
}

absl::StatusOr<JobRequest> ReadPlanRequest(const v1::PlanRequest& message, Caller caller,
                                           GraphStore& graphs) {
  ASSIGN_OR_RETURN(JobRequest request,
                   ReadJob(message, std::move(caller), graphs, Content::kOptional));
  for (size_t i = 0; i < request.inputs.size(); ++i) {
    const Feed& feed = request.graph->feeds[i];
    if (!request.inputs[i].has_value() && feed.shape.has_value() &&
        std::ranges::count(*feed.shape, kUnknownSize) == 0) {
      request.inputs[i] = {.type = {feed.dtype, *feed.shape}};
    }
  }
  return request;
}

absl::StatusOr<int64_t> ReadModelFiles(const v1::ModelUpload& start,
                                       std::vector<ModelContent::File>& files) {
  constexpr int64_t kMostBytes = int64_t{1} << 50;
  if (!start.name().empty()) RETURN_IF_ERROR(CheckName(start.name()));
  int64_t end = 0;
  for (const v1::ModelFile& file : start.files()) {
    const bool in_order = files.empty() ? file.name().empty() : files.back().name < file.name();
    if (!in_order || file.size_bytes() < 0 || file.size_bytes() > kMostBytes - end) {
      return InvalidArgument("INVALID_REQUEST",
                             "list the model's own file first, with no name, and then the others "
                             "sorted by name, each with its size");
    }
    files.push_back({file.name(), end, file.size_bytes(), file.sha256()});
    end += BufferBytes(file.size_bytes());
  }
  if (end > 0) return end;
  return InvalidArgument("INVALID_REQUEST",
                         "an UploadModel call must begin with a `start` that lists its files");
}

absl::StatusOr<Clock::duration> ReadDuration(std::string_view field,
                                             const google::protobuf::Duration& message) {
  constexpr double kCenturySeconds = 100 * 366 * 86400.0;
  const double seconds = static_cast<double>(message.seconds()) + 1e-9 * message.nanos();
  if (seconds > 0 && seconds <= kCenturySeconds) return FromSeconds(seconds);
  return InvalidRequest(field, " must be positive and at most 100 years, not ", seconds, " s");
}

}  // namespace gpuyard::server
