// The two kernels for attention. attention.cc declares what they use:
//   kQueries, kKeys          The rows of a block, and of one tile of the keys and values.
//   kDepth, kValueDepth      The depths, rounded up. Tiles have zeros past p.depth and
//   p.value_depth. head_of_block(p)         The block's matrices, whose rows are p.q_row and so on
//   apart.
// A query past the last is computed as the last, which needs no branch, and is not stored.
#pragma once

#include <string_view>

namespace gpuyard::server {

// In float32, on any card. Sixteen neighbouring threads share their queries, and each has every
// sixteenth key. Keys and values take turns in one tile, and the next is fetched meanwhile.
inline constexpr std::string_view kPlainAttentionSource = R"(
typedef Pack<float, 4> Quad;
constexpr int kOwnQueries = kQueries / 16, kOwnKeys = kKeys / 16, kOwnQuads = kValueDepth / 64;
// An odd number of quads puts neighbouring rows in different banks.
constexpr int kTileQuads = (kDepth > kValueDepth ? kDepth : kValueDepth) / 4 + 1;
template <int kRows, int kQuads>
struct Fetched {
  static constexpr int kCount = (kRows * kQuads + kThreads - 1) / kThreads;
  Pack<T, 4> at[kCount];
  INLINE void read(const T* matrix, Index stride, Index first, Index rows, int depth) {
    UNROLLED for (int u = 0; u < kCount; ++u) {
      const int i = threadIdx.x + u * kThreads, column = i % kQuads * 4;
      const Index row = first + i / kQuads;
      const T* const from = matrix + row * stride + column;
      at[u] = {};
      if (i >= kRows * kQuads || row >= rows || column >= depth) continue;
      if (kAligned) {
        at[u] = *(const Pack<T, 4>*)from;
      } else {
        UNROLLED for (int j = 0; j < 4; ++j) if (column + j < depth) at[u].at[j] = from[j];
      }
    }
  }
  template <int kStride>
  INLINE void write(Quad (*tile)[kStride]) const {
    UNROLLED for (int u = 0; u < kCount; ++u) {
      const int i = threadIdx.x + u * kThreads;
      Quad quad;
      UNROLLED for (int j = 0; j < 4; ++j) quad.at[j] = widen(at[u].at[j]);
      if (i < kRows * kQuads) tile[i / kQuads][i % kQuads] = quad;
    }
  }
};
KERNEL {
  __shared__ Quad queries[kQueries][kDepth / 4 + 1];
  __shared__ Quad tile[kKeys][kTileQuads];
  __shared__ Quad weights[kQueries][kKeys / 4 + 1];
  const Head head = head_of_block(p);
  const int across = threadIdx.x % 16, down = threadIdx.x / 16;
  Fetched<kQueries, kDepth / 4> q;
  Fetched<kKeys, kDepth / 4> k;
  Fetched<kKeys, kValueDepth / 4> v;
  q.read(head.q, p.q_row, head.first_query, p.queries, p.depth);
  k.read(head.k, p.k_row, 0, p.keys, p.depth);
  q.write(queries);
  float greatest[kOwnQueries], total[kOwnQueries] = {};
  Quad sums[kOwnQueries][kOwnQuads] = {};
  UNROLLED for (int r = 0; r < kOwnQueries; ++r) greatest[r] = no_score();
  ROLLED for (Index first = 0; first < p.keys; first += kKeys) {
    k.write(tile);
    v.read(head.v, p.v_row, first, p.keys, p.value_depth);
    float mask[kOwnQueries][kOwnKeys] = {}, scores[kOwnQueries][kOwnKeys] = {};
    UNROLLED for (int r = 0; kMasked && r < kOwnQueries; ++r) {
      const T* const row = head.mask + least(head.first_query + down + 16 * r, p.queries - 1) * p.mask_row;
      UNROLLED for (int c = 0; c < kOwnKeys; ++c) mask[r][c] = widen(row[least(first + across + 16 * c, p.keys - 1)]);
    }
    __syncthreads();
    _Pragma("unroll 4") for (int d = 0; d < kDepth / 4; ++d) {
      UNROLLED for (int c = 0; c < kOwnKeys; ++c) {
        const Quad key = tile[across + 16 * c][d];
        UNROLLED for (int r = 0; r < kOwnQueries; ++r) {
          const Quad query = queries[down + 16 * r][d];
          UNROLLED for (int j = 0; j < 4; ++j) scores[r][c] = fma(query.at[j], key.at[j], scores[r][c]);
        }
      }
    }
    UNROLLED for (int r = 0; r < kOwnQueries; ++r) {
      float top = greatest[r];
      UNROLLED for (int c = 0; c < kOwnKeys; ++c) {
        scores[r][c] = first + across + 16 * c < p.keys ? masked(p, scores[r][c], mask[r][c]) : no_score();
        top = fmax(top, scores[r][c]);
      }
      UNROLLED for (int lanes = 8; lanes > 0; lanes /= 2) top = fmax(top, __shfl_xor_sync(~0u, top, lanes));
      const float shift = shift_for(top), kept = exp(greatest[r] - shift);
      greatest[r] = top;
      total[r] *= kept;
      UNROLLED for (int i = 0; i < 4 * kOwnQuads; ++i) sums[r][i / 4].at[i % 4] *= kept;
      UNROLLED for (int c = 0; c < kOwnKeys; ++c) {
        const float weight = exp(scores[r][c] - shift);
        total[r] += weight;
        weights[down + 16 * r][across / 4 + 4 * c].at[across % 4] = weight;
      }
    }
    __syncthreads();
    v.write(tile);
    k.read(head.k, p.k_row, first + kKeys, p.keys, p.depth);
    __syncthreads();
    _Pragma("unroll 4") for (int key = 0; key < kKeys; key += 4) {
      Quad weight[kOwnQueries];
      UNROLLED for (int r = 0; r < kOwnQueries; ++r) weight[r] = weights[down + 16 * r][key / 4];
      UNROLLED for (int i = 0; i < 4 * kOwnQuads; ++i) {
        const Quad value = tile[key + i % 4][across + i / 4 * 16];
        UNROLLED for (int r = 0; r < kOwnQueries; ++r) {
          Quad& sum = sums[r][i / 4];
          UNROLLED for (int j = 0; j < 4; ++j) sum.at[j] = fma(weight[r].at[i % 4], value.at[j], sum.at[j]);
        }
      }
    }
    __syncthreads();
  }
  UNROLLED for (int r = 0; r < kOwnQueries; ++r) {
    UNROLLED for (int lanes = 8; lanes > 0; lanes /= 2) total[r] += __shfl_xor_sync(~0u, total[r], lanes);
    const Index query = head.first_query + down + 16 * r;
    UNROLLED for (int i = 0; i < 4 * kOwnQuads; ++i) {
      const int column = i / 4 * 64 + across * 4 + i % 4;
      if (query >= p.queries || column >= p.value_depth) continue;
      head.out[query * p.out_row + column] = narrow(p.zero_for_nan && !(total[r] > 0) ? 0 : sums[r][i / 4].at[i % 4] / total[r]);
    }
  }
}
)";

