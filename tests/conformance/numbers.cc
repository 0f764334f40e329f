#include "tests/conformance/numbers.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstring>
#include <limits>
#include <random>

namespace gpuyard::server {
namespace {

constexpr Number kInfinite = std::numeric_limits<Number>::infinity();

// The normal numbers' exponents run from 1 - max_exponent to max_exponent.
struct Format {
  int fraction_bits;
  int max_exponent;
};

Format FormatOf(DType dtype) {
  if (dtype == DType::kFloat16) return {10, 15};
  if (dtype == DType::kBFloat16) return {7, 127};
  return dtype == DType::kFloat32 ? Format{23, 127} : Format{52, 1023};
}

Number Ulp(DType dtype, Number value) {
  const Format format = FormatOf(dtype);
  const int exponent = std::clamp(std::ilogb(value), 1 - format.max_exponent, format.max_exponent);
  return std::ldexp(1.0L, exponent - format.fraction_bits);
}

// The first power of two that the dtype cannot hold.
Number Overflow(DType dtype) { return std::ldexp(2.0L, FormatOf(dtype).max_exponent); }

Number RoundToHalf(DType dtype, float value) {
  if (!std::isfinite(value)) return value;
  const Number ulp = Ulp(dtype, value);
  const Number rounded = std::rint(value / ulp) * ulp;
  return std::abs(rounded) < Overflow(dtype) ? rounded : rounded * kInfinite;
}

Number DecodeFloat16(uint16_t bits) {
  const int exponent = bits >> 10 & 31;
  const int fraction = bits & 1023;
  Number size = std::ldexp(exponent == 0 ? 2 * fraction : 1024 + fraction, exponent - 25);
  if (exponent == 31) size = fraction == 0 ? kInfinite : NAN;
  return bits >> 15 != 0 ? -size : size;
}

uint16_t EncodeFloat16(Number value) {
  const int sign = std::signbit(value) ? 0x8000 : 0;
  if (!std::isfinite(value)) return sign | (std::isnan(value) ? 0x7E00 : 0x7C00);
  const Number ulp = Ulp(DType::kFloat16, value);
  return sign | (((std::ilogb(ulp) + 24) << 10) + static_cast<int>(std::abs(value) / ulp));
}

// In the low bytes.
uint64_t Encode(DType dtype, Number value) {
  if (!IsFloating(dtype)) return static_cast<__int128>(value);
  value = FromFloating(dtype, value);
  if (dtype == DType::kFloat64) return std::bit_cast<uint64_t>(static_cast<double>(value));
  if (dtype == DType::kFloat16) return EncodeFloat16(value);
  return std::bit_cast<uint32_t>(static_cast<float>(value)) >> (IsHalf(dtype) ? 16 : 0);
}

}  // namespace

Number FromFloating(DType to, Number value) {
  if (to == DType::kFloat32) return static_cast<float>(value);
  if (to == DType::kFloat64) return static_cast<double>(value);
  if (IsHalf(to)) return RoundToHalf(to, static_cast<float>(value));
  if (to == DType::kBool) return value != 0 ? 1 : 0;
  if (std::isnan(value)) return 0;
  const Number limit = DTypeSize(to) == 8 || to == DType::kUInt32 ? 0x1p63L : 0x1p31L;
  const Number most = (to == DType::kUInt64 ? 2 * limit : limit) - 1;
  return FromInteger(to, static_cast<__int128>(std::clamp(value, -limit, most)));
}

Number FromInteger(DType to, __int128 value) {
  if (to == DType::kInt64) return static_cast<int64_t>(value);
  if (to == DType::kUInt64) return static_cast<uint64_t>(value);
  if (to == DType::kUInt32) return static_cast<uint32_t>(value);
  if (to == DType::kInt16) return static_cast<int16_t>(value);
  if (to == DType::kUInt16) return static_cast<uint16_t>(value);
  if (to == DType::kInt32) return static_cast<int32_t>(value);
  if (to == DType::kUInt8) return static_cast<uint8_t>(value);
  if (to == DType::kInt8) return static_cast<int8_t>(value);
  if (to == DType::kBool) return value != 0 ? 1 : 0;
  return FromFloating(to, static_cast<Number>(value));
}

Number Epsilon(DType dtype) { return Ulp(dtype, 1); }

Array::Array(DType dtype, const Numbers& values)
    : dtype(dtype), bytes(values.size() * DTypeSize(dtype)) {
  const int64_t width = DTypeSize(dtype);
  for (size_t i = 0; i < values.size(); ++i) {
    const uint64_t bits = Encode(dtype, values[i]);
    std::memcpy(&bytes[i * width], &bits, width);
  }
}

Number Array::operator[](int64_t index) const {
  const int64_t width = DTypeSize(dtype);
  uint64_t bits = 0;
  std::memcpy(&bits, &bytes.at(index * width), width);
  if (!IsFloating(dtype)) return FromInteger(dtype, static_cast<int64_t>(bits));
  if (dtype == DType::kFloat64) return std::bit_cast<double>(bits);
  if (dtype == DType::kFloat16) return DecodeFloat16(bits);
  return std::bit_cast<float>(static_cast<uint32_t>(bits << (IsHalf(dtype) ? 16 : 0)));
}

Numbers Array::Values() const {
  Numbers values(size());
  for (size_t i = 0; i < values.size(); ++i) values[i] = (*this)[i];
  return values;
}

Array RandomArray(DType dtype, int64_t count, unsigned seed, double low, double high) {
  std::mt19937_64 random(seed);
  Numbers values(count);
  for (Number& value : values) {
    value = low + (high - low) * 0x1p-64L * random();
    if (!IsFloating(dtype)) value = FromFloating(dtype, std::round(value));
  }
  return {dtype, values};
}

Array RandomBits(DType dtype, int64_t count, unsigned seed) {
  std::mt19937 random(seed);
  Bytes bytes(count * DTypeSize(dtype));
  for (std::byte& byte : bytes) byte = static_cast<std::byte>(random());
  return {std::move(bytes), dtype};
}

Numbers SpecialValues(DType dtype) {
  Numbers values;
  if (dtype == DType::kBool) return {0, 1};
  if (!IsFloating(dtype)) {
    // The last would be rounded twice on its way to float32 through float64.
    for (const uint64_t size : {0UL,
                                1UL,
                                2UL,
                                3UL,
                                7UL,
                                15UL,
                                31UL,
                                32UL,
                                63UL,
                                64UL,
                                127UL,
                                128UL,
                                255UL,
                                256UL,
                                2049UL,
                                65520UL,
                                0x1000001UL,
                                0x7FFFFFFFUL,
                                0x80000000UL,
                                0x7FFFFFFFFFFFFFFFUL,
                                0x8000000000000000UL,
                                0x1000001000000001UL}) {
      values.push_back(FromInteger(dtype, static_cast<int64_t>(size)));
      values.push_back(FromInteger(dtype, static_cast<int64_t>(-size)));
    }
    return values;
  }
  const Number least = Ulp(dtype, 0);
  const Number normal = least / Epsilon(dtype);
  const Number largest = Overflow(dtype) - Ulp(dtype, Overflow(dtype));
  for (const Number size : Numbers{0,
                                   least,
                                   normal - least,
                                   normal,
                                   1e-9,
                                   0.5 - Epsilon(dtype) / 4,
                                   0.5,
                                   1,
                                   1.5,
                                   2,
                                   2.5,
                                   3,
                                   M_PI_2,
                                   M_PI,
                                   300.75,
                                   1 / Epsilon(dtype) - 0.5,
                                   1 / Epsilon(dtype) + 1,
                                   std::log(largest),
                                   std::log(least),
                                   65519,
                                   65520,
                                   0x1p31,
                                   0x1p32,
                                   0x1p63,
                                   0x1p64,
                                   1e22,
                                   largest,
                                   kInfinite,
                                   NAN}) {
    values.push_back(FromFloating(dtype, size));
    values.push_back(FromFloating(dtype, -size));
  }
  return values;
}

bool IsClose(DType dtype, Number actual, Number expected, const Tolerance& tolerance) {
  if (std::isnan(actual) || std::isnan(expected)) return std::isnan(actual) == std::isnan(expected);
  if (!IsFloating(dtype)) return actual == expected;
  if (expected == 0 && tolerance.signed_zeros) {
    return actual == 0 && std::signbit(actual) == std::signbit(expected);
  }
  if (actual == expected) return true;
  if (std::isinf(expected)) return false;
  const Number limit = Overflow(dtype);
  const Number error = std::clamp(actual, -limit, limit) - std::clamp(expected, -limit, limit);
  return std::abs(error) <= tolerance.ulps * Ulp(dtype, expected) + tolerance.absolute;
}

testing::AssertionResult Matches(const Array& actual, const Numbers& expected,
                                 const Tolerance& tolerance) {
  if (actual.size() != std::ssize(expected)) return testing::AssertionFailure() << "sizes differ";
  for (int64_t i = 0; i < actual.size(); ++i) {
    if (actual.dtype == DType::kBool && actual.bytes[i] > std::byte{1}) {
      return testing::AssertionFailure() << "bool " << i << " is neither 0 nor 1";
    }
    if (!IsClose(actual.dtype, actual[i], expected[i], tolerance)) {
      return testing::AssertionFailure() << DTypeName(actual.dtype) << " element " << i << " is "
                                         << actual[i] << ", not " << expected[i];
    }
  }
  return testing::AssertionSuccess();
}

}  // namespace gpuyard::server
