// Makes a model give in ONNX Runtime what ONNX's specification says, and so what it gives op by op.
#pragma once

#include "proto/onnx_file.h"

namespace gpuyard::server {

// A node that fails on purpose has this in its name, followed by the cause.
inline constexpr std::string_view kRefusalMark = " fails on purpose: ";

struct Conformed {
  bool changed = false;
  // ONNX Runtime would merge a Pad into the pool after it, although a pool passes over its own
  // padding. That optimizer must then be turned off.
  bool pads_before_pool = false;
};

// Covers subgraphs and functions too. Fails for a node that cannot be put right.
absl::StatusOr<Conformed> ConformToSpecification(onnx_file::Model& model, bool on_card);

}  // namespace gpuyard::server
