"""Elementwise ops, products and reductions."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

import gpuyard as gy

from ..._node import Node
from ..._ops.building import FLOATS
from .._call import Call, Converter
from .._checks import every
from . import functions
from .functions import log1p, widened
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
    condition = gy.unsqueeze(call[0], range(1, extra + 1)) if extra else call[0]
    return gy.where(condition, call[1], call[2])


def _bias_add(call: Call) -> Node:
    extra = call.rank(0) - 2 if call.attr("data_format", "NHWC").startswith("NC") else 0
    call.require(size_of(call[0], -1 - extra) == size_of(call[1], 0), _UNLIKE, "SHAPE_MISMATCH")
    return call[0] + (gy.unsqueeze(call[1], range(1, extra + 1)) if extra else call[1])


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
        return gy.transpose(node, [*range(rank - 2), rank - 1, rank - 2])

    return operand(0, "adj_x") @ operand(1, "adj_y")


def _reduction(reduce: Callable[..., Node]) -> Converter:
    return lambda call: reduce(call[0], call.sizes(1), keepdims=call.attr("keep_dims", False))


def _in_own_dtype(reduce: Callable[..., Node]) -> Callable[..., Node]:
    """TensorFlow does not widen the result for integers, as NumPy does."""
    return lambda x, *axes, **keep: reduce(x, *axes, dtype=x._dtype, **keep)


def _euclidean_norm(x: Node, axes: Any, keepdims: bool) -> Node:
    return widened(lambda y: gy.sqrt(gy.reduce_sum(y * y, axes, keepdims=keepdims)))(x)


def _position(greatest: bool) -> Converter:
    def convert(call: Call) -> Node:
        x = functions.without_nan(call[0], seeks_greatest=greatest)
        found = (gy.arg_max if greatest else gy.arg_min)(x, call.static(1))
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
    return gy.einsum(equation, *call.nodes)


def _cumsum(call: Call) -> Node:
    """Each round adds what lies twice as far back."""
    x, axis, back = call[0], call.static(1), call.attr("reverse", False)
    size = call.size(0, axis)

    def shifted(node: Node, by: int) -> Node:
        kept = gy.slice(node, [by if back else 0], [size if back else size - by], [axis])
        return gy.pad(kept, [0, by] if back else [by, 0], axes=[axis])

    for turn in range((size - 1).bit_length() if size else 0):
        x = x + shifted(x, 1 << turn)
    return shifted(x, 1) if size and call.attr("exclusive", False) else x


def _cross_entropy(logits: Node, labels: Node) -> list[Node]:
    loss = -gy.reduce_sum(labels * gy.log_softmax(logits), [-1])
    return [loss, gy.softmax(logits) - labels]


def _sparse_cross_entropy(call: Call) -> list[Node]:
    logits, labels, count = call[0], call[1].astype("int64"), size_of(call[0], -1)
    call.require(size_of(logits, 0) == size_of(labels, 0), _UNLIKE, "SHAPE_MISMATCH")
    problem = "a label is negative, or is not less than the number of classes"
    call.require((labels >= 0) & (labels < count), problem, "INDEX_OUT_OF_RANGE")
    chosen = labels[..., None] == gy.range(count)
    loss = -gy.reduce_sum(gy.where(chosen, gy.log_softmax(logits), 0), [-1])
    return [loss, gy.softmax(logits) - chosen.astype(logits._dtype)]


def _dividing(function: Callable[[Node, Node], Node]) -> Converter:
    return lambda c: function(c[0], c[1] if c[1]._dtype in FLOATS else c.if_taken(c[1], 1))


def _pow(call: Call) -> Node:
    base, exponent = call.nodes
    if base._dtype in FLOATS or (call.is_static(1) and np.all(np.array(call.static(1)) >= 0)):
        return gy.pow(base, exponent)
    call.require(exponent >= 0, "an integer is raised to a negative power")
    return gy.pow(base, gy.maximum(exponent, 0))


def _cast(call: Call) -> Node:
    if call.attr("Truncate", False):
        raise ValueError("a cast that truncates a float's fraction is not supported")
    return gy.cast(call[0], call.attr("DstT"))


def _alike(function: Callable[..., Node]) -> Converter:
    def convert(call: Call) -> Node:
        _require_alike(call, *call.nodes)
        return function(*call.nodes)

    return convert


_PLAIN: dict[str, Callable[..., Node]] = {
    "Abs": gy.abs,
    "Neg": gy.neg,
    "Sign": gy.sign,
    "Sqrt": gy.sqrt,
    "Rsqrt": widened(lambda x: gy.reciprocal(gy.sqrt(x))),
    "Square": lambda x: x * x,
    "Reciprocal": gy.reciprocal,
    "Inv": gy.reciprocal,
    "Exp": gy.exp,
    "Expm1": widened(functions.expm1),
    "Log": gy.log,
    "Log1p": widened(log1p),
    "Sin": gy.sin,
    "Cos": gy.cos,
    "Tan": widened(lambda x: gy.sin(x) / gy.cos(x)),
    "Sinh": widened(functions.sinh),
    "Cosh": widened(functions.cosh),
    "Tanh": gy.tanh,
    "Asinh": widened(functions.asinh),
    "Acosh": widened(functions.acosh),
    "Atanh": widened(functions.atanh),
    "Erf": gy.erf,
    "Erfc": widened(functions.erfc),
    "Floor": gy.floor,
    "Ceil": gy.ceil,
    "Round": _whole_stays(gy.round),
    "Rint": gy.round,
    "IsNan": gy.is_nan,
    "IsInf": gy.is_inf,
    "IsFinite": lambda x: ~(gy.is_nan(x) | gy.is_inf(x)),
    "Sigmoid": gy.sigmoid,
    "Softplus": gy.softplus,
    "Softsign": lambda x: x / (abs(x) + 1),
    "Relu": gy.relu,
    "Relu6": lambda x: gy.clip(x, 0, 6),
    "Elu": gy.elu,
    "Selu": lambda x: gy.elu(x, 1.6732632423543772) * 1.0507009873554805,
    "Softmax": gy.softmax,
    "LogSoftmax": gy.log_softmax,
    "L2Loss": lambda x: gy.reduce_sum(x * x) * 0.5,
    "Add": gy.add,
    "AddV2": gy.add,
    "Sub": gy.sub,
    "Mul": gy.mul,
    "Maximum": gy.maximum,
    "Minimum": gy.minimum,
    "ClipByValue": lambda x, low, high: gy.maximum(gy.minimum(x, high), low),
    "SquaredDifference": lambda a, b: (a - b) * (a - b),
    "DivNoNan": lambda a, b: gy.where(b == 0, b, a / b),
    "MulNoNan": lambda a, b: gy.where(b == 0, b, a * b),
    "Xdivy": lambda a, b: gy.where(a == 0, a, a / b),
    "Xlogy": lambda a, b: gy.where(a == 0, a, a * gy.log(b)),
    "Xlog1py": lambda a, b: gy.where(a == 0, a, a * widened(log1p)(b)),
    "Less": gy.less,
    "LessEqual": gy.less_or_equal,
    "Greater": gy.greater,
    "GreaterEqual": gy.greater_or_equal,
    "Equal": gy.equal,
    "NotEqual": lambda a, b: a != b,
    "LogicalAnd": gy.and_,
    "LogicalOr": gy.or_,
    "LogicalNot": gy.not_,
    "SelectV2": gy.where,
}
_DIVIDING: dict[str, Callable[[Node, Node], Node]] = {
    "Div": gy.div,
    "RealDiv": gy.div,
    "TruncateDiv": lambda a, b: _whole_stays(lambda q: gy.sign(q) * gy.floor(abs(q)))(gy.div(a, b)),
    "FloorDiv": lambda a, b: a // b if a.dtype.kind in "iu" else gy.floor(a / b),
    "FloorMod": gy.mod,
    "Mod": lambda a, b: gy.mod(a, b, fmod=True),
    "TruncateMod": lambda a, b: gy.mod(a, b, fmod=True),
}
_NOT_BROADCASTING: dict[str, Callable[..., Node]] = {
    "AddN": lambda *terms: gy.add_n(terms),
    "AccumulateNV2": lambda *terms: gy.add_n(terms),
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
    "LeakyRelu": lambda c: gy.leaky_relu(c[0], c.attr("alpha", 0.2)),
    "ApproximateEqual": lambda c: abs(c[0] - c[1]) < c.attr("tolerance", 1e-5),
    "Select": _select,
    "MatMul": _mat_mul,
    "Einsum": _einsum,
    "Sum": _reduction(_in_own_dtype(gy.reduce_sum)),
    "Mean": _reduction(_in_own_dtype(gy.reduce_mean)),
    "Prod": _reduction(_in_own_dtype(gy.reduce_prod)),
    "Max": _reduction(gy.reduce_max),
    "Min": _reduction(gy.reduce_min),
    "Any": _reduction(gy.reduce_max),
    "All": _reduction(gy.reduce_min),
    "EuclideanNorm": _reduction(_euclidean_norm),
    "ArgMax": _position(greatest=True),
    "ArgMin": _position(greatest=False),
    "Cumsum": _cumsum,
    "SoftmaxCrossEntropyWithLogits": lambda c: _cross_entropy(c[0], c[1]),
    "SparseSoftmaxCrossEntropyWithLogits": _sparse_cross_entropy,
}
