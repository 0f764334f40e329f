#include "server/graph/layouts.h"

#include <algorithm>
#include <array>
#include <bit>
#include <limits>
#include <numeric>

#include "server/graph/readings.h"

namespace gpuyard::server {
namespace {

Integers ChannelsLast(size_t rank) {
  Integers order(rank);
  std::iota(order.begin(), order.end(), 0);
  std::rotate(order.begin() + 1, order.begin() + 2, order.end());
  return order;
}

int64_t AxisAt(const Integers& order, size_t place) {
  return order.empty() ? static_cast<int64_t>(place) : order[place];
}

int64_t PlaceOf(const Integers& order, int64_t axis) {
  return order.empty() ? axis : std::ranges::find(order, axis) - order.begin();
}

Shape Permuted(const Shape& shape, const Integers& order) {
  Shape permuted(shape.size());
  for (size_t i = 0; i < shape.size(); ++i) permuted[i] = shape[AxisAt(order, i)];
  return permuted;
}

// The place of an axis of size 1 makes no difference.
Integers WithoutOnes(Integers order, const Shape& shape) {
  std::erase_if(order, [&](int64_t axis) { return shape[axis] == 1; });
  return order;
}

int64_t CountBefore(const Shape& shape, int64_t axis) {
  return ElementCount({shape.begin(), shape.begin() + axis});
}

bool DiffersOnlyAt(Shape a, const Shape& b, int64_t axis) {
  if (a.size() != b.size()) return false;
  a[axis] = b[axis];
  return a == b;
}

}  // namespace

Integers OrderOfStrides(Strides strides) {
  int64_t before = std::numeric_limits<int64_t>::max();
  for (int64_t& stride : strides) before = stride = stride == 0 ? before : std::abs(stride);
  Integers order(strides.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::sort(order, {}, [&](int64_t axis) { return std::pair(-strides[axis], axis); });
  return order;
}

void Layouts::Set(int32_t id, Value stored, Integers order) {
  if (std::ranges::is_sorted(order)) order.clear();
  laid_[id] = {stored, std::move(order)};
}

bool Layouts::IsReordered(int32_t id) const {
  return !laid_[id].order.empty() &&
         !std::ranges::is_sorted(WithoutOnes(laid_[id].order, ShapeOf(id)));
}

Value Layouts::In(int32_t id, const Integers& order) const {
  const auto& [value, own] = laid_[id];
  if (order == own) return value;
  Shape shape = ShapeOf(id);
  const int64_t missing = std::max<int64_t>(std::ssize(order) - std::ssize(shape), 0);
  IndexMap map;
  for (size_t i = 0; i < shape.size(); ++i) {
    map.push_back(Along(PlaceOf(order, AxisAt(own, i) + missing), value.shape()[i]));
  }
  shape.insert(shape.begin(), missing, 1);
  return View(value, Permuted(shape, order), std::move(map));
}

StridedView Layouts::InStored(int32_t id) const {
  const auto& [value, order] = laid_[id];
  const StridedView dense = DenseView(value.shape());
  StridedView view = dense;
  for (size_t i = 0; i < order.size(); ++i) view.strides[order[i]] = dense.strides[i];
  return view;
}

void Layouts::Emit(int32_t id, Expression::Form form, Integers order,
                   std::span<const Value> inputs) {
  const TensorType& type = store_[id].type;
  const Value stored =
      Make(store_, std::move(form), {type.dtype, Permuted(type.shape, order)}, inputs);
  Set(id, stored, std::move(order));
}

void Layouts::Rewrite(int32_t id) {
  const Expression& it = store_[id];
  if (it.As<Expression::Source>() != nullptr) return Set(id, {store_, id}, {});
  if (ElementCount(it.type.shape) > 0 && RewriteInOtherOrder(id)) return;
  absl::InlinedVector<Value, 4> inputs;
  for (const int32_t input : it.inputs) inputs.push_back(Plain(input));
  Emit(id, it.form, {}, inputs);
}

bool Layouts::RewriteInOtherOrder(int32_t id) {
  const Expression& it = store_[id];
  if (const auto* conv = it.As<ConvKernel>()) {
    RewriteAsConv(id, id, Plain(it.inputs[1]), conv->has_bias ? Plain(it.inputs[2]) : Value());
    return true;
  }
  if (const auto* view = it.As<Expression::View>()) return RewriteView(id, *view);
  // Among convolutions, a pool of many channels is faster with them last, even if that takes a
  // copy.
  constexpr int64_t kManyChannels = 8;
  if (const auto* pool = it.As<PoolKernel>(); pool != nullptr && has_convs_ &&
                                              it.type.shape.size() > 2 &&
                                              it.type.shape[1] >= kManyChannels) {
    return RewritePool(id, *pool);
  }
  if (std::ranges::none_of(it.inputs, [this](int32_t input) { return IsReordered(input); })) {
    return false;
  }
  if (it.As<Expression::Element>() != nullptr) return RewriteElement(id);
  if (it.As<Expression::Reshape>() != nullptr) return RewriteReshape(id);
  if (const auto* reduce = it.As<Expression::Reduce>()) return RewriteReduce(id, *reduce);
  if (const auto* pool = it.As<PoolKernel>()) return RewritePool(id, *pool);
  if (const auto* concat = it.As<ConcatKernel>()) return RewriteConcat(id, *concat);
  const auto* gather = it.As<GatherKernel>();
  return gather != nullptr && RewriteGather(id, *gather);
}

// It follows its largest input.
bool Layouts::RewriteElement(int32_t id) {
  const Expression& it = store_[id];
  const int32_t leader = std::ranges::max(it.inputs, {}, [this](int32_t input) {
    return std::pair(ElementCount(ShapeOf(input)), IsReordered(input));
  });
  const Integers& order = laid_[leader].order;
  if (order.size() != it.type.shape.size()) return false;
  absl::InlinedVector<Value, 4> inputs;
  for (const int32_t input : it.inputs) {
    inputs.push_back(ElementCount(ShapeOf(input)) == 1 ? Stored(input) : In(input, order));
  }
  Emit(id, it.form, order, inputs);
  return true;
}

// Its axes keep the order that they have in what is stored.
bool Layouts::RewriteView(int32_t id, const Expression::View& view) {
  const int32_t input = store_[id].inputs[0];
  const auto& [stored, own] = laid_[input];
  const Shape& shape = ShapeOf(id);
  if (own.empty() && (!has_windows_ || shape.size() < 3)) return false;
  IndexMap map;
  for (size_t i = 0; i < view.map.size(); ++i) map.push_back(view.map[AxisAt(own, i)]);
  Integers order = OrderOfStrides(Locate(map, stored.shape(), shape.size()).strides);
  if (own.empty() && WithoutOnes(order, shape) != WithoutOnes(ChannelsLast(shape.size()), shape)) {
    return false;
  }
  for (AxisMap& axis : map) {
    if (axis.along != kNone) axis.along = PlaceOf(order, axis.along);
  }
  Emit(id, Expression::View{std::move(map)}, std::move(order), {&stored, 1});
  return true;
}

bool Layouts::RewriteReshape(int32_t id) {
  const int32_t input = store_[id].inputs[0];
  const Shape& shape = ShapeOf(id);
  std::optional<StridedView> view =
      Compose(InStored(input), ShapeOf(input), DenseView(shape), shape);
  if (view.has_value()) {
    Emit(id, Expression::Reshape{}, OrderOfStrides(std::move(view->strides)), {{Stored(input)}});
    return true;
  }
  // A shuffle of pixels or of channels needs a copy anyway, and that can leave the channels last.
  const Shape& from = ShapeOf(input);
  if (shape.size() < 3 || from[0] != shape[0]) return false;
  for (int64_t end = 2; end < std::ssize(from); ++end) {
    if (CountBefore(from, end) != CountBefore(shape, 2)) continue;
    Integers order(from.size());
    std::iota(order.begin(), order.end(), 0);
    std::rotate(order.begin() + 1, order.begin() + end, order.end());
    Emit(id, Expression::Reshape{}, ChannelsLast(shape.size()), {{In(input, order)}});
    return true;
  }
  return false;
}

bool Layouts::RewriteReduce(int32_t id, Expression::Reduce reduce) {
  if (GivesIndex(reduce.op) && !std::has_single_bit(reduce.axes)) return false;
  const auto& [stored, order] = laid_[store_[id].inputs[0]];
  const uint32_t axes = std::exchange(reduce.axes, 0);
  for (size_t i = 0; i < order.size(); ++i) reduce.axes |= (axes >> order[i] & 1) << i;
  Emit(id, reduce, order, {&stored, 1});
  return true;
}

void Layouts::RewriteAsConv(int32_t id, int32_t conv, Value filters, Value bias) {
  const int32_t x = store_[conv].inputs[0];
  ConvKernel kernel = *store_[conv].As<ConvKernel>();
  kernel.has_bias = bias.present();
  kernel.channels_last = true;
  has_convs_ = true;
  const std::array inputs = {In(x, ChannelsLast(ShapeOf(x).size())),
                             Transpose(filters, ChannelsLast(filters.rank())), bias};
  Emit(id, kernel, ChannelsLast(ShapeOf(id).size()),
       std::span(inputs).first(bias.present() ? 3 : 2));
}

bool Layouts::RewritePool(int32_t id, PoolKernel pool) {
  const int32_t input = store_[id].inputs[0];
  const Shape& from = ShapeOf(input);
  const Shape& to = ShapeOf(id);
  if (pool.op == PoolKernel::Op::kMaxIndex || pool.channels != 1 || from.size() < 3 ||
      to.size() != from.size() || pool.planes != from[0] * from[1] || to[1] != from[1]) {
    return false;
  }
  pool.planes = from[0];
  pool.channels = from[1];
  const Integers order = ChannelsLast(from.size());
  Emit(id, pool, order, {{In(input, order)}});
  return true;
}

bool Layouts::RewriteConcat(int32_t id, ConcatKernel concat) {
  const Expression& it = store_[id];
  const Shape& shape = it.type.shape;
  const int64_t axis = std::ranges::mismatch(shape, ShapeOf(it.inputs[0])).in1 - shape.begin();
  if (axis == std::ssize(shape) || CountBefore(shape, axis) != concat.outer ||
      !std::ranges::all_of(it.inputs,
                           [&](int32_t x) { return DiffersOnlyAt(ShapeOf(x), shape, axis); })) {
    return false;
  }
  const Integers& order =
      laid_[*std::ranges::find_if(it.inputs, [this](int32_t x) { return IsReordered(x); })].order;
  concat = {.outer = CountBefore(Permuted(shape, order), PlaceOf(order, axis))};
  std::vector<Value> inputs;
  for (const int32_t input : it.inputs) {
    inputs.push_back(In(input, order));
    concat.row_bytes.push_back(ByteSize(store_[input].type) / concat.outer);
  }
  Emit(id, std::move(concat), order, inputs);
  return true;
}

bool Layouts::RewriteGather(int32_t id, GatherKernel gather) {
  const Expression& it = store_[id];
  const auto& [stored, order] = laid_[it.inputs[0]];
  const Shape& data = ShapeOf(it.inputs[0]);
  for (int64_t axis = 0; axis < std::ssize(order); ++axis) {
    if (CountBefore(data, axis) != gather.outer || data[axis] != gather.length ||
        !DiffersOnlyAt(data, it.type.shape, axis) || it.type.shape[axis] != gather.count) {
      continue;
    }
    gather.outer = CountBefore(stored.shape(), PlaceOf(order, axis));
    gather.row_bytes = ByteSize(it.type) / gather.outer / gather.count;
    Emit(id, gather, order, {{stored, Plain(it.inputs[1])}});
    return true;
  }
  return false;
}

}  // namespace gpuyard::server
