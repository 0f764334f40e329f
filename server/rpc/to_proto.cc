#include "server/rpc/to_proto.h"

#include <absl/strings/str_cat.h>

#include <algorithm>

namespace gpuyard::server {
namespace {

template <typename Message>
void WriteType(const TensorType& type, Message& message) {
  message.set_dtype(DTypeName(type.dtype));
  message.mutable_shape()->Add(type.shape.begin(), type.shape.end());
}

template <typename Message>
void WriteTime(std::chrono::nanoseconds time, Message& message) {
  message.set_seconds(time.count() / 1'000'000'000);
  message.set_nanos(static_cast<int32_t>(time.count() % 1'000'000'000));
}

void WriteOutputType(const Program& program, int32_t index, v1::Tensor& message) {
  message.set_name(program.graph->outputs[index].name);
  WriteType(program.tasks[program.outputs[index]].type, message);
}

void WriteData(std::span<const std::byte> bytes, v1::Tensor& message) {
  message.set_data(std::string_view(reinterpret_cast<const char*>(bytes.data()), bytes.size()));
}

// All but the predicted time. Messages that are joined read as one, so each entry is written by
// itself, through the same strings.
std::string EncodeReport(const Plan& plan, const Machine& machine) {
  const std::vector<Node>& nodes = plan.program->graph->nodes;
  std::string bytes;
  v1::Report message;
  for (size_t i = 0; i < nodes.size(); ++i) {
    const Report::Placement& placement = plan.report.placement[i];
    v1::Placement& entry = *message.add_placement();
    entry.set_node(nodes[i].name);
    entry.set_op(nodes[i].op->name);
    entry.set_reason(placement.reason);
    entry.set_rule(placement.rule);
    if (placement.part_of != kNone) entry.set_part_of(nodes[placement.part_of].name);
    if (placement.device != kNone) {
      entry.set_device(machine.devices[placement.device].name);
      entry.set_emulated(machine.devices[placement.device].emulated);
    }
    message.AppendToString(&bytes);
    message.Clear();
  }
  for (const std::string& warning : plan.report.warnings) message.add_warnings(warning);
  for (const std::string& shortcut : plan.report.shortcuts) message.add_shortcuts(shortcut);
  for (const Report::Copy& copy : plan.report.copies) {
    v1::Copy& entry = *message.add_copies();
    entry.set_node(nodes[copy.node].name);
    entry.set_source(machine.MemoryName(copy.source_memory));
    entry.set_destination(machine.MemoryName(copy.destination_memory));
    entry.set_size_bytes(copy.bytes);
  }
  for (int32_t memory = 0; memory < std::ssize(plan.memory); ++memory) {
    if (plan.memory[memory].bytes == 0) continue;
    v1::MemoryUse& entry = *message.add_memory();
    entry.set_device(machine.MemoryName(memory));
    entry.set_peak_bytes(plan.memory[memory].bytes);
  }
  message.AppendToString(&bytes);
  return bytes;
}

// As an unknown field, which is sent as it is. Its reader finds an ordinary one.
template <typename Response>
void WriteReport(const PlannedJob& planned, const Machine& machine, Response& response) {
  std::string& encoded = *planned.encoded_report;
  if (encoded.empty()) encoded = EncodeReport(*planned.plan, machine);
  v1::Report prediction;
  prediction.set_predicted_seconds(planned.predicted_seconds);
  response.mutable_unknown_fields()->AddLengthDelimited(Response::kReportFieldNumber,
                                                        encoded + prediction.SerializeAsString());
}

}  // namespace

std::vector<HostBytes> WriteResult(const JobResult& result, const Machine& machine,
                                   int64_t inline_budget, v1::RunResponse& message) {
  std::vector<HostBytes> streamed;
  for (const JobResult::Output& output : result.outputs) {
    v1::Tensor& tensor = *message.add_outputs();
    WriteOutputType(*result.planned.plan->program, output.index, tensor);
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
  WriteReport(result.planned, machine, message);
  message.set_wait_seconds(result.wait_seconds);
  message.set_run_seconds(result.run_seconds);
  message.set_iterations(result.iterations);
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

void WritePlan(const PlannedJob& planned, const Machine& machine, v1::PlanResponse& message) {
  const Program& program = *planned.plan->program;
  for (int32_t i = 0; i < std::ssize(program.outputs); ++i) {
    WriteOutputType(program, i, *message.add_outputs());
  }
  WriteReport(planned, machine, message);
}

void WriteResident(const Resident& resident, const Machine& machine, v1::ResidentTensor& message) {
  message.set_id(resident.id);
  message.set_name(resident.name);
  WriteType(resident.type, message);
  message.set_device(machine.devices[resident.device].name);
  message.set_size_bytes(ByteSize(resident.type));
  message.set_owner(resident.owner);
  WriteTime(std::chrono::system_clock::now().time_since_epoch() + (resident.expiry - Clock::now()),
            *message.mutable_expire_time());
}

google::protobuf::Duration ToDuration(Clock::duration duration) {
  google::protobuf::Duration message;
  WriteTime(duration, message);
  return message;
}

}  // namespace gpuyard::server
