"""Running, planning and preparing, and what comes back."""

import inspect
import json
import sys

import gpuyard as gy
import numpy as np
import pytest
from client.python.support import Forwarder, random_array
from harness import ROOT, eventually


def devices_by_node(report):
    return {entry.node: entry.device for entry in report.placement}


def test_devices_are_listed_and_print_as_tables(pool):
    gpus = pool.devices("GPU")
    assert [(d.name, d.emulated) for d in gpus] == [(f"/device:GPU:{i}", True) for i in (0, 1)]
    assert [device.type for device in pool.devices()] == ["GPU", "GPU", "CPU"]
    heading, first = str(gpus).splitlines()[:2]
    assert heading.index("MODEL") == first.index(gpus[0].model)
    assert "emulated" in first.lower()
    assert gpus._repr_html_().count("<tr>") == 3


def test_a_result_accounts_for_the_job(pool):
    with gy.device(pool.devices("GPU")[1]):
        product = gy.mat_mul(gy.input("x"), random_array(3, 3), name="<product>")
    with gy.device("/gpu:0"):
        with gy.colocate_with(product):
            beside = product + product
        last, line = beside * beside, inspect.currentframe().f_lineno
    result = pool.run({"last": last}, {"x": random_array(3, 3)})

    placed = devices_by_node(result)
    assert placed["<product>"] == placed["Add_1"] == "/device:GPU:1"
    assert placed["last"] == "/device:GPU:0"
    assert result.placement[-1].location == (__file__, line)
    assert all(entry.reason and entry.rule for entry in result.placement)
    assert any(copy.node == "Add_1" and copy.size_bytes == 36 for copy in result.copies)
    assert any(use.peak_bytes > 0 for use in result.memory)
    assert result.job_id
    assert result.run_seconds > 0
    assert result.warnings == []
    assert "/device:GPU:1 (emulated)" in str(result.placement)
    assert "&lt;product&gt;" in result.placement._repr_html_()
    assert repr(result) == "<Result last: float32[3, 3]>"


def test_outputs_may_have_any_key_and_repeat_a_node(pool):
    x = gy.input("x")
    twice = x + x
    result = pool.run({"x": twice, "a:1": twice, "": x, "Add_1": x * 3, "\n": x + 4}, {"x": 1})
    assert {k: v.item() for k, v in result.items()} == {
        "x": 2,
        "a:1": 2,
        "": 1,
        "Add_1": 3,
        "\n": 5,
    }
    assert not np.shares_memory(result["x"], result["a:1"])


def test_the_same_node_in_other_company(pool):
    first = gy.constant(1)
    last = first + 1
    assert list(pool.run({"a": last})) == ["a"]
    assert list(pool.run({"b": last})) == ["b"]
    assert [v.item() for v in pool.run({"b": last, "a": first}).values()] == [2, 1]


def test_a_colocated_node_that_no_output_needs_is_not_fed(pool):
    with gy.device("/gpu:1"):
        anchor = gy.input("unused") + random_array(300, 300)
    with gy.colocate_with(anchor):
        y = gy.constant(1) + 1
    assert devices_by_node(pool.run({"y": y}))["y"] == "/device:GPU:1"


def test_two_nodes_of_one_name_are_refused_with_both_lines(pool):
    first = gy.input("x")
    second, line = gy.input("x"), inspect.currentframe().f_lineno
    with pytest.raises(gy.InvalidArgumentError, match=f"(?s)line {line - 1}.*line {line}"):
        pool.run({"y": first + second}, {"x": 1})


@pytest.mark.parametrize("way", ["run", "plan", "prepare"])
def test_a_servers_error_points_at_the_line_that_made_the_node(pool, way):
    x = gy.input("x")
    product, line = x @ x, inspect.currentframe().f_lineno
    outputs, inputs = {"y": product + 1}, {"x": random_array(2, 3)}
    with pytest.raises(gy.InvalidArgumentError) as caught:
        pool.prepare(outputs)(inputs) if way == "prepare" else getattr(pool, way)(outputs, inputs)
    error = caught.value
    assert (error.code, error.reason) == ("INVALID_ARGUMENT", "SHAPE_MISMATCH")
    assert (error.fields["node"], error.location) == ("MatMul_1", (__file__, line))
    assert "x @ x" in str(error)


