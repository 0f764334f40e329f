// Writes expressions as formulas, such as `1 / (1 + Exp(-x))`. Operands must already suit each
// other in dtype; shapes that do not broadcast show in Expressions::status().
#pragma once

#include <span>

#include "server/graph/expression.h"

namespace gpuyard::server {

// A handle on an expression.
class Value {
 public:
  Value() = default;
  Value(Expressions& store, int32_t id) : store_(&store), id_(id) {}

  bool present() const { return id_ != kNone; }
  int32_t id() const { return id_; }
  Expressions& store() const { return *store_; }
  const Expression& expression() const { return (*store_)[id_]; }
  Value input(size_t index) const { return {*store_, expression().inputs[index]}; }

  DType dtype() const { return expression().type.dtype; }
  const Shape& shape() const { return expression().type.shape; }
  int64_t rank() const { return std::ssize(shape()); }
  int64_t count() const { return ElementCount(shape()); }

 private:
  Expressions* store_ = nullptr;
  int32_t id_ = kNone;
};

Value Make(Expressions& store, Expression::Form form, TensorType type,
           std::span<const Value> inputs = {});
Value Literal(Expressions& store, DType dtype, Number number);
// A scalar of `like`'s dtype.
Value Literal(Value like, double number);
Value Positions(Expressions& store, int64_t count);

Value Apply(ElementOp op, Value x);
Value Apply(ElementOp op, Value a, Value b);
Value Where(Value condition, Value a, Value b);
Value Cast(Value x, DType dtype);
// Half types become float32, for formulas that should round only once.
Value Widen(Value x);

#define GPUYARD_BINARY(function, op)                                              \
  inline Value function(Value a, Value b) { return Apply(ElementOp::op, a, b); }  \
  inline Value function(Value a, double b) { return function(a, Literal(a, b)); } \
  inline Value function(double a, Value b) { return function(Literal(b, a), b); }
GPUYARD_BINARY(operator+, kAdd)
GPUYARD_BINARY(operator-, kSub)
GPUYARD_BINARY(operator*, kMul)
GPUYARD_BINARY(operator/, kDiv)
GPUYARD_BINARY(operator<, kLess)
GPUYARD_BINARY(Equal, kEqual)
GPUYARD_BINARY(Min, kMin)
GPUYARD_BINARY(Max, kMax)
#undef GPUYARD_BINARY

inline Value operator-(Value x) { return Apply(ElementOp::kNeg, x); }
inline Value Not(Value x) { return Equal(x, 0); }
inline Value Exp(Value x) { return Apply(ElementOp::kExp, x); }
inline Value Sqrt(Value x) { return Apply(ElementOp::kSqrt, x); }

Value View(Value x, Shape shape, IndexMap map);
Value Reshape(Value x, Shape shape);
Value Broadcast(Value x, Shape shape);
// `order` has x's axis for each of the result's.
Value Transpose(Value x, const Integers& order);
// Takes a range for each axis.
Value Slice(Value x, std::span<const AxisRange> ranges);
Value Slice(Value x, int64_t axis, AxisRange range);

// `axes` are not negative, and stay in the result with a size of 1.
Value Reduce(Reduction::Op op, Value x, const Integers& axes, bool last_index = false);

}  // namespace gpuyard::server
