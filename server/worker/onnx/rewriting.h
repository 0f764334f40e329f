// The changes that a model needs before ONNX Runtime loads it.
#pragma once

#include "proto/onnx_file.h"

namespace gpuyard::server {

// Returns whether it changed anything, since most models can be loaded from their own bytes.
absl::StatusOr<bool> RewriteForRuntime(onnx_file::Model& model, const OnnxDataFiles& files);

}  // namespace gpuyard::server
