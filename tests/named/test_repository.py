"""--model-repository, with folders as Triton's users have them."""

import contextlib
import os
import shutil
import threading

import gpuyard as gy
import pytest
from harness import Server, eventually, run_cli
from models.samples import SUM_AND_DIFFERENCE, Layers
from named.support import UNLOADABLE, X, factor_of, info_of, refusal, scaling

FULL_CONFIG = """\
# As Triton's own documents write one.
name: "full"
platform: "onnxruntime_onnx"
max_batch_size : 8
input [
  {
    name: "x"
    data_type: TYPE_FP32
    dims: [ 4 ]
  }
]
output { name: 'y', data_type: TYPE_FP32, dims: -1; label_filename: "labels.txt" }
version_policy: { latest { num_versions: 2 } }
instance_group [ { count: 2 kind: KIND_GPU gpus: [ 1 ] } ]
dynamic_batching { preferred_batch_size: [ 4, 8 ] max_queue_delay_microseconds: 100 }
optimization { execution_accelerators { gpu_execution_accelerator : [ { name : "tensorrt" } ] } }
model_warmup [ { name: "zeros" inputs { key: "x" value: { zero_data: true dims: [4] } } } ]
parameters { key: "intra_op_thread_count" value: { string_value: "0" } }"""
IGNORED = (
    "dynamic_batching.max_queue_delay_microseconds",
    "dynamic_batching.preferred_batch_size",
    "instance_group.count",
    "model_warmup",
    "optimization",
    "output.label_filename",
    "parameters",
)
RESHAPING = """
    max_batch_size: 4
    input [ { name: "a" dims: [ 1 ] reshape: { shape: [ ] } },
            { name: "b" dims: [ 1 ] reshape: { shape: [ ] } } ]
    output [ { name: "difference" dims: [ 1, 1 ] reshape: { shape: [ ] } } ]"""
REFUSED = {
    'backend: "python"': "only ONNX",
    'name: "another"': "not that of its folder",
    'input { name: "z" }': '"z" is not one of the inputs',
    'input { name: "x" data_type: TYPE_INT64 }': "int64 there, but float32",
    'max_batch_size: 2 input { name: "x" dims: 5 }': "shape [?, 5] there",
    "sequence_batching { }": "sequence_batching",
    "max_batch_size: many": "line 1: max_batch_size must be a whole number",
    '\n\ninput [ { name: "x"': "line 3: expected",
    "a {" * 1000: "fewer levels",
    'default_model_filename: "../../full/1/model.onnx"': "own folder",
    "version_policy { specific { versions: 5 } }": "none of the versions",
}


def put(folder, version, model, file="model.onnx"):
    path = folder / str(version) / file
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(model.SerializeToString())
    return path


def configure(folder, text):
    (folder / "config.pbtxt").write_bytes(text if isinstance(text, bytes) else text.encode())


def versions_of(pool, name):
    info = info_of(pool, name)
    return [it.version for it in info.versions] if info else []


def has_problem(pool, name, words):
    return any(words in it for it in getattr(info_of(pool, name), "problems", ()))


@pytest.fixture(scope="module")
def pool(tmp_path_factory):
    root = tmp_path_factory.mktemp("repository")
    policies = {
        "plain": None,
        "full": b"\xef\xbb\xbf" + FULL_CONFIG.replace("\n", "\r\n").encode(),
        "all": "# Old editors end lines so.\rversion_policy: { all { } }",
        "specific": "version_policy: { specific: { versions: [1, 10] } }",
    }
    for name, config in policies.items():
        for version in (1, 2, 10, "011", "notes"):
            put(root / name, version, scaling(int(version) if version != "notes" else 0))
        if config is not None:
            configure(root / name, config)
    for number, config in enumerate(REFUSED):
        put(root / f"refused{number}", 1, scaling(1))
        configure(root / f"refused{number}", config)
    put(root / "reshaping", 1, SUM_AND_DIFFERENCE, "net.onnx")
    configure(root / "reshaping", RESHAPING + ' default_model_filename: "net.onnx"')
    (root / "external/3/model.onnx").mkdir(parents=True)
    Layers().save(root / "external/3/model.onnx/model.onnx", location="w.bin", size_threshold=0)
    put(root / ".git", 1, scaling(1))
    (root / "README").write_text("Our models")
    flags = ("--emulate-gpus", 2, "--model-repository", root)
    with Server(*flags) as server, gy.connect(server.address) as connected:
        connected.server, connected.root = server, root
        yield connected


def test_versions_follow_the_policy(pool):
    served = {name: versions_of(pool, name) for name in ("plain", "full", "all", "specific")}
    assert served == {"plain": [10], "full": [2, 10], "all": [1, 2, 10], "specific": [1, 10]}
    assert [factor_of(pool, it) for it in ("plain", "all", "all:2", "specific:1")] == [10, 10, 2, 1]
    assert refusal(pool.model, "plain:2").reason == "MODEL_NAME_NOT_FOUND"
    Layers().check(pool.run(pool.model("external"), {"x": Layers().x})["y"])


