// The ops that only a model's nodes have, such as older forms of ordinary ops, control flow and
// sequences. They are rows and formulas like any other, but clients have no functions for them.
#pragma once

#include "server/graph/ops.h"

namespace gpuyard::server {

// The opsets whose ops have been compared with ours. A later one may change an op's meaning.
inline constexpr int64_t kOldestOpset = 7;
inline constexpr int64_t kNewestOpset = 26;

// For an input that may be a sequence of tensors. No other input may.
inline constexpr DTypeSet kTensorsOrSequences{"tensors or sequences", kAnyDType.bits};

struct ModelOp {
  OpDefinition op;
  int64_t last_opset = kNewestOpset;
};

// What an op of ONNX's means in this opset, which for most is the ordinary op. Null if we lack it.
const OpDefinition* FindModelOp(std::string_view name, int64_t opset);

std::vector<ModelOp> OlderOps();
std::vector<ModelOp> ControlOps();
std::vector<ModelOp> SequenceOps();
std::vector<ModelOp> QuantizedProductOps();
std::vector<ModelOp> PatchOps();

}  // namespace gpuyard::server
