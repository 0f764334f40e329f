#include "client/cpp/named_model_client.h"

#include <absl/strings/numbers.h>
#include <absl/strings/str_cat.h>

#include <algorithm>

#include "client/cpp/access.h"
#include "client/cpp/messages.h"
#include "client/cpp/model_upload.h"
#include "client/cpp/timestamps.h"
#include "common/text.h"
#include "gpuyard/errors.h"

namespace gpuyard::internal {
namespace {

constexpr std::array<std::string_view, 3> kBatchingWords = {"auto", "always", "never"};

void AddCounts(const v1::Histogram& other, v1::Histogram& total) {
  for (int i = 0; i < std::min(other.counts_size(), total.counts_size()); ++i) {
    total.set_counts(i, total.counts(i) + other.counts(i));
  }
  total.set_sum(total.sum() + other.sum());
}

void AddStats(const v1::ModelStats& other, v1::ModelStats& total) {
  total.set_calls(total.calls() + other.calls());
  total.set_failures(total.failures() + other.failures());
  total.set_rows(total.rows() + other.rows());
  total.set_executions(total.executions() + other.executions());
  total.set_queue_seconds(total.queue_seconds() + other.queue_seconds());
  total.set_compute_seconds(total.compute_seconds() + other.compute_seconds());
  AddCounts(other.batch_rows(), *total.mutable_batch_rows());
  AddCounts(other.latency_seconds(), *total.mutable_latency_seconds());
  if (other.last_call_time().seconds() > total.last_call_time().seconds()) {
    *total.mutable_last_call_time() = other.last_call_time();
  }
}

void AddOtherNode(const v1::NamedModel& other, v1::NamedModel& model) {
  for (v1::ModelVersion& version : *model.mutable_versions()) {
    const v1::ModelVersion* same = FindVersion(other, version.version());
    if (same == nullptr) continue;
    version.mutable_replicas()->MergeFrom(same->replicas());
    AddStats(same->stats(), *version.mutable_stats());
  }
}

}  // namespace

absl::StatusOr<ModelName> ModelName::Parse(std::string_view text) {
  RETURN_IF_ERROR(RequireUtf8(text, "a model's name"));
  const size_t colon = text.rfind(':');
  ModelName parsed{std::string(text.substr(0, colon))};
  if (colon == std::string_view::npos ||
      (absl::SimpleAtoi(text.substr(colon + 1), &parsed.version) && parsed.version > 0)) {
    return parsed;
  }
  return InvalidArgument(
      "INVALID_REQUEST",
      absl::StrCat(Quote(text), " is not NAME or NAME:VERSION, with a version from 1"));
}

absl::StatusOr<v1::NamedModel> NamedModelClient::Publish(const Call& call, const Model& model,
                                                         std::string_view name,
                                                         const PublishOptions& options) const {
  constexpr std::array kRunWords = {"auto", "whole", "split"};
  const std::shared_ptr<const ModelState>& state = Access::State(model);
  RETURN_IF_ERROR(RequireFiles(*state));
  v1::PublishModelRequest request;
  request.set_model_id(state->id);
  request.set_run(kRunWords[static_cast<size_t>(state->run)]);
  return Publish(call, std::move(request), {.models = {{state->id, state}}}, name, options);
}

absl::StatusOr<v1::NamedModel> NamedModelClient::Publish(const Call& call, const Graph& graph,
                                                         std::string_view name,
                                                         const PublishOptions& options) const {
  const GraphState& state = *Access::State(graph);
  RETURN_IF_ERROR(state.status);
  v1::PublishModelRequest request;
  *request.mutable_graph() = state.message;
  return Publish(call, std::move(request), state, name, options);
}

absl::StatusOr<v1::NamedModel> NamedModelClient::Publish(const Call& call,
                                                         v1::PublishModelRequest request,
                                                         const GraphState& graph,
                                                         std::string_view name,
                                                         const PublishOptions& options) const {
  RETURN_IF_ERROR(RequireUtf8(name, "a model's name"));
  RETURN_IF_ERROR(RequireUtf8(options.device.value_or(""), "a device hint"));
  request.set_name(name);
  request.set_request_id(nodes_.at(0).NewRequestId());
  request.set_version(options.version);
  if (options.shared.has_value()) request.set_shared(*options.shared);
  if (options.keep_loaded.has_value()) request.set_keep_loaded(*options.keep_loaded);
  if (options.device.has_value()) request.set_device(*options.device);
  request.set_batching(kBatchingWords[static_cast<size_t>(options.batching)]);
  request.set_max_batch_size(options.max_batch_size);
  v1::PublishModelResponse response;
  RETURN_IF_ERROR(nodes_.OnEach(call, [&](Connection& node, const Call& part) {
    return SendWithModels(node, graph, part, [&] { return node.Send(part, request, &response); });
  }));
  // Another publication may have overtaken it already.
  response.mutable_model()->set_current_version(response.version());
  return std::move(*response.mutable_model());
}

absl::StatusOr<v1::GetNamedModelResponse> NamedModelClient::Ask(const Call& call,
                                                                const ModelName& name) const {
  v1::GetNamedModelRequest request;
  request.set_name(name.name);
  request.set_version(name.version);
  v1::GetNamedModelResponse response;
  RETURN_IF_ERROR(nodes_.OnOne(call, std::nullopt, [&](Connection& node, const Call& part) {
    return node.Send(part, request, &response);
  }));
  return response;
}

absl::StatusOr<Model> NamedModelClient::Get(const Call& call, std::string_view name) const {
  ASSIGN_OR_RETURN(const ModelName parsed, ModelName::Parse(name));
  ASSIGN_OR_RETURN(const v1::GetNamedModelResponse answer, Ask(call, parsed));
  const v1::ModelVersion* version = FindVersion(
      answer.model(), parsed.version == 0 ? answer.model().current_version() : parsed.version);
  if (version == nullptr || version->outputs().empty()) return BadResponse("it lacks the version");
  auto state =
      std::make_shared<ModelState>(ModelState{.id = answer.reference(),
                                              .inputs = ToModelPorts(version->inputs()),
                                              .outputs = ToModelPorts(version->outputs())});
  state->upload.set_name(name);
  return Access::Wrap<Model>(std::shared_ptr<const ModelState>(std::move(state)));
}

absl::StatusOr<v1::NamedModel> NamedModelClient::Rollback(const Call& call,
                                                          std::string_view name) const {
  ASSIGN_OR_RETURN(ModelName wanted, ModelName::Parse(name));
  if (wanted.version == 0) {
    ASSIGN_OR_RETURN(const v1::GetNamedModelResponse answer, Ask(call, wanted));
    const int64_t current = answer.model().current_version();
    for (const v1::ModelVersion& version : answer.model().versions()) {
      if (version.version() < current) wanted.version = version.version();
    }
    if (wanted.version == 0) {
      return MakeError(absl::StatusCode::kFailedPrecondition, "NO_EARLIER_VERSION",
                       absl::StrCat("the model ", Quote(name), " has no version before ", current));
    }
  }
  v1::UpdateNamedModelRequest request;
  request.set_name(wanted.name);
  request.set_current_version(wanted.version);
  return Update(call, request);
}

absl::StatusOr<v1::NamedModel> NamedModelClient::Update(const Call& call, std::string_view name,
                                                        const UpdateModelOptions& options) const {
  RETURN_IF_ERROR(RequireUtf8(name, "a model's name"));
  v1::UpdateNamedModelRequest request;
  request.set_name(name);
  if (options.shared.has_value()) request.set_shared(*options.shared);
  if (options.keep_loaded.has_value()) request.set_keep_loaded(*options.keep_loaded);
  return Update(call, request);
}

absl::StatusOr<v1::NamedModel> NamedModelClient::Update(
    const Call& call, const v1::UpdateNamedModelRequest& request) const {
  v1::UpdateNamedModelResponse response;
  RETURN_IF_ERROR(nodes_.OnEach(call, [&](Connection& node, const Call& part) {
    return node.Send(part, request, &response);
  }));
  return std::move(*response.mutable_model());
}

absl::Status NamedModelClient::Remove(const Call& call, std::string_view name,
                                      v1::RemoveNamedModelRequest request) const {
  ASSIGN_OR_RETURN(const ModelName parsed, ModelName::Parse(name));
  request.set_name(parsed.name);
  request.set_version(parsed.version);
  // A node that was away when the model was published does not have it.
  absl::Status missing;
  bool removed = false;
  RETURN_IF_ERROR(nodes_.OnEach(call, [&](Connection& node, const Call& part) {
    v1::RemoveNamedModelResponse response;
    absl::Status status = node.Send(part, request, &response);
    removed = removed || status.ok();
    if (absl::IsNotFound(status)) missing = std::exchange(status, absl::OkStatus());
    return status;
  }));
  return removed ? absl::OkStatus() : missing;
}

absl::StatusOr<std::vector<v1::NamedModel>> NamedModelClient::List(const Call& call,
                                                                   bool all_users) const {
  std::map<std::pair<std::string, std::string>, v1::NamedModel> by_name;
  const auto read = [&](const Connection& node, v1::ListNamedModelsResponse& page) {
    for (v1::NamedModel& model : *page.mutable_models()) {
      for (v1::ModelVersion& version : *model.mutable_versions()) {
        for (std::string& device : *version.mutable_replicas()) device = node.FullName(device);
      }
      const auto [known, is_new] = by_name.try_emplace({model.name(), model.owner()}, model);
      if (!is_new) AddOtherNode(model, known->second);
    }
    return absl::OkStatus();
  };
  v1::ListNamedModelsRequest request;
  request.set_all_users(all_users);
  RETURN_IF_ERROR(nodes_.ReadPages<v1::ListNamedModelsResponse>(call, request, read));
  std::vector<v1::NamedModel> models;
  models.reserve(by_name.size());
  for (auto& [key, model] : by_name) models.push_back(std::move(model));
  return models;
}

NamedModelInfo ToNamedModelInfo(const v1::NamedModel& message) {
  NamedModelInfo info{.name = message.name(),
                      .owner = message.owner(),
                      .shared = message.shared(),
                      .keep_loaded = message.keep_loaded(),
                      .version = message.current_version(),
                      .problems = {message.problems().begin(), message.problems().end()}};
  for (const v1::ModelVersion& it : message.versions()) {
    const auto* const batching = std::ranges::find(kBatchingWords, it.batching());
    info.versions.push_back(
        {.version = it.version(),
         .publish_time = ToTime(it.publish_time()),
         .size_bytes = it.size_bytes(),
         .inputs = ToModelPorts(it.inputs()),
         .outputs = ToModelPorts(it.outputs()),
         .device = it.device(),
         .batching = batching == kBatchingWords.end()
                         ? Batching::kAuto
                         : static_cast<Batching>(batching - kBatchingWords.begin()),
         .max_batch_size = it.max_batch_size(),
         .replicas = {it.replicas().begin(), it.replicas().end()},
         .ignored_settings = {it.ignored_settings().begin(), it.ignored_settings().end()},
         .calls = it.stats().calls(),
         .failures = it.stats().failures(),
         .executions = it.stats().executions(),
         .batched = it.batching_verdict().batched(),
         .batching_reason = it.batching_verdict().reason()});
  }
  return info;
}

const v1::ModelVersion* FindVersion(const v1::NamedModel& model, int64_t version) {
  const auto found = std::ranges::find(model.versions(), version, &v1::ModelVersion::version);
  return found == model.versions().end() ? nullptr : &*found;
}

}  // namespace gpuyard::internal
