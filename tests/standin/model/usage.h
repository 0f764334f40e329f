// What every process of the machine holds and has done on each GPU.
#pragma once

#include <cstdint>
#include <memory>
#include <vector>

#include "model/files.h"

namespace standin {

// Counts over the machine's life, dead processes included.
struct Totals {
  int64_t contexts = 0;
  int64_t kernels = 0;
  int64_t gemms = 0;
  int64_t peer_copies = 0;    // From memory that was opened.
  int64_t registrations = 0;  // Of host memory.
  int64_t replays = 0;        // Of graphs, whose kernels and GEMMs count too.
  int64_t waits = 0;          // For events.
  // These are counted only with STANDIN_COUNT_BYTES.
  int64_t bytes_uploaded = 0;
  int64_t bytes_downloaded = 0;
  int64_t bytes_read = 0;  // Of device memory, by all but those two kinds of copy.
  int64_t bytes_written = 0;
  int64_t loads = 0;  // From device memory, by the threads of generated kernels.
};

struct Holder {
  int64_t pid = 0;
  uint64_t bytes = 0;
  bool graphics = false;
};

struct Usage {
  Totals totals;
  std::vector<Holder> holders;
  uint64_t used_bytes = 0;
  uint64_t free_bytes = 0;
};

Usage ReadUsage(int gpu);

// Adds to a count, and returns the new totals.
Totals Count(int gpu, int64_t Totals::* counter, int64_t amount = 1);
bool CountsBytes();

// One context's place on a GPU. It is a locked file, so it lapses however the process ends.
class Tenancy {
 public:
  // Null if `bytes` do not fit.
  static std::unique_ptr<Tenancy> Begin(int gpu, uint64_t bytes);

  // False if they do not fit.
  bool Take(uint64_t bytes);
  void Give(uint64_t bytes);

  Tenancy(int gpu, int64_t serial);

 private:
  int gpu_;
  LockedFile file_;
  Holder holder_;
};

}  // namespace standin
