// The ops of docs/ops.md.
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

#include "gpuyard/op_options.h"

namespace gpuyard {

// Sources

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
Node EyeLike(const Operand& x, const EyeLikeOptions& options = {}, std::string name = "");
Node RandomUniform(const IntegerList& shape, const RandomUniformOptions& options = {},
                   std::string name = "",
                   std::source_location where = std::source_location::current());
Node RandomNormal(const IntegerList& shape, const RandomNormalOptions& options = {},
                  std::string name = "",
                  std::source_location where = std::source_location::current());

// Element by element, broadcasting as in NumPy

Node Add(const Operand& a, const Operand& b, std::string name = "");
Node Sub(const Operand& a, const Operand& b, std::string name = "");
Node Mul(const Operand& a, const Operand& b, std::string name = "");
Node Div(const Operand& a, const Operand& b, std::string name = "");
Node Mod(const Operand& a, const Operand& b, ModOptions options = {}, std::string name = "");
// The exponent's dtype may differ.
Node Pow(const Operand& base, const Operand& exponent, std::string name = "");
Node Neg(const Operand& x, std::string name = "");
Node Abs(const Operand& x, std::string name = "");
Node Sign(const Operand& x, std::string name = "");
Node Clip(const Operand& x, const std::optional<Operand>& min,
          const std::optional<Operand>& max = {}, std::string name = "");
// These combine a list, as in Max({x, 0}). ReduceMax and its like work along axes. AddN is
// TensorFlow's name for Sum.
Node Sum(const Operands& operands, std::string name = "",
         std::source_location where = std::source_location::current());
Node AddN(const Operands& operands, std::string name = "",
          std::source_location where = std::source_location::current());
Node Mean(const Operands& operands, std::string name = "",
          std::source_location where = std::source_location::current());
Node Min(const Operands& operands, std::string name = "",
         std::source_location where = std::source_location::current());
Node Max(const Operands& operands, std::string name = "",
         std::source_location where = std::source_location::current());

inline Node operator+(const Operand& a, const Operand& b) { return Add(a, b); }
inline Node operator-(const Operand& a, const Operand& b) { return Sub(a, b); }
inline Node operator*(const Operand& a, const Operand& b) { return Mul(a, b); }
inline Node operator/(const Operand& a, const Operand& b) { return Div(a, b); }
inline Node operator-(const Operand& x) { return Neg(x); }

Node Sqrt(const Operand& x, std::string name = "");
Node Reciprocal(const Operand& x, std::string name = "");
Node Exp(const Operand& x, std::string name = "");
Node Log(const Operand& x, std::string name = "");
Node Sin(const Operand& x, std::string name = "");
Node Cos(const Operand& x, std::string name = "");
Node Tanh(const Operand& x, std::string name = "");
Node Erf(const Operand& x, std::string name = "");
Node Floor(const Operand& x, std::string name = "");
Node Ceil(const Operand& x, std::string name = "");
Node Round(const Operand& x, std::string name = "");

Node Relu(const Operand& x, std::string name = "");
Node Sigmoid(const Operand& x, std::string name = "");
Node Softplus(const Operand& x, std::string name = "");
Node LeakyRelu(const Operand& x, double alpha = 0.01, std::string name = "");
Node Elu(const Operand& x, double alpha = 1, std::string name = "");
Node Gelu(const Operand& x, const GeluOptions& options = {}, std::string name = "");

Node Equal(const Operand& a, const Operand& b, std::string name = "");
Node Less(const Operand& a, const Operand& b, std::string name = "");
Node LessOrEqual(const Operand& a, const Operand& b, std::string name = "");
Node Greater(const Operand& a, const Operand& b, std::string name = "");
Node GreaterOrEqual(const Operand& a, const Operand& b, std::string name = "");
Node And(const Operand& a, const Operand& b, std::string name = "");
Node Or(const Operand& a, const Operand& b, std::string name = "");
Node Xor(const Operand& a, const Operand& b, std::string name = "");
Node Not(const Operand& x, std::string name = "");
Node IsNaN(const Operand& x, std::string name = "");
Node IsInf(const Operand& x, IsInfOptions options = {}, std::string name = "");
Node Where(const Operand& condition, const Operand& x, const Operand& y, std::string name = "");

Node Identity(const Operand& x, std::string name = "");
Node Cast(const Operand& x, DType to, std::string name = "");
Node CastLike(const Operand& x, const Node& like, std::string name = "");

// Along axes. Without any, a reduction takes them all. ReduceOptions gives the result's dtype.

Node ReduceSum(const Operand& x, const IntegerList& axes = {}, ReduceOptions options = {},
               std::string name = "");
Node ReduceProd(const Operand& x, const IntegerList& axes = {}, ReduceOptions options = {},
                std::string name = "");
Node ReduceMean(const Operand& x, const IntegerList& axes = {}, ReduceOptions options = {},
                std::string name = "");
Node ReduceMax(const Operand& x, const IntegerList& axes = {}, ReduceOptions options = {},
               std::string name = "");
Node ReduceMin(const Operand& x, const IntegerList& axes = {}, ReduceOptions options = {},
               std::string name = "");
Node ArgMax(const Operand& x, int64_t axis = 0, ArgReduceOptions options = {},
            std::string name = "");
Node ArgMin(const Operand& x, int64_t axis = 0, ArgReduceOptions options = {},
            std::string name = "");
Node Softmax(const Operand& x, int64_t axis = -1, std::string name = "");
Node LogSoftmax(const Operand& x, int64_t axis = -1, std::string name = "");
// Its output(1) is the mean and its output(2) the inverse standard deviation, in float32.
Node LayerNormalization(const Operand& x, const Operand& scale,
                        const std::optional<Operand>& bias = {},
                        const LayerNormalizationOptions& options = {}, std::string name = "");
// For inference. The operands after `x` have one element for each channel, which is axis 1.
Node BatchNormalization(const Operand& x, const Node& scale, const Node& bias, const Node& mean,
                        const Node& variance, double epsilon = 1e-5, std::string name = "");

// Products

Node MatMul(const Operand& a, const Operand& b, std::string name = "");
Node Gemm(const Operand& a, const Operand& b, const std::optional<Operand>& c = {},
          const GemmOptions& options = {}, std::string name = "");
// Of one or two operands, with an equation such as "bij,bjk->bik".
Node Einsum(const std::string& equation, const Operands& operands, std::string name = "",
            std::source_location where = std::source_location::current());

// Windows, over a batch, channels, and one to three spatial dimensions

// `weights` has the shape [output channels, input channels / group, window...].
Node Conv(const Operand& x, const Node& weights, const std::optional<Operand>& bias = {},
          const ConvOptions& options = {}, std::string name = "");
// Its output(1) is the flat index in `x` of each maximum.
Node MaxPool(const Operand& x, const PoolOptions& options, std::string name = "");
Node AveragePool(const Operand& x, const PoolOptions& options, std::string name = "");
Node GlobalMaxPool(const Operand& x, std::string name = "");
Node GlobalAveragePool(const Operand& x, std::string name = "");

// Shapes

// A size of -1 is inferred, and 0 copies the input's.
Node Reshape(const Operand& x, const IntegerList& shape, ReshapeOptions options = {},
             std::string name = "");
Node Flatten(const Operand& x, int64_t axis = 1, std::string name = "");
// Without axes, it drops every size of 1.
Node Squeeze(const Operand& x, const IntegerList& axes = {}, std::string name = "");
Node Unsqueeze(const Operand& x, const IntegerList& axes, std::string name = "");
// Without `perm`, it reverses the axes.
Node Transpose(const Operand& x, const std::vector<int64_t>& perm = {}, std::string name = "");
Node Concat(const Operands& operands, int64_t axis = 0, std::string name = "",
            std::source_location where = std::source_location::current());
// After a mistake, it still gives as many nodes as were asked for, and at least one.
std::vector<Node> Split(const Operand& x, const SplitOptions& options, std::string name = "");
Node Slice(const Operand& x, const SliceOptions& options, std::string name = "");
Node Gather(const Operand& x, const Operand& indices, int64_t axis = 0, std::string name = "");
Node Expand(const Operand& x, const IntegerList& shape, std::string name = "");
// `pads` has first the amount before each axis, then the amount after each. A negative one crops.
Node Pad(const Operand& x, const IntegerList& pads, const PadOptions& options = {},
         std::string name = "");
// The op Shape, whose name the type has taken.
Node ShapeOf(const Operand& x, const ShapeOptions& options = {}, std::string name = "");

}  // namespace gpuyard
