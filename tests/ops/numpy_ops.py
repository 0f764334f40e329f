"""The client's op functions, under the same names, in plain NumPy.

Floats are computed in float64 or wider, and rounded once to the first operand's dtype.
"""

import builtins
import functools
import itertools
import math

import numpy as np

_WIDER = {"float32": float, "float16": float, "bfloat16": float, "float64": np.longdouble}


def _widened(value):
    if isinstance(value, np.ndarray | np.generic):
        return np.asarray(value, _WIDER.get(value.dtype.name))
    return value


def _rounded(function, dtype=None):
    def op(*operands, **options):
        first = next(value for value in operands if isinstance(value, np.ndarray | np.generic))
        result = function(*map(_widened, operands), **options)
        return np.asarray(result).astype(dtype or first.dtype)

    return op


def _fold(function):
    return lambda *terms: functools.reduce(function, terms)


def _quotient(a, b):
    return a / b if a.dtype.kind == "f" else (a - np.fmod(a, b)) // b


def _erfc(x):
    return np.vectorize(math.erfc, otypes=[float])(x.astype(float))


def _gelu(x, approximate="none"):
    if approximate == "none":
        return x * _erfc(-x / math.sqrt(2)) / 2
    return x * (1 + np.tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x**3))) / 2


# IEEE arithmetic is exact in NumPy's own dtypes.
add, sub, mul, neg, abs, sign = np.add, np.subtract, np.multiply, np.negative, np.abs, np.sign
min, max = _fold(np.minimum), _fold(np.maximum)
equal, less, less_or_equal = np.equal, np.less, np.less_equal
greater, greater_or_equal = np.greater, np.greater_equal
and_, or_, xor, not_ = np.logical_and, np.logical_or, np.logical_xor, np.logical_not
is_nan, is_inf, where = np.isnan, np.isinf, np.where

div, pow, clip = _rounded(_quotient), _rounded(np.power), _rounded(np.clip)
mod = _rounded(lambda a, b, fmod=False: np.fmod(a, b) if fmod else np.mod(a, b))
sum = _rounded(_fold(np.add))
mean = _rounded(lambda *terms: _fold(np.add)(*terms) / len(terms))
sqrt, reciprocal, exp, log = map(_rounded, (np.sqrt, np.reciprocal, np.exp, np.log))
sin, cos, tanh = map(_rounded, (np.sin, np.cos, np.tanh))
floor, ceil, round = map(_rounded, (np.floor, np.ceil, np.rint))
erf = _rounded(lambda x: np.vectorize(math.erf, otypes=[float])(x.astype(float)))
relu = _rounded(lambda x: np.maximum(x, 0))
sigmoid = _rounded(lambda x: 1 / (1 + np.exp(-x)))
softplus = _rounded(lambda x: np.logaddexp(x, 0))
leaky_relu = _rounded(lambda x, alpha=0.01: np.where(x < 0, alpha * x, x))
elu = _rounded(lambda x, alpha=1: np.where(x < 0, alpha * np.expm1(x), x))
gelu = _rounded(_gelu)


def cast(x, dtype):
    return x.astype(dtype)


def cast_like(x, like):
    return x.astype(like.dtype)


def _limits(dtype):
    if dtype.kind == "b":
        return False, True
    return (-np.inf, np.inf) if dtype.kind == "f" else (np.iinfo(dtype).min, np.iinfo(dtype).max)


def _mean(x, axis=None, keepdims=False):
    total = x.sum(axis, keepdims=keepdims)
    return total / np.ones_like(x).sum(axis, keepdims=keepdims)


def _in_own_dtype(reduce):
    def op(x, *axes, dtype=None, **options):
        assert x.dtype == (dtype or x.dtype)
        return _rounded(reduce)(x, *axes, **options)

    return op


def _position(find):
    def position(x, axis=None, keepdims=False, select_last_index=False):
        if not select_last_index:
            return find(x, axis, keepdims=keepdims)
        return x.shape[axis] - 1 - find(np.flip(x, axis), axis, keepdims=keepdims)

    return _rounded(position, "int64")


def _log_softmax(x, axis=-1):
    shifted = x - x.max(axis, keepdims=True, initial=-np.inf)
    return shifted - np.log(np.exp(shifted).sum(axis, keepdims=True))


