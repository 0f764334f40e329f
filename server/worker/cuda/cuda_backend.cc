#include "server/worker/cuda/cuda_backend.h"

#include <absl/strings/str_cat.h>

#include <cstdlib>

#include "common/status_macros.h"
#include "common/text.h"
#include "server/worker/cuda/foreign_memory.h"
#include "server/worker/cuda/graph_recorder.h"
#include "server/worker/cuda/kernels.h"

namespace gpuyard::server {
namespace {

class CudaBackend final : public Backend {
 public:
  absl::Status Start(const std::string& cache_folder) {
    // These would lower the precision of float32 products behind our back.
    unsetenv("NVIDIA_TF32_OVERRIDE");
    unsetenv("CUBLAS_EMULATE_SINGLE_PRECISION");
    unsetenv("CUBLAS_EMULATE_DOUBLE_PRECISION");
    ASSIGN_OR_RETURN(driver_, LoadDriver());
    RETURN_IF_ERROR(GPUYARD_CALL(driver_, cuDeviceGet, &device_, 0));
    ASSIGN_OR_RETURN(const int architecture, driver_.Architecture(device_));
    ASSIGN_OR_RETURN(toolkit_, LoadToolkit(driver_, architecture));
    CUcontext context = nullptr;
    RETURN_IF_ERROR(GPUYARD_CALL(driver_, cuDevicePrimaryCtxRetain, &context, device_));
    context_ = context;  // Only now is there one to release.
    RETURN_IF_ERROR(AttachThread());
    ASSIGN_OR_RETURN(gpu_, Gpu::Create(driver_, toolkit_, device_, cache_folder));
    ASSIGN_OR_RETURN(blas_, Blas::Create(*gpu_, toolkit_));
    cudnn_.emplace(*gpu_, toolkit_);
    recorder_.emplace(*gpu_);
    return absl::OkStatus();
  }

  ~CudaBackend() override {
    // Everything goes before the context that it belongs to.
    cudnn_.reset();
    blas_.reset();
    gpu_.reset();
    if (context_ != nullptr) driver_.cuDevicePrimaryCtxRelease(device_);
  }

  absl::Status AttachThread() override { return GPUYARD_CALL(driver_, cuCtxSetCurrent, context_); }

  absl::StatusOr<std::byte*> Allocate(int64_t bytes) override {
    CUdeviceptr memory = 0;
    absl::Status status = GPUYARD_CALL(driver_, cuMemAlloc, &memory, bytes);
    if (status.ok()) return reinterpret_cast<std::byte*>(memory);
    size_t free = 0;
    size_t total = 0;
    if (!absl::IsResourceExhausted(status) || driver_.cuMemGetInfo(&free, &total) != CUDA_SUCCESS) {
      return status;
    }
    return absl::ResourceExhaustedError(absl::StrCat(
        "the driver refused ", BytesText(bytes), ", with ", BytesText(static_cast<int64_t>(free)),
        " of ", BytesText(static_cast<int64_t>(total)), " free"));
  }

  void Free(std::byte* memory, int64_t /*bytes*/) override {
    driver_.cuMemFree(DevicePointer(memory));
  }

  ForeignMemory* foreign_memory() override { return &foreign_; }
  Recorder* recorder() override { return &*recorder_; }

  absl::StatusOr<CompiledKernel> Compile(const Kernel& kernel) override {
    return std::visit([this](const auto& known) { return this->CompileKnown(known); }, kernel);
  }

  absl::Status Wait(Lane lane) override {
    absl::Status read = lane == Lane::kCompute ? gpu_->faults().QueueRead() : absl::OkStatus();
    RETURN_IF_ERROR(gpu_->StreamOf(lane).Wait());
    return read;
  }

  std::optional<DataFault> TakeDataFault() override { return gpu_->faults().Take(); }

