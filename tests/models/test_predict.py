"""`predict` gives what one call of the model gives, whatever its batch axes are."""

import warnings

import gpuyard as gy
import numpy as np
import pytest
from models.samples import Layers, parsed
from onnx.reference import ReferenceEvaluator

RANDOM = np.random.default_rng(0)


def floats(*shape):
    return RANDOM.standard_normal(shape, "float32")


def ints(*values):
    return np.array(values, "int64")


LSTM = {"w": floats(1, 12, 2), "r": floats(1, 12, 3)}
WEIGHTS = {**LSTM, "zero": ints(0), "one": ints(1), "flat": ints(-1), "big": np.float32(50)}
# The inputs' shapes, with B for the batch, and the body.
SEPARATE = {
    "state": (
        {"x": "B,5,2"},
        "t = Transpose<perm=[1,0,2]>(x) y, z = LSTM<hidden_size=3>(t, w, r)",
    ),
    "time first": ({"x": "5,B,2"}, "y, z = LSTM<hidden_size=3>(x, w, r)"),
    "given state": (
        {"x": "5,B,2", "h": "1,B,3"},
        "y, z = LSTM<hidden_size=3>(x, w, r, , , h)",
    ),
    "transposed": ({"x": "B,4"}, "y = Transpose(x) z = Neg(x)"),
    "shared inputs": ({"s": "", "x": "B,4", "m": "4,4"}, "y = MatMul(x, m) z = Mul(x, s)"),
    "constant": ({"x": "B,4"}, "y = Neg(x) z = Neg(w)"),
}
MIXING = {
    "mean": "y = ReduceMean<keepdims=0>(x, zero)",
    "scalar": "y = ReduceSum<keepdims=0>(x)",
    "softmax": "y = Softmax<axis=0>(x)",
    "centred": "m = ReduceMean(x, zero) y = Sub(x, m)",
    "pairs": "t = Transpose(x) y = MatMul(x, t)",
    "size": "y = Shape(x)",
    "one outlier": "m = ReduceMax(x) c = Greater(m, big) n = Neg(x) y = Where(c, n, x)",
}


def model_of(shapes, body, batch="N", opset=18):
    inputs = ", ".join(
        f"float[{shape.replace('B', str(batch))}] {name}" if shape else f"float {name}"
        for name, shape in shapes.items()
    )
    second = ", float[] z" * ("z =" in body)
    first = "int64" if "Shape" in body else "float"
    return parsed(f"m ({inputs}) => ({first}[] y{second}) {{ {body} }}", opset, **WEIGHTS)


def inputs_of(shapes, samples):
    return {
        name: floats(*(samples if n == "B" else int(n) for n in shape.split(",") if n))
        for name, shape in shapes.items()
    }


def assert_one_call(actual, free_model, inputs):
    expected = ReferenceEvaluator(free_model).run(None, inputs)
    for ours, theirs in zip(actual if len(expected) > 1 else [actual], expected, strict=True):
        np.testing.assert_allclose(ours, theirs, rtol=1e-4, atol=1e-5, strict=True)


