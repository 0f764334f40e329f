// CUDA's built-in names, for compiling a kernel's source as host C++. It follows kernel_abi.h and
// includes nothing, like NVRTC, which has already refused whatever a GPU would.
#pragma once

#define __global__
#define __device__
#define __host__
#define __constant__
#define __grid_constant__
#define __forceinline__ inline __attribute__((always_inline))
#define __noinline__ __attribute__((noinline))
#define __launch_bounds__(...)
#define __align__(bytes) __attribute__((aligned(bytes)))
#define __builtin_assume(condition) ((void)0)
// Blocks run one at a time. The section lets the runner spoil shared memory between them.
#define __shared__ static __attribute__((section("standin_shared")))

using size_t = decltype(sizeof 0);
using ptrdiff_t = long;
using uint3 = standin::Index3;
using dim3 = standin::Index3;

extern "C" char __start_standin_shared[] __attribute__((weak));
extern "C" char __stop_standin_shared[] __attribute__((weak));

namespace standin {

static KernelState state;

template <typename To, typename From>
To Bits(From from) {
  To to{};
  __builtin_memcpy(&to, &from, sizeof(To) < sizeof(From) ? sizeof(To) : sizeof(From));
  return to;
}

inline unsigned Lane() {
  const Index3 size = state.block_size;
  return ((state.thread.z * size.y + state.thread.y) * size.x + state.thread.x) % 32;
}

// A lane that took no part gives an undefined value, here NaN.
template <typename T>
T Shuffle(unsigned mask, T value, unsigned source) {
  const WarpValues& warp = *state.meet_warp(mask, Bits<unsigned long long>(value));
  return Bits<T>(warp.lanes >> source & 1 ? warp.values[source] : ~0ULL);
}

// PTX's conversions, which take the place of inline assembly. Every NaN comes out as the same one.
inline float cvt_f32_f16(unsigned short x) { return __builtin_bit_cast(_Float16, x); }
inline unsigned short cvtrn_f16_f32(float x) {
  return x != x ? 0x7fff : __builtin_bit_cast(unsigned short, static_cast<_Float16>(x));
}
inline unsigned short cvtrn_bf16_f32(float x) {
  const unsigned kept = __builtin_bit_cast(unsigned, x) >> 16;
  const unsigned lost = __builtin_bit_cast(unsigned, x) & 0xffff;
  return x != x ? 0x7fff : kept + (lost > 0x8000 || (lost == 0x8000 && kept % 2 == 1));
}

// It saturates. NaN gives the least integer, except from float to int.
template <typename To>
To Truncate(double x, bool nan_is_zero = false) {
  constexpr To kLeast = To{1} << (8 * sizeof(To) - 1);
  if (x != x) return nan_is_zero ? 0 : kLeast;
  return x <= kLeast ? kLeast : x >= -static_cast<double>(kLeast) ? ~kLeast : static_cast<To>(x);
}

template <typename... Parameters>
struct Signature {
  static constexpr int kCount = sizeof...(Parameters);
  static constexpr unsigned kSizes[] = {sizeof(Parameters)..., 0};

  template <auto kernel, int... positions>
  static void RunThread(void** parameters) {
    if constexpr (sizeof...(positions) < kCount) {
      RunThread<kernel, positions..., sizeof...(positions)>(parameters);
    } else {
      kernel(*static_cast<Parameters*>(parameters[positions])...);
    }
  }

  template <auto kernel>
  static void RunBlock(void** parameters) {
    const Index3 size = state.block_size;
    for (unsigned z = 0; z < size.z; ++z) {
      for (unsigned y = 0; y < size.y; ++y) {
        for (unsigned x = 0; x < size.x; ++x) {
          state.thread = {x, y, z};
          RunThread<kernel>(parameters);
        }
      }
    }
  }
};

template <auto kernel, typename... Parameters>
constexpr KernelEntry EntryFor(void (*)(Parameters...)) {
  using S = Signature<Parameters...>;
  return {&state,    __start_standin_shared,        __stop_standin_shared,       S::kCount,
          S::kSizes, S::template RunThread<kernel>, S::template RunBlock<kernel>};
}

}  // namespace standin

#define STANDIN_EXPORT(kernel)                      \
  extern "C" __attribute__((visibility("default"))) \
  const standin::KernelEntry standin_kernel_##kernel = standin::EntryFor<kernel>(kernel);

// What -fsanitize=alignment calls. The name is the compiler's; no sanitizer library is linked.
extern "C" void __ubsan_handle_type_mismatch_v1_abort(void*, void*) {
  standin::state.fail(standin::KernelFault::kMisaligned);
}

// What -fsanitize=thread calls before each access, where the stand-in counts bytes.
#ifdef __SANITIZE_THREAD__
#define STANDIN_HOOK extern "C" __attribute__((no_sanitize("thread"), visibility("hidden"))) void
STANDIN_HOOK standin_count(void* pointer, unsigned long size, bool is_load) {
  standin::Traffic& traffic = *standin::state.traffic;
  const auto address = reinterpret_cast<unsigned long>(pointer);
  if (address < traffic.begin || address >= traffic.end) return;
  (is_load ? traffic.bytes_read : traffic.bytes_written) += size;
  traffic.loads += is_load;
}
#define STANDIN_HOOKS(size)                                                             \
  STANDIN_HOOK __tsan_read##size(void* pointer) { standin_count(pointer, size, true); } \
  STANDIN_HOOK __tsan_write##size(void* pointer) { standin_count(pointer, size, false); }
