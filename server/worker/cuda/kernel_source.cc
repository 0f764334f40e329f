#include "server/worker/cuda/kernel_source.h"

#include <absl/numeric/int128.h>
#include <absl/strings/match.h>
#include <absl/strings/str_cat.h>
#include <absl/strings/substitute.h>

#include <bit>
#include <limits>

namespace gpuyard::server {
namespace {

constexpr std::string_view kCommonSource = R"(
#define INLINE __device__ __forceinline__
#define KERNEL extern "C" __global__ void __launch_bounds__(kThreads) run(const Params p)
#define UNROLLED _Pragma("unroll")
#define ROLLED _Pragma("unroll 1")
template <typename T, int N>
struct alignas(sizeof(T) * N < 16 ? sizeof(T) * N : 16) Pack { T at[N]; };
INLINE Index least(Index a, Index b) { return a < b ? a : b; }
INLINE Index thread_index(int items) { return (Index)blockIdx.x * (items * kThreads) + threadIdx.x; }
)";

// Division by multiplication, after Granlund and Montgomery. The top bit of `rest` must be clear.
constexpr std::string_view kDivisorSource = R"(
struct Divisor { alignas(8) Index size; alignas(8) Index magic; alignas(8) unsigned shift; };
INLINE Index take(Index& rest, const Divisor& by) {
  const Index whole = rest;
  rest = ($0(whole, by.magic) + whole) >> by.shift;
  return whole - rest * by.size;
}
)";

// `volatile` keeps the compiler from merging the branches, which would split the wide store.
constexpr std::string_view kStoreSource = R"(
template <typename T, int N>
INLINE void store(T* out, Index pack, Index count, const Pack<T, N>& values) {
  if (pack < count / N) {
    ((Pack<T, N>*)out)[pack] = values;
  } else {
    UNROLLED for (int j = 0; j < N - 1; ++j) {
      if (j < count % N) ((volatile T*)out)[pack * N + j] = values.at[j];
    }
  }
}
)";

// The plain read spares the atomic when every element is at fault.
constexpr std::string_view kReportSource = R"(
INLINE void report(unsigned long long* fault, unsigned long long code) {
  if (*(volatile unsigned long long*)fault == 0) atomicCAS(fault, 0ull, code);
}
)";

constexpr std::string_view kFloat16Source = R"(
INLINE float from_float16(unsigned short bits) {
  float value;
  asm("cvt.f32.f16 %0, %1;" : "=f"(value) : "h"(bits));
  return value;
}
INLINE unsigned short to_float16(float value) {
  unsigned short bits;
  asm("cvt.rn.f16.f32 %0, %1;" : "=h"(bits) : "f"(value));
  return bits;
}
)";

constexpr std::string_view kBFloat16Source = R"(
INLINE float from_bfloat16(unsigned short bits) { return __uint_as_float((unsigned)bits << 16); }
INLINE unsigned short to_bfloat16(float value) {
#if __CUDA_ARCH__ >= 800
  unsigned short bits;
  asm("cvt.rn.bf16.f32 %0, %1;" : "=h"(bits) : "f"(value));
  return bits;
#else
  const unsigned bits = __float_as_uint(value);
  return value != value ? 0x7fff : (bits + 0x7fff + (bits >> 16 & 1)) >> 16;
#endif
}
)";

struct TypeSource {
  std::string_view stored, value, lowest, highest;
};

TypeSource SourceOf(DType dtype) {
  constexpr std::string_view kLow = "__uint_as_float(0xff800000u)";
  constexpr std::string_view kHigh = "__uint_as_float(0x7f800000u)";
  switch (dtype) {
    case DType::kFloat32:
      return {"float", "float", kLow, kHigh};
    case DType::kFloat64:
      return {"double", "double", kLow, kHigh};
    case DType::kFloat16:
    case DType::kBFloat16:
      return {"unsigned short", "float", kLow, kHigh};
    case DType::kInt32:
      return {"int", "int", "(-0x7fffffff - 1)", "0x7fffffff"};
    case DType::kInt64:
      return {"long long", "long long", "(-0x7fffffffffffffff - 1)", "0x7fffffffffffffff"};
    case DType::kUInt8:
      return {"unsigned char", "int", "0", "255"};
    case DType::kInt8:
      return {"signed char", "int", "-128", "127"};
    case DType::kBool:
      return {"unsigned char", "int", "0", "1"};
    case DType::kInt16:
      return {"short", "int", "-32768", "32767"};
    case DType::kUInt16:
      return {"unsigned short", "int", "0", "65535"};
    case DType::kUInt32:
      return {"unsigned", "unsigned", "0u", "0xffffffffu"};
    case DType::kUInt64:
      return {"unsigned long long", "unsigned long long", "0ull", "0xffffffffffffffffull"};
  }
  return {};
}

}  // namespace

std::string_view StoredType(DType dtype) { return SourceOf(dtype).stored; }
std::string_view ValueType(DType dtype) { return SourceOf(dtype).value; }
std::string_view WrappingType(DType dtype) {
  return DTypeSize(dtype) == 8 ? "unsigned long long" : "unsigned";
}
std::string_view LowestValue(DType dtype) { return SourceOf(dtype).lowest; }
std::string_view HighestValue(DType dtype) { return SourceOf(dtype).highest; }

