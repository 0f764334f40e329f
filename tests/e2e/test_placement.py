import json

import gpuyard as gy
import numpy as np
import pytest
from harness import SHARED, Server


@pytest.fixture(scope="module")
def pool():
    with (
        Server("--emulate-gpus", 2, "--cpu-devices", 2) as server,
        gy.connect(server.address) as connected,
    ):
        yield connected


def product(name="y", device="", **more):
    return {"name": name, "op": "MatMul", "inputs": ["x", "x"], "device": device, **more}


def place(pool, *nodes, size=2, outputs=("y",), **options):
    x = {"name": "x", "op": "Input", "attributes": {"dtype": "float32", "shape": [size, size]}}
    graph = gy.load_graph({"nodes": [x, *nodes], "outputs": list(outputs)})
    return {entry.node: entry for entry in pool.plan(graph, **options).placement}


def where(pool, hint, **options):
    try:
        return place(pool, product(device=hint), **options)["y"].device.removeprefix("/device:")
    except gy.Error as error:
        return error.reason


@pytest.mark.parametrize(
    ("hints", "expected"),
    [
        ("/gpu:1 /device:GPU:1 GPU:1 gpu:1 cuda:1 /device:gpu:1 /Gpu:01 //gpu:+1/", "GPU:1"),
        ("/job:localhost/replica:0/task:0/device:GPU:1 /job:*/task:*/gpu:1", "GPU:1"),
        ("GPU-e0000000-0000-0000-0000-000000000001", "GPU:1"),
        ("gpu /gpu:* cuda /device:GPU", "GPU:0"),
        ("cpu /cpu:0 /device:CPU:* / /job:localhost /device:*", "CPU:0"),
        ("/cpu:1 /device:*:1 /device:CPU:1/job:localhost", "CPU:1"),
        ("/gpu:2 /device:TPU:0 /job:worker /task:1/gpu:0 GPU-ffff", "DEVICE_NOT_FOUND"),
        ("GPU-e0 /gpu:-1 /gpu:0,1 /gpu0 0 /gpu:0/cpu:1 /cpu:4294967297", "INVALID_DEVICE"),
    ],
)
def test_hints(pool, hints, expected):
    assert {hint: where(pool, hint) for hint in hints.split()} == dict.fromkeys(
        hints.split(), expected
    )


def test_every_local_name_that_tensorflow_takes(pool):
    file = SHARED / "tensorflow/device_names.json"
    if not file.exists():
        pytest.skip(f"{file} is absent")
    accidents = {"/cpu:4294967297", "/cpu:0/cpu:1", "/cpu:0/gpu:1", "/gpu:0/cpu:1"}
    checked = 0
    for case in json.loads(file.read_text())["cases"]:
        name, found = case["name"], where(pool, case["name"])
        ran_on = {case["session_strict"], case["python_graph_strict"]} & {"CPU:0", "CPU:1"}
        # TensorFlow had no GPU when the file was made, so a GPU's name is asked as a CPU's.
        as_cpu = where(pool, name.replace("gpu", "cpu").replace("Gpu", "Cpu").replace("GPU", "CPU"))
        if name in accidents:
            assert found == "INVALID_DEVICE", name
        elif ran_on:
            assert found in ran_on, name
        elif "gpu" in name.lower() and as_cpu.startswith("CPU"):
            assert found == as_cpu.replace("CPU", "GPU"), name
        elif "cuda" not in name:
            assert found in ("INVALID_DEVICE", "DEVICE_NOT_FOUND"), name
        checked += found[:3] in ("CPU", "GPU")
    assert checked > 60


def test_soft_placement_moves_a_node_and_says_so(pool):
    with gy.device("/gpu:5"):
        lost = gy.constant(1.0) + 1
    with pytest.warns(gy.PlacementWarning, match='"/gpu:5" does not exist'):
        entry = pool.run({"y": lost}, soft_placement=True).placement[-1]
    assert (entry.device, entry.rule) == ("/device:GPU:0", "soft_placement")
    assert where(pool, "/job:worker", soft_placement=True) == "DEVICE_NOT_FOUND"


def test_the_default_device_yields_to_hints(pool):
    placed = place(pool, product(), product("z", "/cpu:1"), outputs="yz", device="/gpu:1")
    assert [placed[name].device[8:] for name in "xyz"] == ["GPU:1", "GPU:1", "CPU:1"]


def test_colocation_follows_a_pin_even_on_an_unused_node(pool):
    placed = place(pool, product(colocate_with=["z"]), product("z", "/gpu:1"))
    assert placed["y"].device == "/device:GPU:1"
    assert (placed["z"].device, placed["z"].rule) == ("", "unused")


def test_colocation_holds_against_balance(pool):
    other = {"name": "z", "op": "Gemm", "inputs": ["x", "x"], "attributes": {"transB": 1}}
    apart = place(pool, product(), other, size=1024, outputs="yz")
    assert apart["y"].device != apart["z"].device
    assert "finishes first here" in apart["z"].reason
    together = place(pool, product(), {**other, "colocate_with": ["y"]}, size=1024, outputs="yz")
    assert (together["z"].device, together["z"].rule) == (together["y"].device, "colocated")


def test_colocated_nodes_cannot_have_different_pins(pool):
    with pytest.raises(gy.InvalidArgumentError, match='colocated with a node pinned to "/gpu:0"'):
        place(pool, product(device="/gpu:0"), product("z", "/gpu:1", colocate_with=["y"]))


def test_a_resident_draws_unpinned_work_to_its_device(pool):
    resident = pool.put(np.eye(512, dtype=np.float32), device="/gpu:1")
    # Not a product, which is worth splitting where the emulated GPUs have a core each.
    result = pool.run({"y": gy.softmax(gy.input("x"))}, {"x": resident})
    assert {entry.device for entry in result.placement} == {"/device:GPU:1"}, result.log()
    assert [copy.node for copy in result.copies] == ["y"]
