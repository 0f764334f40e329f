#pragma once

#include <absl/functional/function_ref.h>

#include "server/pool/slab.h"

namespace gpuyard::server {

// Memory that is held only to make later jobs quick, and so can be taken back. Use it only from the
// executor's actions.
class Caches {
 public:
  enum class Urgency : uint8_t {
    kIdle,
    kBusyToo,  // What jobs are using goes once they have finished with it.
    kKeptToo,  // For a lease.
  };

  virtual ~Caches() = default;

  // No job can take a kept block's place.
  virtual void ForEachBlock(int32_t memory,
                            absl::FunctionRef<void(const BlockRef&, bool kept)> visit) const = 0;
  // Lets go of what was unused for longest, until `bytes` of a memory are on their way back.
  // Returns whether any are.
  virtual bool Evict(int32_t memory, int64_t bytes, Urgency urgency) = 0;
};

}  // namespace gpuyard::server
