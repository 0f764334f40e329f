// CUDA's libraries, loaded at run time so that one build works with CUDA 12, CUDA 13 or neither.
// Each is a table of the functions that we use, and stays loaded for the life of the process.
#pragma once

#include <absl/status/statusor.h>
#include <cublasLt.h>
#include <cublas_v2.h>
#include <cuda.h>
#include <nvrtc.h>

#include <string>
#include <string_view>

namespace gpuyard::server {

// The headers turn many of these names into versioned ones, here and at each call alike.
// clang-format off
#define GPUYARD_DRIVER_FUNCTIONS(F) \
  F(cuInit) F(cuDriverGetVersion) F(cuGetErrorName) F(cuGetErrorString) \
  F(cuDeviceGetCount) F(cuDeviceGet) F(cuDeviceGetName) F(cuDeviceGetUuid_v2) \
  F(cuDeviceGetPCIBusId) F(cuDeviceGetAttribute) F(cuDeviceTotalMem) F(cuDeviceCanAccessPeer) \
  F(cuDevicePrimaryCtxRetain) F(cuDevicePrimaryCtxRelease) F(cuCtxSetCurrent) \
  F(cuMemGetInfo) F(cuMemAlloc) F(cuMemFree) F(cuMemHostAlloc) F(cuMemFreeHost) \
  F(cuMemHostRegister) F(cuMemHostUnregister) \
  F(cuIpcGetMemHandle) F(cuIpcOpenMemHandle) F(cuIpcCloseMemHandle) \
  F(cuMemcpyHtoDAsync) F(cuMemcpyDtoHAsync) F(cuMemcpyDtoDAsync) F(cuMemsetD8Async) \
  F(cuStreamCreate) F(cuStreamDestroy) \
  F(cuEventCreate) F(cuEventRecord) F(cuEventQuery) F(cuEventSynchronize) F(cuEventDestroy) \
  F(cuModuleLoadData) F(cuModuleGetFunction) F(cuModuleUnload) F(cuLaunchKernel)
#define GPUYARD_CUBLAS_FUNCTIONS(F) \
  F(cublasCreate) F(cublasDestroy) F(cublasSetStream) F(cublasSetWorkspace) F(cublasSetMathMode) \
  F(cublasGetStatusString) F(cublasGemmEx_64) F(cublasGemmStridedBatchedEx_64) \
  F(cublasLtMatmul) F(cublasLtMatmulAlgoGetHeuristic) \
  F(cublasLtMatmulDescCreate) F(cublasLtMatmulDescSetAttribute) F(cublasLtMatmulDescDestroy) \
  F(cublasLtMatrixLayoutCreate) F(cublasLtMatrixLayoutDestroy) F(cublasLtMatmulPreferenceCreate) \
  F(cublasLtMatmulPreferenceSetAttribute) F(cublasLtMatmulPreferenceDestroy)
#define GPUYARD_NVRTC_FUNCTIONS(F) \
  F(nvrtcVersion) F(nvrtcGetErrorString) F(nvrtcGetNumSupportedArchs) F(nvrtcGetSupportedArchs) \
  F(nvrtcCreateProgram) F(nvrtcCompileProgram) F(nvrtcDestroyProgram) \
  F(nvrtcGetProgramLogSize) F(nvrtcGetProgramLog) F(nvrtcGetCUBINSize) F(nvrtcGetCUBIN)
// clang-format on

// NOLINTNEXTLINE(bugprone-macro-parentheses): `name` is being declared.
#define GPUYARD_DECLARE_FUNCTION(name) decltype(&::name) name = nullptr;

struct Driver {
  GPUYARD_DRIVER_FUNCTIONS(GPUYARD_DECLARE_FUNCTION)
  int version = 0;  // The newest CUDA that it runs, such as 12090.

  // Maps a result to the error codes of backend.h.
  absl::Status Check(CUresult result, std::string_view call) const;
  absl::StatusOr<int> Attribute(CUdevice device, CUdevice_attribute attribute) const;
  // Such as 90 for compute capability 9.0.
  absl::StatusOr<int> Architecture(CUdevice device) const;
};

// cuBLASLt's functions are found through cuBLAS, which is linked to it.
struct Cublas {
  GPUYARD_CUBLAS_FUNCTIONS(GPUYARD_DECLARE_FUNCTION)

  absl::Status Check(cublasStatus_t result, std::string_view call) const;
};

struct Nvrtc {
  GPUYARD_NVRTC_FUNCTIONS(GPUYARD_DECLARE_FUNCTION)
  int major = 0;
  int minor = 0;

  absl::Status Check(nvrtcResult result, std::string_view call) const;
};

// cuBLAS and NVRTC of one major version.
struct Toolkit {
  Cublas cublas;
  Nvrtc nvrtc;
  int target_architecture = 0;  // What to compile for.
};

// Also initialises the driver, which creates no context.
absl::StatusOr<Driver> LoadDriver();

// Loads the newest toolkit that both the driver and a GPU of this architecture can use. It is
// sought in $GPUYARD_CUDA_LIBRARY_DIR alone if that is set, and otherwise in the usual places.
absl::StatusOr<Toolkit> LoadToolkit(const Driver& driver, int architecture);

// Calls a library's function, and gives a status that names it.
#define GPUYARD_CALL(library, function, ...) \
  (library).Check((library).function(__VA_ARGS__), #function)

}  // namespace gpuyard::server
