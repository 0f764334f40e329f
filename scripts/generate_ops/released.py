"""Where released functions depart from the conventions of rows.py. A new op needs no entry."""

from dataclasses import dataclass, field


@dataclass(frozen=True)
class Released:
    """`python`, `node` and `cpp` list the positional parameters, and after ";" the first options.

    One that starts with "=" is written by hand, in that client's `special` file.
    """

    python: str | None = None
    node: str | None = None
    cpp: str | None = None
    # These three go by the server's names.
    names: dict[str, str] = field(default_factory=dict)
    defaults: dict[str, float] = field(default_factory=dict)
    hidden: tuple[str, ...] = ()
    node_options: str | None = None
    cpp_options: str | None = None
    cpp_name: str | None = None


# ONNX runs these words together. Python does too, as NumPy does.
SPLIT_WORDS = {"keepdims": "keep_dims", "allowzero": "allow_zero"}

_ACROSS = Released("=*terms", "=[a, b, ...]", names={"data": "operands"})
_POSITION = Released(
    "=x, axis=None, *, keepdims=False, select_last_index=False",
    defaults={"keepdims": 0},
    node_options="ArgReduceOptions",
    cpp_options="ArgReduceOptions",
)
_ALPHA = Released("x, alpha", cpp="x, alpha", node_options="AlphaOptions")
_WINDOW = "strides, dilations, pads, auto_pad"
_POOL = Released(
    cpp=f"x; kernel_shape, {_WINDOW}, ceil_mode, count_include_pad, storage_order",
    cpp_options="PoolOptions",
)

RELEASED = {
    "Input": Released("=name, dtype, shape", "=name, dtype?, shape?", "="),
    "Constant": Released("=value, dtype=None", "=value, { dtype, shape }", "="),
    "ConstantOfShape": Released("=shape, value=0, dtype=None", "=shape, value?, { dtype }", "="),
    "Range": Released(
        "=start, limit=None, delta=1, dtype=None", "=start, limit, delta?, { dtype }", "="
    ),
    "Split": Released("=x, parts, axis=0", "=x, parts, axis?", "="),
    "Shape": Released("x, start, end", cpp_name="ShapeOf"),
    "EyeLike": Released("x, dtype"),
    "RandomUniform": Released("shape, dtype"),
    "RandomNormal": Released("shape, dtype"),
    "Sum": _ACROSS,
    "Mean": _ACROSS,
    "Min": _ACROSS,
    "Max": _ACROSS,
    "Pow": Released(names={"X": "base", "Y": "exponent"}),
    "Clip": Released("x, min, max", "x, min, max", "x, min, max"),
    "LeakyRelu": _ALPHA,
    "Elu": _ALPHA,
    "Gelu": Released("x, approximate"),
    "Where": Released(names={"X": "a", "Y": "b"}),
    "Cast": Released(names={"to": "dtype"}),
    "CastLike": Released(names={"target_type": "like"}),
    "ArgMax": _POSITION,
    "ArgMin": _POSITION,
    "BatchNormalization": Released(
        cpp="x, scale, bias, mean, variance, epsilon",
        names={"input_mean": "mean", "input_var": "variance"},
        hidden=("momentum", "training_mode"),
        node_options="NormalizationOptions",
    ),
    "Einsum": Released("=equation, *tensors", "=equation, [a, b?]", "="),
    "Conv": Released(
        cpp=f"x, weights, bias; {_WINDOW}, group",
        hidden=("kernel_shape",),
    ),
    "MaxPool": _POOL,
    "AveragePool": _POOL,
    "Transpose": Released("x, perm", "x, perm", "x, perm"),
    "Concat": Released(names={"inputs": "tensors"}, defaults={"axis": 0}),
    "Slice": Released("x, starts, ends, axes, steps", cpp="x"),
    "Pad": Released("x, pads, constant_value, axes", cpp="x, pads; mode"),
}

# As in NumPy, reductions drop their axes, and an empty list of axes reduces nothing.
REDUCTION = Released(
    defaults={"keepdims": 0},
    hidden=("noop_with_empty_axes",),
    node_options="ReduceOptions",
    cpp_options="ReduceOptions",
)
