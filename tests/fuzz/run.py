"""Runs libFuzzer's targets in turn. Their corpora and findings are kept in build/fuzz/."""

import argparse
import io
import json
import os
import subprocess
import sys

import numpy as np
from gpuyard._api import field, messages
from harness import ROOT
from inference_api import DATATYPES, edge_values
from models import samples
from named.test_repository import FULL_CONFIG, REFUSED, RESHAPING
from ops.onnx_cases import cases, op_names

FOLDER = ROOT / "build/fuzz"


def npy_seeds():
    for dtype in ("<f4", ">f8", "<f2", "|i1", ">i8", "|b1"):
        for version, shape, order in (
            ((1, 0), (2, 3), "F"),
            ((2, 0), (), "C"),
            ((3, 0), (0,), "C"),
        ):
            file = io.BytesIO()
            np.lib.format.write_array(file, np.ones(shape, dtype, order), version)
            yield file.getvalue()


def graph_seeds():
    """ONNX's node tests. Small integer inputs become constants, since they may decide shapes."""
    for case in (case for case in cases() if case.ops <= op_names() and not case.exclusion):
        graph = messages.Graph.FromString(case.graph()._encoded)
        inputs, _ = next(case.data_sets())
        for node in graph.nodes:
            value = inputs.get(node.name)
            if value is not None and value.size <= 16 and value.dtype.kind == "i":
                node.op = "Constant"
                node.ClearField("attributes")
                node.value.dtype, node.value.data = value.dtype.name, value.tobytes()
                node.value.shape[:] = value.shape
        yield graph.SerializeToString()


def model_seeds():
    external = samples.parsed("m (float[4] x) => (float[4] y) { y = Add(x, w) }")
    external.graph.initializer.append(
        samples.external_tensor("w", [4], "data", offset=8, length=16)
    )
    ours = (external, samples.Layers(width=9).proto, samples.DOUBLING)
    for model in (*ours, *(case.model for case in cases())):
        yield model.SerializeToString()


def infer_body_seeds():
    for name in DATATYPES:
        tensor = {"name": "x", "shape": [2, 3], "datatype": name}
        call = {"id": "a", "outputs": [{"name": "y", "parameters": {"binary_data": True}}]}
        call["inputs"] = [tensor | {"data": edge_values(name).tolist()}]
        yield b"\n" + json.dumps(call, default=bytes.decode).encode()
        data = b"\1\0\0\0a" * 6 if name == "BYTES" else edge_values(name).tobytes()
        call["inputs"] = [tensor | {"parameters": {"binary_data_size": len(data)}}]
        text = json.dumps(call).encode()
        yield b"%d\n" % len(text) + text + data


def infer_message_seeds():
    """A tensor of shape [2], with raw contents and then with each field of typed ones."""
    for name in (*DATATYPES, "BF16"):
        tensor = field(b"\x12", name.encode()) + b"\x18\x02"
        for raw in (bytes(2), bytes(4), bytes(8), bytes(16)):
            yield field(b"\x2a", tensor) + field(b"\x3a", raw)
        for number, size in enumerate((2, 2, 2, 2, 2, 8, 16, 1), start=1):
            contents = field(bytes([number << 3 | 2]), b"\1" * size) * (1 + (size == 1))
            yield field(b"\x2a", tensor + field(b"\x2a", contents))


SEEDS = {
    "npy": npy_seeds,
    "device_names": lambda: [
        b"/job:a/replica:0/task:1/device:GPU:1",
        b"cuda:1",
        b"/cpu:*",
        b"GPU-a1",
    ],
    "visibility": lambda: [b"0,2,-1,1", b"GPU-a05, GPU-a15e71d4-12", b"NoDevFiles"],
    "users": lambda: [b"a user certificate # b\r\nc admin sha256:" + b"0f" * 32],
    "triton_config": lambda: [text.encode() for text in (FULL_CONFIG, RESHAPING, *REFUSED)],
    "graph": graph_seeds,
    "json": lambda: [rb'{"a": [1.5, -0, "\u00a7\n", null, [[]], {}]}'],
    "infer_body": infer_body_seeds,
    "infer_message": infer_message_seeds,
    "model": model_seeds,
}


def fuzz(target, seconds):
    corpus = FOLDER / "corpus" / target
    corpus.mkdir(parents=True, exist_ok=True)
    for number, seed in enumerate(SEEDS[target]()):
        (corpus / f"seed{number}").write_bytes(seed)
    (FOLDER / "words").write_text("".join(f'"{name}"\n' for name in sorted(op_names())))
    flags = [f"-max_total_time={seconds}", "-max_len=2048", "-timeout=10", "-dict=words"]
    with (FOLDER / f"{target}.log").open("w+") as log:
        status = subprocess.call(
            ["bin/fuzz", *flags, f"-artifact_prefix={target}-", corpus],
            cwd=FOLDER,
            env={**os.environ, "GPUYARD_FUZZ_TARGET": target},
            stderr=log,
        )
        log.seek(0)
        last = log.read().splitlines()[-1]
    print(f"{target}: {last}" + (f"; see {log.name}" if status else ""), flush=True)
    return status == 0


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("targets", nargs="*", help=", ".join(SEEDS))
    parser.add_argument("--seconds", type=int, default=600, help="for each target")
    arguments = parser.parse_args()
    clean = [fuzz(target, arguments.seconds) for target in arguments.targets or SEEDS]
    sys.exit(not all(clean))
