"""Ops that rearrange or make tensors, shape arithmetic, and sizes past 2^31."""

import gpuyard as gy
import numpy as np
import pytest
from ops import programs
from ops.target import DTYPES, FLOATS, NUMBERS, sample


@pytest.mark.parametrize("dtype", DTYPES)
def test_every_layout_op_in_every_dtype(cpu, dtype):
    cpu.check(programs.LAYOUTS, sample(dtype, 2, 3, 4), ulps=0)


@pytest.mark.release_only
def test_layout_ops_on_the_gpu(gpu):
    names = ("transpose", "concat", "gather", "pad reflect")
    gpu.check({name: programs.LAYOUTS[name] for name in names}, sample("int8", 2, 3, 4))


def test_moving_elements_keeps_their_bits(target):
    signalling_nans = np.arange(0x7F800001, 0x7F800019, dtype="uint32").reshape(2, 3, 4)
    x = gy.input("x", "float32", [2, 3, 4])
    result = target.run({"y": x.T[::-1]}, {"x": signalling_nans.view("float32")})
    assert np.array_equal(result["y"].view("uint32"), signalling_nans.T[::-1])


def test_empty_and_scalar_tensors(target):
    chosen = {
        "reshape": lambda m, empty, scalar: m.reshape(empty, [3, 0, 5], allowzero=True),
        "transpose": lambda m, empty, scalar: [empty.T, scalar.T],
        "flatten": lambda m, empty, scalar: [m.flatten(empty), m.flatten(scalar, 0)],
        "concat": lambda m, empty, scalar: m.concat([empty, empty], 1),
        "split": lambda m, empty, scalar: m.split(empty, [1, 1], 1),
        "gather": lambda m, empty, scalar: [m.gather(empty, [1], 1), scalar[None][[]]],
        "expand": lambda m, empty, scalar: [m.expand(scalar, (2, 0)), m.expand(scalar, ())],
        "pad": lambda m, empty, scalar: m.pad(empty, [(1, 1), (0, 1)], scalar),
    }
    target.check(chosen, sample("float32", 0, 2), sample("float32"))


def test_negative_pads_cut(target):
    x = sample("float32", 3, 5)
    y = target.run({"y": gy.pad(gy.input("x"), [(-1, 1), (2, -3)])}, {"x": x})["y"]
    assert np.array_equal(y, np.pad(x[1:, :2], [(0, 1), (2, 0)]))


@pytest.mark.parametrize("dtype", DTYPES)
def test_sources_in_every_dtype(cpu, dtype):
    cases = {
        "full": (gy.constant_of_shape([2, 3], 1, dtype), np.ones((2, 3))),
        "scalar": (gy.constant_of_shape([], dtype=dtype), np.zeros(())),
        "empty": (gy.constant_of_shape([0, 3], dtype=dtype), np.zeros((0, 3))),
        "eye": (gy.eye_like(gy.input("x", "int32", [3, 4]), dtype, k=-1), np.eye(3, 4, -1)),
    }
    if dtype in NUMBERS:
        cases["range"] = gy.range(100, 3, -7, dtype), np.arange(100, 3, -7)
        cases["no range"] = gy.range(5, 5, 1, dtype), np.arange(0)
    if dtype in FLOATS:
        cases["fractions"] = gy.range(-1, 1, 0.25, dtype), np.arange(-1, 1, 0.25)
    result = cpu.run({k: node for k, (node, _) in cases.items()}, {"x": sample("int32", 3, 4)})
    for label, (node, expected) in cases.items():
        assert node.shape == expected.shape, label
        np.testing.assert_array_equal(result[label], expected.astype(dtype), label, strict=True)


def test_int64_sources_are_exact(target):
    big = 2**60 + 1
    result = target.run(
        {"a": gy.range(big, big + 5, 2), "b": gy.constant_of_shape(1, big, "int64")}
    )
    assert (result["a"].tolist(), result["b"].tolist()) == ([big, big + 2, big + 4], [big])


def test_shape_arithmetic_is_folded_and_follows_each_jobs_shapes(target):
    x = gy.input("x")
    sizes = gy.shape(x, name="sizes")
    rows = gy.mul(gy.gather(sizes, [0]), gy.gather(sizes, [1]), name="rows")
    outputs = {
        "matrix": gy.reshape(-x, gy.concat([rows, [-1]], name="target")),
        "half": gy.slice(x, 0, sizes[-1] // 2, axes=-1),
        "count": gy.range(gy.reduce_prod(sizes)),
    }
    for shape in [(2, 3, 4), (5, 1, 2, 3)]:
        array = sample("float32", *shape)
        result = target.run(outputs, {"x": array})
        assert np.array_equal(result["matrix"], -array.reshape(shape[0] * shape[1], -1))
        assert np.array_equal(result["half"], array[..., : shape[-1] // 2])
        assert np.array_equal(result["count"], np.arange(array.size))
        folded = {entry.node for entry in result.placement if entry.rule == "folded"}
        assert folded >= {"sizes", "rows", "target"}
        assert not folded & set(outputs)


def test_a_small_input_decides_the_shape_anew_in_each_job(target):
    step = target.pool.prepare(
        {"y": gy.reshape(gy.input("x"), gy.input("shape", "int64"))}, device=target.device
    )
    for shape in ([2, 6], [3, 4], [2, 6], [12]):
        assert step({"x": np.zeros(12, "float32"), "shape": shape})["y"].shape == tuple(shape)


@pytest.mark.large
def test_a_tensor_past_two_to_the_31_elements(cpu):
    rows, columns = 2**15 + 1, 2**16
    row, column = gy.input("row", "uint8", [columns]), gy.input("column", "uint8", [rows, 1])
    inputs = {"row": sample("uint8", columns), "column": sample("uint8", rows, 1)}
    inputs["row"][-3] = inputs["column"][-1] = 100
    table = cpu.run({"table": row + column}, inputs, keep="table")["table"]
    try:
        x = gy.input("x", "uint8", [rows, columns])
        flat = gy.reshape(x, -1)
        outputs = {
            "where": gy.arg_max(flat),
            "sum": gy.reduce_sum(x.astype("int64")),
            "tail": flat[2**31 :],
            "picked": flat[[0, 2**31 + columns - 3]],
        }
        result = cpu.run(outputs, {"x": table})
    finally:
        table.free()
    assert result["where"] == rows * columns - 3
    assert result["sum"] == inputs["row"].sum() * rows + inputs["column"].sum() * columns
    assert np.array_equal(result["tail"], inputs["row"] + 100)
    assert result["picked"].tolist() == [inputs["row"][0] + inputs["column"][0, 0], 200]
