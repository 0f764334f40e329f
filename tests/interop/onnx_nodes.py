"""Seeded random ONNX nodes, with their inputs, for every op that a model can run op by op."""

import math
from dataclasses import dataclass, field

import ml_dtypes
import numpy as np
import onnx
from onnx import helper, numpy_helper

FLOATS = ["float32", "float64", "float16", "bfloat16"]
DTYPES = [*FLOATS, "int32", "int64", "uint8", "int8", "bool"]
MAKERS = {}


def number_of(dtype):
    return helper.np_dtype_to_tensor_dtype(np.dtype(dtype))


class Fixed:
    """An input that the model holds as an initializer."""

    def __init__(self, value, dtype="int64"):
        self.value = np.asarray(value, dtype)

    def __repr__(self):
        return f"Fixed({self.value.tolist() if self.value.size < 10 else self.value.shape})"


@dataclass
class Case:
    op: str
    opset: int
    inputs: list
    attributes: dict = field(default_factory=dict)
    outputs: int = 1
    free_sizes: bool = False

    def __str__(self):
        inputs = [f"{x.dtype}{x.shape}" if isinstance(x, np.ndarray) else x for x in self.inputs]
        return f"{self.op}-{self.opset} of {inputs} {self.attributes}, free_sizes={self.free_sizes}"

    @property
    def arrays(self):
        return [x.value if isinstance(x, Fixed) else x for x in self.inputs]


def model_of(cases):
    """One model with a node for each case, its inputs, and the names of each case's outputs."""
    graph = helper.make_graph([], "cases", [], [])
    feeds, results = {}, []
    for place, case in enumerate(cases):
        names = ["" if x is None else f"x{place}_{i}" for i, x in enumerate(case.inputs)]
        for name, x in zip(names, case.inputs, strict=True):
            if isinstance(x, Fixed):
                graph.initializer.append(numpy_helper.from_array(x.value, name))
            elif x is not None:
                feeds[name] = x
                shape = [None] * x.ndim if case.free_sizes else x.shape
                graph.input.append(helper.make_tensor_value_info(name, number_of(x.dtype), shape))
        results.append([f"y{place}_{i}" for i in range(case.outputs)])
        graph.node.append(helper.make_node(case.op, names, results[-1], **case.attributes))
        graph.output.extend(onnx.ValueInfoProto(name=name) for name in results[-1])
    opsets = [helper.make_opsetid("", cases[0].opset)]
    model = onnx.shape_inference.infer_shapes(
        helper.make_model(graph, opset_imports=opsets, ir_version=10)
    )
    for output in model.graph.output:
        if not output.type.tensor_type.elem_type:
            place = int(output.name[1:].partition("_")[0])
            output.type.tensor_type.elem_type = number_of(cases[place].arrays[0].dtype)
    return model, feeds, results


