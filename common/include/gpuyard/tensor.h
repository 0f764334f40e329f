// An array in this process's memory, in row-major order.
//
//   Tensor a = Tensor::Of<float>({2, 3}, {1, 2, 3, 4, 5, 6});
//   for (float x : a.values<float>()) ...
//
// Copies share their elements, so passing a Tensor is cheap and a write shows in every copy.
#pragma once

#include <algorithm>
#include <cstddef>
#include <memory>
#include <span>
#include <vector>

#include "gpuyard/dtype.h"
#include "gpuyard/shape.h"

namespace gpuyard {

class Tensor {
 public:
  // float32[0].
  Tensor() = default;

  // The elements start undefined. Fails if the type is invalid or memory runs out.
  static absl::StatusOr<Tensor> Allocate(TensorType type);

  // Aborts if the number of values does not match the shape.
  template <typename T>
  static Tensor Of(Shape shape, const std::vector<T>& values) {
    Tensor tensor = AllocateOrAbort({DTypeOf<T>(), std::move(shape)}, values.size());
    std::copy(values.begin(), values.end(), tensor.mutable_values<T>().begin());
    return tensor;
  }

  const TensorType& type() const { return type_; }
  DType dtype() const { return type_.dtype; }
  const Shape& shape() const { return type_.shape; }

  std::span<const std::byte> bytes() const { return {data_.get(), size_}; }
  std::span<std::byte> mutable_bytes() { return {data_.get(), size_}; }

  // These abort if T is not the tensor's dtype.
  template <typename T>
  std::span<const T> values() const {
    RequireDType(DTypeOf<T>());
    return {reinterpret_cast<const T*>(data_.get()), size_ / sizeof(T)};
  }
  template <typename T>
  std::span<T> mutable_values() {
    RequireDType(DTypeOf<T>());
    return {reinterpret_cast<T*>(data_.get()), size_ / sizeof(T)};
  }

 private:
  static Tensor AllocateOrAbort(TensorType type, size_t element_count);
  void RequireDType(DType dtype) const;

  TensorType type_{DType::kFloat32, {0}};
  std::shared_ptr<std::byte> data_;
  size_t size_ = 0;
};

}  // namespace gpuyard
