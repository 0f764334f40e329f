#include "server/worker/cuda/cuda_backend.h"

#include <absl/strings/str_cat.h>

#include <algorithm>
#include <array>
#include <cstdlib>

#include "common/status_macros.h"
#include "common/text.h"
#include "server/worker/cuda/blas.h"
#include "server/worker/cuda/kernel_compiler.h"
#include "server/worker/cuda/kernel_source.h"
#include "server/worker/cuda/stream.h"

namespace gpuyard::server {
namespace {

constexpr int64_t kBlockThreads = 256;
// Past this, threads take more than one item each.
constexpr int64_t kMaxBlocks = int64_t{1} << 20;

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
    std::array<char, 256> model{};
    RETURN_IF_ERROR(GPUYARD_CALL(driver_, cuDeviceGetName, model.data(), model.size(), device_));
    CUcontext context = nullptr;
    RETURN_IF_ERROR(GPUYARD_CALL(driver_, cuDevicePrimaryCtxRetain, &context, device_));
    context_ = context;  // Only now is there one to release.
    RETURN_IF_ERROR(AttachThread());
    for (std::unique_ptr<Stream>& stream : streams_) {
      ASSIGN_OR_RETURN(stream, Stream::Create(driver_));
    }
    ASSIGN_OR_RETURN(blas_, Blas::Create(driver_, toolkit_, StreamOf(Lane::kCompute).handle()));
    compiler_ = std::make_unique<KernelCompiler>(driver_, toolkit_, model.data(), cache_folder);
    return absl::OkStatus();
  }

  ~CudaBackend() override {
    // Everything goes before the context that it belongs to.
    compiler_.reset();
    blas_.reset();
    streams_ = {};
    if (context_ != nullptr) driver_.cuDevicePrimaryCtxRelease(device_);
  }

  absl::Status AttachThread() override { return GPUYARD_CALL(driver_, cuCtxSetCurrent, context_); }

  absl::StatusOr<std::byte*> Allocate(int64_t bytes) override {
    CUdeviceptr memory = 0;
    const absl::Status status = GPUYARD_CALL(driver_, cuMemAlloc, &memory, bytes);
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

  absl::StatusOr<CompiledKernel> Compile(const Kernel& kernel) override {
    return std::visit([this](const auto& known) { return CompileKnown(known); }, kernel);
  }

  absl::Status Wait(Lane lane) override { return StreamOf(lane).Wait(); }

 private:
  Stream& StreamOf(Lane lane) { return *streams_[static_cast<size_t>(lane)]; }

  absl::StatusOr<CompiledKernel> CompileKnown(const CopyKernel& kernel) {
    return [this, kernel](const Launch& launch) {
      Stream& stream = StreamOf(launch.lane);
      if (kernel.direction == CopyKernel::Direction::kUpload) {
        return stream.Upload(launch.inputs[0], launch.output, kernel.bytes);
      }
      if (kernel.direction == CopyKernel::Direction::kDownload) {
        return stream.Download(launch.inputs[0], launch.output, kernel.bytes);
      }
      return GPUYARD_CALL(driver_, cuMemcpyDtoDAsync, DevicePointer(launch.output),
                          DevicePointer(launch.inputs[0]), kernel.bytes, stream.handle());
    };
  }

  // A slab's memory can only go back whole.
  static absl::StatusOr<CompiledKernel> CompileKnown(const DiscardKernel& /*kernel*/) {
    return [](const Launch&) { return absl::OkStatus(); };
  }

  // Plans put products on the compute lane only.
  absl::StatusOr<CompiledKernel> CompileKnown(const MatMulKernel& kernel) {
    return [this, kernel](const Launch& launch) { return blas_->Multiply(kernel, launch); };
  }

  template <typename Generable>
  absl::StatusOr<CompiledKernel> CompileKnown(const Generable& kernel) {
    return LoadGenerated(Generate(kernel));
  }

  absl::StatusOr<CompiledKernel> LoadGenerated(GeneratedKernel generated) {
    ASSIGN_OR_RETURN(CUfunction function, compiler_->Load(generated.source));
    const auto blocks = static_cast<unsigned>(
        std::min(RoundUp(generated.threads, kBlockThreads) / kBlockThreads, kMaxBlocks));
    return [this, function, blocks, arguments = std::move(generated.arguments),
            words = std::vector<int64_t>()](const Launch& launch) mutable {
      words = {reinterpret_cast<int64_t>(launch.output), static_cast<int64_t>(launch.nonce)};
      for (const std::byte* input : launch.inputs)
        words.push_back(reinterpret_cast<int64_t>(input));
      words.insert(words.end(), arguments.begin(), arguments.end());
      void* parameter = words.data();
      return GPUYARD_CALL(driver_, cuLaunchKernel, function, blocks, 1, 1, kBlockThreads, 1, 1, 0,
                          StreamOf(launch.lane).handle(), &parameter, nullptr);
    };
  }

  Driver driver_;
  Toolkit toolkit_;
  CUdevice device_ = 0;
  CUcontext context_ = nullptr;
  std::array<std::unique_ptr<Stream>, kLaneCount> streams_;
  std::unique_ptr<Blas> blas_;
  std::unique_ptr<KernelCompiler> compiler_;
};

}  // namespace

absl::StatusOr<std::unique_ptr<Backend>> CreateCudaBackend(const std::string& cache_folder) {
  auto backend = std::make_unique<CudaBackend>();
  RETURN_IF_ERROR(backend->Start(cache_folder));
  return backend;
}

}  // namespace gpuyard::server
