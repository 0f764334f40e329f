// Tensors of any dtype for the reference computations, which work on one type of number.
#pragma once

#include <gtest/gtest.h>

#include <cstddef>
#include <vector>

#include "server/protocol/kernel.h"

namespace gpuyard::server {

// It holds every value of every dtype exactly.
using Number = long double;
using Numbers = std::vector<Number>;
using Bytes = std::vector<std::byte>;

inline constexpr std::array kFloats = {DType::kFloat32, DType::kFloat64, DType::kFloat16,
                                       DType::kBFloat16};
inline constexpr std::array kDTypes = {
    DType::kFloat32, DType::kFloat64, DType::kFloat16, DType::kBFloat16, DType::kInt32,
    DType::kInt64,   DType::kUInt8,   DType::kInt8,    DType::kBool,     DType::kInt16,
    DType::kUInt16,  DType::kUInt32,  DType::kUInt64};

// What kCast gives. Integers wrap.
Number FromFloating(DType to, Number value);
Number FromInteger(DType to, __int128 value);

// The distance from 1 to the next value of a floating dtype.
Number Epsilon(DType dtype);

struct Array {
  // Rounds each value to a floating dtype. Those for other dtypes must fit.
  Array(DType dtype, const Numbers& values);
  Array(Bytes bytes, DType dtype) : dtype(dtype), bytes(std::move(bytes)) {}

  int64_t size() const { return std::ssize(bytes) / DTypeSize(dtype); }
  Number operator[](int64_t index) const;
  Numbers Values() const;

  DType dtype;
  Bytes bytes;
};

// Uniform from `low` to `high`, and whole for dtypes that are not floating.
Array RandomArray(DType dtype, int64_t count, unsigned seed, double low = -2, double high = 2);
// Any bit pattern, so floating values have every magnitude.
Array RandomBits(DType dtype, int64_t count, unsigned seed);
// Limits, zeros, and the values at which some op changes its behaviour.
Numbers SpecialValues(DType dtype);

struct Tolerance {
  Number ulps = 0;  // Units in the last place, of the result's dtype.
  Number absolute = 0;
  bool signed_zeros = false;
};

bool IsClose(DType dtype, Number actual, Number expected, const Tolerance& tolerance);
testing::AssertionResult Matches(const Array& actual, const Numbers& expected,
                                 const Tolerance& tolerance = {});

}  // namespace gpuyard::server
