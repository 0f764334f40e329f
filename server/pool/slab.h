// The server names and frees all memory that jobs use. It comes in slabs, which workers map or
// allocate, and is handed out in blocks.
#pragma once

#include <absl/status/statusor.h>

#include <cstddef>
#include <memory>
#include <optional>
#include <string>

#include "common/unique_fd.h"

namespace gpuyard::server {

// The session of slabs that no client may see.
inline constexpr uint64_t kNoSession = 0;
// That of slabs which are never used, and only stand for memory that a process takes by itself.
inline constexpr uint64_t kReservation = ~uint64_t{0};

class Slab {
 public:
  // A size-sealed memfd. Its pages are taken as they are first touched.
  static absl::StatusOr<std::shared_ptr<Slab>> OnHost(int64_t bytes, uint64_t session);
  // Only a name: the device's worker allocates it on first use.
  static std::shared_ptr<Slab> OnDevice(int64_t bytes);

  Slab(int64_t size, uint64_t owner, UniqueFd file, std::byte* mapping);
  Slab(const Slab&) = delete;
  Slab& operator=(const Slab&) = delete;
  // Takes the pages back even from processes that still map them, which is slow for a large slab.
  ~Slab();

  const uint64_t id;  // Never reused.
  const int64_t bytes;
  const uint64_t session;  // The one client that may ever map it.
  const UniqueFd fd;
  std::byte* const data;  // Null on a device.

  // Its device's worker died, and its contents with it.
  bool lost = false;
  // Otherwise it goes as soon as it is empty.
  bool worth_caching = true;
  // Its client never released it and may still be reading, so the pages stay its own.
  bool left_to_client = false;
  // A stage has been sent with it, so its pages are probably there.
  bool used = false;
  // For device memory: the GPU that was first sent a stage with it, and so holds it; and what
  // other GPUs' workers open it with, which is empty if the driver gave nothing.
  std::optional<int32_t> gpu;
  std::optional<std::string> handle;
};

struct Block {
  std::shared_ptr<Slab> slab;
  int64_t offset = 0;
  int64_t bytes = 0;

  // For host memory.
  std::byte* data() const { return slab->data + offset; }
};

// The memory is reused only after the last reference has gone, which may happen on any thread.
using BlockRef = std::shared_ptr<const Block>;

// It keeps all of `whole` reserved.
inline BlockRef PartOf(const BlockRef& whole, int64_t offset, int64_t bytes) {
  return {new Block{whole->slab, whole->offset + offset, bytes},
          [whole](const Block* block) { delete block; }};
}

}  // namespace gpuyard::server
