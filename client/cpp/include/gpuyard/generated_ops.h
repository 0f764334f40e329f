// Generated from the server's op table by `make generate`. Do not edit.
// clang-format off
//
// Most of the ops. Include ops.h, which has the rest.
#pragma once

#include <source_location>

#include "gpuyard/op_options.h"

namespace gpuyard {

// The sizes of the axes from `start` up to `end`. They may decide other shapes.
Node ShapeOf(const Operand& x, const ShapeOptions& options = {}, std::string name = "");

// The number of elements.
Node Size(const Operand& x, std::string name = "");

// A matrix of the shape of `x`, with ones on diagonal `k` and zeros elsewhere.
Node EyeLike(const Operand& x, const EyeLikeOptions& options = {}, std::string name = "");

// Values in [low, high). A seed gives the same ones in every job and on every device.
Node RandomUniform(
    const IntegerList& shape,
    const RandomUniformOptions& options = {},
    std::string name = "",
    std::source_location where = std::source_location::current());

// Normal values with the standard deviation `scale`. A seed fixes them.
Node RandomNormal(
    const IntegerList& shape,
    const RandomNormalOptions& options = {},
    std::string name = "",
    std::source_location where = std::source_location::current());

// `a + b`.
Node Add(const Operand& a, const Operand& b, std::string name = "");

// `a - b`.
Node Sub(const Operand& a, const Operand& b, std::string name = "");

// `a * b`.
Node Mul(const Operand& a, const Operand& b, std::string name = "");

// `a / b`. For integers it rounds toward zero.
Node Div(const Operand& a, const Operand& b, std::string name = "");

// `a < b`.
Node Less(const Operand& a, const Operand& b, std::string name = "");

// `a <= b`.
Node LessOrEqual(const Operand& a, const Operand& b, std::string name = "");

// `a > b`.
Node Greater(const Operand& a, const Operand& b, std::string name = "");

// `a >= b`.
Node GreaterOrEqual(const Operand& a, const Operand& b, std::string name = "");

// `a == b`.
Node Equal(const Operand& a, const Operand& b, std::string name = "");

// The remainder, with the sign of `b`. With `fmod` it has that of `a`, as in C.
Node Mod(const Operand& a, const Operand& b, const ModOptions& options = {}, std::string name = "");

// `base` to a power, in its own dtype. The exponent may have another.
Node Pow(const Operand& base, const Operand& exponent, std::string name = "");

// The sum of several tensors, element by element.
Node Sum(
    const Operands& operands,
    std::string name = "",
    std::source_location where = std::source_location::current());

// The least of several tensors, element by element.
Node Min(
    const Operands& operands,
    std::string name = "",
    std::source_location where = std::source_location::current());

// The greatest of several tensors, element by element.
Node Max(
    const Operands& operands,
    std::string name = "",
    std::source_location where = std::source_location::current());

// The mean of several tensors, element by element.
Node Mean(
    const Operands& operands,
    std::string name = "",
    std::source_location where = std::source_location::current());

// `x`, held between two scalars.
Node Clip(
    const Operand& x,
    const std::optional<Operand>& min = {},
    const std::optional<Operand>& max = {},
    std::string name = "");

// `-x`.
Node Neg(const Operand& x, std::string name = "");

// The absolute value.
Node Abs(const Operand& x, std::string name = "");

// -1, 0 or 1.
Node Sign(const Operand& x, std::string name = "");

// `max(x, 0)`.
Node Relu(const Operand& x, std::string name = "");

// The square root.
Node Sqrt(const Operand& x, std::string name = "");

// `1 / x`.
Node Reciprocal(const Operand& x, std::string name = "");

// e to the power `x`.
Node Exp(const Operand& x, std::string name = "");

// The natural logarithm.
Node Log(const Operand& x, std::string name = "");

// The sine.
Node Sin(const Operand& x, std::string name = "");

// The cosine.
Node Cos(const Operand& x, std::string name = "");

// The hyperbolic tangent.
Node Tanh(const Operand& x, std::string name = "");

// The error function.
Node Erf(const Operand& x, std::string name = "");

// Rounds down.
Node Floor(const Operand& x, std::string name = "");

// Rounds up.
Node Ceil(const Operand& x, std::string name = "");

// Rounds halves to the even neighbour.
Node Round(const Operand& x, std::string name = "");

// `1 / (1 + exp(-x))`.
Node Sigmoid(const Operand& x, std::string name = "");

// `log(1 + exp(x))`.
Node Softplus(const Operand& x, std::string name = "");

// Whether each element is NaN.
Node IsNaN(const Operand& x, std::string name = "");

// Whether each element is infinite.
Node IsInf(const Operand& x, const IsInfOptions& options = {}, std::string name = "");

// `x` where it is positive, and `alpha * x` elsewhere.
Node LeakyRelu(const Operand& x, double alpha = 0.01, std::string name = "");

// `x` where it is positive, and `alpha * (exp(x) - 1)` elsewhere.
Node Elu(const Operand& x, double alpha = 1, std::string name = "");

// `x` times the normal distribution function of `x`.
Node Gelu(const Operand& x, const GeluOptions& options = {}, std::string name = "");

// Whether both are true.
Node And(const Operand& a, const Operand& b, std::string name = "");

// Whether either is true.
Node Or(const Operand& a, const Operand& b, std::string name = "");

// Whether just one is true.
Node Xor(const Operand& a, const Operand& b, std::string name = "");

// Whether `x` is false.
Node Not(const Operand& x, std::string name = "");

// `a` where `condition` holds, and `b` elsewhere. Both are computed throughout.
Node Where(const Operand& condition, const Operand& a, const Operand& b, std::string name = "");

// `x` in another dtype.
Node Cast(const Operand& x, DType dtype, std::string name = "");

// `x` in the dtype of `like`.
Node CastLike(const Operand& x, const Operand& like, std::string name = "");

// The sum over `axes`, by default all.
Node ReduceSum(
    const Operand& x,
    const IntegerList& axes = {},
    const ReduceOptions& options = {},
    std::string name = "");

// The mean over `axes`, by default all.
Node ReduceMean(
    const Operand& x,
    const IntegerList& axes = {},
    const ReduceOptions& options = {},
    std::string name = "");

// The product over `axes`, by default all.
Node ReduceProd(
    const Operand& x,
    const IntegerList& axes = {},
    const ReduceOptions& options = {},
    std::string name = "");

// The greatest element over `axes`, by default all.
Node ReduceMax(
    const Operand& x,
    const IntegerList& axes = {},
    const ReduceOptions& options = {},
    std::string name = "");

// The least element over `axes`, by default all.
Node ReduceMin(
    const Operand& x,
    const IntegerList& axes = {},
    const ReduceOptions& options = {},
    std::string name = "");

// Where the greatest element is along `axis`.
Node ArgMax(
    const Operand& x,
    int64_t axis = 0,
    const ArgReduceOptions& options = {},
    std::string name = "");

// Where the least element is along `axis`.
Node ArgMin(
    const Operand& x,
    int64_t axis = 0,
    const ArgReduceOptions& options = {},
    std::string name = "");

// `exp(x)` divided by its sum along `axis`, without overflow.
Node Softmax(const Operand& x, int64_t axis = -1, std::string name = "");

// The logarithm of `softmax`, without underflow.
Node LogSoftmax(const Operand& x, int64_t axis = -1, std::string name = "");

// Standardises over the axes from `axis` on, and then scales and shifts. Its output(1) is Mean.
// Its output(2) is InvStdDev.
Node LayerNormalization(
    const Operand& x,
    const Operand& scale,
    const std::optional<Operand>& bias = {},
    const LayerNormalizationOptions& options = {},
    std::string name = "");

// For inference. The operands after `x` have a value for each channel, which is axis 1.
Node BatchNormalization(
    const Operand& x,
    const Operand& scale,
    const Operand& bias,
    const Operand& mean,
    const Operand& variance,
    double epsilon = 1e-05,
    std::string name = "");

// The matrix product. Leading axes are batches.
Node MatMul(const Operand& a, const Operand& b, std::string name = "");

// `alpha` times the product of two matrices, plus `beta` times `c`.
Node Gemm(
    const Operand& a,
    const Operand& b,
    const std::optional<Operand>& c = {},
    const GemmOptions& options = {},
    std::string name = "");

// Convolves with `weights`, which are [output channels, channels / group, ...].
Node Conv(
    const Operand& x,
    const Operand& weights,
    const std::optional<Operand>& bias = {},
    const ConvOptions& options = {},
    std::string name = "");

// Each window's greatest element, and its index in the flattened `x`. Its output(1) is Indices.
Node MaxPool(const Operand& x, const PoolOptions& options, std::string name = "");

// Each window's mean.
Node AveragePool(const Operand& x, const PoolOptions& options, std::string name = "");

// Each channel's greatest element. The other axes stay, with size 1.
Node GlobalMaxPool(const Operand& x, std::string name = "");

// Each channel's mean. The other axes stay, with size 1.
Node GlobalAveragePool(const Operand& x, std::string name = "");

// `x`, on the device of the current scope.
Node Identity(const Operand& x, std::string name = "");

// One size may be -1. A 0 copies the size that `x` has there, unless `allow_zero` is set.
Node Reshape(
    const Operand& x,
    const IntegerList& shape,
    const ReshapeOptions& options = {},
    std::string name = "");

// A matrix whose rows are the axes before `axis`.
Node Flatten(const Operand& x, int64_t axis = 1, std::string name = "");

// Drops axes of size 1: those given, or all.
Node Squeeze(const Operand& x, const IntegerList& axes = {}, std::string name = "");

// Inserts axes of size 1, at these places in the result.
Node Unsqueeze(const Operand& x, const IntegerList& axes, std::string name = "");

// Axis `i` of the result is axis `perm[i]` of `x`. The default reverses them.
Node Transpose(const Operand& x, const std::vector<int64_t>& perm = {}, std::string name = "");

// `x` broadcast with a tensor of that shape.
Node Expand(const Operand& x, const IntegerList& shape, std::string name = "");

// From `starts` up to `ends`. Negative bounds count from the end, and all are clamped.
Node Slice(const Operand& x, const SliceOptions& options, std::string name = "");

// Joins tensors along `axis`.
Node Concat(
    const Operands& tensors,
    int64_t axis = 0,
    std::string name = "",
    std::source_location where = std::source_location::current());

// The entries at `indices` along `axis`. Negative indices count from the end.
Node Gather(const Operand& x, const Operand& indices, int64_t axis = 0, std::string name = "");

// `pads` has the amount before each axis, and then that after each. A negative one cuts.
Node Pad(
    const Operand& x,
    const IntegerList& pads,
    const PadOptions& options = {},
    std::string name = "");

// The tangent of each element.
Node Tan(const Operand& x, std::string name = "");

// The inverse sine of each element.
Node Asin(const Operand& x, std::string name = "");

// The inverse cosine of each element.
Node Acos(const Operand& x, std::string name = "");

// The inverse tangent of each element.
Node Atan(const Operand& x, std::string name = "");

// The hyperbolic sine of each element.
Node Sinh(const Operand& x, std::string name = "");

// The hyperbolic cosine of each element.
Node Cosh(const Operand& x, std::string name = "");

// The inverse hyperbolic sine of each element.
Node Asinh(const Operand& x, std::string name = "");

// The inverse hyperbolic cosine of each element.
Node Acosh(const Operand& x, std::string name = "");

// The inverse hyperbolic tangent of each element.
Node Atanh(const Operand& x, std::string name = "");

// `log(1 + x)`, which stays accurate near 0.
Node Log1p(const Operand& x, std::string name = "");

// `exp(x) - 1`, which stays accurate near 0.
Node Expm1(const Operand& x, std::string name = "");

// The angle whose tangent is `x / y`, in the quadrant that their signs give.
Node Atan2(const Operand& x, const Operand& y, std::string name = "");

// `x` where it is positive, and `alpha * (exp(x / alpha) - 1)` elsewhere.
Node Celu(const Operand& x, const CeluOptions& options = {}, std::string name = "");

// 0 where `x` is within `lambd` of 0. Elsewhere it moves `x` towards 0 by `bias`.
Node Shrink(const Operand& x, const ShrinkOptions& options = {}, std::string name = "");

// The logarithm of the sum of `exp(x)` over `axes`, with no overflow on the way.
Node ReduceLogSumExp(
    const Operand& x,
    const IntegerList& axes = {},
    const ReduceOptions& options = {},
    std::string name = "");

// The bits that are set in both integers.
Node BitwiseAnd(const Operand& a, const Operand& b, std::string name = "");

// The bits that are set in either integer.
Node BitwiseOr(const Operand& a, const Operand& b, std::string name = "");

// The bits that are set in just one of two integers.
Node BitwiseXor(const Operand& a, const Operand& b, std::string name = "");

// Flips every bit.
Node BitwiseNot(const Operand& x, std::string name = "");

// Shifts `x` by `y` bits, as NumPy does. A shift to the right keeps the sign.
Node BitShift(
    const Operand& x,
    const Operand& y,
    const std::string& direction,
    std::string name = "");

// The same bits, read as another dtype of the same size.
Node BitCast(const Operand& x, DType to, std::string name = "");

// Picks an element along `axis` for each of `indices`, like NumPy's `take_along_axis`.
Node GatherElements(
    const Operand& x,
    const Operand& indices,
    int64_t axis = 0,
    std::string name = "");

// The slices of `x` at the coordinates in the last axis of `indices`.
Node GatherND(
    const Operand& x,
    const Operand& indices,
    const GatherNDOptions& options = {},
    std::string name = "");

// `x` with each update merged in at its index along `axis`. With no reduction the last wins.
Node ScatterElements(
    const Operand& x,
    const Operand& indices,
    const Operand& updates,
    int64_t axis = 0,
    const ScatterElementsOptions& options = {},
    std::string name = "");

// `x` with slices merged in at the coordinates in the last axis of `indices`.
Node ScatterND(
    const Operand& x,
    const Operand& indices,
    const Operand& updates,
    const ScatterNDOptions& options = {},
    std::string name = "");

// The cache `x`, with each sample's `update` written along `axis` from its write index.
Node TensorScatter(
    const Operand& x,
    const Operand& update,
    const std::optional<Operand>& write_indices = {},
    const TensorScatterOptions& options = {},
    std::string name = "");

// Reverses the first `sequence_lens` steps of each sequence in a batch.
Node ReverseSequence(
    const Operand& x,
    const Operand& sequence_lens,
    const ReverseSequenceOptions& options = {},
    std::string name = "");

// A new axis of size `depth`, with `values[1]` at each index in `x` and `values[0]` elsewhere.
Node OneHot(
    const Operand& x,
    const Operand& depth,
    const Operand& values,
    int64_t axis = -1,
    std::string name = "");

// The running sums along `axis`. With `exclusive`, each leaves out its own element.
Node CumSum(
    const Operand& x,
    const Operand& axis,
    const CumSumOptions& options = {},
    std::string name = "");

// The running products along `axis`. With `exclusive`, each leaves out its own element.
Node CumProd(
    const Operand& x,
    const Operand& axis,
    const CumProdOptions& options = {},
    std::string name = "");

// The `k` largest or smallest elements along `axis`, in order, and their indices. Its output(1)
// is Indices.
Node TopK(
    const Operand& x,
    const Operand& k,
    int64_t axis = -1,
    const TopKOptions& options = {},
    std::string name = "");

// Sorts along `axis`. NaN is the greatest value.
Node Sort(
    const Operand& x,
    int64_t axis = -1,
    const SortOptions& options = {},
    std::string name = "");

// The indices that sort `x` along `axis`. Equal elements keep their order.
Node ArgSort(
    const Operand& x,
    int64_t axis = -1,
    const ArgSortOptions& options = {},
    std::string name = "");

// 1 at the first greatest element along `axis`, and 0 elsewhere.
Node Hardmax(const Operand& x, int64_t axis = -1, std::string name = "");

// Repeats `x` along each axis, as many times as `repeats` says.
Node Tile(const Operand& x, const IntegerList& repeats, std::string name = "");

// Keeps the upper or lower triangle of each matrix, from diagonal `k`. The rest is 0.
Node Trilu(
    const Operand& x,
    const std::optional<Operand>& k = {},
    const TriluOptions& options = {},
    std::string name = "");

// Moves channels into square blocks of pixels. The mode CRD is PyTorch's `pixel_shuffle`.
Node DepthToSpace(
    const Operand& x,
    int64_t blocksize,
    const DepthToSpaceOptions& options = {},
    std::string name = "");

// Moves square blocks of pixels into channels.
Node SpaceToDepth(const Operand& x, int64_t blocksize, std::string name = "");

// `alpha` * x + `beta`, kept between 0 and 1.
Node HardSigmoid(const Operand& x, const HardSigmoidOptions& options = {}, std::string name = "");

// x times x / 6 + 0.5, which is kept between 0 and 1.
Node HardSwish(const Operand& x, std::string name = "");

// x * tanh(softplus(x)).
Node Mish(const Operand& x, std::string name = "");

// x / (1 + abs(x)).
Node Softsign(const Operand& x, std::string name = "");

// x * sigmoid(`alpha` * x), which is also called SiLU.
Node Swish(const Operand& x, const SwishOptions& options = {}, std::string name = "");

// `gamma` * elu(x, `alpha`).
Node Selu(const Operand& x, const SeluOptions& options = {}, std::string name = "");

// x where it is greater than `alpha`, and 0 elsewhere.
Node ThresholdedRelu(
    const Operand& x,
    const ThresholdedReluOptions& options = {},
    std::string name = "");

// `slope` * x where x is negative, and x elsewhere.
Node PRelu(const Operand& x, const Operand& slope, std::string name = "");

// The sum of the absolute values over `axes`.
Node ReduceL1(
    const Operand& x,
    const IntegerList& axes = {},
    const ReduceOptions& options = {},
    std::string name = "");

// The Euclidean norm over `axes`.
Node ReduceL2(
    const Operand& x,
    const IntegerList& axes = {},
    const ReduceOptions& options = {},
    std::string name = "");

// The sum of the squares over `axes`.
Node ReduceSumSquare(
    const Operand& x,
    const IntegerList& axes = {},
    const ReduceOptions& options = {},
    std::string name = "");

// The logarithm of the sum over `axes`.
Node ReduceLogSum(
    const Operand& x,
    const IntegerList& axes = {},
    const ReduceOptions& options = {},
    std::string name = "");

// Gives each channel of each sample mean 0 and variance 1, then scales it.
Node InstanceNormalization(
    const Operand& x,
    const Operand& scale,
    const Operand& bias,
    const InstanceNormalizationOptions& options = {},
    std::string name = "");

// Gives each group of channels mean 0 and variance 1, then scales each channel.
Node GroupNormalization(
    const Operand& x,
    const Operand& scale,
    const Operand& bias,
    int64_t num_groups,
    const GroupNormalizationOptions& options = {},
    std::string name = "");

// Divides by the root mean square over the axes from `axis` on, then scales.
Node RMSNormalization(
    const Operand& x,
    const Operand& scale,
    int64_t axis = -1,
    const RMSNormalizationOptions& options = {},
    std::string name = "");

// Divides by the norm along `axis`. Zeros stay zeros.
Node LpNormalization(
    const Operand& x,
    int64_t axis = -1,
    const LpNormalizationOptions& options = {},
    std::string name = "");

// Local response normalization, over `size` neighbouring channels.
Node LRN(const Operand& x, int64_t size, const LRNOptions& options = {}, std::string name = "");

// Each window's `p`-norm.
Node LpPool(
    const Operand& x,
    const std::vector<int64_t>& kernel_shape,
    const LpPoolOptions& options = {},
    std::string name = "");

// A transposed convolution, whose weights are [channels, output channels / group, ...].
Node ConvTranspose(
    const Operand& x,
    const Operand& weights,
    const std::optional<Operand>& bias = {},
    const ConvTransposeOptions& options = {},
    std::string name = "");

// Resamples to `sizes`, or by `scales`, which have a number for each of `axes`.
Node Resize(const Operand& x, const ResizeOptions& options = {}, std::string name = "");

// Samples each channel at the points of `grid`, whose coordinates run from -1 to 1.
Node GridSample(
    const Operand& x,
    const Operand& grid,
    const GridSampleOptions& options = {},
    std::string name = "");

// Crops `axes`, or pads them with zeros, to `shape`, keeping the centre.
Node CenterCropPad(
    const Operand& x,
    const IntegerList& shape,
    const CenterCropPadOptions& options = {},
    std::string name = "");

// Scaled dot-product attention. The queries `q` are [batch, heads, length, size]. Its output(1)
// is present_key. Its output(2) is present_value. Its output(3) is qk_matmul_output.
Node Attention(
    const Operand& q,
    const Operand& k,
    const Operand& v,
    const AttentionOptions& options = {},
    std::string name = "");

// Rotates pairs of each head's elements by the angles of their position.
Node RotaryEmbedding(
    const Operand& x,
    const Operand& cos_cache,
    const Operand& sin_cache,
    const std::optional<Operand>& position_ids = {},
    const RotaryEmbeddingOptions& options = {},
    std::string name = "");

// A plain recurrent layer over [time, batch, size]: all states, and the last. Its output(1) is
// Y_h.
Node RNN(
    const Operand& x,
    const Operand& weights,
    const Operand& r,
    const RNNOptions& options = {},
    std::string name = "");

// A GRU layer over [time, batch, size]: all states, and the last. Its output(1) is Y_h.
Node GRU(
    const Operand& x,
    const Operand& weights,
    const Operand& r,
    const GRUOptions& options = {},
    std::string name = "");

// An LSTM layer over [time, batch, size]: all states, the last, and the last cell. Its output(1)
// is Y_h. Its output(2) is Y_c.
Node LSTM(
    const Operand& x,
    const Operand& weights,
    const Operand& r,
    const LSTMOptions& options = {},
    std::string name = "");

// Minus each label's entry in `x`, which is [batch, classes, ...].
Node NegativeLogLikelihoodLoss(
    const Operand& x,
    const Operand& labels,
    const std::optional<Operand>& weights = {},
    const NegativeLogLikelihoodLossOptions& options = {},
    std::string name = "");

// The cross entropy of the logits `x`, which are [batch, classes, ...]. Its output(1) is
// log_prob.
Node SoftmaxCrossEntropyLoss(
    const Operand& x,
    const Operand& labels,
    const std::optional<Operand>& weights = {},
    const SoftmaxCrossEntropyLossOptions& options = {},
    std::string name = "");

// x / `scale`, rounded to even, plus `zero_point`, and kept within its dtype.
Node QuantizeLinear(
    const Operand& x,
    const Operand& scale,
    const std::optional<Operand>& zero_point = {},
    const QuantizeLinearOptions& options = {},
    std::string name = "");

// (x - `zero_point`) * `scale`.
Node DequantizeLinear(
    const Operand& x,
    const Operand& scale,
    const std::optional<Operand>& zero_point = {},
    const DequantizeLinearOptions& options = {},
    std::string name = "");

}  // namespace gpuyard
