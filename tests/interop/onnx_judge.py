"""What ONNX says that a node gives: its reference evaluator's answer, worked out in float64.

Where that evaluator fails or departs from the specification's text, the text is followed.
"""

import itertools
import math
from dataclasses import replace

import numpy as np
from interop.onnx_nodes import FLOATS, Fixed, model_of
from onnx import helper
from onnx.reference import ReferenceEvaluator


def evaluated(case):
    model, feeds, _ = model_of([case])
    return ReferenceEvaluator(model).run(None, feeds)


def listed(case, name, position):
    """A list that is an attribute or an input, depending on the opset."""
    given = case.arrays[position] if position < len(case.inputs) else None
    return case.attributes.get(name) if given is None else given.tolist()


def window_axes(case, sizes, taps):
    """For each axis: the position of each tap of each window, and where the padding ends."""
    settings, rank = case.attributes, len(sizes)
    for axis, size in enumerate(sizes):
        stride = settings.get("strides", [1] * rank)[axis]
        dilation = settings.get("dilations", [1] * rank)[axis]
        span = (taps[axis] - 1) * dilation + 1
        before, after = settings.get("pads", [0] * 2 * rank)[axis::rank]
        mode = settings.get("auto_pad", "NOTSET")
        if mode.startswith("SAME"):
            total = max(0, (math.ceil(size / stride) - 1) * stride + span - size)
            before = (total + (mode == "SAME_LOWER")) // 2
            after = total - before
        rounds_up = mode == "NOTSET" and settings.get("ceil_mode")
        count = (math.ceil if rounds_up else math.floor)(
            (before + size + after - span) / stride
        ) + 1
        count -= bool(rounds_up and (count - 1) * stride >= before + size)
        yield np.arange(count) * stride - before + np.arange(0, span, dilation)[:, None], after


def window(case):
    x, *rest = case.arrays
    sizes = x.shape[2:]
    taps = rest[0].shape[2:] if rest else case.attributes["kernel_shape"]
    axes = list(window_axes(case, sizes, taps))
    order = "F" if case.attributes.get("storage_order") else "C"
    planes = np.arange(x.shape[0] * x.shape[1]).reshape(*x.shape[:2], *[1] * len(sizes))
    values, inside, padded, places = [], [], [], []
    for positions in itertools.product(*(positions for positions, _ in axes)):
        grid = np.meshgrid(*positions, indexing="ij")
        each = list(zip(grid, sizes, axes, strict=True))
        inside.append(np.all([(at >= 0) & (at < size) for at, size, _ in each], 0))
        padded.append(np.all([at < size + after for at, size, (_, after) in each], 0))
        values.append(x[(..., *(at.clip(0, size - 1) for at, size, _ in each))])
        places.append(planes * math.prod(sizes) + np.ravel_multi_index(grid, sizes, "clip", order))
    mask = np.array(inside)[:, None, None]
    if case.op == "MaxPool":
        seen = np.where(mask, values, -np.inf)
        return [seen.max(0), np.take_along_axis(np.array(places), seen.argmax(0)[None], 0)[0]]
    seen = np.where(mask, values, 0)
    if case.op == "AveragePool":
        counted = padded if case.attributes.get("count_include_pad") else inside
        return [seen.sum(0) / np.sum(counted, 0)]
    groups = case.attributes.get("group", 1)
    weights = rest[0].reshape(*rest[0].shape[:2], -1)
    pairs = zip(np.split(seen, groups, 2), np.split(weights, groups), strict=True)
    y = np.concatenate([np.einsum("tnc...,mct->n...m", *pair) for pair in pairs], -1)
    return [np.moveaxis(y + sum(rest[1:]), -1, 1)]


def pad(case):
    """Negative pads crop, which the evaluator cannot do."""
    x, pads = case.arrays[0], np.reshape(listed(case, "pads", 1), (2, -1)).T
    widths = [(0, 0)] * x.ndim
    for axis, (before, after) in zip(listed(case, "axes", 3) or range(x.ndim), pads, strict=True):
        x = x.take(np.arange(max(-before, 0), x.shape[axis] + min(after, 0)), axis)
        widths[axis] = max(before, 0), max(after, 0)
    mode = case.attributes["mode"]
    fill = {"constant_values": listed(case, "value", 2) or 0} if mode == "constant" else {}
    return [np.pad(x, widths, mode, **fill)]


def slices(case):
    """Going backwards, a start before the first element is clamped to it, unlike in NumPy."""
    x, starts, ends, axes, *steps = case.arrays
    steps = steps[0] if steps else [1] * len(axes)
    for start, end, axis, step in zip(starts.tolist(), ends.tolist(), axes, steps, strict=True):
        size = x.shape[axis]
        x = x.take(np.arange(size)[max(start, -size) : end : step], axis)
    return [x]


def softmax(case):
    x, axis = case.arrays[0], case.attributes["axis"]
    axes = axis if case.opset >= 13 else tuple(range(axis % x.ndim, x.ndim))
    shifted = x - x.max(axes, keepdims=True, initial=-np.inf)
    logarithms = shifted - np.log(np.exp(shifted).sum(axes, keepdims=True))
    return [logarithms if case.op == "LogSoftmax" else np.exp(logarithms)]


