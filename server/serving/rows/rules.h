// What the rules for single ops share.
#pragma once

#include "server/serving/rows/flow.h"

namespace gpuyard::server::rows {

inline constexpr std::string_view kAlongRows = "works along the axis of the rows";

// A negative axis counts from the end.
bool IsRowAxis(const Flow& flow, double axis);
// For an op whose inputs from `first` on are weights or settings.
Flaw RestHaveNoRows(const RowStep& node, size_t first = 1);
// For an op that works along one axis of its first input.
Flaw AlongAxis(const RowStep& node, double axis);
// Checks an input that is broadcast against the first output, with their last axes together.
Flaw LinesUp(const RowStep& node, const Flow& input);
Flaw Elementwise(RowStep& node);

using RowRuleTable = absl::flat_hash_map<std::string_view, RowRule>;

// `ops` are separated by spaces.
void AddRowRule(RowRuleTable& table, std::string_view ops, RowRule rule);
void AddLayoutRowRules(RowRuleTable& table);

}  // namespace gpuyard::server::rows
