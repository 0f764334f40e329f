// Generated from the server's op table by `make generate`. Do not edit.
import type { DTypes } from "../dtype";
import type { OpSpec } from "./applying";

const ANY: DTypes = [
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
  "uint64",
];
const INT32_INT64: DTypes = ["int32", "int64"];
const NUMBERS: DTypes = [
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
  "uint64",
];
const FLOATS: DTypes = ["float32", "float64", "float16", "bfloat16"];
const BOOL: DTypes = ["bool"];
const FLOATS_UINT8_INT8: DTypes = ["float32", "float64", "float16", "bfloat16", "uint8", "int8"];
const INTEGERS: DTypes = ["int32", "int64", "uint8", "int8", "int16", "uint16", "uint32", "uint64"];

export const Input: OpSpec = {
  op: "Input",
  takes: ANY,
  inputs: [],
  attributes: [
    { key: "dtype", name: "dtype", kind: "dtype" },
    { key: "shape", name: "shape", kind: "integers", optional: true },
  ],
  outputs: [""],
};
export const Constant: OpSpec = {
  op: "Constant",
  takes: ANY,
  inputs: [],
  attributes: [
    { key: "dtype", name: "dtype", kind: "dtype", optional: true, default: "float32" },
    { key: "value", name: "value", kind: "elements", optional: true },
    { key: "shape", name: "shape", kind: "integers", optional: true },
  ],
  outputs: [""],
};
export const Shape: OpSpec = {
  op: "Shape",
  takes: ANY,
  inputs: [{ key: "data", name: "x", kind: "operand", takes: ANY }],
  attributes: [
    { key: "start", name: "start", kind: "integer", optional: true, default: 0 },
    { key: "end", name: "end", kind: "integer", optional: true },
  ],
  rule: "shape", outputs: ["int64"],
};
export const Size: OpSpec = {
  op: "Size",
  takes: ANY,
  inputs: [{ key: "data", name: "x", kind: "operand", takes: ANY }],
  attributes: [],
  outputs: ["int64"],
};
export const ConstantOfShape: OpSpec = {
  op: "ConstantOfShape",
  takes: ANY,
  inputs: [{ key: "shape", name: "shape", kind: "integers", takes: INT32_INT64 }],
  attributes: [
    { key: "dtype", name: "dtype", kind: "dtype", optional: true, default: "float32" },
    { key: "value", name: "value", kind: "elements", optional: true, default: 0.0 },
  ],
  rule: "sizes", outputs: ["dtype"],
};
export const EyeLike: OpSpec = {
  op: "EyeLike",
  takes: ANY,
  inputs: [{ key: "input", name: "x", kind: "operand", takes: ANY }],
  attributes: [
    { key: "dtype", name: "dtype", kind: "dtype", optional: true },
    { key: "k", name: "k", kind: "integer", optional: true, default: 0 },
  ],
  rule: "matrix", outputs: ["dtype|input"],
};
export const Range: OpSpec = {
  op: "Range",
  takes: NUMBERS,
  inputs: [
    { key: "start", name: "start", kind: "number" },
    { key: "limit", name: "limit", kind: "number" },
    { key: "delta", name: "delta", kind: "number" },
  ],
  attributes: [{ key: "dtype", name: "dtype", kind: "dtype", optional: true }],
  outputs: [""],
};
export const RandomUniform: OpSpec = {
  op: "RandomUniform",
  takes: FLOATS,
  inputs: [{ key: "shape", name: "shape", kind: "integers", takes: INT32_INT64 }],
  attributes: [
    { key: "dtype", name: "dtype", kind: "dtype", optional: true, default: "float32" },
    { key: "low", name: "low", kind: "number", optional: true, default: 0.0 },
    { key: "high", name: "high", kind: "number", optional: true, default: 1.0 },
    { key: "seed", name: "seed", kind: "integer", optional: true },
  ],
  rule: "sizes", outputs: ["dtype"],
};
export const RandomNormal: OpSpec = {
  op: "RandomNormal",
  takes: FLOATS,
  inputs: [{ key: "shape", name: "shape", kind: "integers", takes: INT32_INT64 }],
  attributes: [
    { key: "dtype", name: "dtype", kind: "dtype", optional: true, default: "float32" },
    { key: "mean", name: "mean", kind: "number", optional: true, default: 0.0 },
    { key: "scale", name: "scale", kind: "number", optional: true, default: 1.0 },
    { key: "seed", name: "seed", kind: "integer", optional: true },
  ],
  rule: "sizes", outputs: ["dtype"],
};
export const Add: OpSpec = {
  op: "Add",
  takes: NUMBERS,
  inputs: [{ key: "A", name: "a", kind: "operand" }, { key: "B", name: "b", kind: "operand" }],
  attributes: [],
  rule: "broadcast", outputs: [""],
};
export const Sub: OpSpec = {
  op: "Sub",
  takes: NUMBERS,
  inputs: [{ key: "A", name: "a", kind: "operand" }, { key: "B", name: "b", kind: "operand" }],
  attributes: [],
  rule: "broadcast", outputs: [""],
};
export const Mul: OpSpec = {
  op: "Mul",
  takes: NUMBERS,
  inputs: [{ key: "A", name: "a", kind: "operand" }, { key: "B", name: "b", kind: "operand" }],
  attributes: [],
  rule: "broadcast", outputs: [""],
};
export const Div: OpSpec = {
  op: "Div",
  takes: NUMBERS,
  inputs: [{ key: "A", name: "a", kind: "operand" }, { key: "B", name: "b", kind: "operand" }],
  attributes: [],
  rule: "broadcast", outputs: [""],
};
export const Less: OpSpec = {
  op: "Less",
  takes: NUMBERS,
  inputs: [{ key: "A", name: "a", kind: "operand" }, { key: "B", name: "b", kind: "operand" }],
  attributes: [],
  rule: "broadcast", outputs: ["bool"],
};
export const LessOrEqual: OpSpec = {
  op: "LessOrEqual",
  takes: NUMBERS,
  inputs: [{ key: "A", name: "a", kind: "operand" }, { key: "B", name: "b", kind: "operand" }],
  attributes: [],
  rule: "broadcast", outputs: ["bool"],
};
export const Greater: OpSpec = {
  op: "Greater",
  takes: NUMBERS,
  inputs: [{ key: "A", name: "a", kind: "operand" }, { key: "B", name: "b", kind: "operand" }],
  attributes: [],
  rule: "broadcast", outputs: ["bool"],
};
export const GreaterOrEqual: OpSpec = {
  op: "GreaterOrEqual",
  takes: NUMBERS,
  inputs: [{ key: "A", name: "a", kind: "operand" }, { key: "B", name: "b", kind: "operand" }],
  attributes: [],
  rule: "broadcast", outputs: ["bool"],
};
export const Equal: OpSpec = {
  op: "Equal",
  takes: ANY,
  inputs: [{ key: "A", name: "a", kind: "operand" }, { key: "B", name: "b", kind: "operand" }],
  attributes: [],
  rule: "broadcast", outputs: ["bool"],
};
export const Mod: OpSpec = {
  op: "Mod",
  takes: NUMBERS,
  inputs: [{ key: "A", name: "a", kind: "operand" }, { key: "B", name: "b", kind: "operand" }],
  attributes: [{ key: "fmod", name: "fmod", kind: "flag", optional: true, default: false }],
  rule: "broadcast", outputs: [""],
};
export const Pow: OpSpec = {
  op: "Pow",
  takes: NUMBERS,
  inputs: [
    { key: "X", name: "base", kind: "operand" },
    { key: "Y", name: "exponent", kind: "operand", loose: true, takes: NUMBERS },
  ],
  attributes: [],
  rule: "broadcast", outputs: [""],
};
export const Sum: OpSpec = {
  op: "Sum",
  takes: NUMBERS,
  inputs: [{ key: "data", name: "operands", kind: "operands" }],
  attributes: [],
  rule: "broadcast", outputs: [""],
};
export const Min: OpSpec = {
  op: "Min",
  takes: NUMBERS,
  inputs: [{ key: "data", name: "operands", kind: "operands" }],
  attributes: [],
  rule: "broadcast", outputs: [""],
};
export const Max: OpSpec = {
  op: "Max",
  takes: NUMBERS,
  inputs: [{ key: "data", name: "operands", kind: "operands" }],
  attributes: [],
  rule: "broadcast", outputs: [""],
};
export const Mean: OpSpec = {
  op: "Mean",
  takes: FLOATS,
  inputs: [{ key: "data", name: "operands", kind: "operands" }],
  attributes: [],
  rule: "broadcast", outputs: [""],
};
export const Clip: OpSpec = {
  op: "Clip",
  takes: NUMBERS,
  inputs: [
    { key: "input", name: "x", kind: "operand" },
    { key: "min", name: "min", kind: "operand", optional: true },
    { key: "max", name: "max", kind: "operand", optional: true },
  ],
  attributes: [],
  rule: "clip", outputs: [""],
};
export const Neg: OpSpec = {
  op: "Neg",
  takes: NUMBERS,
  inputs: [{ key: "X", name: "x", kind: "operand" }],
  attributes: [],
  rule: "same", outputs: [""],
};
export const Abs: OpSpec = {
  op: "Abs",
  takes: NUMBERS,
  inputs: [{ key: "X", name: "x", kind: "operand" }],
  attributes: [],
  rule: "same", outputs: [""],
};
export const Sign: OpSpec = {
  op: "Sign",
  takes: NUMBERS,
  inputs: [{ key: "X", name: "x", kind: "operand" }],
  attributes: [],
  rule: "same", outputs: [""],
};
export const Relu: OpSpec = {
  op: "Relu",
  takes: NUMBERS,
  inputs: [{ key: "X", name: "x", kind: "operand" }],
  attributes: [],
  rule: "same", outputs: [""],
};
export const Sqrt: OpSpec = {
  op: "Sqrt",
  takes: FLOATS,
  inputs: [{ key: "X", name: "x", kind: "operand" }],
  attributes: [],
  rule: "same", outputs: [""],
};
export const Reciprocal: OpSpec = {
  op: "Reciprocal",
  takes: FLOATS,
  inputs: [{ key: "X", name: "x", kind: "operand" }],
  attributes: [],
  rule: "same", outputs: [""],
};
export const Exp: OpSpec = {
  op: "Exp",
  takes: FLOATS,
  inputs: [{ key: "X", name: "x", kind: "operand" }],
  attributes: [],
  rule: "same", outputs: [""],
};
export const Log: OpSpec = {
  op: "Log",
  takes: FLOATS,
  inputs: [{ key: "X", name: "x", kind: "operand" }],
  attributes: [],
  rule: "same", outputs: [""],
};
export const Sin: OpSpec = {
  op: "Sin",
  takes: FLOATS,
  inputs: [{ key: "X", name: "x", kind: "operand" }],
  attributes: [],
  rule: "same", outputs: [""],
};
export const Cos: OpSpec = {
  op: "Cos",
  takes: FLOATS,
  inputs: [{ key: "X", name: "x", kind: "operand" }],
  attributes: [],
  rule: "same", outputs: [""],
};
export const Tanh: OpSpec = {
  op: "Tanh",
  takes: FLOATS,
  inputs: [{ key: "X", name: "x", kind: "operand" }],
  attributes: [],
  rule: "same", outputs: [""],
};
export const Erf: OpSpec = {
  op: "Erf",
  takes: FLOATS,
  inputs: [{ key: "X", name: "x", kind: "operand" }],
  attributes: [],
  rule: "same", outputs: [""],
};
export const Floor: OpSpec = {
  op: "Floor",
  takes: FLOATS,
  inputs: [{ key: "X", name: "x", kind: "operand" }],
  attributes: [],
  rule: "same", outputs: [""],
};
export const Ceil: OpSpec = {
  op: "Ceil",
  takes: FLOATS,
  inputs: [{ key: "X", name: "x", kind: "operand" }],
  attributes: [],
  rule: "same", outputs: [""],
};
export const Round: OpSpec = {
  op: "Round",
  takes: FLOATS,
  inputs: [{ key: "X", name: "x", kind: "operand" }],
  attributes: [],
  rule: "same", outputs: [""],
};
export const Sigmoid: OpSpec = {
  op: "Sigmoid",
  takes: FLOATS,
  inputs: [{ key: "X", name: "x", kind: "operand" }],
  attributes: [],
  rule: "same", outputs: [""],
};
export const Softplus: OpSpec = {
  op: "Softplus",
  takes: FLOATS,
  inputs: [{ key: "X", name: "x", kind: "operand" }],
  attributes: [],
  rule: "same", outputs: [""],
};
export const IsNaN: OpSpec = {
  op: "IsNaN",
  takes: FLOATS,
  inputs: [{ key: "X", name: "x", kind: "operand" }],
  attributes: [],
  rule: "same", outputs: ["bool"],
};
export const IsInf: OpSpec = {
  op: "IsInf",
  takes: FLOATS,
  inputs: [{ key: "X", name: "x", kind: "operand" }],
  attributes: [
    { key: "detect_negative", name: "detectNegative", kind: "flag", optional: true, default: true },
    { key: "detect_positive", name: "detectPositive", kind: "flag", optional: true, default: true },
  ],
  rule: "same", outputs: ["bool"],
};
export const LeakyRelu: OpSpec = {
  op: "LeakyRelu",
  takes: FLOATS,
  inputs: [{ key: "X", name: "x", kind: "operand" }],
  attributes: [{ key: "alpha", name: "alpha", kind: "number", optional: true, default: 0.01 }],
  rule: "same", outputs: [""],
};
export const Elu: OpSpec = {
  op: "Elu",
  takes: FLOATS,
  inputs: [{ key: "X", name: "x", kind: "operand" }],
  attributes: [{ key: "alpha", name: "alpha", kind: "number", optional: true, default: 1.0 }],
  rule: "same", outputs: [""],
};
export const Gelu: OpSpec = {
  op: "Gelu",
  takes: FLOATS,
  inputs: [{ key: "X", name: "x", kind: "operand" }],
  attributes: [
    { key: "approximate", name: "approximate", kind: "text", optional: true, default: "none", choices: ["none", "tanh"] },
  ],
  rule: "same", outputs: [""],
};
export const And: OpSpec = {
  op: "And",
  takes: BOOL,
  inputs: [{ key: "A", name: "a", kind: "operand" }, { key: "B", name: "b", kind: "operand" }],
  attributes: [],
  rule: "broadcast", outputs: [""],
};
export const Or: OpSpec = {
  op: "Or",
  takes: BOOL,
  inputs: [{ key: "A", name: "a", kind: "operand" }, { key: "B", name: "b", kind: "operand" }],
  attributes: [],
  rule: "broadcast", outputs: [""],
};
export const Xor: OpSpec = {
  op: "Xor",
  takes: BOOL,
  inputs: [{ key: "A", name: "a", kind: "operand" }, { key: "B", name: "b", kind: "operand" }],
  attributes: [],
  rule: "broadcast", outputs: [""],
};
export const Not: OpSpec = {
  op: "Not",
  takes: BOOL,
  inputs: [{ key: "X", name: "x", kind: "operand" }],
  attributes: [],
  rule: "same", outputs: [""],
};
export const Where: OpSpec = {
  op: "Where",
  takes: ANY,
  inputs: [
    { key: "condition", name: "condition", kind: "operand", takes: BOOL },
    { key: "X", name: "a", kind: "operand" },
    { key: "Y", name: "b", kind: "operand" },
  ],
  attributes: [],
  rule: "broadcast", outputs: [""],
};
export const Cast: OpSpec = {
  op: "Cast",
  takes: ANY,
  inputs: [{ key: "input", name: "x", kind: "operand" }],
  attributes: [{ key: "to", name: "dtype", kind: "dtype" }],
  rule: "same", outputs: ["to"],
};
export const CastLike: OpSpec = {
  op: "CastLike",
  takes: ANY,
  inputs: [
    { key: "input", name: "x", kind: "operand" },
    { key: "target_type", name: "like", kind: "operand", takes: ANY },
  ],
  attributes: [],
  rule: "same", outputs: ["target_type"],
};
export const ReduceSum: OpSpec = {
  op: "ReduceSum",
  takes: NUMBERS,
  inputs: [
    { key: "data", name: "x", kind: "operand" },
    { key: "axes", name: "axes", kind: "integers", optional: true, takes: INT32_INT64 },
  ],
  attributes: [{ key: "keepdims", name: "keepDims", kind: "flag", optional: true, default: false }],
  rule: "reduce", outputs: [""],
};
export const ReduceMean: OpSpec = {
  op: "ReduceMean",
  takes: NUMBERS,
  inputs: [
    { key: "data", name: "x", kind: "operand" },
    { key: "axes", name: "axes", kind: "integers", optional: true, takes: INT32_INT64 },
  ],
  attributes: [{ key: "keepdims", name: "keepDims", kind: "flag", optional: true, default: false }],
  rule: "reduce", outputs: [""],
};
export const ReduceProd: OpSpec = {
  op: "ReduceProd",
  takes: NUMBERS,
  inputs: [
    { key: "data", name: "x", kind: "operand" },
    { key: "axes", name: "axes", kind: "integers", optional: true, takes: INT32_INT64 },
  ],
  attributes: [{ key: "keepdims", name: "keepDims", kind: "flag", optional: true, default: false }],
  rule: "reduce", outputs: [""],
};
export const ReduceMax: OpSpec = {
  op: "ReduceMax",
  takes: ANY,
  inputs: [
    { key: "data", name: "x", kind: "operand" },
    { key: "axes", name: "axes", kind: "integers", optional: true, takes: INT32_INT64 },
  ],
  attributes: [{ key: "keepdims", name: "keepDims", kind: "flag", optional: true, default: false }],
  rule: "reduce", outputs: [""],
};
export const ReduceMin: OpSpec = {
  op: "ReduceMin",
  takes: ANY,
  inputs: [
    { key: "data", name: "x", kind: "operand" },
    { key: "axes", name: "axes", kind: "integers", optional: true, takes: INT32_INT64 },
  ],
  attributes: [{ key: "keepdims", name: "keepDims", kind: "flag", optional: true, default: false }],
  rule: "reduce", outputs: [""],
};
export const ArgMax: OpSpec = {
  op: "ArgMax",
  takes: NUMBERS,
  inputs: [{ key: "data", name: "x", kind: "operand" }],
  attributes: [
    { key: "axis", name: "axis", kind: "integer", optional: true, default: 0 },
    { key: "keepdims", name: "keepDims", kind: "flag", optional: true, default: false },
    { key: "select_last_index", name: "selectLastIndex", kind: "flag", optional: true, default: false },
  ],
  rule: "position", outputs: ["int64"],
};
export const ArgMin: OpSpec = {
  op: "ArgMin",
  takes: NUMBERS,
  inputs: [{ key: "data", name: "x", kind: "operand" }],
  attributes: [
    { key: "axis", name: "axis", kind: "integer", optional: true, default: 0 },
    { key: "keepdims", name: "keepDims", kind: "flag", optional: true, default: false },
    { key: "select_last_index", name: "selectLastIndex", kind: "flag", optional: true, default: false },
  ],
  rule: "position", outputs: ["int64"],
};
export const Softmax: OpSpec = {
  op: "Softmax",
  takes: FLOATS,
  inputs: [{ key: "input", name: "x", kind: "operand" }],
  attributes: [{ key: "axis", name: "axis", kind: "integer", optional: true, default: -1 }],
  rule: "same", outputs: [""],
};
export const LogSoftmax: OpSpec = {
  op: "LogSoftmax",
  takes: FLOATS,
  inputs: [{ key: "input", name: "x", kind: "operand" }],
  attributes: [{ key: "axis", name: "axis", kind: "integer", optional: true, default: -1 }],
  rule: "same", outputs: [""],
};
export const LayerNormalization: OpSpec = {
  op: "LayerNormalization",
  takes: FLOATS,
  inputs: [
    { key: "X", name: "x", kind: "operand" },
    { key: "Scale", name: "scale", kind: "operand" },
    { key: "B", name: "bias", kind: "operand", optional: true },
  ],
  attributes: [
    { key: "axis", name: "axis", kind: "integer", optional: true, default: -1 },
    { key: "epsilon", name: "epsilon", kind: "number", optional: true, default: 1e-05 },
  ],
  rule: "layer_normalization", outputs: ["", "float32", "float32"],
};
export const BatchNormalization: OpSpec = {
  op: "BatchNormalization",
  takes: FLOATS,
  inputs: [
    { key: "X", name: "x", kind: "operand" },
    { key: "scale", name: "scale", kind: "operand", takes: FLOATS },
    { key: "B", name: "bias", kind: "operand", takes: FLOATS },
    { key: "input_mean", name: "mean", kind: "operand", takes: FLOATS },
    { key: "input_var", name: "variance", kind: "operand", takes: FLOATS },
  ],
  attributes: [{ key: "epsilon", name: "epsilon", kind: "number", optional: true, default: 1e-05 }],
  rule: "batch_normalization", outputs: [""],
};
export const MatMul: OpSpec = {
  op: "MatMul",
  takes: NUMBERS,
  inputs: [{ key: "A", name: "a", kind: "operand" }, { key: "B", name: "b", kind: "operand" }],
  attributes: [],
  rule: "mat_mul", outputs: [""],
};
export const Gemm: OpSpec = {
  op: "Gemm",
  takes: NUMBERS,
  inputs: [
    { key: "A", name: "a", kind: "operand" },
    { key: "B", name: "b", kind: "operand" },
    { key: "C", name: "c", kind: "operand", optional: true },
  ],
  attributes: [
    { key: "alpha", name: "alpha", kind: "number", optional: true, default: 1.0 },
    { key: "beta", name: "beta", kind: "number", optional: true, default: 1.0 },
    { key: "transA", name: "transA", kind: "flag", optional: true, default: false },
    { key: "transB", name: "transB", kind: "flag", optional: true, default: false },
  ],
  rule: "gemm", outputs: [""],
};
export const Einsum: OpSpec = {
  op: "Einsum",
  takes: NUMBERS,
  inputs: [
    { key: "A", name: "a", kind: "operand" },
    { key: "B", name: "b", kind: "operand", optional: true },
  ],
  attributes: [{ key: "equation", name: "equation", kind: "text" }],
  rule: "einsum", outputs: [""],
};
export const Conv: OpSpec = {
  op: "Conv",
  takes: FLOATS,
  inputs: [
    { key: "X", name: "x", kind: "operand" },
    { key: "W", name: "weights", kind: "operand" },
    { key: "B", name: "bias", kind: "operand", optional: true },
  ],
  attributes: [
    { key: "group", name: "group", kind: "integer", optional: true, default: 1 },
    { key: "strides", name: "strides", kind: "integers", optional: true },
    { key: "dilations", name: "dilations", kind: "integers", optional: true },
    { key: "pads", name: "pads", kind: "integers", optional: true },
    { key: "auto_pad", name: "autoPad", kind: "text", optional: true, default: "NOTSET", choices: ["NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER"] },
  ],
  rule: "conv", outputs: [""],
};
export const MaxPool: OpSpec = {
  op: "MaxPool",
  takes: FLOATS_UINT8_INT8,
  inputs: [{ key: "X", name: "x", kind: "operand" }],
  attributes: [
    { key: "kernel_shape", name: "kernelShape", kind: "integers" },
    { key: "ceil_mode", name: "ceilMode", kind: "flag", optional: true, default: false },
    { key: "storage_order", name: "storageOrder", kind: "integer", optional: true, default: 0 },
    { key: "strides", name: "strides", kind: "integers", optional: true },
    { key: "dilations", name: "dilations", kind: "integers", optional: true },
    { key: "pads", name: "pads", kind: "integers", optional: true },
    { key: "auto_pad", name: "autoPad", kind: "text", optional: true, default: "NOTSET", choices: ["NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER"] },
  ],
  rule: "pool", outputs: ["", "int64"],
};
export const AveragePool: OpSpec = {
  op: "AveragePool",
  takes: FLOATS,
  inputs: [{ key: "X", name: "x", kind: "operand" }],
  attributes: [
    { key: "kernel_shape", name: "kernelShape", kind: "integers" },
    { key: "ceil_mode", name: "ceilMode", kind: "flag", optional: true, default: false },
    { key: "count_include_pad", name: "countIncludePad", kind: "flag", optional: true, default: false },
    { key: "strides", name: "strides", kind: "integers", optional: true },
    { key: "dilations", name: "dilations", kind: "integers", optional: true },
    { key: "pads", name: "pads", kind: "integers", optional: true },
    { key: "auto_pad", name: "autoPad", kind: "text", optional: true, default: "NOTSET", choices: ["NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER"] },
  ],
  rule: "pool", outputs: [""],
};
export const GlobalMaxPool: OpSpec = {
  op: "GlobalMaxPool",
  takes: FLOATS,
  inputs: [{ key: "X", name: "x", kind: "operand" }],
  attributes: [],
  rule: "global_pool", outputs: [""],
};
export const GlobalAveragePool: OpSpec = {
  op: "GlobalAveragePool",
  takes: FLOATS,
  inputs: [{ key: "X", name: "x", kind: "operand" }],
  attributes: [],
  rule: "global_pool", outputs: [""],
};
export const Identity: OpSpec = {
  op: "Identity",
  takes: ANY,
  inputs: [{ key: "data", name: "x", kind: "operand" }],
  attributes: [],
  rule: "same", outputs: [""],
};
export const Reshape: OpSpec = {
  op: "Reshape",
  takes: ANY,
  inputs: [
    { key: "data", name: "x", kind: "operand" },
    { key: "shape", name: "shape", kind: "integers", takes: INT32_INT64 },
  ],
  attributes: [{ key: "allowzero", name: "allowZero", kind: "flag", optional: true, default: false }],
  rule: "reshape", outputs: [""],
};
export const Flatten: OpSpec = {
  op: "Flatten",
  takes: ANY,
  inputs: [{ key: "data", name: "x", kind: "operand" }],
  attributes: [{ key: "axis", name: "axis", kind: "integer", optional: true, default: 1 }],
  rule: "flatten", outputs: [""],
};
export const Squeeze: OpSpec = {
  op: "Squeeze",
  takes: ANY,
  inputs: [
    { key: "data", name: "x", kind: "operand" },
    { key: "axes", name: "axes", kind: "integers", optional: true, takes: INT32_INT64 },
  ],
  attributes: [],
  rule: "squeeze", outputs: [""],
};
export const Unsqueeze: OpSpec = {
  op: "Unsqueeze",
  takes: ANY,
  inputs: [
    { key: "data", name: "x", kind: "operand" },
    { key: "axes", name: "axes", kind: "integers", takes: INT32_INT64 },
  ],
  attributes: [],
  rule: "unsqueeze", outputs: [""],
};
export const Transpose: OpSpec = {
  op: "Transpose",
  takes: ANY,
  inputs: [{ key: "data", name: "x", kind: "operand" }],
  attributes: [{ key: "perm", name: "perm", kind: "integers", optional: true }],
  rule: "transpose", outputs: [""],
};
export const Expand: OpSpec = {
  op: "Expand",
  takes: ANY,
  inputs: [
    { key: "data", name: "x", kind: "operand" },
    { key: "shape", name: "shape", kind: "integers", takes: INT32_INT64 },
  ],
  attributes: [],
  rule: "expand", outputs: [""],
};
export const Slice: OpSpec = {
  op: "Slice",
  takes: ANY,
  inputs: [
    { key: "data", name: "x", kind: "operand" },
    { key: "starts", name: "starts", kind: "integers", takes: INT32_INT64 },
    { key: "ends", name: "ends", kind: "integers", takes: INT32_INT64 },
    { key: "axes", name: "axes", kind: "integers", optional: true, takes: INT32_INT64 },
    { key: "steps", name: "steps", kind: "integers", optional: true, takes: INT32_INT64 },
  ],
  attributes: [],
  rule: "slice", outputs: [""],
};
export const Split: OpSpec = {
  op: "Split",
  takes: ANY,
  inputs: [
    { key: "data", name: "x", kind: "operand" },
    { key: "split", name: "split", kind: "integers", optional: true, takes: INT32_INT64 },
  ],
  attributes: [
    { key: "axis", name: "axis", kind: "integer", optional: true, default: 0 },
    { key: "num_outputs", name: "numOutputs", kind: "integer", optional: true },
  ],
  rule: "split", outputs: [""],
};
export const Concat: OpSpec = {
  op: "Concat",
  takes: ANY,
  inputs: [{ key: "inputs", name: "tensors", kind: "operands" }],
  attributes: [{ key: "axis", name: "axis", kind: "integer", optional: true, default: 0 }],
  rule: "concat", outputs: [""],
};
export const Gather: OpSpec = {
  op: "Gather",
  takes: ANY,
  inputs: [
    { key: "data", name: "x", kind: "operand" },
    { key: "indices", name: "indices", kind: "operand", takes: INT32_INT64 },
  ],
  attributes: [{ key: "axis", name: "axis", kind: "integer", optional: true, default: 0 }],
  rule: "gather", outputs: [""],
};
export const Pad: OpSpec = {
  op: "Pad",
  takes: ANY,
  inputs: [
    { key: "data", name: "x", kind: "operand" },
    { key: "pads", name: "pads", kind: "integers", takes: INT32_INT64 },
    { key: "constant_value", name: "constantValue", kind: "operand", optional: true },
    { key: "axes", name: "axes", kind: "integers", optional: true, takes: INT32_INT64 },
  ],
  attributes: [
    { key: "mode", name: "mode", kind: "text", optional: true, default: "constant", choices: ["constant", "reflect", "edge", "wrap"] },
  ],
  rule: "pad", outputs: [""],
};
export const Tan: OpSpec = {
  op: "Tan",
  takes: FLOATS,
  inputs: [{ key: "X", name: "x", kind: "operand" }],
  attributes: [],
  rule: "same", outputs: [""],
};
export const Asin: OpSpec = {
  op: "Asin",
  takes: FLOATS,
  inputs: [{ key: "X", name: "x", kind: "operand" }],
  attributes: [],
  rule: "same", outputs: [""],
};
export const Acos: OpSpec = {
  op: "Acos",
  takes: FLOATS,
  inputs: [{ key: "X", name: "x", kind: "operand" }],
  attributes: [],
  rule: "same", outputs: [""],
};
export const Atan: OpSpec = {
  op: "Atan",
  takes: FLOATS,
  inputs: [{ key: "X", name: "x", kind: "operand" }],
  attributes: [],
  rule: "same", outputs: [""],
};
export const Sinh: OpSpec = {
  op: "Sinh",
  takes: FLOATS,
  inputs: [{ key: "X", name: "x", kind: "operand" }],
  attributes: [],
  rule: "same", outputs: [""],
};
export const Cosh: OpSpec = {
  op: "Cosh",
  takes: FLOATS,
  inputs: [{ key: "X", name: "x", kind: "operand" }],
  attributes: [],
  rule: "same", outputs: [""],
};
export const Asinh: OpSpec = {
  op: "Asinh",
  takes: FLOATS,
  inputs: [{ key: "X", name: "x", kind: "operand" }],
  attributes: [],
  rule: "same", outputs: [""],
};
export const Acosh: OpSpec = {
  op: "Acosh",
  takes: FLOATS,
  inputs: [{ key: "X", name: "x", kind: "operand" }],
  attributes: [],
  rule: "same", outputs: [""],
};
export const Atanh: OpSpec = {
  op: "Atanh",
  takes: FLOATS,
  inputs: [{ key: "X", name: "x", kind: "operand" }],
  attributes: [],
  rule: "same", outputs: [""],
};
export const Log1p: OpSpec = {
  op: "Log1p",
  takes: FLOATS,
  inputs: [{ key: "X", name: "x", kind: "operand" }],
  attributes: [],
  rule: "same", outputs: [""],
};
export const Expm1: OpSpec = {
  op: "Expm1",
  takes: FLOATS,
  inputs: [{ key: "X", name: "x", kind: "operand" }],
  attributes: [],
  rule: "same", outputs: [""],
};
export const Atan2: OpSpec = {
  op: "Atan2",
  takes: FLOATS,
  inputs: [{ key: "X", name: "x", kind: "operand" }, { key: "Y", name: "y", kind: "operand" }],
  attributes: [],
  rule: "broadcast", outputs: [""],
};
export const Celu: OpSpec = {
  op: "Celu",
  takes: FLOATS,
  inputs: [{ key: "X", name: "x", kind: "operand" }],
  attributes: [{ key: "alpha", name: "alpha", kind: "number", optional: true, default: 1.0 }],
  rule: "same", outputs: [""],
};
export const Shrink: OpSpec = {
  op: "Shrink",
  takes: NUMBERS,
  inputs: [{ key: "X", name: "x", kind: "operand" }],
  attributes: [
    { key: "bias", name: "bias", kind: "number", optional: true, default: 0.0 },
    { key: "lambd", name: "lambd", kind: "number", optional: true, default: 0.5 },
  ],
  rule: "same", outputs: [""],
};
export const ReduceLogSumExp: OpSpec = {
  op: "ReduceLogSumExp",
  takes: NUMBERS,
  inputs: [
    { key: "data", name: "x", kind: "operand" },
    { key: "axes", name: "axes", kind: "integers", optional: true, takes: INT32_INT64 },
  ],
  attributes: [{ key: "keepdims", name: "keepDims", kind: "flag", optional: true, default: false }],
  rule: "reduce", outputs: [""],
};
export const BitwiseAnd: OpSpec = {
  op: "BitwiseAnd",
  takes: INTEGERS,
  inputs: [{ key: "A", name: "a", kind: "operand" }, { key: "B", name: "b", kind: "operand" }],
  attributes: [],
  rule: "broadcast", outputs: [""],
};
export const BitwiseOr: OpSpec = {
  op: "BitwiseOr",
  takes: INTEGERS,
  inputs: [{ key: "A", name: "a", kind: "operand" }, { key: "B", name: "b", kind: "operand" }],
  attributes: [],
  rule: "broadcast", outputs: [""],
};
export const BitwiseXor: OpSpec = {
  op: "BitwiseXor",
  takes: INTEGERS,
  inputs: [{ key: "A", name: "a", kind: "operand" }, { key: "B", name: "b", kind: "operand" }],
  attributes: [],
  rule: "broadcast", outputs: [""],
};
export const BitwiseNot: OpSpec = {
  op: "BitwiseNot",
  takes: INTEGERS,
  inputs: [{ key: "X", name: "x", kind: "operand" }],
  attributes: [],
  rule: "same", outputs: [""],
};
export const BitShift: OpSpec = {
  op: "BitShift",
  takes: INTEGERS,
  inputs: [{ key: "X", name: "x", kind: "operand" }, { key: "Y", name: "y", kind: "operand" }],
  attributes: [{ key: "direction", name: "direction", kind: "text", choices: ["LEFT", "RIGHT"] }],
  rule: "broadcast", outputs: [""],
};
export const BitCast: OpSpec = {
  op: "BitCast",
  takes: ANY,
  inputs: [{ key: "input", name: "x", kind: "operand" }],
  attributes: [{ key: "to", name: "to", kind: "dtype" }],
  rule: "same", outputs: ["to"],
};
export const GatherElements: OpSpec = {
  op: "GatherElements",
  takes: ANY,
  inputs: [
    { key: "data", name: "x", kind: "operand" },
    { key: "indices", name: "indices", kind: "operand", takes: INT32_INT64 },
  ],
  attributes: [{ key: "axis", name: "axis", kind: "integer", optional: true, default: 0 }],
  outputs: [""],
};
export const GatherND: OpSpec = {
  op: "GatherND",
  takes: ANY,
  inputs: [
    { key: "data", name: "x", kind: "operand" },
    { key: "indices", name: "indices", kind: "operand", takes: INT32_INT64 },
  ],
  attributes: [{ key: "batch_dims", name: "batchDims", kind: "integer", optional: true, default: 0 }],
  outputs: [""],
};
export const ScatterElements: OpSpec = {
  op: "ScatterElements",
  takes: ANY,
  inputs: [
    { key: "data", name: "x", kind: "operand" },
    { key: "indices", name: "indices", kind: "operand", takes: INT32_INT64 },
    { key: "updates", name: "updates", kind: "operand" },
  ],
  attributes: [
    { key: "axis", name: "axis", kind: "integer", optional: true, default: 0 },
    { key: "reduction", name: "reduction", kind: "text", optional: true, default: "none", choices: ["none", "add", "mul", "max", "min"] },
  ],
  rule: "same", outputs: [""],
};
export const ScatterND: OpSpec = {
  op: "ScatterND",
  takes: ANY,
  inputs: [
    { key: "data", name: "x", kind: "operand" },
    { key: "indices", name: "indices", kind: "operand", takes: INT32_INT64 },
    { key: "updates", name: "updates", kind: "operand" },
  ],
  attributes: [
    { key: "reduction", name: "reduction", kind: "text", optional: true, default: "none", choices: ["none", "add", "mul", "max", "min"] },
  ],
  rule: "same", outputs: [""],
};
export const TensorScatter: OpSpec = {
  op: "TensorScatter",
  takes: ANY,
  inputs: [
    { key: "past_cache", name: "x", kind: "operand" },
    { key: "update", name: "update", kind: "operand" },
    { key: "write_indices", name: "writeIndices", kind: "operand", optional: true, takes: INT32_INT64 },
  ],
  attributes: [
    { key: "axis", name: "axis", kind: "integer", optional: true, default: -2 },
    { key: "mode", name: "mode", kind: "text", optional: true, default: "linear", choices: ["linear", "circular"] },
  ],
  rule: "same", outputs: [""],
};
export const ReverseSequence: OpSpec = {
  op: "ReverseSequence",
  takes: ANY,
  inputs: [
    { key: "input", name: "x", kind: "operand" },
    { key: "sequence_lens", name: "sequenceLens", kind: "operand", takes: INT32_INT64 },
  ],
  attributes: [
    { key: "batch_axis", name: "batchAxis", kind: "integer", optional: true, default: 1 },
    { key: "time_axis", name: "timeAxis", kind: "integer", optional: true, default: 0 },
  ],
  rule: "same", outputs: [""],
};
export const OneHot: OpSpec = {
  op: "OneHot",
  takes: ANY,
  inputs: [
    { key: "indices", name: "x", kind: "operand", takes: NUMBERS },
    { key: "depth", name: "depth", kind: "integer", takes: NUMBERS },
    { key: "values", name: "values", kind: "operand" },
  ],
  attributes: [{ key: "axis", name: "axis", kind: "integer", optional: true, default: -1 }],
  outputs: [""],
};
export const CumSum: OpSpec = {
  op: "CumSum",
  takes: NUMBERS,
  inputs: [
    { key: "x", name: "x", kind: "operand" },
    { key: "axis", name: "axis", kind: "integer", takes: INT32_INT64 },
  ],
  attributes: [
    { key: "exclusive", name: "exclusive", kind: "flag", optional: true, default: false },
    { key: "reverse", name: "reverse", kind: "flag", optional: true, default: false },
  ],
  rule: "same", outputs: [""],
};
export const CumProd: OpSpec = {
  op: "CumProd",
  takes: NUMBERS,
  inputs: [
    { key: "x", name: "x", kind: "operand" },
    { key: "axis", name: "axis", kind: "integer", takes: INT32_INT64 },
  ],
  attributes: [
    { key: "exclusive", name: "exclusive", kind: "flag", optional: true, default: false },
    { key: "reverse", name: "reverse", kind: "flag", optional: true, default: false },
  ],
  rule: "same", outputs: [""],
};
export const TopK: OpSpec = {
  op: "TopK",
  takes: NUMBERS,
  inputs: [
    { key: "X", name: "x", kind: "operand" },
    { key: "k", name: "k", kind: "integer", takes: INT32_INT64 },
  ],
  attributes: [
    { key: "axis", name: "axis", kind: "integer", optional: true, default: -1 },
    { key: "largest", name: "largest", kind: "flag", optional: true, default: true },
    { key: "sorted", name: "sorted", kind: "flag", optional: true, default: true },
  ],
  outputs: ["", "int64"],
};
export const Sort: OpSpec = {
  op: "Sort",
  takes: ANY,
  inputs: [{ key: "X", name: "x", kind: "operand" }],
  attributes: [
    { key: "axis", name: "axis", kind: "integer", optional: true, default: -1 },
    { key: "descending", name: "descending", kind: "flag", optional: true, default: false },
  ],
  rule: "same", outputs: [""],
};
export const ArgSort: OpSpec = {
  op: "ArgSort",
  takes: ANY,
  inputs: [{ key: "X", name: "x", kind: "operand" }],
  attributes: [
    { key: "axis", name: "axis", kind: "integer", optional: true, default: -1 },
    { key: "descending", name: "descending", kind: "flag", optional: true, default: false },
  ],
  rule: "same", outputs: ["int64"],
};
export const Hardmax: OpSpec = {
  op: "Hardmax",
  takes: FLOATS,
  inputs: [{ key: "input", name: "x", kind: "operand" }],
  attributes: [{ key: "axis", name: "axis", kind: "integer", optional: true, default: -1 }],
  rule: "same", outputs: [""],
};
export const Tile: OpSpec = {
  op: "Tile",
  takes: ANY,
  inputs: [
    { key: "input", name: "x", kind: "operand" },
    { key: "repeats", name: "repeats", kind: "integers", takes: INT32_INT64 },
  ],
  attributes: [],
  outputs: [""],
};
export const Trilu: OpSpec = {
  op: "Trilu",
  takes: ANY,
  inputs: [
    { key: "input", name: "x", kind: "operand" },
    { key: "k", name: "k", kind: "operand", optional: true, takes: INT32_INT64 },
  ],
  attributes: [{ key: "upper", name: "upper", kind: "flag", optional: true, default: true }],
  rule: "same", outputs: [""],
};
export const DepthToSpace: OpSpec = {
  op: "DepthToSpace",
  takes: ANY,
  inputs: [{ key: "input", name: "x", kind: "operand" }],
  attributes: [
    { key: "blocksize", name: "blocksize", kind: "integer" },
    { key: "mode", name: "mode", kind: "text", optional: true, default: "DCR", choices: ["DCR", "CRD"] },
  ],
  outputs: [""],
};
export const SpaceToDepth: OpSpec = {
  op: "SpaceToDepth",
  takes: ANY,
  inputs: [{ key: "input", name: "x", kind: "operand" }],
  attributes: [{ key: "blocksize", name: "blocksize", kind: "integer" }],
  outputs: [""],
};
export const HardSigmoid: OpSpec = {
  op: "HardSigmoid",
  takes: FLOATS,
  inputs: [{ key: "X", name: "x", kind: "operand" }],
  attributes: [
    { key: "alpha", name: "alpha", kind: "number", optional: true, default: 0.2 },
    { key: "beta", name: "beta", kind: "number", optional: true, default: 0.5 },
  ],
  rule: "same", outputs: [""],
};
export const HardSwish: OpSpec = {
  op: "HardSwish",
  takes: FLOATS,
  inputs: [{ key: "X", name: "x", kind: "operand" }],
  attributes: [],
  rule: "same", outputs: [""],
};
export const Mish: OpSpec = {
  op: "Mish",
  takes: FLOATS,
  inputs: [{ key: "X", name: "x", kind: "operand" }],
  attributes: [],
  rule: "same", outputs: [""],
};
export const Softsign: OpSpec = {
  op: "Softsign",
  takes: FLOATS,
  inputs: [{ key: "X", name: "x", kind: "operand" }],
  attributes: [],
  rule: "same", outputs: [""],
};
export const Swish: OpSpec = {
  op: "Swish",
  takes: FLOATS,
  inputs: [{ key: "X", name: "x", kind: "operand" }],
  attributes: [{ key: "alpha", name: "alpha", kind: "number", optional: true, default: 1.0 }],
  rule: "same", outputs: [""],
};
export const Selu: OpSpec = {
  op: "Selu",
  takes: FLOATS,
  inputs: [{ key: "X", name: "x", kind: "operand" }],
  attributes: [
    { key: "alpha", name: "alpha", kind: "number", optional: true, default: 1.6732631921768188 },
    { key: "gamma", name: "gamma", kind: "number", optional: true, default: 1.0507010221481323 },
  ],
  rule: "same", outputs: [""],
};
export const ThresholdedRelu: OpSpec = {
  op: "ThresholdedRelu",
  takes: FLOATS,
  inputs: [{ key: "X", name: "x", kind: "operand" }],
  attributes: [{ key: "alpha", name: "alpha", kind: "number", optional: true, default: 1.0 }],
  rule: "same", outputs: [""],
};
export const PRelu: OpSpec = {
  op: "PRelu",
  takes: NUMBERS,
  inputs: [{ key: "X", name: "x", kind: "operand" }, { key: "slope", name: "slope", kind: "operand" }],
  attributes: [],
  rule: "broadcast", outputs: [""],
};
export const ReduceL1: OpSpec = {
  op: "ReduceL1",
  takes: NUMBERS,
  inputs: [
    { key: "data", name: "x", kind: "operand" },
    { key: "axes", name: "axes", kind: "integers", optional: true, takes: INT32_INT64 },
  ],
  attributes: [{ key: "keepdims", name: "keepDims", kind: "flag", optional: true, default: false }],
  rule: "reduce", outputs: [""],
};
export const ReduceL2: OpSpec = {
  op: "ReduceL2",
  takes: NUMBERS,
  inputs: [
    { key: "data", name: "x", kind: "operand" },
    { key: "axes", name: "axes", kind: "integers", optional: true, takes: INT32_INT64 },
  ],
  attributes: [{ key: "keepdims", name: "keepDims", kind: "flag", optional: true, default: false }],
  rule: "reduce", outputs: [""],
};
export const ReduceSumSquare: OpSpec = {
  op: "ReduceSumSquare",
  takes: NUMBERS,
  inputs: [
    { key: "data", name: "x", kind: "operand" },
    { key: "axes", name: "axes", kind: "integers", optional: true, takes: INT32_INT64 },
  ],
  attributes: [{ key: "keepdims", name: "keepDims", kind: "flag", optional: true, default: false }],
  rule: "reduce", outputs: [""],
};
export const ReduceLogSum: OpSpec = {
  op: "ReduceLogSum",
  takes: NUMBERS,
  inputs: [
    { key: "data", name: "x", kind: "operand" },
    { key: "axes", name: "axes", kind: "integers", optional: true, takes: INT32_INT64 },
  ],
  attributes: [{ key: "keepdims", name: "keepDims", kind: "flag", optional: true, default: false }],
  rule: "reduce", outputs: [""],
};
export const InstanceNormalization: OpSpec = {
  op: "InstanceNormalization",
  takes: FLOATS,
  inputs: [
    { key: "X", name: "x", kind: "operand" },
    { key: "scale", name: "scale", kind: "operand" },
    { key: "bias", name: "bias", kind: "operand" },
  ],
  attributes: [{ key: "epsilon", name: "epsilon", kind: "number", optional: true, default: 1e-05 }],
  rule: "same", outputs: [""],
};
export const GroupNormalization: OpSpec = {
  op: "GroupNormalization",
  takes: FLOATS,
  inputs: [
    { key: "X", name: "x", kind: "operand" },
    { key: "scale", name: "scale", kind: "operand" },
    { key: "bias", name: "bias", kind: "operand" },
  ],
  attributes: [
    { key: "num_groups", name: "numGroups", kind: "integer" },
    { key: "epsilon", name: "epsilon", kind: "number", optional: true, default: 1e-05 },
  ],
  rule: "same", outputs: [""],
};
export const RMSNormalization: OpSpec = {
  op: "RMSNormalization",
  takes: FLOATS,
  inputs: [
    { key: "X", name: "x", kind: "operand" },
    { key: "scale", name: "scale", kind: "operand", takes: FLOATS },
  ],
  attributes: [
    { key: "axis", name: "axis", kind: "integer", optional: true, default: -1 },
    { key: "epsilon", name: "epsilon", kind: "number", optional: true, default: 1e-05 },
  ],
  rule: "same", outputs: ["scale"],
};
export const LpNormalization: OpSpec = {
  op: "LpNormalization",
  takes: FLOATS,
  inputs: [{ key: "X", name: "x", kind: "operand" }],
  attributes: [
    { key: "axis", name: "axis", kind: "integer", optional: true, default: -1 },
    { key: "p", name: "p", kind: "integer", optional: true, default: 2 },
  ],
  rule: "same", outputs: [""],
};
export const LRN: OpSpec = {
  op: "LRN",
  takes: FLOATS,
  inputs: [{ key: "X", name: "x", kind: "operand" }],
  attributes: [
    { key: "size", name: "size", kind: "integer" },
    { key: "alpha", name: "alpha", kind: "number", optional: true, default: 0.0001 },
    { key: "beta", name: "beta", kind: "number", optional: true, default: 0.75 },
    { key: "bias", name: "bias", kind: "number", optional: true, default: 1.0 },
  ],
  rule: "same", outputs: [""],
};
export const LpPool: OpSpec = {
  op: "LpPool",
  takes: FLOATS,
  inputs: [{ key: "X", name: "x", kind: "operand" }],
  attributes: [
    { key: "kernel_shape", name: "kernelShape", kind: "integers" },
    { key: "p", name: "p", kind: "integer", optional: true, default: 2 },
    { key: "ceil_mode", name: "ceilMode", kind: "flag", optional: true, default: false },
    { key: "strides", name: "strides", kind: "integers", optional: true },
    { key: "dilations", name: "dilations", kind: "integers", optional: true },
    { key: "pads", name: "pads", kind: "integers", optional: true },
    { key: "auto_pad", name: "autoPad", kind: "text", optional: true, default: "NOTSET", choices: ["NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER"] },
  ],
  rule: "pool", outputs: [""],
};
export const ConvTranspose: OpSpec = {
  op: "ConvTranspose",
  takes: FLOATS,
  inputs: [
    { key: "X", name: "x", kind: "operand" },
    { key: "W", name: "weights", kind: "operand" },
    { key: "B", name: "bias", kind: "operand", optional: true },
  ],
  attributes: [
    { key: "group", name: "group", kind: "integer", optional: true, default: 1 },
    { key: "kernel_shape", name: "kernelShape", kind: "integers", optional: true },
    { key: "strides", name: "strides", kind: "integers", optional: true },
    { key: "dilations", name: "dilations", kind: "integers", optional: true },
    { key: "pads", name: "pads", kind: "integers", optional: true },
    { key: "output_padding", name: "outputPadding", kind: "integers", optional: true },
    { key: "output_shape", name: "outputShape", kind: "integers", optional: true },
    { key: "auto_pad", name: "autoPad", kind: "text", optional: true, default: "NOTSET", choices: ["NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER"] },
  ],
  outputs: [""],
};
export const Resize: OpSpec = {
  op: "Resize",
  takes: ANY,
  inputs: [
    { key: "X", name: "x", kind: "operand" },
    { key: "roi", name: "roi", kind: "numbers", optional: true, takes: FLOATS },
    { key: "scales", name: "scales", kind: "numbers", optional: true, takes: FLOATS },
    { key: "sizes", name: "sizes", kind: "integers", optional: true, takes: INT32_INT64 },
  ],
  attributes: [
    { key: "mode", name: "mode", kind: "text", optional: true, default: "nearest", choices: ["nearest", "linear", "cubic"] },
    { key: "axes", name: "axes", kind: "integers", optional: true },
    { key: "coordinate_transformation_mode", name: "coordinateTransformationMode", kind: "text", optional: true, default: "half_pixel", choices: ["half_pixel", "half_pixel_symmetric", "pytorch_half_pixel", "align_corners", "asymmetric", "tf_crop_and_resize", "tf_half_pixel_for_nn"] },
    { key: "nearest_mode", name: "nearestMode", kind: "text", optional: true, default: "round_prefer_floor", choices: ["round_prefer_floor", "round_prefer_ceil", "floor", "ceil"] },
    { key: "keep_aspect_ratio_policy", name: "keepAspectRatioPolicy", kind: "text", optional: true, default: "stretch", choices: ["stretch", "not_larger", "not_smaller"] },
    { key: "antialias", name: "antialias", kind: "flag", optional: true, default: false },
    { key: "exclude_outside", name: "excludeOutside", kind: "flag", optional: true, default: false },
    { key: "cubic_coeff_a", name: "cubicCoeffA", kind: "number", optional: true, default: -0.75 },
    { key: "extrapolation_value", name: "extrapolationValue", kind: "number", optional: true, default: 0.0 },
  ],
  outputs: [""],
};
export const GridSample: OpSpec = {
  op: "GridSample",
  takes: NUMBERS,
  inputs: [
    { key: "X", name: "x", kind: "operand" },
    { key: "grid", name: "grid", kind: "operand", takes: FLOATS },
  ],
  attributes: [
    { key: "mode", name: "mode", kind: "text", optional: true, default: "linear", choices: ["linear", "nearest", "cubic"] },
    { key: "padding_mode", name: "paddingMode", kind: "text", optional: true, default: "zeros", choices: ["zeros", "border", "reflection"] },
    { key: "align_corners", name: "alignCorners", kind: "flag", optional: true, default: false },
  ],
  outputs: [""],
};
export const CenterCropPad: OpSpec = {
  op: "CenterCropPad",
  takes: ANY,
  inputs: [
    { key: "data", name: "x", kind: "operand" },
    { key: "shape", name: "shape", kind: "integers", takes: INT32_INT64 },
  ],
  attributes: [{ key: "axes", name: "axes", kind: "integers", optional: true }],
  outputs: [""],
};
export const Attention: OpSpec = {
  op: "Attention",
  takes: FLOATS,
  inputs: [
    { key: "Q", name: "q", kind: "operand" },
    { key: "K", name: "k", kind: "operand" },
    { key: "V", name: "v", kind: "operand" },
    { key: "attn_mask", name: "attnMask", kind: "operand", optional: true, takes: ANY },
    { key: "past_key", name: "pastKey", kind: "operand", optional: true },
    { key: "past_value", name: "pastValue", kind: "operand", optional: true },
    { key: "nonpad_kv_seqlen", name: "nonpadKvSeqlen", kind: "operand", optional: true, takes: INT32_INT64 },
  ],
  attributes: [
    { key: "is_causal", name: "isCausal", kind: "flag", optional: true, default: false },
    { key: "scale", name: "scale", kind: "number", optional: true },
    { key: "q_num_heads", name: "qNumHeads", kind: "integer", optional: true },
    { key: "kv_num_heads", name: "kvNumHeads", kind: "integer", optional: true },
    { key: "softcap", name: "softcap", kind: "number", optional: true, default: 0.0 },
    { key: "qk_matmul_output_mode", name: "qkMatmulOutputMode", kind: "integer", optional: true, default: 0 },
    { key: "softmax_precision", name: "softmaxPrecision", kind: "integer", optional: true },
  ],
  outputs: ["", "", "", ""],
};
export const RotaryEmbedding: OpSpec = {
  op: "RotaryEmbedding",
  takes: FLOATS,
  inputs: [
    { key: "X", name: "x", kind: "operand" },
    { key: "cos_cache", name: "cosCache", kind: "operand" },
    { key: "sin_cache", name: "sinCache", kind: "operand" },
    { key: "position_ids", name: "positionIds", kind: "operand", optional: true, takes: INT32_INT64 },
  ],
  attributes: [
    { key: "interleaved", name: "interleaved", kind: "flag", optional: true, default: false },
    { key: "rotary_embedding_dim", name: "rotaryEmbeddingDim", kind: "integer", optional: true, default: 0 },
    { key: "num_heads", name: "numHeads", kind: "integer", optional: true },
  ],
  rule: "same", outputs: [""],
};
export const RNN: OpSpec = {
  op: "RNN",
  takes: FLOATS,
  inputs: [
    { key: "X", name: "x", kind: "operand" },
    { key: "W", name: "weights", kind: "operand" },
    { key: "R", name: "r", kind: "operand" },
    { key: "B", name: "bias", kind: "operand", optional: true },
    { key: "sequence_lens", name: "sequenceLens", kind: "operand", optional: true, takes: INT32_INT64 },
    { key: "initial_h", name: "initialH", kind: "operand", optional: true },
  ],
  attributes: [
    { key: "direction", name: "direction", kind: "text", optional: true, default: "forward", choices: ["forward", "reverse", "bidirectional"] },
    { key: "hidden_size", name: "hiddenSize", kind: "integer", optional: true },
    { key: "layout", name: "layout", kind: "integer", optional: true, default: 0 },
    { key: "clip", name: "clip", kind: "number", optional: true },
    { key: "activations", name: "activations", kind: "texts", optional: true, choices: ["Sigmoid", "Tanh", "Relu", "Softsign", "Softplus", "Elu", "LeakyRelu", "ThresholdedRelu", "HardSigmoid", "Affine", "ScaledTanh"] },
    { key: "activation_alpha", name: "activationAlpha", kind: "numbers", optional: true },
    { key: "activation_beta", name: "activationBeta", kind: "numbers", optional: true },
  ],
  outputs: ["", ""],
};
export const GRU: OpSpec = {
  op: "GRU",
  takes: FLOATS,
  inputs: [
    { key: "X", name: "x", kind: "operand" },
    { key: "W", name: "weights", kind: "operand" },
    { key: "R", name: "r", kind: "operand" },
    { key: "B", name: "bias", kind: "operand", optional: true },
    { key: "sequence_lens", name: "sequenceLens", kind: "operand", optional: true, takes: INT32_INT64 },
    { key: "initial_h", name: "initialH", kind: "operand", optional: true },
  ],
  attributes: [
    { key: "direction", name: "direction", kind: "text", optional: true, default: "forward", choices: ["forward", "reverse", "bidirectional"] },
    { key: "hidden_size", name: "hiddenSize", kind: "integer", optional: true },
    { key: "layout", name: "layout", kind: "integer", optional: true, default: 0 },
    { key: "clip", name: "clip", kind: "number", optional: true },
    { key: "activations", name: "activations", kind: "texts", optional: true, choices: ["Sigmoid", "Tanh", "Relu", "Softsign", "Softplus", "Elu", "LeakyRelu", "ThresholdedRelu", "HardSigmoid", "Affine", "ScaledTanh"] },
    { key: "activation_alpha", name: "activationAlpha", kind: "numbers", optional: true },
    { key: "activation_beta", name: "activationBeta", kind: "numbers", optional: true },
    { key: "linear_before_reset", name: "linearBeforeReset", kind: "flag", optional: true, default: false },
  ],
  outputs: ["", ""],
};
export const LSTM: OpSpec = {
  op: "LSTM",
  takes: FLOATS,
  inputs: [
    { key: "X", name: "x", kind: "operand" },
    { key: "W", name: "weights", kind: "operand" },
    { key: "R", name: "r", kind: "operand" },
    { key: "B", name: "bias", kind: "operand", optional: true },
    { key: "sequence_lens", name: "sequenceLens", kind: "operand", optional: true, takes: INT32_INT64 },
    { key: "initial_h", name: "initialH", kind: "operand", optional: true },
    { key: "initial_c", name: "initialC", kind: "operand", optional: true },
    { key: "P", name: "p", kind: "operand", optional: true },
  ],
  attributes: [
    { key: "direction", name: "direction", kind: "text", optional: true, default: "forward", choices: ["forward", "reverse", "bidirectional"] },
    { key: "hidden_size", name: "hiddenSize", kind: "integer", optional: true },
    { key: "layout", name: "layout", kind: "integer", optional: true, default: 0 },
    { key: "clip", name: "clip", kind: "number", optional: true },
    { key: "activations", name: "activations", kind: "texts", optional: true, choices: ["Sigmoid", "Tanh", "Relu", "Softsign", "Softplus", "Elu", "LeakyRelu", "ThresholdedRelu", "HardSigmoid", "Affine", "ScaledTanh"] },
    { key: "activation_alpha", name: "activationAlpha", kind: "numbers", optional: true },
    { key: "activation_beta", name: "activationBeta", kind: "numbers", optional: true },
    { key: "input_forget", name: "inputForget", kind: "flag", optional: true, default: false },
  ],
  outputs: ["", "", ""],
};
export const NegativeLogLikelihoodLoss: OpSpec = {
  op: "NegativeLogLikelihoodLoss",
  takes: FLOATS,
  inputs: [
    { key: "scores", name: "x", kind: "operand" },
    { key: "labels", name: "labels", kind: "operand", takes: INT32_INT64 },
    { key: "weights", name: "weights", kind: "operand", optional: true },
  ],
  attributes: [
    { key: "reduction", name: "reduction", kind: "text", optional: true, default: "mean", choices: ["mean", "sum", "none"] },
    { key: "ignore_index", name: "ignoreIndex", kind: "integer", optional: true },
  ],
  outputs: [""],
};
export const SoftmaxCrossEntropyLoss: OpSpec = {
  op: "SoftmaxCrossEntropyLoss",
  takes: FLOATS,
  inputs: [
    { key: "scores", name: "x", kind: "operand" },
    { key: "labels", name: "labels", kind: "operand", takes: INT32_INT64 },
    { key: "weights", name: "weights", kind: "operand", optional: true },
  ],
  attributes: [
    { key: "reduction", name: "reduction", kind: "text", optional: true, default: "mean", choices: ["mean", "sum", "none"] },
    { key: "ignore_index", name: "ignoreIndex", kind: "integer", optional: true },
  ],
  outputs: ["", ""],
};
export const QuantizeLinear: OpSpec = {
  op: "QuantizeLinear",
  takes: NUMBERS,
  inputs: [
    { key: "x", name: "x", kind: "operand" },
    { key: "scale", name: "scale", kind: "operand", takes: FLOATS },
    { key: "zero_point", name: "zeroPoint", kind: "operand", optional: true, takes: INTEGERS },
  ],
  attributes: [
    { key: "axis", name: "axis", kind: "integer", optional: true, default: 1 },
    { key: "block_size", name: "blockSize", kind: "integer", optional: true, default: 0 },
    { key: "output_dtype", name: "outputDtype", kind: "dtype", optional: true },
    { key: "precision", name: "precision", kind: "dtype", optional: true },
  ],
  rule: "same", outputs: ["zero_point|output_dtype|uint8"],
};
export const DequantizeLinear: OpSpec = {
  op: "DequantizeLinear",
  takes: INTEGERS,
  inputs: [
    { key: "x", name: "x", kind: "operand" },
    { key: "scale", name: "scale", kind: "operand", takes: FLOATS },
    { key: "zero_point", name: "zeroPoint", kind: "operand", optional: true },
  ],
  attributes: [
    { key: "axis", name: "axis", kind: "integer", optional: true, default: 1 },
    { key: "block_size", name: "blockSize", kind: "integer", optional: true, default: 0 },
    { key: "output_dtype", name: "outputDtype", kind: "dtype", optional: true },
  ],
  rule: "same", outputs: ["output_dtype|scale"],
};
