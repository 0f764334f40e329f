#include "server/graph/epilogues.h"

namespace gpuyard::server {
namespace {

class EpilogueFinder {
 public:
  EpilogueFinder(const Expressions& expressions, std::span<const int32_t> reads, int32_t root)
      : expressions_(expressions),
        reads_(reads),
        root_(root),
        pin_class_(expressions[root].pin_class) {}

  std::optional<FoldedEpilogue> Find() const {
    FoldedEpilogue found;
    int32_t id = root_;
    if (!TakeViews(id, found)) return std::nullopt;
    if (IsOp(id, ElementOp::kMax)) {
      const auto& inputs = expressions_[id].inputs;
      if (!IsZero(inputs[0]) && !IsZero(inputs[1])) return std::nullopt;
      found.relu = true;
      id = inputs[IsZero(inputs[1]) ? 0 : 1];
    } else if (IsOp(id, ElementOp::kAdd)) {
      found.covered.pop_back();
    } else {
      return std::nullopt;
    }
    return From(id, std::move(found));
  }

 private:
  const Shape& ShapeOf(int32_t id) const { return expressions_[id].type.shape; }
  int64_t CountOf(int32_t id) const { return ElementCount(ShapeOf(id)); }

  bool IsOp(int32_t id, ElementOp op) const {
    const auto* element = expressions_[id].As<Expression::Element>();
    return element != nullptr && element->op == op;
  }

  bool IsZero(int32_t id) const {
    const std::optional<Number> scalar = expressions_[id].Scalar();
    return scalar.has_value() && scalar->real == 0 && expressions_[id].pin_class == pin_class_;
  }

  // Covers `id` and the views that keep its order, and moves `id` to what they show.
  bool TakeViews(int32_t& id, FoldedEpilogue& found) const {
    for (;; id = expressions_[id].inputs[0]) {
      if ((id != root_ && reads_[id] != 1) || expressions_[id].pin_class != pin_class_)
        return false;
      found.covered.push_back(id);
      if (!KeepsOrder(expressions_, id)) return true;
    }
  }

  std::optional<FoldedEpilogue> From(int32_t id, FoldedEpilogue found) const {
    if (!TakeViews(id, found)) return std::nullopt;
    const Expression& it = expressions_[id];
    const auto* conv = it.As<ConvKernel>();
    if (it.As<Expression::Product>() != nullptr || (conv != nullptr && conv->channels_last)) {
      const bool takes_bias = found.bias == kNone ||
                              (it.inputs.size() == 2 && CountOf(found.bias) == ShapeOf(id).back());
      if (!takes_bias) return std::nullopt;
      found.producer = id;
      return found;
    }
    if (!IsOp(id, ElementOp::kAdd) || found.bias != kNone) return std::nullopt;
    // Of two producers, the later one adds the earlier one's result.
    const size_t later = it.inputs[1] > it.inputs[0] ? 1 : 0;
    for (const size_t side : {later, 1 - later}) {
      FoldedEpilogue longer = found;
      if (CountOf(it.inputs[side]) != CountOf(id) || !TakeAddend(id, 1 - side, longer)) continue;
      if (auto whole = From(it.inputs[side], std::move(longer))) return whole;
    }
    return std::nullopt;
  }

  bool TakeAddend(int32_t sum, size_t side, FoldedEpilogue& found) const {
    const int32_t named = expressions_[sum].inputs[side];
    const int32_t addend = SameBytesAs(expressions_, named, pin_class_);
    const Expression& it = expressions_[addend];
    // These would need a kernel of their own, though they fuse with the sum for nothing.
    const bool fuses =
        it.As<Expression::View>() != nullptr || it.Scalar().has_value() ||
        (it.As<Expression::Element>() != nullptr && reads_[addend] == 1 && reads_[named] == 1);
    if (fuses && it.pin_class == pin_class_) return false;
    if (CountOf(named) == CountOf(sum) && found.residual == kNone) {
      found.residual = named;
    } else if (!ShapeOf(named).empty() && CountOf(named) == ShapeOf(named).back()) {
      found.bias = named;
    } else {
      return false;
    }
    return true;
  }

  const Expressions& expressions_;
  const std::span<const int32_t> reads_;
  const int32_t root_;
  const int32_t pin_class_;
};

}  // namespace

std::optional<FoldedEpilogue> FindEpilogue(const Expressions& expressions,
                                           std::span<const int32_t> reads, int32_t root) {
  if (!IsFloating(expressions[root].type.dtype)) return std::nullopt;
  return EpilogueFinder(expressions, reads, root).Find();
}

}  // namespace gpuyard::server
