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
  failure_ = NVML_SUCCESS;
  gave_any_ = false;
  GpuSample sample;
  if (device_ == nullptr) {
    failure_ = nvml_.nvmlDeviceGetHandleByUUID(uuid_.c_str(), &device_);
    if (failure_ != NVML_SUCCESS) device_ = nullptr;
  }
  if (device_ != nullptr) {
    sample.processes = ReadProcesses();
    ReadSensors(sample);
    sample.new_xids = TakeXids();
  }
  if (failure_ == NVML_SUCCESS || (gave_any_ && !IsHardwareFault(failure_))) return sample;
  return {
      .error = absl::StrCat("NVML says: ", nvml_.nvmlErrorString(failure_), " (", failure_, ")"),
      .broken = IsHardwareFault(failure_) || failure_ == NVML_ERROR_UNKNOWN,
      .new_xids = sample.new_xids};
}

int32_t CardReader::ClosenessTo(nvmlDevice_t other) const {
  constexpr int32_t kNvLink = 10;  // Above every level of PCI, which NVML numbers in tens.
  nvmlGpuP2PStatus_t link{};
  if (nvml_.nvmlDeviceGetP2PStatus(device_, other, NVML_P2P_CAPS_INDEX_NVLINK, &link) ==
          NVML_SUCCESS &&
      link == NVML_P2P_STATUS_OK) {
    return kNvLink;
  }
  nvmlGpuTopologyLevel_t level{};
  if (nvml_.nvmlDeviceGetTopologyCommonAncestor(device_, other, &level) != NVML_SUCCESS) return 0;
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
  if (Gave(nvml_.nvmlDeviceGetUtilizationRates(device_, &rates))) {
    sample.utilization_percent = rates.gpu;
  }
  unsigned value = 0;
  if (Gave(nvml_.nvmlDeviceGetTemperature(device_, NVML_TEMPERATURE_GPU, &value))) {
    sample.temperature_celsius = value;
  }
  if (Gave(nvml_.nvmlDeviceGetPowerUsage(device_, &value))) sample.power_watts = value / 1e3;
  if (Gave(nvml_.nvmlDeviceGetEnforcedPowerLimit(device_, &value))) {
    sample.power_limit_watts = value / 1e3;
  }
  const auto ecc = [&](nvmlMemoryErrorType_t type) -> std::optional<int64_t> {
    unsigned long long count = 0;
    if (!Gave(nvml_.nvmlDeviceGetTotalEccErrors(device_, type, NVML_VOLATILE_ECC, &count))) {
      return std::nullopt;
    }
    return count;
  };
  sample.ecc_corrected = ecc(NVML_MEMORY_ERROR_TYPE_CORRECTED);
  sample.ecc_uncorrected = ecc(NVML_MEMORY_ERROR_TYPE_UNCORRECTED);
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
  const auto computing = List(nvml_.nvmlDeviceGetComputeRunningProcesses);
  if (!computing.has_value()) return std::nullopt;
  std::vector<SampledProcess> processes;
  for (const nvmlProcessInfo_t& info : *computing) processes.push_back(Identify(info));
  const auto drawing = List(nvml_.nvmlDeviceGetGraphicsRunningProcesses);
  for (const nvmlProcessInfo_t& info : drawing.value_or(std::vector<nvmlProcessInfo_t>())) {
    if (std::ranges::count(*computing, info.pid, &nvmlProcessInfo_t::pid) > 0) continue;
    processes.emplace_back(Identify(info)).is_display = true;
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
  return process;
}

std::optional<std::vector<int32_t>> CardReader::TakeXids() {
  if (events_ == nullptr) {
    unsigned long long supported = 0;
    if (nvml_.nvmlDeviceGetSupportedEventTypes(device_, &supported) != NVML_SUCCESS ||
        (supported & nvmlEventTypeXidCriticalError) == 0 ||
        nvml_.nvmlEventSetCreate(&events_) != NVML_SUCCESS) {
      return std::nullopt;
    }
    if (nvml_.nvmlDeviceRegisterEvents(device_, nvmlEventTypeXidCriticalError, events_) !=
        NVML_SUCCESS) {
      nvml_.nvmlEventSetFree(std::exchange(events_, nullptr));
      return std::nullopt;
    }
  }
  constexpr size_t kMostAtOnce = 1000;  // A storm must not hold up the other readings.
  std::vector<int32_t> xids;
  nvmlEventData_t event{};
  while (xids.size() < kMostAtOnce && nvml_.nvmlEventSetWait(events_, &event, 0) == NVML_SUCCESS) {
    xids.push_back(static_cast<int32_t>(event.eventData));
  }
  return xids;
}

}  // namespace gpuyard::server
