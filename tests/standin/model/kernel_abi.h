// What the stand-in and a host-compiled kernel know of each other. Kernels define their own
// integer types, so this includes nothing.
#pragma once

namespace standin {

struct Index3 {
  unsigned x, y, z;
};

// What the lanes of a warp offered at a meeting, and which of them took part.
struct WarpValues {
  unsigned long long values[32];
  unsigned lanes;
};

enum class KernelFault { kMisaligned, kTrap };

// What a kernel has moved to and from the addresses between `begin` and `end`.
struct Traffic {
  unsigned long begin, end;
  long bytes_read, bytes_written, loads;
};

struct KernelState {
  Index3 grid_size, block_size, block, thread;
  void* dynamic_shared;
  void (*meet_block)();
  const WarpValues* (*meet_warp)(unsigned mask, unsigned long long value);
  void (*fail)(KernelFault);
  Traffic* traffic;
};

// Exported as standin_kernel_NAME.
struct KernelEntry {
  KernelState* state;
  char* shared_begin;
  char* shared_end;
  int parameter_count;
  const unsigned* parameter_sizes;
  void (*run_thread)(void** parameters);
  void (*run_block)(void** parameters);  // Every thread in turn, for kernels without barriers.
};

}  // namespace standin