@pytest.mark.parametrize("batch", ["N", 4, 3, 1])
@pytest.mark.parametrize("name", SEPARATE)
def test_each_port_is_cut_along_its_own_axis(pool, name, batch):
    shapes, body = SEPARATE[name]
    model, size = gy.model(model_of(shapes, body, batch)), 4 if batch == "N" else batch
    for samples in (2, 8, 9):
        inputs, heard = inputs_of(shapes, samples), []
        outputs = pool.predict(model, inputs, batch_size=4, progress=heard.append)
        assert_one_call(outputs, model_of(shapes, body), inputs)
        assert len(heard) == -(-samples // size)
    pool.unload(model)


@pytest.mark.parametrize("name", MIXING)
def test_samples_that_mix_go_in_one_call_or_are_refused(pool, name):
    free = model_of({"x": "B,4"}, MIXING[name])
    model, fixed = gy.model(free), gy.model(model_of({"x": "B,4"}, MIXING[name], 4))
    x = floats(200, 4)
    x[77, 1] = 60
    for some in (x, x[75:80], np.ones_like(x)):
        assert_one_call(pool.predict(model, some, batch_size=4), free, {"x": some})
    assert_one_call(pool.predict(fixed, x[:4]), free, {"x": x[:4]})
    for some in (x, *([x[:3], x[:1]] if name != "one outlier" else [])):
        with pytest.raises(gy.InvalidArgumentError, match="its output 'y'") as caught:
            pool.predict(fixed, some)
        assert caught.value.reason == "NOT_BATCHABLE"
    pool.unload(model)
    pool.unload(fixed)


@pytest.mark.parametrize(
    ("shapes", "body", "given", "batches"),
    [
        # Nothing in the file says which of two open axes is time.
        ({"x": "?,?,2"}, "y, z = LSTM<hidden_size=3>(x, w, r)", {"x": (9, 9, 2)}, 3),
        # A table happens to have as many rows as there are samples.
        ({"x": "?,2", "t": "?,2"}, "y = Gemm<transB=1>(x, t)", {"x": (9, 2), "t": (9, 2)}, 3),
        ({"x": "N,2"}, "y = Reshape(x, flat)", {"x": (9, 2)}, 3),
        ({"x": "N,1,2"}, "y = Squeeze(x)", {"x": (9, 1, 2)}, 3),
        ({"x": "N,2"}, "y = Neg(x)", {"x": (0, 2)}, 1),
    ],
)
def test_axes_that_the_file_does_not_show(pool, shapes, body, given, batches):
    proto, heard = model_of(shapes, body), []
    inputs, model = {name: floats(*shape) for name, shape in given.items()}, gy.model(proto)
    assert_one_call(pool.predict(model, inputs, batch_size=4, progress=heard.append), proto, inputs)
    assert len(heard) == batches
    pool.unload(model)


def test_strings_of_different_lengths_are_joined(pool):
    model = gy.model(parsed("m (int64[N] x) => (string[N] y) { y = Cast<to=8>(x) }"))
    x, heard = 7 ** np.arange(10), []
    labels = pool.predict(model, x, batch_size=4, progress=heard.append)
    assert (labels.tolist(), len(heard)) == (list(map(str, x)), 3)
    pool.unload(model)


def test_no_samples_and_mistakes(pool):
    fixed = gy.model(model_of({"x": "B,2"}, "y = Transpose(x)", 4))
    assert pool.predict(fixed, floats(0, 2)).shape == (2, 0)
    two = gy.model(model_of({"a": "N,2", "b": "N,2"}, "y = Add(a, b)"))
    with pytest.raises(gy.InvalidArgumentError, match="one number of samples"):
        pool.predict(two, [floats(5, 2), floats(1, 2)])
    with pytest.raises(gy.InvalidArgumentError, match=r"\[5, 3\]"):
        pool.predict(two, [floats(5, 3), floats(5, 3)])
    with pytest.raises(gy.InvalidArgumentError, match="mask"):
        pool.predict(fixed, np.ma.masked_less(floats(5, 2), 0))
    pool.unload(fixed)
    pool.unload(two)


def outcome(call):
    """Its output, and the texts of its warnings."""
    with warnings.catch_warnings(record=True) as heard:
        warnings.simplefilter("always")
        return call(), {str(warning.message) for warning in heard}


def assert_falls_back_as_one_call(pool, proto, x, run="auto"):
    model = gy.model(proto, run=run)
    y, heard = outcome(lambda: pool.predict(model, x, batch_size=4, timeout=60))
    assert_one_call(y, proto, {"x": x})
    assert heard <= outcome(lambda: pool.run(model, {"x": x[:4]}, timeout=60))[1]
    pool.unload(model)


def test_a_model_that_no_gpu_can_run(standin):
    proto = model_of({"x": "B,4"}, "t = Tanh(x) y = Asin(t)")
    assert_falls_back_as_one_call(standin, proto, floats(30, 4))


def test_a_model_that_needs_several_gpus(start):
    pool = start("--emulate-gpus", 2, "--emulated-gpu-memory", "16MiB")
    assert_falls_back_as_one_call(pool, Layers(6, 1024).proto, floats(30, 1024), "split")


def test_batches_that_outgrow_a_gpu_after_the_trial(start):
    pool, net = start("--emulate-gpus", 2, "--emulated-gpu-memory", "16MiB"), Layers()
    model, x = gy.model(net.proto, run="split"), floats(200_000, 64)
    with pytest.raises(gy.ResourceExhaustedError):
        pool.run(model, {"x": x[:100_000]}, device="/gpu:0", soft_placement=True)
    net.check(outcome(lambda: pool.predict(model, x, batch_size=100_000))[0], x)


def test_while_all_gpus_are_leased(start, run):
    pool = start("--emulate-gpus", 2)
    with pool.lease(2):
        assert_falls_back_as_one_call(pool, Layers().proto, floats(30, 64), run)


def test_gpus_that_are_leased_halfway(start, run):
    pool, net, leases = start("--emulate-gpus", 2), Layers(), []

    def lease_once(_):
        leases[:] = leases or [pool.lease(devices="/gpu:1")]

    model, x = gy.model(net.proto, run=run), floats(40, 64)
    y, heard = outcome(lambda: pool.predict(model, x, batch_size=4, progress=lease_once))
    net.check(y, x)
    assert not heard


QUANTIZED = "q, s, p = DynamicQuantizeLinear({}) y = DequantizeLinear(q, s, p)"


@pytest.mark.parametrize(
    "body",
    [
        QUANTIZED.format("x"),
        # The samples that decide this scale are not those with the greatest or least inputs.
        "c = Reciprocal(x) d = Sub(c, big) h = Relu(d) e = Sub(big, h) m = Min(e, big) "
        + QUANTIZED.format("m"),
    ],
)
def test_dynamic_quantization_takes_its_scale_from_all_samples(pool, body):
    x = RANDOM.uniform(1, 2, (200, 4)).astype("float32")
    x[5, 0], x[77, 1] = -1, 0.004
    free, fixed = (gy.model(model_of({"x": "B,4"}, body, batch)) for batch in ("N", 4))
    assert_one_call(
        pool.predict(free, x, batch_size=4), model_of({"x": "B,4"}, body, opset=19), {"x": x}
    )
    with pytest.raises(gy.InvalidArgumentError, match="quantized dynamically"):
        pool.predict(fixed, x)
    pool.unload(free)
