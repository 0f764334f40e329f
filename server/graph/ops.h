// The op table. An op's name, attributes, shape rule, kernel and cost stand together in one of the
// *_ops.cc files; docs/architecture.md shows how to add one.
#pragma once

#include <absl/status/statusor.h>

#include <functional>
#include <optional>
#include <span>
#include <string_view>

#include "server/graph/attributes.h"
#include "server/protocol/kernel.h"

namespace gpuyard::server {

// An op applied to inputs of known types.
struct Operation {
  TensorType type;
  // Empty if the result is the input's bytes under another shape.
  std::optional<Kernel> kernel;
  double flops = 0;
  // The bytes that it reads, where that is less than all its inputs.
  std::optional<int64_t> read_bytes;
};

using Operands = std::span<const TensorType* const>;

// An op with its attributes read, waiting for a job's shapes.
using Specializer = std::function<absl::StatusOr<Operation>(Operands)>;

struct OpDefinition {
  // For ops whose inputs may be taken a few at a time, from the left.
  static constexpr int kAnyNumber = -1;

  std::string_view name;
  int inputs = 0;
  absl::StatusOr<Specializer> (*read)(AttributeReader&) = nullptr;
};

// Input and Constant are not here, since they compute nothing.
std::span<const OpDefinition> MathOps();
std::span<const OpDefinition> ShapeOps();

}  // namespace gpuyard::server
