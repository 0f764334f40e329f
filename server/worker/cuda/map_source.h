// What the forms of a map's kernel share: its buffers, how they are read, and its program.
//
// Elements are handled in packs of kWidth neighbours in row-major order. The last pack of a dense
// input is read whole, which the alignment of buffers makes safe.
#pragma once

#include <initializer_list>
#include <limits>

#include "server/worker/cuda/gpu.h"

namespace gpuyard::server {

// A map's kernel, ready to launch.
class LoadedMap {
 public:
  LoadedMap(Gpu& gpu, const MapKernel& kernel, int32_t buffers, LoadedKernel loaded);

  // `more` has the launch parameters that were added after MapSource's own.
  absl::Status Run(const Launch& launch, Grid grid, std::initializer_list<int64_t> more = {});

 private:
  Gpu* gpu_;
  bool can_fault_;
  std::vector<int32_t> buffers_;
  LoadedKernel loaded_;
  std::vector<int64_t> words_;  // A member only so that a launch allocates nothing.
};

// The most elements of which every buffer that is walked can move a pack at once.
int64_t WidestPack(const MapKernel& kernel);

// Starts a source that has Out, kWidth, p.out, p.count and AddProgram's compute(), and also:
//   Place     An element's coordinates, `x`.
//   Loaded    A pack of each input: in0, in1 and so on.
class MapSource : public SourceBuilder {
 public:
  // The kernel must outlive this. Buffers from the number `buffers` on are not in memory, so the
  // caller fills those parts of a Loaded.
  MapSource(const MapKernel& kernel, int64_t width,
            int32_t buffers = std::numeric_limits<int32_t>::max());

  // Adds load(p, pack), which gives a Loaded. Returns about how many bytes of it come from memory
  // and not from the cache.
  int64_t AddPackLoads();

  // Adds NAME(p, place), which gives a position.
  void AddView(std::string_view name, int64_t offset, const Strides& strides,
               std::string_view type = "Index");
  // An expression for an input's element at the Place `at`. Call it at most once for each.
  std::string ElementAt(size_t input);

  absl::StatusOr<LoadedMap> Load(Gpu& gpu) const;

 private:
  const MapKernel& kernel_;
  int64_t width_;
  int32_t buffers_;
};

// The other forms of a map. Their kernels' dimensions are merged.
absl::StatusOr<CompiledKernel> CompileReduction(Gpu& gpu, const MapKernel& kernel);
// The axis along which an input should be read, if that is not the output's last.
std::optional<size_t> TransposedAxis(const MapKernel& kernel);
absl::StatusOr<CompiledKernel> CompileTransposingMap(Gpu& gpu, MapKernel kernel, size_t axis);

}  // namespace gpuyard::server
