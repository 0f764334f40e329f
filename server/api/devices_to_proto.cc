#include "server/api/devices_to_proto.h"

#include <absl/strings/str_cat.h>

#include <algorithm>

namespace gpuyard::server {
namespace {

// The facts that never change.
v1::Device Describe(const DeviceInfo& info, const Inventory& inventory) {
  v1::Device device;
  device.set_name(info.name);
  device.set_type(info.is_gpu ? "GPU" : "CPU");
  device.set_uuid(info.uuid);
  device.set_model(info.model);
  device.set_emulated(info.emulated);
  device.set_memory_total_bytes(info.memory_bytes);
  device.mutable_peers()->Add(info.peers.begin(), info.peers.end());
  if (info.card.has_value()) {
    device.set_pci_id(info.card->pci_id);
    device.set_mig_parent_uuid(info.card->parent_uuid);
    device.set_compute_capability(
        absl::StrCat(info.card->compute_major, ".", info.card->compute_minor));
  } else {
    device.set_cores(info.cores.threads);
    device.set_vector_instructions(inventory.vector_instructions);
  }
  return device;
}

const char* KindName(const GpuProcess& process, const LeaseView& leases, int32_t gpu) {
  if (process.kind == GpuProcess::Kind::kWorker) return "worker";
  if (process.kind == GpuProcess::Kind::kDisplay) return "display";
  if (process.kind == GpuProcess::Kind::kMpsServer) return "mps";
  return leases.LeaseOf(gpu, process.pid) == nullptr ? "unleased" : "leased";
}

void WriteSpeed(const SpeedReadings& speed, v1::Device& device) {
  if (speed.clock_mhz) device.set_clock_mhz(*speed.clock_mhz);
  if (speed.max_clock_mhz) device.set_max_clock_mhz(*speed.max_clock_mhz);
  if (speed.memory_clock_mhz) device.set_memory_clock_mhz(*speed.memory_clock_mhz);
  if (speed.max_memory_clock_mhz) device.set_max_memory_clock_mhz(*speed.max_memory_clock_mhz);
  if (speed.energy_joules) device.set_energy_joules(*speed.energy_joules);
  if (speed.pcie_rx_bytes_per_second) {
    device.set_pcie_rx_bytes_per_second(*speed.pcie_rx_bytes_per_second);
  }
  if (speed.pcie_tx_bytes_per_second) {
    device.set_pcie_tx_bytes_per_second(*speed.pcie_tx_bytes_per_second);
  }
  if (speed.pcie_generation) device.set_pcie_generation(*speed.pcie_generation);
  if (speed.pcie_lanes) device.set_pcie_lanes(*speed.pcie_lanes);
  if (speed.max_pcie_lanes) device.set_max_pcie_lanes(*speed.max_pcie_lanes);
  if (!speed.throttle_causes.has_value()) return;
  device.set_throttle_causes_known(true);
  for (const std::string& cause : *speed.throttle_causes) device.add_throttle_causes(cause);
}

void WriteReading(const StatusSources& sources, int32_t gpu, const Viewer& viewer,
                  v1::Device& device) {
  const GpuReading& reading = sources.readings.Of(gpu);
  device.set_reading_error(reading.error);
  if (reading.outside_bytes) device.set_memory_outside_bytes(*reading.outside_bytes);
  if (reading.utilization_percent) device.set_utilization_percent(*reading.utilization_percent);
  if (reading.temperature_celsius) device.set_temperature_celsius(*reading.temperature_celsius);
  if (reading.power_watts) device.set_power_watts(*reading.power_watts);
  if (reading.power_limit_watts) device.set_power_limit_watts(*reading.power_limit_watts);
  if (reading.ecc_corrected) device.set_ecc_corrected_errors(*reading.ecc_corrected);
  if (reading.ecc_uncorrected) device.set_ecc_uncorrected_errors(*reading.ecc_uncorrected);
  if (reading.xid_count) device.set_xid_errors(*reading.xid_count);
  device.set_last_xid(reading.last_xid);
  WriteSpeed(reading.speed, device);
  if (!reading.processes.has_value()) return;
  device.set_processes_known(true);
  for (const GpuProcess& process : *reading.processes) {
    v1::GpuProcess& message = *device.add_processes();
    message.set_pid(process.pid);
    message.set_user(process.user);
    message.set_command(CommandFor(viewer, process));
    if (process.memory_bytes) message.set_memory_bytes(*process.memory_bytes);
    message.set_kind(KindName(process, sources.leases, gpu));
  }
}

void WriteHolders(const LeaseView& leases, int32_t gpu, const Viewer& viewer, v1::Device& device) {
  for (const Lease* lease : leases.LeasesOn(gpu)) {
    v1::GpuHolder& holder = *device.add_holders();
    holder.set_lease_id(lease->id);
    holder.set_user(lease->owner);
    holder.set_purpose(PurposeFor(viewer, *lease));
    holder.set_memory_bytes(lease->wish.memory_bytes);
  }
  device.set_queued_leases(leases.WaitingFor(gpu));
}

}  // namespace

std::vector<v1::Device> DescribeDevices(const Parts& parts, std::string_view type,
                                        const Caller& caller) {
  const Viewer viewer = ViewerOf(caller);
  Pool& pool = parts.monitor.sources.pool;
  Scheduler& scheduler = parts.monitor.sources.scheduler;
  const Inventory& inventory = pool.inventory();
  std::vector<v1::Device> devices;
  for (int32_t i = 0; i < std::ssize(inventory.devices); ++i) {
    const DeviceInfo& info = inventory.devices[i];
    v1::Device& device = devices.emplace_back(Describe(info, inventory));
    if (caller.task.has_value()) device.set_name(absl::StrCat("/task:", *caller.task, info.name));
    device.set_jobs(scheduler.sharing().JobsOn(i));
    const DeviceState state = StateOf(parts.monitor.sources, i);
    device.set_state(DeviceState::kNames[state.kind]);
    device.set_state_cause(state.cause);
    device.set_queued_seconds(std::max(0.0, scheduler.workload().backlog()[i]));
    device.set_memory_live_bytes(pool.LedgerOf(i).live());
    device.set_memory_cached_bytes(pool.LedgerOf(i).cached());
    device.set_worker_pid(pool.WorkerPid(i));
    if (!info.is_gpu) continue;
    WriteReading(parts.monitor.sources, i, viewer, device);
    WriteHolders(parts.monitor.sources.leases, i, viewer, device);
  }
  auto first_cpu = devices.begin() + scheduler.machine().first_cpu();
  for (const DeviceInfo& info : inventory.owned_elsewhere) {
    first_cpu = devices.insert(first_cpu, Describe(info, inventory));
    first_cpu->set_state_cause(info.fault);
    first_cpu++->set_state("owned_elsewhere");
  }
  std::erase_if(devices, [&](const v1::Device& it) { return !type.empty() && it.type() != type; });
  return devices;
}

}  // namespace gpuyard::server
