#include "server/worker/cuda/stream.h"

#include <algorithm>
#include <chrono>
#include <cstring>

#include "common/status_macros.h"
#include "server/protocol/kernel.h"

namespace gpuyard::server {
namespace {

// Enough for PCIe's full speed, and little enough to stay in the host's cache.
constexpr int64_t kStagingBytes = int64_t{2} << 20;

// A wait spins this long, which serves small jobs, and then sleeps, which spares the CPU devices.
constexpr std::chrono::microseconds kSpinTime{500};
constexpr unsigned kEventFlags = CU_EVENT_DISABLE_TIMING | CU_EVENT_BLOCKING_SYNC;

}  // namespace

absl::StatusOr<std::unique_ptr<Stream>> Stream::Create(const Driver& driver) {
  std::unique_ptr<Stream> stream(new Stream(driver));
  RETURN_IF_ERROR(GPUYARD_CALL(driver, cuStreamCreate, &stream->stream_, CU_STREAM_NON_BLOCKING));
  RETURN_IF_ERROR(GPUYARD_CALL(driver, cuEventCreate, &stream->drained_, kEventFlags));
  for (Staging& staging : stream->ring_) {
    void* memory = nullptr;
    RETURN_IF_ERROR(GPUYARD_CALL(driver, cuMemHostAlloc, &memory, kStagingBytes, 0));
    staging.memory = static_cast<std::byte*>(memory);
    RETURN_IF_ERROR(GPUYARD_CALL(driver, cuEventCreate, &staging.copied, kEventFlags));
  }
  return stream;
}

Stream::~Stream() {
  for (const Staging& staging : ring_) {
    if (staging.copied != nullptr) driver_.cuEventDestroy(staging.copied);
    if (staging.memory != nullptr) driver_.cuMemFreeHost(staging.memory);
  }
  if (drained_ != nullptr) driver_.cuEventDestroy(drained_);
  if (stream_ != nullptr) driver_.cuStreamDestroy(stream_);
}

absl::Status Stream::Upload(const std::byte* host, std::byte* device, int64_t bytes) {
  if (AwaitsDelivery(host, bytes)) RETURN_IF_ERROR(Wait());
  for (int64_t done = 0; done < bytes;) {
    ASSIGN_OR_RETURN(const std::span<std::byte> staged, Reserve(bytes - done));
    std::memcpy(staged.data(), host + done, staged.size());
    RETURN_IF_ERROR(GPUYARD_CALL(driver_, cuMemcpyHtoDAsync, DevicePointer(device + done),
                                 staged.data(), staged.size(), stream_));
    done += std::ssize(staged);
  }
  return absl::OkStatus();
}

absl::Status Stream::Download(const std::byte* device, std::byte* host, int64_t bytes) {
  for (int64_t done = 0; done < bytes;) {
    ASSIGN_OR_RETURN(const std::span<std::byte> staged, Reserve(bytes - done));
    RETURN_IF_ERROR(GPUYARD_CALL(driver_, cuMemcpyDtoHAsync, staged.data(),
                                 DevicePointer(device + done), staged.size(), stream_));
    ring_[current_].deliveries.push_back({staged.data(), host + done, std::ssize(staged)});
    done += std::ssize(staged);
  }
  return absl::OkStatus();
}

absl::Status Stream::Wait() {
  absl::Status status = GPUYARD_CALL(driver_, cuEventRecord, drained_, stream_);
  if (status.ok()) status = Await(drained_);
  // Oldest first, since two downloads may go to one place.
  for (size_t i = 1; i <= ring_.size(); ++i) {
    Staging& staging = ring_[(current_ + i) % ring_.size()];
    if (!status.ok()) staging.deliveries.clear();
    Deliver(staging);
  }
  return status;
}

absl::StatusOr<std::span<std::byte>> Stream::Reserve(int64_t bytes) {
  if (ring_[current_].used == kStagingBytes) {
    RETURN_IF_ERROR(GPUYARD_CALL(driver_, cuEventRecord, ring_[current_].copied, stream_));
    current_ = (current_ + 1) % ring_.size();
    if (ring_[current_].used > 0) {
      RETURN_IF_ERROR(Await(ring_[current_].copied));
      Deliver(ring_[current_]);
    }
  }
  Staging& staging = ring_[current_];
  const std::span reserved(staging.memory + staging.used,
                           std::min(bytes, kStagingBytes - staging.used));
  staging.used += RoundUp(std::ssize(reserved), kBufferAlignment);
  return reserved;
}

absl::Status Stream::Await(CUevent event) const {
  const auto give_up = std::chrono::steady_clock::now() + kSpinTime;
  while (driver_.cuEventQuery(event) == CUDA_ERROR_NOT_READY &&
         std::chrono::steady_clock::now() < give_up) {
  }
  return GPUYARD_CALL(driver_, cuEventSynchronize, event);
}

bool Stream::AwaitsDelivery(const std::byte* host, int64_t bytes) const {
  return std::ranges::any_of(ring_, [&](const Staging& staging) {
    return std::ranges::any_of(staging.deliveries, [&](const Delivery& delivery) {
      return delivery.host < host + bytes && host < delivery.host + delivery.bytes;
    });
  });
}

void Stream::Deliver(Staging& staging) {
  for (const Delivery& delivery : staging.deliveries) {
    std::memcpy(delivery.host, delivery.staged, delivery.bytes);
  }
  staging.deliveries.clear();
  staging.used = 0;
}

}  // namespace gpuyard::server
