// Shapes, and the rules by which ops combine them. The rules are NumPy's.
#pragma once

#include <absl/status/statusor.h>

#include <cstdint>
#include <string>
#include <vector>

#include "gpuyard/dtype.h"

namespace gpuyard {

// Outermost dimension first; empty for a scalar.
using Shape = std::vector<int64_t>;

// In the shape of an Input node: a size that each job chooses.
inline constexpr int64_t kUnknownSize = -1;
inline constexpr size_t kMaxRank = 16;

// What a tensor is, without its elements.
struct TensorType {
  DType dtype = DType::kFloat32;
  Shape shape;

  bool operator==(const TensorType&) const = default;
};

// Refuses a negative size, a rank above kMaxRank, and a byte count that could overflow.
absl::Status ValidateType(const TensorType& type);

// These two need a type that ValidateType accepts.
int64_t ElementCount(const Shape& shape);
int64_t ByteSize(const TensorType& type);

// Such as "[2, 3]" and "float32[2, 3]", with "?" for an unknown size.
std::string ShapeText(const Shape& shape);
std::string TypeText(const TensorType& type);

// The result's shape, or SHAPE_MISMATCH. Unknown sizes are allowed, and fit anything.
absl::StatusOr<Shape> BroadcastShapes(const Shape& a, const Shape& b);
absl::StatusOr<Shape> MatMulShape(const Shape& a, const Shape& b);

}  // namespace gpuyard
