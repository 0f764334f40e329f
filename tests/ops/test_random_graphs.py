"""Random graphs with random hints give NumPy's results, fused or not, and keep their pins."""

import gpuyard as gy
import numpy as np
import pytest
from harness import Server
from ops.random_graphs import RandomGraph

DEVICES = {
    "/gpu:0": "/device:GPU:0",
    "/gpu:1": "/device:GPU:1",
    "/cpu:0": "/device:CPU:0",
    "/cpu:1": "/device:CPU:1",
    "gpu": "/device:GPU:",
    "cpu": "/device:CPU:",
}
BATCH = 25


@pytest.fixture(scope="module")
def pool():
    with (
        Server("--emulate-gpus", 2, "--cpu-devices", 2) as server,
        gy.connect(server.address) as pool,
    ):
        yield pool


def reachable(graph, colocated=False, empty=True):
    """The outputs' ancestors by name, perhaps through colocation, or not through empty tensors."""
    found, pending = {}, list(graph.outputs.values())
    while pending:
        x = pending.pop()
        if x is not None and x.recipe.name not in found and (empty or x.value.size):
            found[x.recipe.name] = x.recipe
            pending += x.recipe.sources + [x.recipe.beside] * colocated
    return found


def check_values(graph, result):
    for label, x in graph.outputs.items():
        actual = result[label]
        assert (actual.dtype, actual.shape) == (x.value.dtype, x.shape), label
        assert x.node.dtype == actual.dtype, label
        assert all(n in (None, size) for n, size in zip(x.node.shape, x.shape, strict=True)), label
        if x.error:
            np.testing.assert_allclose(
                actual.astype(float), x.value.astype(float), 0, x.error, err_msg=label
            )
        else:
            np.testing.assert_array_equal(actual, x.value, label)


def check_placement(graph, result):
    sent, needed = reachable(graph, colocated=True), reachable(graph)
    read = reachable(graph, empty=False)
    log = {entry.node: entry for entry in result.placement}
    assert sorted(entry.node for entry in result.placement) == sorted(sent)
    for name, recipe in sent.items():
        entry = log[name]
        assert entry.reason, entry
        assert (entry.rule == "unused") == (name not in needed), entry
        if entry.rule == "folded":
            # A constant index becomes part of its Gather.
            assert name not in read or entry.op == "Constant", entry
        elif name in needed:
            assert entry.device.startswith(DEVICES.get(recipe.hint, "/device:")), entry
            if recipe.beside is not None:
                assert log[recipe.beside.recipe.name].device in (entry.device, ""), entry
            if entry.part_of:
                assert log[entry.part_of].device == entry.device, entry


def check(pool, seed, steps, hints):
    """Gives how many nodes were fused."""
    graph = RandomGraph(seed, steps, hints)
    outputs = {label: x.node for label, x in graph.outputs.items()}
    inputs = {name: graph.inputs[name] for name in reachable(graph) if name in graph.inputs}
    for unfused in (True, False):
        try:
            result = pool.run(outputs, inputs, unfused=unfused)
            check_values(graph, result)
            check_placement(graph, result)
        except (AssertionError, gy.Error) as failure:
            failure.add_note(f"seed {seed}, {steps} steps, unfused={unfused}")
            raise
    return sum(bool(entry.part_of) for entry in result.placement)


@pytest.mark.parametrize("first", range(0, 1000, BATCH))
def test_on_emulated_gpus_and_cpu_devices(pool, first):
    seeds = range(first, first + BATCH)
    assert sum(check(pool, seed, 5 + seed % 40, list(DEVICES)) for seed in seeds) > 0


@pytest.mark.release_only
@pytest.mark.parametrize("seed", range(4))
def test_on_stand_in_gpus(gpu, seed):
    check(gpu.pool, seed, 12, ["/gpu:0", "/gpu:1", "gpu", "cpu"])
