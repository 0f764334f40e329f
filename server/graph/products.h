// Builds matrix products, and folds their neighbours into them.
#pragma once

#include "server/graph/value.h"

namespace gpuyard::server {

// Of stacks of matrices whose shapes suit. `alpha` must be 1 for integers.
Value Product(Value a, Value b, double alpha = 1);

// Swaps the last two axes.
Value TransposeMatrices(Value x);

// Each of these gives one product that takes over the work of `product`, or nothing if it cannot.
// The caller checks that no other node reads `product`.
Value WithBias(Value product, Value bias);
Value TransposedProduct(Value product);

// The product of a and b, with the products that make them, in the order that takes the fewest
// operations. Nothing, if that is the order written.
Value ReorderChain(Value a, Value b);

}  // namespace gpuyard::server