@pytest.mark.parametrize(
    ("inputs", "reason", "node"),
    [
        ({}, "MISSING_INPUT", "x"),
        ({"x": np.ones(2)}, "DTYPE_MISMATCH", "x"),
        ({"x": np.ones(2, complex)}, "DTYPE_MISMATCH", "x"),
        ({"x": None}, "INVALID_TENSOR", "x"),
        ({"x": 1, "typo": 1}, "INVALID_TENSOR", "typo"),
        ({0: 1}, "INVALID_REQUEST", None),
        (np.ones(2), "INVALID_REQUEST", None),
    ],
)
def test_bad_inputs(pool, inputs, reason, node):
    with pytest.raises(gy.InvalidArgumentError) as caught:
        pool.run({"y": gy.input("x") + 1}, inputs)
    assert (caught.value.reason, caught.value.fields.get("node")) == (reason, node)


@pytest.mark.parametrize("outputs", [{}, 1.0, {"y": 1.0}, {"nodes": []}], ids=repr)
def test_bad_outputs(pool, outputs):
    with pytest.raises(gy.InvalidArgumentError, match="load_graph"):
        pool.run(outputs)


def test_a_job_that_cannot_fit_says_how_much_it_needs(pool):
    inputs = {"a": np.ones((10**6, 1), np.float32), "b": np.ones((1, 10**6), np.float32)}
    with pytest.raises(gy.ResourceExhaustedError) as caught:
        pool.run({"y": gy.input("a") + gy.input("b")}, inputs)
    assert caught.value.fields["node"] == "y"
    assert int(caught.value.fields["needed_bytes"]) >= 4 * 10**12


def test_pins_are_strict_unless_soft_and_warnings_point_at_the_caller(pool):
    outputs = {"y": gy.constant(1) + 1}
    with pytest.raises(gy.FailedPreconditionError) as caught:
        pool.run(outputs, device="/gpu:7")
    assert caught.value.reason == "DEVICE_NOT_FOUND"
    with pytest.warns(gy.PlacementWarning) as shown:
        result = pool.run(outputs, device="/gpu:7", soft_placement=True)
    assert result["y"] == 2
    assert [str(warning.message) for warning in shown] == result.warnings
    with pytest.warns(gy.PlacementWarning) as shown_later:
        pool.run_future(outputs, device="/gpu:7", soft_placement=True).result()
    assert shown[0].filename == shown_later[0].filename == __file__


def test_a_plan_needs_only_types(pool):
    y = gy.input("a") @ random_array(300, 300) @ gy.input("b")
    inputs = {"a": gy.TensorType(np.float32, (50_000, 300)), "b": pool.put(random_array(300, 2))}
    plan = pool.plan({"y": y}, inputs, device="/gpu:1")
    assert plan.outputs == {"y": (np.float32, (50_000, 2))}
    assert devices_by_node(plan)["y"] == "/device:GPU:1"
    assert plan.predicted_seconds > 0
    assert "Predicted to take" in str(plan)
    assert "<table>" in plan._repr_html_()


def test_small_inputs_decide_shapes_in_plans_and_beside_any_amount_of_data(either_pool):
    # Four of these fill a request, and the rest are streamed.
    bulk = {f"x{i}": np.ones((64 << 10) - 1, np.float32) for i in range(8)}
    outputs = {"y": gy.reshape(gy.add_n(map(gy.input, bulk)), gy.input("shape", "int64"))}
    inputs = {**bulk, "shape": [5, 3, -1]}
    assert either_pool.plan(outputs, inputs).outputs["y"].shape == (5, 3, 4369)
    assert either_pool.run(outputs, inputs)["y"].shape == (5, 3, 4369)


def report_of(pool, way, outputs, inputs, **options):
    if way == "prepare":
        return pool.prepare(outputs, **options)(inputs)
    report = getattr(pool, way)(outputs, inputs, **options)
    return report.result() if way == "run_future" else report


