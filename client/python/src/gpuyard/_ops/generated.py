# Generated from the server's op table by `make generate`. Do not edit.
# fmt: off
# ruff: noqa
from __future__ import annotations

from collections.abc import Iterable
from typing import Literal, overload

from numpy.typing import ArrayLike, DTypeLike

from .._node import Node, Operand
from .._shapes import Integers
from . import applying, table
from .deciding import Deciding, Pads

__all__ = [
    "shape",
    "size",
    "eye_like",
    "random_uniform",
    "random_normal",
    "add",
    "sub",
    "mul",
    "div",
    "less",
    "less_or_equal",
    "greater",
    "greater_or_equal",
    "equal",
    "mod",
    "pow",
    "clip",
    "neg",
    "abs",
    "sign",
    "relu",
    "sqrt",
    "reciprocal",
    "exp",
    "log",
    "sin",
    "cos",
    "tanh",
    "erf",
    "floor",
    "ceil",
    "round",
    "sigmoid",
    "softplus",
    "is_nan",
    "is_inf",
    "leaky_relu",
    "elu",
    "gelu",
    "and_",
    "or_",
    "xor",
    "not_",
    "where",
    "cast",
    "cast_like",
    "reduce_sum",
    "reduce_mean",
    "reduce_prod",
    "reduce_max",
    "reduce_min",
    "softmax",
    "log_softmax",
    "layer_normalization",
    "batch_normalization",
    "mat_mul",
    "gemm",
    "conv",
    "max_pool",
    "average_pool",
    "global_max_pool",
    "global_average_pool",
    "identity",
    "reshape",
    "flatten",
    "squeeze",
    "unsqueeze",
    "transpose",
    "expand",
    "slice",
    "concat",
    "gather",
    "pad",
    "tan",
    "asin",
    "acos",
    "atan",
    "sinh",
    "cosh",
    "asinh",
    "acosh",
    "atanh",
    "log1p",
    "expm1",
    "atan2",
    "celu",
    "shrink",
    "reduce_log_sum_exp",
    "bitwise_and",
    "bitwise_or",
    "bitwise_xor",
    "bitwise_not",
    "bit_shift",
    "bit_cast",
    "gather_elements",
    "gather_nd",
    "scatter_elements",
    "scatter_nd",
    "tensor_scatter",
    "reverse_sequence",
    "one_hot",
    "cumsum",
    "cumprod",
    "top_k",
    "sort",
    "argsort",
    "hardmax",
    "tile",
    "trilu",
    "depth_to_space",
    "space_to_depth",
    "hard_sigmoid",
    "hard_swish",
    "mish",
    "softsign",
    "swish",
    "selu",
    "thresholded_relu",
    "prelu",
    "reduce_l1",
    "reduce_l2",
    "reduce_sum_square",
    "reduce_log_sum",
    "instance_normalization",
    "group_normalization",
    "rms_normalization",
    "lp_normalization",
    "lrn",
    "lp_pool",
    "conv_transpose",
    "resize",
    "grid_sample",
    "center_crop_pad",
    "attention",
    "rotary_embedding",
    "rnn",
    "gru",
    "lstm",
    "negative_log_likelihood_loss",
    "softmax_cross_entropy_loss",
    "quantize_linear",
    "dequantize_linear",
]


def shape(x: Operand, start: int = 0, end: int | None = None, *, name: str | None = None) -> Node:
    """The sizes of the axes from `start` up to `end`. They may decide other shapes."""
    return applying.apply(table.Shape, name, x, start=start, end=end)


def size(x: Operand, *, name: str | None = None) -> Node:
    """The number of elements."""
    return applying.apply(table.Size, name, x)


def eye_like(
    x: Operand,
    dtype: DTypeLike | None = None,
    *,
    k: int = 0,
    name: str | None = None,
) -> Node:
    """A matrix of the shape of `x`, with ones on diagonal `k` and zeros elsewhere."""
    return applying.apply(table.EyeLike, name, x, dtype=dtype, k=k)


def random_uniform(
    shape: Deciding,
    dtype: DTypeLike = "float32",
    *,
    low: float = 0.0,
    high: float = 1.0,
    seed: int | None = None,
    name: str | None = None,
) -> Node:
    """Values in [low, high). A seed gives the same ones in every job and on every device."""
    return applying.apply(
        table.RandomUniform,
        name,
        shape,
        dtype=dtype,
        low=low,
        high=high,
        seed=seed,
    )


def random_normal(
    shape: Deciding,
    dtype: DTypeLike = "float32",
    *,
    mean: float = 0.0,
    scale: float = 1.0,
    seed: int | None = None,
    name: str | None = None,
) -> Node:
    """Normal values with the standard deviation `scale`. A seed fixes them."""
    return applying.apply(
        table.RandomNormal,
        name,
        shape,
        dtype=dtype,
        mean=mean,
        scale=scale,
        seed=seed,
    )


def add(a: Operand, b: Operand, *, name: str | None = None) -> Node:
    """`a + b`."""
    return applying.apply_simple(table.Add, name, a, b)


def sub(a: Operand, b: Operand, *, name: str | None = None) -> Node:
    """`a - b`."""
    return applying.apply_simple(table.Sub, name, a, b)


def mul(a: Operand, b: Operand, *, name: str | None = None) -> Node:
    """`a * b`."""
    return applying.apply_simple(table.Mul, name, a, b)


def div(a: Operand, b: Operand, *, name: str | None = None) -> Node:
    """`a / b`. For integers it rounds toward zero."""
    return applying.apply_simple(table.Div, name, a, b)


def less(a: Operand, b: Operand, *, name: str | None = None) -> Node:
    """`a < b`."""
    return applying.apply_simple(table.Less, name, a, b)


def less_or_equal(a: Operand, b: Operand, *, name: str | None = None) -> Node:
    """`a <= b`."""
    return applying.apply_simple(table.LessOrEqual, name, a, b)


def greater(a: Operand, b: Operand, *, name: str | None = None) -> Node:
    """`a > b`."""
    return applying.apply_simple(table.Greater, name, a, b)


def greater_or_equal(a: Operand, b: Operand, *, name: str | None = None) -> Node:
    """`a >= b`."""
    return applying.apply_simple(table.GreaterOrEqual, name, a, b)


def equal(a: Operand, b: Operand, *, name: str | None = None) -> Node:
    """`a == b`."""
    return applying.apply_simple(table.Equal, name, a, b)


def mod(a: Operand, b: Operand, *, fmod: bool = False, name: str | None = None) -> Node:
    """The remainder, with the sign of `b`. With `fmod` it has that of `a`, as in C."""
    return applying.apply(table.Mod, name, a, b, fmod=fmod)


def pow(base: Operand, exponent: Operand, *, name: str | None = None) -> Node:
    """`base` to a power, in its own dtype. The exponent may have another."""
    return applying.apply(table.Pow, name, base, exponent)


def clip(
    x: Operand,
    min: Operand | None = None,
    max: Operand | None = None,
    *,
    name: str | None = None,
) -> Node:
    """`x`, held between two scalars."""
    return applying.apply(table.Clip, name, x, min, max)


