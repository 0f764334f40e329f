#include "client/cli/status_json.h"

namespace gpuyard::cli {
namespace {

template <typename T>
Json ValueOrNull(const std::optional<T>& value) {
  return value.has_value() ? Json(*value) : Json();
}

template <typename Item>
Json ListJson(const std::vector<Item>& items, Json (*write)(const Item&)) {
  Json list = Json::array();
  for (const Item& item : items) list.push_back(write(item));
  return list;
}

Json ProcessJson(const GpuProcess& process) {
  return {{"pid", process.pid},
          {"user", process.user},
          {"command", process.command},
          {"memory_bytes", ValueOrNull(process.memory_bytes)},
          {"kind", process.kind}};
}

Json HolderJson(const GpuHolder& holder) {
  return {{"lease_id", holder.lease_id},
          {"user", holder.user},
          {"purpose", holder.purpose},
          {"memory_bytes", holder.memory_bytes}};
}

Json OneDeviceJson(const Device& device) {
  return {{"name", device.name},
          {"type", device.type},
          {"uuid", device.uuid},
          {"model", device.model},
          {"state", device.state},
          {"state_cause", device.state_cause},
          {"emulated", device.emulated},
          {"memory_total_bytes", device.memory_total_bytes},
          {"memory_live_bytes", device.memory_live_bytes},
          {"memory_cached_bytes", device.memory_cached_bytes},
          {"memory_outside_bytes", ValueOrNull(device.memory_outside_bytes)},
          {"jobs", device.jobs},
          {"queued_seconds", device.queued_seconds},
          {"worker_pid", device.worker_pid},
          {"pci_id", device.pci_id},
          {"compute_capability", device.compute_capability},
          {"peers", device.peers},
          {"cores", device.cores},
          {"vector_instructions", device.vector_instructions},
          {"utilization_percent", ValueOrNull(device.utilization_percent)},
          {"temperature_celsius", ValueOrNull(device.temperature_celsius)},
          {"power_watts", ValueOrNull(device.power_watts)},
          {"power_limit_watts", ValueOrNull(device.power_limit_watts)},
          {"ecc_corrected_errors", ValueOrNull(device.ecc_corrected_errors)},
          {"ecc_uncorrected_errors", ValueOrNull(device.ecc_uncorrected_errors)},
          {"xid_errors", ValueOrNull(device.xid_errors)},
          {"last_xid", device.last_xid == 0 ? Json() : Json(device.last_xid)},
          {"processes", device.processes ? ListJson(*device.processes, ProcessJson) : Json()},
          {"holders", ListJson(device.holders, HolderJson)},
          {"queued_leases", device.queued_leases},
          {"reading_error", device.reading_error}};
}

Json JobJson(const JobInfo& job) {
  return {{"id", job.id},
          {"owner", job.owner},
          {"state", job.state},
          {"state_cause", job.state_cause},
          {"priority", job.priority},
          {"queue_position", job.queue_position},
          {"devices", job.devices},
          {"nodes", job.nodes},
          {"fraction", job.fraction},
          {"create_time", TimeJson(job.create_time)},
          {"wait_seconds", job.wait_seconds},
          {"run_seconds", job.run_seconds},
          {"predicted_seconds", job.predicted_seconds},
          {"fallback_cause", job.fallback_cause},
          {"detached", job.detached},
          {"attempts", job.attempts},
          {"expire_time", job.expire_time ? TimeJson(*job.expire_time) : Json()}};
}

Json ServerJson(const ServerInfo& server) {
  return {{"task", server.task},       {"address", server.address},
          {"state", server.state},     {"state_cause", server.state_cause},
          {"version", server.version}, {"node_id", server.node_id},
          {"user", server.user},       {"role", server.role},
          {"jobs", server.jobs},       {"queued_seconds", server.queued_seconds}};
}

Json UserJson(const UserUsage& usage) {
  return {{"user", usage.user},
          {"gpu_hours", usage.total_gpu_hours()},
          {"job_gpu_hours", usage.job_gpu_hours},
          {"leased_gpu_hours", usage.leased_gpu_hours},
          {"unleased_gpu_hours", usage.unleased_gpu_hours}};
}

Json FindingJson(const Finding& finding) {
  return {{"code", finding.code},
          {"severity", finding.severity},
          {"device", finding.device},
          {"message", finding.message},
          {"fix", finding.fix}};
}

}  // namespace

Json DevicesJson(const DeviceList& list) {
  return {{"devices", ListJson(list.devices, OneDeviceJson)}, {"notes", list.notes}};
}

Json JobsJson(const std::vector<JobInfo>& jobs) { return ListJson(jobs, JobJson); }
Json ServersJson(const std::vector<ServerInfo>& servers) { return ListJson(servers, ServerJson); }
Json UsageJson(const std::vector<UserUsage>& usage) { return ListJson(usage, UserJson); }
Json FindingsJson(const std::vector<Finding>& findings) { return ListJson(findings, FindingJson); }

}  // namespace gpuyard::cli
