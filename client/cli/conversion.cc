#include "client/cli/conversion.h"

#include <absl/strings/str_cat.h>
#include <absl/strings/str_format.h>

#include <bit>
#include <cmath>
#include <cstring>
#include <limits>

#include "common/status_macros.h"
#include "gpuyard/errors.h"

namespace gpuyard::cli {
namespace {

// It rounds to the nearest, and on a tie to the even one.
uint16_t BFloat16Bits(float value) {
  const auto bits = std::bit_cast<uint32_t>(value);
  return std::isnan(value) ? 0x7FC0 : (bits + 0x7FFF + ((bits >> 16) & 1)) >> 16;
}

template <typename To>
bool Put(To value, std::byte* place) {
  std::memcpy(place, &value, sizeof value);
  return true;
}

// A long double holds every 64-bit integer and every double exactly.
template <typename To>
bool PutExactly(long double value, std::byte* place) {
  using Limits = std::numeric_limits<To>;
  return value >= Limits::min() && value <= Limits::max() && static_cast<To>(value) == value &&
         Put(static_cast<To>(value), place);
}

template <typename From>
bool PutAs(DType dtype, From value, std::byte* place) {
  switch (dtype) {
    case DType::kFloat32:
      return Put(static_cast<float>(value), place);
    case DType::kFloat64:
      return Put(static_cast<double>(value), place);
    case DType::kFloat16:
      return Put(static_cast<_Float16>(static_cast<double>(value)), place);
    case DType::kBFloat16:
      return Put(BFloat16Bits(static_cast<float>(value)), place);
    case DType::kInt8:
      return PutExactly<int8_t>(value, place);
    case DType::kInt16:
      return PutExactly<int16_t>(value, place);
    case DType::kInt32:
      return PutExactly<int32_t>(value, place);
    case DType::kInt64:
      return PutExactly<int64_t>(value, place);
    case DType::kUInt8:
      return PutExactly<uint8_t>(value, place);
    case DType::kUInt16:
      return PutExactly<uint16_t>(value, place);
    case DType::kUInt32:
      return PutExactly<uint32_t>(value, place);
    case DType::kUInt64:
      return PutExactly<uint64_t>(value, place);
    case DType::kBool:
      break;
  }
  return PutExactly<bool>(value, place);
}

template <typename From>
absl::Status CannotHold(DType dtype, From value, int64_t index) {
  const std::string text = std::is_floating_point_v<From>
                               ? absl::StrFormat("%.17g", static_cast<double>(value))
                               : absl::StrCat(+value);
  return InvalidArgument(
      "DTYPE_MISMATCH",
      absl::StrCat("the input is ", DTypeName(dtype), ", which cannot hold ", text, " (element ",
                   index, "); change the array or the input's dtype"));
}

template <typename From>
absl::Status ConvertAll(std::span<const From> values, Tensor& tensor) {
  const DType dtype = tensor.dtype();
  const int64_t size = DTypeSize(dtype);
  std::byte* const bytes = tensor.mutable_bytes().data();
  for (int64_t i = 0; i < std::ssize(values); ++i) {
    if (!PutAs(dtype, values[i], bytes + i * size)) return CannotHold(dtype, values[i], i);
  }
  return absl::OkStatus();
}

}  // namespace

absl::Status StoreElement(const internal::Element& element, int64_t index, Tensor& tensor) {
  std::byte* const place = tensor.mutable_bytes().data() + index * DTypeSize(tensor.dtype());
  return std::visit(
      [&](auto value) {
        return PutAs(tensor.dtype(), value, place) ? absl::OkStatus()
                                                   : CannotHold(tensor.dtype(), value, index);
      },
      element);
}

absl::StatusOr<Tensor> Converted(Tensor tensor, DType dtype) {
  if (tensor.dtype() == dtype) return tensor;
  ASSIGN_OR_RETURN(Tensor converted, Tensor::Allocate({dtype, tensor.shape()}));
  // NumPy's two defaults are the ones that come in large sizes.
  if (tensor.dtype() == DType::kFloat64) {
    RETURN_IF_ERROR(ConvertAll(tensor.values<double>(), converted));
  } else if (tensor.dtype() == DType::kInt64) {
    RETURN_IF_ERROR(ConvertAll(tensor.values<int64_t>(), converted));
  } else {
    for (int64_t i = 0, count = ElementCount(tensor.shape()); i < count; ++i) {
      RETURN_IF_ERROR(StoreElement(internal::ElementAt(tensor, i), i, converted));
    }
  }
  return converted;
}

}  // namespace gpuyard::cli
