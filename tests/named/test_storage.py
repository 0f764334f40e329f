"""Named models across restarts, kills, evictions and a full disk."""

import contextlib
import threading

import gpuyard as gy
import numpy as np
from harness import eventually
from models.samples import Layers
from named.support import X, factor_of, info_of, refusal, scaling


def files_of(pool):
    return sorted((pool.server.folder / "models").iterdir(), key=lambda it: it.stat().st_mtime_ns)


def test_all_that_was_published_is_there_after_a_kill(start):
    pool = start("--emulate-gpus", 2, listen="unix")
    for factor in (1, 2, 3):
        pool.publish(scaling(factor), "kept", device="/gpu:1", keep_loaded=True, shared=True)
    pool.rollback("kept")
    table = np.random.default_rng(0).standard_normal((4, 1 << 15), "float32")
    pool.publish(
        {"y": gy.input("x", "float32", [None, 4]) @ table + [1]}, "graph", batching="never"
    )
    pool.publish(scaling(1), "removed")
    pool.remove_model("removed")
    before = [(it.name, it.version, it.shared, it.keep_loaded) for it in pool.named_models()]
    with pool.lease(count=2):
        waiting = pool.submit(pool.model("kept"), {"x": X})
        stray = pool.server.folder / "models" / ("0" * 24 + ".0")
        stray.write_text("what a kill leaves of a publication")
        pool.server.restart()
    assert waiting.result()["y"][0, 1] == 2
    assert not stray.exists()

    pool.server.restart()
    assert [
        (it.name, it.version, it.shared, it.keep_loaded) for it in pool.named_models()
    ] == before
    eventually(lambda: info_of(pool, "kept").versions[1].replicas == ("/device:GPU:1",))
    graph = info_of(pool, "graph").versions[0]
    assert (graph.replicas, graph.batching) == ((), "never")
    assert graph.outputs == (("y", "float32", (None, 1 << 15)),)
    np.testing.assert_allclose(
        pool.run(pool.model("graph"), {"x": X})["y"], X @ table + 1, atol=1e-4
    )
    assert [factor_of(pool, it) for it in ("kept", "kept:1", "kept:3")] == [2, 1, 3]
    assert pool.publish(scaling(4), "kept").version == 4


def test_a_kill_during_a_publication_leaves_one_whole_version_or_the_other(start):
    pool = start(listen="unix")
    pool.publish(scaling(1), "m")

    def publish(factor):
        with contextlib.suppress(gy.UnavailableError):
            pool.publish(scaling(factor), "m")

    # The server dies once the model's file is there, and once its graph's is.
    for factor, new_files in ((2, 1), (3, 2)):
        before, count = factor_of(pool, "m"), len(files_of(pool))
        thread = threading.Thread(target=publish, args=(factor,))
        thread.start()
        eventually(lambda: len(files_of(pool)) >= count + new_files)  # noqa: B023
        pool.server.restart()
        thread.join()
        assert factor_of(pool, "m") in (before, factor)
        assert len(files_of(pool)) == 2 * len(info_of(pool, "m").versions)


def test_a_damaged_file_costs_only_its_own_version(start):
    pool = start(listen="unix")
    for factor in (1, 2, 3):
        pool.publish(scaling(factor), "m")
    first_model, *_, last_graph = files_of(pool)
    for file in (first_model, last_graph):
        file.write_bytes(file.read_bytes()[:-9])
    pool.server.restart()
    assert refusal(factor_of, pool, "m:1").reason == "MODEL_DAMAGED"
    assert "roll back" in refusal(pool.model, "m").message
    pool.rollback("m", 2)
    pool.remove_model("m", 3)
    assert (factor_of(pool, "m"), info_of(pool, "m").problems) == (2, ())


def test_the_disk_cap_refuses_a_version_until_another_is_removed(start):
    pool = start("--model-disk", "5MiB")
    nets = [Layers(2, 512, seed) for seed in range(3)]
    for net in nets[:2]:
        pool.publish(net.proto, "m")
    error = refusal(pool.publish, nets[2].proto, "m")
    assert (error.reason, error.fields["limit"]) == ("DISK_FULL", "model_disk")
    assert "model_disk_full" in [it.code for it in pool.diagnose()]
    nets[1].check(pool.run(pool.model("m"), {"x": nets[1].x})["y"])
    pool.remove_model("m", 1)
    assert pool.publish(nets[2].proto, "m").version == 3


def test_models_that_do_not_fit_in_memory_together_are_read_again(start):
    pool = start("--host-memory", "40MiB")
    nets = [Layers(2, 1024, seed) for seed in range(3)]
    for number, net in enumerate(nets):
        pool.publish(gy.model(net.proto, run="split"), f"m{number}")
    assert not info_of(pool, "m0").versions[0].replicas
    for number, net in enumerate(nets):
        net.check(pool.run(pool.model(f"m{number}"), {"x": net.x})["y"])
