#include "tests/gpu_check/bare_card.h"

#include <absl/cleanup/cleanup.h>
#include <absl/strings/match.h>

#include <cstdlib>

#include "common/status_macros.h"
#include "server/worker/cuda/gpu.h"
#include "tests/gpu_check/check.h"

namespace gpuyard {
namespace {

using server::DevicePointer;
using server::Driver;
using server::Stream;

absl::StatusOr<CUdevice> FindCard(const Driver& driver, const std::string& pci_id) {
  int count = 0;
  RETURN_IF_ERROR(GPUYARD_CALL(driver, cuDeviceGetCount, &count));
  for (int i = 0; i < count; ++i) {
    CUdevice device = 0;
    std::array<char, 64> id{};
    RETURN_IF_ERROR(GPUYARD_CALL(driver, cuDeviceGet, &device, i));
    RETURN_IF_ERROR(GPUYARD_CALL(driver, cuDeviceGetPCIBusId, id.data(), id.size(), device));
    if (absl::EqualsIgnoreCase(id.data(), pci_id)) return device;
  }
  return absl::NotFoundError("the driver has no GPU at " + pci_id);
}

// Of one launch, among several that follow one another.
absl::StatusOr<double> LaunchSeconds(Stream& stream, const std::function<absl::Status()>& launch) {
  ASSIGN_OR_RETURN(const double seconds, MedianSeconds(kTimings, [&] {
                     for (int i = 0; i < kRunsPerTiming; ++i) RETURN_IF_ERROR(launch());
                     return stream.Wait();
                   }));
  return seconds / kRunsPerTiming;
}

absl::StatusOr<BareCard> MeasureInContext(const Driver& driver, const server::Cublas& cublas,
                                          int64_t copy_bytes, const std::vector<Tensor>& matrices) {
  ASSIGN_OR_RETURN(const std::unique_ptr<Stream> stream, Stream::Create(driver));
  server::Workspace memory(driver, 2 * copy_bytes);
  ASSIGN_OR_RETURN(std::byte* const from, memory.Get(server::Lane::kCompute));
  std::byte* const to = from + copy_bytes;
  cublasHandle_t handle = nullptr;
  RETURN_IF_ERROR(GPUYARD_CALL(cublas, cublasCreate, &handle));
  const absl::Cleanup destroy = [&] { cublas.cublasDestroy(handle); };
  RETURN_IF_ERROR(GPUYARD_CALL(cublas, cublasSetStream, handle, stream->handle()));

  BareCard card;
  for (const Tensor& matrix : matrices) {
    RETURN_IF_ERROR(stream->Upload(matrix.bytes().data(), from, std::ssize(matrix.bytes())));
    const int64_t n = matrix.shape()[0];
    const cudaDataType type = matrix.dtype() == DType::kFloat32 ? CUDA_R_32F : CUDA_R_16F;
    const float one = 1;
    const float zero = 0;
    ASSIGN_OR_RETURN(card.product_seconds[matrix.dtype()], LaunchSeconds(*stream, [&] {
                       return GPUYARD_CALL(cublas, cublasGemmEx_64, handle, CUBLAS_OP_N,
                                           CUBLAS_OP_N, n, n, n, &one, from, type, n, from, type, n,
                                           &zero, to, type, n, CUBLAS_COMPUTE_32F,
                                           CUBLAS_GEMM_DEFAULT);
                     }));
  }
  ASSIGN_OR_RETURN(const double seconds, LaunchSeconds(*stream, [&] {
                     return GPUYARD_CALL(driver, cuMemcpyDtoDAsync, DevicePointer(to),
                                         DevicePointer(from), copy_bytes, stream->handle());
                   }));
  card.copy_bytes_per_second = 2 * copy_bytes / seconds;
  return card;
}

}  // namespace

absl::StatusOr<BareCard> MeasureBareCard(const std::string& pci_id, int64_t copy_bytes,
                                         const std::vector<Tensor>& matrices) {
  unsetenv("NVIDIA_TF32_OVERRIDE");  // As a worker does.
  ASSIGN_OR_RETURN(const Driver driver, server::LoadDriver());
  ASSIGN_OR_RETURN(const CUdevice device, FindCard(driver, pci_id));
  ASSIGN_OR_RETURN(const int architecture, driver.Architecture(device));
  ASSIGN_OR_RETURN(const server::Toolkit toolkit, LoadToolkit(driver, architecture));
  CUcontext context = nullptr;
  RETURN_IF_ERROR(GPUYARD_CALL(driver, cuDevicePrimaryCtxRetain, &context, device));
  const absl::Cleanup release = [&] { driver.cuDevicePrimaryCtxRelease(device); };
  RETURN_IF_ERROR(GPUYARD_CALL(driver, cuCtxSetCurrent, context));
  return MeasureInContext(driver, toolkit.cublas, copy_bytes, matrices);
}

}  // namespace gpuyard
