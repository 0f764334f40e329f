#include "server/monitor/device_state.h"

#include <absl/strings/str_cat.h>
#include <absl/strings/str_join.h>

#include "common/text.h"
#include "server/leases/wording.h"

namespace gpuyard::server {
namespace {

std::string HoldersText(const std::vector<const Lease*>& leases) {
  return absl::StrJoin(leases, ", ", [](std::string* out, const Lease* lease) {
    if (!lease->wish.exclusive()) absl::StrAppend(out, BytesText(lease->wish.memory_bytes), " ");
    absl::StrAppend(out, "held by ", lease->owner, " (lease ", lease->id,
                    lease->state == Lease::State::kEnding ? ", ending)" : ")");
  });
}

// Empty if nobody uses it without a lease.
std::string OccupantsText(const StatusSources& sources, int32_t gpu) {
  const std::vector<GpuProcess> processes = UnleasedProcesses(sources, gpu);
  if (processes.empty()) return "";
  const auto name = [](std::string* out, const GpuProcess& it) { *out += ProcessText(it); };
  return absl::StrCat("used without a lease by ", absl::StrJoin(processes, ", ", name));
}

}  // namespace

std::vector<int32_t> StatusSources::Cards() const {
  std::vector<int32_t> cards;
  for (int32_t gpu = 0; gpu < gpu_count(); ++gpu) {
    if (!device(gpu).card.has_value()) break;
    if (device(gpu).part == 0) cards.push_back(gpu);
  }
  return cards;
}

bool StatusSources::IsFirstOnItsCard(int32_t gpu) const {
  const std::string& parent = device(gpu).card->parent_uuid;
  for (int32_t other = 0; other < gpu && !parent.empty(); ++other) {
    if (device(other).card->parent_uuid == parent) return false;
  }
  return true;
}

DeviceState StateOf(const StatusSources& sources, int32_t device) {
  const DeviceInfo& info = sources.device(device);
  if (!info.fault.empty() && !info.leases_only()) return {DeviceState::kFaulty, info.fault};
  if (info.is_gpu) {
    const std::string holders = HoldersText(sources.leases.LeasesOn(device));
    const auto with_holders = [&](const std::string& cause) {
      return holders.empty() ? cause : absl::StrCat(holders, "; ", cause);
    };
    std::string fault = sources.readings.Of(device).fault;
    if (fault.empty()) fault = sources.scheduler.sharing().FaultOf(device);
    if (!fault.empty()) return {DeviceState::kFaulty, with_holders(fault)};
    const std::string drain = sources.leases.DrainCause(device);
    if (!drain.empty()) return {DeviceState::kDraining, with_holders(drain)};
    const std::string occupants = OccupantsText(sources, device);
    if (!holders.empty()) {
      return {DeviceState::kLeased,
              absl::StrCat(holders, occupants.empty() ? "" : ", and ", occupants)};
    }
    if (!occupants.empty()) return {DeviceState::kOccupied, occupants};
  }
  const int32_t jobs = sources.scheduler.sharing().JobsOn(device);
  if (jobs == 0) return {DeviceState::kIdle, info.is_gpu ? sources.leases.BookedCause(device) : ""};
  return {DeviceState::kBusy, absl::StrCat("running ", jobs, jobs == 1 ? " job" : " jobs")};
}

std::vector<GpuProcess> UnleasedProcesses(const StatusSources& sources, int32_t gpu) {
  std::vector<GpuProcess> processes =
      sources.readings.Of(gpu).processes.value_or(std::vector<GpuProcess>());
  std::erase_if(processes, [&](const GpuProcess& it) {
    return it.kind != GpuProcess::Kind::kCompute || sources.leases.LeaseOf(gpu, it.pid) != nullptr;
  });
  return processes;
}

}  // namespace gpuyard::server
