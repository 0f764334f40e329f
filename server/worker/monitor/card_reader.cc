#include "server/worker/monitor/card_reader.h"

#include <absl/strings/ascii.h>
#include <absl/strings/escaping.h>
#include <absl/strings/str_cat.h>

#include <algorithm>
#include <array>
#include <fstream>
#include <sstream>

#include "server/base/user_name.h"

namespace gpuyard::server {
namespace {

// Some of these hold a compute context too. The kernel cuts names at 15 bytes.
constexpr std::array<std::string_view, 9> kDisplayServers = {
    "X",        "Xorg",         "Xwayland", "gnome-shell",    "mutter",
    "kwin_x11", "kwin_wayland", "sway",     "gnome-remote-de"};

constexpr std::string_view kMpsServer = "nvidia-cuda-mps";

// A desktop's file managers, terminals and browsers are listed as both drawing and computing. So
// are renderers and simulators, which are told apart by holding more than this.
constexpr int64_t kMostDesktopProgramBytes = int64_t{1} << 30;

bool IsSameProcess(const nvmlProcessInfo_t& a, const nvmlProcessInfo_t& b) {
  return a.pid == b.pid && (a.pid != kAnonymousPid || a.usedGpuMemory == b.usedGpuMemory);
}

bool IsListed(const nvmlProcessInfo_t& process, const std::vector<nvmlProcessInfo_t>& list) {
  return std::ranges::any_of(list, [&](const auto& it) { return IsSameProcess(it, process); });
}

// As one line of printable ASCII, since a process may put any bytes there.
std::string CommandLineOf(int32_t pid) {
  constexpr size_t kMostBytes = 1024;
  std::string bytes(kMostBytes, '\0');
  std::ifstream file(absl::StrCat("/proc/", pid, "/cmdline"));
  bytes.resize(file.read(bytes.data(), kMostBytes).gcount());
  std::ranges::replace(bytes, '\0', ' ');
  std::string line;
  for (const char& byte : absl::StripTrailingAsciiWhitespace(bytes)) {
    line += absl::ascii_isprint(byte) ? std::string(1, byte) : absl::CHexEscape({&byte, 1});
  }
  return line;
}

bool IsHardwareFault(nvmlReturn_t result) {
  return result == NVML_ERROR_GPU_IS_LOST || result == NVML_ERROR_RESET_REQUIRED ||
         result == NVML_ERROR_IRQ_ISSUE || result == NVML_ERROR_INSUFFICIENT_POWER;
}

}  // namespace

GpuSample CardReader::Read() {
  gave_any_ = false;
  GpuSample sample;
  failure_ = FindHandles();
  if (failure_ == NVML_ERROR_NOT_FOUND && gpu_instance_.has_value()) {
    return {.error = "its MIG instance no longer exists", .broken = true};
  }
  if (failure_ == NVML_SUCCESS) {
    sample.processes = ReadProcesses();
    ReadSensors(sample);
    sample.new_xids = TakeXids();
    sample.recovery_action = ReadRecoveryAction();
    sample.speed = speed_.Read(nvml_, card_);
  }
  if (failure_ == NVML_SUCCESS || (gave_any_ && !IsHardwareFault(failure_))) return sample;
  return {
      .error = absl::StrCat("NVML says: ", nvml_.nvmlErrorString(failure_), " (", failure_, ")"),
      .broken = IsHardwareFault(failure_) || failure_ == NVML_ERROR_UNKNOWN,
      .new_xids = sample.new_xids};
}

nvmlReturn_t CardReader::FindHandles() {
  // Once a card has been divided anew, an old handle may stand for another instance.
  if (gpu_instance_.has_value() && device_ != nullptr && nvml_.UuidOf(device_) != uuid_) {
    device_ = nullptr;
  }
  if (device_ != nullptr) return NVML_SUCCESS;
  nvmlDevice_t found = nullptr;
  nvmlReturn_t result = nvml_.nvmlDeviceGetHandleByUUID(uuid_.c_str(), &found);
  if (result != NVML_SUCCESS) return result;
  card_ = found;
  if (uuid_.starts_with("MIG-")) {
    result = nvml_.nvmlDeviceGetDeviceHandleFromMigDeviceHandle(found, &card_);
    if (result != NVML_SUCCESS) return result;
    result = nvml_.nvmlDeviceGetGpuInstanceId(found, &gpu_instance_.emplace());
  }
  if (result == NVML_SUCCESS) device_ = found;
  return result;
}

int32_t CardReader::ClosenessTo(nvmlDevice_t other) const {
  if (gpu_instance_.has_value()) return 0;  // An instance reaches no other's memory.
  constexpr int32_t kNvLink = 10;           // Above every level of PCI, which NVML numbers in tens.
  nvmlGpuP2PStatus_t link{};
  if (nvml_.nvmlDeviceGetP2PStatus(card_, other, NVML_P2P_CAPS_INDEX_NVLINK, &link) ==
          NVML_SUCCESS &&
      link == NVML_P2P_STATUS_OK) {
    return kNvLink;
  }
  nvmlGpuTopologyLevel_t level{};
  if (nvml_.nvmlDeviceGetTopologyCommonAncestor(card_, other, &level) != NVML_SUCCESS) return 0;
  return std::max(0, (NVML_TOPOLOGY_SYSTEM - level) / 10);
}

bool CardReader::Gave(nvmlReturn_t result) {
  if (result == NVML_SUCCESS) return gave_any_ = true;
  if (result != NVML_ERROR_NOT_SUPPORTED && !IsHardwareFault(failure_)) failure_ = result;
  return false;
}

void CardReader::ReadSensors(GpuSample& sample) {
  nvmlMemory_v2_t memory{.version = nvmlMemory_v2};
  if (Gave(nvml_.nvmlDeviceGetMemoryInfo_v2(device_, &memory))) sample.used_bytes = memory.used;
  nvmlUtilization_t rates{};
  if (!gpu_instance_.has_value() && Gave(nvml_.nvmlDeviceGetUtilizationRates(device_, &rates))) {
    sample.utilization_percent = rates.gpu;
  }
  unsigned value = 0;
  if (Gave(nvml_.nvmlDeviceGetTemperature(card_, NVML_TEMPERATURE_GPU, &value))) {
    sample.temperature_celsius = value;
  }
  if (Gave(nvml_.nvmlDeviceGetPowerUsage(card_, &value))) sample.power_watts = value / 1e3;
  if (Gave(nvml_.nvmlDeviceGetEnforcedPowerLimit(card_, &value))) {
    sample.power_limit_watts = value / 1e3;
  }
  const auto ecc = [&](nvmlMemoryErrorType_t type) -> std::optional<int64_t> {
    unsigned long long count = 0;
    if (!Gave(nvml_.nvmlDeviceGetTotalEccErrors(card_, type, NVML_VOLATILE_ECC, &count))) {
      return std::nullopt;
    }
    return count;
  };
  sample.ecc_corrected = ecc(NVML_MEMORY_ERROR_TYPE_CORRECTED);
  sample.ecc_uncorrected = ecc(NVML_MEMORY_ERROR_TYPE_UNCORRECTED);
}

std::optional<std::string> CardReader::ReadRecoveryAction() const {
  nvmlFieldValue_t field{.fieldId = NVML_FI_DEV_GET_GPU_RECOVERY_ACTION};
  if (nvml_.nvmlDeviceGetFieldValues(card_, 1, &field) != NVML_SUCCESS ||
      field.nvmlReturn != NVML_SUCCESS) {
    return std::nullopt;
  }
  if (field.value.uiVal == NVML_GPU_RECOVERY_ACTION_NONE) return "";
  return field.value.uiVal == NVML_GPU_RECOVERY_ACTION_NODE_REBOOT ? "a reboot" : "a reset";
}

std::optional<std::vector<nvmlProcessInfo_t>> CardReader::List(
    decltype(Nvml::nvmlDeviceGetComputeRunningProcesses) call) {
  std::vector<nvmlProcessInfo_t> list;
  unsigned count = 0;
  nvmlReturn_t result = NVML_ERROR_INSUFFICIENT_SIZE;
  // More may start between two calls.
  for (int attempt = 0; attempt < 4 && result == NVML_ERROR_INSUFFICIENT_SIZE; ++attempt) {
    count = 2 * count + 16;
    list.resize(count);
    result = call(device_, &count, list.data());
  }
  if (!Gave(result)) return std::nullopt;
  list.resize(count);
  return list;
}

std::optional<std::vector<SampledProcess>> CardReader::ReadProcesses() {
  auto computing = List(nvml_.nvmlDeviceGetComputeRunningProcesses);
  if (!computing.has_value()) return std::nullopt;
  const std::vector<nvmlProcessInfo_t> none;
  for (const auto& client : List(nvml_.nvmlDeviceGetMPSComputeRunningProcesses).value_or(none)) {
    if (!IsListed(client, *computing)) computing->push_back(client);
  }
  const auto drawing = List(nvml_.nvmlDeviceGetGraphicsRunningProcesses).value_or(none);
  std::vector<SampledProcess> processes;
  for (const nvmlProcessInfo_t& info : *computing) {
    SampledProcess& process = processes.emplace_back(Identify(info));
    if (IsListed(info, drawing) && process.memory_bytes <= kMostDesktopProgramBytes) {
      process.is_display = true;
    }
  }
  for (const nvmlProcessInfo_t& info : drawing) {
    if (!IsListed(info, *computing)) processes.emplace_back(Identify(info)).is_display = true;
  }
  const auto known = std::exchange(command_lines_, {});
  for (SampledProcess& process : processes) {
    const auto found = known.find({process.pid, process.command});
    process.command_line = found == known.end() ? CommandLineOf(process.pid) : found->second;
    command_lines_[{process.pid, process.command}] = process.command_line;
  }
  return processes;
}

SampledProcess CardReader::Identify(const nvmlProcessInfo_t& info) {
  SampledProcess process{.pid = static_cast<int32_t>(info.pid)};
  if (info.usedGpuMemory != static_cast<unsigned long long>(NVML_VALUE_NOT_AVAILABLE)) {
    process.memory_bytes = info.usedGpuMemory;
  }
  std::ifstream status(absl::StrCat("/proc/", info.pid, "/status"));
  for (std::string line; std::getline(status, line) && process.user.empty();) {
    constexpr std::string_view kName = "Name:\t";
    if (line.starts_with(kName)) process.command = absl::CHexEscape(line.substr(kName.size()));
    if (uid_t uid = 0; line.starts_with("Uid:") && std::istringstream(line.substr(4)) >> uid) {
      if (!user_names_.contains(uid)) user_names_[uid] = UserName(uid);
      process.user = user_names_[uid];
    }
  }
  process.is_display = std::ranges::count(kDisplayServers, process.command) > 0;
  process.is_mps_server = process.command == kMpsServer;
  return process;
}

std::optional<std::vector<int32_t>> CardReader::TakeXids() {
  if (events_ == nullptr) {
    unsigned long long supported = 0;
    if (nvml_.nvmlDeviceGetSupportedEventTypes(card_, &supported) != NVML_SUCCESS ||
        (supported & nvmlEventTypeXidCriticalError) == 0 ||
        nvml_.nvmlEventSetCreate(&events_) != NVML_SUCCESS) {
      return std::nullopt;
    }
    if (nvml_.nvmlDeviceRegisterEvents(card_, nvmlEventTypeXidCriticalError, events_) !=
        NVML_SUCCESS) {
      nvml_.nvmlEventSetFree(std::exchange(events_, nullptr));
      return std::nullopt;
    }
  }
  constexpr size_t kMostAtOnce = 1000;  // A storm must not hold up the other readings.
  std::vector<int32_t> xids;
  nvmlEventData_t event{};
  while (xids.size() < kMostAtOnce && nvml_.nvmlEventSetWait(events_, &event, 0) == NVML_SUCCESS) {
    // The card's events come to each of its instances. Those of the whole card name none.
    const bool names_instance = gpu_instance_.has_value() && event.gpuInstanceId != ~0U;
    if (names_instance && event.gpuInstanceId != *gpu_instance_) continue;
    xids.push_back(static_cast<int32_t>(event.eventData));
  }
  return xids;
}

}  // namespace gpuyard::server
