"""Small ONNX networks, written as exporters write them or drawn at random."""

import math

import numpy as np
from onnx import helper, numpy_helper, shape_inference


class Network:
    """Tensors are names. Any NumPy array that an op is given becomes a weight."""

    def __init__(self, seed=0, dtype="float32"):
        self.random = np.random.default_rng(seed)
        self.dtype = dtype
        self.inputs = {}
        self.nodes = []
        self.weights = []

    def normal(self, *shape, scale=1.0):
        return np.asarray(scale * self.random.standard_normal(shape)).astype(self.dtype)

    def scalar(self, value):
        return np.array(value, self.dtype)

    def input(self, array):
        name = f"x{len(self.inputs)}"
        self.inputs[name] = array
        return name

    def op(self, op, *inputs, **attributes):
        names = [x if isinstance(x, str) else self._weight(x) for x in inputs]
        self.nodes.append(helper.make_node(op, names, [f"t{len(self.nodes)}"], **attributes))
        return self.nodes[-1].output[0]

    def _weight(self, array):
        self.weights.append(numpy_helper.from_array(np.asarray(array), f"w{len(self.weights)}"))
        return self.weights[-1].name

    def conv(self, x, channels, filters, taps, rank=2, groups=1):
        shape = (filters, channels // groups, *[taps] * rank)
        weights = self.normal(*shape, scale=math.prod(shape[1:]) ** -0.5)
        bias = [self.normal(filters)] if self.random.random() < 0.5 else []
        return self.op("Conv", x, weights, *bias, pads=[taps // 2] * 2 * rank, group=groups)

    def batch_norm(self, x, channels):
        scale, shift, mean, root = (self.normal(channels) for _ in range(4))
        return self.op("BatchNormalization", x, scale, shift, mean, root * root + self.scalar(0.5))

    def proto(self, *outputs):
        inputs = [
            helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(x.dtype), x.shape)
            for name, x in self.inputs.items()
        ]
        results = [helper.make_empty_tensor_value_info(name) for name in outputs]
        graph = helper.make_graph(self.nodes, "network", inputs, results, self.weights)
        model = helper.make_model(graph, ir_version=9, opset_imports=[helper.make_opsetid("", 18)])
        return shape_inference.infer_shapes(model, strict_mode=True)

    def shape(self, x):
        return [axis.dim_value for axis in self.proto(x).graph.output[0].type.tensor_type.shape.dim]


def _window(net, x, shape):
    rank, channels = len(shape) - 2, shape[1]
    choice = net.random.integers(5)
    if choice == 0:
        op = net.random.choice(["MaxPool", "AveragePool"])
        return net.op(op, x, kernel_shape=[3] * rank, pads=[1] * 2 * rank)
    filters = channels if choice < 4 else int(net.random.integers(1, 20))
    taps = int(net.random.choice([1, 3]))
    y = net.conv(x, channels, filters, taps, rank, channels if choice == 1 else 1)
    y = net.batch_norm(y, filters) if net.random.random() < 0.4 else y
    y = net.op("Add", x, y) if choice == 2 else y
    return net.op("Relu", y) if net.random.random() < 0.6 else y


def _product(net, x, shape):
    y = net.op("MatMul", x, net.normal(shape[-1], shape[-1], scale=shape[-1] ** -0.5))
    for addend in net.random.permutation(3)[: net.random.integers(3)]:
        y = net.op("Add", y, [x, net.normal(shape[-1]), net.normal(*shape[-2:])][addend])
    return net.op("Relu", y) if net.random.random() < 0.5 else y


def _normalization(net, x, shape):
    axes = np.arange(net.random.integers(len(shape)), len(shape))
    axes = axes if net.random.random() < 0.7 else axes[:1]
    choice = net.random.integers(4)
    if choice == 0:
        return net.op(net.random.choice(["Softmax", "LogSoftmax"]), x, axis=int(axes[0]))
    if choice == 1:
        return net.op(
            "LayerNormalization", x, net.normal(*shape[axes[0] :]), axis=int(axes[0]), epsilon=0.1
        )
    total = net.op(net.random.choice(["ReduceMean", "ReduceMax", "ReduceMin"]), x, axes)
    return net.op("Sub", x, total) if choice == 2 else net.op("Mul", net.op("Tanh", total), x)


def _regrouping(net, x, shape):
    axis = net.random.integers(len(shape))
    divisors = [size for size in range(2, shape[axis]) if shape[axis] % size == 0]
    if divisors and len(shape) < 5:
        return net.op(
            "Reshape", x, [*shape[:axis], net.random.choice(divisors), -1, *shape[axis + 1 :]]
        )
    if len(shape) > 3:
        return net.op("Reshape", x, [*shape[:axis], -1, *shape[axis + 2 :]])
    return net.op("Reshape", x, shape[::-1])


def _move(net, x, shape):
    axis = int(net.random.integers(len(shape)))
    choice = net.random.integers(5)
    if choice == 0 or math.prod(shape) > 4000:
        step = net.random.choice([-2, -1, 2])
        return net.op("Slice", x, [-1 if step < 0 else 0], [step * 10**6], [axis], [step])
    if choice == 1:
        return net.op("Concat", x, net.op("Neg", x), axis=axis)
    if choice == 2:
        return net.op("Pad", x, [1, 2], "", [axis], mode=net.random.choice(["constant", "edge"]))
    if choice == 3:
        return net.op("Gather", x, net.random.integers(shape[axis], size=4), axis=axis)
    repeated = net.op(
        "Expand", net.op("Unsqueeze", x, [axis + 1]), [2] + [1] * (len(shape) - axis - 1)
    )
    return net.op("Reshape", repeated, [*shape[:axis], -1, *shape[axis + 1 :]])


def _transpose(net, x, shape):
    return net.op("Transpose", x, perm=net.random.permutation(len(shape)))


def _scale(net, x, shape):
    sizes = [size if net.random.random() < 0.4 else 1 for size in shape]
    return net.op(
        net.random.choice(["Add", "Mul"]), x, net.normal(*sizes[net.random.integers(2) :])
    )


def random_network(seed):
    """Chains the ops that fuse and that carry a layout. Returns it with its outputs."""
    net = Network(seed)
    shape = [int(net.random.choice([1, 2])), *net.random.choice([1, 4, 6, 9], 3).tolist()]
    made = [net.input(net.normal(*shape))]
    steps = (
        [_window] * 3 + [_normalization, _regrouping] * 2 + [_product, _move, _transpose, _scale]
    )
    for _ in range(10):
        made.append(steps[net.random.integers(len(steps))](net, made[-1], shape))
        shape = net.shape(made[-1])
    return net, [made[-1], made[net.random.integers(1, len(made) - 1)]]


def attention(net, mask, shared_heads=4, queries=9):
    """Of 2 sequences, with 4 heads and 13 keys. `mask` takes the scores and gives them masked."""

    def heads(length, count):
        x = net.op(
            "MatMul", net.input(net.normal(2, length, 20)), net.normal(20, 8 * count, scale=0.3)
        )
        x = net.op("Transpose", net.op("Reshape", x, [2, length, count, 8]), perm=[0, 2, 1, 3])
        if count == 4:
            return x
        x = net.op("Expand", net.op("Unsqueeze", x, [2]), [4 // count, 1, 1])
        return net.op("Reshape", x, [2, 4, length, 8])

    q, k, v = heads(queries, 4), heads(13, shared_heads), heads(13, shared_heads)
    k = net.op("Transpose", net.op("Reshape", k, [8, 13, 8]), perm=[0, 2, 1])
    depth = net.op(
        "Cast", net.op("Shape", q, start=3), to=helper.np_dtype_to_tensor_dtype(np.dtype(net.dtype))
    )
    scale = net.op("Sqrt", net.op("Div", net.scalar(1), net.op("Sqrt", depth)))
    scores = net.op(
        "MatMul", net.op("Mul", q, scale), net.op("Mul", net.op("Reshape", k, [2, 4, 8, 13]), scale)
    )
    weights = net.op("Softmax", mask(scores))
    weights = net.op("Where", net.op("IsNaN", weights), net.scalar(0), weights)
    y = net.op("Transpose", net.op("MatMul", weights, v), perm=[0, 2, 1, 3])
    return net.op("Reshape", y, [2, queries, 32])
