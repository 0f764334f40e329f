# Generated from the server's op table by `make generate`. Do not edit.
# fmt: off
# ruff: noqa
from .specs import AttributeSpec, InputSpec, OpSpec

_ANY = (
    "float32",
    "float64",
    "float16",
    "bfloat16",
    "int32",
    "int64",
    "uint8",
    "int8",
    "bool",
    "int16",
    "uint16",
    "uint32",
    "uint64",)
_INT32_INT64 = ("int32", "int64",)
_NUMBERS = (
    "float32",
    "float64",
    "float16",
    "bfloat16",
    "int32",
    "int64",
    "uint8",
    "int8",
    "int16",
    "uint16",
    "uint32",
    "uint64",)
_FLOATS = ("float32", "float64", "float16", "bfloat16",)
_BOOL = ("bool",)
_FLOATS_UINT8_INT8 = ("float32", "float64", "float16", "bfloat16", "uint8", "int8",)
_INTEGERS = ("int32", "int64", "uint8", "int8", "int16", "uint16", "uint32", "uint64",)

Input = OpSpec(
    "Input",
    _ANY,
    [],
    {"dtype": AttributeSpec("dtype"), "shape": AttributeSpec("integers", optional=True)},
    "",
    [""],
)
Constant = OpSpec(
    "Constant",
    _ANY,
    [],
    {
        "dtype": AttributeSpec("dtype"),
        "value": AttributeSpec("elements", optional=True),
        "shape": AttributeSpec("integers", optional=True),
    },
    "",
    [""],
)
Shape = OpSpec(
    "Shape",
    _ANY,
    [InputSpec("data", _ANY)],
    {"start": AttributeSpec("integer"), "end": AttributeSpec("integer", optional=True)},
    "shape",
    ["int64"],
)
Size = OpSpec("Size", _ANY, [InputSpec("data", _ANY)], {}, "", ["int64"])
ConstantOfShape = OpSpec(
    "ConstantOfShape",
    _ANY,
    [InputSpec("shape", _INT32_INT64, setting="integers")],
    {"dtype": AttributeSpec("dtype"), "value": AttributeSpec("elements")},
    "sizes",
    ["dtype"],
)
EyeLike = OpSpec(
    "EyeLike",
    _ANY,
    [InputSpec("input", _ANY)],
    {"dtype": AttributeSpec("dtype", optional=True), "k": AttributeSpec("integer")},
    "matrix",
    ["dtype|input"],
)
Range = OpSpec(
    "Range",
    _NUMBERS,
    [
        InputSpec("start", setting="number"),
        InputSpec("limit", setting="number"),
        InputSpec("delta", setting="number"),
    ],
    {"dtype": AttributeSpec("dtype", optional=True)},
    "",
    [""],
)
RandomUniform = OpSpec(
    "RandomUniform",
    _FLOATS,
    [InputSpec("shape", _INT32_INT64, setting="integers")],
    {
        "dtype": AttributeSpec("dtype"),
        "low": AttributeSpec("number"),
        "high": AttributeSpec("number"),
        "seed": AttributeSpec("integer", optional=True),
    },
    "sizes",
    ["dtype"],
)
RandomNormal = OpSpec(
    "RandomNormal",
    _FLOATS,
    [InputSpec("shape", _INT32_INT64, setting="integers")],
    {
        "dtype": AttributeSpec("dtype"),
        "mean": AttributeSpec("number"),
        "scale": AttributeSpec("number"),
        "seed": AttributeSpec("integer", optional=True),
    },
    "sizes",
    ["dtype"],
)
Add = OpSpec("Add", _NUMBERS, [InputSpec("A"), InputSpec("B")], {}, "broadcast", [""])
Sub = OpSpec("Sub", _NUMBERS, [InputSpec("A"), InputSpec("B")], {}, "broadcast", [""])
Mul = OpSpec("Mul", _NUMBERS, [InputSpec("A"), InputSpec("B")], {}, "broadcast", [""])
Div = OpSpec("Div", _NUMBERS, [InputSpec("A"), InputSpec("B")], {}, "broadcast", [""])
Less = OpSpec("Less", _NUMBERS, [InputSpec("A"), InputSpec("B")], {}, "broadcast", ["bool"])
LessOrEqual = OpSpec(
    "LessOrEqual",
    _NUMBERS,
    [InputSpec("A"), InputSpec("B")],
    {},
    "broadcast",
    ["bool"],
)
Greater = OpSpec("Greater", _NUMBERS, [InputSpec("A"), InputSpec("B")], {}, "broadcast", ["bool"])
GreaterOrEqual = OpSpec(
    "GreaterOrEqual",
    _NUMBERS,
    [InputSpec("A"), InputSpec("B")],
    {},
    "broadcast",
    ["bool"],
)
Equal = OpSpec("Equal", _ANY, [InputSpec("A"), InputSpec("B")], {}, "broadcast", ["bool"])
Mod = OpSpec(
    "Mod",
    _NUMBERS,
    [InputSpec("A"), InputSpec("B")],
    {"fmod": AttributeSpec("flag")},
    "broadcast",
    [""],
)
Pow = OpSpec(
    "Pow",
    _NUMBERS,
    [InputSpec("X"), InputSpec("Y", _NUMBERS, loose=True)],
    {},
    "broadcast",
    [""],
)
Sum = OpSpec("Sum", _NUMBERS, [InputSpec("data", many=True)], {}, "broadcast", [""])
Min = OpSpec("Min", _NUMBERS, [InputSpec("data", many=True)], {}, "broadcast", [""])
Max = OpSpec("Max", _NUMBERS, [InputSpec("data", many=True)], {}, "broadcast", [""])
Mean = OpSpec("Mean", _FLOATS, [InputSpec("data", many=True)], {}, "broadcast", [""])
Clip = OpSpec(
    "Clip",
    _NUMBERS,
    [InputSpec("input"), InputSpec("min", optional=True), InputSpec("max", optional=True)],
    {},
    "clip",
    [""],
)
Neg = OpSpec("Neg", _NUMBERS, [InputSpec("X")], {}, "same", [""])
Abs = OpSpec("Abs", _NUMBERS, [InputSpec("X")], {}, "same", [""])
Sign = OpSpec("Sign", _NUMBERS, [InputSpec("X")], {}, "same", [""])
Relu = OpSpec("Relu", _NUMBERS, [InputSpec("X")], {}, "same", [""])
Sqrt = OpSpec("Sqrt", _FLOATS, [InputSpec("X")], {}, "same", [""])
Reciprocal = OpSpec("Reciprocal", _FLOATS, [InputSpec("X")], {}, "same", [""])
Exp = OpSpec("Exp", _FLOATS, [InputSpec("X")], {}, "same", [""])
Log = OpSpec("Log", _FLOATS, [InputSpec("X")], {}, "same", [""])
Sin = OpSpec("Sin", _FLOATS, [InputSpec("X")], {}, "same", [""])
Cos = OpSpec("Cos", _FLOATS, [InputSpec("X")], {}, "same", [""])
Tanh = OpSpec("Tanh", _FLOATS, [InputSpec("X")], {}, "same", [""])
Erf = OpSpec("Erf", _FLOATS, [InputSpec("X")], {}, "same", [""])
Floor = OpSpec("Floor", _FLOATS, [InputSpec("X")], {}, "same", [""])
Ceil = OpSpec("Ceil", _FLOATS, [InputSpec("X")], {}, "same", [""])
Round = OpSpec("Round", _FLOATS, [InputSpec("X")], {}, "same", [""])
Sigmoid = OpSpec("Sigmoid", _FLOATS, [InputSpec("X")], {}, "same", [""])
Softplus = OpSpec("Softplus", _FLOATS, [InputSpec("X")], {}, "same", [""])
IsNaN = OpSpec("IsNaN", _FLOATS, [InputSpec("X")], {}, "same", ["bool"])
IsInf = OpSpec(
    "IsInf",
    _FLOATS,
    [InputSpec("X")],
    {"detect_negative": AttributeSpec("flag"), "detect_positive": AttributeSpec("flag")},
    "same",
    ["bool"],
)
LeakyRelu = OpSpec(
    "LeakyRelu",
    _FLOATS,
    [InputSpec("X")],
    {"alpha": AttributeSpec("number")},
    "same",
    [""],
)
Elu = OpSpec("Elu", _FLOATS, [InputSpec("X")], {"alpha": AttributeSpec("number")}, "same", [""])
Gelu = OpSpec(
    "Gelu",
    _FLOATS,
    [InputSpec("X")],
    {"approximate": AttributeSpec("text", choices=["none", "tanh"])},
    "same",
    [""],
)
And = OpSpec("And", _BOOL, [InputSpec("A"), InputSpec("B")], {}, "broadcast", [""])
Or = OpSpec("Or", _BOOL, [InputSpec("A"), InputSpec("B")], {}, "broadcast", [""])
Xor = OpSpec("Xor", _BOOL, [InputSpec("A"), InputSpec("B")], {}, "broadcast", [""])
Not = OpSpec("Not", _BOOL, [InputSpec("X")], {}, "same", [""])
Where = OpSpec(
    "Where",
    _ANY,
    [InputSpec("condition", _BOOL), InputSpec("X"), InputSpec("Y")],
    {},
    "broadcast",
    [""],
)
Cast = OpSpec("Cast", _ANY, [InputSpec("input")], {"to": AttributeSpec("dtype")}, "same", ["to"])
CastLike = OpSpec(
    "CastLike",
    _ANY,
    [InputSpec("input"), InputSpec("target_type", _ANY)],
    {},
    "same",
    ["target_type"],
)
ReduceSum = OpSpec(
    "ReduceSum",
    _NUMBERS,
    [InputSpec("data"), InputSpec("axes", _INT32_INT64, optional=True, setting="integers")],
    {"keepdims": AttributeSpec("flag")},
    "reduce",
    [""],
)
ReduceMean = OpSpec(
    "ReduceMean",
    _NUMBERS,
    [InputSpec("data"), InputSpec("axes", _INT32_INT64, optional=True, setting="integers")],
    {"keepdims": AttributeSpec("flag")},
    "reduce",
    [""],
)
ReduceProd = OpSpec(
    "ReduceProd",
    _NUMBERS,
    [InputSpec("data"), InputSpec("axes", _INT32_INT64, optional=True, setting="integers")],
    {"keepdims": AttributeSpec("flag")},
    "reduce",
    [""],
)
ReduceMax = OpSpec(
    "ReduceMax",
    _ANY,
    [InputSpec("data"), InputSpec("axes", _INT32_INT64, optional=True, setting="integers")],
    {"keepdims": AttributeSpec("flag")},
    "reduce",
    [""],
)
ReduceMin = OpSpec(
    "ReduceMin",
    _ANY,
    [InputSpec("data"), InputSpec("axes", _INT32_INT64, optional=True, setting="integers")],
    {"keepdims": AttributeSpec("flag")},
    "reduce",
    [""],
)
ArgMax = OpSpec(
    "ArgMax",
    _NUMBERS,
    [InputSpec("data")],
    {
        "axis": AttributeSpec("integer"),
        "keepdims": AttributeSpec("flag"),
        "select_last_index": AttributeSpec("flag"),
    },
    "position",
    ["int64"],
)
ArgMin = OpSpec(
    "ArgMin",
    _NUMBERS,
    [InputSpec("data")],
    {
        "axis": AttributeSpec("integer"),
        "keepdims": AttributeSpec("flag"),
        "select_last_index": AttributeSpec("flag"),
    },
    "position",
    ["int64"],
)
Softmax = OpSpec(
    "Softmax",
    _FLOATS,
    [InputSpec("input")],
    {"axis": AttributeSpec("integer")},
    "same",
    [""],
)
LogSoftmax = OpSpec(
    "LogSoftmax",
    _FLOATS,
    [InputSpec("input")],
    {"axis": AttributeSpec("integer")},
    "same",
    [""],
)
LayerNormalization = OpSpec(
    "LayerNormalization",
    _FLOATS,
    [InputSpec("X"), InputSpec("Scale"), InputSpec("B", optional=True)],
    {"axis": AttributeSpec("integer"), "epsilon": AttributeSpec("number")},
    "layer_normalization",
    ["", "float32", "float32"],
)
BatchNormalization = OpSpec(
    "BatchNormalization",
    _FLOATS,
    [
        InputSpec("X"),
        InputSpec("scale", _FLOATS),
        InputSpec("B", _FLOATS),
        InputSpec("input_mean", _FLOATS),
        InputSpec("input_var", _FLOATS),
    ],
    {"epsilon": AttributeSpec("number")},
    "batch_normalization",
    [""],
)
MatMul = OpSpec("MatMul", _NUMBERS, [InputSpec("A"), InputSpec("B")], {}, "mat_mul", [""])
Gemm = OpSpec(
    "Gemm",
    _NUMBERS,
    [InputSpec("A"), InputSpec("B"), InputSpec("C", optional=True)],
    {
        "alpha": AttributeSpec("number"),
        "beta": AttributeSpec("number"),
        "transA": AttributeSpec("flag"),
        "transB": AttributeSpec("flag"),
    },
    "gemm",
    [""],
)
Einsum = OpSpec(
    "Einsum",
    _NUMBERS,
    [InputSpec("A"), InputSpec("B", optional=True)],
    {"equation": AttributeSpec("text")},
    "einsum",
    [""],
)
Conv = OpSpec(
    "Conv",
    _FLOATS,
    [InputSpec("X"), InputSpec("W"), InputSpec("B", optional=True)],
    {
        "group": AttributeSpec("integer"),
        "strides": AttributeSpec("integers", optional=True),
        "dilations": AttributeSpec("integers", optional=True),
        "pads": AttributeSpec("integers", optional=True),
        "auto_pad": AttributeSpec("text", choices=["NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER"]),
    },
    "conv",
    [""],
)
MaxPool = OpSpec(
    "MaxPool",
    _FLOATS_UINT8_INT8,
    [InputSpec("X")],
    {
        "kernel_shape": AttributeSpec("integers"),
        "ceil_mode": AttributeSpec("flag"),
        "storage_order": AttributeSpec("integer"),
        "strides": AttributeSpec("integers", optional=True),
        "dilations": AttributeSpec("integers", optional=True),
        "pads": AttributeSpec("integers", optional=True),
        "auto_pad": AttributeSpec("text", choices=["NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER"]),
    },
    "pool",
    ["", "int64"],
)
AveragePool = OpSpec(
    "AveragePool",
    _FLOATS,
    [InputSpec("X")],
    {
        "kernel_shape": AttributeSpec("integers"),
        "ceil_mode": AttributeSpec("flag"),
        "count_include_pad": AttributeSpec("flag"),
        "strides": AttributeSpec("integers", optional=True),
        "dilations": AttributeSpec("integers", optional=True),
        "pads": AttributeSpec("integers", optional=True),
        "auto_pad": AttributeSpec("text", choices=["NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER"]),
    },
    "pool",
    [""],
)
GlobalMaxPool = OpSpec("GlobalMaxPool", _FLOATS, [InputSpec("X")], {}, "global_pool", [""])
GlobalAveragePool = OpSpec("GlobalAveragePool", _FLOATS, [InputSpec("X")], {}, "global_pool", [""])
Identity = OpSpec("Identity", _ANY, [InputSpec("data")], {}, "same", [""])
Reshape = OpSpec(
    "Reshape",
    _ANY,
    [InputSpec("data"), InputSpec("shape", _INT32_INT64, setting="integers")],
    {"allowzero": AttributeSpec("flag")},
    "reshape",
    [""],
)
Flatten = OpSpec(
    "Flatten",
    _ANY,
    [InputSpec("data")],
    {"axis": AttributeSpec("integer")},
    "flatten",
    [""],
)
Squeeze = OpSpec(
    "Squeeze",
    _ANY,
    [InputSpec("data"), InputSpec("axes", _INT32_INT64, optional=True, setting="integers")],
    {},
    "squeeze",
    [""],
)
Unsqueeze = OpSpec(
    "Unsqueeze",
    _ANY,
    [InputSpec("data"), InputSpec("axes", _INT32_INT64, setting="integers")],
    {},
    "unsqueeze",
    [""],
)
Transpose = OpSpec(
    "Transpose",
    _ANY,
    [InputSpec("data")],
    {"perm": AttributeSpec("integers", optional=True)},
    "transpose",
    [""],
)
Expand = OpSpec(
    "Expand",
    _ANY,
    [InputSpec("data"), InputSpec("shape", _INT32_INT64, setting="integers")],
    {},
    "expand",
    [""],
)
Slice = OpSpec(
    "Slice",
    _ANY,
    [
        InputSpec("data"),
        InputSpec("starts", _INT32_INT64, setting="integers"),
        InputSpec("ends", _INT32_INT64, setting="integers"),
        InputSpec("axes", _INT32_INT64, optional=True, setting="integers"),
        InputSpec("steps", _INT32_INT64, optional=True, setting="integers"),
    ],
    {},
    "slice",
    [""],
)
Split = OpSpec(
    "Split",
    _ANY,
    [InputSpec("data"), InputSpec("split", _INT32_INT64, optional=True, setting="integers")],
    {"axis": AttributeSpec("integer"), "num_outputs": AttributeSpec("integer", optional=True)},
    "split",
    [""],
)
Concat = OpSpec(
    "Concat",
    _ANY,
    [InputSpec("inputs", many=True)],
    {"axis": AttributeSpec("integer")},
    "concat",
    [""],
)
Gather = OpSpec(
    "Gather",
    _ANY,
    [InputSpec("data"), InputSpec("indices", _INT32_INT64)],
    {"axis": AttributeSpec("integer")},
    "gather",
    [""],
)
Pad = OpSpec(
    "Pad",
    _ANY,
    [
        InputSpec("data"),
        InputSpec("pads", _INT32_INT64, setting="integers"),
        InputSpec("constant_value", optional=True),
        InputSpec("axes", _INT32_INT64, optional=True, setting="integers"),
    ],
    {"mode": AttributeSpec("text", choices=["constant", "reflect", "edge", "wrap"])},
    "pad",
    [""],
)
Tan = OpSpec("Tan", _FLOATS, [InputSpec("X")], {}, "same", [""])
Asin = OpSpec("Asin", _FLOATS, [InputSpec("X")], {}, "same", [""])
Acos = OpSpec("Acos", _FLOATS, [InputSpec("X")], {}, "same", [""])
Atan = OpSpec("Atan", _FLOATS, [InputSpec("X")], {}, "same", [""])
Sinh = OpSpec("Sinh", _FLOATS, [InputSpec("X")], {}, "same", [""])
Cosh = OpSpec("Cosh", _FLOATS, [InputSpec("X")], {}, "same", [""])
Asinh = OpSpec("Asinh", _FLOATS, [InputSpec("X")], {}, "same", [""])
Acosh = OpSpec("Acosh", _FLOATS, [InputSpec("X")], {}, "same", [""])
Atanh = OpSpec("Atanh", _FLOATS, [InputSpec("X")], {}, "same", [""])
Log1p = OpSpec("Log1p", _FLOATS, [InputSpec("X")], {}, "same", [""])
Expm1 = OpSpec("Expm1", _FLOATS, [InputSpec("X")], {}, "same", [""])
Atan2 = OpSpec("Atan2", _FLOATS, [InputSpec("X"), InputSpec("Y")], {}, "broadcast", [""])
Celu = OpSpec("Celu", _FLOATS, [InputSpec("X")], {"alpha": AttributeSpec("number")}, "same", [""])
Shrink = OpSpec(
    "Shrink",
    _NUMBERS,
    [InputSpec("X")],
    {"bias": AttributeSpec("number"), "lambd": AttributeSpec("number")},
    "same",
    [""],
)
ReduceLogSumExp = OpSpec(
    "ReduceLogSumExp",
    _NUMBERS,
    [InputSpec("data"), InputSpec("axes", _INT32_INT64, optional=True, setting="integers")],
    {"keepdims": AttributeSpec("flag")},
    "reduce",
    [""],
)
BitwiseAnd = OpSpec(
    "BitwiseAnd",
    _INTEGERS,
    [InputSpec("A"), InputSpec("B")],
    {},
    "broadcast",
    [""],
)
BitwiseOr = OpSpec("BitwiseOr", _INTEGERS, [InputSpec("A"), InputSpec("B")], {}, "broadcast", [""])
BitwiseXor = OpSpec(
    "BitwiseXor",
    _INTEGERS,
    [InputSpec("A"), InputSpec("B")],
    {},
    "broadcast",
    [""],
)
BitwiseNot = OpSpec("BitwiseNot", _INTEGERS, [InputSpec("X")], {}, "same", [""])
BitShift = OpSpec(
    "BitShift",
    _INTEGERS,
    [InputSpec("X"), InputSpec("Y")],
    {"direction": AttributeSpec("text", choices=["LEFT", "RIGHT"])},
    "broadcast",
    [""],
)
BitCast = OpSpec(
    "BitCast",
    _ANY,
    [InputSpec("input")],
    {"to": AttributeSpec("dtype")},
    "same",
    ["to"],
)
GatherElements = OpSpec(
    "GatherElements",
    _ANY,
    [InputSpec("data"), InputSpec("indices", _INT32_INT64)],
    {"axis": AttributeSpec("integer")},
    "",
    [""],
)
GatherND = OpSpec(
    "GatherND",
    _ANY,
    [InputSpec("data"), InputSpec("indices", _INT32_INT64)],
    {"batch_dims": AttributeSpec("integer")},
    "",
    [""],
)
ScatterElements = OpSpec(
    "ScatterElements",
    _ANY,
    [InputSpec("data"), InputSpec("indices", _INT32_INT64), InputSpec("updates")],
    {
        "axis": AttributeSpec("integer"),
        "reduction": AttributeSpec("text", choices=["none", "add", "mul", "max", "min"]),
    },
    "same",
    [""],
)
ScatterND = OpSpec(
    "ScatterND",
    _ANY,
    [InputSpec("data"), InputSpec("indices", _INT32_INT64), InputSpec("updates")],
    {"reduction": AttributeSpec("text", choices=["none", "add", "mul", "max", "min"])},
    "same",
    [""],
)
TensorScatter = OpSpec(
    "TensorScatter",
    _ANY,
    [
        InputSpec("past_cache"),
        InputSpec("update"),
        InputSpec("write_indices", _INT32_INT64, optional=True),
    ],
    {"axis": AttributeSpec("integer"), "mode": AttributeSpec("text", choices=["linear", "circular"])},
    "same",
    [""],
)
ReverseSequence = OpSpec(
    "ReverseSequence",
    _ANY,
    [InputSpec("input"), InputSpec("sequence_lens", _INT32_INT64)],
    {"batch_axis": AttributeSpec("integer"), "time_axis": AttributeSpec("integer")},
    "same",
    [""],
)
OneHot = OpSpec(
    "OneHot",
    _ANY,
    [
        InputSpec("indices", _NUMBERS),
        InputSpec("depth", _NUMBERS, setting="integer"),
        InputSpec("values"),
    ],
    {"axis": AttributeSpec("integer")},
    "",
    [""],
)
CumSum = OpSpec(
    "CumSum",
    _NUMBERS,
    [InputSpec("x"), InputSpec("axis", _INT32_INT64, setting="integer")],
    {"exclusive": AttributeSpec("flag"), "reverse": AttributeSpec("flag")},
    "same",
    [""],
)
CumProd = OpSpec(
    "CumProd",
    _NUMBERS,
    [InputSpec("x"), InputSpec("axis", _INT32_INT64, setting="integer")],
    {"exclusive": AttributeSpec("flag"), "reverse": AttributeSpec("flag")},
    "same",
    [""],
)
TopK = OpSpec(
    "TopK",
    _NUMBERS,
    [InputSpec("X"), InputSpec("k", _INT32_INT64, setting="integer")],
    {
        "axis": AttributeSpec("integer"),
        "largest": AttributeSpec("flag"),
        "sorted": AttributeSpec("flag"),
    },
    "",
    ["", "int64"],
)
Sort = OpSpec(
    "Sort",
    _ANY,
    [InputSpec("X")],
    {"axis": AttributeSpec("integer"), "descending": AttributeSpec("flag")},
    "same",
    [""],
)
ArgSort = OpSpec(
    "ArgSort",
    _ANY,
    [InputSpec("X")],
    {"axis": AttributeSpec("integer"), "descending": AttributeSpec("flag")},
    "same",
    ["int64"],
)
Hardmax = OpSpec(
    "Hardmax",
    _FLOATS,
    [InputSpec("input")],
    {"axis": AttributeSpec("integer")},
    "same",
    [""],
)
Tile = OpSpec(
    "Tile",
    _ANY,
    [InputSpec("input"), InputSpec("repeats", _INT32_INT64, setting="integers")],
    {},
    "",
    [""],
)
Trilu = OpSpec(
    "Trilu",
    _ANY,
    [InputSpec("input"), InputSpec("k", _INT32_INT64, optional=True)],
    {"upper": AttributeSpec("flag")},
    "same",
    [""],
)
DepthToSpace = OpSpec(
    "DepthToSpace",
    _ANY,
    [InputSpec("input")],
    {"blocksize": AttributeSpec("integer"), "mode": AttributeSpec("text", choices=["DCR", "CRD"])},
    "",
    [""],
)
SpaceToDepth = OpSpec(
    "SpaceToDepth",
    _ANY,
    [InputSpec("input")],
    {"blocksize": AttributeSpec("integer")},
    "",
    [""],
)
HardSigmoid = OpSpec(
    "HardSigmoid",
    _FLOATS,
    [InputSpec("X")],
    {"alpha": AttributeSpec("number"), "beta": AttributeSpec("number")},
    "same",
    [""],
)
HardSwish = OpSpec("HardSwish", _FLOATS, [InputSpec("X")], {}, "same", [""])
Mish = OpSpec("Mish", _FLOATS, [InputSpec("X")], {}, "same", [""])
Softsign = OpSpec("Softsign", _FLOATS, [InputSpec("X")], {}, "same", [""])
Swish = OpSpec("Swish", _FLOATS, [InputSpec("X")], {"alpha": AttributeSpec("number")}, "same", [""])
Selu = OpSpec(
    "Selu",
    _FLOATS,
    [InputSpec("X")],
    {"alpha": AttributeSpec("number"), "gamma": AttributeSpec("number")},
    "same",
    [""],
)
ThresholdedRelu = OpSpec(
    "ThresholdedRelu",
    _FLOATS,
    [InputSpec("X")],
    {"alpha": AttributeSpec("number")},
    "same",
    [""],
)
PRelu = OpSpec("PRelu", _NUMBERS, [InputSpec("X"), InputSpec("slope")], {}, "broadcast", [""])
ReduceL1 = OpSpec(
    "ReduceL1",
    _NUMBERS,
    [InputSpec("data"), InputSpec("axes", _INT32_INT64, optional=True, setting="integers")],
    {"keepdims": AttributeSpec("flag")},
    "reduce",
    [""],
)
ReduceL2 = OpSpec(
    "ReduceL2",
    _NUMBERS,
    [InputSpec("data"), InputSpec("axes", _INT32_INT64, optional=True, setting="integers")],
    {"keepdims": AttributeSpec("flag")},
    "reduce",
    [""],
)
ReduceSumSquare = OpSpec(
    "ReduceSumSquare",
    _NUMBERS,
    [InputSpec("data"), InputSpec("axes", _INT32_INT64, optional=True, setting="integers")],
    {"keepdims": AttributeSpec("flag")},
    "reduce",
    [""],
)
ReduceLogSum = OpSpec(
    "ReduceLogSum",
    _NUMBERS,
    [InputSpec("data"), InputSpec("axes", _INT32_INT64, optional=True, setting="integers")],
    {"keepdims": AttributeSpec("flag")},
    "reduce",
    [""],
)
InstanceNormalization = OpSpec(
    "InstanceNormalization",
    _FLOATS,
    [InputSpec("X"), InputSpec("scale"), InputSpec("bias")],
    {"epsilon": AttributeSpec("number")},
    "same",
    [""],
)
GroupNormalization = OpSpec(
    "GroupNormalization",
    _FLOATS,
    [InputSpec("X"), InputSpec("scale"), InputSpec("bias")],
    {"num_groups": AttributeSpec("integer"), "epsilon": AttributeSpec("number")},
    "same",
    [""],
)
RMSNormalization = OpSpec(
    "RMSNormalization",
    _FLOATS,
    [InputSpec("X"), InputSpec("scale", _FLOATS)],
    {"axis": AttributeSpec("integer"), "epsilon": AttributeSpec("number")},
    "same",
    ["scale"],
)
LpNormalization = OpSpec(
    "LpNormalization",
    _FLOATS,
    [InputSpec("X")],
    {"axis": AttributeSpec("integer"), "p": AttributeSpec("integer")},
    "same",
    [""],
)
LRN = OpSpec(
    "LRN",
    _FLOATS,
    [InputSpec("X")],
    {
        "size": AttributeSpec("integer"),
        "alpha": AttributeSpec("number"),
        "beta": AttributeSpec("number"),
        "bias": AttributeSpec("number"),
    },
    "same",
    [""],
)
LpPool = OpSpec(
    "LpPool",
    _FLOATS,
    [InputSpec("X")],
    {
        "kernel_shape": AttributeSpec("integers"),
        "p": AttributeSpec("integer"),
        "ceil_mode": AttributeSpec("flag"),
        "strides": AttributeSpec("integers", optional=True),
        "dilations": AttributeSpec("integers", optional=True),
        "pads": AttributeSpec("integers", optional=True),
        "auto_pad": AttributeSpec("text", choices=["NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER"]),
    },
    "pool",
    [""],
)
ConvTranspose = OpSpec(
    "ConvTranspose",
    _FLOATS,
    [InputSpec("X"), InputSpec("W"), InputSpec("B", optional=True)],
    {
        "group": AttributeSpec("integer"),
        "kernel_shape": AttributeSpec("integers", optional=True),
        "strides": AttributeSpec("integers", optional=True),
        "dilations": AttributeSpec("integers", optional=True),
        "pads": AttributeSpec("integers", optional=True),
        "output_padding": AttributeSpec("integers", optional=True),
        "output_shape": AttributeSpec("integers", optional=True),
        "auto_pad": AttributeSpec("text", choices=["NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER"]),
    },
    "",
    [""],
)
Resize = OpSpec(
    "Resize",
    _ANY,
    [
        InputSpec("X"),
        InputSpec("roi", _FLOATS, optional=True, setting="numbers"),
        InputSpec("scales", _FLOATS, optional=True, setting="numbers"),
        InputSpec("sizes", _INT32_INT64, optional=True, setting="integers"),
    ],
    {
        "mode": AttributeSpec("text", choices=["nearest", "linear", "cubic"]),
        "axes": AttributeSpec("integers", optional=True),
        "coordinate_transformation_mode": AttributeSpec("text", choices=["half_pixel", "half_pixel_symmetric", "pytorch_half_pixel", "align_corners", "asymmetric", "tf_crop_and_resize", "tf_half_pixel_for_nn"]),
        "nearest_mode": AttributeSpec("text", choices=["round_prefer_floor", "round_prefer_ceil", "floor", "ceil"]),
        "keep_aspect_ratio_policy": AttributeSpec("text", choices=["stretch", "not_larger", "not_smaller"]),
        "antialias": AttributeSpec("flag"),
        "exclude_outside": AttributeSpec("flag"),
        "cubic_coeff_a": AttributeSpec("number"),
        "extrapolation_value": AttributeSpec("number"),
    },
    "",
    [""],
)
GridSample = OpSpec(
    "GridSample",
    _NUMBERS,
    [InputSpec("X"), InputSpec("grid", _FLOATS)],
    {
        "mode": AttributeSpec("text", choices=["linear", "nearest", "cubic"]),
        "padding_mode": AttributeSpec("text", choices=["zeros", "border", "reflection"]),
        "align_corners": AttributeSpec("flag"),
    },
    "",
    [""],
)
CenterCropPad = OpSpec(
    "CenterCropPad",
    _ANY,
    [InputSpec("data"), InputSpec("shape", _INT32_INT64, setting="integers")],
    {"axes": AttributeSpec("integers", optional=True)},
    "",
    [""],
)
Attention = OpSpec(
    "Attention",
    _FLOATS,
    [
        InputSpec("Q"),
        InputSpec("K"),
        InputSpec("V"),
        InputSpec("attn_mask", _ANY, optional=True),
        InputSpec("past_key", optional=True),
        InputSpec("past_value", optional=True),
        InputSpec("nonpad_kv_seqlen", _INT32_INT64, optional=True),
    ],
    {
        "is_causal": AttributeSpec("flag"),
        "scale": AttributeSpec("number", optional=True),
        "q_num_heads": AttributeSpec("integer", optional=True),
        "kv_num_heads": AttributeSpec("integer", optional=True),
        "softcap": AttributeSpec("number"),
        "qk_matmul_output_mode": AttributeSpec("integer"),
        "softmax_precision": AttributeSpec("integer", optional=True),
    },
    "",
    ["", "", "", ""],
)
RotaryEmbedding = OpSpec(
    "RotaryEmbedding",
    _FLOATS,
    [
        InputSpec("X"),
        InputSpec("cos_cache"),
        InputSpec("sin_cache"),
        InputSpec("position_ids", _INT32_INT64, optional=True),
    ],
    {
        "interleaved": AttributeSpec("flag"),
        "rotary_embedding_dim": AttributeSpec("integer"),
        "num_heads": AttributeSpec("integer", optional=True),
    },
    "same",
    [""],
)
RNN = OpSpec(
    "RNN",
    _FLOATS,
    [
        InputSpec("X"),
        InputSpec("W"),
        InputSpec("R"),
        InputSpec("B", optional=True),
        InputSpec("sequence_lens", _INT32_INT64, optional=True),
        InputSpec("initial_h", optional=True),
    ],
    {
        "direction": AttributeSpec("text", choices=["forward", "reverse", "bidirectional"]),
        "hidden_size": AttributeSpec("integer", optional=True),
        "layout": AttributeSpec("integer"),
        "clip": AttributeSpec("number", optional=True),
        "activations": AttributeSpec("texts", optional=True, choices=["Sigmoid", "Tanh", "Relu", "Softsign", "Softplus", "Elu", "LeakyRelu", "ThresholdedRelu", "HardSigmoid", "Affine", "ScaledTanh"]),
        "activation_alpha": AttributeSpec("numbers", optional=True),
        "activation_beta": AttributeSpec("numbers", optional=True),
    },
    "",
    ["", ""],
)
GRU = OpSpec(
    "GRU",
    _FLOATS,
    [
        InputSpec("X"),
        InputSpec("W"),
        InputSpec("R"),
        InputSpec("B", optional=True),
        InputSpec("sequence_lens", _INT32_INT64, optional=True),
        InputSpec("initial_h", optional=True),
    ],
    {
        "direction": AttributeSpec("text", choices=["forward", "reverse", "bidirectional"]),
        "hidden_size": AttributeSpec("integer", optional=True),
        "layout": AttributeSpec("integer"),
        "clip": AttributeSpec("number", optional=True),
        "activations": AttributeSpec("texts", optional=True, choices=["Sigmoid", "Tanh", "Relu", "Softsign", "Softplus", "Elu", "LeakyRelu", "ThresholdedRelu", "HardSigmoid", "Affine", "ScaledTanh"]),
        "activation_alpha": AttributeSpec("numbers", optional=True),
        "activation_beta": AttributeSpec("numbers", optional=True),
        "linear_before_reset": AttributeSpec("flag"),
    },
    "",
    ["", ""],
)
LSTM = OpSpec(
    "LSTM",
    _FLOATS,
    [
        InputSpec("X"),
        InputSpec("W"),
        InputSpec("R"),
        InputSpec("B", optional=True),
        InputSpec("sequence_lens", _INT32_INT64, optional=True),
        InputSpec("initial_h", optional=True),
        InputSpec("initial_c", optional=True),
        InputSpec("P", optional=True),
    ],
    {
        "direction": AttributeSpec("text", choices=["forward", "reverse", "bidirectional"]),
        "hidden_size": AttributeSpec("integer", optional=True),
        "layout": AttributeSpec("integer"),
        "clip": AttributeSpec("number", optional=True),
        "activations": AttributeSpec("texts", optional=True, choices=["Sigmoid", "Tanh", "Relu", "Softsign", "Softplus", "Elu", "LeakyRelu", "ThresholdedRelu", "HardSigmoid", "Affine", "ScaledTanh"]),
        "activation_alpha": AttributeSpec("numbers", optional=True),
        "activation_beta": AttributeSpec("numbers", optional=True),
        "input_forget": AttributeSpec("flag"),
    },
    "",
    ["", "", ""],
)
NegativeLogLikelihoodLoss = OpSpec(
    "NegativeLogLikelihoodLoss",
    _FLOATS,
    [InputSpec("scores"), InputSpec("labels", _INT32_INT64), InputSpec("weights", optional=True)],
    {
        "reduction": AttributeSpec("text", choices=["mean", "sum", "none"]),
        "ignore_index": AttributeSpec("integer", optional=True),
    },
    "",
    [""],
)
SoftmaxCrossEntropyLoss = OpSpec(
    "SoftmaxCrossEntropyLoss",
    _FLOATS,
    [InputSpec("scores"), InputSpec("labels", _INT32_INT64), InputSpec("weights", optional=True)],
    {
        "reduction": AttributeSpec("text", choices=["mean", "sum", "none"]),
        "ignore_index": AttributeSpec("integer", optional=True),
    },
    "",
    ["", ""],
)
QuantizeLinear = OpSpec(
    "QuantizeLinear",
    _NUMBERS,
    [InputSpec("x"), InputSpec("scale", _FLOATS), InputSpec("zero_point", _INTEGERS, optional=True)],
    {
        "axis": AttributeSpec("integer"),
        "block_size": AttributeSpec("integer"),
        "output_dtype": AttributeSpec("dtype", optional=True),
        "precision": AttributeSpec("dtype", optional=True),
    },
    "same",
    ["zero_point|output_dtype|uint8"],
)
DequantizeLinear = OpSpec(
    "DequantizeLinear",
    _INTEGERS,
    [InputSpec("x"), InputSpec("scale", _FLOATS), InputSpec("zero_point", optional=True)],
    {
        "axis": AttributeSpec("integer"),
        "block_size": AttributeSpec("integer"),
        "output_dtype": AttributeSpec("dtype", optional=True),
    },
    "same",
    ["output_dtype|scale"],
)
