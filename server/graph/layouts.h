// Writes expressions again with their axes in another order, so that convolutions run
// channels-last and the ops between them need no transposing copy.
#pragma once

#include "server/graph/value.h"

namespace gpuyard::server {

class Layouts {
 public:
  // It rewrites the expressions that the store has now. With `has_windows`, a transpose that gives
  // what a convolution or a pool may want is kept as a layout.
  Layouts(Expressions& store, bool has_windows)
      : store_(store), has_windows_(has_windows), laid_(store.size()) {}

  // Adds what stands for the expression, whose inputs have been rewritten.
  void Rewrite(int32_t id);
  // The same for the last of the ops that `conv`, with these filters and this bias, does too.
  void RewriteAsConv(int32_t id, int32_t conv, Value filters, Value bias);
  // Or has `stored` stand for it. `order` has the expression's axis for each of `stored`'s.
  void Set(int32_t id, Value stored, Integers order);

  // What stands for it, in the order that it was given. Not present if it has not been rewritten.
  Value Stored(int32_t id) const { return laid_[id].value; }
  // The same in its own order.
  Value Plain(int32_t id) const { return In(id, {}); }

 private:
  struct Laid {
    Value value;
    Integers order;  // Empty for the expression's own.
  };

  const Shape& ShapeOf(int32_t id) const { return store_[id].type.shape; }
  // Whether its order moves any element.
  bool IsReordered(int32_t id) const;
  // `order` may have more axes than the expression, which is then broadcast.
  Value In(int32_t id, const Integers& order) const;
  // Where the expression's elements are in what is stored.
  StridedView InStored(int32_t id) const;
  void Emit(int32_t id, Expression::Form form, Integers order, std::span<const Value> inputs);

  // Each of these returns false if the expression must have its own order.
  bool RewriteElement(int32_t id);
  bool RewriteView(int32_t id, const Expression::View& view);
  bool RewriteReshape(int32_t id);
  bool RewriteReduce(int32_t id, Expression::Reduce reduce);
  bool RewritePool(int32_t id, PoolKernel pool);
  bool RewriteConcat(int32_t id, ConcatKernel concat);
  bool RewriteGather(int32_t id, GatherKernel gather);
  bool RewriteInOtherOrder(int32_t id);

  Expressions& store_;
  const bool has_windows_;
  bool has_convs_ = false;  // So far.
  std::vector<Laid> laid_;
};

// The axes from the greatest stride to the least. One with the stride 0 follows the axis before it.
Integers OrderOfStrides(Strides strides);

}  // namespace gpuyard::server
