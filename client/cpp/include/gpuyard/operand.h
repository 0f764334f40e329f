// What the ops of ops.h take.
#pragma once

#include <concepts>
#include <cstdint>
#include <initializer_list>
#include <source_location>
#include <utility>
#include <variant>
#include <vector>

#include "gpuyard/graph.h"

namespace gpuyard {

// NOLINTBEGIN(google-explicit-constructor)

// A node, or a number, which takes the dtype of the nodes beside it. It notes the caller's line,
// which an operator cannot do for itself.
struct Operand {
  Operand(Node node, std::source_location where = std::source_location::current())
      : value(std::move(node)), where(where) {}
  Operand(double number, std::source_location where = std::source_location::current())
      : value(number), where(where) {}
  template <std::integral Integer>
  Operand(Integer number, std::source_location where = std::source_location::current())
      : value(static_cast<int64_t>(number)), where(where) {}

  std::variant<Node, double, int64_t> value;
  std::source_location where;
};

// A list such as {x, y, 0}, or a vector of nodes.
struct Operands {
  Operands(std::initializer_list<Operand> list) : list(list) {}
  Operands(const std::vector<Node>& nodes) : list(nodes.begin(), nodes.end()) {}

  std::vector<Operand> list;
};

// Integers that decide a shape: a list such as {2, -1}, or a vector that can be worked out before
// the job is planned, from constants, ShapeOf and small inputs. Where the list is optional, {}
// leaves it out, and Shape{} is an empty one.
struct IntegerList {
  IntegerList() = default;
  IntegerList(std::initializer_list<int64_t> list) : value(std::vector<int64_t>(list)) {}
  IntegerList(std::vector<int64_t> list) : value(std::move(list)) {}
  IntegerList(Node node) : value(std::move(node)) {}

  std::variant<std::monostate, std::vector<int64_t>, Node> value;
};

// The same for numbers, such as the scales of Resize.
struct NumberList {
  NumberList() = default;
  NumberList(std::initializer_list<double> list) : value(std::vector<double>(list)) {}
  NumberList(std::vector<double> list) : value(std::move(list)) {}
  NumberList(Node node) : value(std::move(node)) {}

  std::variant<std::vector<double>, Node> value;
};

// NOLINTEND(google-explicit-constructor)

}  // namespace gpuyard