def neg(x: Operand, *, name: str | None = None) -> Node:
    """`-x`."""
    return applying.apply_simple(table.Neg, name, x)


def abs(x: Operand, *, name: str | None = None) -> Node:
    """The absolute value."""
    return applying.apply_simple(table.Abs, name, x)


def sign(x: Operand, *, name: str | None = None) -> Node:
    """-1, 0 or 1."""
    return applying.apply_simple(table.Sign, name, x)


def relu(x: Operand, *, name: str | None = None) -> Node:
    """`max(x, 0)`."""
    return applying.apply_simple(table.Relu, name, x)


def sqrt(x: Operand, *, name: str | None = None) -> Node:
    """The square root."""
    return applying.apply_simple(table.Sqrt, name, x)


def reciprocal(x: Operand, *, name: str | None = None) -> Node:
    """`1 / x`."""
    return applying.apply_simple(table.Reciprocal, name, x)


def exp(x: Operand, *, name: str | None = None) -> Node:
    """e to the power `x`."""
    return applying.apply_simple(table.Exp, name, x)


def log(x: Operand, *, name: str | None = None) -> Node:
    """The natural logarithm."""
    return applying.apply_simple(table.Log, name, x)


def sin(x: Operand, *, name: str | None = None) -> Node:
    """The sine."""
    return applying.apply_simple(table.Sin, name, x)


def cos(x: Operand, *, name: str | None = None) -> Node:
    """The cosine."""
    return applying.apply_simple(table.Cos, name, x)


def tanh(x: Operand, *, name: str | None = None) -> Node:
    """The hyperbolic tangent."""
    return applying.apply_simple(table.Tanh, name, x)


def erf(x: Operand, *, name: str | None = None) -> Node:
    """The error function."""
    return applying.apply_simple(table.Erf, name, x)


def floor(x: Operand, *, name: str | None = None) -> Node:
    """Rounds down."""
    return applying.apply_simple(table.Floor, name, x)


def ceil(x: Operand, *, name: str | None = None) -> Node:
    """Rounds up."""
    return applying.apply_simple(table.Ceil, name, x)


def round(x: Operand, *, name: str | None = None) -> Node:
    """Rounds halves to the even neighbour."""
    return applying.apply_simple(table.Round, name, x)


def sigmoid(x: Operand, *, name: str | None = None) -> Node:
    """`1 / (1 + exp(-x))`."""
    return applying.apply_simple(table.Sigmoid, name, x)


def softplus(x: Operand, *, name: str | None = None) -> Node:
    """`log(1 + exp(x))`."""
    return applying.apply_simple(table.Softplus, name, x)


def is_nan(x: Operand, *, name: str | None = None) -> Node:
    """Whether each element is NaN."""
    return applying.apply_simple(table.IsNaN, name, x)


def is_inf(
    x: Operand,
    *,
    detect_negative: bool = True,
    detect_positive: bool = True,
    name: str | None = None,
) -> Node:
    """Whether each element is infinite."""
    return applying.apply(
        table.IsInf,
        name,
        x,
        detect_negative=detect_negative,
        detect_positive=detect_positive,
    )


def leaky_relu(x: Operand, alpha: float = 0.01, *, name: str | None = None) -> Node:
    """`x` where it is positive, and `alpha * x` elsewhere."""
    return applying.apply(table.LeakyRelu, name, x, alpha=alpha)


def elu(x: Operand, alpha: float = 1.0, *, name: str | None = None) -> Node:
    """`x` where it is positive, and `alpha * (exp(x) - 1)` elsewhere."""
    return applying.apply(table.Elu, name, x, alpha=alpha)


def gelu(x: Operand, approximate: str = "none", *, name: str | None = None) -> Node:
    """`x` times the normal distribution function of `x`.

    `approximate` takes "none" or "tanh".
    """
    return applying.apply(table.Gelu, name, x, approximate=approximate)


def and_(a: Operand, b: Operand, *, name: str | None = None) -> Node:
    """Whether both are true."""
    return applying.apply_simple(table.And, name, a, b)


def or_(a: Operand, b: Operand, *, name: str | None = None) -> Node:
    """Whether either is true."""
    return applying.apply_simple(table.Or, name, a, b)


def xor(a: Operand, b: Operand, *, name: str | None = None) -> Node:
    """Whether just one is true."""
    return applying.apply_simple(table.Xor, name, a, b)


def not_(x: Operand, *, name: str | None = None) -> Node:
    """Whether `x` is false."""
    return applying.apply_simple(table.Not, name, x)


def where(condition: Operand, a: Operand, b: Operand, *, name: str | None = None) -> Node:
    """`a` where `condition` holds, and `b` elsewhere. Both are computed throughout."""
    return applying.apply(table.Where, name, condition, a, b)


def cast(x: Operand, dtype: DTypeLike, *, name: str | None = None) -> Node:
    """`x` in another dtype."""
    return applying.apply(table.Cast, name, x, to=dtype)


def cast_like(x: Operand, like: Operand, *, name: str | None = None) -> Node:
    """`x` in the dtype of `like`."""
    return applying.apply(table.CastLike, name, x, like)


def reduce_sum(
    x: Operand,
    axes: Deciding | None = None,
    *,
    axis: Deciding | None = None,
    keepdims: bool = False,
    dtype: DTypeLike | None = None,
    name: str | None = None,
) -> Node:
    """The sum over `axes`, by default all.

    `axis` is NumPy's name for `axes`. `dtype` is what to compute in. `keepdims`: Leaves the
    reduced axes in the result, with size 1.
    """
    return applying.reduce(
        table.ReduceSum,
        name,
        x,
        axes,
        keepdims=keepdims,
        axis=axis,
        dtype=dtype,
    )


def reduce_mean(
    x: Operand,
    axes: Deciding | None = None,
    *,
    axis: Deciding | None = None,
    keepdims: bool = False,
    dtype: DTypeLike | None = None,
    name: str | None = None,
) -> Node:
    """The mean over `axes`, by default all.

    `axis` is NumPy's name for `axes`. `dtype` is what to compute in. `keepdims`: Leaves the
    reduced axes in the result, with size 1.
    """
    return applying.reduce(
        table.ReduceMean,
        name,
        x,
        axes,
        keepdims=keepdims,
        axis=axis,
        dtype=dtype,
    )


def reduce_prod(
    x: Operand,
    axes: Deciding | None = None,
    *,
    axis: Deciding | None = None,
    keepdims: bool = False,
    dtype: DTypeLike | None = None,
    name: str | None = None,
) -> Node:
    """The product over `axes`, by default all.

    `axis` is NumPy's name for `axes`. `dtype` is what to compute in. `keepdims`: Leaves the
    reduced axes in the result, with size 1.
    """
    return applying.reduce(
        table.ReduceProd,
        name,
        x,
        axes,
        keepdims=keepdims,
        axis=axis,
        dtype=dtype,
    )


