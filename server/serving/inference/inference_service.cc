#include "server/serving/inference/inference_service.h"

#include <absl/strings/numbers.h>

#include "common/status_macros.h"
#include "common/text.h"
#include "server/base/shutting_down.h"
#include "server/serving/inference/infer_call.h"
#include "server/serving/inference/matching.h"

namespace gpuyard::server {
namespace {

// Every model is made of ONNX files or of gpuyard's ops, and clients know only this name for it.
constexpr const char* kPlatform = "onnxruntime_onnx";

// A type that the protocol lacks keeps its own name.
std::string DatatypeText(const OnnxPort& port) {
  const std::optional<Datatype> datatype = DatatypeOf(port);
  return datatype.has_value() ? std::string(DatatypeName(*datatype)) : port.dtype;
}

// The protocol cannot say that a tensor's rank is open.
Shape StatedShape(const OnnxPort& port) { return port.shape.value_or(Shape{kUnknownSize}); }

void DescribeTensor(const OnnxPort& port, inference::ModelMetadataResponse::TensorMetadata& out) {
  out.set_name(port.name);
  out.set_datatype(DatatypeText(port));
  for (const int64_t size : StatedShape(port)) out.add_shape(size);
}

template <typename Message>
void ConfigureTensor(const OnnxPort& port, bool has_rows, Message& out) {
  out.set_name(port.name);
  inference::DataType type = inference::TYPE_STRING;
  if (port.dtype != "string" && !DataType_Parse("TYPE_" + DatatypeText(port), &type)) {
    type = inference::TYPE_INVALID;
  }
  out.set_data_type(type);
  const Shape shape = StatedShape(port);
  out.mutable_dims()->Add(shape.begin() + has_rows, shape.end());
}

void DescribeStats(const ServedModel& model, inference::ModelStatistics& out) {
  const ModelStats& stats = *model.stats;
  const auto set = [](inference::StatisticDuration* duration, int64_t count, double seconds) {
    duration->set_count(count);
    duration->set_ns(static_cast<uint64_t>(std::max(seconds, 0.0) * 1e9));
  };
  out.set_name(model.name);
  out.set_version(absl::StrCat(model.version));
  out.set_last_inference(stats.last_call.value_or(WallTime()).time_since_epoch() /
                         std::chrono::milliseconds(1));
  out.set_inference_count(stats.rows);
  out.set_execution_count(stats.executions);
  inference::InferStatistics& calls = *out.mutable_inference_stats();
  set(calls.mutable_success(), stats.calls, stats.latency_seconds.sum);
  set(calls.mutable_fail(), stats.failures, stats.failure_seconds);
  set(calls.mutable_queue(), stats.calls, stats.queue_seconds);
  // Copies overlap kernels here, so their time is part of the run's.
  set(calls.mutable_compute_input(), stats.calls, 0);
  set(calls.mutable_compute_infer(), stats.calls, stats.compute_seconds);
  set(calls.mutable_compute_output(), stats.calls, 0);
  set(calls.mutable_cache_hit(), 0, 0);
  set(calls.mutable_cache_miss(), 0, 0);
}

}  // namespace

absl::StatusOr<std::optional<std::chrono::nanoseconds>> ReadTimeoutHeader(std::string_view value) {
  constexpr std::chrono::milliseconds kLongest = std::chrono::years(100);
  if (value.empty()) return std::nullopt;
  int64_t milliseconds = 0;
  if (!absl::SimpleAtoi(value, &milliseconds) || milliseconds < 0) {
    return InvalidArgument("INVALID_REQUEST",
                           "the header gpuyard-timeout-ms must be a whole number of milliseconds");
  }
  return std::min(std::chrono::milliseconds(milliseconds), kLongest);
}

void InferenceService::Infer(uint64_t id, Caller caller, InferRequest request, OnReply on_reply) {
  absl::StatusOr<ServedRef> model = Find(caller, request.model, request.version);
  if (!model.ok()) return on_reply(model.status());
  StartInferCall(setup_, id, std::move(caller), *std::move(model), std::move(request),
                 std::move(on_reply));
}

void InferenceService::Cancel(uint64_t id) {
  setup_.loop.Post([this, id] {
    setup_.jobs.Cancel(id, absl::CancelledError("the client cancelled the call, or hung up"));
  });
}

absl::Status InferenceService::ServerLive(const Caller& /*caller*/,
                                          const inference::ServerLiveRequest& /*request*/,
                                          inference::ServerLiveResponse& response) {
  response.set_live(true);
  return absl::OkStatus();
}

absl::Status InferenceService::ServerReady(const Caller& /*caller*/,
                                           const inference::ServerReadyRequest& /*request*/,
                                           inference::ServerReadyResponse& response) {
  response.set_ready(!setup_.registry.closed());
  return absl::OkStatus();
}

absl::Status InferenceService::ServerMetadata(const Caller& /*caller*/,
                                              const inference::ServerMetadataRequest& /*request*/,
                                              inference::ServerMetadataResponse& response) {
  response.set_name("gpuyard");
  response.set_version(GPUYARD_VERSION);
  for (const char* extension : {"binary_tensor_data", "model_configuration", "model_repository",
                                "schedule_policy", "statistics"}) {
    response.add_extensions(extension);
  }
  return absl::OkStatus();
}

absl::Status InferenceService::CheckReady(const Caller& caller, const std::string& name,
                                          const std::string& version) {
  ASSIGN_OR_RETURN(const ServedRef model, Find(caller, name, version));
  if (setup_.registry.closed()) return ShuttingDown();
  if (!setup_.loader.WasUnloaded(*model)) return absl::OkStatus();
  return MakeError(absl::StatusCode::kFailedPrecondition, "MODEL_UNLOADED",
                   absl::StrCat("model ", Quote(name), " was unloaded; load it, or call it"));
}

absl::Status InferenceService::ModelReady(const Caller& caller,
                                          const inference::ModelReadyRequest& request,
                                          inference::ModelReadyResponse& response) {
  response.set_ready(CheckReady(caller, request.name(), request.version()).ok());
  return absl::OkStatus();
}

absl::Status InferenceService::ModelMetadata(const Caller& caller,
                                             const inference::ModelMetadataRequest& request,
                                             inference::ModelMetadataResponse& response) {
  ASSIGN_OR_RETURN(const ServedRef model, Find(caller, request.name(), request.version()));
  ASSIGN_OR_RETURN(const NamedModel* named, setup_.catalog.Lookup(caller.user, request.name()));
  response.set_name(model->name);
  for (const auto& [number, version] : named->versions) {
    if (request.version().empty() || version == model) response.add_versions(absl::StrCat(number));
  }
  response.set_platform(kPlatform);
  for (const OnnxPort& port : model->inputs) DescribeTensor(port, *response.add_inputs());
  for (const OnnxPort& port : model->outputs) DescribeTensor(port, *response.add_outputs());
  return absl::OkStatus();
}

absl::Status InferenceService::ModelConfig(const Caller& caller,
                                           const inference::ModelConfigRequest& request,
                                           inference::ModelConfigResponse& response) {
  ASSIGN_OR_RETURN(const ServedRef model, Find(caller, request.name(), request.version()));
  const auto starts_with_rows = [](const OnnxPort& port) {
    const Shape shape = StatedShape(port);
    return !shape.empty() && shape[0] == kUnknownSize;
  };
  const bool has_rows = model->max_batch_size > 0 &&
                        std::ranges::all_of(model->inputs, starts_with_rows) &&
                        std::ranges::all_of(model->outputs, starts_with_rows);
  inference::ModelConfig& config = *response.mutable_config();
  config.set_name(model->name);
  config.set_platform(kPlatform);
  config.set_backend("onnxruntime");
  if (has_rows) {
    config.set_max_batch_size(
        static_cast<int32_t>(std::min<int64_t>(model->max_batch_size, INT32_MAX)));
    if (model->batching != Batching::kNever) config.mutable_dynamic_batching();
  }
  for (const OnnxPort& port : model->inputs) ConfigureTensor(port, has_rows, *config.add_input());
  for (const OnnxPort& port : model->outputs) ConfigureTensor(port, has_rows, *config.add_output());
  config.mutable_model_transaction_policy()->set_decoupled(false);
  return absl::OkStatus();
}

absl::Status InferenceService::ModelStatistics(const Caller& caller,
                                               const inference::ModelStatisticsRequest& request,
                                               inference::ModelStatisticsResponse& response) {
  ServedRef asked;
  if (!request.name().empty()) {
    ASSIGN_OR_RETURN(asked, Find(caller, request.name(), request.version()));
  }
  for (const NamedModel* named : setup_.catalog.List(caller.user)) {
    if (asked != nullptr && named->name != asked->name) continue;
    for (const auto& [number, model] : named->versions) {
      if (asked != nullptr && !request.version().empty() && model != asked) continue;
      DescribeStats(*model, *response.add_model_stats());
    }
  }
  return absl::OkStatus();
}

absl::Status InferenceService::RepositoryIndex(const Caller& caller,
                                               const inference::RepositoryIndexRequest& request,
                                               inference::RepositoryIndexResponse& response) {
  for (const NamedModel* named : setup_.catalog.List(caller.user)) {
    const auto add = [&](int64_t number, std::string_view problem) {
      if (request.ready() && !problem.empty()) return;
      inference::RepositoryIndexResponse::ModelIndex& entry = *response.add_models();
      entry.set_name(named->name);
      if (number > 0) entry.set_version(absl::StrCat(number));
      entry.set_state(problem.empty() ? "READY" : "UNAVAILABLE");
      entry.set_reason(problem);
    };
    for (const auto& [number, model] : named->versions) {
      add(number, setup_.loader.WasUnloaded(*model) ? "unloaded" : "");
    }
    for (const auto& [number, problem] : named->problems) add(number, problem);
  }
  return absl::OkStatus();
}

void InferenceService::RepositoryModelLoad(const Caller& caller,
                                           const inference::RepositoryModelLoadRequest& request,
                                           const Done& done) {
  if (request.parameters().empty()) return setup_.loader.Load(caller, request.model_name(), done);
  done(UnsupportedExtension("a config or files that come with a load",
                            "store the model with `gpuyard models publish`"));
}

absl::Status InferenceService::RepositoryModelUnload(
    const Caller& caller, const inference::RepositoryModelUnloadRequest& request,
    inference::RepositoryModelUnloadResponse& /*response*/) {
  return setup_.loader.Unload(caller, request.model_name());
}

absl::StatusOr<ServedRef> InferenceService::Find(const Caller& caller, const std::string& name,
                                                 const std::string& version) const {
  int64_t number = 0;
  if (!version.empty() && (!absl::SimpleAtoi(version, &number) || number < 1)) {
    return InvalidArgument(
        "INVALID_REQUEST",
        absl::StrCat("a version is a whole number from 1, not ", Quote(version)));
  }
  absl::StatusOr<ServedRef> model = setup_.catalog.Find(caller.user, name, number);
  if (model.ok() || caller.user != kAnonymous || setup_.catalog.Find(caller.user, name).ok()) {
    return model;
  }
  // It is what anyone meets who publishes a model and then tries curl.
  return MakeError(model.status().code(), ErrorReason(model.status()),
                   absl::StrCat(model.status().message(),
                                ". A caller with no token can use only models that were published "
                                "with --shared"),
                   ErrorFields(model.status()));
}

}  // namespace gpuyard::server
