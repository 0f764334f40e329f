// Scenarios that print what they find of the machine.
#include <nvml.h>

#include <cstdio>

#include "scenarios/gpu.h"

namespace {

// A line for each ordinal: PCI id, UUID, and which ordinals are its peers.
void ListByCuda(bool /*bug*/) {
  Check(cuInit(0));
  int count = 0;
  Check(cuDeviceGetCount(&count));
  for (CUdevice device = 0; device < count; ++device) {
    char pci[16];
    CUuuid uuid;
    Check(cuDeviceGetPCIBusId(pci, sizeof pci, device));
    Check(cuDeviceGetUuid_v2(&uuid, device));
    std::printf("%s ", pci);
    for (const char byte : uuid.bytes) std::printf("%02x", static_cast<unsigned char>(byte));
    std::printf(" ");
    for (CUdevice peer = 0; peer < count; ++peer) {
      int can = 0;
      Check(cuDeviceCanAccessPeer(&can, device, peer));
      std::printf("%d", can);
    }
    std::printf("\n");
  }
}

// A line for each GPU: MiB in use, load, and each process's id and MiB.
void ListByNvml(bool /*bug*/) {
  unsigned count = 0;
  nvmlInit();
  nvmlDeviceGetCount(&count);
  for (unsigned index = 0; index < count; ++index) {
    nvmlDevice_t device = nullptr;
    if (const nvmlReturn_t result = nvmlDeviceGetHandleByIndex(index, &device)) {
      std::puts(nvmlErrorString(result));
      continue;
    }
    nvmlMemory_t memory = {};
    nvmlDeviceGetMemoryInfo(device, &memory);
    nvmlUtilization_t load = {};
    const bool has_load = nvmlDeviceGetUtilizationRates(device, &load) == NVML_SUCCESS;
    std::printf("%llu %s", memory.used >> 20, has_load ? std::to_string(load.gpu).c_str() : "?");
    std::vector<nvmlProcessInfo_t> processes;
    unsigned size = 0;
    while (nvmlDeviceGetComputeRunningProcesses(device, &size, processes.data()) ==
           NVML_ERROR_INSUFFICIENT_SIZE) {
      processes.resize(size);
    }
    for (const nvmlProcessInfo_t& process : processes) {
      std::printf(" %u:%llu", process.pid, process.usedGpuMemory >> 20);
    }
    std::printf("\n");
  }
  nvmlShutdown();
}

// Holds 1 GiB until its input ends.
void Hold(bool /*bug*/) {
  Gpu gpu;
  gpu.Allocate(1 << 28);
  std::puts("holding");
  std::fflush(stdout);
  std::getchar();
}

// Prints how each of three products ends, as polling finds it. It leaves its clean-up to exit.
void ThreeLaunches(bool /*bug*/) {
  Gpu gpu;
  cublasHandle_t handle = nullptr;
  Check(cublasCreate(&handle));
  Check(cublasSetStream(handle, gpu.stream));
  auto* data = reinterpret_cast<float*>(gpu.Upload({1, 1}));
  const float one = 1;
  for (int launch = 0; launch < 3; ++launch) {
    cublasGemmEx_64(handle, CUBLAS_OP_N, CUBLAS_OP_N, 1, 1, 1, &one, data, CUDA_R_32F, 1, data,
                    CUDA_R_32F, 1, &one, data + 1, CUDA_R_32F, 1, CUBLAS_COMPUTE_32F,
                    CUBLAS_GEMM_DEFAULT);
    CUresult result = CUDA_ERROR_NOT_READY;
    for (int poll = 0; poll < 100 && result == CUDA_ERROR_NOT_READY; ++poll) {
      result = cuStreamQuery(gpu.stream);
    }
    std::printf("%d\n", result);
  }
  std::fflush(stdout);
  std::_Exit(0);
}

}  // namespace

Scenarios MachineScenarios() {
  return {{"list-by-cuda", ListByCuda},
          {"list-by-nvml", ListByNvml},
          {"hold", Hold},
          {"three-launches", ThreeLaunches}};
}