def reduce_max(
    x: Operand,
    axes: Deciding | None = None,
    *,
    axis: Deciding | None = None,
    keepdims: bool = False,
    dtype: DTypeLike | None = None,
    name: str | None = None,
) -> Node:
    """The greatest element over `axes`, by default all.

    `axis` is NumPy's name for `axes`. `dtype` is what to compute in. `keepdims`: Leaves the
    reduced axes in the result, with size 1.
    """
    return applying.reduce(
        table.ReduceMax,
        name,
        x,
        axes,
        keepdims=keepdims,
        axis=axis,
        dtype=dtype,
    )


def reduce_min(
    x: Operand,
    axes: Deciding | None = None,
    *,
    axis: Deciding | None = None,
    keepdims: bool = False,
    dtype: DTypeLike | None = None,
    name: str | None = None,
) -> Node:
    """The least element over `axes`, by default all.

    `axis` is NumPy's name for `axes`. `dtype` is what to compute in. `keepdims`: Leaves the
    reduced axes in the result, with size 1.
    """
    return applying.reduce(
        table.ReduceMin,
        name,
        x,
        axes,
        keepdims=keepdims,
        axis=axis,
        dtype=dtype,
    )


def softmax(x: Operand, axis: int = -1, *, name: str | None = None) -> Node:
    """`exp(x)` divided by its sum along `axis`, without overflow."""
    return applying.apply(table.Softmax, name, x, axis=axis)


def log_softmax(x: Operand, axis: int = -1, *, name: str | None = None) -> Node:
    """The logarithm of `softmax`, without underflow."""
    return applying.apply(table.LogSoftmax, name, x, axis=axis)


@overload
def layer_normalization(
    x: Operand,
    scale: Operand,
    bias: Operand | None = None,
    *,
    axis: int = -1,
    epsilon: float = 1e-05,
    return_statistics: Literal[False] = False,
    name: str | None = None,
) -> Node: ...
@overload
def layer_normalization(
    x: Operand,
    scale: Operand,
    bias: Operand | None = None,
    *,
    axis: int = -1,
    epsilon: float = 1e-05,
    return_statistics: Literal[True],
    name: str | None = None,
) -> tuple[Node, Node, Node]: ...
def layer_normalization(
    x: Operand,
    scale: Operand,
    bias: Operand | None = None,
    *,
    axis: int = -1,
    epsilon: float = 1e-05,
    return_statistics: bool = False,
    name: str | None = None,
) -> Node | tuple[Node, Node, Node]:
    """Standardises over the axes from `axis` on, and then scales and shifts.

    With `return_statistics`, it returns (Y, Mean, InvStdDev).
    """
    outputs = applying.apply_all(
        table.LayerNormalization,
        name,
        x,
        scale,
        bias,
        axis=axis,
        epsilon=epsilon,
    )
    return (outputs[0], outputs[1], outputs[2]) if return_statistics else outputs[0]


def batch_normalization(
    x: Operand,
    scale: Operand,
    bias: Operand,
    mean: Operand,
    variance: Operand,
    *,
    epsilon: float = 1e-05,
    name: str | None = None,
) -> Node:
    """For inference. The operands after `x` have a value for each channel, which is axis 1."""
    return applying.apply(
        table.BatchNormalization,
        name,
        x,
        scale,
        bias,
        mean,
        variance,
        epsilon=epsilon,
    )


def mat_mul(a: Operand, b: Operand, *, name: str | None = None) -> Node:
    """The matrix product. Leading axes are batches."""
    return applying.apply_simple(table.MatMul, name, a, b)


def gemm(
    a: Operand,
    b: Operand,
    c: Operand | None = None,
    *,
    alpha: float = 1.0,
    beta: float = 1.0,
    trans_a: bool = False,
    trans_b: bool = False,
    name: str | None = None,
) -> Node:
    """`alpha` times the product of two matrices, plus `beta` times `c`."""
    return applying.apply(
        table.Gemm,
        name,
        a,
        b,
        c,
        alpha=alpha,
        beta=beta,
        transA=trans_a,
        transB=trans_b,
    )


def conv(
    x: Operand,
    weights: Operand,
    bias: Operand | None = None,
    *,
    group: int = 1,
    strides: Integers | None = None,
    dilations: Integers | None = None,
    pads: Integers | None = None,
    auto_pad: str = "NOTSET",
    name: str | None = None,
) -> Node:
    """Convolves with `weights`, which are [output channels, channels / group, ...].

    `pads`: The padding before each spatial axis, and then that after each. `auto_pad`: It stands
    in place of pads. `auto_pad` takes "NOTSET" or "VALID" or "SAME_UPPER" or "SAME_LOWER".
    """
    return applying.apply(
        table.Conv,
        name,
        x,
        weights,
        bias,
        group=group,
        strides=strides,
        dilations=dilations,
        pads=pads,
        auto_pad=auto_pad,
    )


@overload
def max_pool(
    x: Operand,
    kernel_shape: Integers,
    *,
    ceil_mode: bool = False,
    storage_order: int = 0,
    strides: Integers | None = None,
    dilations: Integers | None = None,
    pads: Integers | None = None,
    auto_pad: str = "NOTSET",
    return_indices: Literal[False] = False,
    name: str | None = None,
) -> Node: ...
@overload
def max_pool(
    x: Operand,
    kernel_shape: Integers,
    *,
    ceil_mode: bool = False,
    storage_order: int = 0,
    strides: Integers | None = None,
    dilations: Integers | None = None,
    pads: Integers | None = None,
    auto_pad: str = "NOTSET",
    return_indices: Literal[True],
    name: str | None = None,
) -> tuple[Node, Node]: ...
def max_pool(
    x: Operand,
    kernel_shape: Integers,
    *,
    ceil_mode: bool = False,
    storage_order: int = 0,
    strides: Integers | None = None,
    dilations: Integers | None = None,
    pads: Integers | None = None,
    auto_pad: str = "NOTSET",
    return_indices: bool = False,
    name: str | None = None,
) -> Node | tuple[Node, Node]:
    """Each window's greatest element, and its index in the flattened `x`.

    With `return_indices`, it returns (Y, Indices). `ceil_mode`: Keeps a last window that reaches
    past the padding. `storage_order`: 1 counts the indices in column-major order. `pads`: The
    padding before each spatial axis, and then that after each. `auto_pad`: It stands in place of
    pads. `auto_pad` takes "NOTSET" or "VALID" or "SAME_UPPER" or "SAME_LOWER".
    """
    outputs = applying.apply_all(
        table.MaxPool,
        name,
        x,
        kernel_shape=kernel_shape,
        ceil_mode=ceil_mode,
        storage_order=storage_order,
        strides=strides,
        dilations=dilations,
        pads=pads,
        auto_pad=auto_pad,
    )
    return (outputs[0], outputs[1]) if return_indices else outputs[0]