STANDIN_HOOKS(1)
STANDIN_HOOKS(2)
STANDIN_HOOKS(4)
STANDIN_HOOKS(8)
STANDIN_HOOKS(16)
STANDIN_HOOK __tsan_read_range(void* pointer, long size) { standin_count(pointer, size, true); }
STANDIN_HOOK __tsan_write_range(void* pointer, long size) { standin_count(pointer, size, false); }
STANDIN_HOOK __tsan_init() {}
#endif

static const uint3& threadIdx = standin::state.thread;
static const uint3& blockIdx = standin::state.block;
static const dim3& blockDim = standin::state.block_size;
static const dim3& gridDim = standin::state.grid_size;
constexpr int warpSize = 32;

// Barriers and warps.

inline void __trap() { standin::state.fail(standin::KernelFault::kTrap); }
inline void __threadfence() {}
inline void __threadfence_block() {}
inline void __syncthreads() { standin::state.meet_block(); }
inline void __syncwarp(unsigned mask = ~0U) { standin::state.meet_warp(mask, 0); }

template <typename T>
T __shfl_sync(unsigned mask, T value, int source, int width = 32) {
  return standin::Shuffle(mask, value, (standin::Lane() & -width) + (source & (width - 1)));
}

template <typename T>
T __shfl_down_sync(unsigned mask, T value, unsigned delta, int width = 32) {
  const unsigned lane = standin::Lane();
  return standin::Shuffle(mask, value, lane % width + delta < width ? lane + delta : lane);
}

template <typename T>
T __shfl_up_sync(unsigned mask, T value, unsigned delta, int width = 32) {
  const unsigned lane = standin::Lane();
  return standin::Shuffle(mask, value, lane % width >= delta ? lane - delta : lane);
}

template <typename T>
T __shfl_xor_sync(unsigned mask, T value, int flip, int width = 32) {
  const unsigned lane = standin::Lane();
  return standin::Shuffle(mask, value, (lane ^ flip) / width <= lane / width ? lane ^ flip : lane);
}

inline unsigned __ballot_sync(unsigned mask, int vote) {
  const standin::WarpValues& warp = *standin::state.meet_warp(mask, vote != 0);
  unsigned votes = 0;
  for (int lane = 0; lane < 32; ++lane) votes |= (warp.values[lane] & 1) << lane;
  return votes & warp.lanes & mask;
}

inline int __any_sync(unsigned mask, int vote) { return __ballot_sync(mask, vote) != 0; }
inline int __all_sync(unsigned mask, int vote) { return __ballot_sync(mask, !vote) == 0; }

// Atomics. Only one thread runs at a time.

#define STANDIN_ATOMIC(name, updated) \
  template <typename T, typename U>   \
  T name(T* address, U operand) {     \
    const T old = *address;           \
    const T value = operand;          \
    *address = updated;               \
    return old;                       \
  }
STANDIN_ATOMIC(atomicAdd, old + value)
STANDIN_ATOMIC(atomicSub, old - value)
STANDIN_ATOMIC(atomicExch, value)
STANDIN_ATOMIC(atomicMin, value < old ? value : old)
STANDIN_ATOMIC(atomicMax, value > old ? value : old)
STANDIN_ATOMIC(atomicAnd, old& value)
STANDIN_ATOMIC(atomicOr, old | value)
STANDIN_ATOMIC(atomicXor, old ^ value)

template <typename T, typename U, typename V>
T atomicCAS(T* address, U expected, V value) {
  const T old = *address;
  if (old == static_cast<T>(expected)) *address = value;
  return old;
}

// Integers and bits.

template <typename T>
T __ldg(const T* address) {
  return *address;
}

inline unsigned __umulhi(unsigned a, unsigned b) { return 1ULL * a * b >> 32; }
inline unsigned long long __umul64hi(unsigned long long a, unsigned long long b) {
  return static_cast<unsigned __int128>(a) * b >> 64;
}
inline int __popc(unsigned x) { return __builtin_popcount(x); }
inline int __popcll(unsigned long long x) { return __builtin_popcountll(x); }
inline int __clz(int x) { return x == 0 ? 32 : __builtin_clz(x); }
inline int __clzll(long long x) { return x == 0 ? 64 : __builtin_clzll(x); }
inline int __ffs(int x) { return __builtin_ffs(x); }
inline float __int_as_float(int x) { return __builtin_bit_cast(float, x); }
inline float __uint_as_float(unsigned x) { return __builtin_bit_cast(float, x); }
inline int __float_as_int(float x) { return __builtin_bit_cast(int, x); }
inline unsigned __float_as_uint(float x) { return __builtin_bit_cast(unsigned, x); }
inline double __longlong_as_double(long long x) { return __builtin_bit_cast(double, x); }
inline long long __double_as_longlong(double x) { return __builtin_bit_cast(long long, x); }
inline int __float2int_rz(float x) { return standin::Truncate<int>(x, /*nan_is_zero=*/true); }
inline int __double2int_rz(double x) { return standin::Truncate<int>(x); }
inline long long __float2ll_rz(float x) { return standin::Truncate<long long>(x); }
inline long long __double2ll_rz(double x) { return standin::Truncate<long long>(x); }
inline int abs(int x) { return __builtin_abs(x); }
inline long long abs(long long x) { return __builtin_llabs(x); }
inline long long llabs(long long x) { return __builtin_llabs(x); }

