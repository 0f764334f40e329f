"""Damaged models and dying workers fail one job, and the server goes on."""

import contextlib
import os
import random
import signal

import gpuyard as gy
import numpy as np
import psutil
import pytest
from harness import eventually
from models.samples import DOUBLING, Layers, external_tensor, model_workers, parsed

NET = Layers(width=16)
ENDLESS = {"x": [0], "times": 2**60}


@pytest.fixture(autouse=True)
def still_serving(pool):
    yield
    NET.check(pool.run(gy.model(NET.proto), {"x": NET.x})["y"])


def with_data(folder, location, **more):
    model = parsed("m (float[4] x) => (float[4] y) { y = Add(x, w) }")
    model.graph.initializer.append(external_tensor("w", [4], location, **more))
    folder.mkdir(exist_ok=True)
    (folder / "m.onnx").write_bytes(model.SerializeToString())
    return folder / "m.onnx"


@pytest.mark.parametrize("content", [b"", b"<html>", NET.proto.SerializeToString()[:-900]])
def test_what_is_no_model_is_refused_by_name(tmp_path, content):
    (tmp_path / "m.onnx").write_bytes(content)
    with pytest.raises(gy.InvalidArgumentError, match=r"m\.onnx.*not an ONNX model"):
        gy.model(tmp_path / "m.onnx")


def test_external_data_comes_only_from_the_models_folder(tmp_path):
    (tmp_path / "outside").write_bytes(bytes(16))
    (tmp_path / "model").mkdir()
    (tmp_path / "model/link").symlink_to(tmp_path / "outside")
    for location in ("../outside", tmp_path / "outside", "link", ""):
        with pytest.raises(gy.InvalidArgumentError, match="not inside the model's folder"):
            gy.model(with_data(tmp_path / "model", location))
    with pytest.raises(gy.NotFoundError, match="external data file 'absent'"):
        gy.model(with_data(tmp_path, "absent"))


@pytest.mark.parametrize("place", [{"offset": 4}, {"length": 20}, {"offset": -1}, {"length": 8}])
def test_external_data_must_hold_its_tensor(pool, run, tmp_path, place):
    (tmp_path / "w.data").write_bytes(bytes(16))
    with pytest.raises(gy.InvalidArgumentError, match=r"\bw\b"):
        pool.run(gy.model(with_data(tmp_path, "w.data", **place), run=run), {"x": [0] * 4})


def test_a_file_that_changes_before_its_upload_is_noticed(pool, tmp_path):
    model = gy.model(Layers(seed=8).save(tmp_path / "m.onnx"))
    Layers(seed=9).save(tmp_path / "m.onnx")
    with pytest.raises(gy.InvalidArgumentError, match="was it being written"):
        pool.load(model)


def test_an_op_that_nobody_has_is_named(pool):
    model = parsed("m (float[1] x) => (float[1] y) { y = Levitate(x) }")
    with pytest.raises(gy.InvalidArgumentError, match=r"could not load it.*Levitate"):
        pool.run(gy.model(model), {"x": [1]})


def test_randomly_damaged_models_give_an_answer_or_an_error(pool, run):
    chance, whole = random.Random(7), Layers(width=2).proto.SerializeToString()
    reached = 0
    for _ in range(60 if run == "whole" else 300):
        data = bytearray(whole)
        data[chance.randrange(len(data))] = chance.randrange(256)
        with contextlib.suppress(gy.InvalidArgumentError, gy.FailedPreconditionError):
            model = gy.model(bytes(data), run=run)
            try:
                reached += 1
                pool.run(model, {"x": np.ones((1, 2), "float32")})
            finally:
                pool.unload(model)
    assert reached > 10


def test_a_job_whose_workers_keep_crashing_fails_alone(pool):
    model, other = gy.model(DOUBLING), gy.model(NET.proto)
    pool.unload(model)
    pool.run(other, {"x": NET.x}, device="/gpu:0")
    spared = set(model_workers(pool.server))
    pool.run(model, {"x": [1], "times": 1}, device="/gpu:0")
    doomed = pool.run_future(model, ENDLESS, device="/gpu:0")
    for _ in range(3):
        eventually(lambda: set(model_workers(pool.server)) - spared)
        (pid,) = set(model_workers(pool.server)) - spared
        spared.add(pid)
        eventually(lambda pid=pid: psutil.Process(pid).cpu_times().user > 1)
        os.kill(pid, signal.SIGKILL)
    behind = pool.run_future(model, {"x": [1], "times": 2}, device="/gpu:0")
    with pytest.raises(gy.AbortedError, match=r"GPU:0.*too many workers") as caught:
        doomed.result()
    assert caught.value.reason == "WORKER_FAILED"
    assert behind.result()["y"].tolist() == [4]
    started = len(model_workers(pool.server))
    NET.check(pool.run(other, {"x": NET.x}, device="/gpu:0")["y"])
    assert len(model_workers(pool.server)) == started


def test_an_endless_model_ends_with_its_job(pool):
    model = gy.model(DOUBLING)
    with pytest.raises(gy.DeadlineExceededError):
        pool.run(model, ENDLESS, device="/gpu:1", timeout=1)
    assert pool.run(model, {"x": [1], "times": 2}, device="/gpu:1")["y"].tolist() == [4]
