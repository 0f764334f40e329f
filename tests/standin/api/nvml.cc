// libnvidia-ml: every GPU of the machine, in PCI order, whatever CUDA's variables say.
#include <fstream>
#include <map>
#include <sstream>

#include "api/nvml_calls.h"
#include "model/report.h"
#include "model/usage.h"

using namespace standin;

// For each GPU that is registered, how many of its Xids have been delivered or came too early.
struct nvmlEventSet_st {
  std::map<int, size_t> seen;
};

namespace {

nvmlReturn_t GiveHandle(int gpu, nvmlDevice_t* device) {
  return Read(HandleOf(gpu), "handle", [&](int) { return Give(device, HandleOf(gpu)); });
}

nvmlReturn_t ReadPair(nvmlDevice_t device, nvmlDevice_t other,
                      const std::function<nvmlReturn_t(int gpu, int other)>& read) {
  return ReadCard(device, "topology", [&](int gpu) {
    return ReadCard(other, "topology", [&](int peer) { return read(gpu, peer); });
  });
}

// A card's events include those of its instances.
std::vector<nvmlEventData_t> XidsOf(int card) {
  std::vector<nvmlEventData_t> events;
  std::istringstream entries(Setting("STANDIN_XIDS"));
  for (std::string entry; std::getline(entries, entry, ',');) {
    const size_t colon = entry.find(':');
    const int gpu = colon == std::string::npos ? card : std::stoi(entry);
    if (CardOf(gpu) != card) continue;
    events.push_back({.device = HandleOf(card),
                      .eventType = nvmlEventTypeXidCriticalError,
                      .eventData = std::stoull(entry.substr(colon + 1)),
                      .gpuInstanceId = IsInstance(gpu) ? GpuInstanceId(gpu) : ~0U,
                      .computeInstanceId = IsInstance(gpu) ? ComputeInstanceId(gpu) : ~0U});
  }
  return events;
}

enum class ProcessList : uint8_t { kCompute, kGraphics, kMpsClients };

std::vector<Holder> HoldersIn(ProcessList list, int gpu) {
  constexpr uint64_t kMpsServerBytes = 30 * kMiB;
  const bool display_computes = GpuNumber("STANDIN_DISPLAY_COMPUTES", gpu, 0) != 0;
  std::vector<Holder> holders;
  Holder mps_server{.pid = MpsServerPid(gpu), .bytes = kMpsServerBytes};
  for (const Holder& holder : ReadUsage(gpu).holders) {
    ProcessList its = mps_server.pid == 0 ? ProcessList::kCompute : ProcessList::kMpsClients;
    if (holder.graphics) its = ProcessList::kGraphics;
    if (its == ProcessList::kMpsClients && IsMissing("mps-clients", gpu)) {
      mps_server.bytes += holder.bytes;
    } else if (its == list ||
               (holder.graphics && display_computes && list == ProcessList::kCompute)) {
      holders.push_back(holder);
    }
  }
  if (list == ProcessList::kCompute && mps_server.pid != 0) holders.push_back(mps_server);
  if (IsMissing("process-ids", gpu)) holders.clear();
  return holders;
}

nvmlReturn_t ListProcesses(nvmlDevice_t device, ProcessList list, unsigned* count,
                           nvmlProcessInfo_t* processes) {
  return Read(device, "processes", [&](int gpu) {
    if (count == nullptr) return NVML_ERROR_INVALID_ARGUMENT;
    if (HasMigOn(gpu)) return NVML_ERROR_NO_PERMISSION;
    const std::vector<Holder> holders = HoldersIn(list, gpu);
    const unsigned capacity = *count;
    *count = holders.size();
    if (holders.size() > capacity) return NVML_ERROR_INSUFFICIENT_SIZE;
    if (!holders.empty() && processes == nullptr) return NVML_ERROR_INVALID_ARGUMENT;
    const bool sizes_are_missing = IsMissing("process-memory", gpu);
    for (const Holder& holder : holders) {
      *processes++ = {.pid = static_cast<unsigned>(Number("STANDIN_NVML_PID", holder.pid) +
                                                   Number("STANDIN_NVML_PID_OFFSET", 0)),
                      .usedGpuMemory = sizes_are_missing ? ~0ULL : holder.bytes,
                      .gpuInstanceId = ~0U,
                      .computeInstanceId = ~0U};
    }
    return NVML_SUCCESS;
  });
}

}  // namespace

