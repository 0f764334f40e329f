"""Versions of a named model, and the places where it can go."""

import json
import os
import subprocess
import sys

import gpuyard as gy
import numpy as np
import pytest
from gpuyard._api import messages
from gpuyard._control import Control
from harness import ROOT, eventually, python_blocks, run_cli
from models.samples import SUM_AND_DIFFERENCE, Classifier, Layers, parsed
from named.support import UNLOADABLE, X, factor_of, info_of, refusal, scaling


@pytest.mark.parametrize("run", ["whole", "split"])
def test_a_named_model_goes_wherever_a_model_does(pool, name, tmp_path, run):
    net = Layers()
    file = net.save(tmp_path / "m.onnx", location="weights", size_threshold=0)
    source = gy.model(file, run=run)
    pool.publish(source, name)
    for it in tmp_path.iterdir():
        it.unlink()
    model = pool.model(name)
    assert (model.inputs, model.outputs) == (
        gy.model(net.proto).inputs,
        gy.model(net.proto).outputs,
    )
    result = pool.run(model, {"x": net.x}, device="/gpu:1")
    net.check(result["y"])
    call = next(it for it in result.placement if it.node == "model")
    assert (call.device, call.model_run) == ("/device:GPU:1", run)
    net.check(pool.prepare(model)({"x": net.x})["y"])
    net.check(pool.submit(model, {"x": net.x}).result()["y"])
    net.check(pool.predict(model, np.tile(net.x, (5, 1)), batch_size=4), np.tile(net.x, (5, 1)))
    assert "pool.model(" in refusal(pool.predict, name, net.x).message
    twice = model(model(gy.input("x", "float32") * 2))
    net.check(pool.run(twice, {"x": net.x / 2}), net.expected(net.x))
    assert pool.plan(model, {"x": net.x}).outputs["y"].shape == net.x.shape
    assert source.id not in [it.id for it in pool.models()], "the upload was only for publishing"


def test_versions_take_over_and_can_be_named_rolled_back_and_removed(pool, name):
    assert pool.publish(scaling(1), name).version == 1
    following, prepared = pool.model(name), pool.prepare(pool.model(name))
    assert pool.publish(scaling(2), name).version == 2
    assert pool.publish(scaling(7), name, version=7).version == 7
    assert info_of(pool, name).versions[-1].replicas, "it was loaded before it took over"
    assert factor_of(pool, following) == prepared({"x": X})["y"][0, 1] == 7
    assert [factor_of(pool, f"{name}:{version}") for version in (1, 2, 7)] == [1, 2, 7]
    assert refusal(pool.publish, scaling(3), name, version=3).reason == "VERSION_TAKEN"
    assert "it has 1, 2, 7" in refusal(pool.model, name, 3).message

    assert pool.rollback(name).version == factor_of(pool, following) == 2
    assert pool.rollback(name).version == 1
    assert refusal(pool.rollback, name).reason == "NO_EARLIER_VERSION"
    assert refusal(pool.remove_model, name, 1).reason == "VERSION_IN_USE"
    assert pool.rollback(name, 7).version == factor_of(pool, following) == 7
    pool.remove_model(name, 1)
    assert [it.version for it in info_of(pool, name).versions] == [2, 7]
    eventually(lambda: not info_of(pool, name).versions[0].replicas)
    pool.remove_model(name)
    assert refusal(factor_of, pool, following).reason == "MODEL_NAME_NOT_FOUND"
    assert info_of(pool, name) is None


def test_a_version_that_cannot_be_loaded_does_not_take_over(site, pool, name):
    pool.publish(scaling(1), name)
    files = set((site.server.folder / "models").iterdir())
    assert refusal(pool.publish, UNLOADABLE, name).reason == "INVALID_MODEL"
    assert refusal(pool.publish, scaling(2), name, device="/gpu:9").reason == "DEVICE_NOT_FOUND"
    # The graph refuses made-up sizes before it reaches its model.
    rows = gy.input("x", "float32", [None]).reshape([25, 4])
    assert refusal(pool.publish, gy.model(UNLOADABLE)(rows), name).reason == "INVALID_MODEL"
    # Only the server knows that the model's output has four columns.
    misfit = gy.model(scaling(1))(gy.input("x", "float32", [None, 4])) @ np.ones((5, 5), "f4")
    assert refusal(pool.publish, misfit, name).reason == "SHAPE_MISMATCH"
    assert (factor_of(pool, name), len(info_of(pool, name).versions)) == (1, 1)
    eventually(lambda: set((site.server.folder / "models").iterdir()) <= files)


