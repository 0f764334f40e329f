#include "gpuyard/shape.h"

#include <absl/strings/str_cat.h>
#include <absl/strings/str_join.h>

#include <algorithm>

#include "gpuyard/errors.h"

namespace gpuyard {
namespace {

// Far above any memory, and low enough that the sizes of a whole graph can be added up.
constexpr int64_t kMaxTensorBytes = int64_t{1} << 56;

Shape BatchDimensions(const Shape& shape) {
  return shape.size() <= 2 ? Shape() : Shape(shape.begin(), shape.end() - 2);
}

}  // namespace

absl::Status ValidateType(const TensorType& type) {
  if (type.shape.size() > kMaxRank) {
    return InvalidArgument(
        "LIMIT_EXCEEDED",
        absl::StrCat("a tensor has ", type.shape.size(), " dimensions; the limit is ", kMaxRank),
        {{"limit", "rank"}});
  }
  int64_t bytes = DTypeSize(type.dtype);
  for (const int64_t size : type.shape) {
    if (size < 0) {
      return InvalidArgument(
          "INVALID_TENSOR",
          absl::StrCat("shape [", absl::StrJoin(type.shape, ", "), "] has a negative size"));
    }
    // Zeros are passed over, since the strides of an empty tensor must not overflow either.
    if (__builtin_mul_overflow(bytes, std::max<int64_t>(size, 1), &bytes) ||
        bytes > kMaxTensorBytes) {
      return InvalidArgument("LIMIT_EXCEEDED",
                             absl::StrCat(TypeText(type), " is past the limit of 2^56 bytes"),
                             {{"limit", "tensor_bytes"}});
    }
  }
  return absl::OkStatus();
}

int64_t ElementCount(const Shape& shape) {
  int64_t count = 1;
  for (const int64_t size : shape) count *= size;
  return count;
}

int64_t ByteSize(const TensorType& type) {
  return ElementCount(type.shape) * DTypeSize(type.dtype);
}

std::string ShapeText(const Shape& shape) {
  const auto append_size = [](std::string* text, int64_t size) {
    absl::StrAppend(text, size == kUnknownSize ? "?" : absl::StrCat(size));
  };
  return absl::StrCat("[", absl::StrJoin(shape, ", ", append_size), "]");
}

std::string TypeText(const TensorType& type) {
  return absl::StrCat(DTypeName(type.dtype), ShapeText(type.shape));
}

absl::StatusOr<Shape> BroadcastShapes(const Shape& a, const Shape& b) {
  const Shape& shorter = a.size() < b.size() ? a : b;
  Shape result = a.size() < b.size() ? b : a;
  const size_t skipped = result.size() - shorter.size();
  for (size_t i = 0; i < shorter.size(); ++i) {
    int64_t& size = result[skipped + i];
    const int64_t other = shorter[i];
    if (other == size || other == 1) continue;
    if (size == 1 || size == kUnknownSize) {
      size = other;
    } else if (other != kUnknownSize) {
      return InvalidArgument("SHAPE_MISMATCH",
                             absl::StrCat("shapes ", ShapeText(a), " and ", ShapeText(b),
                                          " do not broadcast: ", size, " against ", other));
    }
  }
  return result;
}

absl::StatusOr<Shape> MatMulShape(const Shape& a, const Shape& b) {
  const auto mismatch = [&](std::string_view cause) {
    return InvalidArgument("SHAPE_MISMATCH", absl::StrCat("cannot multiply shapes ", ShapeText(a),
                                                          " and ", ShapeText(b), ": ", cause));
  };
  if (a.empty() || b.empty()) return mismatch("use Mul for a scalar");
  const int64_t columns = a.back();
  const int64_t rows = b.size() == 1 ? b[0] : b[b.size() - 2];
  if (columns != rows && columns != kUnknownSize && rows != kUnknownSize) {
    return mismatch(
        absl::StrCat("the first has ", columns, " columns, the second ", rows, " rows"));
  }
  absl::StatusOr<Shape> result = BroadcastShapes(BatchDimensions(a), BatchDimensions(b));
  if (!result.ok()) return mismatch("their batch dimensions do not broadcast");
  if (a.size() > 1) result->push_back(a[a.size() - 2]);
  if (b.size() > 1) result->push_back(b.back());
  return result;
}

}  // namespace gpuyard