reduce_sum, reduce_prod, reduce_mean = map(_in_own_dtype, (np.sum, np.prod, _mean))
reduce_max = _rounded(lambda x, *axes, **k: x.max(*axes, **k, initial=_limits(x.dtype)[0]))
reduce_min = _rounded(lambda x, *axes, **k: x.min(*axes, **k, initial=_limits(x.dtype)[1]))
arg_max, arg_min = _position(np.argmax), _position(np.argmin)
log_softmax = _rounded(_log_softmax)
softmax = _rounded(lambda x, axis=-1: np.exp(_log_softmax(x, axis)))


@_rounded
def layer_normalization(x, scale, bias=0, axis=-1, epsilon=1e-5):
    axes = tuple(range(axis % x.ndim, x.ndim))
    centred = x - _mean(x, axes, keepdims=True)
    return centred / np.sqrt(_mean(centred**2, axes, keepdims=True) + epsilon) * scale + bias


@_rounded
def batch_normalization(x, scale, bias, mean, variance, epsilon=1e-5):
    last = np.moveaxis(x, 1, -1)
    return np.moveaxis((last - mean) / np.sqrt(variance + epsilon) * scale + bias, -1, 1)


mat_mul, einsum = _rounded(np.matmul), _rounded(np.einsum)


@_rounded
def gemm(a, b, c=0, alpha=1, beta=1, trans_a=False, trans_b=False):
    return alpha * ((a.T if trans_a else a) @ (b.T if trans_b else b)) + beta * c


def _taps(x, kernel_shape, fill, strides=1, dilations=1, pads=0):
    """For each tap of a window, what it sees at every position."""
    rank = x.ndim - 2
    strides, dilations = np.broadcast_to(strides, rank), np.broadcast_to(dilations, rank)
    pairs = np.broadcast_to(pads, 2 * rank).reshape(2, rank).T
    padded = np.pad(x, [(0, 0), (0, 0), *pairs], constant_values=fill)
    room = padded.shape[2:] - (np.broadcast_to(kernel_shape, rank) - 1) * dilations
    for tap in itertools.product(*map(range, np.broadcast_to(kernel_shape, rank))):
        first = tap * dilations
        yield tap, padded[(..., *map(builtins.slice, first, first + room, strides))]


@_rounded
def conv(x, weights, bias=0, group=1, **window):
    total = 0
    for tap, seen in _taps(x, weights.shape[2:], 0, **window):
        groups = zip(np.split(seen, group, 1), np.split(weights[(..., *tap)], group), strict=True)
        total += np.concatenate([np.einsum("nc...,mc->n...m", *pair) for pair in groups], -1)
    return np.moveaxis(total + bias, -1, 1)


@_rounded
def max_pool(x, kernel_shape, **window):
    return max(*(seen for _, seen in _taps(x, kernel_shape, _limits(x.dtype)[0], **window)))


@_rounded
def average_pool(x, kernel_shape, count_include_pad=False, **window):
    def total(values, fill):
        return builtins.sum(seen for _, seen in _taps(values, kernel_shape, fill, **window))

    return total(x, 0) / total(np.ones_like(x), count_include_pad)


def global_max_pool(x):
    return reduce_max(x, tuple(range(2, x.ndim)), keepdims=True)


def global_average_pool(x):
    return reduce_mean(x, tuple(range(2, x.ndim)), keepdims=True)


identity, squeeze, unsqueeze, transpose = np.asarray, np.squeeze, np.expand_dims, np.transpose
concat = np.concatenate


def reshape(x, shape, allowzero=False):
    return x.reshape([x.shape[i] if n == 0 and not allowzero else n for i, n in enumerate(shape)])


def flatten(x, axis=1):
    return x.reshape(math.prod(x.shape[:axis]), math.prod(x.shape[axis:]))


def split(x, sizes, axis=0):
    return np.split(x, np.cumsum(sizes)[:-1], axis)


def gather(x, indices, axis=0):
    return np.take(x, indices, axis)


def expand(x, shape):
    return np.broadcast_to(x, np.broadcast_shapes(x.shape, shape))


def pad(x, pads, constant_value=0, mode="constant"):
    return np.pad(
        x, pads, mode, **({"constant_values": constant_value} if mode == "constant" else {})
    )


def slice(x, start, end, axis, step):
    return np.moveaxis(np.moveaxis(x, axis, 0)[start:end:step], 0, axis)