// $0 is PTX's name for the half type. They need compute capability 8.0.
inline constexpr std::string_view kTensorCoreHelpers = R"(
INLINE unsigned shared_address(const void* at) { return (unsigned)__cvta_generic_to_shared(at); }
INLINE void copy_or_zero(void* to, const void* from, bool copies) {
  asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;" : : "r"(shared_address(to)), "l"(from), "r"(copies ? 16 : 0) : "memory");
}
INLINE void await_copies() { asm volatile("cp.async.wait_all;" : : : "memory"); }
INLINE void load_matrices(unsigned (&m)[4], const void* row) {
  asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];" : "=r"(m[0]), "=r"(m[1]), "=r"(m[2]), "=r"(m[3]) : "r"(shared_address(row)) : "memory");
}
INLINE void load_transposed(unsigned (&m)[4], const void* row) {
  asm volatile("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0, %1, %2, %3}, [%4];" : "=r"(m[0]), "=r"(m[1]), "=r"(m[2]), "=r"(m[3]) : "r"(shared_address(row)) : "memory");
}
INLINE void multiply_add(float (&c)[4], const unsigned (&a)[4], unsigned b0, unsigned b1) {
  asm("mma.sync.aligned.m16n8k16.row.col.f32.$0.$0.f32 {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};" : "+f"(c[0]), "+f"(c[1]), "+f"(c[2]), "+f"(c[3]) : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b0), "r"(b1));
}
INLINE unsigned narrow_pair(float first, float second) {
  unsigned bits;
  asm("cvt.rn.$0x2.f32 %0, %1, %2;" : "=r"(bits) : "f"(second), "f"(first));
  return bits;
}
INLINE float quick_exp(float x) {
  float power;
  asm("ex2.approx.ftz.f32 %0, %1;" : "=f"(power) : "f"(x * 1.44269504f));
  return power;
}
)";

