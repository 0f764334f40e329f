// The ops of docs/ops.md. Most are declared in generated_ops.h.
//
//   Node hidden = Relu(MatMul(x, weights) + bias);
//   Node loss = ReduceMean(Pow(hidden - target, 2));
//
// `name` is what placement logs and errors call the node; by default that is the name of the output
// that it holds, or one made from the op's. Pass {} to skip an optional operand.
#pragma once

#include <optional>
#include <source_location>
#include <string>
#include <vector>

#include "gpuyard/generated_ops.h"

namespace gpuyard {

// Fed by name in each job. Without a shape it takes any; a size may be kUnknownSize.
Node Input(std::string name, DType dtype, std::optional<Shape> shape = {},
           std::source_location where = std::source_location::current());
// Copies `value`.
Node Constant(const Tensor& value, std::string name = "",
              std::source_location where = std::source_location::current());
// `value` is a number.
Node ConstantOfShape(const IntegerList& shape, const Operand& value, DType dtype = DType::kFloat32,
                     std::string name = "");
// Without a dtype or a node, integers give int64 and other numbers float32.
Node Range(const Operand& start, const Operand& limit, const Operand& delta = 1,
           std::optional<DType> dtype = {}, std::string name = "");
// TensorFlow's name for Sum.
Node AddN(const Operands& operands, std::string name = "",
          std::source_location where = std::source_location::current());
// Of one or two operands, with an equation such as "bij,bjk->bik".
Node Einsum(const std::string& equation, const Operands& operands, std::string name = "",
            std::source_location where = std::source_location::current());

// Give either the parts' sizes or their number, with which the last may be smaller.
struct SplitOptions {
  int64_t axis = 0;
  IntegerList split = {};
  std::optional<int64_t> num_outputs = {};
};

// After a mistake, it still gives as many nodes as were asked for, and at least one.
std::vector<Node> Split(const Operand& x, const SplitOptions& options, std::string name = "");

inline Node operator+(const Operand& a, const Operand& b) { return Add(a, b); }
inline Node operator-(const Operand& a, const Operand& b) { return Sub(a, b); }
inline Node operator*(const Operand& a, const Operand& b) { return Mul(a, b); }
inline Node operator/(const Operand& a, const Operand& b) { return Div(a, b); }
inline Node operator-(const Operand& x) { return Neg(x); }

}  // namespace gpuyard
