#pragma once

#include "server/graph/program.h"

namespace gpuyard::server {

// For a job that runs on CPUs. Each float32 product or convolution whose right operand follows from
// a model's weights alone gets that operand packed, by tasks that PrepareWeights then runs once.
void PackWeights(const ProgramOptions& options, Program& program);

}  // namespace gpuyard::server
