#include "client/cpp/messages.h"

#include <absl/strings/str_cat.h>
#include <utf8_validity.h>

#include <algorithm>
#include <cmath>

#include "client/cpp/terminal_text.h"
#include "client/cpp/timestamps.h"
#include "common/text.h"
#include "gpuyard/errors.h"

namespace gpuyard::internal {

std::vector<ModelPort> ToModelPorts(
    const google::protobuf::RepeatedPtrField<v1::ModelPort>& ports) {
  std::vector<ModelPort> read;
  for (const v1::ModelPort& port : ports) {
    read.push_back({port.name(), port.dtype()});
    if (!port.any_shape()) read.back().shape = Shape(port.shape().begin(), port.shape().end());
  }
  return read;
}

absl::Status BadResponse(std::string_view cause) {
  return MakeError(absl::StatusCode::kInternal, "BAD_RESPONSE",
                   absl::StrCat("the server's reply is malformed: ", cause));
}

absl::Status RequireUtf8(std::string_view text, std::string_view what) {
  if (utf8_range::IsStructurallyValid(text)) return absl::OkStatus();
  return InvalidArgument("INVALID_REQUEST",
                         absl::StrCat(what, " is not UTF-8: ", Printable(Quote(text))));
}

void SetType(const TensorType& type, v1::Tensor* message) {
  message->set_dtype(DTypeName(type.dtype));
  message->mutable_shape()->Assign(type.shape.begin(), type.shape.end());
}

void SetDuration(Seconds seconds, google::protobuf::Duration* message) {
  constexpr double kLongest = 315'576'000'000;  // Protobuf's limit, ten thousand years.
  const double count =
      std::isnan(seconds.count()) ? 0 : std::clamp(seconds.count(), -kLongest, kLongest);
  message->set_seconds(static_cast<int64_t>(count));
  message->set_nanos(static_cast<int32_t>((count - std::trunc(count)) * 1e9));
}

Seconds ToSeconds(const google::protobuf::Duration& message) {
  return Seconds(static_cast<double>(message.seconds()) + message.nanos() * 1e-9);
}

namespace {

void ReadSpeed(const v1::Device& message, Device& device) {
  if (message.has_clock_mhz()) device.clock_mhz = message.clock_mhz();
  if (message.has_max_clock_mhz()) device.max_clock_mhz = message.max_clock_mhz();
  if (message.has_memory_clock_mhz()) device.memory_clock_mhz = message.memory_clock_mhz();
  if (message.has_max_memory_clock_mhz()) {
    device.max_memory_clock_mhz = message.max_memory_clock_mhz();
  }
  if (message.has_energy_joules()) device.energy_joules = message.energy_joules();
  if (message.has_pcie_rx_bytes_per_second()) {
    device.pcie_rx_bytes_per_second = message.pcie_rx_bytes_per_second();
  }
  if (message.has_pcie_tx_bytes_per_second()) {
    device.pcie_tx_bytes_per_second = message.pcie_tx_bytes_per_second();
  }
  if (message.has_pcie_generation()) device.pcie_generation = message.pcie_generation();
  if (message.has_pcie_lanes()) device.pcie_lanes = message.pcie_lanes();
  if (message.has_max_pcie_lanes()) device.max_pcie_lanes = message.max_pcie_lanes();
  if (message.throttle_causes_known()) {
    device.throttle_causes.emplace(message.throttle_causes().begin(),
                                   message.throttle_causes().end());
  }
}

}  // namespace

Device ToDevice(const v1::Device& message) {
  Device device{.name = message.name(),
                .type = message.type(),
                .model = message.model(),
                .state = message.state(),
                .state_cause = message.state_cause(),
                .emulated = message.emulated(),
                .memory_total_bytes = message.memory_total_bytes(),
                .memory_live_bytes = message.memory_live_bytes(),
                .memory_cached_bytes = message.memory_cached_bytes(),
                .jobs = message.jobs(),
                .queued_seconds = message.queued_seconds(),
                .worker_pid = message.worker_pid(),
                .uuid = message.uuid(),
                .pci_id = message.pci_id(),
                .compute_capability = message.compute_capability(),
                .peers = {message.peers().begin(), message.peers().end()},
                .cores = message.cores(),
                .vector_instructions = message.vector_instructions(),
                .queued_leases = message.queued_leases(),
                .last_xid = message.last_xid(),
                .reading_error = message.reading_error(),
                .mig_parent_uuid = message.mig_parent_uuid()};
  ReadSpeed(message, device);
  for (const v1::GpuHolder& it : message.holders()) {
    device.holders.push_back({it.lease_id(), it.user(), it.purpose(), it.memory_bytes()});
  }
  if (message.has_memory_outside_bytes())
    device.memory_outside_bytes = message.memory_outside_bytes();
  if (message.has_utilization_percent()) device.utilization_percent = message.utilization_percent();
  if (message.has_temperature_celsius()) device.temperature_celsius = message.temperature_celsius();
  if (message.has_power_watts()) device.power_watts = message.power_watts();
  if (message.has_power_limit_watts()) device.power_limit_watts = message.power_limit_watts();
  if (message.has_ecc_corrected_errors())
    device.ecc_corrected_errors = message.ecc_corrected_errors();
  if (message.has_ecc_uncorrected_errors())
    device.ecc_uncorrected_errors = message.ecc_uncorrected_errors();
  if (message.has_xid_errors()) device.xid_errors = message.xid_errors();
  if (!message.processes_known()) return device;
  device.processes = std::vector<GpuProcess>();
  for (const v1::GpuProcess& it : message.processes()) {
    device.processes->push_back(
        {it.pid(), it.user(), it.command(),
         it.has_memory_bytes() ? std::optional(it.memory_bytes()) : std::nullopt, it.kind()});
  }
  return device;
}

JobInfo ToJobInfo(const v1::Job& job) {
  JobInfo info{.id = job.id(),
               .owner = job.owner(),
               .state = job.state(),
               .state_cause = job.state_cause(),
               .priority = job.priority(),
               .queue_position = job.queue_position(),
               .devices = {job.devices().begin(), job.devices().end()},
               .nodes = job.nodes(),
               .fraction = job.fraction(),
               .create_time = ToTime(job.create_time()),
               .wait_seconds = job.wait_seconds(),
               .run_seconds = job.run_seconds(),
               .predicted_seconds = job.predicted_seconds(),
               .fallback_cause = job.fallback_cause(),
               .detached = job.detached(),
               .attempts = job.attempts()};
  if (job.has_expire_time()) info.expire_time = ToTime(job.expire_time());
  return info;
}

ModelInfo ToModelInfo(const v1::Model& message) {
  return {message.id(),
          message.name(),
          message.owner(),
          message.size_bytes(),
          ToModelPorts(message.inputs()),
          ToModelPorts(message.outputs()),
          {message.unsupported_ops().begin(), message.unsupported_ops().end()},
          {message.replicas().begin(), message.replicas().end()},
          message.keep_loaded(),
          ToTime(message.last_use_time()),
          message.batching_verdict().batched(),
          message.batching_verdict().reason()};
}

void MoveReport(v1::Report* message, Report* report) {
  report->placement.reserve(message->placement_size());
  for (v1::Placement& entry : *message->mutable_placement()) {
    report->placement.push_back(
        {.node = entry.node(),
         .op = entry.op(),
         .device = entry.device(),
         .reason = std::move(*entry.mutable_reason()),
         .rule = entry.rule(),
         .emulated = entry.emulated(),
         .part_of = entry.part_of(),
         .split_over = {entry.split_over().begin(), entry.split_over().end()},
         .model_run = entry.model_run()});
  }
  report->warnings.assign(message->warnings().begin(), message->warnings().end());
  for (const v1::Copy& copy : message->copies()) {
    report->copies.push_back({copy.node(), copy.source(), copy.destination(), copy.size_bytes()});
  }
  for (const v1::MemoryUse& use : message->memory()) {
    report->memory.push_back({use.device(), use.peak_bytes()});
  }
  report->shortcuts.assign(message->shortcuts().begin(), message->shortcuts().end());
  report->predicted_seconds = message->predicted_seconds();
  report->devices.reserve(message->devices_size());
  for (const v1::DeviceSummary& entry : message->devices()) {
    report->devices.push_back({.device = entry.device(),
                               .emulated = entry.emulated(),
                               .nodes = entry.nodes(),
                               .predicted_seconds = entry.predicted_seconds(),
                               .measured_seconds = entry.measured_seconds(),
                               .bytes_in = entry.bytes_in(),
                               .bytes_out = entry.bytes_out()});
  }
  report->summarized = message->summarized();
}

}  // namespace gpuyard::internal
