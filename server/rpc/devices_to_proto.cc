#include "server/rpc/devices_to_proto.h"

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
  device.set_state_cause(info.fault);
  device.set_emulated(info.emulated);
  device.set_memory_total_bytes(info.memory_bytes);
  device.mutable_peers()->Add(info.peers.begin(), info.peers.end());
  if (info.card.has_value()) {
    device.set_pci_id(info.card->pci_id);
    device.set_compute_capability(
        absl::StrCat(info.card->compute_major, ".", info.card->compute_minor));
  } else {
    device.set_cores(info.cores.threads);
    device.set_vector_instructions(inventory.vector_instructions);
  }
  return device;
}

}  // namespace

std::vector<v1::Device> DescribeDevices(Core& core, std::string_view type) {
  Pool& pool = core.pool;
  const Scheduler& scheduler = core.scheduler;
  const Inventory& inventory = pool.inventory();
  std::vector<v1::Device> devices;
  for (int32_t i = 0; i < std::ssize(inventory.devices); ++i) {
    const DeviceInfo& info = inventory.devices[i];
    v1::Device& device = devices.emplace_back(Describe(info, inventory));
    device.set_jobs(scheduler.dispatcher().job_counts()[i]);
    device.set_state(device.jobs() > 0 ? "busy" : "idle");
    if (!info.fault.empty()) device.set_state("faulty");
    device.set_queued_seconds(std::max(0.0, scheduler.dispatcher().backlog()[i]));
    device.set_memory_live_bytes(pool.LedgerOf(i).live());
    device.set_memory_cached_bytes(pool.LedgerOf(i).cached());
    device.set_worker_pid(pool.WorkerPid(i));
  }
  auto first_cpu = devices.begin() + scheduler.machine().first_cpu();
  for (const DeviceInfo& info : inventory.owned_elsewhere) {
    first_cpu = devices.insert(first_cpu, Describe(info, inventory));
    first_cpu++->set_state("owned_elsewhere");
  }
  std::erase_if(devices, [&](const v1::Device& it) { return !type.empty() && it.type() != type; });
  return devices;
}

}  // namespace gpuyard::server
