#include "server/graph/readings.h"

#include <algorithm>

namespace gpuyard::server {
namespace {

// Each reader walks a chain of views again, so a long chain is cut at a reshape, which is free.
constexpr int kMaxViewsBeforeReshape = 32;

}  // namespace

StridedView DenseView(const Shape& shape) {
  StridedView view{.strides = Strides(shape.size())};
  int64_t stride = 1;
  for (size_t i = shape.size(); i-- > 0; stride *= shape[i]) {
    if (shape[i] > 1) view.strides[i] = stride;
  }
  return view;
}

// A position in `middle` is a number with a digit for each axis. It works if no loop ever carries.
std::optional<StridedView> Compose(const StridedView& inner, const Shape& middle,
                                   const StridedView& outer, const Shape& shape) {
  if (ElementCount(shape) == 0) return StridedView{.strides = Strides(shape.size())};
  struct Digit {
    int64_t size;
    int64_t stride;
    int64_t first = 0;
    int64_t least = 0;
    int64_t most = 0;
  };
  absl::InlinedVector<Digit, kMaxRank> digits;
  for (size_t i = middle.size(); i-- > 0;) {
    if (middle[i] == 1) continue;
    if (!digits.empty() && inner.strides[i] == digits.back().stride * digits.back().size) {
      digits.back().size *= middle[i];
    } else {
      digits.push_back({middle[i], inner.strides[i]});
    }
  }
  StridedView result{inner.offset, Strides(shape.size())};
  int64_t rest = outer.offset;
  for (Digit& digit : digits) {
    digit.first = digit.least = digit.most = rest % digit.size;
    rest /= digit.size;
    result.offset += digit.first * digit.stride;
  }
  for (size_t i = 0; i < shape.size(); ++i) {
    if (shape[i] == 1 || outer.strides[i] == 0) continue;
    rest = outer.offset + outer.strides[i];
    for (Digit& digit : digits) {
      const int64_t step = rest % digit.size - digit.first;
      rest /= digit.size;
      const int64_t room = step < 0 ? digit.least : digit.size - 1 - digit.most;
      if (std::abs(step) > room / (shape[i] - 1)) return std::nullopt;
      (step < 0 ? digit.least : digit.most) += step * (shape[i] - 1);
      result.strides[i] += step * digit.stride;
    }
  }
  return result;
}

std::optional<Reading> InputOf(const Expressions& expressions, const Reading& reading, size_t index,
                               const Shape& shape) {
  const Expression& it = expressions[reading.id];
  const int32_t input = it.inputs[index];
  const Shape& own = it.type.shape;
  const Shape& read = expressions[input].type.shape;
  const auto* view = it.As<Expression::View>();
  if (view == nullptr && ElementCount(read) == ElementCount(own)) {
    return Reading{input, reading.view};
  }
  if (ElementCount(read) == 1) return Reading{input, {.strides = Strides(shape.size())}};
  const IndexMap map = view == nullptr ? BroadcastMap(read, own.size()) : view->map;
  std::optional<StridedView> both =
      Compose(Locate(map, read, own.size()), own, reading.view, shape);
  if (!both.has_value()) return std::nullopt;
  return Reading{input, *std::move(both)};
}

Reading LookThrough(const Expressions& expressions, Reading reading, const Shape& shape,
                    int32_t pin_class) {
  for (int steps = 0;; ++steps) {
    const Expression& it = expressions[reading.id];
    const bool shows = it.As<Expression::View>() != nullptr ||
                       (it.As<Expression::Reshape>() != nullptr && steps < kMaxViewsBeforeReshape);
    if (!shows || it.pin_class != pin_class) return reading;
    std::optional<Reading> behind = InputOf(expressions, reading, 0, shape);
    if (!behind.has_value()) return reading;
    reading = *std::move(behind);
  }
}

bool KeepsOrder(const Expressions& expressions, int32_t id) {
  const Expression& it = expressions[id];
  const auto* view = it.As<Expression::View>();
  if (view == nullptr) return it.As<Expression::Reshape>() != nullptr;
  const Shape& read = expressions[it.inputs[0]].type.shape;
  return ElementCount(read) == ElementCount(it.type.shape) &&
         Locate(view->map, read, it.type.shape.size()) == DenseView(it.type.shape);
}

int32_t SameBytesAs(const Expressions& expressions, int32_t id, int32_t pin_class) {
  for (int steps = 0; steps < kMaxViewsBeforeReshape; ++steps) {
    if (expressions[id].pin_class != pin_class || !KeepsOrder(expressions, id)) break;
    id = expressions[id].inputs[0];
  }
  return id;
}

std::vector<int32_t> CountReads(const Expressions& expressions, std::span<const int32_t> outputs) {
  std::vector<int32_t> reads(expressions.size());
  for (const int32_t output : outputs) ++reads[output];
  for (int32_t id = expressions.size(); id-- > 0;) {
    if (reads[id] == 0) continue;
    for (const int32_t input : expressions[id].inputs) ++reads[input];
  }
  return reads;
}

}  // namespace gpuyard::server
