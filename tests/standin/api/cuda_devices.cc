// libcuda: start-up, errors, devices and contexts.
#include <cuda.h>

#include <algorithm>
#include <cstdio>

#include "model/driver.h"
#include "model/machine.h"
#include "model/streams.h"

using namespace standin;

namespace {

struct ErrorText {
  CUresult result;
  const char* name;
  const char* meaning;
};

#define ERROR_TEXT(name, meaning) {CUDA_ERROR_##name, "CUDA_ERROR_" #name, meaning}
constexpr ErrorText kErrors[] = {
    {CUDA_SUCCESS, "CUDA_SUCCESS", "no error"},
    ERROR_TEXT(INVALID_VALUE, "an argument is invalid"),
    ERROR_TEXT(OUT_OF_MEMORY, "out of memory"),
    ERROR_TEXT(NOT_INITIALIZED, "the driver is not initialised"),
    ERROR_TEXT(STUB_LIBRARY, "the driver library is a stub"),
    ERROR_TEXT(DEVICE_UNAVAILABLE, "the device is busy or unavailable"),
    ERROR_TEXT(NO_DEVICE, "no CUDA device was found"),
    ERROR_TEXT(INVALID_DEVICE, "there is no device with that ordinal"),
    ERROR_TEXT(INVALID_IMAGE, "the kernel image is invalid"),
    ERROR_TEXT(INVALID_CONTEXT, "the context is invalid"),
    ERROR_TEXT(NO_BINARY_FOR_GPU, "the image has no code for this device"),
    ERROR_TEXT(ECC_UNCORRECTABLE, "a memory error could not be corrected"),
    ERROR_TEXT(INVALID_HANDLE, "a handle is invalid"),
    ERROR_TEXT(ILLEGAL_STATE, "a resource is in the wrong state"),
    ERROR_TEXT(NOT_FOUND, "there is no symbol of that name"),
    ERROR_TEXT(NOT_READY, "the work has not finished"),
    ERROR_TEXT(ILLEGAL_ADDRESS, "a kernel used an illegal address"),
    ERROR_TEXT(LAUNCH_TIMEOUT, "a kernel took too long"),
    ERROR_TEXT(CONTEXT_IS_DESTROYED, "the context has been destroyed"),
    ERROR_TEXT(ASSERT, "a kernel's assertion failed"),
    ERROR_TEXT(HOST_MEMORY_ALREADY_REGISTERED, "the memory is already registered"),
    ERROR_TEXT(ILLEGAL_INSTRUCTION, "a kernel ran an illegal instruction"),
    ERROR_TEXT(MISALIGNED_ADDRESS, "a kernel used a misaligned address"),
    ERROR_TEXT(LAUNCH_FAILED, "a kernel failed"),
    ERROR_TEXT(NOT_SUPPORTED, "the operation is not supported"),
    ERROR_TEXT(SYSTEM_NOT_READY, "the system is not ready"),
    ERROR_TEXT(SYSTEM_DRIVER_MISMATCH, "the driver library does not match the kernel module"),
    ERROR_TEXT(UNKNOWN, "unknown error"),
};

CUresult LookUp(CUresult result, const char* ErrorText::* field, const char** text) {
  const auto* found = std::ranges::find(kErrors, result, &ErrorText::result);
  *text = found == std::end(kErrors) ? nullptr : found->*field;
  return *text == nullptr ? CUDA_ERROR_INVALID_VALUE : CUDA_SUCCESS;
}

int GpuOf(CUdevice device) { return ContextOfDevice(device).gpu; }

void CopyText(const std::string& text, char* to, int capacity) {
  Require(to != nullptr && capacity > 0, "there is no room for the text");
  std::snprintf(to, capacity, "%s", text.c_str());
}

int Attribute(CUdevice_attribute attribute, int gpu) {
  switch (attribute) {
    case CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR:
      return ComputeCapability(gpu) / 10;
    case CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR:
      return ComputeCapability(gpu) % 10;
    case CU_DEVICE_ATTRIBUTE_COMPUTE_MODE:
      return ComputeMode(gpu);
    case CU_DEVICE_ATTRIBUTE_MPS_ENABLED:
      return MpsServerPid(gpu) != 0;
    case CU_DEVICE_ATTRIBUTE_CLOCK_RATE:
      return ClockKilohertz(gpu);
    case CU_DEVICE_ATTRIBUTE_PCI_BUS_ID:
      return PciBus(gpu);
    case CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT:
      return 132;
    case CU_DEVICE_ATTRIBUTE_MEMORY_CLOCK_RATE:
      return 2'619'000;
    case CU_DEVICE_ATTRIBUTE_GLOBAL_MEMORY_BUS_WIDTH:
      return 5120;
    case CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_BLOCK:
      return 1024;
    case CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_MULTIPROCESSOR:
      return 2048;
    case CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK:
      return 48 << 10;
    case CU_DEVICE_ATTRIBUTE_WARP_SIZE:
      return 32;
    case CU_DEVICE_ATTRIBUTE_UNIFIED_ADDRESSING:
      return 1;
    case CU_DEVICE_ATTRIBUTE_INTEGRATED:
    case CU_DEVICE_ATTRIBUTE_MEMORY_POOLS_SUPPORTED:
    case CU_DEVICE_ATTRIBUTE_PCI_DEVICE_ID:
    case CU_DEVICE_ATTRIBUTE_PCI_DOMAIN_ID:
      return 0;
    default:
      Violation(CUDA_ERROR_NOT_SUPPORTED, Format("attribute %d is not modelled", attribute));
  }
}

}  // namespace

