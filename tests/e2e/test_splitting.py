"""Products that are split over several devices, against NumPy."""

import os

import gpuyard as gy
import ml_dtypes
import numpy as np
import pytest
from harness import Server
from reference import example, power_inputs, power_sum_error

pytestmark = pytest.mark.filterwarnings("ignore::gpuyard.PlacementWarning")

ROOM = 2**20
# With one core, a device is slow enough on any machine for a product of this size to be split.
SIZE = 807
ONE_CORE = ["taskset", "-c", min(os.sched_getaffinity(0))]
ROOMY = {"emulated": ["--emulate-gpus", 3], "cpus": ["--cpu-devices", 2]}
# The stand-in's data sheet is too fast to split for speed. Here a job is left ROOM of each card,
# beside an outside program and the worker's eighth.
FULL_CARD = {
    "STANDIN_MEMORY_MIB": 512,
    "STANDIN_OUTSIDE_MIB": 447,
    "STANDIN_CONTEXT_MIB": 0,
    "STANDIN_COMPUTE_CAPABILITY": 61,
}
CRAMPED = {
    "emulated": (["--emulate-gpus", 3, "--emulated-gpu-memory", ROOM], {}),
    "stand-in": ([], {"standin_gpus": 2, "env": FULL_CARD}),
}


def call(name, x, **options):
    if not isinstance(x, np.ndarray):
        axes = {"axes": [options["axis"]]} if options else {}
        if name in ("sum", "mean", "max"):
            return getattr(gy, f"reduce_{name}")(x, keepdims=False, **axes)
        return getattr(gy, name)(x)
    if name == "softmax":
        return np.exp(x) / np.exp(x).sum(-1, keepdims=True)
    if name == "relu":
        return np.maximum(x, 0)
    return getattr(np, name)(x, **options)


def reshaped(x, *shape):
    return x.reshape(shape) if isinstance(x, np.ndarray) else gy.reshape(x, shape)


# Each takes two square matrices and a vector.
FORMULAS = {
    "product": lambda a, b, v: a @ b,
    "left transposed": lambda a, b, v: a.T @ b,
    "right transposed": lambda a, b, v: a @ b.T,
    "gram": lambda a, b, v: a.T @ a,
    "power": lambda a, b, v: a @ (a @ (a @ b)),
    "power with biases": lambda a, b, v: a @ call("tanh", a @ b + v) + v,
    "squaring": lambda a, b, v: (a @ b) @ (a @ b),
    "layers": lambda a, b, v: call("softmax", call("tanh", (a * 2) @ b + v) @ b + a),
    "residual": lambda a, b, v: call("relu", call("relu", a @ b + v + a) @ b + b),
    "attention": lambda a, b, v: call("softmax", a[:, :250] @ b[:250] * 400 + v) @ b[:, 5:255],
    "transposed between": lambda a, b, v: b @ call("tanh", a @ b).T,
    "sub-matrices": lambda a, b, v: a[3:-4, 5:] @ b[5:, 1:-2],
    "reversed": lambda a, b, v: (a[::-1] @ b)[:, ::-1] + 1,
    "batch": lambda a, b, v: reshaped(a, 3, -1, v.shape[0]) @ b.T,
    "two batches": lambda a, b, v: reshaped(a, 3, -1, v.shape[0]) @ reshaped(b, 3, v.shape[0], -1),
    "two products": lambda a, b, v: a @ b + b.T @ a,
    "sum": lambda a, b, v: call("sum", call("abs", a @ b)),
    "column means": lambda a, b, v: call("mean", a @ (a @ b), axis=0),
    "row means": lambda a, b, v: call("mean", a @ (a @ b), axis=1),
    "column maxima": lambda a, b, v: call("max", a @ b, axis=0),
}


def operands(size, dtype=np.float32):
    random = np.random.default_rng(size)
    shapes = {"a": (size, size), "b": (size, size), "v": (size,)}
    return {
        name: (random.standard_normal(shape) / np.sqrt(size)).astype(dtype)
        for name, shape in shapes.items()
    }


def check(pool, formula, values, tolerance=1e-4, inputs=None, **options):
    """Runs the formula, which must be split, and returns the result."""
    nodes = {name: gy.input(name, value.dtype, value.shape) for name, value in values.items()}
    # An input must be part of the graph, though the formula may not use it.
    outputs = {f"shape of {name}": gy.shape(node) for name, node in nodes.items()}
    result = pool.run({"out": formula(*nodes.values()), **outputs}, inputs or values, **options)
    expected = formula(*(value.astype(np.float64) for value in values.values()))
    got = result["out"].numpy() if "keep" in options else result["out"]
    assert got.shape == expected.shape
    assert np.abs(got.astype(np.float64) - expected).max() <= tolerance * np.abs(expected).max()
    assert any(entry.rule == "split" for entry in result.placement), result.placement
    return result


