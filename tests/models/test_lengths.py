"""A transformer reuses its weights and its compiled kernels for each new sequence length."""

import json

import gpuyard as gy
import numpy as np
import pytest
from harness import Server
from models.samples import parsed

RANDOM = np.random.default_rng(0)
SHAPES = {
    **dict.fromkeys(("wq", "wk", "wv", "wo"), (64, 64)),
    "words": (100, 64),
    "places": (512, 64),
    "up": (64, 256),
    "down": (256, 64),
    "gain": (64,),
}
LAYER = parsed(
    """m (int64[B, L] tokens, float[B, L] mask) => (float[B, L, 64] y) {
        length = Shape <start = 1> (tokens)
        zero = Constant <value = int64[1] {0}> ()
        middle = Constant <value = int64[2] {1, 2}> ()
        heads = Constant <value = int64[4] {0, 0, 4, 16}> ()
        joined = Constant <value = int64[3] {0, 0, 64}> ()
        embedded = Gather(words, tokens)
        placed = Slice(places, zero, length, zero)
        sum = Add(embedded, placed)
        x = LayerNormalization(sum, gain)
        q0 = MatMul(x, wq)  q1 = Reshape(q0, heads)  q = Transpose <perm = [0, 2, 1, 3]> (q1)
        k0 = MatMul(x, wk)  k1 = Reshape(k0, heads)  k = Transpose <perm = [0, 2, 3, 1]> (k1)
        v0 = MatMul(x, wv)  v1 = Reshape(v0, heads)  v = Transpose <perm = [0, 2, 1, 3]> (v1)
        scores = MatMul(q, k)
        logs = Log(mask)
        bias = Unsqueeze(logs, middle)
        masked = Add(scores, bias)
        weights = Softmax(masked)
        a0 = MatMul(weights, v)  a1 = Transpose <perm = [0, 2, 1, 3]> (a0)  a = Reshape(a1, joined)
        o = MatMul(a, wo)
        r = Add(o, x)
        h = LayerNormalization(r, gain)
        u = MatMul(h, up)
        g = Gelu(u)
        d = MatMul(g, down)
        y = Add(d, h)
    }""",
    opset=20,
    **{name: RANDOM.standard_normal(shape, "float32") / 4 for name, shape in SHAPES.items()},
)


def run_length(pool, device, length):
    tokens = np.random.default_rng(length).integers(0, 100, (2, length))
    inputs = {"tokens": tokens, "mask": (np.arange(length) < [[length], [5]]).astype("float32")}
    wanted = pool.run(gy.model(LAYER, run="whole"), inputs, device="/cpu:0")["y"]
    result = pool.run(gy.model(LAYER, run="split"), inputs, device=device, trace=True)
    np.testing.assert_allclose(result["y"], wanted, 0, 1e-4 * np.abs(wanted).max())
    return result


def test_on_a_cpu_no_work_on_weights_is_repeated(pool):
    def written_per_token(length):
        events = json.loads(run_length(pool, "/cpu:0", length).trace)["traceEvents"]
        return sum(event.get("args", {}).get("written_bytes", 0) for event in events) / length

    first, *later = map(written_per_token, (16, 17, 8, 100))
    assert len(set(later)) == 1
    assert later[0] < first


@pytest.mark.release_only
def test_on_a_gpu_nothing_more_is_compiled():
    with Server(standin_gpus=1) as running, gy.connect(running.address) as pool:

        def compiled_after(*lengths):
            for length in lengths:
                result = run_length(pool, "/gpu:0", length)
            assert sum(copy.size_bytes for copy in result.copies) < 2 * result["y"].nbytes
            return {source.name for source in running.folder.glob("kernels/*.cu")}

        # A kernel may have a form for each width of load that the length allows.
        compiled = compiled_after(16, 17, 18)
        assert compiled
        assert compiled_after(7, 12, 30, 33, 64, 101) == compiled
