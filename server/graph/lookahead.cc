#include "server/graph/lookahead.h"

#include <algorithm>
#include <functional>

namespace gpuyard::server {
namespace {

// One core, or one block of a GPU's threads, takes a row. A few long rows would leave the rest
// idle, so they go to plain reductions, which divide a row.
constexpr int64_t kLongRow = 65536;
constexpr int64_t kManyRows = 128;

// 0 unless the reduction suits a RowKernel.
int64_t RowLengthOf(const Expression& reduce, const Shape& input) {
  using enum Reduction::Op;
  const Reduction::Op op = reduce.As<Expression::Reduce>()->op;
  const int64_t rows = ElementCount(reduce.type.shape);
  if (GivesIndex(op) || op == kProduct || !IsFloating(reduce.type.dtype) || rows == 0) return 0;
  const auto kept = std::ranges::mismatch(reduce.type.shape, input).in1;
  if (!std::all_of(kept, reduce.type.shape.end(), [](int64_t size) { return size == 1; })) return 0;
  const int64_t length = ElementCount(input) / rows;
  return length <= kLongRow || rows >= kManyRows ? length : 0;
}

// The shape that has the boundaries of both, if there is one. They have equally many elements.
std::optional<Shape> CommonDivision(const Shape& a, const Shape& b) {
  absl::InlinedVector<int64_t, 2 * kMaxRank> boundaries = {1};
  for (const Shape* shape : {&a, &b}) {
    int64_t before = 1;
    for (const int64_t size : *shape) boundaries.push_back(before *= size);
  }
  std::ranges::sort(boundaries);
  Shape both;
  for (size_t i = 1; i < boundaries.size(); ++i) {
    if (boundaries[i] % boundaries[i - 1] != 0) return std::nullopt;
    if (boundaries[i] > boundaries[i - 1]) both.push_back(boundaries[i] / boundaries[i - 1]);
  }
  if (both.size() > kMaxRank) return std::nullopt;
  return both;
}

}  // namespace

Lookahead::Lookahead(const Expressions& expressions, std::span<const int32_t> reads)
    : expressions_(expressions) {
  for (int32_t id = 0; id < expressions.size(); ++id) {
    if (reads[id] == 0) continue;
    const Expression& it = expressions[id];
    const bool reshapes = it.As<Expression::Reshape>() != nullptr;
    if (it.As<Expression::Reduce>() != nullptr) {
      const int64_t length = RowLengthOf(it, expressions[it.inputs[0]].type.shape);
      if (length > 0) rows_[id] = {length, true};
    } else if (reshapes || it.As<Expression::Element>() != nullptr ||
               it.As<Expression::View>() != nullptr) {
      if (!rows_.empty()) MarkRows(id, reads);
      if (reshapes || !loops_.empty()) DivideLoops(id);
    }
  }
}

RowMark Lookahead::RowsOf(int32_t id) const {
  const auto found = rows_.find(id);
  return found == rows_.end() ? RowMark() : found->second;
}

const Shape& Lookahead::LoopsOf(int32_t id) const {
  const auto found = loops_.find(id);
  return found == loops_.end() ? expressions_[id].type.shape : found->second;
}

void Lookahead::MarkRows(int32_t id, std::span<const int32_t> reads) {
  const Expression& it = expressions_[id];
  const Shape& shape = it.type.shape;
  const int64_t count = ElementCount(shape);
  for (size_t i = 0; i < it.inputs.size(); ++i) {
    const int32_t input = it.inputs[i];
    const RowMark mark = RowsOf(input);
    if (mark.length == 0 || expressions_[input].pin_class != it.pin_class) continue;
    const int64_t read = ElementCount(expressions_[input].type.shape);
    if (read == count) {
      // Whole rows that several read are likely to be stored, which ends their kernel.
      const bool in_order = it.As<Expression::View>() == nullptr || KeepsOrder(expressions_, id);
      if (mark.per_row || (reads[input] == 1 && in_order)) rows_.try_emplace(id, mark);
    } else if (mark.per_row && read * mark.length == count &&
               ReadsOncePerRow(InputOf(expressions_, {id, DenseView(shape)}, i, shape)->view, shape,
                               mark.length)) {
      rows_[id] = {mark.length, false};
    }
  }
}

void Lookahead::DivideLoops(int32_t id) {
  const Expression& it = expressions_[id];
  const int64_t count = ElementCount(it.type.shape);
  for (const int32_t input : it.inputs) {
    if (it.As<Expression::Reshape>() == nullptr && !loops_.contains(input)) continue;
    if (count <= 1 || ElementCount(expressions_[input].type.shape) != count) continue;
    if (it.As<Expression::View>() != nullptr && !KeepsOrder(expressions_, id)) continue;
    std::optional<Shape> both = CommonDivision(LoopsOf(id), LoopsOf(input));
    if (both.has_value() && *both != it.type.shape) loops_[id] = *std::move(both);
  }
}

std::optional<size_t> RowAxis(const Shape& shape, int64_t length) {
  size_t axis = shape.size();
  int64_t covered = 1;
  while (axis > 0 && covered < length) covered *= shape[--axis];
  if (covered != length || ElementCount(shape) == 0) return std::nullopt;
  return axis;
}

bool ReadsOncePerRow(const StridedView& view, const Shape& shape, int64_t length) {
  const std::optional<size_t> axis = RowAxis(shape, length);
  return axis.has_value() &&
         std::ranges::all_of(std::span(view.strides).subspan(*axis), std::logical_not());
}

bool ReadsWholeRows(const StridedView& view, const Shape& shape, int64_t length) {
  const std::optional<size_t> axis = RowAxis(shape, length);
  if (!axis.has_value() || view.offset % length != 0) return false;
  const StridedView dense = DenseView(shape);
  for (size_t i = 0; i < shape.size(); ++i) {
    if (i < *axis ? view.strides[i] % length != 0 : view.strides[i] != dense.strides[i]) {
      return false;
    }
  }
  return true;
}

}  // namespace gpuyard::server
