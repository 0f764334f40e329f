// What pools and convolutions share: a window that slides over planes.
#pragma once

#include "server/worker/cuda/kernel_source.h"

namespace gpuyard::server {

// Starts a source that has p.input_volume, the Divisor p.output_volume and
// for_each_tap(p, position, visit). For a position in an output plane, that calls `visit` with each
// Tap in row-major order. A Tap has:
//   x[3]      Its coordinates in the input, which wrap where they would be negative.
//   offset    Its position in the input's plane, if it is inside.
//   inside    Whether it is in the input.
//   covered   Whether it is in the input or its padding.
SourceBuilder WindowSource(const Window& window, int64_t largest_index);

}  // namespace gpuyard::server