// Each warp has sixteen queries. In a product's result a thread has two neighbouring columns of
// every eight, in the rows `down` and `down + 8`. The keys are shuffled as they enter shared
// memory, so that those columns are eight neighbouring keys of every 32, whose mask is one load.
inline constexpr std::string_view kTensorCoreAttentionSource = R"(
template <int kColumns>
INLINE void fetch(T (*tile)[kColumns + 8], const T* matrix, Index stride, Index first, Index keys, int depth) {
  constexpr int kPacks = kColumns / 8;
  UNROLLED for (int start = 0; start < kKeys * kPacks; start += kThreads) {
    const int i = start + threadIdx.x, row = i / kPacks, column = i % kPacks * 8;
    const Index key = first + (row & 32) + (row & 6) * 4 + (row & 24) / 4 + (row & 1);
    const bool inside = key < keys && column < depth;
    if (i < kKeys * kPacks) copy_or_zero(&tile[row][column], matrix + (inside ? key * stride + column : 0), inside);
  }
}
extern "C" __global__ void __launch_bounds__(kThreads, kBlocksAtOnce) run(const Params p) {
  __shared__ __align__(16) T keys[2][kKeys][kDepth + 8];
  __shared__ __align__(16) T values[2][kKeys][kValueDepth + 8];
  const Head head = head_of_block(p);
  fetch<kDepth>(keys[0], head.k, p.k_row, 0, p.keys, p.depth);
  fetch<kValueDepth>(values[0], head.v, p.v_row, 0, p.keys, p.value_depth);
  const int lane = threadIdx.x % 32, across = lane % 4;
  const Index warp_query = head.first_query + threadIdx.x / 32 * 16, down = warp_query + lane / 4;
  unsigned queries[kDepth / 16][4];
  UNROLLED for (int i = 0; i < kDepth / 4; ++i) {
    const int column = i / 2 * 8 + across * 2;
    const T* const row = head.q + least(down + i % 2 * 8, p.queries - 1) * p.q_row;
    queries[i / 4][i % 4] = column < p.depth ? *(const unsigned*)(row + column) : 0;
  }
  float greatest[2] = {no_score(), no_score()}, total[2] = {}, sums[kValueDepth / 8][4] = {};
  int now = 0;
  ROLLED for (Index first = 0; first < p.keys; first += kKeys, now ^= 1) {
    await_copies();
    __syncthreads();
    if (first + kKeys < p.keys) {
      fetch<kDepth>(keys[now ^ 1], head.k, p.k_row, first + kKeys, p.keys, p.depth);
      fetch<kValueDepth>(values[now ^ 1], head.v, p.v_row, first + kKeys, p.keys, p.value_depth);
    }
    if (warp_query >= p.queries) continue;
    Pack<T, 8> mask[2][kKeys / 32];
    UNROLLED for (int i = 0; kMasked && i < kKeys / 16; ++i) {
      const T* const row = head.mask + least(down + i % 2 * 8, p.queries - 1) * p.mask_row;
      const Index key = first + i / 2 * 32 + across * 8;
      if (kMaskAligned) {
        mask[i % 2][i / 2] = *(const Pack<T, 8>*)(row + least(key, p.keys - 8));
      } else {
        UNROLLED for (int j = 0; j < 8; ++j) mask[i % 2][i / 2].at[j] = row[least(key + j, p.keys - 1)];
      }
    }
    float scores[kKeys / 8][4] = {};
    UNROLLED for (int d = 0; d < kDepth / 16; ++d) {
      UNROLLED for (int n = 0; n < kKeys / 8; n += 2) {
        unsigned b[4];
        load_matrices(b, &keys[now][n * 8 + lane / 16 * 8 + lane % 8][d * 16 + (lane & 8)]);
        multiply_add(scores[n], queries[d], b[0], b[1]);
        multiply_add(scores[n + 1], queries[d], b[2], b[3]);
      }
    }
    UNROLLED for (int i = 0; i < kKeys / 2; ++i) {
      float& score = scores[i / 4][i % 4];
      score = kMasked ? masked(p, score, widen(mask[i / 2 % 2][i / 16].at[i / 4 % 4 * 2 + i % 2])) : score * p.scale;
    }
    if (first + kKeys > p.keys) {
      UNROLLED for (int i = 0; i < kKeys / 2; ++i) {
        if (first + i / 16 * 32 + across * 8 + i / 4 % 4 * 2 + i % 2 >= p.keys) scores[i / 4][i % 4] = no_score();
      }
    }
    UNROLLED for (int r = 0; r < 2; ++r) {
      float top = greatest[r];
      UNROLLED for (int i = 0; i < kKeys / 4; ++i) top = fmax(top, scores[i / 2][2 * r + i % 2]);
      UNROLLED for (int lanes = 2; lanes > 0; lanes /= 2) top = fmax(top, __shfl_xor_sync(~0u, top, lanes));
      const float shift = shift_for(top), kept = quick_exp(greatest[r] - shift);
      greatest[r] = top;
      total[r] *= kept;
      UNROLLED for (int i = 0; i < kValueDepth / 4; ++i) sums[i / 2][2 * r + i % 2] *= kept;
      UNROLLED for (int i = 0; i < kKeys / 4; ++i) {
        float& score = scores[i / 2][2 * r + i % 2];
        score = quick_exp(score - shift);
        total[r] += score;
      }
    }
    UNROLLED for (int n = 0; n < kKeys / 8; n += 2) {
      unsigned weights[4];
      UNROLLED for (int i = 0; i < 4; ++i) weights[i] = narrow_pair(scores[n + i / 2][i % 2 * 2], scores[n + i / 2][i % 2 * 2 + 1]);
      UNROLLED for (int d = 0; d < kValueDepth / 8; d += 2) {
        unsigned b[4];
        load_transposed(b, &values[now][n * 8 + lane % 16][d * 8 + lane / 16 * 8]);
        multiply_add(sums[d], weights, b[0], b[1]);
        multiply_add(sums[d + 1], weights, b[2], b[3]);
      }
    }
  }
  UNROLLED for (int r = 0; r < 2; ++r) {
    UNROLLED for (int lanes = 2; lanes > 0; lanes /= 2) total[r] += __shfl_xor_sync(~0u, total[r], lanes);
    const bool zero = p.zero_for_nan && !(total[r] > 0);
    const float share = 1 / total[r];
    UNROLLED for (int d = 0; d < kValueDepth / 8; ++d) {
      if (down + 8 * r >= p.queries || d * 8 >= p.value_depth) continue;
      *(unsigned*)(head.out + (down + 8 * r) * p.out_row + d * 8 + across * 2) =
          zero ? 0 : narrow_pair(sums[d][2 * r] * share, sums[d][2 * r + 1] * share);
    }
  }
}
)";

}  // namespace gpuyard::server
