"""--input from .npz, .safetensors and JSON, and its conversions. NumPy is the judge."""

import json
import struct
import zipfile

import numpy as np
import pytest

X = np.random.default_rng(1).normal(size=(300, 400))
K = np.arange(6).reshape(2, 3)


def save_safetensors(path, **arrays):
    header, data = {"__metadata__": {"format": "np"}}, b""
    for name, array in arrays.items():
        offsets = [len(data), len(data) + array.nbytes]
        dtype = f"{array.dtype.kind.upper()}{8 * array.itemsize}"
        header[name] = {"dtype": dtype, "shape": array.shape, "data_offsets": offsets}
        data += array.tobytes()
    text = json.dumps(header).encode()
    path.write_bytes(struct.pack("<Q", len(text)) + text + data)


def save_json(path, **arrays):
    text = json.dumps({name: array.tolist() for name, array in arrays.items()})
    path.write_text(f"// Saved on Windows\n{text}", encoding="utf-8-sig", newline="\r\n")


def save_zip64(path, **arrays):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(zipfile, "ZIP64_LIMIT", 10)
        np.savez_compressed(path, **arrays)


@pytest.mark.parametrize(
    ("name", "save"),
    [
        ("a.npz", np.savez),
        ("a.npz", np.savez_compressed),
        ("a.npz", save_zip64),
        ("a.safetensors", save_safetensors),
        ("a.JSON", save_json),
    ],
)
def test_arrays_are_chosen_by_name_and_take_their_inputs_dtypes(cli, name, save):
    save(cli.folder / name, x=np.asfortranarray(X), k=K, labels=K + 1)
    graph = cli.graph(
        ("x", "Input", [], {"dtype": "float32"}),
        ("k", "Input", [], {"dtype": "int32"}),
        outputs=["x", "k"],
    )
    for inputs, k in [([name], K), ([f"x={name}", f"k={name}:labels"], K + 1)]:
        cli("run", graph, *(f"--input={it}" for it in inputs), "--output-dir", "out")
        np.testing.assert_array_equal(
            np.load(cli.folder / "out/x.npy"), X.astype("f4"), strict=True
        )
        np.testing.assert_array_equal(
            np.load(cli.folder / "out/k.npy"), k.astype("i4"), strict=True
        )
    assert "float32[300, 400]" in cli("plan", graph, "--input", name).stdout
    assert '"k", "labels", "x"' in cli.error("run", graph, "--input", f"y={name}")

    whole = (cli.folder / name).read_bytes()
    (cli.folder / name).write_bytes(whole[: len(whole) // 2])
    assert cli.error("run", graph, "--input", name).startswith(f"error: {name}")


def test_a_changed_byte_of_a_npz_is_noticed(cli):
    np.savez(cli.folder / "a.npz", X)
    damaged = bytearray((cli.folder / "a.npz").read_bytes())
    damaged[5000] ^= 1
    (cli.folder / "a.npz").write_bytes(damaged)
    assert "damaged" in cli.error("run", cli.identity("float64"), "--input", "x=a.npz")


@pytest.mark.parametrize("dtype", ["float32", "float16"])
def test_floats_round_as_in_numpy(cli, dtype):
    values = np.concatenate([X[0] * 10.0**power for power in (-42, -7, 0, 5)] + [[np.nan, 1e300]])
    np.save(cli.folder / "x.npy", values)
    with np.errstate(over="ignore"):
        np.testing.assert_array_equal(cli.echo(dtype), values.astype(dtype), strict=True)


@pytest.mark.parametrize(
    ("value", "dtype"),
    [(2**31, "int32"), (-1, "uint8"), (1.5, "int64"), (2, "bool"), (2.0**63, "int64")],
)
def test_an_integer_never_changes(cli, value, dtype):
    np.save(cli.folder / "x.npy", [1, value])
    (cli.folder / "x.json").write_text(json.dumps([1, value]))
    for file in ("x.npy", "x.json"):
        message = cli.error("run", cli.identity(dtype), "--input", f"x={file}")
        assert message.startswith(f"error: {file}: the input is {dtype}, which cannot hold")


def test_the_forms_of_an_array_in_json(cli):
    for text, wanted in [
        ("7", 7),
        ("[[], []]", np.zeros((2, 0))),
        ('[9007199254740993, "9007199254740995", true]', [2**53 + 1, 2**53 + 3, 1]),
        ('{"dtype": "int64", "shape": [2, 1], "data": [1, 2]}', [[1], [2]]),
    ]:
        (cli.folder / "x.json").write_text(text)
        wanted = np.array(wanted, "int64")
        np.testing.assert_array_equal(cli.echo("int64", file="x.json"), wanted, strict=True)
    for text, cause in [
        ("[[1, 2], [3]]", "different lengths"),
        ("[1, [2]]", "unevenly"),
        ("[null]", "null"),
        ("[NaN]", "in quotes"),
        ('{"shape": [3], "data": [1]}', "does not fit"),
        ("[" * 100_000 + "]" * 100_000, "dimensions"),
    ]:
        (cli.folder / "x.json").write_text(text)
        assert cause in cli.error("run", cli.identity("int64"), "--input", "x=x.json")