def average_pool(
    x: Operand,
    kernel_shape: Integers,
    *,
    ceil_mode: bool = False,
    count_include_pad: bool = False,
    strides: Integers | None = None,
    dilations: Integers | None = None,
    pads: Integers | None = None,
    auto_pad: str = "NOTSET",
    name: str | None = None,
) -> Node:
    """Each window's mean.

    `ceil_mode`: Keeps a last window that reaches past the padding. `pads`: The padding before
    each spatial axis, and then that after each. `auto_pad`: It stands in place of pads.
    `auto_pad` takes "NOTSET" or "VALID" or "SAME_UPPER" or "SAME_LOWER".
    """
    return applying.apply(
        table.AveragePool,
        name,
        x,
        kernel_shape=kernel_shape,
        ceil_mode=ceil_mode,
        count_include_pad=count_include_pad,
        strides=strides,
        dilations=dilations,
        pads=pads,
        auto_pad=auto_pad,
    )


def global_max_pool(x: Operand, *, name: str | None = None) -> Node:
    """Each channel's greatest element. The other axes stay, with size 1."""
    return applying.apply_simple(table.GlobalMaxPool, name, x)


def global_average_pool(x: Operand, *, name: str | None = None) -> Node:
    """Each channel's mean. The other axes stay, with size 1."""
    return applying.apply_simple(table.GlobalAveragePool, name, x)


def identity(x: Operand, *, name: str | None = None) -> Node:
    """`x`, on the device of the current scope."""
    return applying.apply_simple(table.Identity, name, x)


def reshape(
    x: Operand,
    shape: Deciding,
    *,
    allowzero: bool = False,
    name: str | None = None,
) -> Node:
    """One size may be -1. A 0 copies the size that `x` has there, unless `allowzero` is set."""
    return applying.apply(table.Reshape, name, x, shape, allowzero=allowzero)


def flatten(x: Operand, axis: int = 1, *, name: str | None = None) -> Node:
    """A matrix whose rows are the axes before `axis`."""
    return applying.apply(table.Flatten, name, x, axis=axis)


def squeeze(x: Operand, axes: Deciding | None = None, *, name: str | None = None) -> Node:
    """Drops axes of size 1: those given, or all."""
    return applying.apply(table.Squeeze, name, x, axes)


def unsqueeze(x: Operand, axes: Deciding, *, name: str | None = None) -> Node:
    """Inserts axes of size 1, at these places in the result."""
    return applying.apply(table.Unsqueeze, name, x, axes)


def transpose(x: Operand, perm: Integers | None = None, *, name: str | None = None) -> Node:
    """Axis `i` of the result is axis `perm[i]` of `x`. The default reverses them."""
    return applying.apply(table.Transpose, name, x, perm=perm)


def expand(x: Operand, shape: Deciding, *, name: str | None = None) -> Node:
    """`x` broadcast with a tensor of that shape."""
    return applying.apply(table.Expand, name, x, shape)


def slice(
    x: Operand,
    starts: Deciding,
    ends: Deciding,
    axes: Deciding | None = None,
    steps: Deciding | None = None,
    *,
    name: str | None = None,
) -> Node:
    """From `starts` up to `ends`. Negative bounds count from the end, and all are clamped."""
    return applying.apply(table.Slice, name, x, starts, ends, axes, steps)


def concat(tensors: Iterable[Operand], axis: int = 0, *, name: str | None = None) -> Node:
    """Joins tensors along `axis`."""
    return applying.apply(table.Concat, name, tensors, axis=axis)


def gather(x: Operand, indices: Operand, axis: int = 0, *, name: str | None = None) -> Node:
    """The entries at `indices` along `axis`. Negative indices count from the end."""
    return applying.apply(table.Gather, name, x, indices, axis=axis)


def pad(
    x: Operand,
    pads: Pads,
    constant_value: Operand | None = None,
    axes: Deciding | None = None,
    *,
    mode: str = "constant",
    name: str | None = None,
) -> Node:
    """`pads` has the amount before each axis, and then that after each. A negative one cuts.

    `mode` takes "constant" or "reflect" or "edge" or "wrap".
    """
    return applying.apply(table.Pad, name, x, pads, constant_value, axes, mode=mode)


def tan(x: Operand, *, name: str | None = None) -> Node:
    """The tangent of each element."""
    return applying.apply_simple(table.Tan, name, x)


def asin(x: Operand, *, name: str | None = None) -> Node:
    """The inverse sine of each element."""
    return applying.apply_simple(table.Asin, name, x)


def acos(x: Operand, *, name: str | None = None) -> Node:
    """The inverse cosine of each element."""
    return applying.apply_simple(table.Acos, name, x)


def atan(x: Operand, *, name: str | None = None) -> Node:
    """The inverse tangent of each element."""
    return applying.apply_simple(table.Atan, name, x)


def sinh(x: Operand, *, name: str | None = None) -> Node:
    """The hyperbolic sine of each element."""
    return applying.apply_simple(table.Sinh, name, x)


def cosh(x: Operand, *, name: str | None = None) -> Node:
    """The hyperbolic cosine of each element."""
    return applying.apply_simple(table.Cosh, name, x)


def asinh(x: Operand, *, name: str | None = None) -> Node:
    """The inverse hyperbolic sine of each element."""
    return applying.apply_simple(table.Asinh, name, x)


def acosh(x: Operand, *, name: str | None = None) -> Node:
    """The inverse hyperbolic cosine of each element."""
    return applying.apply_simple(table.Acosh, name, x)


def atanh(x: Operand, *, name: str | None = None) -> Node:
    """The inverse hyperbolic tangent of each element."""
    return applying.apply_simple(table.Atanh, name, x)


def log1p(x: Operand, *, name: str | None = None) -> Node:
    """`log(1 + x)`, which stays accurate near 0."""
    return applying.apply_simple(table.Log1p, name, x)


def expm1(x: Operand, *, name: str | None = None) -> Node:
    """`exp(x) - 1`, which stays accurate near 0."""
    return applying.apply_simple(table.Expm1, name, x)


def atan2(x: Operand, y: Operand, *, name: str | None = None) -> Node:
    """The angle whose tangent is `x / y`, in the quadrant that their signs give."""
    return applying.apply_simple(table.Atan2, name, x, y)


def celu(x: Operand, *, alpha: float = 1.0, name: str | None = None) -> Node:
    """`x` where it is positive, and `alpha * (exp(x / alpha) - 1)` elsewhere."""
    return applying.apply(table.Celu, name, x, alpha=alpha)


def shrink(x: Operand, *, bias: float = 0.0, lambd: float = 0.5, name: str | None = None) -> Node:
    """0 where `x` is within `lambd` of 0. Elsewhere it moves `x` towards 0 by `bias`."""
    return applying.apply(table.Shrink, name, x, bias=bias, lambd=lambd)


def reduce_log_sum_exp(
    x: Operand,
    axes: Deciding | None = None,
    *,
    axis: Deciding | None = None,
    keepdims: bool = False,
    dtype: DTypeLike | None = None,
    name: str | None = None,
) -> Node:
    """The logarithm of the sum of `exp(x)` over `axes`, with no overflow on the way.

    `axis` is NumPy's name for `axes`. `dtype` is what to compute in. `keepdims`: Leaves the
    reduced axes in the result, with size 1.
    """
    return applying.reduce(
        table.ReduceLogSumExp,
        name,
        x,
        axes,
        keepdims=keepdims,
        axis=axis,
        dtype=dtype,
    )


