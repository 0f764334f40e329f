#pragma once

#include <string>

namespace gpuyard::server {

// Why ONNX Runtime's CUDA provider has no kernels for a card of this architecture, such as 61 for
// compute capability 6.1. Empty if it has, or if its file does not say. This reads the file, since
// to try a kernel would put a context on a card that may be leased.
std::string MissingProviderCode(int architecture);

}  // namespace gpuyard::server