nvmlReturn_t nvmlInit() {
  const auto result = static_cast<nvmlReturn_t>(Number("STANDIN_NVML_INIT_RESULT", 0));
  if (result == NVML_SUCCESS) ++users;
  return result;
}

nvmlReturn_t nvmlShutdown() {
  if (users == 0) return NVML_ERROR_UNINITIALIZED;
  --users;
  return NVML_SUCCESS;
}

const char* nvmlErrorString(nvmlReturn_t result) {
  switch (result) {
    case NVML_SUCCESS:
      return "Success";
    case NVML_ERROR_UNINITIALIZED:
      return "Uninitialized";
    case NVML_ERROR_INVALID_ARGUMENT:
      return "Invalid Argument";
    case NVML_ERROR_NOT_SUPPORTED:
      return "Not Supported";
    case NVML_ERROR_NO_PERMISSION:
      return "Insufficient Permissions";
    case NVML_ERROR_NOT_FOUND:
      return "Not Found";
    case NVML_ERROR_INSUFFICIENT_SIZE:
      return "Insufficient Size";
    case NVML_ERROR_DRIVER_NOT_LOADED:
      return "Driver Not Loaded";
    case NVML_ERROR_GPU_IS_LOST:
      return "GPU is lost";
    case NVML_ERROR_LIB_RM_VERSION_MISMATCH:
      return "Driver/library version mismatch";
    default:
      return "Unknown Error";
  }
}

nvmlReturn_t nvmlSystemGetDriverVersion(char* version, unsigned capacity) {
  if (users == 0) return NVML_ERROR_UNINITIALIZED;
  const int cuda = DriverVersion();
  const int branch = cuda >= 13000 ? 580 : cuda >= 12090 ? 575 : cuda >= 12000 ? 525 : 470;
  return CopyText(Format("%d.00", branch), version, capacity);
}

nvmlReturn_t nvmlSystemGetCudaDriverVersion(int* version) { return Give(version, DriverVersion()); }

nvmlReturn_t nvmlSystemGetProcessName(unsigned pid, char* name, unsigned capacity) {
  if (users == 0) return NVML_ERROR_UNINITIALIZED;
  std::ifstream file(Format("/proc/%u/cmdline", pid));
  std::string program;
  if (!std::getline(file, program, '\0')) return NVML_ERROR_NOT_FOUND;
  return CopyText(program.substr(0, capacity - 1), name, capacity);
}

nvmlReturn_t nvmlDeviceGetCount(unsigned* count) {
  return users == 0 ? NVML_ERROR_UNINITIALIZED : Give(count, GpuCount());
}

nvmlReturn_t nvmlDeviceGetHandleByIndex(unsigned index, nvmlDevice_t* device) {
  return GiveHandle(index, device);
}

nvmlReturn_t nvmlDeviceGetHandleByUUID(const char* uuid, nvmlDevice_t* device) {
  if (users == 0) return NVML_ERROR_UNINITIALIZED;
  if (uuid == nullptr) return NVML_ERROR_INVALID_ARGUMENT;
  for (const int gpu : AllGpus()) {
    if (UuidText(gpu) == uuid) return GiveHandle(gpu, device);
  }
  return NVML_ERROR_NOT_FOUND;
}

nvmlReturn_t nvmlDeviceGetIndex(nvmlDevice_t device, unsigned* index) {
  return Read(device, "index", [&](int gpu) { return Give(index, gpu); });
}

nvmlReturn_t nvmlDeviceGetName(nvmlDevice_t device, char* name, unsigned capacity) {
  return Read(device, "name", [&](int gpu) { return CopyText(NameOf(gpu), name, capacity); });
}