// As on a GPU, a NaN loses to a number.
template <typename A, typename B>
auto min(A a, B b) -> decltype(a + b) {
  return b < a || a != a ? b : a;
}
template <typename A, typename B>
auto max(A a, B b) -> decltype(a + b) {
  return b > a || a != a ? b : a;
}

// Mathematics, from the host's library.

extern "C" int printf(const char*, ...);
extern "C" void* memcpy(void*, const void*, size_t);
extern "C" void* memset(void*, int, size_t);

#define STANDIN_UNARY(name)                                        \
  inline float name##f(float x) { return __builtin_##name##f(x); } \
  inline float name(float x) { return __builtin_##name##f(x); }    \
  inline double name(double x) { return __builtin_##name(x); }
#define STANDIN_BINARY(name)                                                   \
  inline float name##f(float x, float y) { return __builtin_##name##f(x, y); } \
  inline float name(float x, float y) { return __builtin_##name##f(x, y); }    \
  inline double name(double x, double y) { return __builtin_##name(x, y); }
// clang-format off
STANDIN_UNARY(acos) STANDIN_UNARY(acosh) STANDIN_UNARY(asin) STANDIN_UNARY(asinh)
STANDIN_UNARY(atan) STANDIN_UNARY(atanh) STANDIN_UNARY(cbrt) STANDIN_UNARY(ceil)
STANDIN_UNARY(cos) STANDIN_UNARY(cosh) STANDIN_UNARY(erf) STANDIN_UNARY(erfc)
STANDIN_UNARY(exp) STANDIN_UNARY(exp2) STANDIN_UNARY(expm1) STANDIN_UNARY(fabs)
STANDIN_UNARY(floor) STANDIN_UNARY(lgamma) STANDIN_UNARY(log) STANDIN_UNARY(log10)
STANDIN_UNARY(log1p) STANDIN_UNARY(log2) STANDIN_UNARY(nearbyint) STANDIN_UNARY(rint)
STANDIN_UNARY(round) STANDIN_UNARY(sin) STANDIN_UNARY(sinh) STANDIN_UNARY(sqrt)
STANDIN_UNARY(tan) STANDIN_UNARY(tanh) STANDIN_UNARY(tgamma) STANDIN_UNARY(trunc)
STANDIN_BINARY(atan2) STANDIN_BINARY(copysign) STANDIN_BINARY(fmax) STANDIN_BINARY(fmin)
STANDIN_BINARY(fmod) STANDIN_BINARY(hypot) STANDIN_BINARY(nextafter) STANDIN_BINARY(pow)
STANDIN_BINARY(remainder)
    // clang-format on

    inline float abs(float x) {
  return fabs(x);
}
inline double abs(double x) { return fabs(x); }
inline float rsqrtf(float x) { return 1 / sqrt(x); }
inline float rsqrt(float x) { return 1 / sqrt(x); }
inline double rsqrt(double x) { return 1 / sqrt(x); }
inline float fmaf(float x, float y, float z) { return __builtin_fmaf(x, y, z); }
inline float fma(float x, float y, float z) { return __builtin_fmaf(x, y, z); }
inline double fma(double x, double y, double z) { return __builtin_fma(x, y, z); }
inline bool isnan(double x) { return __builtin_isnan(x); }
inline bool isinf(double x) { return __builtin_isinf(x); }
inline bool isfinite(double x) { return __builtin_isfinite(x); }
inline bool signbit(double x) { return __builtin_signbit(x); }

// Vectors.

#define STANDIN_VECTORS(name, T)                                                \
  struct alignas(2 * sizeof(T)) name##2 { T x, y; };                            \
  struct alignas(sizeof(T) < 4 ? 4 * sizeof(T) : 16) name##4 { T x, y, z, w; }; \
  inline name##2 make_##name##2(T x, T y) { return {x, y}; }                    \
  inline name##4 make_##name##4(T x, T y, T z, T w) { return {x, y, z, w}; }
STANDIN_VECTORS(uchar, unsigned char)
STANDIN_VECTORS(ushort, unsigned short)
STANDIN_VECTORS(int, int)
STANDIN_VECTORS(uint, unsigned)
STANDIN_VECTORS(longlong, long long)
STANDIN_VECTORS(ulonglong, unsigned long long)
STANDIN_VECTORS(float, float)
STANDIN_VECTORS(double, double)
