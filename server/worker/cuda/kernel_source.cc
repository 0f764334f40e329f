#include "server/worker/cuda/kernel_source.h"

#include <absl/strings/str_cat.h>
#include <absl/strings/substitute.h>

#include <bit>

#include "server/protocol/strides.h"

namespace gpuyard::server {
namespace {

// The widest load that a thread can make.
constexpr int64_t kVectorBytes = 16;

// $0 is the element type, and $1 the rank of strided views.
constexpr std::string_view kPrelude = R"(typedef $0 T;
typedef long long Index;
constexpr int kRank = $1;
constexpr int kWidth = 16 / sizeof(T);
struct alignas(16) Vector { T at[kWidth]; };
struct Indices { Index at[kRank]; };

__device__ __forceinline__ Indices coordinates_of(Index index, const Indices& shape) {
  Indices coordinates;
#pragma unroll
  for (int i = kRank - 1; i > 0; --i) {
    const Index rest = index / shape.at[i];
    coordinates.at[i] = index - rest * shape.at[i];
    index = rest;
  }
  coordinates.at[0] = index;
  return coordinates;
}
__device__ __forceinline__ Index offset_of(const Indices& coordinates, const Indices& strides) {
  Index offset = 0;
#pragma unroll
  for (int i = 0; i < kRank; ++i) offset += coordinates.at[i] * strides.at[i];
  return offset;
}
// A thread usually has one item, and unrolling would add a division to count them.
#define FOR_EACH(i, count) \
  _Pragma("unroll 1") \
  for (Index i = (Index)blockIdx.x * blockDim.x + threadIdx.x; i < (count); \
       i += (Index)gridDim.x * blockDim.x)
)";

// $0 inputs; $1 declares strides; $2 loads vectors; $3 and $4 compute `result` for one element,
// from lane `j` of the vectors and from memory. Nothing is __restrict__: `out` may be an input.
constexpr std::string_view kElementwise = R"(
struct Params { T* out; Index nonce; const T* in[$0]; Index count; Indices shape; $1};
extern "C" __global__ void run(Params p) {
  const Index vectors = p.count / kWidth;
  FOR_EACH(v, vectors) {
    $2Vector results;
#pragma unroll
    for (int j = 0; j < kWidth; ++j) {
      const Indices where = coordinates_of(v * kWidth + j, p.shape);
      $3results.at[j] = result;
    }
    ((Vector*)p.out)[v] = results;
  }
  FOR_EACH(tail, p.count - vectors * kWidth) {
    const Index i = vectors * kWidth + tail;
    const Indices where = coordinates_of(i, p.shape);
    $4p.out[i] = result;
  }
}
)";

// $0 is fraction `j` of the block `c`.
constexpr std::string_view kRandomUniform = R"(
typedef unsigned long long Word;
struct Params { T* out; Word nonce; Index count; Word seed, nonce_mask; double low, scale, highest; };
extern "C" __global__ void run(Params p) {
  const Word key = p.seed + (p.nonce & p.nonce_mask);
  FOR_EACH(block, (p.count + kWidth - 1) / kWidth) {
    unsigned c[4] = {(unsigned)block, (unsigned)(block >> 32), 0u, 0u};
    unsigned k0 = (unsigned)key, k1 = (unsigned)(key >> 32);
#pragma unroll
    for (int round = 0; round < 10; ++round, k0 += 0x9E3779B9u, k1 += 0xBB67AE85u) {
      const unsigned next0 = __umulhi(c[2], 0xCD9E8D57u) ^ c[1] ^ k0;
      const unsigned next2 = __umulhi(c[0], 0xD2511F53u) ^ c[3] ^ k1;
      c[1] = c[2] * 0xCD9E8D57u;
      c[3] = c[0] * 0xD2511F53u;
      c[0] = next0;
      c[2] = next2;
    }
    Vector results;
#pragma unroll
    for (int j = 0; j < kWidth; ++j) {
      const T value = (T)p.low + (T)p.scale * ($0);
      results.at[j] = value < (T)p.highest ? value : (T)p.highest;
    }
    if ((block + 1) * kWidth <= p.count) {
      ((Vector*)p.out)[block] = results;
    } else {
#pragma unroll
      for (int j = 0; j < kWidth; ++j) {
        if (block * kWidth + j < p.count) p.out[block * kWidth + j] = results.at[j];
      }
    }
  }
}
)";

constexpr std::string_view kStridedCopy = R"(
struct Params { T* out; Index nonce; const T* in; Index count, offset; Indices shape, strides; };
extern "C" __global__ void run(Params p) {
  FOR_EACH(i, p.count) p.out[i] = p.in[p.offset + offset_of(coordinates_of(i, p.shape), p.strides)];
}
)";