def bitwise_and(a: Operand, b: Operand, *, name: str | None = None) -> Node:
    """The bits that are set in both integers."""
    return applying.apply_simple(table.BitwiseAnd, name, a, b)


def bitwise_or(a: Operand, b: Operand, *, name: str | None = None) -> Node:
    """The bits that are set in either integer."""
    return applying.apply_simple(table.BitwiseOr, name, a, b)


def bitwise_xor(a: Operand, b: Operand, *, name: str | None = None) -> Node:
    """The bits that are set in just one of two integers."""
    return applying.apply_simple(table.BitwiseXor, name, a, b)


def bitwise_not(x: Operand, *, name: str | None = None) -> Node:
    """Flips every bit."""
    return applying.apply_simple(table.BitwiseNot, name, x)


def bit_shift(x: Operand, y: Operand, direction: str, *, name: str | None = None) -> Node:
    """Shifts `x` by `y` bits, as NumPy does. A shift to the right keeps the sign.

    `direction` takes "LEFT" or "RIGHT".
    """
    return applying.apply(table.BitShift, name, x, y, direction=direction)


def bit_cast(x: Operand, to: DTypeLike, *, name: str | None = None) -> Node:
    """The same bits, read as another dtype of the same size."""
    return applying.apply(table.BitCast, name, x, to=to)


def gather_elements(
    x: Operand,
    indices: Operand,
    axis: int = 0,
    *,
    name: str | None = None,
) -> Node:
    """Picks an element along `axis` for each of `indices`, like NumPy's `take_along_axis`."""
    return applying.apply(table.GatherElements, name, x, indices, axis=axis)


def gather_nd(
    x: Operand,
    indices: Operand,
    *,
    batch_dims: int = 0,
    name: str | None = None,
) -> Node:
    """The slices of `x` at the coordinates in the last axis of `indices`."""
    return applying.apply(table.GatherND, name, x, indices, batch_dims=batch_dims)


def scatter_elements(
    x: Operand,
    indices: Operand,
    updates: Operand,
    axis: int = 0,
    *,
    reduction: str = "none",
    name: str | None = None,
) -> Node:
    """`x` with each update merged in at its index along `axis`. With no reduction the last wins.

    `reduction` takes "none" or "add" or "mul" or "max" or "min".
    """
    return applying.apply(
        table.ScatterElements,
        name,
        x,
        indices,
        updates,
        axis=axis,
        reduction=reduction,
    )


def scatter_nd(
    x: Operand,
    indices: Operand,
    updates: Operand,
    *,
    reduction: str = "none",
    name: str | None = None,
) -> Node:
    """`x` with slices merged in at the coordinates in the last axis of `indices`.

    `reduction` takes "none" or "add" or "mul" or "max" or "min".
    """
    return applying.apply(table.ScatterND, name, x, indices, updates, reduction=reduction)


def tensor_scatter(
    x: Operand,
    update: Operand,
    write_indices: Operand | None = None,
    *,
    axis: int = -2,
    mode: str = "linear",
    name: str | None = None,
) -> Node:
    """The cache `x`, with each sample's `update` written along `axis` from its write index.

    `mode` takes "linear" or "circular".
    """
    return applying.apply(table.TensorScatter, name, x, update, write_indices, axis=axis, mode=mode)


def reverse_sequence(
    x: Operand,
    sequence_lens: Operand,
    *,
    batch_axis: int = 1,
    time_axis: int = 0,
    name: str | None = None,
) -> Node:
    """Reverses the first `sequence_lens` steps of each sequence in a batch."""
    return applying.apply(
        table.ReverseSequence,
        name,
        x,
        sequence_lens,
        batch_axis=batch_axis,
        time_axis=time_axis,
    )


def one_hot(
    x: Operand,
    depth: int | Node,
    values: Operand,
    axis: int = -1,
    *,
    name: str | None = None,
) -> Node:
    """A new axis of size `depth`, with `values[1]` at each index in `x` and `values[0]`
    elsewhere.
    """
    return applying.apply(table.OneHot, name, x, depth, values, axis=axis)


def cumsum(
    x: Operand,
    axis: int | Node,
    *,
    exclusive: bool = False,
    reverse: bool = False,
    name: str | None = None,
) -> Node:
    """The running sums along `axis`. With `exclusive`, each leaves out its own element."""
    return applying.apply(table.CumSum, name, x, axis, exclusive=exclusive, reverse=reverse)


def cumprod(
    x: Operand,
    axis: int | Node,
    *,
    exclusive: bool = False,
    reverse: bool = False,
    name: str | None = None,
) -> Node:
    """The running products along `axis`. With `exclusive`, each leaves out its own element."""
    return applying.apply(table.CumProd, name, x, axis, exclusive=exclusive, reverse=reverse)


def top_k(
    x: Operand,
    k: int | Node,
    axis: int = -1,
    *,
    largest: bool = True,
    sorted: bool = True,
    name: str | None = None,
) -> tuple[Node, Node]:
    """The `k` largest or smallest elements along `axis`, in order, and their indices.

    It returns (Values, Indices).
    """
    outputs = applying.apply_all(table.TopK, name, x, k, axis=axis, largest=largest, sorted=sorted)
    return outputs[0], outputs[1]


def sort(x: Operand, axis: int = -1, *, descending: bool = False, name: str | None = None) -> Node:
    """Sorts along `axis`. NaN is the greatest value."""
    return applying.apply(table.Sort, name, x, axis=axis, descending=descending)


def argsort(
    x: Operand,
    axis: int = -1,
    *,
    descending: bool = False,
    name: str | None = None,
) -> Node:
    """The indices that sort `x` along `axis`. Equal elements keep their order."""
    return applying.apply(table.ArgSort, name, x, axis=axis, descending=descending)


def hardmax(x: Operand, axis: int = -1, *, name: str | None = None) -> Node:
    """1 at the first greatest element along `axis`, and 0 elsewhere."""
    return applying.apply(table.Hardmax, name, x, axis=axis)


def tile(x: Operand, repeats: Deciding, *, name: str | None = None) -> Node:
    """Repeats `x` along each axis, as many times as `repeats` says."""
    return applying.apply(table.Tile, name, x, repeats)


def trilu(
    x: Operand,
    k: Operand | None = None,
    *,
    upper: bool = True,
    name: str | None = None,
) -> Node:
    """Keeps the upper or lower triangle of each matrix, from diagonal `k`. The rest is 0."""
    return applying.apply(table.Trilu, name, x, k, upper=upper)


def depth_to_space(
    x: Operand,
    blocksize: int,
    *,
    mode: str = "DCR",
    name: str | None = None,
) -> Node:
    """Moves channels into square blocks of pixels. The mode CRD is PyTorch's `pixel_shuffle`.

    `mode` takes "DCR" or "CRD".
    """
    return applying.apply(table.DepthToSpace, name, x, blocksize=blocksize, mode=mode)