class Draw:
    """The random choices for one op at one opset."""

    def __init__(self, op, opset, seed):
        self.op, self.opset = op, opset
        self.schema = onnx.defs.get_schema(op, opset)
        self.random = np.random.default_rng([seed, opset, *op.encode()])

    def pick(self, *choices):
        return choices[self.random.integers(len(choices))]

    def between(self, low, high, count=None):
        return self.random.integers(low, high + 1, count).tolist()

    def dtype(self, position=0):
        """One that ONNX allows for that input."""
        kinds = {it.type_param_str: it.allowed_type_strs for it in self.schema.type_constraints}
        allowed = kinds[self.schema.inputs[position].type_str]
        names = {name: onnx.TensorProto.DataType.Name(number_of(name)).lower() for name in DTYPES}
        choices = [name for name in DTYPES if f"tensor({names[name]})" in allowed]
        return self.pick(*choices, choices[0])

    def shape(self, least_rank=0, empty=True):
        sizes = [self.pick(1, 2, 3, 5, 17) for _ in range(self.between(least_rank, 3))]
        if sizes and empty and self.random.random() < 0.12:
            sizes[self.axis(len(sizes))] = 0
        return sizes

    def broadcastable(self, shape):
        return [self.pick(1, size, size) for size in shape[self.between(0, len(shape)) :]]

    def axis(self, rank):
        return self.between(-rank, rank - 1)

    def axes(self, rank, least=0):
        chosen = self.random.permutation(rank)[: self.between(least, rank)]
        return [int(axis) - self.pick(0, rank) for axis in chosen]

    def tensor(self, dtype, shape, edges=True):
        """About half of them have edge values among the ordinary ones."""
        if dtype == "bool":
            return np.asarray(self.random.random(shape) < 0.5)
        if dtype in FLOATS:
            x = np.asarray(self.random.standard_normal(shape) * 2).astype(dtype)
            special = [np.nan, np.inf, -np.inf, -0.0, 0, 1, -1, 0.5, 2.5, 100, -100, 1e-4]
        else:
            limits = np.iinfo(dtype)
            x = np.asarray(self.random.integers(max(limits.min, -9), 10, shape), dtype)
            special = [limits.min, limits.max, 0, 1]
        if edges and self.pick(True, False):
            replaced = self.random.choice(np.array(special, dtype), shape)
            x = np.where(self.random.random(shape) < 0.3, replaced, x)
        return x

    def case(self, *inputs, outputs=1, **attributes):
        """Lists that older opsets take as attributes become those. Unknown attributes go."""
        inputs = list(inputs)
        for name in [name for name in attributes if name not in self.schema.attributes]:
            value = attributes.pop(name)
            places = [formal.name for formal in self.schema.inputs]
            if name in places and value is not None:
                inputs += [None] * (places.index(name) + 1 - len(inputs))
                inputs[places.index(name)] = self.pick(Fixed(value), np.array(value, "int64"))
        while inputs and inputs[-1] is None:
            inputs.pop()
        attributes = {name: value for name, value in attributes.items() if value not in (None, [])}
        return Case(self.op, self.opset, inputs, attributes, outputs, self.pick(True, False))


def makes(ops):
    def register(maker):
        MAKERS.update(dict.fromkeys(ops.split(), maker))
        return maker

    return register


@makes(
    "Neg Abs Sign Relu Sqrt Reciprocal Exp Log Sin Cos Tan Tanh Erf Floor Ceil Round Sigmoid"
    " Softplus Softsign IsNaN IsInf LeakyRelu Elu Selu Gelu HardSigmoid HardSwish Mish Swish"
    " ThresholdedRelu Not Identity Size Dropout"
)
def unary(d):
    settings = {name: d.pick(None, 0.25, 1.5) for name in ("alpha", "beta", "gamma")}
    flags = {name: d.pick(0, 1) for name in ("detect_negative", "detect_positive")}
    # Old opsets let Erf take integers, which nothing implements.
    x = d.tensor(d.pick(*FLOATS[:3]) if d.op == "Erf" else d.dtype(), d.shape())
    return d.case(x, approximate=d.pick("none", "tanh"), **settings, **flags)


@makes("Add Sub Mul Less LessOrEqual Greater GreaterOrEqual Equal And Or Xor")
def binary(d):
    dtype, shape = d.dtype(), d.shape()
    return d.case(d.tensor(dtype, shape), d.tensor(dtype, d.broadcastable(shape)))


@makes("PRelu")
def leaky(d):
    x, slope = binary(d).inputs
    return d.case(x, d.pick(slope, Fixed(d.tensor(x.dtype.name, slope.shape, False), x.dtype)))


@makes("Div Mod")
def division(d):
    a, b = binary(d).inputs
    floating = a.dtype.name in FLOATS
    if not floating:  # Dividing by 0, or the least integer by -1, would kill the tests' process.
        b = np.where((b == 0) | (b == -1), 3, b).astype(b.dtype)
    return d.case(a, b, fmod=1 if floating else d.pick(0, 1))


@makes("Pow")
def power(d):
    dtype, shape = d.dtype(), d.shape()
    if dtype not in FLOATS:
        exponent = np.abs(d.tensor(d.dtype(1), d.broadcastable(shape), edges=False)).round()
        return d.case(d.tensor(dtype, shape, edges=False), np.asarray(exponent))
    constant = Fixed(d.pick(2, 3, 0.5, -1, 0), dtype)
    return d.case(d.tensor(dtype, shape), d.pick(constant, d.tensor(d.dtype(1), shape)))


