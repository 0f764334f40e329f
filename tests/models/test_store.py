"""Uploads, replicas and memory."""

from concurrent.futures import ThreadPoolExecutor

import gpuyard as gy
import numpy as np
import onnx
import psutil
import pytest
from harness import eventually
from models.samples import Layers, call_of, external_tensor, model_workers, parsed

MIB = 1 << 20


def live_bytes(pool):
    return sum(device.memory_live_bytes for device in pool.devices())


def test_a_model_is_uploaded_once_by_content_and_unloaded_whole(start, run, tmp_path):
    pool, net = start("--emulate-gpus", 1), Layers()
    for name in ("a.onnx", "b.onnx"):
        model = gy.model(net.save(tmp_path / name), run=run)
        assert not model_workers(pool.server) or name == "b.onnx"
        net.check(pool.run(model, {"x": net.x}, device="/gpu:0")["y"])
    (info,) = pool.models()
    assert (info.id, info.name, info.replicas) == (model.id, "a.onnx", ("/device:GPU:0",))
    assert info.size_bytes == (tmp_path / "a.onnx").stat().st_size
    assert info.inputs == model.inputs == (("x", "float32", (None, 64)),)
    assert len(model_workers(pool.server)) == (run == "whole")
    assert not pool.tensors()

    pool.unload(model)
    assert not pool.models()
    eventually(lambda: live_bytes(pool) == 0)
    eventually(lambda: not any(map(psutil.pid_exists, model_workers(pool.server))))
    net.check(pool.run(model, {"x": net.x})["y"])


@pytest.mark.parametrize("one_file", [True, False])
def test_external_data_goes_with_it(pool, run, tmp_path, one_file):
    net = Layers(count=3, width=256, seed=3)
    path = net.save(tmp_path / "net.onnx", all_tensors_to_one_file=one_file, location="net.data")
    assert path.stat().st_size < 1000
    net.check(pool.run(gy.model(path, run=run), {"x": net.x})["y"])


@pytest.mark.large
@pytest.mark.filterwarnings("ignore:heavy work")
def test_a_model_past_two_gigabytes(start, run, tmp_path):
    rows = 2200 * MIB // 4096
    with (tmp_path / "table.data").open("wb") as file:
        file.seek((rows - 1) * 4096)
        file.write(np.arange(1024, dtype="float32").tobytes())
    model = parsed("m (int64[N] row) => (float[N, 1024] y) { y = Gather(table, row) }")
    model.graph.initializer.append(external_tensor("table", [rows, 1024], "table.data"))
    onnx.save(model, tmp_path / "table.onnx")
    result = start().run(gy.model(tmp_path / "table.onnx", run=run), {"row": [rows - 1, 0]})
    assert result["y"].tolist() == [list(range(1024)), [0] * 1024]


def test_a_model_larger_than_one_gpu_runs_across_two(start):
    pool = start("--emulate-gpus", 2, "--emulated-gpu-memory", "24MiB", "--fixed-costs")
    net = Layers(count=8, width=1024)
    model = gy.model(net.proto)
    for turn in range(3):
        result = pool.run(model, {"x": net.x})
        assert turn == 0 or sum(copy.size_bytes for copy in result.copies) < MIB, "weights moved"
        net.check(result["y"])
        assert "op by op, as whole it needs" in call_of(result).reason
        products = {p.device for p in result.placement if p.op == "MatMul"}
        assert products == {"/device:GPU:0", "/device:GPU:1"}
    with pytest.raises(gy.ResourceExhaustedError, match="GPU:0"):
        pool.run(gy.model(net.proto, run="whole"), {"x": net.x}, device="/gpu:0")


def test_idle_models_make_room_unless_kept(start, run):
    pool = start("--emulate-gpus", 1, "--emulated-gpu-memory", "64MiB")
    kept, idle = (gy.model(Layers(width=1024, seed=seed).proto, run=run) for seed in (1, 2))
    assert pool.load(kept, keep_loaded=True).keep_loaded
    for model in (kept, idle):
        pool.run(model, {"x": np.ones((1, 1024), "float32")}, device="/gpu:0")
    assert all(info.replicas for info in pool.models())
    gpu = pool.devices("GPU")[0]
    filler = np.zeros(gpu.memory_total_bytes - gpu.memory_live_bytes + MIB, "uint8")
    pool.put(filler, device="/gpu:0", timeout=60).free()
    assert {info.id: bool(info.replicas) for info in pool.models()} == {
        kept.id: True,
        idle.id: False,
    }
    with pytest.raises(gy.ResourceExhaustedError):
        pool.put(np.zeros(60 * MIB, "uint8"), device="/gpu:0", timeout=60)


def test_a_model_stays_kept_until_a_load_says_otherwise(pool):
    model = gy.model(Layers(seed=3).proto)
    assert not pool.load(model).keep_loaded
    assert pool.load(model, keep_loaded=True).keep_loaded
    assert pool.load(model).keep_loaded
    assert not pool.load(model, keep_loaded=False).keep_loaded
    pool.unload(model)


@pytest.mark.parametrize(("dtype", "unfit"), [("uint8", 0.5), ("uint8", 256), ("int32", 2**31)])
def test_predict_refuses_samples_that_the_models_dtype_cannot_hold(pool, dtype, unfit):
    model = gy.model(parsed(f"m ({dtype}[N] x) => ({dtype}[N] y) {{ y = Identity(x) }}"))
    with pytest.raises(gy.InvalidArgumentError, match=f"{dtype} cannot hold {unfit}"):
        pool.predict(model, np.array([1, unfit]))
    assert pool.predict(model, np.array([1.0, 255.0])).tolist() == [1, 255]
    pool.unload(model)


def test_a_lease_gets_its_gpu_even_from_a_kept_model(start, run):
    pool, net = start("--emulate-gpus", 1), Layers()
    model = gy.model(net.proto, run=run)
    pool.load(model, keep_loaded=True)
    pool.run(model, {"x": net.x}, device="/gpu:0")
    with pool.lease(wait=60):
        assert not pool.models()[0].replicas
    net.check(pool.run(model, {"x": net.x}, device="/gpu:0")["y"])


def test_unpinned_calls_that_keep_waiting_get_a_further_replica(start, run):
    pool, net = start("--emulate-gpus", 2), Layers(count=4, width=512)
    step, x = pool.prepare(gy.model(net.proto, run=run)), np.tile(net.x, (20, 1))

    def is_spread():
        for result in threads.map(lambda _: step({"x": x}), range(8)):
            net.check(result["y"][:5])
        return len(pool.models()[0].replicas) == 2

    with ThreadPoolExecutor(4) as threads:
        eventually(is_spread)


def test_a_call_gets_more_memory_until_the_device_has_none(start):
    pool = start("--emulate-gpus", 1, "--emulated-gpu-memory", "256MiB")
    model = gy.model(
        parsed("""m (int64[1] size) => (float y) {
            ones = ConstantOfShape <value = float[1] {1}> (size)
            y = ReduceMax <keepdims = 0> (ones)
        }""")
    )
    assert pool.run(model, {"size": [20 * MIB]}, device="/gpu:0")["y"] == 1
    with pytest.raises(gy.ResourceExhaustedError, match="out of memory on /device:GPU:0"):
        pool.run(model, {"size": [200 * MIB]}, device="/gpu:0")
    assert pool.run(model, {"size": [1]}, device="/gpu:0")["y"] == 1
