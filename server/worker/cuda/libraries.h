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

#include "server/worker/cuda/cudnn_api.h"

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
  F(cuStreamCreate) F(cuStreamDestroy) F(cuStreamBeginCapture) F(cuStreamEndCapture) \
  F(cuGraphInstantiateWithFlags) F(cuGraphLaunch) F(cuGraphDestroy) F(cuGraphExecDestroy) \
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
#define GPUYARD_CUDNN_FUNCTIONS(F) \
  F(cudnnGetVersion) F(cudnnGetCudartVersion) F(cudnnGetErrorString) \
  F(cudnnCreate) F(cudnnDestroy) F(cudnnSetStream) \
  F(cudnnCreateTensorDescriptor) F(cudnnSetTensorNdDescriptorEx) F(cudnnDestroyTensorDescriptor) \
  F(cudnnCreateFilterDescriptor) F(cudnnSetFilterNdDescriptor) F(cudnnDestroyFilterDescriptor) \
  F(cudnnCreateConvolutionDescriptor) F(cudnnSetConvolutionNdDescriptor) \
  F(cudnnSetConvolutionMathType) F(cudnnSetConvolutionGroupCount) \
  F(cudnnDestroyConvolutionDescriptor) F(cudnnCreateActivationDescriptor) \
  F(cudnnSetActivationDescriptor) F(cudnnDestroyActivationDescriptor) \
  F(cudnnGetConvolutionForwardWorkspaceSize) F(cudnnConvolutionForward) \
  F(cudnnConvolutionBiasActivationForward)
// clang-format on

// NOLINTNEXTLINE(bugprone-macro-parentheses): `name` is being declared.
#define GPUYARD_DECLARE_FUNCTION(name) decltype(&::name) name = nullptr;
// NOLINTNEXTLINE(bugprone-macro-parentheses): likewise.
#define GPUYARD_DECLARE_CUDNN_FUNCTION(name) decltype(&cudnn::name) name = nullptr;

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

struct CudnnLibrary {
  GPUYARD_CUDNN_FUNCTIONS(GPUYARD_DECLARE_CUDNN_FUNCTION)

  // UNIMPLEMENTED if it has no kernel for what it was asked.
  absl::Status Check(cudnn::Status result, std::string_view call) const;
};

// cuBLAS and NVRTC of one major version.
struct Toolkit {
  Cublas cublas;
  Nvrtc nvrtc;
  int target_architecture = 0;  // What to compile for.
};

// Also initialises the driver, which creates no context.
absl::StatusOr<Driver> LoadDriver();

// Loads the newest toolkit that both the driver and a GPU of this architecture can use.
// library_search.h says where it is sought.
absl::StatusOr<Toolkit> LoadToolkit(const Driver& driver, int architecture);

// cuDNN 9, if it was built for this major version of CUDA.
absl::StatusOr<CudnnLibrary> LoadCudnn(int cuda_major);

// Calls a library's function, and gives a status that names it.
#define GPUYARD_CALL(library, function, ...) \
  (library).Check((library).function(__VA_ARGS__), #function)

}  // namespace gpuyard::server
