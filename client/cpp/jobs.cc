#include "client/cpp/jobs.h"

#include <absl/strings/str_cat.h>
#include <absl/strings/str_join.h>

#include <algorithm>
#include <utility>

#include "client/cpp/messages.h"
#include "client/cpp/model_upload.h"
#include "client/cpp/residents.h"
#include "client/cpp/small_input.h"
#include "client/cpp/string_outputs.h"
#include "client/cpp/transfer.h"
#include "common/status_macros.h"
#include "common/text.h"
#include "gpuyard/errors.h"

namespace gpuyard::internal {
namespace {

// The server's limit for a message, less room for inline inputs.
constexpr size_t kMaxGraphBytes = size_t{254} << 20;
// How often a job is sent again whose inputs were lost with a worker.
constexpr int kMaxResends = 2;

// The server takes a large constant as an input, so it would let the caller overwrite one.
absl::Status CheckConstantsAreNotFed(const Job& job) {
  for (const FedConstant& constant : job.graph.constants) {
    const auto is_carried_to = [&](const auto& carry) { return carry.second == constant.node; };
    if (!job.inputs.contains(constant.node) &&
        std::ranges::none_of(job.options.carry, is_carried_to))
      continue;
    return job.graph.Locate(InvalidArgument(
        "INVALID_TENSOR",
        absl::StrCat("the graph has no input named ", Quote(constant.node), "; that is a constant"),
        {{"node", constant.node}}));
  }
  return absl::OkStatus();
}

// Writes all that RunRequest and PlanRequest share, and lists the inputs that have elements.
template <typename Request>
absl::StatusOr<std::vector<Upload>> WriteRequest(const Job& job, Request* request) {
  RETURN_IF_ERROR(CheckConstantsAreNotFed(job));
  if (job.installation != nullptr) {
    request->set_prepared_id(job.installation->prepared_id);
  } else {
    RETURN_IF_ERROR(CheckGraph(job.graph));
    *request->mutable_graph() = job.graph.message;
  }
  if (!job.options.default_device.empty()) {
    RETURN_IF_ERROR(RequireUtf8(job.options.default_device, "the device hint"));
    request->mutable_options()->set_default_device(job.options.default_device);
  }
  if (job.options.soft_placement) request->mutable_options()->set_soft_placement(true);
  if (job.options.precision == Precision::kFast) request->mutable_options()->set_precision("fast");
  if (job.options.unfused) request->mutable_options()->set_unfused(true);
  if (job.options.priority != 0) request->mutable_options()->set_priority(job.options.priority);
  if (job.options.detail) request->mutable_options()->set_detail(true);

  std::vector<Upload> uploads;
  uploads.reserve(job.inputs.size());
  const auto add = [&]<typename Value>(const std::string& name, const Value& value) {
    v1::Tensor* message = request->add_inputs();
    message->set_name(name);
    if constexpr (std::is_same_v<Value, ResidentTensor>) {
      message->set_resident_id(value.id());
    } else if constexpr (std::is_same_v<Value, TensorType>) {
      SetType(value, message);
    } else {
      SetType(value.type(), message);
      uploads.push_back({message, &value});
    }
  };
  for (const auto& input : job.inputs) {
    RETURN_IF_ERROR(RequireUtf8(input.first, "an input's name"));
    std::visit([&](const auto& value) { add(input.first, value); }, input.second);
  }
  for (size_t i = 0; i < job.graph.constants.size(); ++i) {
    const FedConstant& constant = job.graph.constants[i];
    if (job.installation != nullptr) {
      add(constant.node, job.installation->constants[i]);
    } else {
      add(constant.node, constant.value);
    }
  }
  return uploads;
}

absl::Status RequireElements(const Job& job) {
  for (const auto& [name, value] : job.inputs) {
    if (!std::holds_alternative<TensorType>(value)) continue;
    return job.graph.Locate(
        InvalidArgument("MISSING_INPUT",
                        absl::StrCat("input ", Quote(name),
                                     " is only a type, which is enough to plan but not to run"),
                        {{"node", name}}));
  }
  return absl::OkStatus();
}

// The server's name for an output, which the caller wants to `use`.
absl::StatusOr<std::string> ReferenceTo(const GraphState& graph, const std::string& name,
                                        std::string_view use) {
  const auto output = std::ranges::find(graph.output_names, name);
  if (output != graph.output_names.end())
    return graph.message.outputs(output - graph.output_names.begin());
  return InvalidArgument(
      "INVALID_REQUEST",
      absl::StrCat("cannot ", use, " ", Quote(name), ", since the graph's outputs are ",
                   Abbreviate(absl::StrJoin(graph.output_names, ", "), 200)));
}

absl::Status WriteIteration(const Job& job, v1::RunRequest* request) {
  const RunOptions& options = job.options;
  if (!options.repeat) {
    if (options.carry.empty() && !options.until) return absl::OkStatus();
    return InvalidArgument("INVALID_REQUEST", "carry and until need repeat, the most times to run");
  }
  v1::Iteration* iteration = request->mutable_iteration();
  iteration->set_repeat(*options.repeat);
  for (const auto& [output, input] : options.carry) {
    RETURN_IF_ERROR(RequireUtf8(input, "an input's name"));
    v1::Carry* carry = iteration->add_carry();
    ASSIGN_OR_RETURN(*carry->mutable_output(), ReferenceTo(job.graph, output, "carry"));
    carry->set_input(input);
  }
  if (options.until) {
    ASSIGN_OR_RETURN(*iteration->mutable_until(),
                     ReferenceTo(job.graph, *options.until, "repeat until"));
  }
  return absl::OkStatus();
}

// Passes progress to the caller, with the scalars under the caller's names.
std::function<void(const Progress&)> ProgressHandler(const Job& job) {
  if (!job.options.on_progress) return nullptr;
  return [&job](Progress progress) {
    for (auto& [reference, value] : std::exchange(progress.scalars, {})) {
      progress.scalars.emplace(job.graph.OutputName(reference), std::move(value));
    }
    job.options.on_progress(progress);
  };
}

absl::Status WriteKeep(const GraphState& graph, const Keep& keep, v1::Keep* message) {
  ASSIGN_OR_RETURN(*message->mutable_output(), ReferenceTo(graph, keep.output, "keep"));
  RETURN_IF_ERROR(RequireUtf8(keep.name, "a tensor's name"));
  message->set_name(keep.name);
  if (keep.lifetime) SetDuration(*keep.lifetime, message->mutable_lifetime());
  return absl::OkStatus();
}

absl::StatusOr<std::vector<Upload>> WriteStart(Connection& connection, const Job& job,
                                               v1::RunRequest* start) {
  RETURN_IF_ERROR(RequireElements(job));
  ASSIGN_OR_RETURN(std::vector<Upload> uploads, WriteRequest(job, start));
  start->set_request_id(connection.NewRequestId());
  start->set_trace(job.options.trace);
  for (const Keep& entry : job.options.keep) {
    RETURN_IF_ERROR(WriteKeep(job.graph, entry, start->add_keep()));
  }
  RETURN_IF_ERROR(WriteIteration(job, start));
  return uploads;
}

// Takes all but the kept tensors. `graph` is null if the server has the caller's names.
void MoveReply(Reply& reply, const GraphState* graph, Result& result) {
  for (int i = 0; i < reply.message.outputs_size(); ++i) {
    const v1::Tensor& message = reply.message.outputs(i);
    const std::string& name = result.output_names.emplace_back(
        graph == nullptr ? message.name() : graph->OutputName(message.name()));
    if (HoldsStrings(message)) {
      result.strings.emplace(name, DecodeStrings(message, reply.outputs[i]));
    } else {
      result.outputs.emplace(name, std::move(reply.outputs[i]));
    }
  }
  MoveReport(reply.message.mutable_report(), &result);
  result.job_id = std::move(*reply.message.mutable_job_id());
  result.task = reply.message.task();
  result.wait_seconds = reply.message.wait_seconds();
  result.run_seconds = reply.message.run_seconds();
  result.iterations = reply.message.iterations();
  result.trace = std::move(*reply.message.mutable_trace());
}

absl::StatusOr<Result> RunWithoutWarnings(Connection& connection, const Job& job) {
  Reply reply;
  auto& request = reply.arena.Make<v1::RunStreamRequest>();
  ASSIGN_OR_RETURN(const std::vector<Upload> uploads,
                   WriteStart(connection, job, request.mutable_start()));
  const std::vector<Keep>& keep = job.options.keep;

  const std::function<void(const Progress&)> on_progress = ProgressHandler(job);
  absl::Status status;
  int resends = 0;
  do {
    status = SendWithModels(connection, job.graph, job.call, [&] {
      return connection.Retry(job.call, [&](const Attempt& attempt) {
        return TransferJob(connection, attempt, request, uploads, on_progress, &reply);
      });
    });
  } while (!status.ok() && ErrorReason(status) == "INPUTS_LOST" && ++resends <= kMaxResends);
  // The handles come first, so that a failed download frees what the job kept.
  Result result;
  for (int i = 0; i < std::min<int>(reply.message.kept_size(), keep.size()); ++i) {
    ASSIGN_OR_RETURN(ResidentTensor tensor,
                     MakeResident(connection, reply.message.kept(i), Ownership::kOwned));
    result.kept.emplace(keep[i].output, std::move(tensor));
  }
  if (!status.ok()) return job.graph.Locate(status);

  if (job.report != nullptr) *job.report = reply.message.report();
  MoveReply(reply, &job.graph, result);
  for (const std::string& name : job.graph.output_names) {
    if (result.outputs.contains(name) || result.strings.contains(name) ||
        result.kept.contains(name))
      continue;
    return BadResponse(absl::StrCat("it lacks the output ", Quote(name)));
  }
  return result;
}

GraphState PassThroughGraph(const std::string& name, DType dtype) {
  GraphState graph;
  v1::Node* node = graph.message.add_nodes();
  node->set_name(name);
  node->set_op("Input");
  (*node->mutable_attributes()->mutable_fields())["dtype"].set_string_value(DTypeName(dtype));
  graph.message.add_outputs(name);
  graph.output_names = {name};
  return graph;
}

}  // namespace

absl::StatusOr<Result> RunJob(Connection& connection, const Job& job) {
  absl::StatusOr<Result> result = RunWithoutWarnings(connection, job);
  if (result.ok()) connection.ShowWarnings(result->warnings);
  return result;
}

absl::StatusOr<v1::Job> SubmitJob(Connection& connection, const Job& job) {
  if (!job.options.keep.empty()) {
    return InvalidArgument("INVALID_REQUEST", "a detached job keeps no resident tensor");
  }
  v1::SubmitJobRequest request;
  v1::RunRequest& start = *request.mutable_start();
  ASSIGN_OR_RETURN(const std::vector<Upload> uploads, WriteStart(connection, job, &start));
  RETURN_IF_ERROR(RequireUtf8(job.options.request_id, "the request id"));
  if (!job.options.request_id.empty()) start.set_request_id(job.options.request_id);
  for (const std::string& name : job.graph.output_names) {
    RETURN_IF_ERROR(RequireUtf8(name, "an output's name"));
    start.add_output_names(name);
  }
  v1::SubmitJobResponse response;
  RETURN_IF_ERROR(job.graph.Locate(SendWithModels(connection, job.graph, job.call, [&] {
    return connection.Retry(job.call, [&](const Attempt& attempt) {
      return TransferSubmission(connection, attempt, request, uploads, job.options.on_progress,
                                &response);
    });
  })));
  return response.job();
}

absl::StatusOr<Result> FetchResult(Connection& connection, std::string_view id,
                                   const ResultOptions& options, const Call& call,
                                   v1::Report* report) {
  v1::GetJobResultRequest request;
  request.set_id(id);
  request.set_preview(options.preview);
  Reply reply;
  for (bool again = true; std::exchange(again, false);) {
    RETURN_IF_ERROR(connection.Retry(call, [&](const Attempt& attempt) {
      bool heard = false;
      const std::function<void(const Progress&)> on_progress = [&](const Progress& progress) {
        heard = true;
        if (options.on_progress) options.on_progress(progress);
      };
      const absl::Status status = TransferResult(connection, attempt, request, on_progress, &reply);
      // The job outlives any number of restarts, so each outage gets its own retries.
      again = heard && absl::IsUnavailable(status);
      return again ? call.Sleep(Call::kCheckInterval, "the server to come back") : status;
    }));
  }
  Result result;
  if (report != nullptr) *report = reply.message.report();
  MoveReply(reply, nullptr, result);
  connection.ShowWarnings(result.warnings);
  return result;
}

absl::StatusOr<Plan> PlanJob(Connection& connection, const Job& job) {
  v1::PlanRequest request;
  ASSIGN_OR_RETURN(const std::vector<Upload> uploads, WriteRequest(job, &request));
  for (const auto& [message, tensor] : uploads) {
    if (IsSmall(tensor->type())) message->set_data(AsText(tensor->bytes()));
  }
  request.set_dot(job.options.dot);
  v1::PlanResponse response;
  const auto send = [&] { return connection.Send(job.call, request, &response); };
  RETURN_IF_ERROR(job.graph.Locate(SendWithModels(connection, job.graph, job.call, send)));
  Plan plan;
  for (const v1::Tensor& output : response.outputs()) {
    const std::string& name = job.graph.OutputName(output.name());
    if (HoldsStrings(output)) {
      plan.strings[name].assign(output.shape().begin(), output.shape().end());
    } else {
      ASSIGN_OR_RETURN(plan.outputs[name], ToType(output));
    }
  }
  if (job.report != nullptr) *job.report = response.report();
  MoveReport(response.mutable_report(), &plan);
  plan.dot = std::move(*response.mutable_dot());
  connection.ShowWarnings(plan.warnings);
  return plan;
}

absl::StatusOr<Result> PutTensor(Connection& connection, const Tensor& tensor,
                                 const RunOptions& options, const Call& call) {
  const std::string& name = options.keep.at(0).output;
  ASSIGN_OR_RETURN(
      Result result,
      RunWithoutWarnings(
          connection,
          {PassThroughGraph(name, tensor.dtype()), nullptr, {{name, tensor}}, options, call}));
  if (result.kept.empty()) return BadResponse("it lacks the kept tensor");
  return result;
}

absl::StatusOr<Tensor> DownloadTensor(Connection& connection, const ResidentTensor& tensor,
                                      const Call& call) {
  const std::string name = "tensor";
  ASSIGN_OR_RETURN(
      Result result,
      RunWithoutWarnings(
          connection,
          {PassThroughGraph(name, tensor.type().dtype), nullptr, {{name, tensor}}, {}, call}));
  return std::move(result.outputs[name]);
}

absl::Status CheckGraph(const GraphState& graph) {
  RETURN_IF_ERROR(graph.status);
  const size_t size = graph.message.ByteSizeLong();
  if (size <= kMaxGraphBytes) return absl::OkStatus();
  return graph.Locate(InvalidArgument(
      "LIMIT_EXCEEDED",
      absl::StrCat("the graph takes ", BytesText(size), ", and the limit is ",
                   BytesText(kMaxGraphBytes), "; split it, or pass large arrays as inputs"),
      {{"limit", "message_bytes"}}));
}

}  // namespace gpuyard::internal
