// NVML, loaded at run time. It stays loaded for the life of the process.
#pragma once

#include <absl/status/statusor.h>
#include <nvml.h>

#include <string>

namespace gpuyard::server {

// The header turns some of these names into versioned ones, here and at each call alike.
// clang-format off
#define GPUYARD_NVML_FUNCTIONS(F) \
  F(nvmlInit) F(nvmlErrorString) F(nvmlDeviceGetHandleByUUID) F(nvmlDeviceGetMemoryInfo_v2) \
  F(nvmlDeviceGetComputeRunningProcesses) F(nvmlDeviceGetGraphicsRunningProcesses) \
  F(nvmlDeviceGetUtilizationRates) F(nvmlDeviceGetTemperature) F(nvmlDeviceGetPowerUsage) \
  F(nvmlDeviceGetEnforcedPowerLimit) F(nvmlDeviceGetTotalEccErrors) \
  F(nvmlDeviceGetTopologyCommonAncestor) F(nvmlDeviceGetP2PStatus) \
  F(nvmlDeviceGetSupportedEventTypes) F(nvmlDeviceRegisterEvents) \
  F(nvmlEventSetCreate) F(nvmlEventSetWait) F(nvmlEventSetFree)
// Where the library lacks one of these, calling it gives NOT_SUPPORTED.
#define GPUYARD_OPTIONAL_NVML_FUNCTIONS(F) \
  F(nvmlDeviceGetCount) F(nvmlDeviceGetHandleByIndex) F(nvmlDeviceGetUUID) \
  F(nvmlDeviceGetMigMode) F(nvmlDeviceGetMaxMigDeviceCount) F(nvmlDeviceGetMigDeviceHandleByIndex) \
  F(nvmlDeviceGetDeviceHandleFromMigDeviceHandle) \
  F(nvmlDeviceGetGpuInstanceId) F(nvmlDeviceGetComputeInstanceId) \
  F(nvmlDeviceGetMPSComputeRunningProcesses) F(nvmlDeviceGetFieldValues) \
  F(nvmlDeviceGetClockInfo) F(nvmlDeviceGetMaxClockInfo) \
  F(nvmlDeviceGetCurrentClocksEventReasons) F(nvmlDeviceGetTotalEnergyConsumption) \
  F(nvmlDeviceGetPcieThroughput) F(nvmlDeviceGetCurrPcieLinkGeneration) \
  F(nvmlDeviceGetCurrPcieLinkWidth) F(nvmlDeviceGetMaxPcieLinkWidth)
// clang-format on

// NOLINTNEXTLINE(bugprone-macro-parentheses): `name` is being declared.
#define GPUYARD_DECLARE_NVML(name) decltype(&::name) name = nullptr;

struct Nvml {
  GPUYARD_NVML_FUNCTIONS(GPUYARD_DECLARE_NVML)
  GPUYARD_OPTIONAL_NVML_FUNCTIONS(GPUYARD_DECLARE_NVML)

  // Empty if it fails.
  std::string UuidOf(nvmlDevice_t device) const;
};

// Also initialises it, which creates no context.
absl::StatusOr<Nvml> LoadNvml();

}  // namespace gpuyard::server