nvmlReturn_t nvmlDeviceGetUUID(nvmlDevice_t device, char* uuid, unsigned capacity) {
  return Read(device, "uuid", [&](int gpu) { return CopyText(UuidText(gpu), uuid, capacity); });
}

nvmlReturn_t nvmlDeviceGetPciInfo(nvmlDevice_t device, nvmlPciInfo_t* pci) {
  return ReadCard(device, "pci", [&](int gpu) {
    nvmlPciInfo_t info = {.bus = PciBus(gpu)};
    // NVML writes the domain with eight digits, and CUDA with four.
    CopyText(Format("00000000:%02X:00.0", info.bus), info.busId, sizeof info.busId);
    CopyText(Format("0000:%02X:00.0", info.bus), info.busIdLegacy, sizeof info.busIdLegacy);
    return Give(pci, info);
  });
}

nvmlReturn_t nvmlDeviceGetCudaComputeCapability(nvmlDevice_t device, int* major, int* minor) {
  return Read(device, "capability", [&](int gpu) {
    const int capability = ComputeCapability(gpu);
    return std::max(Give(major, capability / 10), Give(minor, capability % 10));
  });
}

nvmlReturn_t nvmlDeviceGetComputeMode(nvmlDevice_t device, nvmlComputeMode_t* mode) {
  return Read(device, "mode", [&](int gpu) { return Give(mode, ComputeMode(gpu)); });
}

nvmlReturn_t nvmlDeviceGetMemoryInfo(nvmlDevice_t device, nvmlMemory_t* memory) {
  return Read(device, "memory", [&](int gpu) {
    if (HasMigOn(gpu)) return NVML_ERROR_NO_PERMISSION;
    const Usage usage = ReadUsage(gpu);
    return Give(memory,
                nvmlMemory_t{
                    .total = TotalMemory(gpu), .free = usage.free_bytes, .used = usage.used_bytes});
  });
}

nvmlReturn_t nvmlDeviceGetMemoryInfo_v2(nvmlDevice_t device, nvmlMemory_v2_t* memory) {
  if (memory == nullptr) return NVML_ERROR_INVALID_ARGUMENT;
  if (memory->version != nvmlMemory_v2) return NVML_ERROR_ARGUMENT_VERSION_MISMATCH;
  nvmlMemory_t plain{};
  const nvmlReturn_t result = nvmlDeviceGetMemoryInfo(device, &plain);
  *memory = {
      .version = nvmlMemory_v2, .total = plain.total, .free = plain.free, .used = plain.used};
  return result;
}

nvmlReturn_t nvmlDeviceGetUtilizationRates(nvmlDevice_t device, nvmlUtilization_t* rates) {
  return Read(device, "utilization", [&](int gpu) {
    if (IsInstance(gpu) || HasMigOn(gpu)) return NVML_ERROR_NOT_SUPPORTED;
    const auto percent = static_cast<unsigned>(GpuNumber("STANDIN_UTILIZATION", gpu, 0));
    return Give(rates, nvmlUtilization_t{.gpu = percent, .memory = percent / 2});
  });
}

nvmlReturn_t nvmlDeviceGetTemperature(nvmlDevice_t device, nvmlTemperatureSensors_t /*sensor*/,
                                      unsigned* celsius) {
  return ReadCard(device, "temperature", [&](int gpu) { return Give(celsius, 40 + gpu); });
}

