// Einsum's equations, shared by the server and the C++ client.
#pragma once

#include <span>
#include <string_view>
#include <vector>

#include "common/shape_rules.h"

namespace gpuyard {

// Labels are numbered from 0. Each axis under an ellipsis gets one of its own.
struct Equation {
  std::vector<Integers> operands;  // The label of each axis.
  Integers result;
  Integers sizes;  // By label. An operand's axis has this size, or 1 if it is broadcast.

  Shape ResultShape() const;
};

// The operands may have unknown sizes.
absl::StatusOr<Equation> ParseEinsum(std::string_view equation, std::span<const Shape> operands);

}  // namespace gpuyard
