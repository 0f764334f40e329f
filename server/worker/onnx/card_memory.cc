#include "server/worker/onnx/card_memory.h"

#include "common/status_macros.h"

namespace gpuyard::server {

absl::StatusOr<std::unique_ptr<CardMemory>> CardMemory::Create() {
  ASSIGN_OR_RETURN(const Driver driver, LoadDriver());
  CUdevice device = 0;
  CUcontext context = nullptr;
  RETURN_IF_ERROR(GPUYARD_CALL(driver, cuDeviceGet, &device, 0));
  RETURN_IF_ERROR(GPUYARD_CALL(driver, cuDevicePrimaryCtxRetain, &context, device));
  RETURN_IF_ERROR(GPUYARD_CALL(driver, cuCtxSetCurrent, context));
  auto memory = std::make_unique<CardMemory>(driver);
  ASSIGN_OR_RETURN(memory->stream_, Stream::Create(memory->driver_));
  return memory;
}

absl::Status CardMemory::Open(uint64_t slab, const std::string& handle) {
  if (slabs_.contains(slab)) return absl::OkStatus();
  if (handle.empty()) return absl::UnavailableError("the card's memory could not be exported");
  ASSIGN_OR_RETURN(std::byte* const opened, foreign_.Open(handle));
  slabs_.emplace(slab, opened);
  return absl::OkStatus();
}

void CardMemory::Close(uint64_t slab) {
  if (const auto open = slabs_.extract(slab)) foreign_.Close(open.mapped());
}

absl::Status CardMemory::Copy(std::string_view bytes, char* destination) {
  RETURN_IF_ERROR(
      GPUYARD_CALL(driver_, cuMemcpyDtoDAsync, reinterpret_cast<CUdeviceptr>(destination),
                   reinterpret_cast<CUdeviceptr>(bytes.data()), bytes.size(), stream_->handle()));
  return stream_->Wait();
}

}  // namespace gpuyard::server