@pytest.mark.parametrize("way", ["run", "run_future", "plan", "prepare"])
def test_the_placement_shows_fusion_unless_it_is_turned_off(pool, way):
    outputs = {"y": gy.reduce_sum(gy.tanh(gy.input("x"), name="inner"))}
    fused = report_of(pool, way, outputs, {"x": [1, 2]}).placement
    assert [(entry.node, entry.part_of) for entry in fused[1:]] == [("inner", "y"), ("y", "")]
    assert "PART OF" in str(fused)
    unfused = report_of(pool, way, outputs, {"x": [1, 2]}, unfused=True).placement
    assert not any(entry.part_of for entry in unfused)


@pytest.mark.parametrize("way", ["run", "run_future", "plan", "prepare"])
def test_fast_precision_is_asked_for_and_owned_up_to(pool, way):
    power = x = gy.input("x")
    for _ in range(10):
        power = x @ power
    job = pool, way, {"y": power}, {"x": random_array(8, 8)}
    assert report_of(*job).shortcuts == []
    assert report_of(*job, precision="fast").shortcuts
    with pytest.raises(gy.InvalidArgumentError, match='"strict" or "fast"'):
        report_of(*job, precision="quick")


def test_a_graph_is_encoded_once_however_often_it_runs(pool):
    def calls_on_a_second_run(length):
        y = x = gy.input("x")
        for _ in range(length):
            y = y + x
        pool.run({"y": y}, {"x": 1})
        events = []
        sys.setprofile(lambda *event: events.append(None))
        try:
            pool.run({"y": y}, {"x": 1})
        finally:
            sys.setprofile(None)
        return len(events)

    assert calls_on_a_second_run(2000) < calls_on_a_second_run(2) + 500


def test_graph_files(pool, tmp_path):
    text = (ROOT / "examples/two_towers.json").read_text()
    windows = tmp_path / "windows.json"
    windows.write_bytes(text.replace("\n", "\r\n").encode("utf-8-sig"))
    for source in (windows, str(windows), json.loads(text)):
        graph = gy.load_graph(source)
        assert pool.run(graph)["sum"].tolist() == [[44, 56], [98, 128]]
    assert pool.prepare(graph)()["sum"].tolist() == [[44, 56], [98, 128]]
    assert pool.plan(graph).outputs["sum"].shape == (2, 2)


def test_a_graph_file_is_left_for_the_server_to_check(pool):
    graph = gy.load_graph({"nodes": [{"name": "y", "op": "MatMull"}], "outputs": ("y",)})
    with pytest.raises(gy.InvalidArgumentError) as caught:
        pool.run(graph)
    assert (caught.value.reason, caught.value.fields["suggestion"]) == ("UNKNOWN_OP", "MatMul")


def test_a_prepared_graph_takes_new_shapes(pool):
    x = gy.input("x", "float32", [None, None])
    step = pool.prepare({"y": x @ x}, device="/gpu:1")
    for size in (1, 5, 300, 5):
        a = random_array(size, size, seed=size)
        result = step({"x": a})
        np.testing.assert_allclose(result["y"], a @ a, rtol=1e-4)
        assert devices_by_node(result)["y"] == "/device:GPU:1"


def test_large_constants_travel_as_tensors(either_pool):
    weights = np.asfortranarray(random_array(700, 800))
    assert np.array_equal(either_pool.run({"y": gy.constant(weights) * 2})["y"], weights * 2)


def test_many_small_constants_may_exceed_one_message(pool):
    block = np.ones(63 << 10, np.float32)
    total = gy.add_n(gy.constant(block) for _ in range(1100))
    assert (pool.run({"y": total}, device="/cpu:0")["y"] == 1100).all()


def test_a_prepared_graph_sends_its_large_constants_once(own_server):
    weights, x = random_array(500, 500), random_array(1, 500)
    with (
        Forwarder(own_server.address) as link,
        gy.connect(link.address, shared_memory=False) as pool,
    ):
        constant = gy.constant(weights)
        with gy.device("/gpu:1"):
            step = pool.prepare({"y": gy.input("x") @ constant})
        for _ in range(3):
            np.testing.assert_allclose(step({"x": x})["y"], x @ weights, rtol=1e-4)
        assert weights.nbytes < link.sent < 1.5 * weights.nbytes
        assert [tensor.device for tensor in pool.tensors()] == ["/device:GPU:1"]

        pool.tensors()[0].free()
        np.testing.assert_allclose(step({"x": x})["y"], x @ weights, rtol=1e-4)
        del step
        eventually(lambda: not pool.tensors())
