// What generated_ops.cc calls: the rules for shapes that rows of the op table name. They add
// unknown ranks and lists to the rules of common/, which the server uses too.
#pragma once

#include "client/cpp/op_call.h"

namespace gpuyard::internal {

// Sets the shapes of a node whose inputs, attributes and dtypes are in place.
using Rule = absl::Status(const OpCall& call, NodeState& node);

// `dtypes` says what decides each output's dtype, as server/graph/ops.h describes. An input is
// named by its place, as in "#1".
Node Apply(const OpCall& call, Rule* rule, std::initializer_list<std::string_view> dtypes);
// Casts the operand to `dtype` first, or to the dtype that NumPy would reduce it in.
Node ApplyReduction(OpCall call, std::optional<DType> dtype);

namespace rules {

Rule UnknownRule, SameRule, BroadcastRule, ClipRule, SizesRule, MatrixRule, ShapeRule;
Rule ReduceRule, PositionRule, LayerNormalizationRule, BatchNormalizationRule;
Rule MatMulRule, GemmRule, EinsumRule, ConvRule, PoolRule, GlobalPoolRule;
Rule ReshapeRule, FlattenRule, SqueezeRule, UnsqueezeRule, TransposeRule, ExpandRule, ConcatRule;
Rule SplitRule, SliceRule, GatherRule, PadRule;

}  // namespace rules
}  // namespace gpuyard::internal