std::string_view FloatType(DType dtype) { return dtype == DType::kFloat32 ? "float" : "double"; }

std::string_view UnsignedType(int64_t bytes) {
  if (bytes == 1) return "unsigned char";
  if (bytes == 2) return "unsigned short";
  return bytes == 4 ? "unsigned" : "unsigned long long";
}

// In terms of the operands $0 and $1.
std::string_view Formula(ElementOp op) {
  switch (op) {
    case ElementOp::kAdd:
      return "r$0 + r$1";
    case ElementOp::kSub:
      return "r$0 - r$1";
    case ElementOp::kMul:
      return "r$0 * r$1";
    case ElementOp::kDiv:
      return "r$0 / r$1";
    case ElementOp::kNeg:
      return "-r$0";
  }
  return {};
}

void Append(const std::vector<int64_t>& indices, GeneratedKernel& generated) {
  generated.arguments.insert(generated.arguments.end(), indices.begin(), indices.end());
}

int64_t VectorCount(int64_t count, DType dtype) {
  return RoundUp(count * DTypeSize(dtype), kVectorBytes) / kVectorBytes;
}

}  // namespace

GeneratedKernel Generate(const ElementwiseKernel& kernel) {
  const int64_t count = ElementCount(kernel.shape);
  GeneratedKernel generated{.arguments = {count}, .threads = VectorCount(count, kernel.dtype)};
  Append(kernel.shape, generated);
  std::string views;
  std::string vector_loads;
  std::string from_vectors;
  std::string from_memory;
  size_t next = 0;
  for (const Strides& strides : kernel.strides) {
    const Access access = AccessOf(kernel.shape, strides);
    std::string index = access == Access::kDense ? "i" : "0";
    if (access == Access::kStrided) {
      absl::SubstituteAndAppend(&views, "Indices strides$0; ", next);
      Append(strides, generated);
      index = absl::Substitute("offset_of(where, p.strides$0)", next);
    }
    const std::string load = absl::Substitute("const T r$0 = p.in[$0][$1]; ", next, index);
    from_memory += load;
    if (access == Access::kDense) {
      absl::SubstituteAndAppend(&vector_loads, "const Vector v$0 = ((const Vector*)p.in[$0])[v]; ",
                                next);
      absl::SubstituteAndAppend(&from_vectors, "const T r$0 = v$0.at[j]; ", next);
    } else {
      from_vectors += load;
    }
    ++next;
  }
  std::string program;
  for (const Instruction& step : kernel.program) {
    absl::StrAppend(&program, "const T r", next++, " = ",
                    absl::Substitute(Formula(step.op), step.a, step.b), "; ");
  }
  absl::StrAppend(&program, "const T result = r", next - 1, "; ");
  generated.source = absl::Substitute(kPrelude, FloatType(kernel.dtype), kernel.shape.size()) +
                     absl::Substitute(kElementwise, kernel.strides.size(), views, vector_loads,
                                      from_vectors + program, from_memory + program);
  return generated;
}

GeneratedKernel Generate(const RandomUniformKernel& kernel) {
  const std::string_view fraction =
      kernel.dtype == DType::kFloat32
          ? "(T)(c[j] >> 8) * (T)(1.0 / (1 << 24))"
          : "(T)(((Word)c[2 * j] << 32 | c[2 * j + 1]) >> 11) * (1.0 / (1ull << 53))";
  return {
      .source = absl::Substitute(kPrelude, FloatType(kernel.dtype), 1) +
                absl::Substitute(kRandomUniform, fraction),
      .arguments = {kernel.count, std::bit_cast<int64_t>(kernel.seed), kernel.add_nonce ? -1 : 0,
                    std::bit_cast<int64_t>(kernel.low), std::bit_cast<int64_t>(kernel.scale),
                    std::bit_cast<int64_t>(kernel.highest)},
      .threads = VectorCount(kernel.count, kernel.dtype)};
}

GeneratedKernel Generate(const StridedCopyKernel& kernel) {
  const int64_t count = ElementCount(kernel.shape);
  GeneratedKernel generated{
      .source = absl::StrCat(
          absl::Substitute(kPrelude, UnsignedType(kernel.element_bytes), kernel.shape.size()),
          kStridedCopy),
      .arguments = {count, kernel.offset},
      .threads = count};
  Append(kernel.shape, generated);
  Append(kernel.strides, generated);
  return generated;
}

}  // namespace gpuyard::server
