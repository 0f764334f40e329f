// Writes CUDA source for the kernels that no library has. Sizes are arguments, so one compiled
// kernel serves them all. The source has no #include, since NVRTC may have no headers, and no text
// of the user's.
#pragma once

#include <string>
#include <vector>

#include "server/protocol/kernel.h"

namespace gpuyard::server {

// The source defines `run`. Its one parameter is a struct of 64-bit words: the output's address,
// the job's nonce, each input's address, and then `arguments`.
struct GeneratedKernel {
  std::string source;
  std::vector<int64_t> arguments;
  int64_t threads = 0;  // How many it can use. Any number gives the same result.
};

GeneratedKernel Generate(const ElementwiseKernel& kernel);
GeneratedKernel Generate(const RandomUniformKernel& kernel);
GeneratedKernel Generate(const StridedCopyKernel& kernel);

}  // namespace gpuyard::server
