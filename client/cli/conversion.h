// Converts arrays by the rule of the Python client's `predict`: a float may round, and an integer
// or a bool must keep its value.
#pragma once

#include <absl/status/statusor.h>

#include "client/cpp/elements.h"

namespace gpuyard::cli {

// Fails with DTYPE_MISMATCH if the tensor's dtype cannot hold it.
absl::Status StoreElement(const internal::Element& element, int64_t index, Tensor& tensor);

absl::StatusOr<Tensor> Converted(Tensor tensor, DType dtype);

}  // namespace gpuyard::cli
