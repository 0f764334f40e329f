"""Small programs that use each op, for `Target.check`. `m` is the client or its NumPy twin."""

from ops.target import DTYPES, FLOATS, NUMBERS


def _unary(names):
    return {name: lambda m, x, y, name=name: getattr(m, name)(x) for name in names.split()}


def _binary(names):
    return {name: lambda m, x, y, name=name: getattr(m, name)(x, y) for name in names.split()}


def elementwise(dtype):
    """They take two tensors that broadcast."""
    programs = _binary("equal") | {"where": lambda m, x, y: m.where(m.equal(x, y), y, x)}
    if dtype == "bool":
        return programs | _binary("and_ or_ xor") | _unary("not_")
    programs |= _binary("add sub mul div mod min max less less_or_equal greater greater_or_equal")
    programs |= _unary("neg abs sign relu") | {
        "fmod": lambda m, x, y: m.mod(x, y, fmod=True),
        "pow": lambda m, x, y: m.pow(x, y if dtype in FLOATS else m.mod(y, 5)),
        "square": lambda m, x, y: m.pow(x, 2),
        "sum": lambda m, x, y: m.sum(x, y, x),
        "clip": lambda m, x, y: m.clip(x, 1, 2),
        "where": lambda m, x, y: m.where(m.less(x, y), x, y),
    }
    if dtype in FLOATS:
        programs |= _unary(
            "sqrt reciprocal exp log sin cos tanh erf floor ceil round sigmoid softplus is_nan "
            "is_inf leaky_relu elu gelu"
        )
        programs |= _binary("mean") | {"tanh gelu": lambda m, x, y: m.gelu(x, "tanh")}
    return programs


def reductions(dtype, axes, keepdims=False):
    """They take one tensor, and reduce it in its own dtype, as ONNX does."""
    sums = ["sum", "prod", "mean"] * (dtype in NUMBERS)
    return {
        f"{name} over {axes}": lambda m, x, name=name: getattr(m, f"reduce_{name}")(
            x, axes, keepdims=keepdims, **({"dtype": dtype} if name in sums else {})
        )
        for name in ["max", "min", *sums]
    }


def positions(axis):
    return {
        "arg_max": lambda m, x: m.arg_max(x, axis),
        "arg_min": lambda m, x: m.arg_min(x, axis, keepdims=True),
        "last arg_max": lambda m, x: m.arg_max(x, axis, select_last_index=True),
        "last arg_min": lambda m, x: m.arg_min(x, axis, select_last_index=True),
    }


# These take [2, 3, 5], [5] and [3].
NORMALIZATIONS = {
    "softmax": lambda m, x, row, channel: m.softmax(x),
    "log_softmax": lambda m, x, row, channel: m.log_softmax(x, 1),
    "layer": lambda m, x, row, channel: m.layer_normalization(x, row, row),
    "two axes": lambda m, x, row, channel: m.layer_normalization(x, row, axis=1, epsilon=0.5),
    "batch": lambda m, x, row, c: m.batch_normalization(x, c, m.neg(c), c, m.abs(c)),
}

# These take [batch, m, k], [k, n] and [n], with a batch of at least 1.
PRODUCTS = {
    "batched": lambda m, a, b, row: m.mat_mul(a, b),
    "transposed": lambda m, a, b, row: m.mat_mul(b.T, m.transpose(a, [0, 2, 1])),
    "vector": lambda m, a, b, row: m.mat_mul(b, row),
    "dot": lambda m, a, b, row: m.mat_mul(row, row),
    "gemm": lambda m, a, b, row: m.gemm(a[0], b, row, alpha=2, beta=3),
    "gemm transposed": lambda m, a, b, row: m.gemm(b, a[0], trans_a=True, trans_b=True),
    "contraction": lambda m, a, b, row: m.einsum("bij,jk->kbi", a, b),
    "implicit": lambda m, a, b, row: m.einsum("...j,jk", a, b),
    "outer": lambda m, a, b, row: m.einsum("i,j->ij", row, row),
    "summed": lambda m, a, b, row: m.einsum("bij->jb", a),
}

# These take [2, 3, 4].
LAYOUTS = {
    "identity": lambda m, x: m.identity(x),
    "reshape": lambda m, x: m.reshape(x, [0, -1, 2]),
    "flatten": lambda m, x: m.flatten(x, 2),
    "squeeze": lambda m, x: m.squeeze(m.unsqueeze(x, (0, -1)), 0),
    "transpose": lambda m, x: m.transpose(x, [2, 0, 1]),
    "reshaped transpose": lambda m, x: m.reshape(x.T, [6, 4]),
    "concat": lambda m, x: m.concat([x, x[:, :0], x[:, 1:]], 1),
    "split": lambda m, x: m.split(x, [1, 0, 3], -1),
    "slice": lambda m, x: x[::-1, 1:, ::-3],
    "gather": lambda m, x: m.gather(x, [[-1, 0], [2, 2]], 1),
    "expand": lambda m, x: m.expand(x[:, :1], (5, 1, 2, 1)),
    "pad": lambda m, x: m.pad(x, [(0, 1), (2, 0), (1, 1)], 1),
    **{
        f"pad {mode}": lambda m, x, mode=mode: m.pad(x, [(1, 0), (0, 0), (9, 2)], mode=mode)
        for mode in ("reflect", "edge", "wrap")
    },
}

CASTS = {f"to {to}": lambda m, x, to=to: m.cast(x, to) for to in DTYPES}