CUresult cuInit(unsigned flags) { return flags == 0 ? Initialize() : CUDA_ERROR_INVALID_VALUE; }

CUresult cuDriverGetVersion(int* version) {
  if (version == nullptr) return CUDA_ERROR_INVALID_VALUE;
  *version = DriverVersion();
  return CUDA_SUCCESS;
}

CUresult cuGetErrorName(CUresult result, const char** text) {
  return LookUp(result, &ErrorText::name, text);
}

CUresult cuGetErrorString(CUresult result, const char** text) {
  return LookUp(result, &ErrorText::meaning, text);
}

CUresult cuDeviceGetCount(int* count) {
  return CallDespiteFault(__func__, [&] { Output(count) = Driver::Get().contexts.size(); });
}

CUresult cuDeviceGet(CUdevice* device, int ordinal) {
  return CallDespiteFault(__func__, [&] {
    GpuOf(ordinal);
    Output(device) = ordinal;
  });
}

CUresult cuDeviceGetName(char* name, int capacity, CUdevice device) {
  return CallDespiteFault(__func__, [&] { CopyText(NameOf(GpuOf(device)), name, capacity); });
}

CUresult cuDeviceGetUuid_v2(CUuuid* uuid, CUdevice device) {
  return CallDespiteFault(__func__,
                          [&] { std::ranges::copy(Uuid(GpuOf(device)), Output(uuid).bytes); });
}

CUresult cuDeviceGetPCIBusId(char* id, int capacity, CUdevice device) {
  return CallDespiteFault(
      __func__, [&] { CopyText(Format("0000:%02X:00.0", PciBus(GpuOf(device))), id, capacity); });
}

CUresult cuDeviceGetAttribute(int* value, CUdevice_attribute attribute, CUdevice device) {
  return CallDespiteFault(__func__, [&] { Output(value) = Attribute(attribute, GpuOf(device)); });
}

CUresult cuDeviceTotalMem(size_t* bytes, CUdevice device) {
  return CallDespiteFault(__func__, [&] { Output(bytes) = TotalMemory(GpuOf(device)); });
}

CUresult cuDeviceCanAccessPeer(int* can, CUdevice device, CUdevice peer) {
  return CallDespiteFault(__func__, [&] { Output(can) = ArePeers(GpuOf(device), GpuOf(peer)); });
}

CUresult cuDevicePrimaryCtxSetFlags(CUdevice device, unsigned flags) {
  return Call(__func__, [&] {
    GpuOf(device);
    Require((flags & ~CU_CTX_FLAGS_MASK) == 0, "unknown flags");
  });
}

CUresult cuDevicePrimaryCtxRetain(CUcontext* handle, CUdevice device) {
  return Call(__func__, [&] {
    Context& context = ContextOfDevice(device);
    Output(handle) = reinterpret_cast<CUcontext>(&context);
    RetainContext(context);
  });
}

CUresult cuDevicePrimaryCtxRelease(CUdevice device) {
  return CallDespiteFault(__func__, [&] { ReleaseContext(ContextOfDevice(device)); });
}

CUresult cuCtxSetCurrent(CUcontext handle) {
  return CallDespiteFault(__func__, [&] {
    auto* context = reinterpret_cast<Context*>(handle);
    const auto is_it = [&](const Context& known) { return &known == context; };
    if (context != nullptr && std::ranges::none_of(Driver::Get().contexts, is_it)) {
      Violation(CUDA_ERROR_INVALID_CONTEXT, "that is not a context");
    }
    ThreadContext() = context;
  });
}

CUresult cuCtxGetCurrent(CUcontext* handle) {
  return CallDespiteFault(__func__,
                          [&] { Output(handle) = reinterpret_cast<CUcontext>(ThreadContext()); });
}

CUresult cuCtxSynchronize() {
  return Call(__func__, [] { AwaitContext(CurrentContext()); });
}