def test_a_model_that_refuses_made_up_inputs_can_be_published(pool, name):
    pairs = parsed(
        "m (float[N] x) => (float[M, 2] y) { y = Reshape(x, shape) }", shape=np.array([-1, 2])
    )
    pool.publish(pairs, name)
    assert pool.run(pool.model(name), {"x": [1, 2]})["y"].tolist() == [[1, 2]]


@pytest.mark.parametrize("run", ["whole", "split"])
def test_a_model_is_loaded_even_if_it_refuses_zeros_or_small_images(pool, name, run):
    convolving = parsed(
        "m (float[N, 1, H, W] x) => (float[N, 1, A, B] y) { y = Conv(x, w) }",
        w=np.ones((1, 1, 16, 16), "float32"),
    )
    assert pool.publish(gy.model(convolving, run=run), name).versions[-1].replicas
    dividing = parsed("m (int32[N] a, int32[N] b) => (int32[N] y) { y = Div(a, b) }")
    pool.publish(gy.model(dividing, run=run), name)
    assert pool.run(pool.model(name), {"a": [7], "b": [2]})["y"].tolist() == [3]


def test_a_publication_that_runs_out_of_time_says_why_and_changes_nothing(start):
    pool = start("--emulate-gpus", 1)
    pool.publish(scaling(1), "m")
    with pool.lease():
        error = refusal(pool.publish, scaling(2), "m", device="/gpu:0", timeout=3)
    assert error.code == "DEADLINE_EXCEEDED"
    assert "waiting for" in error.message
    assert (factor_of(pool, "m"), len(info_of(pool, "m").versions)) == (1, 1)


def test_a_call_is_refused_once_its_tensors_would_mean_something_else(pool, name):
    swapped = parsed("""
        both (float[N] b, float[N] a) => (float[N] sum, float[N] difference) {
            sum = Add(a, b)
            difference = Sub(a, b)
        }""")
    inputs = {"a": [5], "b": [3]}
    pool.publish(SUM_AND_DIFFERENCE, name)
    earlier = pool.model(name)
    pool.publish(swapped, name)
    assert refusal(pool.run, earlier, inputs).reason == "MODEL_CHANGED"
    assert pool.run(pool.model(name), inputs)["difference"].tolist() == [2]


def test_the_device_hint_is_stored_and_yields_to_the_callers(pool, name):
    def device_of(**options):
        result = pool.run(pool.model(name), {"x": X}, **options)
        return next(it.device for it in result.placement if it.node == "model")

    pool.publish(scaling(1), name, device="/gpu:1")
    pool.publish(scaling(2), name)
    assert device_of() == "/device:GPU:1"
    pool.predict(pool.model(name), np.tile(X, (20, 1)), batch_size=2)
    assert info_of(pool, name).versions[-1].replicas == ("/device:GPU:1",)
    assert device_of(device="cpu") == "/device:CPU:0"


def test_a_prepared_graph_takes_its_models_and_constants_with_it(site, pool, name):
    net, random = Layers(), np.random.default_rng(1)
    table = random.standard_normal((2000, 64), "float32")
    head = random.standard_normal((64, 1500), "float32")
    pool.publish(scaling(3), f"{name}-inner")
    ids, extra = gy.input("ids", "int64", [None]), gy.input("extra", "float32", [None, 4])
    with gy.device("/gpu:0"):
        scores = gy.model(net.proto)(gy.gather(gy.constant(table), ids)) @ head
    outputs = {"best": gy.arg_max(scores, 1), "a:1": pool.model(f"{name}-inner")(extra) + 1}
    pool.publish(pool.prepare(outputs), name, shared=True)
    pool.remove_model(f"{name}-inner")

    model = site.bo.model(name)
    assert model.inputs == (("ids", "int64", (None,)), ("extra", "float32", (None, 4)))
    assert model.outputs == (("best", "int64", (None,)), ("a:1", "float32", (None, 4)))
    rows = np.array([7, 1999])
    for _ in range(2):
        result = site.bo.run(model, {"ids": rows, "extra": X})
        assert np.array_equal(result["best"], (net.expected(table[rows]) @ head).argmax(1))
        assert np.array_equal(result["a:1"], X * 3 + 1)
    assert all(copy.size_bytes < head.nbytes for copy in result.copies), "the constants stay"