int64_t ValueBits(DType dtype, double value) {
  if (dtype == DType::kFloat64) return std::bit_cast<int64_t>(value);
  return std::bit_cast<uint32_t>(static_cast<float>(value));
}

SourceBuilder::SourceBuilder(int64_t largest_index)
    : index_bits_(largest_index <= std::numeric_limits<int32_t>::max() ? 32 : 64) {
  Type("Index", index_bits_ == 32 ? "unsigned" : "unsigned long long");
  Constant("kThreads", kBlockThreads);
  Helper(kCommonSource);
}

// A narrower type reads the low end of its word.
void SourceBuilder::LaunchParameter(std::string_view type, std::string_view name) {
  absl::StrAppend(&launch_fields_, "  alignas(8) ", type, " ", name, ";\n");
  ++launch_words_;
}

void SourceBuilder::LaunchArray(std::string_view pointer_type, std::string_view name,
                                size_t count) {
  absl::StrAppend(&launch_fields_, "  ", pointer_type, " ", name, "[", count, "];\n");
  launch_words_ += count;
}

void SourceBuilder::Parameter(std::string_view type, std::string_view name, int64_t bits) {
  const std::string field = absl::StrCat("  alignas(8) ", type, " ", name, ";\n");
  // A row's programs share their constants.
  if (absl::StrContains(fields_, field)) return;
  fields_ += field;
  words_.push_back(bits);
}

void SourceBuilder::Divisor(std::string_view name, int64_t divisor) {
  absl::StrAppend(&fields_, "  Divisor ", name, ";\n");
  AddDivisorWords(divisor);
}

void SourceBuilder::Divisors(std::string_view name, const std::vector<int64_t>& divisors) {
  absl::StrAppend(&fields_, "  Divisor ", name, "[", divisors.size(), "];\n");
  for (const int64_t divisor : divisors) AddDivisorWords(divisor);
}

void SourceBuilder::AddDivisorWords(int64_t divisor) {
  Helper(absl::Substitute(kDivisorSource, index_bits_ == 32 ? "__umulhi" : "__umul64hi"));
  const auto size = static_cast<uint64_t>(divisor);
  const int shift = std::bit_width(size - 1);
  const absl::uint128 magic = (absl::uint128((uint64_t{1} << shift) - size) << index_bits_) / size;
  words_.insert(words_.end(), {divisor, static_cast<int64_t>(magic + 1), shift});
}

void SourceBuilder::IndexArray(std::string_view name, const std::vector<int64_t>& values) {
  absl::StrAppend(&fields_, "  unsigned long long ", name, "[", values.size(), "];\n");
  words_.insert(words_.end(), values.begin(), values.end());
}

void SourceBuilder::Constant(std::string_view name, int64_t value) {
  absl::StrAppend(&helpers_, "constexpr int ", name, " = ", value, ";\n");
}

void SourceBuilder::Type(std::string_view name, std::string_view type) {
  absl::StrAppend(&helpers_, "typedef ", type, " ", name, ";\n");
}

void SourceBuilder::ElementType(DType dtype) {
  Type("T", StoredType(dtype));
  Type("Value", ValueType(dtype));
  Helper(absl::StrCat("INLINE Value widen(T x) { return ", Widen(dtype, "x"), "; }\n",
                      "INLINE T narrow(Value x) { return ", Narrow(dtype, "x"), "; }\n"));
}

void SourceBuilder::Helper(std::string_view text) {
  if (!absl::StrContains(helpers_, text)) helpers_ += text;
}

void SourceBuilder::StoreHelper() { Helper(kStoreSource); }

void SourceBuilder::FaultParameter() {
  Helper(kReportSource);
  LaunchParameter("unsigned long long*", "fault");
}

std::string SourceBuilder::Widen(DType dtype, std::string_view stored) {
  if (dtype == DType::kBool) return absl::StrCat("(int)(", stored, " != 0)");
  if (!IsHalf(dtype)) return std::string(stored);
  Helper(dtype == DType::kFloat16 ? kFloat16Source : kBFloat16Source);
  return absl::StrCat("from_", DTypeName(dtype), "(", stored, ")");
}

std::string SourceBuilder::Narrow(DType dtype, std::string_view value) {
  if (dtype == DType::kBool) return absl::StrCat("(unsigned char)((", value, ") != 0)");
  if (!IsHalf(dtype)) return absl::StrCat("(", StoredType(dtype), ")(", value, ")");
  Helper(dtype == DType::kFloat16 ? kFloat16Source : kBFloat16Source);
  return absl::StrCat("to_", DTypeName(dtype), "(", value, ")");
}

GeneratedKernel SourceBuilder::Finish() const {
  GeneratedKernel generated{
      .source = absl::StrCat(helpers_, "struct Params {\n", launch_fields_, fields_, "};\n", body_),
      .words = std::vector<int64_t>(launch_words_)};
  generated.words.insert(generated.words.end(), words_.begin(), words_.end());
  return generated;
}

}  // namespace gpuyard::server
