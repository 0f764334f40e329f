// A map's program, as CUDA source.
#pragma once

#include "server/worker/cuda/kernel_source.h"

namespace gpuyard::server {

bool CanFault(const MapKernel& kernel);

// Adds compute(p, in, j, live), which runs the program on element j of the Loaded `in`. It gives
// a value if there is a reduction, and otherwise what is to be stored. An element that is not
// `live` may hold anything, and reports no fault.
void AddProgram(const MapKernel& kernel, SourceBuilder& source);

}  // namespace gpuyard::server
