// How the rows of a batch pass through one op. The analysis works out shapes by the rules in
// models/work/, for a batch of kRows rows. Since kRows is a large prime, a size follows from the
// number of rows just when it is a multiple of kRows.
#pragma once

#include <cmath>

#include "server/models/work/step.h"
#include "server/serving/rows/analysis.h"

namespace gpuyard::server::rows {

inline constexpr double kRows = 1'000'003;

inline bool CountsRows(double number) {
  return number != 0 && std::abs(number) < 1e15 && std::fmod(number, kRows) == 0;
}

// Why the rows may not be independent. An empty reason means that they are.
struct Flaw {
  RowProof proof = RowProof::kIndependent;
  std::string reason;

  bool empty() const { return proof == RowProof::kIndependent; }
};

struct Flow {
  struct Bounds {
    double least = 0;
    double most = 0;
  };

  work::Value value;
  // The axis that holds the rows, or kNone if the tensor is the same for all of them.
  int32_t axis = kNone;
  // A reshape may have merged other axes into that one. Each row then has this many entries in
  // turn. It is 0 if all entries along the axis are equal, so that any number would be right.
  double run = 1;

  // Exporters pick from each row by an index that counts the rows. Each element of such a tensor is
  // its row's number times `row_step`, plus something within `bounds`.
  double row_step = 0;
  std::optional<Bounds> bounds;
  bool only_first_column = false;  // The rest of the last axis holds other coordinates.

  Flaw flaw;
  bool shape_doubted = false;  // The flaw may also affect its shape.
  bool lost = false;           // Nothing is known of it but its flaw.

  int32_t rank() const { return static_cast<int32_t>(value.shape.size()); }
  bool has_rows() const { return axis != kNone; }
  // Whether it is a shape, or a part of one, with a size that follows from the number of rows.
  bool counts_rows() const {
    return value.elements.has_value() && std::ranges::any_of(*value.elements, CountsRows);
  }
};

// One node, after its shapes have been worked out. A rule checks that the op keeps rows apart, and
// corrects the outputs' `run` where the op changes it.
struct RowStep {
  work::Step& step;
  std::span<const Flow* const> inputs;  // Null for one that is skipped.
  std::span<Flow> outputs;              // There is at least one.

  const std::string& op() const { return step.op(); }
  // A skipped input reads as a scalar without rows.
  const Flow& In(size_t index) const;
  Flaw Mixes(std::string_view how) const;
  Flaw Unproven(std::string_view why) const;
};

using RowRule = Flaw (*)(RowStep&);

// Null for an op that the analysis does not know.
RowRule FindRowRule(std::string_view op);
bool KeepsElements(std::string_view op);

// For a node with an input that `counts_rows`.
Flaw CheckRowCounts(const RowStep& node);
// Gives the outputs their `row_step` and `bounds`, and refuses any use of rows' numbers but picking
// from the same row.
Flaw FollowRowNumbers(RowStep& node);

}  // namespace gpuyard::server::rows
