// What the kernels of one GPU share.
#pragma once

#include <absl/types/span.h>

#include <array>
#include <memory>
#include <optional>

#include "server/worker/backend.h"
#include "server/worker/cuda/fast_paths.h"
#include "server/worker/cuda/kernel_compiler.h"
#include "server/worker/cuda/kernel_source.h"
#include "server/worker/cuda/stream.h"

namespace gpuyard::server {

inline int64_t AddressWord(const void* address) { return reinterpret_cast<int64_t>(address); }

// What is shared between kernels is ordered by one stream, and so belongs to its lane.
absl::Status RequireComputeLane(Lane lane);

// Device memory of a fixed size for the compute lane, which is allocated on first use.
class Workspace {
 public:
  Workspace(const Driver& driver, int64_t bytes) : driver_(driver), bytes_(bytes) {}
  Workspace(const Workspace&) = delete;
  ~Workspace();

  int64_t bytes() const { return bytes_; }
  absl::StatusOr<std::byte*> Get(Lane lane);

 private:
  const Driver& driver_;
  const int64_t bytes_;
  CUdeviceptr memory_ = 0;
};

// A word on the device that keeps the first data fault. It is read only if a kernel could set it.
class FaultFlag {
 public:
  FaultFlag(const Driver& driver, Stream& compute)
      : driver_(driver), compute_(compute), word_(driver, sizeof(int64_t)) {}

  // What a kernel reports. It is never 0.
  static int64_t Code(DataFault fault);

  // Gives the word, for a kernel that is about to be launched.
  absl::StatusOr<std::byte*> Arm(Lane lane);
  int64_t armings() const { return armings_; }
  // Call this before waiting for the compute lane, and Take after.
  absl::Status QueueRead();
  std::optional<DataFault> Take();

 private:
  const Driver& driver_;
  Stream& compute_;
  Workspace word_;
  std::byte* armed_ = nullptr;
  int64_t armings_ = 0;
  bool needs_clearing_ = true;
  int64_t code_ = 0;
};

// In blocks of kBlockThreads.
struct Grid {
  int64_t x = 1;
  int64_t y = 1;
};

class Gpu;

// A generated kernel with its parameters. Not thread-safe.
class LoadedKernel {
 public:
  LoadedKernel(Gpu& gpu, CUfunction function, std::vector<int64_t> words)
      : gpu_(&gpu), function_(function), words_(std::move(words)) {}

  absl::Status Run(Lane lane, Grid grid, absl::Span<const int64_t> launch_parameters);

 private:
  Gpu* gpu_;
  CUfunction function_;
  std::vector<int64_t> words_;
};

// It must be made and destroyed in the device's context.
class Gpu {
 public:
  static absl::StatusOr<std::unique_ptr<Gpu>> Create(const Driver& driver, const Toolkit& toolkit,
                                                     CUdevice device,
                                                     const std::string& cache_folder);

  const Driver& driver() const { return driver_; }
  int multiprocessors() const { return multiprocessors_; }
  // Such as 90 for compute capability 9.0.
  int architecture() const { return architecture_; }
  FastPaths& fast_paths() { return *fast_paths_; }
  Stream& StreamOf(Lane lane) { return *streams_[static_cast<size_t>(lane)]; }
  FaultFlag& faults() { return *faults_; }
  // For the parts of a reduction that is split between blocks.
  Workspace& partials() { return *partials_; }
  // For the totals of a RowKernel with at most 4096 rows.
  Workspace& row_totals() { return *row_totals_; }
  // For a convolution's input, unfolded into a matrix, or for cuDNN.
  Workspace& unfolded() { return *unfolded_; }

  absl::StatusOr<LoadedKernel> Load(const SourceBuilder& source);

 private:
  explicit Gpu(const Driver& driver) : driver_(driver) {}

  const Driver& driver_;
  int multiprocessors_ = 0;
  int architecture_ = 0;
  std::array<std::unique_ptr<Stream>, kLaneCount> streams_;
  std::optional<KernelCompiler> compiler_;
  std::optional<FastPaths> fast_paths_;
  std::optional<FaultFlag> faults_;
  std::optional<Workspace> partials_;
  std::optional<Workspace> row_totals_;
  std::optional<Workspace> unfolded_;
};

}  // namespace gpuyard::server
