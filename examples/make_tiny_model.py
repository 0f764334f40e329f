"""Writes tiny_model.onnx, which the manuals use. Needs the onnx package."""

from pathlib import Path

import onnx
import onnx.parser

TEXT = """
<ir_version: 9, opset_import: ["": 18]>
tiny (float[N, 2] x) => (float[N, 2] y, float[N, 2] before)
<float[2, 2] weights = {1, -1, 2, 1}> {
    before = MatMul(x, weights)
    y = Relu(before)
}
"""

onnx.save(onnx.parser.parse_model(TEXT), Path(__file__).with_name("tiny_model.onnx"))
