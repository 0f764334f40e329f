// A map with inputs that are contiguous along another axis than the output. Each block reads a
// square tile of them along that axis, and turns it in shared memory.
#include <absl/strings/substitute.h>

#include <algorithm>
#include <cstdlib>

#include "common/status_macros.h"
#include "server/protocol/strides.h"
#include "server/worker/cuda/map_source.h"

namespace gpuyard::server {
namespace {

// Along a shorter axis a tile would be mostly empty, and the cache does its work.
constexpr int64_t kShortestTiledAxis = 16;
// Per element, so that the tiles fit in 48 KiB. Any further input is read as it lies.
constexpr int64_t kMostTurnedBytes = 32;

// The tile spans the last two axes. $0 declares the shared tiles, $1 fills them, $2 loads the other
// inputs, and $3 reads the tiles. A place past the edge is read at the edge, which needs no branch.
constexpr std::string_view kTransposingSource = R"(
constexpr int kRowsAtOnce = kThreads / kTile;
constexpr int kSteps = kTile / kRowsAtOnce;
INLINE Place moved(const Params& p, Place place, int down, int across) {
  place.x[kRank - 2] = least(place.x[kRank - 2] + down, p.height - 1);
  place.x[kRank - 1] = least(place.x[kRank - 1] + across, p.width - 1);
  return place;
}
KERNEL {
$0  Place corner;
  Index rest = blockIdx.x;
  UNROLLED for (int i = kRank - 1; i >= 0; --i) {
    corner.x[i] = take(rest, p.tiles[i]) * (i >= kRank - 2 ? kTile : 1);
  }
  const int fast = threadIdx.x % kTile;
  Loaded in[kSteps];
  UNROLLED for (int u = 0; u < kSteps; ++u) {
    const int slow = threadIdx.x / kTile + u * kRowsAtOnce;
    Place at = moved(p, corner, fast, slow);
$1    at = moved(p, corner, slow, fast);
$2  }
  __syncthreads();
  if (corner.x[kRank - 1] + fast >= p.width) return;
  UNROLLED for (int u = 0; u < kSteps; ++u) {
    const int slow = threadIdx.x / kTile + u * kRowsAtOnce;
    if (corner.x[kRank - 2] + slow >= p.height) return;
$3    p.out[output_view(p, moved(p, corner, slow, fast))] = compute(p, in[u], 0, true);
  }
}
)";

bool IsTransposed(const MapInput& input, size_t axis) {
  return input.buffer >= 0 && std::abs(input.strides[axis]) == 1 &&
         std::abs(input.strides.back()) > 1;
}

}  // namespace

std::optional<size_t> TransposedAxis(const MapKernel& kernel) {
  if (kernel.shape.back() < kShortestTiledAxis) return std::nullopt;
  for (const MapInput& input : kernel.inputs) {
    for (size_t axis = 0; axis + 1 < kernel.shape.size(); ++axis) {
      if (kernel.shape[axis] >= kShortestTiledAxis && IsTransposed(input, axis)) return axis;
    }
  }
  return std::nullopt;
}

absl::StatusOr<CompiledKernel> CompileTransposingMap(Gpu& gpu, MapKernel kernel, size_t axis) {
  const size_t down = kernel.shape.size() - 2;
  Strides output = BroadcastStrides(kernel.shape, kernel.shape);
  std::swap(output[axis], output[down]);
  std::swap(kernel.shape[axis], kernel.shape[down]);
  for (MapInput& input : kernel.inputs) std::swap(input.strides[axis], input.strides[down]);

  MapSource source(kernel, /*width=*/1);
  std::string declarations;
  std::string fills;
  std::string loads;
  std::string reads;
  int64_t turned_bytes = 0;
  int64_t all_bytes = 0;
  for (size_t i = 0; i < kernel.inputs.size(); ++i) {
    const MapInput& input = kernel.inputs[i];
    const int64_t bytes = DTypeSize(input.dtype);
    all_bytes += bytes;
    if (!IsTransposed(input, down) || turned_bytes + bytes > kMostTurnedBytes) {
      absl::SubstituteAndAppend(&loads, "    in[u].in$0.at[0] = $1;\n", i, source.ElementAt(i));
      continue;
    }
    turned_bytes += bytes;
    // The padding puts a column's elements in different banks.
    absl::SubstituteAndAppend(&declarations, "  __shared__ $0 tile$1[kTile][kTile + $2];\n",
                              StoredType(input.dtype), i, DivideUp(4, bytes));
    absl::SubstituteAndAppend(&fills, "    tile$0[slow][fast] = $1;\n", i, source.ElementAt(i));
    absl::SubstituteAndAppend(&reads, "    in[u].in$0.at[0] = tile$0[fast][slow];\n", i);
  }
  // Small elements need the larger tile to have enough bytes in flight.
  const bool is_large = all_bytes <= 4 && std::min(kernel.shape[down], kernel.shape.back()) > 32;
  const int64_t tile = is_large ? 64 : 32;
  Shape tiles = kernel.shape;
  for (const size_t i : {down, down + 1}) tiles[i] = DivideUp(tiles[i], tile);
  source.Constant("kTile", tile);
  source.Parameter("Index", "height", kernel.shape[down]);
  source.Parameter("Index", "width", kernel.shape.back());
  source.Divisors("tiles", tiles);
  source.AddView("output_view", 0, output);
  source.Append(absl::Substitute(kTransposingSource, declarations, fills, loads, reads));
  ASSIGN_OR_RETURN(LoadedMap map, source.Load(gpu));
  return [map = std::move(map), grid = Grid{ElementCount(tiles)}](const Launch& launch) mutable {
    return map.Run(launch, grid);
  };
}

}  // namespace gpuyard::server
