// Inner loops, on the widest vector instructions that the processor has.
#pragma once

#include <cstdint>
#include <string>

#include "server/worker/cpu/tile.h"

namespace gpuyard::server {

// The ones in use, such as "AVX-512".
std::string VectorInstructions();

// Combines values[blocks, length, inner] along the middle into totals[blocks, inner], which are
// float64 for floating values uint64 for uint64, and int64 for others.
using FoldLoop = void (*)(const std::byte* values, size_t blocks, size_t length, size_t inner,
                          std::byte* totals);

// Writes exactly `count` elements of a view, from the one with the row-major index `start`.
using ViewLoop = void (*)(const std::byte* buffer, int64_t offset, const StridedLayout& layout,
                          int64_t start, int64_t count, std::byte* output);

// Writes kPhiloxBatch blocks of four words, from a block whose number is a multiple of that.
inline constexpr int64_t kPhiloxBatch = 64;
using PhiloxLoop = void (*)(uint64_t key, uint64_t first_block, uint32_t iteration, uint32_t stream,
                            uint32_t* words);

// An array that is indexed by an enum, up to its value `kLast`.
template <auto kLast, typename T>
struct EnumTable {
  T& operator[](decltype(kLast) key) { return entries[static_cast<size_t>(key)]; }
  const T& operator[](decltype(kLast) key) const { return entries[static_cast<size_t>(key)]; }

  std::array<T, static_cast<size_t>(kLast) + 1> entries{};
};

// The loops on elements of one dtype.
struct DTypeLoops {
  ViewLoop gather = nullptr;

  // For dtypes that are narrower than their lanes. `round` is `narrow` and then `widen`.
  UnaryLoop sigmoid = nullptr;  // 1 / (1 + e^-x), rounded as those four steps would be.
  UnaryLoop widen = nullptr;
  UnaryLoop narrow = nullptr;
  UnaryLoop round = nullptr;

  // For the five dtypes of lanes. An op with no entry in either table is a link of a chain.
  TileFunction chain = nullptr;
  EnumTable<kLastElementOp, UnaryLoop> unary;
  EnumTable<kLastElementOp, TileFunction> steps;
  EnumTable<kLastDType, UnaryLoop> cast;          // To bool, and to each other dtype of lanes.
  EnumTable<Reduction::Op::kMax, FoldLoop> fold;  // Not kMean.
  ViewLoop positions = nullptr;                   // Integers only. It reads no buffer.
};

struct VectorLoops : EnumTable<kLastDType, DTypeLoops> {
  TileFunction constant = nullptr;
  PhiloxLoop philox = nullptr;
  int64_t target = 0;
};

const VectorLoops& Loops();

}  // namespace gpuyard::server
