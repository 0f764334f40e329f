#include "common/einsum.h"

#include <absl/strings/ascii.h>
#include <absl/strings/str_cat.h>
#include <absl/strings/str_replace.h>
#include <absl/strings/str_split.h>

#include <algorithm>
#include <utility>

#include "common/status_macros.h"
#include "common/text.h"
#include "gpuyard/errors.h"

namespace gpuyard {
namespace {

// A letter's label is its code. The axes under an ellipsis take the labels that end just below it,
// so that they line up from the right, and sort before the letters.
constexpr int64_t kEllipsisEnd = 'A';
constexpr int64_t kLabelCount = 'z' + 1;
constexpr std::string_view kEllipsis = "...";

absl::Status Malformed(std::string_view cause) { return InvalidArgument("INVALID_GRAPH", cause); }

int64_t LetterCount(std::string_view term) {
  return std::ranges::count_if(term, absl::ascii_isalpha);
}

absl::StatusOr<Integers> LabelsOf(std::string_view term, int64_t ellipsis_axes) {
  Integers labels;
  for (bool had_ellipsis = false; !term.empty();) {
    if (term.starts_with(kEllipsis) && !std::exchange(had_ellipsis, true)) {
      for (int64_t i = ellipsis_axes; i > 0; --i) labels.push_back(kEllipsisEnd - i);
      term.remove_prefix(kEllipsis.size());
      continue;
    }
    if (!absl::ascii_isalpha(term[0])) return Malformed("a term is letters and at most one ...");
    labels.push_back(term[0]);
    term.remove_prefix(1);
  }
  return labels;
}

absl::Status AddOperand(std::string_view term, const Shape& shape, Equation& einsum) {
  const int64_t spare = std::clamp<int64_t>(std::ssize(shape) - LetterCount(term), 0, kMaxRank);
  ASSIGN_OR_RETURN(const Integers labels, LabelsOf(term, spare));
  if (labels.size() != shape.size()) {
    return InvalidArgument("SHAPE_MISMATCH",
                           absl::StrCat(Quote(term), " does not suit shape ", ShapeText(shape)));
  }
  for (size_t i = 0; i < labels.size(); ++i) {
    const int64_t first = shape[std::ranges::find(labels, labels[i]) - labels.begin()];
    const absl::StatusOr<Shape> size = BroadcastShapes({einsum.sizes[labels[i]]}, {shape[i]});
    if (!size.ok() || (first != shape[i] && std::min(first, shape[i]) != kUnknownSize)) {
      return InvalidArgument("SHAPE_MISMATCH",
                             absl::StrCat("axis ", i, " of ", ShapeText(shape),
                                          " differs in size from another with its label"));
    }
    einsum.sizes[labels[i]] = size->front();
  }
  einsum.operands.push_back(labels);
  return absl::OkStatus();
}

absl::StatusOr<Equation> Parse(std::string_view equation, std::span<const Shape> operands) {
  const std::string compact = absl::StrReplaceAll(equation, {{" ", ""}});
  const std::vector<std::string_view> sides = absl::StrSplit(compact, absl::MaxSplits("->", 1));
  const std::vector<std::string_view> terms = absl::StrSplit(sides[0], ',');
  if (terms.size() != operands.size()) {
    return Malformed(absl::StrCat("it has ", terms.size(), " terms for ", operands.size(),
                                  operands.size() == 1 ? " input" : " inputs"));
  }
  Equation einsum{.sizes = Integers(kLabelCount, 1)};
  Integers uses(kLabelCount);
  for (size_t i = 0; i < terms.size(); ++i) {
    RETURN_IF_ERROR(AddOperand(terms[i], operands[i], einsum));
    for (const int64_t label : einsum.operands[i]) ++uses[label];
  }
  if (sides.size() == 1) {
    for (int64_t label = 0; label < kLabelCount; ++label) {
      if (label < kEllipsisEnd ? uses[label] > 0 : uses[label] == 1) einsum.result.push_back(label);
    }
    return einsum;
  }
  const int64_t unused = std::count(uses.begin(), uses.begin() + kEllipsisEnd, 0);
  ASSIGN_OR_RETURN(einsum.result, LabelsOf(sides[1], kEllipsisEnd - unused));
  for (const int64_t label : einsum.result) {
    if (std::exchange(uses[label], 0) > 0) continue;
    return Malformed("each letter of the result must come once, and from an input");
  }
  return einsum;
}

}  // namespace

Shape Equation::ResultShape() const {
  Shape shape;
  for (const int64_t label : result) shape.push_back(sizes[label]);
  return shape;
}

absl::StatusOr<Equation> ParseEinsum(std::string_view equation, std::span<const Shape> operands) {
  absl::StatusOr<Equation> einsum = Parse(equation, operands);
  if (einsum.ok()) return einsum;
  return WithContext(einsum.status(), absl::StrCat("equation ", Quote(equation)));
}

}  // namespace gpuyard
