// What ONNX's own library works out about a model.
#pragma once

#include "proto/onnx_file.h"

namespace gpuyard::server {

// The model with its functions' bodies in place of their calls, if the library can do that.
onnx_file::Model WithFunctionsInlined(const onnx_file::Model& model);

// The same nodes, with the type of each value that can be inferred among its graph's `values`.
onnx_file::Model WithInferredTypes(const onnx_file::Model& model);

}  // namespace gpuyard::server
