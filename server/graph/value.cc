#include "server/graph/value.h"

#include <array>
#include <cmath>
#include <limits>

namespace gpuyard::server {
namespace {

Value Elementwise(ElementOp op, DType dtype, std::span<const Value> operands) {
  Expressions& store = operands[0].store();
  Shape shape = operands[0].shape();
  for (const Value operand : operands.subspan(1)) {
    if (operand.shape() == shape) continue;
    absl::StatusOr<Shape> both = BroadcastShapes(shape, operand.shape());
    store.Fail(both.status());
    shape = both.ok() ? *std::move(both) : Shape(std::max(std::ssize(shape), operand.rank()));
  }
  return Make(store, Expression::Element{op}, {dtype, std::move(shape)}, operands);
}

int64_t GreatestInteger(DType dtype) {
  if (dtype == DType::kBool) return 1;
  if (IsUnsigned(dtype)) return Convert({-1}, DType::kInt64, dtype).integer;
  return std::numeric_limits<int64_t>::max() >> (64 - 8 * DTypeSize(dtype));
}

// What reducing no elements gives.
Value EmptyReduction(Reduction::Op op, Value like) {
  if (op != Reduction::Op::kMin && op != Reduction::Op::kMax) {
    return Literal(like, op == Reduction::Op::kMean ? NAN : op == Reduction::Op::kProduct ? 1 : 0);
  }
  const DType dtype = like.dtype();
  if (IsFloating(dtype)) return Literal(like, op == Reduction::Op::kMin ? INFINITY : -INFINITY);
  const int64_t greatest = GreatestInteger(dtype);
  const int64_t least = dtype == DType::kBool || IsUnsigned(dtype) ? 0 : -greatest - 1;
  return Literal(like.store(), dtype, {op == Reduction::Op::kMin ? greatest : least});
}

}  // namespace

Value Make(Expressions& store, Expression::Form form, TensorType type,
           std::span<const Value> inputs) {
  Expression expression{std::move(form), std::move(type)};
  for (const Value input : inputs) expression.inputs.push_back(input.id());
  return {store, store.Add(std::move(expression))};
}

Value Literal(Expressions& store, DType dtype, Number number) {
  return Make(store, Expression::Literal{number}, {dtype});
}

Value Literal(Value like, double number) {
  return Literal(like.store(), like.dtype(),
                 Convert({.real = number}, DType::kFloat64, like.dtype()));
}

Value Positions(Expressions& store, int64_t count) {
  return Make(store, Expression::Positions{}, {DType::kInt64, {count}});
}

Value Apply(ElementOp op, Value x) { return Elementwise(op, x.dtype(), {&x, 1}); }

Value Apply(ElementOp op, Value a, Value b) {
  const bool compares =
      op == ElementOp::kEqual || op == ElementOp::kLess || op == ElementOp::kLessEqual;
  return Elementwise(op, compares ? DType::kBool : a.dtype(), std::array{a, b});
}

Value Where(Value condition, Value a, Value b) {
  return Elementwise(ElementOp::kWhere, a.dtype(), std::array{condition, a, b});
}

Value Cast(Value x, DType dtype) {
  return x.dtype() == dtype ? x : Elementwise(ElementOp::kCast, dtype, {&x, 1});
}

Value Widen(Value x) { return IsHalf(x.dtype()) ? Cast(x, DType::kFloat32) : x; }

Value View(Value x, Shape shape, IndexMap map) {
  return Make(x.store(), Expression::View{std::move(map)}, {x.dtype(), std::move(shape)}, {&x, 1});
}

// One that only adds or drops sizes of 1 is a view, through which kernels can fuse.
Value Reshape(Value x, Shape shape) {
  if (shape == x.shape()) return x;
  IndexMap map;
  int64_t next = 0;
  for (const int64_t size : x.shape()) {
    while (size != 1 && next < std::ssize(shape) && shape[next] == 1) ++next;
    if (size != 1 && (next == std::ssize(shape) || shape[next] != size)) {
      return Make(x.store(), Expression::Reshape{}, {x.dtype(), std::move(shape)}, {&x, 1});
    }
    map.push_back(size == 1 ? AxisMap() : Along(next++, size));
  }
  return View(x, std::move(shape), std::move(map));
}

Value Broadcast(Value x, Shape shape) {
  if (shape == x.shape()) return x;
  IndexMap map = BroadcastMap(x.shape(), shape.size());
  return View(x, std::move(shape), std::move(map));
}

Value Transpose(Value x, const Integers& order) {
  Shape shape;
  IndexMap map(order.size());
  for (const int64_t axis : order) {
    map[axis] = Along(std::ssize(shape), x.shape()[axis]);
    shape.push_back(x.shape()[axis]);
  }
  return View(x, std::move(shape), std::move(map));
}

Value Slice(Value x, std::span<const AxisRange> ranges) {
  Shape shape;
  IndexMap map;
  for (const AxisRange& range : ranges) {
    map.push_back(Along(std::ssize(shape), range.count, range.step, range.start));
    shape.push_back(range.count);
  }
  return View(x, std::move(shape), std::move(map));
}

Value Slice(Value x, int64_t axis, AxisRange range) {
  std::vector<AxisRange> ranges;
  for (const int64_t size : x.shape()) ranges.push_back({.count = size});
  ranges[axis] = range;
  return Slice(x, ranges);
}

Value Reduce(Reduction::Op op, Value x, const Integers& axes, bool last_index) {
  Expression::Reduce form{.op = op, .last_index = last_index};
  TensorType type = x.expression().type;
  int64_t length = 1;
  for (const int64_t axis : axes) {
    form.axes |= 1U << axis;
    length *= std::exchange(type.shape[axis], 1);
  }
  const bool gives_index = GivesIndex(op);
  if (length == 1 && !gives_index) return x;
  if (gives_index) type.dtype = DType::kInt64;
  if (length == 0) return Broadcast(Cast(EmptyReduction(op, x), type.dtype), type.shape);
  return Make(x.store(), form, std::move(type), {&x, 1});
}

}  // namespace gpuyard::server
