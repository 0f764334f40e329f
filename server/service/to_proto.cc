#include "server/service/to_proto.h"

#include <absl/strings/str_cat.h>
#include <google/protobuf/util/time_util.h>

#include <algorithm>

#include "server/report/job_trace.h"
#include "server/report/plan_drawing.h"
#include "server/report/report.h"

namespace gpuyard::server {
namespace {

using google::protobuf::util::TimeUtil;

constexpr int64_t kLeastTraceBytes = int64_t{1} << 20;

template <typename Message>
void WriteType(const TensorType& type, Message& message) {
  message.set_dtype(DTypeName(type.dtype));
  message.mutable_shape()->Add(type.shape.begin(), type.shape.end());
}

void WriteOutputType(const Program& program, int32_t index, v1::Tensor& message) {
  message.set_name(program.graph->outputs[index].name);
  WriteType(program.tasks[program.outputs[index]].type, message);
}

// Turns the type of an output's padded bytes into that of its strings, if it holds strings.
void MarkStrings(const Plan& plan, int32_t index, v1::Tensor& message) {
  if (!std::ranges::binary_search(plan.string_outputs, index)) return;
  message.set_dtype("string");
  message.set_string_bytes(message.shape(message.shape_size() - 1));
  message.mutable_shape()->RemoveLast();
}

void WriteData(std::span<const std::byte> bytes, v1::Tensor& message) {
  message.set_data(std::string_view(reinterpret_cast<const char*>(bytes.data()), bytes.size()));
}

// What a reply can still take, less some for the words that are added last.
int64_t RoomIn(const google::protobuf::MessageLite& response, const v1::Report& summary) {
  constexpr int64_t kSpareBytes = 16 << 10;
  return kMaxReplyBytes - kSpareBytes -
         static_cast<int64_t>(response.ByteSizeLong() + summary.ByteSizeLong());
}

// As an unknown field, which is sent as it is. Its reader finds an ordinary one.
template <typename Response>
void WriteReport(std::string_view entries, v1::Report& summary, Response& response) {
  summary.set_summarized(entries.empty());
  std::string encoded = absl::StrCat(entries, summary.SerializeAsString());
  response.mutable_unknown_fields()->AddLengthDelimited(Response::kReportFieldNumber,
                                                        std::move(encoded));
}

void WriteAccount(const JobResult& result, const Machine& machine, const ReplyOptions& options,
                  v1::RunResponse& message) {
  v1::Report summary = SummarizeRun(result, machine);
  const int64_t room = RoomIn(message, summary);
  const std::string_view entries =
      ReportEntries(result.planned, machine, options.detail,
                    room - (options.trace ? kLeastTraceBytes : 0), result.batch_rows > 0);
  if (options.trace) {
    JobTrace trace = TraceJob(result, machine, message.job_id(),
                              std::max(room - std::ssize(entries), kLeastTraceBytes));
    message.set_trace(std::move(trace.json));
    if (!trace.warning.empty()) summary.add_warnings(std::move(trace.warning));
  }
  WriteReport(entries, summary, message);
}

}  // namespace

int64_t MaxUnaryOutputBytes(const JobRequest& request) {
  // Generous, since a report that does not fit loses its entries.
  constexpr int64_t kEntryBytes = 400;
  constexpr int64_t kMost = int64_t{3} << 20;
  const int64_t nodes = std::ssize(request.graph->nodes);
  const int64_t account = (nodes > kMaxListedNodes ? 0 : nodes * kEntryBytes) +
                          (request.trace ? 3 * kLeastTraceBytes : 0);
  return std::clamp(kMaxReplyBytes - account, kInlineOutputBytes, kMost);
}

std::vector<HostBytes> WriteResult(const JobResult& result, const Machine& machine,
                                   const ReplyOptions& options, v1::RunResponse& message) {
  std::vector<HostBytes> streamed;
  int64_t inline_budget = options.inline_budget;
  for (const JobResult::Output& output : result.outputs) {
    v1::Tensor& tensor = *message.add_outputs();
    tensor.set_name(result.planned.plan->program->graph->outputs[output.index].name);
    WriteType(OutputType(result, output), tensor);
    MarkStrings(*result.planned.plan, output.index, tensor);
    const std::span<const std::byte> bytes = output.data.bytes;
    if (output.segment != 0) {
      tensor.set_segment_id(output.segment);
    } else if (std::ssize(bytes) <= inline_budget) {
      inline_budget -= std::ssize(bytes);
      WriteData(bytes, tensor);
    } else {
      tensor.set_streamed(true);
      streamed.push_back(output.data);
    }
  }
  for (const Resident& kept : result.kept) WriteResident(kept, machine, *message.add_kept());
  message.set_wait_seconds(result.wait_seconds);
  message.set_run_seconds(result.run_seconds);
  message.set_iterations(result.iterations);
  WriteAccount(result, machine, options, message);
  return streamed;
}

void WriteProgress(const JobProgress& progress, v1::Progress& message) {
  message.set_state("running");
  message.set_fraction(progress.fraction);
  message.set_iterations(progress.iterations);
  for (const JobResult::Output& scalar : progress.scalars) {
    v1::Tensor& tensor = *message.add_scalars();
    WriteOutputType(*progress.program, scalar.index, tensor);
    WriteData(scalar.data.bytes, tensor);
  }
}

void WritePartialOutput(const PartialOutput& output, v1::PartialOutput& message) {
  WriteOutputType(*output.program, output.index, *message.mutable_tensor());
  message.mutable_tensor()->set_segment_id(output.segment);
  message.set_ready_bytes(output.ready_bytes);
}

void WritePlan(const PlannedJob& planned, const Machine& machine, const v1::PlanRequest& request,
               v1::PlanResponse& message) {
  const Program& program = *planned.plan->program;
  for (int32_t i = 0; i < std::ssize(program.outputs); ++i) {
    v1::Tensor& tensor = *message.add_outputs();
    WriteOutputType(program, i, tensor);
    MarkStrings(*planned.plan, i, tensor);
  }
  const bool detail = request.options().detail();
  if (request.dot()) message.set_dot(DrawPlan(planned, machine, detail));
  v1::Report summary = SummarizePlan(planned, machine);
  WriteReport(ReportEntries(planned, machine, detail, RoomIn(message, summary), /*batched=*/false),
              summary, message);
}

void WriteResident(const Resident& resident, const Machine& machine, v1::ResidentTensor& message) {
  message.set_id(resident.id);
  message.set_name(resident.name);
  WriteType(resident.type, message);
  message.set_device(machine.devices[resident.device].name);
  message.set_size_bytes(ByteSize(resident.type));
  message.set_owner(resident.owner);
  *message.mutable_expire_time() = ToTimestamp(resident.expiry);
}

google::protobuf::Timestamp ToTimestamp(Clock::time_point time) {
  return ToTimestamp(std::chrono::system_clock::now() + (time - Clock::now()));
}

google::protobuf::Timestamp ToTimestamp(std::chrono::system_clock::time_point time) {
  return TimeUtil::NanosecondsToTimestamp(time.time_since_epoch() / std::chrono::nanoseconds(1));
}

google::protobuf::Duration ToDuration(Clock::duration duration) {
  return TimeUtil::NanosecondsToDuration(duration / std::chrono::nanoseconds(1));
}

}  // namespace gpuyard::server
