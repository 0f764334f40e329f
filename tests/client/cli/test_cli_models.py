"""gpuyard run MODEL.onnx, and gpuyard models"""

import numpy as np
import onnx
import pytest
from harness import Server
from models.samples import POSITIVES, WITH_A_SEQUENCE, Classifier, Layers, parsed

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
    assert model["inputs"] == [
        {"name": "x", "dtype": "float32", "shape": [-1, 64], "symbols": ["N", ""]}
    ]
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


@pytest.mark.parametrize("labels", [("a\x1b[2J", 'né"🙂', ""), (30, 10, 20)])
def test_a_classifier_gives_its_labels_and_probabilities(cli, labels):
    model = Classifier(labels)
    model.save(cli.folder / "classifier.onnx")
    x = np.linalg.pinv(model.weights).T * 9  # Row i is of class i.
    assert set(model.expected(x)[0]) == set(labels)
    np.save(cli.folder / "x.npy", x)
    words = ["classifier.onnx", "--input", "X=x.npy"]
    dtypes = ["string" if isinstance(labels[0], str) else "int64", "float32"]
    assert [it["dtype"] for it in cli.json("plan", *words)["outputs"]] == dtypes
    id = cli("submit", *words).stdout.strip()
    for command in (["run", *words], ["result", id]):
        outputs = cli.json(*command, "--output-dir", command[0])["outputs"]
        assert [it["dtype"] for it in outputs] == dtypes
        model.check(*(it["value"] for it in outputs), x)
        model.check(*(np.load(cli.folder / it["file"], allow_pickle=False) for it in outputs), x)
    if dtypes[0] == "string":
        assert r"""["a\x1b[2J", "né\"🙂", ""]""" in cli("run", *words).stdout


def test_an_output_that_cannot_be_returned_is_named(cli):
    onnx.save(WITH_A_SEQUENCE, cli.folder / "pieces.onnx")
    np.save(cli.folder / "x.npy", np.ones(2, "float32"))
    assert '"pieces"' in cli.error("run", "pieces.onnx", "--input", "x=x.npy")


@pytest.mark.parametrize("way", ["--whole", "--split"])
@pytest.mark.parametrize(
    "names", [("model:1", "b", "c", "model"), ("model", "model_1:1", "model:1", "model_2")]
)
def test_ports_may_have_the_names_that_the_client_makes_up(cli, names, way):
    a, b, total, difference = names
    model = parsed(f"""
        both (float[1] "{a}", float[1] "{b}") => (float[1] "{total}", float[1] "{difference}") {{
            "{total}" = Add("{a}", "{b}")
            "{difference}" = Sub("{a}", "{b}")
        }}""")
    onnx.save(model, cli.folder / "both.onnx")
    np.save(cli.folder / "a.npy", np.float32([10]))
    np.save(cli.folder / "b.npy", np.float32([1]))
    result = cli.json("run", "both.onnx", way, "--input", f"{a}=a.npy", "--input", f"{b}=b.npy")
    assert {it["name"]: it["value"] for it in result["outputs"]} == {total: [11], difference: [9]}