def test_a_config_is_honoured_and_the_rest_of_it_is_named(pool):
    version = info_of(pool, "full").versions[-1]
    assert (version.device, version.batching, version.max_batch_size) == ("/gpu:1", "always", 8)
    assert version.ignored_settings == IGNORED
    assert ", ".join(IGNORED) in pool.server.log()
    assert "model_warmup" in run_cli("models", "show", "full", "--address", pool.server.address)
    result = pool.run(pool.model("full"), {"x": X})
    assert {it.device for it in result.placement if it.node == "model"} == {"/device:GPU:1"}

    model = pool.model("reshaping")
    assert model.outputs == (("difference", "float32", (None, 1, 1)),)
    result = pool.run(model, {"a": [[5], [7]], "b": [[1], [2]]})
    assert result["difference"].tolist() == [[[4]], [[5]]]


@pytest.mark.parametrize("number", range(len(REFUSED)))
def test_a_config_that_cannot_be_honoured_says_why(pool, number):
    error = refusal(pool.model, f"refused{number}")
    assert error.reason == "MODEL_NOT_SERVED"
    assert list(REFUSED.values())[number] in error.message


@contextlib.contextmanager
def called_throughout(pool, name):
    """Fails if a call does. It gives the factors that answered."""
    model, factors, failures, stop = pool.model(name), set(), [], threading.Event()

    def call():
        try:
            while not stop.wait(0.01):
                factors.add(factor_of(pool, model))
        except Exception as error:
            failures.append(error)

    thread = threading.Thread(target=call)
    thread.start()
    try:
        yield factors
    finally:
        stop.set()
        thread.join()
    assert not failures


def test_changes_are_followed_with_no_failed_call(pool):
    folder = pool.root / "changing"
    put(folder, 1, scaling(1))
    eventually(lambda: versions_of(pool, "changing") == [1])
    with called_throughout(pool, "changing") as factors:
        half = put(folder, 2, scaling(2))
        half.write_bytes(half.read_bytes()[:-30])
        eventually(lambda: has_problem(pool, "changing", "version 2"))
        put(folder, 2, scaling(2))
        eventually(lambda: versions_of(pool, "changing") == [2])
        assert not info_of(pool, "changing").problems

        put(folder, 3, UNLOADABLE)
        eventually(lambda: has_problem(pool, "changing", "NoSuchOp"))
        shutil.rmtree(folder / "3")
        put(folder, 2, scaling(5))
        eventually(lambda: 5 in factors)

        configure(folder, "version_policy { al")
        eventually(lambda: has_problem(pool, "changing", "config.pbtxt"))
        (folder / "config.pbtxt").unlink()
        shutil.rmtree(folder / "2")
        eventually(lambda: versions_of(pool, "changing") == [1])
    assert factors == {1, 2, 5}

    assert refusal(pool.publish, scaling(9), "changing").reason == "NOT_MODEL_OWNER"
    assert "remove its folder" in refusal(pool.remove_model, "changing").message
    shutil.rmtree(folder)
    eventually(lambda: info_of(pool, "changing") is None)
    assert refusal(pool.publish, scaling(9), "changing").reason == "NOT_MODEL_OWNER"


def test_external_data_that_is_half_copied_is_waited_for(pool):
    net, folder = Layers(seed=4), pool.root / "copying/1"
    source = pool.server.folder / "source"
    source.mkdir()
    net.save(source / "model.onnx", location="w.bin", size_threshold=0)
    folder.mkdir(parents=True)
    shutil.copy(source / "model.onnx", folder)
    (folder / "w.bin").write_bytes((source / "w.bin").read_bytes()[:20000])
    eventually(lambda: has_problem(pool, "copying", "ends before"))
    shutil.copy(source / "w.bin", folder)
    eventually(lambda: versions_of(pool, "copying") == [1])
    net.check(pool.run(pool.model("copying"), {"x": net.x})["y"])


def test_a_file_that_got_its_size_before_its_data_is_waited_for(pool):
    net, hidden = Layers(seed=5), pool.root / ".sized"
    (hidden / "1").mkdir(parents=True)
    net.save(hidden / "1/model.onnx", location="w.bin", size_threshold=0)
    weights = (hidden / "1/w.bin").read_bytes()
    with (hidden / "1/w.bin").open("wb", buffering=0) as file:
        file.truncate(len(weights))
        file.write(weights[:5000])
        if file.seek(0, os.SEEK_HOLE) == len(weights):
            pytest.skip("this file system reports no holes")
        hidden.rename(pool.root / "sized")
        eventually(lambda: has_problem(pool, "sized", "never written"))
        assert versions_of(pool, "sized") == []
        file.seek(0)
        file.write(weights)
    eventually(lambda: versions_of(pool, "sized") == [1])
    net.check(pool.run(pool.model("sized"), {"x": net.x})["y"])


def test_a_folder_does_not_take_a_name_that_a_user_has_shared(pool):
    pool.publish(scaling(1), "taken", shared=True)
    put(pool.root / "taken", 1, scaling(2))
    eventually(lambda: "has shared a model of that name" in pool.server.log())
    assert factor_of(pool, "taken") == 1


def test_a_repository_that_is_not_there_stops_the_server(tmp_path):
    with pytest.raises(RuntimeError, match=r"--model-repository.*absent"):
        Server("--model-repository", tmp_path / "absent")
