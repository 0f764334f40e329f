// libnvidia-ml: clocks, energy, the PCIe link and the recovery action.
#include <span>

#include "api/nvml_calls.h"

using namespace standin;

namespace {

constexpr int64_t kMemoryMegahertz = 2619;

template <typename T>
nvmlReturn_t GiveSetting(nvmlDevice_t device, const char* reading, T* to, const char* setting,
                         int64_t fallback) {
  return ReadCard(device, reading,
                  [&](int gpu) { return Give(to, GpuNumber(setting, gpu, fallback)); });
}

}  // namespace

nvmlReturn_t nvmlDeviceGetMaxClockInfo(nvmlDevice_t device, nvmlClockType_t type, unsigned* mhz) {
  return ReadCard(device, "clocks", [&](int gpu) {
    return Give(mhz, type == NVML_CLOCK_MEM ? kMemoryMegahertz : ClockKilohertz(gpu) / 1000);
  });
}

nvmlReturn_t nvmlDeviceGetClockInfo(nvmlDevice_t device, nvmlClockType_t type, unsigned* mhz) {
  if (type == NVML_CLOCK_MEM) return nvmlDeviceGetMaxClockInfo(device, type, mhz);
  return GiveSetting(device, "clocks", mhz, "STANDIN_CLOCK_MHZ", 345);
}

nvmlReturn_t nvmlDeviceGetCurrentClocksEventReasons(nvmlDevice_t device, unsigned long long* bits) {
  return GiveSetting(device, "clocks", bits, "STANDIN_CLOCK_EVENTS", nvmlClocksEventReasonGpuIdle);
}

nvmlReturn_t nvmlDeviceGetTotalEnergyConsumption(nvmlDevice_t device,
                                                 unsigned long long* millijoules) {
  return ReadCard(device, "energy", [&](int gpu) {
    if (ComputeCapability(gpu) < 70) return NVML_ERROR_NOT_SUPPORTED;
    return Give(millijoules, 9'000'000'000 + gpu);
  });
}

nvmlReturn_t nvmlDeviceGetPcieThroughput(nvmlDevice_t device, nvmlPcieUtilCounter_t counter,
                                         unsigned* kibibytes) {
  std::this_thread::sleep_for(std::chrono::milliseconds(20));
  const char* setting =
      counter == NVML_PCIE_UTIL_RX_BYTES ? "STANDIN_PCIE_RX_KIB" : "STANDIN_PCIE_TX_KIB";
  return GiveSetting(device, "pcie", kibibytes, setting, 0);
}

nvmlReturn_t nvmlDeviceGetCurrPcieLinkGeneration(nvmlDevice_t device, unsigned* generation) {
  return ReadCard(device, "pcie", [&](int) { return Give(generation, 5); });
}

nvmlReturn_t nvmlDeviceGetCurrPcieLinkWidth(nvmlDevice_t device, unsigned* lanes) {
  return GiveSetting(device, "pcie", lanes, "STANDIN_PCIE_LANES", 16);
}

nvmlReturn_t nvmlDeviceGetMaxPcieLinkWidth(nvmlDevice_t device, unsigned* lanes) {
  return ReadCard(device, "pcie", [&](int) { return Give(lanes, 16); });
}

nvmlReturn_t nvmlDeviceGetFieldValues(nvmlDevice_t device, int count, nvmlFieldValue_t* values) {
  return ReadCard(device, "fields", [&](int gpu) {
    for (nvmlFieldValue_t& field : std::span(values, count)) {
      const bool known =
          field.fieldId == NVML_FI_DEV_GET_GPU_RECOVERY_ACTION && DriverVersion() >= 12080;
      field.nvmlReturn = known ? NVML_SUCCESS : NVML_ERROR_NOT_SUPPORTED;
      field.valueType = NVML_VALUE_TYPE_UNSIGNED_INT;
      field.value.uiVal = GpuNumber("STANDIN_RECOVERY_ACTION", gpu, 0);
    }
    return NVML_SUCCESS;
  });
}
