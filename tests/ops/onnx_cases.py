"""ONNX's own node tests: which of them apply, and their models as gpuyard graphs."""

import functools
import json
import re
import subprocess
from dataclasses import dataclass
from pathlib import Path

import gpuyard as gy
import onnx
from harness import BIN
from onnx import helper, numpy_helper
from ops.target import DTYPES

FOLDER = Path(onnx.__file__).parent / "backend/test/data/node"
_OUR_TYPES = {helper.np_dtype_to_tensor_dtype(gy.input("x", name).dtype): name for name in DTYPES}
_CONSTANT_DTYPES = {"float": "float32", "int": "int64"}
# What a model may use besides the ops that the server lists. ONNX defines the last as functions.
MODEL_OPS = {
    *("If", "Loop", "Scan", "Dropout", "Upsample", "Scatter", "Optional", "OptionalGetElement"),
    *("OptionalHasElement", "SequenceEmpty", "SequenceConstruct", "SequenceAt", "SequenceInsert"),
    *("SequenceErase", "SequenceLength", "SplitToSequence", "ConcatFromSequence"),
    *("MatMulInteger", "ConvInteger", "Col2Im"),
    *("AffineGrid", "DynamicQuantizeLinear", "MeanVarianceNormalization"),
    *("BlackmanWindow", "HammingWindow", "HannWindow"),
}
_SHAPED_BY_DATA = {"Compress", "NonMaxSuppression", "NonZero", "Unique"}


@functools.cache
def op_table():
    command = [BIN / "gpuyard-server", "--list-ops"]
    return subprocess.run(command, check=True, capture_output=True, text=True).stdout.strip()


@functools.cache
def op_names():
    first_cells = re.findall(r"^\|([^|]*)\|", op_table(), re.MULTILINE)
    return set(re.findall(r"`(\w+)`", " ".join(first_cells))) - {"Model"}  # It is not ONNX's.


@dataclass(frozen=True)
class Case:
    name: str
    model: onnx.ModelProto

    @functools.cached_property
    def ops(self):
        return {f"{n.domain}.{n.op_type}".lstrip(".") for n in _nodes(self.model.graph)}

    @functools.cached_property
    def exclusion(self):
        """Why it cannot apply, or None. This is read from the model, never from a list of names."""
        graph = self.model.graph
        types = [value.type for value in (*graph.input, *graph.output)]
        if not all(type.HasField("tensor_type") for type in types):
            return "An input or output that is a sequence or an optional value"
        dtypes = {type.tensor_type.elem_type for type in types}
        if onnx.TensorProto.STRING in dtypes:
            return "Strings"
        if dtypes - set(_OUR_TYPES):
            return "Floats of 8 bits or fewer, or integers of 4 or fewer"
        missing = self.ops - op_names() - MODEL_OPS
        if missing & _SHAPED_BY_DATA:
            return "An op whose shape depends on the data, such as `NonZero`"
        if any("." in op for op in missing):
            return "An op of the domains for classical machine learning or for training"
        if missing:
            return "Another op that gpuyard lacks, such as `DFT` or `RoiAlign`"
        if self._trains():
            return "`BatchNormalization` or `Dropout` in training mode"
        if self.model.opset_import[0].version < (9 if "Scan" in self.ops else 7):
            return "An opset before 7, or `Scan` before 9"
        return None

    def _trains(self):
        nodes = self.model.graph.node
        if nodes[0].op_type == "Dropout" and len(nodes[0].input) == 3:
            _, ratio, training = next(self.data_sets())[0].values()
            return training and ratio != 0
        return any(a.name == "training_mode" and a.i for node in nodes for a in node.attribute)

    def graph(self):
        """Only for a case whose ops the server lists."""
        graph = self.model.graph
        references = {"": "", **{value.name: value.name for value in graph.input}}
        nodes = [_input(value) for value in graph.input]
        for place, node in enumerate(graph.node):
            name = f"{node.op_type}#{place}"
            inputs = [references[source] for source in node.input]
            nodes.append(
                {
                    "name": name,
                    "op": node.op_type,
                    "inputs": inputs,
                    "attributes": _attributes(node),
                }
            )
            references |= {
                made: f"{name}:{i}" if i else name for i, made in enumerate(node.output) if made
            }
        return gy.load_graph(
            {"nodes": nodes, "outputs": [references[v.name] for v in graph.output]}
        )

    def data_sets(self):
        """Yields the inputs by name, and the outputs in order."""
        graph = self.model.graph
        for folder in sorted((FOLDER / self.name).glob("test_data_set_*")):
            inputs = {v.name: _load(folder / f"input_{i}.pb") for i, v in enumerate(graph.input)}
            yield inputs, [_load(folder / f"output_{i}.pb") for i in range(len(graph.output))]

    def tolerances(self):
        path = FOLDER / self.name / "data.json"
        own = json.loads(path.read_text()) if path.exists() else {}
        return {"rtol": own.get("rtol", 1e-3), "atol": own.get("atol", 1e-7)}


@functools.cache
def cases():
    return [Case(path.name, onnx.load(path / "model.onnx")) for path in sorted(FOLDER.iterdir())]


def _nodes(graph):
    for node in graph.node:
        yield node
        for attribute in node.attribute:
            yield from _nodes(attribute.g)


def _load(path):
    return numpy_helper.to_array(onnx.load_tensor(path))


def _input(value):
    tensor = value.type.tensor_type
    shape = [size.dim_value if size.HasField("dim_value") else None for size in tensor.shape.dim]
    attributes = {"dtype": _OUR_TYPES[tensor.elem_type], "shape": shape}
    return {"name": value.name, "op": "Input", "attributes": attributes}


def _attributes(node):
    result = {}
    if node.op_type == "Split" and len(node.input) == 1:  # Before opset 18 this went unsaid.
        result["num_outputs"] = len(node.output)
    for attribute in node.attribute:
        name, value = attribute.name, helper.get_attribute_value(attribute)
        if isinstance(value, onnx.TensorProto):
            array = numpy_helper.to_array(value)
            result["dtype"] = array.dtype.name
            if node.op_type == "Constant":
                result["shape"] = array.shape
            value = array.ravel().tolist() if node.op_type == "Constant" else array.item()
        elif node.op_type == "Constant":
            name, result["dtype"] = "value", _CONSTANT_DTYPES[name.split("_")[1].rstrip("s")]
        result[name] = _exact(value)
    return result


def _exact(value):
    """As a graph file must spell it."""
    if isinstance(value, list):
        return [_exact(item) for item in value]
    if isinstance(value, bytes):
        return value.decode()
    return value if abs(value) < 2**53 else json.dumps(value)
