// The steps into which a MapKernel's program is translated. Each makes one pass over a tile of
// elements, so intermediate values stay in the first-level cache.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>

#include "server/protocol/kernel.h"
#include "server/worker/cpu/fault_log.h"

namespace gpuyard::server {

inline constexpr int64_t kTile = 1024;
// Steps have no code for partial vectors: they may read and write up to a multiple of this count.
inline constexpr int64_t kGranule = 16;

// What a dtype is computed in: float32, float64, int32, int64 or uint64. A bool is then 0 or 1.
constexpr DType LaneDType(DType dtype) {
  if (IsHalf(dtype)) return DType::kFloat32;
  if (dtype == DType::kUInt32) return DType::kInt64;
  return dtype > DType::kInt64 && dtype != DType::kUInt64 ? DType::kInt32 : dtype;
}

// A place is somewhere that values are held. The kernel's inputs come first.
inline constexpr uint16_t kOutputPlace = MapKernel::kMaxInputs;
inline constexpr uint16_t kFirstTilePlace = kOutputPlace + 1;
// Every register may be alive while a step makes a temporary and its result.
inline constexpr uint16_t kFirstUniformPlace =
    kFirstTilePlace + MapKernel::kMaxInputs + MapKernel::kMaxInstructions + 2;
// These are never reused, and an instruction takes up to two.
inline constexpr uint16_t kPlaceCount =
    kFirstUniformPlace + MapKernel::kMaxInputs + 2 * MapKernel::kMaxInstructions;

struct Operand {
  uint16_t place = 0;
  bool uniform = false;  // It is the same for every element, and only one granule is held.
};

// Consecutive arithmetic is one step, a chain, whose running value stays in vector registers.
struct ChainLink {
  enum class Op : uint8_t {
    kLoad,
    kStore,
    kNeg,
    kAbs,
    kSqrt,
    kSquare,
    kAdd,
    kSub,
    kSubFrom,
    kMul,
    kDiv,
    kDivInto,
    kMin,
    kMax,
  };

  Op op = Op::kLoad;
  Operand operand;
};

struct TileFrame {
  std::array<std::byte*, kPlaceCount> places;
  const ChainLink* links;
  FaultLog* faults;
  // Where the next tile is likely to be read and written. Chains fetch both while they compute.
  uintptr_t next_input = 0;
  uintptr_t next_output = 0;

  template <typename T>
  T* At(uint16_t place) const {
    return reinterpret_cast<T*>(places[place]);
  }
};

// `output` may be `input`, unless its elements are wider.
using UnaryLoop = void (*)(const std::byte* input, std::byte* output, size_t count);

struct TileStep;
using TileFunction = void (*)(const TileStep& step, const TileFrame& frame, size_t count);

struct TileStep {
  struct Links {
    uint32_t begin;
    uint32_t end;
  };

  TileFunction run = nullptr;
  union {
    UnaryLoop unary = nullptr;
    Links links;
    uint64_t constant;  // Eight bytes of its lanes.
    int32_t node;
  };
  uint16_t result = 0;
  Operand a;
  Operand b;
  Operand c;
};

// What turns an element's index into its index in the operand.
inline size_t IndexMask(Operand operand) { return operand.uniform ? 0 : ~size_t{0}; }

// A strided view with its dimensions merged.
struct StridedLayout {
  Shape shape;
  Strides strides;
};

}  // namespace gpuyard::server
