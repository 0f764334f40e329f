"""Elementwise ops, products and reductions."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from ..._node import Node
from ..._ops import functions as ops
from ..._ops.building import FLOATS
from .._call import Call, Converter
from .._checks import every
from . import functions
from .functions import widened
from .shapes import same_shapes, size_of

_UNLIKE = "its inputs' shapes do not match, and it does not broadcast"


def _require_alike(call: Call, *nodes: Node) -> None:
    call.require(same_shapes(*nodes), _UNLIKE, "SHAPE_MISMATCH")


def _whole_stays(function: Callable[[Node], Node]) -> Callable[[Node], Node]:
    return lambda x: x if x.dtype.kind in "iu" else function(x)


def _select(call: Call) -> Node:
    """A condition that is a vector chooses rows."""
    extra = call.rank(1) - 1 if call.rank(0) == 1 else 0
    _require_alike(call, call[1], call[2])
    if extra:
        call.require(size_of(call[0], 0) == size_of(call[1], 0), _UNLIKE, "SHAPE_MISMATCH")
    elif call.rank(0):
        _require_alike(call, call[0], call[1])
    condition = ops.unsqueeze(call[0], range(1, extra + 1)) if extra else call[0]
    return ops.where(condition, call[1], call[2])


def _bias_add(call: Call) -> Node:
    extra = call.rank(0) - 2 if call.attr("data_format", "NHWC").startswith("NC") else 0
    call.require(size_of(call[0], -1 - extra) == size_of(call[1], 0), _UNLIKE, "SHAPE_MISMATCH")
    return call[0] + (ops.unsqueeze(call[1], range(1, extra + 1)) if extra else call[1])


def _mat_mul(call: Call) -> Node:
    a, b = call.nodes
    return (a.T if call.attr("transpose_a", False) else a) @ (
        b.T if call.attr("transpose_b", False) else b
    )


def _batch_mat_mul(call: Call) -> Node:
    def operand(index: int, flag: str) -> Node:
        node = call[index].astype(call.attr("Tout", call[index]._dtype))
        if not call.attr(flag, False):
            return node
        rank = call.rank(index)
        return ops.transpose(node, [*range(rank - 2), rank - 1, rank - 2])

    return operand(0, "adj_x") @ operand(1, "adj_y")


def _reduction(reduce: Callable[..., Node]) -> Converter:
    return lambda call: reduce(call[0], call.sizes(1), keepdims=call.attr("keep_dims", False))


def _in_own_dtype(reduce: Callable[..., Node]) -> Callable[..., Node]:
    """TensorFlow does not widen the result for integers, as NumPy does."""
    return lambda x, *axes, **keep: reduce(x, *axes, dtype=x._dtype, **keep)


def _euclidean_norm(x: Node, axes: Any, keepdims: bool) -> Node:
    return widened(lambda y: ops.sqrt(ops.reduce_sum(y * y, axes, keepdims=keepdims)))(x)


def _position(greatest: bool) -> Converter:
    def convert(call: Call) -> Node:
        x = functions.without_nan(call[0], seeks_greatest=greatest)
        found = (ops.arg_max if greatest else ops.arg_min)(x, call.static(1))
        return found.astype(call.attr("output_type", "int64"))

    return convert


def _einsum(call: Call) -> Node:
    """Ours would broadcast a named axis of size 1."""
    equation, fits = call.attr("equation"), []
    sizes: dict[str, Any] = {}
    for term, x in zip(equation.partition("->")[0].split(","), call.nodes, strict=True):
        front, _, back = term.strip().partition("...")
        for axis, label in (*enumerate(front), *enumerate(back, -len(back))):
            if label in sizes:
                fits.append(sizes[label] == size_of(x, axis))
            sizes[label] = size_of(x, axis)
    call.require(every(fits), _UNLIKE, "SHAPE_MISMATCH")
    return ops.einsum(equation, *call.nodes)


def _running(scan: Callable[..., Node]) -> Converter:
    def convert(call: Call) -> Node:
        flags = {name: call.attr(name, False) for name in ("exclusive", "reverse")}
        return scan(call[0], call.static(1), **flags)

    return convert


def _cross_entropy(logits: Node, labels: Node) -> list[Node]:
    loss = -ops.reduce_sum(labels * ops.log_softmax(logits), [-1])
    return [loss, ops.softmax(logits) - labels]


def _sparse_cross_entropy(call: Call) -> list[Node]:
    logits, labels, count = call[0], call[1].astype("int64"), size_of(call[0], -1)
    call.require(size_of(logits, 0) == size_of(labels, 0), _UNLIKE, "SHAPE_MISMATCH")
    problem = "a label is negative, or is not less than the number of classes"
    call.require((labels >= 0) & (labels < count), problem, "INDEX_OUT_OF_RANGE")
    chosen = labels[..., None] == ops.range(count)
    loss = -ops.reduce_sum(ops.where(chosen, ops.log_softmax(logits), 0), [-1])
    return [loss, ops.softmax(logits) - chosen.astype(logits._dtype)]


def _dividing(function: Callable[[Node, Node], Node]) -> Converter:
    return lambda c: function(c[0], c[1] if c[1]._dtype in FLOATS else c.if_taken(c[1], 1))


def _pow(call: Call) -> Node:
    base, exponent = call.nodes
    if base._dtype in FLOATS or (call.is_static(1) and np.all(np.array(call.static(1)) >= 0)):
        return ops.pow(base, exponent)
    call.require(exponent >= 0, "an integer is raised to a negative power")
    return ops.pow(base, ops.maximum(exponent, 0))


def _cast(call: Call) -> Node:
    if call.attr("Truncate", False):
        raise ValueError("a cast that truncates a float's fraction is not supported")
    return ops.cast(call[0], call.attr("DstT"))


def _alike(function: Callable[..., Node]) -> Converter:
    def convert(call: Call) -> Node:
        _require_alike(call, *call.nodes)
        return function(*call.nodes)

    return convert


_PLAIN: dict[str, Callable[..., Node]] = {
    "Abs": ops.abs,
    "Neg": ops.neg,
    "Sign": ops.sign,
    "Sqrt": ops.sqrt,
    "Rsqrt": widened(lambda x: ops.reciprocal(ops.sqrt(x))),
    "Square": lambda x: x * x,
    "Reciprocal": ops.reciprocal,
    "Inv": ops.reciprocal,
    "Exp": ops.exp,
    "Expm1": ops.expm1,
    "Log": ops.log,
    "Log1p": ops.log1p,
    "Sin": ops.sin,
    "Cos": ops.cos,
    "Tan": ops.tan,
    "Asin": ops.asin,
    "Acos": ops.acos,
    "Atan": ops.atan,
    "Atan2": ops.atan2,
    "Sinh": ops.sinh,
    "Cosh": ops.cosh,
    "Tanh": ops.tanh,
    "Asinh": ops.asinh,
    "Acosh": ops.acosh,
    "Atanh": ops.atanh,
    "Erf": ops.erf,
    "Erfc": widened(functions.erfc),
    "Floor": ops.floor,
    "Ceil": ops.ceil,
    "Round": _whole_stays(ops.round),
    "Rint": ops.round,
    "IsNan": ops.is_nan,
    "IsInf": ops.is_inf,
    "IsFinite": lambda x: ~(ops.is_nan(x) | ops.is_inf(x)),
    "Sigmoid": ops.sigmoid,
    "Softplus": ops.softplus,
    "Softsign": lambda x: x / (abs(x) + 1),
    "Relu": ops.relu,
    "Relu6": lambda x: ops.clip(x, 0, 6),
    "Elu": ops.elu,
    "Selu": lambda x: ops.elu(x, 1.6732632423543772) * 1.0507009873554805,
    "Softmax": ops.softmax,
    "LogSoftmax": ops.log_softmax,
    "L2Loss": lambda x: ops.reduce_sum(x * x) * 0.5,
    "Add": ops.add,
    "AddV2": ops.add,
    "Sub": ops.sub,
    "Mul": ops.mul,
    "Maximum": ops.maximum,
    "Minimum": ops.minimum,
    "ClipByValue": lambda x, low, high: ops.maximum(ops.minimum(x, high), low),
    "SquaredDifference": lambda a, b: (a - b) * (a - b),
    "DivNoNan": lambda a, b: ops.where(b == 0, b, a / b),
    "MulNoNan": lambda a, b: ops.where(b == 0, b, a * b),
    "Xdivy": lambda a, b: ops.where(a == 0, a, a / b),
    "Xlogy": lambda a, b: ops.where(a == 0, a, a * ops.log(b)),
    "Xlog1py": lambda a, b: ops.where(a == 0, a, a * ops.log1p(b)),
    "Less": ops.less,
    "LessEqual": ops.less_or_equal,
    "Greater": ops.greater,
    "GreaterEqual": ops.greater_or_equal,
    "Equal": ops.equal,
    "NotEqual": lambda a, b: a != b,
    "LogicalAnd": ops.and_,
    "LogicalOr": ops.or_,
    "LogicalNot": ops.not_,
    "BitwiseAnd": ops.bitwise_and,
    "BitwiseOr": ops.bitwise_or,
    "BitwiseXor": ops.bitwise_xor,
    "Invert": ops.bitwise_not,
    "LeftShift": lambda x, by: functions.shifted(x, by, "LEFT"),
    "RightShift": lambda x, by: functions.shifted(x, by, "RIGHT"),
    "SelectV2": ops.where,
}
_DIVIDING: dict[str, Callable[[Node, Node], Node]] = {
    "Div": ops.div,
    "RealDiv": ops.div,
    "TruncateDiv": lambda a, b: _whole_stays(lambda q: ops.sign(q) * ops.floor(abs(q)))(
        ops.div(a, b)
    ),
    "FloorDiv": lambda a, b: a // b if a.dtype.kind in "iu" else ops.floor(a / b),
    "FloorMod": ops.mod,
    "Mod": lambda a, b: ops.mod(a, b, fmod=True),
    "TruncateMod": lambda a, b: ops.mod(a, b, fmod=True),
}
_NOT_BROADCASTING: dict[str, Callable[..., Node]] = {
    "AddN": lambda *terms: ops.add_n(terms),
    "AccumulateNV2": lambda *terms: ops.add_n(terms),
    "ReluGrad": lambda gradient, x: gradient * (x > 0).astype(x._dtype),
    "TanhGrad": lambda y, gradient: gradient * ((1 - y) * (1 + y)),
    "SigmoidGrad": lambda y, gradient: (1 - y) * y * gradient,
}


def _on_inputs(function: Callable[..., Node]) -> Converter:
    return lambda call: function(*call.nodes)


CONVERTERS: dict[str, Converter] = {
    **{op: _on_inputs(function) for op, function in _PLAIN.items()},
    **{op: _dividing(function) for op, function in _DIVIDING.items()},
    **{op: _alike(function) for op, function in _NOT_BROADCASTING.items()},
    **dict.fromkeys(["BatchMatMul", "BatchMatMulV2", "BatchMatMulV3"], _batch_mat_mul),
    **dict.fromkeys(["BiasAdd", "BiasAddV1"], _bias_add),
    "Cast": _cast,
    "Pow": _pow,
    "LeakyRelu": lambda c: ops.leaky_relu(c[0], c.attr("alpha", 0.2)),
    "ApproximateEqual": lambda c: abs(c[0] - c[1]) < c.attr("tolerance", 1e-5),
    "Select": _select,
    "MatMul": _mat_mul,
    "Einsum": _einsum,
    "Sum": _reduction(_in_own_dtype(ops.reduce_sum)),
    "Mean": _reduction(_in_own_dtype(ops.reduce_mean)),
    "Prod": _reduction(_in_own_dtype(ops.reduce_prod)),
    "Max": _reduction(ops.reduce_max),
    "Min": _reduction(ops.reduce_min),
    "Any": _reduction(ops.reduce_max),
    "All": _reduction(ops.reduce_min),
    "EuclideanNorm": _reduction(_euclidean_norm),
    "ArgMax": _position(greatest=True),
    "ArgMin": _position(greatest=False),
    "Cumsum": _running(ops.cumsum),
    "Cumprod": _running(ops.cumprod),
    "SoftmaxCrossEntropyWithLogits": lambda c: _cross_entropy(c[0], c[1]),
    "SparseSoftmaxCrossEntropyWithLogits": _sparse_cross_entropy,
}
