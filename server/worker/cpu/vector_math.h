// Inner loops, on the widest vector instructions that the processor has.
#pragma once

#include <cstdint>
#include <string>

#include "server/protocol/kernel.h"

namespace gpuyard::server {

// The ones in use, such as "AVX-512".
std::string VectorInstructions();

// `result` may be `a` or `b`.
void Apply(ElementOp op, const float* a, const float* b, int64_t count, float* result);
void Apply(ElementOp op, const double* a, const double* b, int64_t count, double* result);

// Writes kPhiloxBatch blocks of four words. `first_block` is a multiple of that.
inline constexpr int64_t kPhiloxBatch = 64;
void PhiloxBatch(uint64_t key, uint64_t first_block, uint32_t* words);

}  // namespace gpuyard::server