def test_string_outputs_and_models_that_mix_rows(pool, name):
    classifier = Classifier()
    pool.publish(classifier.proto, name)
    named = pool.predict(pool.model(name), classifier.x, batch_size=2)
    assert named[0].tolist() == pool.predict(gy.model(classifier.proto), classifier.x)[0].tolist()
    x = gy.input("x", "float32", [None, 4])
    pool.publish(x - x.mean(0), name)
    many = np.random.default_rng(0).standard_normal((50, 4), "float32")
    centred = pool.predict(pool.model(name), many, batch_size=8)
    np.testing.assert_allclose(centred, many - many.mean(0), atol=1e-5)


def test_a_repeated_request_makes_no_second_version(pool, name):
    def publish(factor):
        id = pool.load(gy.model(scaling(factor))).id
        request = messages.PublishModelRequest(name=name, request_id=name, model_id=id)
        try:
            return pool._first.call(
                "PublishModel", request.SerializeToString(), Control(60)
            ).version
        finally:
            pool.unload(id)

    assert publish(1) == publish(1) == 1
    assert refusal(publish, 2).reason == "REQUEST_ID_REUSED"


@pytest.mark.parametrize("bad", ["", "a/b", "a:1", "..", "-a", "a b", "é", "a" * 129, "a\n", 3])
def test_bad_names_are_refused(pool, bad):
    assert refusal(pool.publish, scaling(1), bad).reason == "INVALID_REQUEST"


def test_a_private_server_keeps_its_models_while_it_lasts():
    with gy.local() as pool:
        pool.publish(scaling(2), "double")
        assert factor_of(pool, "double") == 2


def test_the_cli(site, name, tmp_path):
    def cli(*words, user="ann", **options):
        return run_cli(*words, "--address", site.folder / f"{user}.json", cwd=tmp_path, **options)

    def answer(model, **options):
        result = cli("run", model, "--input", "x=x.npy", "--json", **options)
        return json.loads(result)["outputs"][0]["value"][0][1]

    np.save(tmp_path / "x.npy", X)
    for factor in (1, 2):
        (tmp_path / "m.onnx").write_bytes(scaling(factor).SerializeToString())
        printed = cli("models", "publish", "m.onnx", "--name", name, "--device", "/gpu:1")
        assert f"version {factor} of {name}" in printed
    assert (answer(name), answer(f"{name}:1")) == (2, 1)
    assert "is not a file" in cli("run", name, user="bo", status=1)
    assert "Every user" in cli("models", "set", name, "--shared", "--keep-loaded")
    assert "Version 1" in cli("models", "rollback", name)
    assert answer(name, user="bo") == 1
    assert name in cli("models", user="viewer")
    listed = json.loads(cli("models", "--json"))["named_models"]
    assert next(it for it in listed if it["name"] == name)["current_version"] == 1
    shown = cli("models", "show", name, user="bo")
    assert "x: float32[?, 4]" in shown
    assert "1 (current)" in shown
    assert "GPU:1" in cli("plan", name, "--input", "x=x.npy")
    assert "belongs to ann" in cli("models", "remove", name, user="bo", status=1)
    cli("models", "remove", name)
    cli("models", "publish", ROOT / "examples/two_towers.json", "--name", name)
    assert "44" in cli("run", name)


def test_the_manual(site):
    script = python_blocks("docs/serving.md", "")
    env = {**os.environ, "GPUYARD_ADDRESS": site.plain}
    subprocess.run([sys.executable, "-c", script], cwd=ROOT, env=env, check=True)
    site.admin.remove_model("classifier")
