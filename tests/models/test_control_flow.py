"""If, Loop, Scan and sequences give the same op by op as in ONNX Runtime."""

import gpuyard as gy
import numpy as np
import pytest
from models.samples import parsed

RANDOM = np.random.default_rng(0)
WEIGHTS = {"w": RANDOM.standard_normal((12, 12), "float32") / 3}
ROWS = """zero = Constant <value_int = 0> () one = Constant <value_int = 1> ()
          yes = Constant <value = bool {1}> () shape = Shape(x) rows = Gather(shape, zero)"""

BODIES = {
    "a branch by size": """single = Equal(rows, one)
        y = If(single) <then_branch = a () => (float[12] s) {
                axes = Constant <value_ints = [0]> () s = Squeeze(x, axes) },
            else_branch = b () => (float[A, 12] p) { p = MatMul(x, w) }>""",
    "a branch that gives a shape": """single = Equal(rows, one)
        target = If(single) <then_branch = a () => (int64[2] s) { s = Shape(x) },
            else_branch = b () => (int64[2] t) { t = Constant <value_ints = [6, -1]> () }>
        y = Reshape(x, target)""",
    "nested loops that read outer values": """
        y = Loop(rows, yes, x) <body = a (int64 i, bool c, float[N, 12] h)
            => (bool d, float[N, 12] g) {
            d = Identity(c)
            g = Loop(i, c, h) <body = b (int64 j, bool e, float[N, 12] u)
                => (bool f, float[N, 12] v) {
                f = Identity(e) p = MatMul(u, w) q = Add(p, x) v = Tanh(q) }> }>""",
    "a loop that its own counter ends": """most = Constant <value_int = 99> ()
        count, y = Loop(most, yes, zero) <body = a (int64 i, bool c, int64 n)
            => (bool d, int64 m, float[12] row) {
            m = Add(n, one) d = Less(m, rows) row = Gather(x, n) }>""",
    "a loop that fills a sequence": """empty = SequenceEmpty <dtype = 1> ()
        parts = SplitToSequence <keepdims = 0> (x) length = SequenceLength(parts)
        all = Loop(length, yes, empty) <body = a (int64 i, bool c, seq(float[12]) s)
            => (bool d, seq(float[12]) t) {
            d = Identity(c) row = SequenceAt(parts, i) p = MatMul(row, w)
            t = SequenceInsert(s, p, zero) }>
        y = ConcatFromSequence <axis = -1, new_axis = 1> (all)""",
    "uneven parts": """five = Constant <value_int = 5> ()
        parts = SplitToSequence <axis = 1> (x, five) fewer = SequenceErase(parts, one)
        same = Identity(fewer) y = ConcatFromSequence <axis = 1> (same)""",
    "a scan in both directions": """first = Gather(x, zero)
        last, y = Scan(first, x, x) <num_scan_inputs = 2, scan_input_directions = [0, 1],
            scan_output_axes = [1], scan_output_directions = [1],
            body = a (float[12] h, float[12] u, float[12] v) => (float[12] g, float[12] o) {
            p = MatMul(h, w) q = Add(p, u) g = Tanh(q) o = Mul(g, v) }>""",
}


def model_of(body, run="split"):
    proto = parsed(f"m (float[N, 12] x) => (float y) {{ {ROWS} {body} }}", **WEIGHTS)
    proto.graph.output[0].type.tensor_type.ClearField("shape")
    return gy.model(proto, run=run)


@pytest.mark.parametrize("body", BODIES.values(), ids=BODIES)
def test_both_ways_agree(pool, body):
    for rows in (1, 4):
        inputs = {"x": RANDOM.standard_normal((rows, 12), "float32")}
        whole, split = (pool.run(model_of(body, run), inputs)["y"] for run in ("whole", "split"))
        np.testing.assert_allclose(split, whole, rtol=1e-4, atol=1e-5, strict=True)
    pool.unload(model_of(body))


def test_a_loop_that_never_runs_gives_an_empty_stack(pool):
    body = """y = Loop(zero, yes) <body = a (int64 i, bool c) => (bool d, float[N, 12] o) {
        d = Identity(c) o = Neg(x) }>"""
    assert pool.run(model_of(body), {"x": np.ones((2, 12), "float32")})["y"].shape == (0, 2, 12)


def test_a_condition_on_the_data_runs_only_whole(pool):
    body = """sum = ReduceSum <keepdims = 0> (x) positive = Cast <to = 9> (sum)
        y = If(positive) <then_branch = a () => (float[N, 12] p) { p = Neg(x) },
            else_branch = b () => (float[N, 12] q) { q = Exp(x) }>"""
    inputs = {"x": np.ones((1, 12), "float32")}
    assert pool.run(model_of(body, "auto"), inputs)["y"].tolist() == [[-1] * 12]
    with pytest.raises(gy.FailedPreconditionError, match="If that depends on the data; run it"):
        pool.run(model_of(body), inputs)


@pytest.mark.parametrize(
    ("body", "words"),
    [
        (
            """y = Loop("", yes, x) <body = a (int64 i, bool c, float[N, 12] h)
                => (bool d, float[N, 12] g) { d = Identity(c) g = Identity(h) }>""",
            "too long to write out",
        ),
        ("y = SequenceConstruct(x, x)", "takes a tensor, not a sequence"),
        ("s = SequenceConstruct(x) y = Neg(s)", "takes a tensor, not a sequence"),
        ("y = SequenceAt(x, zero)", "must be a sequence"),
        ("s = SequenceConstruct(x) y = SequenceAt(s, one)", "outside a sequence of 1"),
        ("y = If(yes) <then_branch = a () => (float p) { p = Neg(x) }>", "wrong number"),
        (
            "y = Loop(one, yes, x) <body = a (int64 i) => (float p) { p = Neg(x) }>",
            "wrong number",
        ),
    ],
)
def test_mistakes_are_refused(pool, body, words):
    with pytest.raises(gy.Error, match=words):
        pool.run(model_of(body), {"x": np.ones((2, 12), "float32")})
