// libnvidia-ml: MIG instances.
#include "api/nvml_calls.h"

using namespace standin;

namespace {

nvmlReturn_t ReadInstance(nvmlDevice_t device, const std::function<nvmlReturn_t(int gpu)>& read) {
  return Read(device, "mig",
              [&](int gpu) { return IsInstance(gpu) ? read(gpu) : NVML_ERROR_NOT_SUPPORTED; });
}

}  // namespace

nvmlReturn_t nvmlDeviceGetMigMode(nvmlDevice_t device, unsigned* current, unsigned* pending) {
  return ReadCard(device, "mig", [&](int gpu) {
    if (ComputeCapability(gpu) < 80) return NVML_ERROR_NOT_SUPPORTED;
    return std::max(Give(current, HasMigOn(gpu)), Give(pending, HasMigOn(gpu)));
  });
}

nvmlReturn_t nvmlDeviceGetMaxMigDeviceCount(nvmlDevice_t device, unsigned* count) {
  return ReadCard(device, "mig", [&](int gpu) { return Give(count, HasMigOn(gpu) ? 20 : 0); });
}

// Every other place is empty, as places may be once instances have been destroyed.
nvmlReturn_t nvmlDeviceGetMigDeviceHandleByIndex(nvmlDevice_t device, unsigned index,
                                                 nvmlDevice_t* instance) {
  return ReadCard(device, "mig", [&](int gpu) {
    const std::vector<int> instances = InstancesOf(gpu);
    if (index % 2 == 0 || index / 2 >= instances.size()) return NVML_ERROR_NOT_FOUND;
    return Give(instance, HandleOf(instances[index / 2]));
  });
}

nvmlReturn_t nvmlDeviceGetDeviceHandleFromMigDeviceHandle(nvmlDevice_t instance,
                                                          nvmlDevice_t* card) {
  return ReadInstance(instance, [&](int gpu) { return Give(card, HandleOf(CardOf(gpu))); });
}

nvmlReturn_t nvmlDeviceGetGpuInstanceId(nvmlDevice_t device, unsigned* id) {
  return ReadInstance(device, [&](int gpu) { return Give(id, GpuInstanceId(gpu)); });
}

nvmlReturn_t nvmlDeviceGetComputeInstanceId(nvmlDevice_t device, unsigned* id) {
  return ReadInstance(device, [&](int gpu) { return Give(id, ComputeInstanceId(gpu)); });
}