@makes("Sum Mean Min Max")
def variadic(d):
    dtype, shape = d.dtype(), d.shape()
    return d.case(*(d.tensor(dtype, d.broadcastable(shape)) for _ in range(d.between(1, 4))))


@makes("Clip")
def clip(d):
    dtype = d.dtype()
    bounds = [d.pick(None, d.tensor(dtype, [], edges=False)) for _ in range(2)]
    return d.case(d.tensor(dtype, d.shape()), *bounds)


@makes("Where")
def where(d):
    dtype, shape = d.dtype(1), d.shape()
    return d.case(*(d.tensor(each, d.broadcastable(shape)) for each in ("bool", dtype, dtype)))


@makes("Cast CastLike")
def cast(d):
    source, target = d.dtype(), d.dtype()
    # ONNX leaves a float that does not fit its integer undefined.
    truncates = source in FLOATS and target not in (*FLOATS, "bool")
    x = d.tensor(source, d.shape(), edges=not truncates)
    x = np.asarray(np.abs(x)) if truncates and target == "uint8" else x
    return d.case(x, to=number_of(target)) if d.op == "Cast" else d.case(x, d.tensor(target, [1]))


@makes(
    "ReduceSum ReduceMean ReduceProd ReduceMax ReduceMin ReduceL1 ReduceL2 ReduceSumSquare"
    " ReduceLogSum"
)
def reduction(d):
    dtype = d.dtype()
    # ONNX does not say what an integer's overflow or an empty mean is.
    edges = dtype in FLOATS or d.op in ("ReduceMax", "ReduceMin")
    x = d.tensor(dtype, d.shape(empty=d.op != "ReduceMean"), edges)
    if d.op == "ReduceProd":
        x = np.asarray(np.clip(x, -1, 1), dtype) if x.size > 9 else x
    if d.op == "ReduceLogSum":
        x = np.asarray(np.abs(x) + 1, dtype) if x.size or dtype in FLOATS else np.ones(3, dtype)
    axes = d.pick(None, d.axes(x.ndim), d.axes(x.ndim))
    return d.case(x, axes=axes, keepdims=d.pick(0, 1), noop_with_empty_axes=d.pick(0, 1))


@makes("ArgMax ArgMin Softmax LogSoftmax")
def along_an_axis(d):
    x = d.tensor(d.dtype(), d.shape(1, empty=d.op.endswith("Softmax")))
    return d.case(x, axis=d.axis(x.ndim), keepdims=d.pick(0, 1), select_last_index=d.pick(0, 1))


@makes("LayerNormalization")
def layer_normalization(d):
    dtype, shape = d.dtype(), d.shape(1, empty=False)
    axis = d.axis(len(shape))
    scale, bias = (d.tensor(dtype, shape[axis:], edges=False) for _ in range(2))
    x, outputs = d.tensor(dtype, shape), d.pick(1, 3)
    return d.case(x, scale, d.pick(None, bias), axis=axis, epsilon=0.01, outputs=outputs)


@makes("BatchNormalization")
def batch_normalization(d):
    dtype, shape = d.dtype(), d.shape(2, empty=False)
    scale, bias, mean, variance = (d.tensor(dtype, shape[1:2], edges=False) for _ in range(4))
    return d.case(d.tensor(dtype, shape), scale, bias, mean, np.abs(variance), epsilon=0.01)


@makes("MatMul")
def product(d):
    dtype, batch = d.dtype(), d.shape()[:2]
    m, k, n = (d.pick(0, 1, 2, 3, 4, 5, 17) for _ in range(3))
    a = d.pick([k], [m, k], [*batch, m, k])
    b = d.pick([k], [k, n], [*d.broadcastable(batch), k, n])
    return d.case(d.tensor(dtype, a), d.tensor(dtype, b))


@makes("Gemm")
def gemm(d):
    dtype = d.dtype()
    m, k, n = (d.pick(0, 1, 2, 3, 4, 5, 17) for _ in range(3))
    turn_a, turn_b = d.pick(0, 1), d.pick(0, 1)
    shapes = [k, m] if turn_a else [m, k], [n, k] if turn_b else [k, n], d.broadcastable([m, n])
    a, b, c = (d.tensor(dtype, shape, edges=dtype in FLOATS) for shape in shapes)
    factors = {"alpha": d.pick(1.0, 2.0), "beta": d.pick(1.0, 0.0, -3.0)}
    return d.case(a, b, d.pick(c, c, None), transA=turn_a, transB=turn_b, **factors)


