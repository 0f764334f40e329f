// How a kernel's loops find the elements of an expression, also through its views and reshapes.
#pragma once

#include <optional>

#include "server/graph/expression.h"

namespace gpuyard::server {

// Where each step of a kernel's loops finds its element, if the expression were stored dense. The
// stride of a loop with one step is 0.
struct Reading {
  int32_t id = kNone;
  StridedView view;
};

StridedView DenseView(const Shape& shape);

// If `outer` finds the elements of a dense tensor of shape `middle` from loops over `shape`, and
// `inner` finds those in another tensor, this finds them there. Nothing if no strides can do that.
std::optional<StridedView> Compose(const StridedView& inner, const Shape& middle,
                                   const StridedView& outer, const Shape& shape);

// How loops over `shape` read an input of a view, a reshape or an element op that they read.
std::optional<Reading> InputOf(const Expressions& expressions, const Reading& reading, size_t index,
                               const Shape& shape);

// Follows the views and reshapes of a pin class, as far as strides can, to what they show.
Reading LookThrough(const Expressions& expressions, Reading reading, const Shape& shape,
                    int32_t pin_class);

// Whether it is a view or a reshape that has all its input's elements in the same order.
bool KeepsOrder(const Expressions& expressions, int32_t id);
// Follows those of a pin class.
int32_t SameBytesAs(const Expressions& expressions, int32_t id, int32_t pin_class);

// How often each expression is an output, or an input of one that the outputs need.
std::vector<int32_t> CountReads(const Expressions& expressions, std::span<const int32_t> outputs);

}  // namespace gpuyard::server
