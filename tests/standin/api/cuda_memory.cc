// libcuda: allocation, copies and fills.
#include <cuda.h>

#include <cstring>

#include "model/ipc.h"
#include "model/machine.h"
#include "model/memory.h"
#include "model/streams.h"

using namespace standin;

namespace {

using enum Access::Mode;

Access OwnDeviceAccess(const char* role, CUdeviceptr address, size_t size, Access::Mode mode) {
  Access access = DeviceAccess(role, address, size, mode);
  RequireCurrent(*access.block);
  return access;
}

Work Copy(const char* name, const Access& to, const Access& from) {
  return {.name = name, .accesses = {to, from}, .run = [to, from] {
            std::memcpy(to.Bytes(), from.Bytes(), to.size);
          }};
}

void EnqueueCopy(const std::shared_ptr<Stream>& stream, Work work) {
  if (GpuNumber("STANDIN_DROP_COPIES", stream->context->gpu, 0) != 0) work.run = [] {};
  Enqueue(stream, std::move(work));
}

}  // namespace

CUresult cuMemGetInfo(size_t* free_bytes, size_t* total_bytes) {
  return Call(__func__, [&] {
    const int gpu = CurrentContext().gpu;
    Output(free_bytes) = ReadUsage(gpu).free_bytes;
    Output(total_bytes) = TotalMemory(gpu);
  });
}

CUresult cuMemAlloc(CUdeviceptr* address, size_t size) {
  return Call(__func__, [&] { Output(address) = Allocate(Block::Kind::kDevice, size); });
}

CUresult cuMemFree(CUdeviceptr address) {
  return Call(__func__, [&] {
    if (address != 0) Free(Block::Kind::kDevice, address);
  });
}

CUresult cuMemHostAlloc(void** pointer, size_t size, unsigned /*flags*/) {
  return Call(__func__, [&] {
    Output(pointer) = reinterpret_cast<void*>(Allocate(Block::Kind::kPinned, size));
  });
}

CUresult cuMemFreeHost(void* pointer) {
  return Call(__func__, [&] {
    if (pointer != nullptr) Free(Block::Kind::kPinned, reinterpret_cast<uintptr_t>(pointer));
  });
}

CUresult cuMemHostRegister(void* pointer, size_t size, unsigned /*flags*/) {
  return Call(__func__, [&] { RegisterHostMemory(reinterpret_cast<uintptr_t>(pointer), size); });
}

CUresult cuMemHostUnregister(void* pointer) {
  return Call(__func__,
              [&] { Free(Block::Kind::kRegistered, reinterpret_cast<uintptr_t>(pointer)); });
}

CUresult cuIpcGetMemHandle(CUipcMemHandle* handle, CUdeviceptr address) {
  return Call(__func__, [&] { Output(handle) = ExportBlock(address); });
}

CUresult cuIpcOpenMemHandle(CUdeviceptr* address, CUipcMemHandle handle, unsigned flags) {
  return Call(__func__, [&] {
    Require(flags == CU_IPC_MEM_LAZY_ENABLE_PEER_ACCESS, "the flags must enable peer access");
    Output(address) = OpenBlock(handle);
  });
}

CUresult cuIpcCloseMemHandle(CUdeviceptr address) {
  return Call(__func__, [&] { CloseBlock(address); });
}

CUresult cuMemcpyHtoDAsync(CUdeviceptr device, const void* host, size_t size, CUstream handle) {
  return Call(__func__, [&] {
    constexpr char kName[] = "a copy to the device";
    const auto stream = FindStream(handle);
    if (size == 0) return;
    const Access to = OwnDeviceAccess("the destination", device, size, kWrite);
    const Access from = HostAccess("the source", host, size, kRead);
    if (from.block) return EnqueueCopy(stream, Copy(kName, to, from));

    // The driver takes pageable memory into a buffer of its own before it returns.
    const auto taken = std::make_shared<std::string>(static_cast<const char*>(host), size);
    EnqueueCopy(stream, {.name = kName,
                         .accesses = {to},
                         .run = [to, taken] { std::memcpy(to.Bytes(), taken->data(), to.size); },
                         .copies_pageable_memory = true});
  });
}

CUresult cuMemcpyDtoHAsync(void* host, CUdeviceptr device, size_t size, CUstream handle) {
  return Call(__func__, [&] {
    constexpr char kName[] = "a copy to the host";
    const auto stream = FindStream(handle);
    if (size == 0) return;
    const Access from = OwnDeviceAccess("the source", device, size, kRead);
    const Access to = HostAccess("the destination", host, size, kWrite);
    if (to.block) return EnqueueCopy(stream, Copy(kName, to, from));

    // A copy to pageable memory returns only when it is done.
    EnqueueCopy(stream, {.name = kName,
                         .accesses = {from},
                         .run = [host, from] { std::memcpy(host, from.Bytes(), from.size); },
                         .copies_pageable_memory = true});
    Await(EndOf(stream));
  });
}

CUresult cuMemcpyDtoDAsync(CUdeviceptr target, CUdeviceptr source, size_t size, CUstream handle) {
  return Call(__func__, [&] {
    const auto stream = FindStream(handle);
    if (size == 0) return;
    if (const std::optional<Access> opened = OpenedOnThisGpu(target, size)) {
      const Access from = OwnDeviceAccess("the source", source, size, kRead);
      return EnqueueCopy(stream, {.name = "a copy to another process",
                                  .accesses = {*opened, from},
                                  .run = [to = *opened, from] { WriteOpened(from.Bytes(), to); }});
    }
    const Access to = DeviceAccess("the destination", target, size, kWrite);
    const Access from = SourceAccess(source, size);
    if (from.block->kind == Block::Kind::kOpened) {
      RequireCurrent(*to.block);
      Count(stream->context->gpu, &Totals::peer_copies);
      return EnqueueCopy(stream, {.name = "a copy from another process",
                                  .accesses = {to, from},
                                  .run = [to, from] { ReadOpened(from, to.Bytes()); }});
    }
    // One end may be on another GPU.
    if (from.block->context != stream->context) RequireCurrent(*to.block);
    Require(!to.ConflictsWith(from), "the source and the destination overlap");
    EnqueueCopy(stream, Copy("a copy on the device", to, from));
  });
}

CUresult cuMemsetD8Async(CUdeviceptr device, unsigned char value, size_t size, CUstream handle) {
  return Call(__func__, [&] {
    const auto stream = FindStream(handle);
    if (size == 0) return;
    const Access to = OwnDeviceAccess("the destination", device, size, kWrite);
    Enqueue(stream, {.name = "a fill", .accesses = {to}, .run = [to, value] {
                       std::memset(to.Bytes(), value, to.size);
                     }});
  });
}