def space_to_depth(x: Operand, blocksize: int, *, name: str | None = None) -> Node:
    """Moves square blocks of pixels into channels."""
    return applying.apply(table.SpaceToDepth, name, x, blocksize=blocksize)


def hard_sigmoid(
    x: Operand,
    *,
    alpha: float = 0.2,
    beta: float = 0.5,
    name: str | None = None,
) -> Node:
    """`alpha` * x + `beta`, kept between 0 and 1."""
    return applying.apply(table.HardSigmoid, name, x, alpha=alpha, beta=beta)


def hard_swish(x: Operand, *, name: str | None = None) -> Node:
    """x times x / 6 + 0.5, which is kept between 0 and 1."""
    return applying.apply_simple(table.HardSwish, name, x)


def mish(x: Operand, *, name: str | None = None) -> Node:
    """x * tanh(softplus(x))."""
    return applying.apply_simple(table.Mish, name, x)


def softsign(x: Operand, *, name: str | None = None) -> Node:
    """x / (1 + abs(x))."""
    return applying.apply_simple(table.Softsign, name, x)


def swish(x: Operand, *, alpha: float = 1.0, name: str | None = None) -> Node:
    """x * sigmoid(`alpha` * x), which is also called SiLU."""
    return applying.apply(table.Swish, name, x, alpha=alpha)


def selu(
    x: Operand,
    *,
    alpha: float = 1.6732631921768188,
    gamma: float = 1.0507010221481323,
    name: str | None = None,
) -> Node:
    """`gamma` * elu(x, `alpha`)."""
    return applying.apply(table.Selu, name, x, alpha=alpha, gamma=gamma)


def thresholded_relu(x: Operand, *, alpha: float = 1.0, name: str | None = None) -> Node:
    """x where it is greater than `alpha`, and 0 elsewhere."""
    return applying.apply(table.ThresholdedRelu, name, x, alpha=alpha)


def prelu(x: Operand, slope: Operand, *, name: str | None = None) -> Node:
    """`slope` * x where x is negative, and x elsewhere."""
    return applying.apply_simple(table.PRelu, name, x, slope)


def reduce_l1(
    x: Operand,
    axes: Deciding | None = None,
    *,
    axis: Deciding | None = None,
    keepdims: bool = False,
    dtype: DTypeLike | None = None,
    name: str | None = None,
) -> Node:
    """The sum of the absolute values over `axes`.

    `axis` is NumPy's name for `axes`. `dtype` is what to compute in. `keepdims`: Leaves the
    reduced axes in the result, with size 1.
    """
    return applying.reduce(table.ReduceL1, name, x, axes, keepdims=keepdims, axis=axis, dtype=dtype)


def reduce_l2(
    x: Operand,
    axes: Deciding | None = None,
    *,
    axis: Deciding | None = None,
    keepdims: bool = False,
    dtype: DTypeLike | None = None,
    name: str | None = None,
) -> Node:
    """The Euclidean norm over `axes`.

    `axis` is NumPy's name for `axes`. `dtype` is what to compute in. `keepdims`: Leaves the
    reduced axes in the result, with size 1.
    """
    return applying.reduce(table.ReduceL2, name, x, axes, keepdims=keepdims, axis=axis, dtype=dtype)


def reduce_sum_square(
    x: Operand,
    axes: Deciding | None = None,
    *,
    axis: Deciding | None = None,
    keepdims: bool = False,
    dtype: DTypeLike | None = None,
    name: str | None = None,
) -> Node:
    """The sum of the squares over `axes`.

    `axis` is NumPy's name for `axes`. `dtype` is what to compute in. `keepdims`: Leaves the
    reduced axes in the result, with size 1.
    """
    return applying.reduce(
        table.ReduceSumSquare,
        name,
        x,
        axes,
        keepdims=keepdims,
        axis=axis,
        dtype=dtype,
    )


def reduce_log_sum(
    x: Operand,
    axes: Deciding | None = None,
    *,
    axis: Deciding | None = None,
    keepdims: bool = False,
    dtype: DTypeLike | None = None,
    name: str | None = None,
) -> Node:
    """The logarithm of the sum over `axes`.

    `axis` is NumPy's name for `axes`. `dtype` is what to compute in. `keepdims`: Leaves the
    reduced axes in the result, with size 1.
    """
    return applying.reduce(
        table.ReduceLogSum,
        name,
        x,
        axes,
        keepdims=keepdims,
        axis=axis,
        dtype=dtype,
    )


def instance_normalization(
    x: Operand,
    scale: Operand,
    bias: Operand,
    *,
    epsilon: float = 1e-05,
    name: str | None = None,
) -> Node:
    """Gives each channel of each sample mean 0 and variance 1, then scales it."""
    return applying.apply(table.InstanceNormalization, name, x, scale, bias, epsilon=epsilon)


def group_normalization(
    x: Operand,
    scale: Operand,
    bias: Operand,
    num_groups: int,
    *,
    epsilon: float = 1e-05,
    name: str | None = None,
) -> Node:
    """Gives each group of channels mean 0 and variance 1, then scales each channel."""
    return applying.apply(
        table.GroupNormalization,
        name,
        x,
        scale,
        bias,
        num_groups=num_groups,
        epsilon=epsilon,
    )


def rms_normalization(
    x: Operand,
    scale: Operand,
    axis: int = -1,
    *,
    epsilon: float = 1e-05,
    name: str | None = None,
) -> Node:
    """Divides by the root mean square over the axes from `axis` on, then scales."""
    return applying.apply(table.RMSNormalization, name, x, scale, axis=axis, epsilon=epsilon)


def lp_normalization(x: Operand, axis: int = -1, *, p: int = 2, name: str | None = None) -> Node:
    """Divides by the norm along `axis`. Zeros stay zeros."""
    return applying.apply(table.LpNormalization, name, x, axis=axis, p=p)


def lrn(
    x: Operand,
    size: int,
    *,
    alpha: float = 0.0001,
    beta: float = 0.75,
    bias: float = 1.0,
    name: str | None = None,
) -> Node:
    """Local response normalization, over `size` neighbouring channels."""
    return applying.apply(table.LRN, name, x, size=size, alpha=alpha, beta=beta, bias=bias)


def lp_pool(
    x: Operand,
    kernel_shape: Integers,
    *,
    p: int = 2,
    ceil_mode: bool = False,
    strides: Integers | None = None,
    dilations: Integers | None = None,
    pads: Integers | None = None,
    auto_pad: str = "NOTSET",
    name: str | None = None,
) -> Node:
    """Each window's `p`-norm.

    `ceil_mode`: Keeps a last window that reaches past the padding. `pads`: The padding before
    each spatial axis, and then that after each. `auto_pad`: It stands in place of pads.
    `auto_pad` takes "NOTSET" or "VALID" or "SAME_UPPER" or "SAME_LOWER".
    """
    return applying.apply(
        table.LpPool,
        name,
        x,
        kernel_shape=kernel_shape,
        p=p,
        ceil_mode=ceil_mode,
        strides=strides,
        dilations=dilations,
        pads=pads,
        auto_pad=auto_pad,
    )