@makes("Einsum")
def einsum(d):
    equation = d.pick(
        *("ij->ji", "ii->i", "ii", "ijk->j", "ij,jk", "bij,bkj->bik", "ij,k->ik", "i,i"),
        *("ij,jk->k", "ij,ij->i", "...j,jk->...k", "ji", "ij,kl->", "iij,jk->ki"),
    )
    dtype, sizes = d.dtype(), {label: d.pick(1, 2, 3, 5) for label in "bijkl."}
    terms = equation.partition("->")[0].replace("...", ".").split(",")
    inputs = [d.tensor(dtype, [sizes[label] for label in term], edges=False) for term in terms]
    return d.case(*inputs, equation=equation)


@makes("Conv MaxPool AveragePool")
def window(d):
    dtype, rank = d.dtype(), d.pick(1, 2, 2, 3)
    taps, strides = d.between(1, 4, rank), d.pick([1] * rank, *[d.between(1, 5, rank)] * 3)
    dilated = "dilations" in d.schema.attributes and d.pick(True, False)
    dilations = d.between(1, 3, rank) if dilated else [1] * rank
    spans = [(count - 1) * step + 1 for count, step in zip(taps, dilations, strict=True)]
    mode = d.pick("NOTSET", "NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER")
    pads = [d.between(0, span - 1) for span in spans * 2] if mode == "NOTSET" else None
    # With these sizes, every window has a tap inside the input.
    least = dilations if mode.startswith("SAME") else spans
    sizes = [size + d.between(0, 7) for size in least]
    settings = {"strides": strides, "dilations": dilations, "auto_pad": mode, "pads": pads}
    batch, channels = d.pick(1, 1, 2, 2, 0), d.pick(1, 3, 16)
    if d.op == "Conv":
        group = d.pick(1, channels)
        shapes = [batch, channels, *sizes], [2 * group, channels // group, *taps], [2 * group]
        x, weights, bias = (d.tensor(dtype, shape, edges=False) for shape in shapes)
        weights = d.pick(weights, Fixed(weights, dtype))
        shape = d.pick(None, taps)
        return d.case(x, weights, d.pick(None, bias), group=group, kernel_shape=shape, **settings)
    flags = {name: d.pick(0, 1) for name in ("ceil_mode", "count_include_pad", "storage_order")}
    outputs = d.pick(1, 2) if d.op == "MaxPool" else 1
    x = d.tensor(dtype, [batch, channels, *sizes], edges=outputs == 1)
    return d.case(x, kernel_shape=taps, outputs=outputs, **settings, **flags)


@makes("GlobalMaxPool GlobalAveragePool")
def global_pool(d):
    return d.case(d.tensor(d.dtype(), [2, 3, *d.shape(1, empty=False)]))


@makes("Shape Flatten Transpose")
def whole_tensor(d):
    x = d.tensor(d.dtype(), d.shape(1))
    bounds = {name: d.pick(None, d.between(-5, 5)) for name in ("start", "end")}
    order = d.pick(None, d.random.permutation(x.ndim).tolist())
    return d.case(x, axis=d.between(-x.ndim, x.ndim), perm=order, **bounds)


@makes("Reshape")
def reshape(d):
    x = d.tensor(d.dtype(), d.shape(1))
    if x.size == 0:
        zeros_stay = "allowzero" in d.schema.attributes
        return d.case(x, shape=x.shape[::-1] if zeros_stay else x.shape, allowzero=1)
    return d.case(x, shape=d.pick([-1], [0, -1], [1, *x.shape[::-1]], [-1, x.shape[-1]]))


@makes("Squeeze")
def squeeze(d):
    x = d.tensor(d.dtype(), d.shape())
    return d.case(x, axes=d.pick(None, [axis for axis in d.axes(x.ndim) if x.shape[axis] == 1]))


@makes("Unsqueeze")
def unsqueeze(d):
    x, added = d.tensor(d.dtype(), d.shape()), d.between(1, 2)
    return d.case(x, axes=d.axes(x.ndim + added, least=added)[:added])


@makes("Expand")
def expand(d):
    shape = d.shape()
    return d.case(d.tensor(d.dtype(), d.broadcastable(shape)), shape=d.broadcastable(shape))


@makes("Slice")
def slices(d):
    x = d.tensor(d.dtype(), d.shape(1))
    axes = d.axes(x.ndim, least=1)
    far = 2**63 - 1, -(2**63), 2**31 - 1
    starts, ends = ([d.pick(*d.between(-7, 7, 6), *far) for _ in axes] for _ in range(2))
    steps = d.pick(None, [d.pick(1, 2, 7, -1, -1, -3) for _ in axes])
    return d.case(x, starts=starts, ends=ends, axes=axes, steps=steps)


@makes("Split")
def split(d):
    x, count = d.tensor(d.dtype(), d.shape(1)), d.between(1, 3)
    axis = d.axis(x.ndim)
    size = x.shape[axis]
    uneven_parts = d.opset >= 18 and math.ceil(size / count) * (count - 1) < size
    if size and (uneven_parts or size % count == 0) and d.pick(True, False):
        return d.case(x, axis=axis, num_outputs=count, outputs=count)
    sizes = np.diff([0, *sorted(d.between(0, size, count - 1)), size]).tolist()
    return d.case(x, axis=axis, split=sizes, outputs=count)


@makes("Concat")
def concat(d):
    dtype, shape = d.dtype(), d.shape(1)
    axis, parts = d.axis(len(shape)), []
    for _ in range(d.between(1, 3)):
        shape[axis] = d.between(0, 3)
        parts.append(d.tensor(dtype, shape))
    return d.case(*parts, axis=axis)


@makes("Gather")
def gather(d):
    x = d.tensor(d.dtype(), d.shape(1, empty=False))
    axis = d.axis(x.ndim)
    indices = d.random.integers(-x.shape[axis], x.shape[axis], d.shape()[:2], d.dtype(1))
    return d.case(x, d.pick(np.asarray(indices), Fixed(indices)), axis=axis)


@makes("Pad")
def pad(d):
    dtype, mode = d.dtype(), d.pick("constant", "reflect", "edge", *["wrap"] * (d.opset >= 19))
    x = d.tensor(dtype, d.shape(1, empty=mode == "constant"))
    axes = d.pick(None, d.axes(x.ndim, least=1)) if d.opset >= 18 else None
    sizes = [x.shape[axis] for axis in axes or range(x.ndim)]
    pads = [d.between(-max((size - 1) // 2, 0), 4) for size in sizes * 2]
    return d.case(x, None, d.pick(None, d.tensor(dtype, [])), pads=pads, axes=axes, mode=mode)


@makes("ConstantOfShape")
def constant_of_shape(d):
    value = numpy_helper.from_array(d.tensor(d.pick(*FLOATS[:3], "int64", "bool"), [1]))
    return d.case(np.array(d.shape(), "int64"), value=d.pick(None, value))


@makes("EyeLike")
def eye_like(d):
    x = d.tensor(d.dtype(), d.between(0, 5, 2))
    return d.case(x, k=d.between(-6, 6), dtype=d.pick(None, number_of("float32")))


@makes("Range")
def counting(d):
    dtype = d.dtype()
    if dtype not in FLOATS:
        bounds = *d.between(-20, 20, 2), d.pick(1, 3, -1, -7)
    else:  # The limit is on a step, where the count turns on rounding.
        start, step = d.pick(0, 0.1, -0.7, 1000), d.pick(0.1, 0.01, 0.3, -0.2)
        bounds = start, start + step * d.pick(-2, 3, 10, 100, 20000), step
    kind = d.pick(Fixed, np.array)
    return d.case(*(kind(bound, dtype) for bound in bounds))


def cases(op, opset, count, seed=0):
    if not onnx.defs.has(op, opset):
        return []
    draw = Draw(op, opset, seed)
    return [MAKERS[op](draw) for _ in range(count)]


def epsilon(dtype):
    return float(ml_dtypes.finfo(dtype).eps)
