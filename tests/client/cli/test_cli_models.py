"""gpuyard run MODEL.onnx, and gpuyard models"""

import numpy as np
import pytest
from harness import Server
from models.samples import POSITIVES, Layers

NET = Layers()


@pytest.fixture(scope="module")
def server():
    with Server("--emulate-gpus", 2) as running:
        yield running


@pytest.fixture(autouse=True)
def files(tmp_path):
    NET.save(tmp_path / "net.onnx", location="net.data")
    np.save(tmp_path / "x.npy", NET.x)


@pytest.mark.parametrize(("flags", "way"), [([], "whole"), (["--split"], "op by op")])
def test_it_runs_on_the_chosen_gpu_and_says_how(cli, flags, way):
    words = ["net.onnx", "--device", "/gpu:1", "--input", "x=x.npy", *flags]
    log = cli("run", *words, "--output-dir", "out", "--log-placement").stdout
    NET.check(np.load(cli.folder / "out/y.npy"))
    for text in (log, cli("plan", *words).stdout):
        (line,) = [line for line in text.splitlines() if line.startswith("model ")][:1]
        assert "/device:GPU:1" in line
        assert way in line


def test_models_are_loaded_listed_and_unloaded(cli):
    model_id = cli("models", "load", "net.onnx", "--keep-loaded").stdout.strip()
    (model,) = cli.json("models")["models"]
    assert (model["id"], model["name"], model["keep_loaded"]) == (model_id, "net.onnx", True)
    assert model["inputs"] == [{"name": "x", "dtype": "float32", "shape": [-1, 64]}]
    assert model_id[:12] in cli("models").stdout
    assert cli.json("models", "load", "net.onnx")["model"]["keep_loaded"]
    assert not cli.json("models", "load", "net.onnx", "--no-keep-loaded")["model"]["keep_loaded"]
    cli("models", "load", "net.onnx", "--keep-loaded", "--no-keep-loaded", status=2)
    assert "nothing was unloaded" in cli.error("models", "unload", "net.onnx", "other")
    assert cli.json("models", "unload", model_id[:6]) == {"unloaded": [model_id]}
    assert "no models" in cli("models").stdout


def test_bad_files_are_named(cli):
    assert "absent.onnx" in cli.error("run", "absent.onnx")
    (cli.folder / "page.onnx").write_text("<html>")
    assert "page.onnx" in cli.error("run", "page.onnx")
    (cli.folder / "open.onnx").write_bytes(POSITIVES.SerializeToString())
    np.save(cli.folder / "row.npy", NET.x[0])
    assert "NonZero" in cli.error("run", "open.onnx", "--split", "--input", "x=row.npy")
    cli("models", "unload", "open.onnx")

    (cli.folder / "inner").mkdir()
    (cli.folder / "net.onnx").rename(cli.folder / "inner/net.onnx")
    assert "net.data" in cli.error("run", "inner/net.onnx")
    (cli.folder / "inner/net.data").symlink_to(cli.folder / "net.data")
    assert "out of the model's folder" in cli.error("run", "inner/net.onnx")
