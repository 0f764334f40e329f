#include "gpuyard/tensor.h"

#include <absl/strings/str_cat.h>
#include <sys/mman.h>

#include <cstdio>
#include <cstdlib>

#include "common/status_macros.h"
#include "common/text.h"

namespace gpuyard {
namespace {

constexpr size_t kHugePageBytes = size_t{2} << 20;

[[noreturn]] void Abort(const std::string& message) {
  std::fprintf(stderr, "gpuyard::Tensor: %s\n", message.c_str());
  std::abort();
}

void* AllocateBytes(size_t size) {
  if (size < 2 * kHugePageBytes) return std::malloc(std::max<size_t>(size, 1));
  void* data = nullptr;
  if (posix_memalign(&data, kHugePageBytes, size) != 0) return nullptr;
#ifdef MADV_HUGEPAGE
  // Page faults are most of the cost of filling a large tensor.
  madvise(data, size, MADV_HUGEPAGE);
#endif
  return data;
}

}  // namespace

absl::StatusOr<Tensor> Tensor::Allocate(TensorType type) {
  RETURN_IF_ERROR(ValidateType(type));
  Tensor tensor;
  tensor.size_ = static_cast<size_t>(ByteSize(type));
  void* data = AllocateBytes(tensor.size_);
  if (data == nullptr) {
    return absl::ResourceExhaustedError(absl::StrCat(
        "this process cannot allocate ", BytesText(ByteSize(type)), " for ", TypeText(type)));
  }
  tensor.data_.reset(static_cast<std::byte*>(data), std::free);
  tensor.type_ = std::move(type);
  return tensor;
}

Tensor Tensor::AllocateOrAbort(TensorType type, size_t element_count) {
  absl::StatusOr<Tensor> tensor = Allocate(std::move(type));
  if (!tensor.ok()) Abort(std::string(tensor.status().message()));
  if (ElementCount(tensor->shape()) != static_cast<int64_t>(element_count)) {
    Abort(absl::StrCat(element_count, " values do not fill shape ", ShapeText(tensor->shape())));
  }
  return *std::move(tensor);
}

void Tensor::RequireDType(DType dtype) const {
  if (dtype != type_.dtype) Abort(absl::StrCat(TypeText(type_), " was read as ", DTypeName(dtype)));
}

}  // namespace gpuyard