def conv_transpose(
    x: Operand,
    weights: Operand,
    bias: Operand | None = None,
    *,
    group: int = 1,
    kernel_shape: Integers | None = None,
    strides: Integers | None = None,
    dilations: Integers | None = None,
    pads: Integers | None = None,
    output_padding: Integers | None = None,
    output_shape: Integers | None = None,
    auto_pad: str = "NOTSET",
    name: str | None = None,
) -> Node:
    """A transposed convolution, whose weights are [channels, output channels / group, ...].

    `pads`: The padding before each spatial axis, and then that after each. `auto_pad`: It stands
    in place of pads. `auto_pad` takes "NOTSET" or "VALID" or "SAME_UPPER" or "SAME_LOWER".
    """
    return applying.apply(
        table.ConvTranspose,
        name,
        x,
        weights,
        bias,
        group=group,
        kernel_shape=kernel_shape,
        strides=strides,
        dilations=dilations,
        pads=pads,
        output_padding=output_padding,
        output_shape=output_shape,
        auto_pad=auto_pad,
    )


def resize(
    x: Operand,
    *,
    roi: Iterable[float] | Node | None = None,
    scales: Iterable[float] | Node | None = None,
    sizes: Deciding | None = None,
    mode: str = "nearest",
    axes: Integers | None = None,
    coordinate_transformation_mode: str = "half_pixel",
    nearest_mode: str = "round_prefer_floor",
    keep_aspect_ratio_policy: str = "stretch",
    antialias: bool = False,
    exclude_outside: bool = False,
    cubic_coeff_a: float = -0.75,
    extrapolation_value: float = 0.0,
    name: str | None = None,
) -> Node:
    """Resamples to `sizes`, or by `scales`, which have a number for each of `axes`.

    `mode` takes "nearest" or "linear" or "cubic". `coordinate_transformation_mode` takes
    "half_pixel" or "half_pixel_symmetric" or "pytorch_half_pixel" or "align_corners" or
    "asymmetric" or "tf_crop_and_resize" or "tf_half_pixel_for_nn". `nearest_mode` takes
    "round_prefer_floor" or "round_prefer_ceil" or "floor" or "ceil". `keep_aspect_ratio_policy`
    takes "stretch" or "not_larger" or "not_smaller".
    """
    return applying.apply(
        table.Resize,
        name,
        x,
        roi,
        scales,
        sizes,
        mode=mode,
        axes=axes,
        coordinate_transformation_mode=coordinate_transformation_mode,
        nearest_mode=nearest_mode,
        keep_aspect_ratio_policy=keep_aspect_ratio_policy,
        antialias=antialias,
        exclude_outside=exclude_outside,
        cubic_coeff_a=cubic_coeff_a,
        extrapolation_value=extrapolation_value,
    )


def grid_sample(
    x: Operand,
    grid: Operand,
    *,
    mode: str = "linear",
    padding_mode: str = "zeros",
    align_corners: bool = False,
    name: str | None = None,
) -> Node:
    """Samples each channel at the points of `grid`, whose coordinates run from -1 to 1.

    `mode` takes "linear" or "nearest" or "cubic". `padding_mode` takes "zeros" or "border" or
    "reflection".
    """
    return applying.apply(
        table.GridSample,
        name,
        x,
        grid,
        mode=mode,
        padding_mode=padding_mode,
        align_corners=align_corners,
    )


def center_crop_pad(
    x: Operand,
    shape: Deciding,
    *,
    axes: Integers | None = None,
    name: str | None = None,
) -> Node:
    """Crops `axes`, or pads them with zeros, to `shape`, keeping the centre."""
    return applying.apply(table.CenterCropPad, name, x, shape, axes=axes)


@overload
def attention(
    q: Operand,
    k: Operand,
    v: Operand,
    *,
    attn_mask: Operand | None = None,
    past_key: Operand | None = None,
    past_value: Operand | None = None,
    nonpad_kv_seqlen: Operand | None = None,
    is_causal: bool = False,
    scale: float | None = None,
    q_num_heads: int | None = None,
    kv_num_heads: int | None = None,
    softcap: float = 0.0,
    qk_matmul_output_mode: int = 0,
    softmax_precision: int | None = None,
    return_present: Literal[False] = False,
    name: str | None = None,
) -> Node: ...
@overload
def attention(
    q: Operand,
    k: Operand,
    v: Operand,
    *,
    attn_mask: Operand | None = None,
    past_key: Operand | None = None,
    past_value: Operand | None = None,
    nonpad_kv_seqlen: Operand | None = None,
    is_causal: bool = False,
    scale: float | None = None,
    q_num_heads: int | None = None,
    kv_num_heads: int | None = None,
    softcap: float = 0.0,
    qk_matmul_output_mode: int = 0,
    softmax_precision: int | None = None,
    return_present: Literal[True],
    name: str | None = None,
) -> tuple[Node, Node, Node, Node]: ...
def attention(
    q: Operand,
    k: Operand,
    v: Operand,
    *,
    attn_mask: Operand | None = None,
    past_key: Operand | None = None,
    past_value: Operand | None = None,
    nonpad_kv_seqlen: Operand | None = None,
    is_causal: bool = False,
    scale: float | None = None,
    q_num_heads: int | None = None,
    kv_num_heads: int | None = None,
    softcap: float = 0.0,
    qk_matmul_output_mode: int = 0,
    softmax_precision: int | None = None,
    return_present: bool = False,
    name: str | None = None,
) -> Node | tuple[Node, Node, Node, Node]:
    """Scaled dot-product attention. The queries `q` are [batch, heads, length, size].

    With `return_present`, it returns (Y, present_key, present_value, qk_matmul_output).
    """
    outputs = applying.apply_all(
        table.Attention,
        name,
        q,
        k,
        v,
        attn_mask,
        past_key,
        past_value,
        nonpad_kv_seqlen,
        is_causal=is_causal,
        scale=scale,
        q_num_heads=q_num_heads,
        kv_num_heads=kv_num_heads,
        softcap=softcap,
        qk_matmul_output_mode=qk_matmul_output_mode,
        softmax_precision=softmax_precision,
    )
    return (outputs[0], outputs[1], outputs[2], outputs[3]) if return_present else outputs[0]


def rotary_embedding(
    x: Operand,
    cos_cache: Operand,
    sin_cache: Operand,
    position_ids: Operand | None = None,
    *,
    interleaved: bool = False,
    rotary_embedding_dim: int = 0,
    num_heads: int | None = None,
    name: str | None = None,
) -> Node:
    """Rotates pairs of each head's elements by the angles of their position."""
    return applying.apply(
        table.RotaryEmbedding,
        name,
        x,
        cos_cache,
        sin_cache,
        position_ids,
        interleaved=interleaved,
        rotary_embedding_dim=rotary_embedding_dim,
        num_heads=num_heads,
    )


