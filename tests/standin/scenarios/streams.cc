// Scenarios about memory, contexts and the order of work.
#include <array>
#include <thread>

#include "scenarios/gpu.h"

namespace {

constexpr size_t kFloat = sizeof(float);

void EventWait(bool bug) {
  Gpu gpu;
  CUstream reader = gpu.NewStream();
  const CUdeviceptr data = gpu.Upload({1, 2});
  CUevent written = gpu.Record(gpu.stream);
  if (!bug) Check(cuStreamWaitEvent(reader, written, 0));
  Expect(gpu.Download(data, 2, reader), {1, 2});
}

// Part of a slab goes to its next user while its last one may still be reading.
void SlabReuse(bool bug) {
  Gpu gpu;
  CUstream next_user = gpu.NewStream();
  const CUdeviceptr slab = gpu.Upload({1, 2, 0, 0});
  Check(cuStreamSynchronize(gpu.stream));
  Check(cuMemcpyDtoDAsync(slab + 2 * kFloat, slab, 2 * kFloat, gpu.stream));
  if (!bug) Check(cuStreamWaitEvent(next_user, gpu.Record(gpu.stream), 0));
  Check(cuMemsetD8Async(slab, 0, 2 * kFloat, next_user));
  Check(cuStreamSynchronize(next_user));
  Expect(gpu.Download(slab, 4), {0, 0, 1, 2});
}

void Free(bool bug) {
  Gpu gpu;
  const CUdeviceptr result = gpu.Allocate(1);
  CUdeviceptr scratch = 0;
  Check(cuMemAlloc(&scratch, kFloat));
  Check(cuMemsetD8Async(scratch, 0, kFloat, gpu.stream));
  Check(cuMemcpyDtoDAsync(result, scratch, kFloat, gpu.stream));
  if (!bug) Check(cuEventSynchronize(gpu.Record(gpu.stream)));
  Check(cuMemFree(scratch));
  Expect(gpu.Download(result, 1), {0});
}

void TwoContexts(bool bug) {
  Gpu first(0);
  const CUdeviceptr data = first.Upload({1});
  const Gpu second(1);
  if (!bug) first.MakeCurrent();
  Expect(first.Download(data, 1), {1});
}

void ThreadContext(bool bug) {
  Gpu gpu;
  std::thread([&] {
    if (!bug) gpu.MakeCurrent();
    Expect(gpu.Download(gpu.Upload({1}), 1), {1});
  }).join();
}

void HostRead(bool bug) {
  Gpu gpu;
  const CUdeviceptr data = gpu.Upload({1});
  Check(cuStreamSynchronize(gpu.stream));
  Expect({bug ? *reinterpret_cast<volatile float*>(data) : gpu.Download(data, 1)[0]}, {1});
}

void Leak(bool bug) {
  const Gpu gpu;
  CUdeviceptr data = 0;
  Check(cuMemAlloc(&data, 100));
  if (!bug) Check(cuMemFree(data));
}

void UploadStaging(bool bug) {
  Gpu gpu;
  const CUdeviceptr data = gpu.Allocate(2);
  float* staging = gpu.AllocatePinned(1);
  for (const int i : {0, 1}) {
    *staging = i + 1;
    Check(cuMemcpyHtoDAsync(data + i * kFloat, staging, kFloat, gpu.stream));
    if (!bug) Check(cuEventSynchronize(gpu.Record(gpu.stream)));
  }
  Expect(gpu.Download(data, 2), {1, 2});
}

// The next chunk is asked for before the last has been taken out of the buffer.
void DownloadStaging(bool bug) {
  Gpu gpu;
  const CUdeviceptr data = gpu.Upload({1, 2});
  float* staging = gpu.AllocatePinned(2);
  float* second = bug ? staging : staging + 1;
  Check(cuMemcpyDtoHAsync(staging, data, kFloat, gpu.stream));
  Check(cuStreamSynchronize(gpu.stream));
  Check(cuMemcpyDtoHAsync(second, data + kFloat, kFloat, gpu.stream));
  const float first = *staging;
  Check(cuStreamSynchronize(gpu.stream));
  Expect({first, *second}, {1, 2});
}

void CopyBounds(bool bug) {
  Gpu gpu;
  const CUdeviceptr data = gpu.Upload({1, 2, 3});
  Expect(gpu.Download(data + kFloat, bug ? 3 : 2), {2, 3});
}

void FreshMemory(bool bug) {
  constexpr size_t kFloats = 3 << 20;
  Gpu gpu;
  const CUdeviceptr last = gpu.Allocate(kFloats) + (kFloats - 1) * kFloat;
  if (!bug) Check(cuMemsetD8Async(last, 0, kFloat, gpu.stream));
  Expect(gpu.Download(last, 1), {0});
}

void Polling(bool bug) {
  Gpu gpu;
  float* result = gpu.AllocatePinned(1);
  CUevent start = gpu.Record(gpu.stream);
  Check(cuMemcpyDtoHAsync(result, gpu.Upload({1}), kFloat, gpu.stream));
  CUevent end = gpu.Record(gpu.stream);
  while (cuEventQuery(end) == CUDA_ERROR_NOT_READY && !bug) {
  }
  Expect({*result}, {1});
  float milliseconds = -1;
  Check(cuEventElapsedTime(&milliseconds, start, end));
  Expect({std::min(milliseconds, 0.0F)}, {0});
}

// Threads share a context and wait for each other's streams, so each runs the others' work.
void Threads(bool /*bug*/) {
  Gpu gpu;
  const std::array streams = {gpu.NewStream(), gpu.NewStream(), gpu.NewStream()};
  const std::array events = {gpu.Record(streams[0]), gpu.Record(streams[1]),
                             gpu.Record(streams[2])};
  const CUdeviceptr slab = gpu.Allocate(3);
  std::vector<std::jthread> threads;
  for (const int lane : {0, 1, 2}) {
    threads.emplace_back([&, lane] {
      gpu.MakeCurrent();
      const CUdeviceptr own = slab + lane * kFloat;
      for (int round = 0; round < 2000; ++round) {
        const float value = round * 3 + lane;
        Check(cuStreamWaitEvent(streams[lane], events[(lane + 1) % 3], 0));
        Check(cuMemcpyHtoDAsync(own, &value, kFloat, streams[lane]));
        Check(cuEventRecord(events[lane], streams[lane]));
        if (round % 7 == lane) Expect(gpu.Download(own, 1, streams[lane]), {value});
      }
    });
  }
}

}  // namespace

Scenarios StreamScenarios() {
  return {{"event-wait", EventWait},
          {"slab-reuse", SlabReuse},
          {"free", Free},
          {"two-contexts", TwoContexts},
          {"thread-context", ThreadContext},
          {"host-read", HostRead},
          {"leak", Leak},
          {"upload-staging", UploadStaging},
          {"download-staging", DownloadStaging},
          {"copy-bounds", CopyBounds},
          {"fresh-memory", FreshMemory},
          {"polling", Polling},
          {"threads", Threads}};
}
