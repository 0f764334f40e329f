// What lies in a memory while no job runs, slab by slab, since only a whole slab can be given back.
#pragma once

#include <vector>

#include "server/jobs/job.h"

namespace gpuyard::server {

class Caches;

// A resident tensor, or an input of a job that is not running.
struct IdleTensor {
  BlockRef block;
  int64_t bytes;  // Those of the block that it uses.
  int32_t device;
};

// It is valid until the resident tensors change.
struct IdleSlab {
  const Slab* slab = nullptr;
  const Residents::InSlab* residents = nullptr;
  std::vector<IdleTensor> inputs;  // Those that are not resident.
  bool fixed = false;              // Something in it cannot be moved.
  int64_t bytes = 0;               // Of its tensors' blocks, or all of it if it is fixed.
  Clock::time_point last_used;

  int64_t gap_bytes() const { return slab->bytes - bytes; }
  // One for each block that can be moved.
  std::vector<IdleTensor> Tensors() const;
};

// Oldest first. Kept caches count, and with `all_caches` the others too. `caches` may be null.
std::vector<IdleSlab> FindIdleSlabs(const Machine& machine, int32_t memory,
                                    const Residents& residents, const JobTable& jobs,
                                    const Caches* caches, bool all_caches);

}  // namespace gpuyard::server