def rnn(
    x: Operand,
    weights: Operand,
    r: Operand,
    *,
    bias: Operand | None = None,
    sequence_lens: Operand | None = None,
    initial_h: Operand | None = None,
    direction: str = "forward",
    hidden_size: int | None = None,
    layout: int = 0,
    clip: float | None = None,
    activations: Iterable[str] | None = None,
    activation_alpha: Iterable[float] | None = None,
    activation_beta: Iterable[float] | None = None,
    name: str | None = None,
) -> tuple[Node, Node]:
    """A plain recurrent layer over [time, batch, size]: all states, and the last.

    It returns (Y, Y_h). `direction` takes "forward" or "reverse" or "bidirectional".
    `activations` takes "Sigmoid" or "Tanh" or "Relu" or "Softsign" or "Softplus" or "Elu" or
    "LeakyRelu" or "ThresholdedRelu" or "HardSigmoid" or "Affine" or "ScaledTanh".
    """
    outputs = applying.apply_all(
        table.RNN,
        name,
        x,
        weights,
        r,
        bias,
        sequence_lens,
        initial_h,
        direction=direction,
        hidden_size=hidden_size,
        layout=layout,
        clip=clip,
        activations=activations,
        activation_alpha=activation_alpha,
        activation_beta=activation_beta,
    )
    return outputs[0], outputs[1]


def gru(
    x: Operand,
    weights: Operand,
    r: Operand,
    *,
    bias: Operand | None = None,
    sequence_lens: Operand | None = None,
    initial_h: Operand | None = None,
    direction: str = "forward",
    hidden_size: int | None = None,
    layout: int = 0,
    clip: float | None = None,
    activations: Iterable[str] | None = None,
    activation_alpha: Iterable[float] | None = None,
    activation_beta: Iterable[float] | None = None,
    linear_before_reset: bool = False,
    name: str | None = None,
) -> tuple[Node, Node]:
    """A GRU layer over [time, batch, size]: all states, and the last.

    It returns (Y, Y_h). `direction` takes "forward" or "reverse" or "bidirectional".
    `activations` takes "Sigmoid" or "Tanh" or "Relu" or "Softsign" or "Softplus" or "Elu" or
    "LeakyRelu" or "ThresholdedRelu" or "HardSigmoid" or "Affine" or "ScaledTanh".
    """
    outputs = applying.apply_all(
        table.GRU,
        name,
        x,
        weights,
        r,
        bias,
        sequence_lens,
        initial_h,
        direction=direction,
        hidden_size=hidden_size,
        layout=layout,
        clip=clip,
        activations=activations,
        activation_alpha=activation_alpha,
        activation_beta=activation_beta,
        linear_before_reset=linear_before_reset,
    )
    return outputs[0], outputs[1]


def lstm(
    x: Operand,
    weights: Operand,
    r: Operand,
    *,
    bias: Operand | None = None,
    sequence_lens: Operand | None = None,
    initial_h: Operand | None = None,
    initial_c: Operand | None = None,
    p: Operand | None = None,
    direction: str = "forward",
    hidden_size: int | None = None,
    layout: int = 0,
    clip: float | None = None,
    activations: Iterable[str] | None = None,
    activation_alpha: Iterable[float] | None = None,
    activation_beta: Iterable[float] | None = None,
    input_forget: bool = False,
    name: str | None = None,
) -> tuple[Node, Node, Node]:
    """An LSTM layer over [time, batch, size]: all states, the last, and the last cell.

    It returns (Y, Y_h, Y_c). `direction` takes "forward" or "reverse" or "bidirectional".
    `activations` takes "Sigmoid" or "Tanh" or "Relu" or "Softsign" or "Softplus" or "Elu" or
    "LeakyRelu" or "ThresholdedRelu" or "HardSigmoid" or "Affine" or "ScaledTanh".
    """
    outputs = applying.apply_all(
        table.LSTM,
        name,
        x,
        weights,
        r,
        bias,
        sequence_lens,
        initial_h,
        initial_c,
        p,
        direction=direction,
        hidden_size=hidden_size,
        layout=layout,
        clip=clip,
        activations=activations,
        activation_alpha=activation_alpha,
        activation_beta=activation_beta,
        input_forget=input_forget,
    )
    return outputs[0], outputs[1], outputs[2]


def negative_log_likelihood_loss(
    x: Operand,
    labels: Operand,
    weights: Operand | None = None,
    *,
    reduction: str = "mean",
    ignore_index: int | None = None,
    name: str | None = None,
) -> Node:
    """Minus each label's entry in `x`, which is [batch, classes, ...].

    `reduction` takes "mean" or "sum" or "none".
    """
    return applying.apply(
        table.NegativeLogLikelihoodLoss,
        name,
        x,
        labels,
        weights,
        reduction=reduction,
        ignore_index=ignore_index,
    )


@overload
def softmax_cross_entropy_loss(
    x: Operand,
    labels: Operand,
    weights: Operand | None = None,
    *,
    reduction: str = "mean",
    ignore_index: int | None = None,
    return_log_prob: Literal[False] = False,
    name: str | None = None,
) -> Node: ...
@overload
def softmax_cross_entropy_loss(
    x: Operand,
    labels: Operand,
    weights: Operand | None = None,
    *,
    reduction: str = "mean",
    ignore_index: int | None = None,
    return_log_prob: Literal[True],
    name: str | None = None,
) -> tuple[Node, Node]: ...
def softmax_cross_entropy_loss(
    x: Operand,
    labels: Operand,
    weights: Operand | None = None,
    *,
    reduction: str = "mean",
    ignore_index: int | None = None,
    return_log_prob: bool = False,
    name: str | None = None,
) -> Node | tuple[Node, Node]:
    """The cross entropy of the logits `x`, which are [batch, classes, ...].

    With `return_log_prob`, it returns (output, log_prob). `reduction` takes "mean" or "sum" or
    "none".
    """
    outputs = applying.apply_all(
        table.SoftmaxCrossEntropyLoss,
        name,
        x,
        labels,
        weights,
        reduction=reduction,
        ignore_index=ignore_index,
    )
    return (outputs[0], outputs[1]) if return_log_prob else outputs[0]


def quantize_linear(
    x: Operand,
    scale: Operand,
    zero_point: Operand | None = None,
    *,
    axis: int = 1,
    block_size: int = 0,
    output_dtype: DTypeLike | None = None,
    precision: DTypeLike | None = None,
    name: str | None = None,
) -> Node:
    """x / `scale`, rounded to even, plus `zero_point`, and kept within its dtype."""
    return applying.apply(
        table.QuantizeLinear,
        name,
        x,
        scale,
        zero_point,
        axis=axis,
        block_size=block_size,
        output_dtype=output_dtype,
        precision=precision,
    )


def dequantize_linear(
    x: Operand,
    scale: Operand,
    zero_point: Operand | None = None,
    *,
    axis: int = 1,
    block_size: int = 0,
    output_dtype: DTypeLike | None = None,
    name: str | None = None,
) -> Node:
    """(x - `zero_point`) * `scale`."""
    return applying.apply(
        table.DequantizeLinear,
        name,
        x,
        scale,
        zero_point,
        axis=axis,
        block_size=block_size,
        output_dtype=output_dtype,
    )