nvmlReturn_t nvmlDeviceGetPowerUsage(nvmlDevice_t device, unsigned* milliwatts) {
  return ReadCard(device, "power", [&](int gpu) { return Give(milliwatts, 70'000 + 1000 * gpu); });
}

nvmlReturn_t nvmlDeviceGetEnforcedPowerLimit(nvmlDevice_t device, unsigned* milliwatts) {
  return ReadCard(device, "power", [&](int) { return Give(milliwatts, 700'000); });
}

nvmlReturn_t nvmlDeviceGetComputeRunningProcesses(nvmlDevice_t device, unsigned* count,
                                                  nvmlProcessInfo_t* processes) {
  return ListProcesses(device, ProcessList::kCompute, count, processes);
}

nvmlReturn_t nvmlDeviceGetGraphicsRunningProcesses(nvmlDevice_t device, unsigned* count,
                                                   nvmlProcessInfo_t* processes) {
  return ListProcesses(device, ProcessList::kGraphics, count, processes);
}

nvmlReturn_t nvmlDeviceGetMPSComputeRunningProcesses(nvmlDevice_t device, unsigned* count,
                                                     nvmlProcessInfo_t* processes) {
  return ListProcesses(device, ProcessList::kMpsClients, count, processes);
}

nvmlReturn_t nvmlDeviceGetTotalEccErrors(nvmlDevice_t device, nvmlMemoryErrorType_t type,
                                         nvmlEccCounterType_t /*counter*/,
                                         unsigned long long* count) {
  return ReadCard(device, "ecc", [&](int gpu) {
    const bool corrected = type == NVML_MEMORY_ERROR_TYPE_CORRECTED;
    return Give(count,
                GpuNumber(corrected ? "STANDIN_ECC_CORRECTED" : "STANDIN_ECC_UNCORRECTED", gpu, 0));
  });
}

nvmlReturn_t nvmlDeviceGetTopologyCommonAncestor(nvmlDevice_t device, nvmlDevice_t other,
                                                 nvmlGpuTopologyLevel_t* level) {
  return ReadPair(device, other, [&](int gpu, int peer) {
    if (ArePeers(gpu, peer)) return Give(level, NVML_TOPOLOGY_SINGLE);
    return Give(level, gpu / 4 == peer / 4 ? NVML_TOPOLOGY_NODE : NVML_TOPOLOGY_SYSTEM);
  });
}

nvmlReturn_t nvmlDeviceGetP2PStatus(nvmlDevice_t device, nvmlDevice_t other,
                                    nvmlGpuP2PCapsIndex_t capability, nvmlGpuP2PStatus_t* status) {
  return ReadPair(device, other, [&](int gpu, int peer) {
    const int64_t group = GpuNumber("STANDIN_NVLINK", gpu, 0);
    const bool linked = capability == NVML_P2P_CAPS_INDEX_NVLINK
                            ? group != 0 && group == GpuNumber("STANDIN_NVLINK", peer, 0)
                            : ArePeers(gpu, peer);
    return Give(status, linked ? NVML_P2P_STATUS_OK : NVML_P2P_STATUS_NOT_SUPPORTED);
  });
}

nvmlReturn_t nvmlDeviceGetSupportedEventTypes(nvmlDevice_t device, unsigned long long* types) {
  return ReadCard(device, "events",
                  [&](int) { return Give(types, nvmlEventTypeXidCriticalError); });
}

nvmlReturn_t nvmlEventSetCreate(nvmlEventSet_t* set) {
  if (users == 0) return NVML_ERROR_UNINITIALIZED;
  return set == nullptr ? NVML_ERROR_INVALID_ARGUMENT : Give(set, new nvmlEventSet_st);
}

nvmlReturn_t nvmlEventSetFree(nvmlEventSet_t set) {
  delete set;
  return NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceRegisterEvents(nvmlDevice_t device, unsigned long long types,
                                      nvmlEventSet_t set) {
  return ReadCard(device, "events", [&](int gpu) {
    if (types != nvmlEventTypeXidCriticalError) return NVML_ERROR_NOT_SUPPORTED;
    set->seen[gpu] = XidsOf(gpu).size();
    return NVML_SUCCESS;
  });
}

nvmlReturn_t nvmlEventSetWait(nvmlEventSet_t set, nvmlEventData_t* event, unsigned milliseconds) {
  for (std::chrono::milliseconds left(milliseconds);; left -= kPollTime) {
    for (auto& [gpu, seen] : set->seen) {
      const std::vector<nvmlEventData_t> xids = XidsOf(gpu);
      if (seen < xids.size()) return Give(event, xids[seen++]);
    }
    if (left.count() <= 0) return NVML_ERROR_TIMEOUT;
    std::this_thread::sleep_for(kPollTime);
  }
}