 private:
  absl::StatusOr<CompiledKernel> CompileKnown(const CopyKernel& kernel) {
    return [this, kernel](const Launch& launch) {
      Stream& stream = gpu_->StreamOf(launch.lane);
      const std::byte* const from = launch.inputs[0];
      // A copy lane goes one way, so no copy of its own can touch the host memory in the meantime.
      if (kernel.direction == CopyKernel::Direction::kUpload) {
        if (launch.lane != Lane::kUpload || !foreign_.IsPinned(from)) {
          return stream.Upload(from, launch.output, kernel.bytes);
        }
        return GPUYARD_CALL(driver_, cuMemcpyHtoDAsync, DevicePointer(launch.output), from,
                            kernel.bytes, stream.handle());
      }
      if (kernel.direction == CopyKernel::Direction::kDownload) {
        if (launch.lane != Lane::kDownload || !foreign_.IsPinned(launch.output)) {
          return stream.Download(from, launch.output, kernel.bytes);
        }
        return GPUYARD_CALL(driver_, cuMemcpyDtoHAsync, launch.output, DevicePointer(from),
                            kernel.bytes, stream.handle());
      }
      // Another GPU's memory, once opened, is copied from like our own.
      return GPUYARD_CALL(driver_, cuMemcpyDtoDAsync, DevicePointer(launch.output),
                          DevicePointer(from), kernel.bytes, stream.handle());
    };
  }

  // A slab's memory can only go back whole.
  static absl::StatusOr<CompiledKernel> CompileKnown(const DiscardKernel& /*kernel*/) {
    return [](const Launch&) { return absl::OkStatus(); };
  }

  absl::StatusOr<CompiledKernel> CompileKnown(const MapKernel& kernel) {
    return CompileMap(*gpu_, kernel);
  }
  absl::StatusOr<CompiledKernel> CompileKnown(const MatMulKernel& kernel) {
    return CompileMatMul(*gpu_, *blas_, kernel);
  }
  absl::StatusOr<CompiledKernel> CompileKnown(const ConvKernel& kernel) {
    return CompileConv(*gpu_, *blas_, *cudnn_, kernel);
  }
  absl::StatusOr<CompiledKernel> CompileKnown(const PoolKernel& kernel) {
    return CompilePool(*gpu_, kernel);
  }
  absl::StatusOr<CompiledKernel> CompileKnown(const GatherKernel& kernel) {
    return CompileGather(*gpu_, kernel);
  }
  absl::StatusOr<CompiledKernel> CompileKnown(const ConcatKernel& kernel) {
    return CompileConcat(*gpu_, kernel);
  }
  absl::StatusOr<CompiledKernel> CompileKnown(const RandomUniformKernel& kernel) {
    return CompileRandomUniform(*gpu_, kernel);
  }
  absl::StatusOr<CompiledKernel> CompileKnown(const RowKernel& kernel) {
    return CompileRow(*gpu_, kernel);
  }
  absl::StatusOr<CompiledKernel> CompileKnown(const AttentionKernel& kernel) {
    return CompileAttention(*gpu_, kernel);
  }
  absl::StatusOr<CompiledKernel> CompileKnown(const ScanKernel& kernel) {
    return CompileScan(*gpu_, kernel);
  }
  absl::StatusOr<CompiledKernel> CompileKnown(const SortKernel& kernel) {
    return CompileSort(*gpu_, kernel);
  }
  absl::StatusOr<CompiledKernel> CompileKnown(const ScatterKernel& kernel) {
    return CompileScatter(*gpu_, kernel);
  }

  Driver driver_;
  CudaForeignMemory foreign_{driver_};
  Toolkit toolkit_;
  CUdevice device_ = 0;
  CUcontext context_ = nullptr;
  std::unique_ptr<Gpu> gpu_;
  std::unique_ptr<Blas> blas_;
  std::optional<Cudnn> cudnn_;
  std::optional<GraphRecorder> recorder_;
};

}  // namespace

absl::StatusOr<std::unique_ptr<Backend>> CreateCudaBackend(const std::string& cache_folder) {
  auto backend = std::make_unique<CudaBackend>();
  RETURN_IF_ERROR(backend->Start(cache_folder));
  return backend;
}

}  // namespace gpuyard::server
