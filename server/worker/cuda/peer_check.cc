#include "server/worker/cuda/peer_check.h"

#include <absl/cleanup/cleanup.h>
#include <absl/strings/str_cat.h>

#include <algorithm>
#include <random>
#include <vector>

#include "common/status_macros.h"

namespace gpuyard::server {
namespace {

// Two of these fill the least block that the driver shares.
constexpr size_t kSampleBytes = size_t{1} << 20;

std::vector<uint64_t> SampleWords(uint64_t seed) {
  std::vector<uint64_t> words(kSampleBytes / sizeof(uint64_t));
  std::ranges::generate(words, std::mt19937_64(seed));
  return words;
}

}  // namespace

PeerCheck::~PeerCheck() {
  if (context_ == nullptr) return;
  driver_.cuCtxSetCurrent(context_);
  if (memory_ != 0) driver_.cuMemFree(memory_);
  if (event_ != nullptr) driver_.cuEventDestroy(event_);
  if (stream_ != nullptr) driver_.cuStreamDestroy(stream_);
  driver_.cuDevicePrimaryCtxRelease(device_);
}

absl::Status PeerCheck::Prepare() {
  if (context_ == nullptr) {
    CUcontext context = nullptr;
    RETURN_IF_ERROR(GPUYARD_CALL(driver_, cuDeviceGet, &device_, 0));
    RETURN_IF_ERROR(GPUYARD_CALL(driver_, cuDevicePrimaryCtxRetain, &context, device_));
    context_ = context;
  }
  if (stream_ == nullptr) {
    RETURN_IF_ERROR(GPUYARD_CALL(driver_, cuStreamCreate, &stream_, CU_STREAM_NON_BLOCKING));
  }
  if (event_ == nullptr) {
    RETURN_IF_ERROR(GPUYARD_CALL(driver_, cuEventCreate, &event_, CU_EVENT_DISABLE_TIMING));
  }
  if (memory_ != 0) return absl::OkStatus();
  return GPUYARD_CALL(driver_, cuMemAlloc, &memory_, 2 * kSampleBytes);
}

absl::Status PeerCheck::Wait() {
  RETURN_IF_ERROR(GPUYARD_CALL(driver_, cuEventRecord, event_, stream_));
  return GPUYARD_CALL(driver_, cuEventSynchronize, event_);
}

absl::StatusOr<PeerCheck::Sample> PeerCheck::OwnSample() {
  const std::lock_guard lock(mutex_);
  if (own_.has_value()) return *own_;
  RETURN_IF_ERROR(Prepare());
  std::random_device entropy;
  Sample sample{.seed = uint64_t{entropy()} << 32 | entropy()};
  const std::vector<uint64_t> words = SampleWords(sample.seed);
  RETURN_IF_ERROR(
      GPUYARD_CALL(driver_, cuMemcpyHtoDAsync, memory_, words.data(), kSampleBytes, stream_));
  RETURN_IF_ERROR(Wait());
  RETURN_IF_ERROR(GPUYARD_CALL(driver_, cuIpcGetMemHandle, &sample.memory, memory_));
  return own_.emplace(sample);
}

absl::Status PeerCheck::Check(const Sample& theirs) {
  const std::lock_guard lock(mutex_);
  if (passed_.contains(theirs.seed)) return absl::OkStatus();
  RETURN_IF_ERROR(Prepare());
  CUdeviceptr opened = 0;
  RETURN_IF_ERROR(GPUYARD_CALL(driver_, cuIpcOpenMemHandle, &opened, theirs.memory,
                               CU_IPC_MEM_LAZY_ENABLE_PEER_ACCESS));
  const absl::Cleanup close = [&] { driver_.cuIpcCloseMemHandle(opened); };
  const std::vector<uint64_t> expected = SampleWords(theirs.seed);
  std::vector<uint64_t> copied(expected.size());
  const CUdeviceptr room = memory_ + kSampleBytes;
  absl::Status status =
      GPUYARD_CALL(driver_, cuMemcpyDtoDAsync, room, opened, kSampleBytes, stream_);
  status.Update(
      GPUYARD_CALL(driver_, cuMemcpyDtoHAsync, copied.data(), room, kSampleBytes, stream_));
  status.Update(Wait());
  RETURN_IF_ERROR(status);
  const auto wrong = std::ranges::mismatch(copied, expected).in1;
  if (wrong != copied.end()) {
    return absl::DataLossError(
        absl::StrCat("a trial of a direct copy gave wrong bytes, from about byte ",
                     (wrong - copied.begin()) * sizeof(uint64_t), " of ", kSampleBytes));
  }
  passed_.insert(theirs.seed);
  return absl::OkStatus();
}

}  // namespace gpuyard::server
