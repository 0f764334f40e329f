// What a kind of device must provide. tests/conformance/ holds every back end to it.
//
// Errors: RESOURCE_EXHAUSTED when memory runs out, and ABORTED when only a new process can use the
// device again. UNAVAILABLE is only for another GPU's memory that cannot be opened. All but ABORTED
// leave the back end usable.
#pragma once

#include <absl/functional/function_ref.h>
#include <absl/status/statusor.h>

#include <cstddef>
#include <functional>
#include <optional>
#include <span>
#include <string>

#include "server/protocol/messages.h"

namespace gpuyard::server {

// One use of a kernel. Pointers are to the device's memory, except on the host side of a copy.
struct Launch {
  Lane lane = Lane::kCompute;
  std::span<std::byte* const> inputs;
  std::byte* output = nullptr;
  uint64_t nonce = 0;
  uint32_t iteration = 0;  // Of a job that repeats, from 0.
};

// Queues the work behind the lane's earlier work, and may return before it is done. It is used on
// one lane only, and must not outlive its back end.
using CompiledKernel = std::function<absl::Status(const Launch&)>;

// How a card reaches memory that it did not allocate. Thread-safe.
class ForeignMemory {
 public:
  virtual ~ForeignMemory() = default;

  // A handle for memory from Allocate. Other processes must close it before it is freed.
  virtual absl::StatusOr<std::string> Export(std::byte* memory) = 0;
  // Another GPU's memory may only be the source of copies.
  virtual absl::StatusOr<std::byte*> Open(const std::string& handle) = 0;
  // No queued work may still use it.
  virtual void Close(std::byte* opened) = 0;

  // Lets the copy lanes reach this host memory with no staging, if there is room to pin it.
  virtual void Pin(std::byte* host, int64_t bytes) = 0;
  // For any host memory that is about to be unmapped. No queued work may still use it.
  virtual void Unpin(std::byte* host) = 0;
};

// Queues the recorded launches again, on the same memory. It must not outlive its back end.
using Replay = std::function<absl::Status()>;

// For a device on which a run of launches costs less when it is replayed. Only for the compute
// lane.
class Recorder {
 public:
  virtual ~Recorder() = default;

  virtual bool CanRecord(const Kernel& kernel) const = 0;
  // What `launch` queues is recorded and not run. Each of its kernels must have run before.
  virtual absl::StatusOr<Replay> Record(absl::FunctionRef<absl::Status()> launch) = 0;
};

// Thread-safe, as long as each lane is driven by one thread.
class Backend {
 public:
  virtual ~Backend() = default;

  // Each thread calls this before any other method.
  virtual absl::Status AttachThread() = 0;

  // The memory is not cleared, and the host may be unable to read it.
  virtual absl::StatusOr<std::byte*> Allocate(int64_t bytes) = 0;
  // No queued work may still use it.
  virtual void Free(std::byte* memory, int64_t bytes) = 0;

  // Null unless the device is a card.
  virtual ForeignMemory* foreign_memory() = 0;
  virtual Recorder* recorder() { return nullptr; }

  virtual absl::StatusOr<CompiledKernel> Compile(const Kernel& kernel) = 0;

  // Returns once all the lane's work is done, and its downloads are in host memory.
  virtual absl::Status Wait(Lane lane) = 0;

  // After waiting for the compute lane: a fault from the earliest kernel that has met one since the
  // last call, if any has. Such kernels launch without an error, and leave their output undefined.
  virtual std::optional<DataFault> TakeDataFault() = 0;
};

}  // namespace gpuyard::server