def reduction(case):
    x, axes = case.arrays[0], listed(case, "axes", 1)
    if not axes:
        axes = [] if case.attributes.get("noop_with_empty_axes") else range(x.ndim)
    over = {"axis": tuple(axes), "keepdims": bool(case.attributes["keepdims"])}
    low, high = (-np.inf, np.inf) if x.dtype.kind == "f" else (False, True)
    if x.dtype.kind in "iu":
        low, high = np.iinfo(x.dtype).min, np.iinfo(x.dtype).max
    formulas = {
        "ReduceMax": lambda: x.max(**over, initial=low),
        "ReduceMin": lambda: x.min(**over, initial=high),
        "ReduceSum": lambda: x.sum(**over),
        "ReduceMean": lambda: x.mean(**over),
        "ReduceProd": lambda: x.prod(**over),
        "ReduceL1": lambda: np.abs(x).sum(**over),
        "ReduceL2": lambda: np.sqrt(np.square(x).sum(**over)),
        "ReduceSumSquare": lambda: np.square(x).sum(**over),
        "ReduceLogSum": lambda: np.log(x.sum(**over)),
    }
    return [formulas[case.op]()]


def counting(case):
    """The count is that of ONNX's shape inference."""
    fixed = replace(case, inputs=[Fixed(x, x.dtype) for x in case.arrays])
    (size,) = model_of([fixed])[0].graph.output[0].type.tensor_type.shape.dim
    start, _, delta = (x.item() for x in case.arrays)
    return [start + np.arange(size.dim_value) * delta]


def batch_normalization(case):
    x, scale, bias, mean, variance = case.arrays
    factor = scale / np.sqrt(variance + case.attributes["epsilon"])
    return [np.moveaxis((np.moveaxis(x, 1, -1) - mean) * factor + bias, -1, 1)]


def quotient(case):
    a, b = case.arrays
    return [a / b if a.dtype.kind == "f" else (a - np.fmod(a, b)) // b]


def power(case):
    """NumPy takes a lone exponent of 0.5 for a square root, which differs at -infinity."""
    base, exponent = np.broadcast_arrays(*case.arrays)
    return [np.power(base.repeat(2), exponent.repeat(2))[::2].reshape(base.shape)]


def flatten(case):
    x, axis = case.arrays[0], case.attributes["axis"]
    return [x.reshape(math.prod(x.shape[:axis]), math.prod(x.shape[axis:]))]


def global_pool(case):
    x, pool = case.arrays[0], np.max if case.op == "GlobalMaxPool" else np.mean
    return [pool(x, tuple(range(2, x.ndim)), keepdims=True)]


def squeeze(case):
    axes = listed(case, "axes", 1)
    return [case.arrays[0].squeeze(None if axes is None else tuple(axes))]


def shape(case):
    bounds = slice(case.attributes.get("start"), case.attributes.get("end"))
    return [np.array(case.arrays[0].shape[bounds], "int64")]


BY_TEXT = {
    **dict.fromkeys(("Conv", "MaxPool", "AveragePool"), window),
    **dict.fromkeys(("GlobalMaxPool", "GlobalAveragePool"), global_pool),
    **dict.fromkeys(("Softmax", "LogSoftmax"), softmax),
    "BatchNormalization": batch_normalization,
    "Div": quotient,
    "Erf": lambda case: [np.vectorize(math.erf, otypes=[float])(case.arrays[0])],
    "Flatten": flatten,
    "Gather": lambda case: [np.take(*case.arrays, case.attributes["axis"])],
    "Mean": lambda case: [sum(case.arrays) / len(case.arrays)],
    "Pad": pad,
    "Pow": power,
    "PRelu": lambda case: [np.where(case.arrays[0] < 0, np.multiply(*case.arrays), case.arrays[0])],
    "Shape": shape,
    "Slice": slices,
    "Softsign": lambda case: [case.arrays[0] / (1 + np.abs(case.arrays[0]))],
    "Squeeze": squeeze,
    "Unsqueeze": lambda case: [np.expand_dims(case.arrays[0], listed(case, "axes", 1))],
}


def reflects_twice(case):
    pads = np.reshape(listed(case, "pads", 1), (2, -1))
    x, mode = case.arrays[0], case.attributes["mode"]
    kept = np.take(x.shape, listed(case, "axes", 3) or range(x.ndim)) + pads.clip(None, 0).sum(0)
    return mode in ("reflect", "wrap") and np.any(pads > kept - (mode == "reflect"))


def is_settled(case):
    """False where ONNX does not say what a node gives, or the server refuses to run it whole."""
    x = case.arrays[0]
    if case.op == "Pad":
        return not reflects_twice(case)
    if case.op in ("MaxPool", "LogSoftmax") and x.dtype.name in FLOATS:
        return bool(np.isfinite(x.astype(float)).all())
    if case.op == "MatMul":
        return all(0 not in operand.shape[:-2] for operand in case.arrays)
    if case.op.startswith("Reduce") and case.free_sizes and x.size == 0:
        return listed(case, "axes", 1) != [] or not case.attributes["noop_with_empty_axes"]
    return True


def expected(case):
    """The outputs, rounded once to the dtypes that ONNX infers for them."""
    outputs = model_of([case])[0].graph.output
    dtypes = [helper.tensor_dtype_to_np_dtype(y.type.tensor_type.elem_type) for y in outputs]
    floating = [x is not None and x.dtype.name in FLOATS for x in case.arrays]
    wide = [x.astype(float) if f else x for x, f in zip(case.arrays, floating, strict=True)]
    judge = reduction if case.op.startswith("Reduce") else BY_TEXT.get(case.op, evaluated)
    with np.errstate(all="ignore"):
        results = counting(case) if case.op == "Range" else judge(replace(case, inputs=wide))
        return [np.asarray(y).astype(dtype) for y, dtype in zip(results, dtypes, strict=False)]
