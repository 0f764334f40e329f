#include "server/worker/cuda/gpu.h"

#include <absl/strings/str_format.h>

#include <algorithm>
#include <utility>

#include "common/status_macros.h"

namespace gpuyard::server {
namespace {

// Workspaces come out of the memory that the server sets aside for a worker's overhead.
constexpr int64_t kPartialsBytes = int64_t{4} << 20;
constexpr int64_t kRowTotalsBytes = RowKernel::kMaxTotals * 4096 * sizeof(double);
constexpr int64_t kMostUnfoldedBytes = int64_t{64} << 20;
constexpr int64_t kCardBytesPerUnfoldedByte = 64;

// A fault's code is its node, its kind, and then a bit that is always set.
constexpr int kNodeShift = 8;

}  // namespace

absl::Status RequireComputeLane(Lane lane) {
  if (lane == Lane::kCompute) return absl::OkStatus();
  return absl::InternalError("this kernel can only run on the compute lane");
}

Workspace::~Workspace() {
  if (memory_ != 0) driver_.cuMemFree(memory_);
}

absl::StatusOr<std::byte*> Workspace::Get(Lane lane) {
  RETURN_IF_ERROR(RequireComputeLane(lane));
  if (memory_ == 0) {
    CUdeviceptr allocated = 0;
    RETURN_IF_ERROR(GPUYARD_CALL(driver_, cuMemAlloc, &allocated, bytes_));
    memory_ = allocated;
  }
  return reinterpret_cast<std::byte*>(memory_);
}

int64_t FaultFlag::Code(DataFault fault) {
  return int64_t{fault.node} << kNodeShift | static_cast<int64_t>(fault.kind) << 1 | 1;
}

absl::StatusOr<std::byte*> FaultFlag::Arm(Lane lane) {
  ASSIGN_OR_RETURN(armed_, word_.Get(lane));
  ++armings_;
  if (needs_clearing_) {
    RETURN_IF_ERROR(GPUYARD_CALL(driver_, cuMemsetD8Async, DevicePointer(armed_), 0, word_.bytes(),
                                 compute_.handle()));
    needs_clearing_ = false;
  }
  return armed_;
}

absl::Status FaultFlag::QueueRead() {
  if (armed_ == nullptr) return absl::OkStatus();
  return compute_.Download(std::exchange(armed_, nullptr), reinterpret_cast<std::byte*>(&code_),
                           sizeof code_);
}

std::optional<DataFault> FaultFlag::Take() {
  const int64_t code = std::exchange(code_, 0);
  if (code == 0) return std::nullopt;
  needs_clearing_ = true;
  return DataFault{.kind = static_cast<DataFault::Kind>((code & ((1 << kNodeShift) - 1)) >> 1),
                   .node = static_cast<int32_t>(code >> kNodeShift)};
}

absl::Status LoadedKernel::Run(Lane lane, Grid grid, absl::Span<const int64_t> launch_parameters) {
  std::ranges::copy(launch_parameters, words_.begin());
  void* parameter = words_.data();
  return GPUYARD_CALL(gpu_->driver(), cuLaunchKernel, function_, grid.x, grid.y, 1, kBlockThreads,
                      1, 1, 0, gpu_->StreamOf(lane).handle(), &parameter, nullptr);
}

absl::StatusOr<std::unique_ptr<Gpu>> Gpu::Create(const Driver& driver, const Toolkit& toolkit,
                                                 CUdevice device, const std::string& cache_folder) {
  std::unique_ptr<Gpu> gpu(new Gpu(driver));
  ASSIGN_OR_RETURN(gpu->multiprocessors_,
                   driver.Attribute(device, CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT));
  std::array<char, 256> model{};
  RETURN_IF_ERROR(GPUYARD_CALL(driver, cuDeviceGetName, model.data(), model.size(), device));
  size_t card_bytes = 0;
  RETURN_IF_ERROR(GPUYARD_CALL(driver, cuDeviceTotalMem, &card_bytes, device));
  for (std::unique_ptr<Stream>& stream : gpu->streams_) {
    ASSIGN_OR_RETURN(stream, Stream::Create(driver));
  }
  gpu->compiler_.emplace(driver, toolkit, model.data(), cache_folder);
  gpu->architecture_ = toolkit.target_architecture;
  gpu->fast_paths_.emplace(model.data(),
                           absl::StrFormat("driver %d, CUDA %d.%d", driver.version,
                                           toolkit.nvrtc.major, toolkit.nvrtc.minor),
                           cache_folder);
  gpu->row_totals_.emplace(driver, kRowTotalsBytes);
  gpu->faults_.emplace(driver, gpu->StreamOf(Lane::kCompute));
  gpu->partials_.emplace(driver, kPartialsBytes);
  gpu->unfolded_.emplace(
      driver, std::min<int64_t>(kMostUnfoldedBytes, card_bytes / kCardBytesPerUnfoldedByte));
  return gpu;
}

absl::StatusOr<LoadedKernel> Gpu::Load(const SourceBuilder& source) {
  GeneratedKernel generated = source.Finish();
  ASSIGN_OR_RETURN(CUfunction function, compiler_->Load(generated.source));
  return LoadedKernel(*this, function, std::move(generated.words));
}

}  // namespace gpuyard::server
