#include "server/worker/monitor/nvml.h"

#include <absl/strings/str_cat.h>
#include <dlfcn.h>

#include "gpuyard/errors.h"

namespace gpuyard::server {

// Two steps, so that the symbol is the versioned name that the header chose.
#define GPUYARD_NVML_SYMBOL(name) #name
#define GPUYARD_FIND_NVML(name)                                                                 \
  nvml.name = reinterpret_cast<decltype(nvml.name)>(dlsym(library, GPUYARD_NVML_SYMBOL(name))); \
  if (nvml.name == nullptr)                                                                     \
    return absl::FailedPreconditionError(                                                       \
        "NVML is too old to "                                                                   \
        "have " #name);

absl::StatusOr<Nvml> LoadNvml() {
  void* library = dlopen("libnvidia-ml.so.1", RTLD_NOW | RTLD_LOCAL);
  if (library == nullptr) {
    return absl::FailedPreconditionError(absl::StrCat("NVML could not be loaded: ", dlerror()));
  }
  Nvml nvml;
  GPUYARD_NVML_FUNCTIONS(GPUYARD_FIND_NVML)
  if (const nvmlReturn_t result = nvml.nvmlInit(); result != NVML_SUCCESS) {
    return MakeError(
        absl::StatusCode::kFailedPrecondition,
        result == NVML_ERROR_LIB_RM_VERSION_MISMATCH ? "DRIVER_MISMATCH" : "DRIVER_FAILED",
        absl::StrCat("NVML did not start: ", nvml.nvmlErrorString(result), " (", result, ")"));
  }
  return nvml;
}

}  // namespace gpuyard::server
