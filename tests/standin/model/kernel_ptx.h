// The instructions for tensor cores, which take the place of inline assembly. It follows
// kernel_prelude.h. Each has PTX's name with underscores, and takes its outputs and then its
// inputs.
#pragma once

inline size_t __cvta_generic_to_shared(const void* at) {
  if (at < __start_standin_shared || at >= __stop_standin_shared) __trap();
  return static_cast<const char*>(at) - __start_standin_shared;
}

namespace standin::ptx {

struct alignas(16) Row {
  unsigned short at[8];
};

inline Row& SharedRow(unsigned address) {
  return *reinterpret_cast<Row*>(__start_standin_shared + address);
}

// The copy is made at once, so a missing wait does not show, though a missing barrier does.
inline void cp_async_cg_shared_global(unsigned to, const void* from, int bytes) {
  SharedRow(to) = bytes == 0 ? Row{} : *static_cast<const Row*>(from);
}
inline void cp_async_wait_all() {}

// Each eight lanes give the rows of one matrix, and every lane gets two elements of each.
inline void LoadMatrices(unsigned* const (&pairs)[4], unsigned address, bool transposed) {
  const WarpValues& warp = *state.meet_warp(~0U, address);
  if (warp.lanes != ~0U) __trap();
  const unsigned row = Lane() / 4, column = Lane() % 4 * 2;
  for (int i = 0; i < 4; ++i) {
    const auto at = [&](unsigned r, unsigned c) -> unsigned {
      return SharedRow(warp.values[8 * i + (transposed ? c : r)]).at[transposed ? r : c];
    };
    *pairs[i] = at(row, column) | at(row, column + 1) << 16;
  }
}
inline void ldmatrix_sync_aligned_m8n8_x4_shared_b16(unsigned& a, unsigned& b, unsigned& c,
                                                     unsigned& d, unsigned address) {
  LoadMatrices({&a, &b, &c, &d}, address, false);
}
inline void ldmatrix_sync_aligned_m8n8_x4_trans_shared_b16(unsigned& a, unsigned& b, unsigned& c,
                                                           unsigned& d, unsigned address) {
  LoadMatrices({&a, &b, &c, &d}, address, true);
}

// C(16, 8) += A(16, 16) B(16, 8). The lanes read one another's operands, and so meet again before
// any goes on.
template <float (*kWiden)(unsigned short)>
__attribute__((optimize("O2"))) void MultiplyAdd(float* const (&c)[4], const unsigned (&pairs)[6]) {
  float own[12];
  for (int i = 0; i < 12; ++i) own[i] = kWiden(pairs[i / 2] >> i % 2 * 16);
  const WarpValues& warp = *state.meet_warp(~0U, reinterpret_cast<unsigned long long>(own));
  if (warp.lanes != ~0U) __trap();
  const unsigned lane = Lane();
  for (int i = 0; i < 4; ++i) {
    for (int t = 0; t < 4; ++t) {
      const float* a = reinterpret_cast<const float*>(warp.values[lane / 4 * 4 + t]) + i / 2 * 2;
      const float* b = reinterpret_cast<const float*>(warp.values[(lane % 4 * 2 + i % 2) * 4 + t]);
      *c[i] += a[0] * b[8] + a[1] * b[9] + a[4] * b[10] + a[5] * b[11];
    }
  }
  __syncwarp();
}

inline float WidenBFloat16(unsigned short x) { return __uint_as_float(unsigned{x} << 16); }

template <typename... Pairs>
void mma_sync_aligned_m16n8k16_row_col_f32_f16_f16_f32(float& a, float& b, float& c, float& d,
                                                       Pairs... pairs) {
  MultiplyAdd<cvt_f32_f16>({&a, &b, &c, &d}, {pairs...});
}
template <typename... Pairs>
void mma_sync_aligned_m16n8k16_row_col_f32_bf16_bf16_f32(float& a, float& b, float& c, float& d,
                                                         Pairs... pairs) {
  MultiplyAdd<WidenBFloat16>({&a, &b, &c, &d}, {pairs...});
}

inline void cvt_rn_f16x2_f32(unsigned& bits, float high, float low) {
  bits = cvtrn_f16_f32(high) << 16 | cvtrn_f16_f32(low);
}
inline void cvt_rn_bf16x2_f32(unsigned& bits, float high, float low) {
  bits = cvtrn_bf16_f32(high) << 16 | cvtrn_bf16_f32(low);
}
inline void ex2_approx_ftz_f32(float& power, float x) { power = x < -126 ? 0 : exp2(x); }

}  // namespace standin::ptx