@pytest.fixture(scope="module", params=ROOMY)
def roomy(request):
    server = Server(*ROOMY[request.param], "--fixed-costs", prefix=ONE_CORE)
    with server, gy.connect(server.address) as pool:
        yield pool


@pytest.fixture(scope="module", params=CRAMPED)
def cramped(request):
    flags, options = CRAMPED[request.param]
    with Server(*flags, "--fixed-costs", **options) as server, gy.connect(server.address) as pool:
        yield pool


# Two products keep two devices busy as they are.
@pytest.mark.parametrize("name", [name for name in FORMULAS if name != "two products"])
def test_for_speed(roomy, name):
    check(roomy, FORMULAS[name], operands(SIZE))


# At 420 a matrix takes over half an emulated GPU, and at 603 more than all of one. The formulas
# that are left out need a whole matrix in one place.
@pytest.mark.parametrize("size", [420, 603])
@pytest.mark.parametrize(
    "name", sorted(FORMULAS.keys() - {"sub-matrices", "reversed", "attention"})
)
def test_to_fit(cramped, name, size):
    check(cramped, FORMULAS[name], operands(size), device="gpu")


@pytest.mark.parametrize("batch", [(), (6,)])
def test_attention_to_fit(cramped, batch):
    random = np.random.default_rng(0)
    shapes = {"q": (1000 if batch else 6000, 48), "k": (48, 50), "v": (50, 48)}
    values = {
        name: random.standard_normal(batch + shape, np.float32) for name, shape in shapes.items()
    }
    check(cramped, lambda q, k, v: call("softmax", q @ k / 7) @ v, values, device="gpu", timeout=30)


@pytest.mark.parametrize(
    ("dtype", "tolerance"), [(np.float64, 1e-12), (np.float16, 5e-3), (ml_dtypes.bfloat16, 4e-2)]
)
def test_dtypes(cramped, dtype, tolerance):
    check(cramped, FORMULAS["power with biases"], operands(603, dtype), tolerance)


@pytest.mark.parametrize("name", ["product", "power"])
def test_resident_inputs_and_kept_outputs(roomy, name):
    values = operands(SIZE)
    device = (roomy.devices("GPU") or roomy.devices("CPU"))[1].name
    inputs = {name: roomy.put(value, device=device) for name, value in values.items()}
    check(roomy, FORMULAS[name], values, inputs=inputs, keep=["out"])


@pytest.mark.parametrize("columns", [1, 603])
def test_a_loop_over_a_matrix_that_no_gpu_can_hold(start, columns):
    pool = start("--emulate-gpus", 4, "--emulated-gpu-memory", ROOM)
    a, x = operands(603)["a"], np.ones((603, columns), np.float32)
    step = gy.tanh(gy.input("a") @ gy.input("x"))
    result = pool.run({"next": step}, {"a": a, "x": x}, repeat=3, carry={"next": "x"})
    for _ in range(3):
        x = np.tanh(a.astype(np.float64) @ x)
    np.testing.assert_allclose(result["next"], x, atol=1e-4)


def test_pinned_and_colocated_products_are_never_split(start):
    pool = start(*CRAMPED["emulated"][0])
    values = operands(603)
    a, b = gy.input("a"), gy.input("b")
    with gy.device("/gpu:1"):
        pinned = a @ b
    with gy.colocate_with(a):
        colocated = a @ b
    for product in (pinned, colocated):
        with pytest.raises(gy.ResourceExhaustedError):
            pool.run({"out": product}, {"a": values["a"], "b": values["b"]})


def test_unpinned_powers_use_four_gpus(start):
    inputs = power_inputs(768)
    pool = start("--emulate-gpus", 4, "--fixed-costs", prefix=ONE_CORE)
    result = pool.run(example("matrix_powers_unpinned"), inputs)
    assert power_sum_error(inputs, result["sum"]) < 1e-5
    products = [entry for entry in result.placement if entry.op == "MatMul"]
    gpus = {f"/device:GPU:{index}" for index in range(4)}
    assert {entry.device for entry in products} == gpus
    assert all(entry.rule == "split" and set(entry.split_over) == gpus for entry in products)
    assert {copy.node for copy in result.copies} == {"A", "B", "A11", "B11"}
