#include "server/worker/monitor/nvml.h"

#include <absl/strings/str_cat.h>
#include <dlfcn.h>

#include <array>

#include "gpuyard/errors.h"

namespace gpuyard::server {

namespace {

template <typename... Arguments>
bool FindNvml(void* library, const char* name, nvmlReturn_t (*&function)(Arguments...)) {
  void* const found = dlsym(library, name);
  function = [](Arguments...) { return NVML_ERROR_NOT_SUPPORTED; };
  if (found != nullptr) function = reinterpret_cast<nvmlReturn_t (*)(Arguments...)>(found);
  return found != nullptr;
}

}  // namespace

// Two steps, so that the symbol is the versioned name that the header chose.
#define GPUYARD_NVML_SYMBOL(name) #name
#define GPUYARD_FIND_NVML(name)                                                                 \
  nvml.name = reinterpret_cast<decltype(nvml.name)>(dlsym(library, GPUYARD_NVML_SYMBOL(name))); \
  if (nvml.name == nullptr)                                                                     \
    return absl::FailedPreconditionError(                                                       \
        "NVML is too old to "                                                                   \
        "have " #name);
#define GPUYARD_FIND_OPTIONAL_NVML(name) FindNvml(library, GPUYARD_NVML_SYMBOL(name), nvml.name);

std::string Nvml::UuidOf(nvmlDevice_t device) const {
  std::array<char, NVML_DEVICE_UUID_V2_BUFFER_SIZE> uuid{};
  return nvmlDeviceGetUUID(device, uuid.data(), uuid.size()) == NVML_SUCCESS ? uuid.data() : "";
}

absl::StatusOr<Nvml> LoadNvml() {
  void* library = dlopen("libnvidia-ml.so.1", RTLD_NOW | RTLD_LOCAL);
  if (library == nullptr) {
    return absl::FailedPreconditionError(absl::StrCat("NVML could not be loaded: ", dlerror()));
  }
  Nvml nvml;
  GPUYARD_NVML_FUNCTIONS(GPUYARD_FIND_NVML)
  GPUYARD_OPTIONAL_NVML_FUNCTIONS(GPUYARD_FIND_OPTIONAL_NVML)
  // Drivers before 535 have only its older name.
  auto& reasons = nvml.nvmlDeviceGetCurrentClocksEventReasons;
  if (!FindNvml(library, "nvmlDeviceGetCurrentClocksEventReasons", reasons)) {
    FindNvml(library, "nvmlDeviceGetCurrentClocksThrottleReasons", reasons);
  }
  if (const nvmlReturn_t result = nvml.nvmlInit(); result != NVML_SUCCESS) {
    return MakeError(
        absl::StatusCode::kFailedPrecondition,
        result == NVML_ERROR_LIB_RM_VERSION_MISMATCH ? "DRIVER_MISMATCH" : "DRIVER_FAILED",
        absl::StrCat("NVML did not start: ", nvml.nvmlErrorString(result), " (", result, ")"));
  }
  return nvml;
}

}  // namespace gpuyard::server
