"""Elementwise ops, products and reductions."""

from __future__ import annotations

import math
from collections.abc import Callable

import gpuyard as gy

from ..._node import Node
from .._call import Call, Converter


def _log1p(x: Node) -> Node:
    """The factor undoes the rounding of 1 + x, which would swamp a small x."""
    u = x + 1
    return gy.where(u == 1, x, gy.where(gy.is_inf(u), gy.log(u), gy.log(u) * (x / (u - 1))))


def _expm1(x: Node) -> Node:
    u = gy.exp(x)
    return gy.where(u == 1, x, gy.where(abs(x) > 1, u - 1, (u - 1) * (x / gy.log(u))))


def _asinh(x: Node) -> Node:
    size = abs(x)
    near = _log1p(size + size * size / (gy.sqrt(size * size + 1) + 1))
    return gy.sign(x) * gy.where(size > 1e8, gy.log(size) + math.log(2), near)


def _whole_stays(function: Callable[[Node], Node]) -> Callable[[Node], Node]:
    return lambda x: x if x.dtype.kind in "iu" else function(x)


def _select(call: Call) -> Node:
    """A condition that is a vector chooses rows."""
    extra = call.rank(1) - 1 if call.rank(0) == 1 else 0
    condition = gy.unsqueeze(call[0], range(1, extra + 1)) if extra else call[0]
    return gy.where(condition, call[1], call[2])


def _bias_add(call: Call) -> Node:
    extra = call.rank(0) - 2 if call.attr("data_format", "NHWC").startswith("NC") else 0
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


def _position(find: Callable[[Node, int], Node]) -> Converter:
    return lambda call: find(call[0], call.static(1)).astype(call.attr("output_type", "int64"))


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
    loss = -gy.reduce_sum(gy.where(labels == 0, labels, labels * gy.log_softmax(logits)), [-1])
    return [loss, gy.softmax(logits) - labels]


def _sparse_cross_entropy(call: Call) -> list[Node]:
    classes = gy.range(gy.shape(call[0])[-1]).astype(call[1]._dtype)
    return _cross_entropy(call[0], (call[1][..., None] == classes).astype(call[0]._dtype))


_PLAIN: dict[str, Callable[..., Node]] = {
    "Abs": gy.abs,
    "Neg": gy.neg,
    "Sign": gy.sign,
    "Sqrt": gy.sqrt,
    "Rsqrt": lambda x: gy.reciprocal(gy.sqrt(x)),
    "Square": lambda x: x * x,
    "Reciprocal": gy.reciprocal,
    "Inv": gy.reciprocal,
    "Exp": gy.exp,
    "Expm1": _expm1,
    "Log": gy.log,
    "Log1p": _log1p,
    "Sin": gy.sin,
    "Cos": gy.cos,
    "Tan": lambda x: gy.sin(x) / gy.cos(x),
    "Sinh": lambda x: (_expm1(x) - _expm1(-x)) * 0.5,
    "Cosh": lambda x: (gy.exp(x) + gy.exp(-x)) * 0.5,
    "Tanh": gy.tanh,
    "Asinh": _asinh,
    "Acosh": lambda x: gy.log(x + gy.sqrt(x - 1) * gy.sqrt(x + 1)),
    "Atanh": lambda x: (_log1p(x) - _log1p(-x)) * 0.5,
    "Erf": gy.erf,
    "Erfc": lambda x: 1 - gy.erf(x),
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
    "ReluGrad": lambda gradient, x: gy.where(x > 0, gradient, 0),
    "TanhGrad": lambda y, gradient: gradient * (1 - y * y),
    "SigmoidGrad": lambda y, gradient: gradient * y * (1 - y),
    "Add": gy.add,
    "AddV2": gy.add,
    "AddN": lambda *terms: gy.add_n(terms),
    "AccumulateNV2": lambda *terms: gy.add_n(terms),
    "Sub": gy.sub,
    "Mul": gy.mul,
    "Div": gy.div,
    "RealDiv": gy.div,
    "TruncateDiv": lambda a, b: _whole_stays(lambda q: gy.sign(q) * gy.floor(abs(q)))(gy.div(a, b)),
    "FloorDiv": lambda a, b: a // b if a.dtype.kind in "iu" else gy.floor(a / b),
    "FloorMod": gy.mod,
    "Mod": lambda a, b: gy.mod(a, b, fmod=True),
    "TruncateMod": lambda a, b: gy.mod(a, b, fmod=True),
    "Pow": gy.pow,
    "Maximum": gy.max,
    "Minimum": gy.min,
    "ClipByValue": lambda x, low, high: gy.max(gy.min(x, high), low),
    "SquaredDifference": lambda a, b: (a - b) * (a - b),
    "DivNoNan": lambda a, b: gy.where(b == 0, b, a / b),
    "MulNoNan": lambda a, b: gy.where(b == 0, b, a * b),
    "Xdivy": lambda a, b: gy.where(a == 0, a, a / b),
    "Xlogy": lambda a, b: gy.where(a == 0, a, a * gy.log(b)),
    "Xlog1py": lambda a, b: gy.where(a == 0, a, a * _log1p(b)),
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


def _on_inputs(function: Callable[..., Node]) -> Converter:
    return lambda call: function(*call.nodes)


CONVERTERS: dict[str, Converter] = {
    **{op: _on_inputs(function) for op, function in _PLAIN.items()},
    **dict.fromkeys(["BatchMatMul", "BatchMatMulV2", "BatchMatMulV3"], _batch_mat_mul),
    **dict.fromkeys(["BiasAdd", "BiasAddV1"], _bias_add),
    "Cast": lambda c: gy.cast(c[0], c.attr("DstT")),
    "LeakyRelu": lambda c: gy.leaky_relu(c[0], c.attr("alpha", 0.2)),
    "ApproximateEqual": lambda c: abs(c[0] - c[1]) < c.attr("tolerance", 1e-5),
    "Select": _select,
    "MatMul": _mat_mul,
    "Einsum": lambda c: gy.einsum(c.attr("equation"), *c.nodes),
    "Sum": _reduction(gy.reduce_sum),
    "Mean": _reduction(gy.reduce_mean),
    "Prod": _reduction(gy.reduce_prod),
    "Max": _reduction(gy.reduce_max),
    "Min": _reduction(gy.reduce_min),
    "Any": _reduction(gy.reduce_max),
    "All": _reduction(gy.reduce_min),
    "EuclideanNorm": _reduction(
        lambda x, *axes, **keep: gy.sqrt(gy.reduce_sum(x * x, *axes, **keep))
    ),
    "ArgMax": _position(gy.arg_max),
    "ArgMin": _position(gy.arg_min),
    "Cumsum": _cumsum,
    "SoftmaxCrossEntropyWithLogits": lambda c: _cross_entropy(c[0], c[1]),
    "SparseSoftmaxCrossEntropyWithLogits": _sparse_cross_entropy,
}
