// Each of these replaces a node for which ONNX Runtime would depart from ONNX's specification, and
// leaves any other alone. tests/interop/test_onnx_runtime.py finds such nodes.
#pragma once

#include "server/worker/onnx/node_editor.h"

namespace gpuyard::server {

// Convolutions and pools, whose geometry all of ONNX Runtime's providers share.
absl::Status CorrectWindow(NodeEditor& editor);

// These are for the kernels of its CPU provider.
absl::Status KeepFloat32(NodeEditor& editor);
void CorrectReduction(NodeEditor& editor);
absl::Status CorrectOtherOp(NodeEditor& editor);

}  // namespace gpuyard::server
