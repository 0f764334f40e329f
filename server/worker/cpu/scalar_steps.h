#pragma once

#include "server/worker/cpu/vector_math.h"

namespace gpuyard::server {

// Adds the steps that take one element at a time: division of integers, and rare functions.
void AddScalarSteps(VectorLoops& loops);

}  // namespace gpuyard::server
