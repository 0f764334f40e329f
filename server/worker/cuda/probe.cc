#include "server/worker/cuda/probe.h"

#include <absl/strings/ascii.h>
#include <absl/strings/match.h>
#include <absl/strings/str_format.h>

#include <array>

#include "common/status_macros.h"
#include "gpuyard/errors.h"
#include "server/worker/cuda/libraries.h"

namespace gpuyard::server {
namespace {

std::string UuidText(const CUuuid& uuid) {
  std::string text = "GPU";
  for (size_t i = 0; i < sizeof(uuid.bytes); ++i) {
    if (i == 0 || i == 4 || i == 6 || i == 8 || i == 10) text += '-';
    absl::StrAppendFormat(&text, "%02x", static_cast<unsigned char>(uuid.bytes[i]));
  }
  return text;
}

// Under MPS the one process is the MPS server, which serves any number of others.
bool AllowsOneProcess(const Driver& driver, CUdevice device) {
  return driver.Attribute(device, CU_DEVICE_ATTRIBUTE_COMPUTE_MODE).value_or(0) ==
             CU_COMPUTEMODE_EXCLUSIVE_PROCESS &&
         driver.Attribute(device, CU_DEVICE_ATTRIBUTE_MPS_ENABLED).value_or(0) == 0;
}

// Fills in as much as it can, so that a faulty GPU is still listed.
absl::Status Describe(const Driver& driver, CUdevice device, ProbedGpu& gpu) {
  CUuuid uuid{};
  RETURN_IF_ERROR(GPUYARD_CALL(driver, cuDeviceGetUuid_v2, &uuid, device));
  gpu.uuid = UuidText(uuid);
  std::array<char, 256> text{};
  RETURN_IF_ERROR(GPUYARD_CALL(driver, cuDeviceGetPCIBusId, text.data(), text.size(), device));
  gpu.pci_id = absl::AsciiStrToLower(text.data());
  RETURN_IF_ERROR(GPUYARD_CALL(driver, cuDeviceGetName, text.data(), text.size(), device));
  gpu.model = text.data();
  // The name ends with the profile, as in "NVIDIA H100 80GB HBM3 MIG 1g.10gb".
  if (absl::StrContains(gpu.model, " MIG ")) gpu.uuid.replace(0, 3, "MIG");
  size_t memory_bytes = 0;
  RETURN_IF_ERROR(GPUYARD_CALL(driver, cuDeviceTotalMem, &memory_bytes, device));
  gpu.memory_bytes = static_cast<int64_t>(memory_bytes);
  ASSIGN_OR_RETURN(gpu.multiprocessors,
                   driver.Attribute(device, CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT));
  ASSIGN_OR_RETURN(const int architecture, driver.Architecture(device));
  gpu.compute_major = architecture / 10;
  gpu.compute_minor = architecture % 10;
  ASSIGN_OR_RETURN(const int mode, driver.Attribute(device, CU_DEVICE_ATTRIBUTE_COMPUTE_MODE));
  if (mode == CU_COMPUTEMODE_PROHIBITED) {
    return MakeError(absl::StatusCode::kFailedPrecondition, "COMPUTE_PROHIBITED",
                     "its compute mode is PROHIBITED; change that with nvidia-smi --compute-mode");
  }
  gpu.one_process_only = AllowsOneProcess(driver, device);
  absl::Status toolkit = LoadToolkit(driver, architecture).status();
  gpu.lacks_toolkit = !toolkit.ok();
  return toolkit;
}

}  // namespace

absl::StatusOr<std::vector<ProbedGpu>> ProbeGpus() {
  ASSIGN_OR_RETURN(const Driver driver, LoadDriver());
  int count = 0;
  RETURN_IF_ERROR(GPUYARD_CALL(driver, cuDeviceGetCount, &count));
  std::vector<CUdevice> devices(count);
  std::vector<ProbedGpu> gpus(count);
  for (int i = 0; i < count; ++i) {
    RETURN_IF_ERROR(GPUYARD_CALL(driver, cuDeviceGet, &devices[i], i));
    const absl::Status described = Describe(driver, devices[i], gpus[i]);
    gpus[i].fault = described.message();
    gpus[i].fault_reason = ErrorReason(described);
  }
  for (int i = 0; i < count; ++i) {
    for (int peer = 0; peer < count; ++peer) {
      int can_access = 0;
      if (peer != i &&
          driver.cuDeviceCanAccessPeer(&can_access, devices[i], devices[peer]) == CUDA_SUCCESS &&
          can_access != 0) {
        gpus[i].peer_uuids.push_back(gpus[peer].uuid);
      }
    }
  }
  return gpus;
}

absl::StatusOr<std::vector<std::string>> ListGpuUuids() {
  ASSIGN_OR_RETURN(const Driver driver, LoadDriver());
  int count = 0;
  RETURN_IF_ERROR(GPUYARD_CALL(driver, cuDeviceGetCount, &count));
  std::vector<std::string> uuids;
  for (int i = 0; i < count; ++i) {
    CUdevice device = 0;
    CUuuid uuid{};
    RETURN_IF_ERROR(GPUYARD_CALL(driver, cuDeviceGet, &device, i));
    RETURN_IF_ERROR(GPUYARD_CALL(driver, cuDeviceGetUuid_v2, &uuid, device));
    uuids.push_back(UuidText(uuid));
  }
  return uuids;
}

absl::Status ExplainFailedStart(const absl::Status& failure) {
  const absl::StatusOr<Driver> driver = LoadDriver();
  CUdevice device = 0;
  if (!driver.ok() || driver->cuDeviceGet(&device, 0) != CUDA_SUCCESS ||
      !AllowsOneProcess(*driver, device)) {
    return failure;
  }
  CUcontext context = nullptr;
  const CUresult result = driver->cuDevicePrimaryCtxRetain(&context, device);
  if (result == CUDA_SUCCESS) driver->cuDevicePrimaryCtxRelease(device);
  if (result != CUDA_ERROR_DEVICE_UNAVAILABLE) return failure;
  return absl::ResourceExhaustedError(
      "its compute mode is EXCLUSIVE_PROCESS, and another process has its one context");
}

}  // namespace gpuyard::server
