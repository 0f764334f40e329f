// Where a kernel has barriers, each thread of a block is a fibre that runs until it meets one.
// Fibres switch by the compiler's own setjmp, which makes no system call and which sanitizers do
// not intercept; this file is built without them.
#include "model/kernel_runner.h"

#include <sys/mman.h>
#include <ucontext.h>

#include <array>
#include <atomic>
#include <chrono>
#include <csignal>
#include <span>
#include <string_view>

#include "model/driver.h"

// Callers must not learn which registers these functions seem to leave alone.
#if __has_cpp_attribute(gnu::noipa)
#define OPAQUE gnu::noipa
#else
#define OPAQUE gnu::noinline
#endif

namespace standin {
namespace {

constexpr size_t kStackBytes = 256 << 10;
constexpr size_t kGuardBytes = 64 << 10;
constexpr size_t kMaxThreads = 1024;
constexpr size_t kWarpSize = 32;
// About what it costs to optimise a kernel.
constexpr std::chrono::milliseconds kPatience{400};

using JumpBuffer = void* [5];

struct Fibre {
  enum class State { kReady, kAtBarrier, kAtWarp, kDone };

  JumpBuffer resume;
  bool started;
  State state;
  Index3 thread;
  unsigned mask;
  unsigned long long offer;
};

// The one kernel that is running.
struct {
  std::mutex mutex;
  std::atomic<pthread_t> host_thread;
  const KernelLaunch* launch;
  const KernelEntry* entry;
  void** parameters;
  uint64_t next_block;
  std::chrono::steady_clock::time_point deadline;
  JumpBuffer scheduler, escape;
  CUresult result;
  const char* fault;
  Traffic traffic;
  size_t current;
  std::array<Fibre, kMaxThreads> fibres;
  std::array<WarpValues, kMaxThreads / kWarpSize> warps;
  alignas(1024) std::array<char, 256 << 10> dynamic_shared;
} run;

uintptr_t device_addresses;
size_t device_address_bytes;
struct sigaction earlier_handler;

// The builtin may not be used in the function that set the buffer.
[[noreturn, OPAQUE]] void Jump(JumpBuffer& to) { __builtin_longjmp(to, 1); }

[[OPAQUE]] void Switch(JumpBuffer& from, JumpBuffer& to) {
  if (__builtin_setjmp(from) == 0) Jump(to);
}

[[noreturn]] void Escape(CUresult result, const char* fault) {
  run.result = result;
  run.fault = fault;
  Jump(run.escape);
}

void Fail(KernelFault fault) {
  if (fault == KernelFault::kTrap) Escape(CUDA_ERROR_LAUNCH_FAILED, "it called __trap");
  Escape(CUDA_ERROR_MISALIGNED_ADDRESS, "it used a misaligned address");
}

void Yield(Fibre::State state) {
  Fibre& fibre = run.fibres[run.current];
  fibre.state = state;
  Switch(fibre.resume, run.scheduler);
}

void MeetBlock() { Yield(Fibre::State::kAtBarrier); }

const WarpValues* MeetWarp(unsigned mask, unsigned long long value) {
  if ((mask >> run.current % kWarpSize & 1) == 0) {
    Escape(CUDA_ERROR_ILLEGAL_INSTRUCTION, "a thread is not in the warp mask that it gave");
  }
  run.fibres[run.current].mask = mask;
  run.fibres[run.current].offer = value;
  Yield(Fibre::State::kAtWarp);
  return &run.warps[run.current / kWarpSize];
}

void FibreMain() {
  while (true) {
    run.entry->run_thread(run.parameters);
    Yield(Fibre::State::kDone);
  }
}

[[OPAQUE]] void StartFibre(size_t index) {
  static char* const stacks =
      static_cast<char*>(mmap(nullptr, kMaxThreads * kStackBytes, PROT_READ | PROT_WRITE,
                              MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0));
  char* stack = stacks + index * kStackBytes;
  if (mprotect(stack, kGuardBytes, PROT_NONE) != 0) Die("cannot map stacks for a kernel");
  ucontext_t context;
  getcontext(&context);
  context.uc_stack = {.ss_sp = stack, .ss_size = kStackBytes};
  context.uc_link = nullptr;
  makecontext(&context, FibreMain, 0);
  setcontext(&context);
}

[[OPAQUE]] void Resume(size_t index) {
  Fibre& fibre = run.fibres[index];
  run.current = index;
  run.entry->state->thread = fibre.thread;
  if (__builtin_setjmp(run.scheduler) != 0) return;
  if (fibre.started) Jump(fibre.resume);
  fibre.started = true;
  StartFibre(index);
}

// Lets a group of lanes go on once all that its mask names have arrived or exited.
bool ReleaseWarp(std::span<Fibre> lanes, WarpValues& warp) {
  warp.lanes = 0;
  for (const Fibre& leader : lanes) {
    if (leader.state != Fibre::State::kAtWarp) continue;
    unsigned arrived = 0;
    unsigned expected = 0;
    for (size_t lane = 0; lane < lanes.size(); ++lane) {
      const Fibre& fibre = lanes[lane];
      if (fibre.state != Fibre::State::kDone) expected |= leader.mask & 1U << lane;
      if (fibre.state == Fibre::State::kAtWarp && fibre.mask == leader.mask) arrived |= 1U << lane;
    }
    if (arrived != expected) continue;
    warp.lanes |= arrived;
    for (size_t lane = 0; lane < lanes.size(); ++lane) {
      if ((arrived >> lane & 1) == 0) continue;
      warp.values[lane] = lanes[lane].offer;
      lanes[lane].state = Fibre::State::kReady;
    }
  }
  return warp.lanes != 0;
}

void RunBlockOnFibres() {
  const Index3 size = run.launch->block_size;
  const std::span fibres(run.fibres.data(), size.x * size.y * size.z);
  for (unsigned i = 0; i < fibres.size(); ++i) {
    fibres[i].thread = {i % size.x, i / size.x % size.y, i / size.x / size.y};
    fibres[i].state = Fibre::State::kReady;
  }
  for (bool waiting = true; waiting;) {
    // Each warp goes as far as it can before the next starts, so a missing barrier shows.
    for (size_t first = 0; first < fibres.size(); first += kWarpSize) {
      const std::span lanes = fibres.subspan(first, std::min(kWarpSize, fibres.size() - first));
      do {
        for (size_t lane = 0; lane < lanes.size(); ++lane) {
          if (lanes[lane].state == Fibre::State::kReady) Resume(first + lane);
        }
      } while (ReleaseWarp(lanes, run.warps[first / kWarpSize]));
    }
    waiting = false;
    for (Fibre& fibre : fibres) {
      if (fibre.state == Fibre::State::kAtWarp) {
        Escape(CUDA_ERROR_LAUNCH_TIMEOUT, "deadlock: a warp waits for a lane that never comes");
      }
      if (fibre.state != Fibre::State::kAtBarrier) continue;
      fibre.state = Fibre::State::kReady;
      waiting = true;
    }
  }
}

uint64_t BlockCount() {
  const Index3 grid = run.launch->grid_size;
  return uint64_t{grid.x} * grid.y * grid.z;
}

[[OPAQUE]] void RunBlocks() {
  const KernelLaunch& launch = *run.launch;
  const KernelEntry& entry = *run.entry;
  const Index3 grid = launch.grid_size;
  do {
    const uint64_t i = run.next_block++;
    entry.state->block = {static_cast<unsigned>(i % grid.x),
                          static_cast<unsigned>(i / grid.x % grid.y),
                          static_cast<unsigned>(i / grid.x / grid.y)};
    std::fill(entry.shared_begin, entry.shared_end, '\xff');
    std::fill_n(run.dynamic_shared.begin(), launch.dynamic_shared_bytes, '\xff');
    launch.has_barriers ? RunBlockOnFibres() : entry.run_block(run.parameters);
  } while (run.next_block < BlockCount() && std::chrono::steady_clock::now() < run.deadline);
}

[[OPAQUE]] void RunBlocksUntilFault() {
  if (__builtin_setjmp(run.escape) == 0) RunBlocks();
}

void OnSegmentationFault(int signal, siginfo_t* info, void* context) {
  if (run.host_thread == pthread_self()) {
    Escape(CUDA_ERROR_ILLEGAL_ADDRESS,
           "it touched memory that is out of bounds, freed, pageable or another context's");
  }
  if (reinterpret_cast<uintptr_t>(info->si_addr) - device_addresses < 2 * device_address_bytes) {
    constexpr std::string_view kMessage =
        "stand-in violation: host code touched device memory, or freed pinned memory\n";
    std::ignore = write(STDERR_FILENO, kMessage.data(), kMessage.size());
  }
  if ((earlier_handler.sa_flags & SA_SIGINFO) != 0) {
    earlier_handler.sa_sigaction(signal, info, context);
    return;
  }
  sigaction(signal, &earlier_handler, nullptr);
  raise(signal);
}

void RunUntil(std::chrono::steady_clock::time_point deadline, const KernelEntry* entry) {
  *entry->state = {.grid_size = run.launch->grid_size,
                   .block_size = run.launch->block_size,
                   .dynamic_shared = run.dynamic_shared.data(),
                   .meet_block = MeetBlock,
                   .meet_warp = MeetWarp,
                   .fail = Fail,
                   .traffic = &run.traffic};
  run.entry = entry;
  run.deadline = deadline;
  run.host_thread = pthread_self();
  RunBlocksUntilFault();
  run.host_thread = pthread_t{};
}

}  // namespace

Traffic RunKernel(const KernelLaunch& launch, void** parameters) {
  const std::lock_guard lock(run.mutex);
  run.launch = &launch;
  run.parameters = parameters;
  run.next_block = 0;
  const uintptr_t device_bytes = device_addresses + device_address_bytes;
  run.traffic = {.begin = device_bytes, .end = device_bytes + device_address_bytes};
  run.result = CUDA_SUCCESS;
  RunUntil(std::chrono::steady_clock::now() + kPatience, launch.entry);
  if (run.result == CUDA_SUCCESS && run.next_block < BlockCount()) {
    RunUntil(std::chrono::steady_clock::time_point::max(), launch.optimize());
  }
  if (run.result == CUDA_SUCCESS) return run.traffic;

  for (Fibre& fibre : run.fibres) fibre.started = false;
  const KernelState& state = *run.entry->state;
  Violation(run.result,
            Format("%s, in thread (%u, %u, %u) of block (%u, %u, %u)", run.fault, state.thread.x,
                   state.thread.y, state.thread.z, state.block.x, state.block.y, state.block.z));
}

void CatchMemoryFaults(uintptr_t device_base, size_t device_bytes) {
  device_addresses = device_base;
  device_address_bytes = device_bytes;
  struct sigaction action = {};
  action.sa_sigaction = OnSegmentationFault;
  action.sa_flags = SA_SIGINFO | SA_NODEFER | SA_ONSTACK;  // Escape restores no signal mask.
  sigaction(SIGSEGV, &action, &earlier_handler);
}

}  // namespace standin
