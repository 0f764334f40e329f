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
constexpr int kPacksAcross = kTile / kWidth;
constexpr int kRowsAtOnce = kThreads / kPacksAcross;
constexpr int kSteps = kTile / kRowsAtOnce;
INLINE Place moved(const Params& p, Place place, int down, int tall, int across, int wide) {
  place.x[kRank - 2] = least(place.x[kRank - 2] + down, p.height - tall);
  place.x[kRank - 1] = least(place.x[kRank - 1] + across, p.width - wide);
  return place;
}
KERNEL {
$0  Place corner;
  Index rest = blockIdx.x;
  UNROLLED for (int i = kRank - 1; i >= 0; --i) {
    corner.x[i] = take(rest, p.tiles[i]) * (i >= kRank - 2 ? kTile : 1);
  }
  const int fast = threadIdx.x % kPacksAcross * kWidth;
  Loaded in[kSteps];
  UNROLLED for (int u = 0; u < kSteps; ++u) {
    const int slow = threadIdx.x / kPacksAcross + u * kRowsAtOnce;
    Place at = moved(p, corner, fast, kWidth, slow, 1);
$1    at = moved(p, corner, slow, 1, fast, kWidth);
    UNROLLED for (int j = 0; j < kWidth; ++j, ++at.x[kRank - 1]) {
$2    }
  }
  __syncthreads();
  if (corner.x[kRank - 1] + fast >= p.width) return;
  UNROLLED for (int u = 0; u < kSteps; ++u) {
    const int slow = threadIdx.x / kPacksAcross + u * kRowsAtOnce;
    if (corner.x[kRank - 2] + slow >= p.height) return;
    Pack<Out, kWidth> results;
    UNROLLED for (int j = 0; j < kWidth; ++j) {
$3      results.at[j] = compute(p, in[u], j, true);
    }
    *(Pack<Out, kWidth>*)&p.out[output_view(p, moved(p, corner, slow, 1, fast, kWidth))] = results;
  }
}
)";

// $0 numbers the input, $1 is its stored type, and $2 its first element.
constexpr std::string_view kTileFillSource = R"(    in[u].in$0 = *(const Pack<$1, kWidth>*)&$2;
    UNROLLED for (int j = 0; j < kWidth; ++j) tile$0[slow][fast + j] = in[u].in$0.at[j];
)";

bool IsTransposed(const MapInput& input, size_t axis) {
  return input.buffer >= 0 && std::abs(input.strides[axis]) == 1 &&
         std::abs(input.strides.back()) > 1;
}

// Whether the output and every transposed input can be moved in packs of this many elements.
bool TurnsInPacks(const MapKernel& kernel, int64_t width) {
  const size_t down = kernel.shape.size() - 2;
  const auto is_aligned = [&](int64_t elements) { return elements % width == 0; };
  const auto has_packs = [&](const MapInput& input) {
    return !IsTransposed(input, down) ||
           (input.strides[down] == 1 && is_aligned(input.offset) &&
            std::ranges::count_if(input.strides, is_aligned) + 1 == std::ssize(input.strides));
  };
  return is_aligned(kernel.shape[down]) && is_aligned(kernel.shape.back()) &&
         std::ranges::all_of(kernel.inputs, has_packs);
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

  // Small elements need the larger tile to have enough bytes in flight.
  int64_t all_bytes = 0;
  for (const MapInput& input : kernel.inputs) all_bytes += DTypeSize(input.dtype);
  const bool is_large = all_bytes <= 4 && std::min(kernel.shape[down], kernel.shape.back()) > 32;
  const int64_t tile = is_large ? 64 : 32;
  const int64_t width = WidestPack(kernel);
  MapSource source(kernel, is_large && TurnsInPacks(kernel, width) ? width : 1);
  std::string declarations;
  std::string fills;
  std::string loads;
  std::string reads;
  int64_t turned_bytes = 0;
  for (size_t i = 0; i < kernel.inputs.size(); ++i) {
    const MapInput& input = kernel.inputs[i];
    const int64_t bytes = DTypeSize(input.dtype);
    if (!IsTransposed(input, down) || turned_bytes + bytes > kMostTurnedBytes) {
      absl::SubstituteAndAppend(&loads, "      in[u].in$0.at[j] = $1;\n", i, source.ElementAt(i));
      continue;
    }
    turned_bytes += bytes;
    // The padding puts a column's elements in different banks.
    absl::SubstituteAndAppend(&declarations, "  __shared__ $0 tile$1[kTile][kTile + $2];\n",
                              StoredType(input.dtype), i, DivideUp(4, bytes));
    absl::SubstituteAndAppend(&fills, kTileFillSource, i, StoredType(input.dtype),
                              source.ElementAt(i));
    absl::SubstituteAndAppend(&reads, "      in[u].in$0.at[j] = tile$0[fast + j][slow];\n", i);
  }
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
