""".npy files, with NumPy as the judge."""

import io
import pickle

import numpy as np
import pytest

DTYPES = ["float16", "float32", "float64", "int8", "int32", "int64", "uint8", "bool"]
DTYPES += ["int16", "uint16", "uint32", "uint64"]
THROUGH_A_PIPE = ["sh", "-c", 'cat x.npy | "$@"', "sh"]


def sample(shape, dtype):
    return np.asarray(np.random.default_rng(1).integers(0, 100, shape)).astype(dtype)


def saved(array, save=np.save):
    file = io.BytesIO()
    save(file, array)
    return file.getvalue()


@pytest.mark.parametrize("version", [(1, 0), (2, 0), (3, 0)])
@pytest.mark.parametrize("byte_order", "<>")
@pytest.mark.parametrize("order", "CF")
def test_every_layout_comes_back_as_numpy_would_save_it(cli, version, byte_order, order):
    shapes = [(), (0,), (2, 0), (7,), (33, 65), (1, 5), (3, 4, 5), (2, 3, 1, 4, 35)]
    arrays = [sample(shape, dtype) for shape in shapes for dtype in DTYPES]
    flags = []
    for i, array in enumerate(arrays):
        with (cli.folder / f"{i}.npy").open("wb") as file:
            stored = array.astype(array.dtype.newbyteorder(byte_order), order=order)
            np.lib.format.write_array(file, stored, version)
        flags += ["--input", f"{i}={i}.npy"]
    nodes = [(str(i), "Input", [], {"dtype": array.dtype.name}) for i, array in enumerate(arrays)]
    cli(
        "run", cli.graph(*nodes, outputs=[node[0] for node in nodes]), *flags, "--output-dir", "out"
    )
    for i, array in enumerate(arrays):
        np.testing.assert_array_equal(np.load(cli.folder / f"out/{i}.npy"), array, strict=True)


def test_a_fortran_matrix_added_to_itself(cli):
    np.save(cli.folder / "x.npy", np.array([[1, 2, 3], [4, 5, 6]], np.float32, order="F"))
    graph = cli.graph(("x", "Input", [], {"dtype": "float32"}), ("y", "Add", ["x", "x"]))
    result = cli.json("run", graph, "--input", "x=x.npy")
    assert result["outputs"][0]["value"] == [[2, 4, 6], [8, 10, 12]]


@pytest.mark.parametrize("shape", [(0,), (2, 0)])
def test_empty_arrays_on_a_gpu(cli, shape):
    np.save(cli.folder / "x.npy", np.zeros(shape, np.float32))
    assert cli.echo("float32", "--device", "/gpu:0").shape == shape


def test_a_pipe(cli):
    array = sample((1001, 1003), ">f4").T
    np.save(cli.folder / "x.npy", array)
    assert np.array_equal(cli.echo("float32", file="/dev/stdin", prefix=THROUGH_A_PIPE), array)


def lying_header():
    file = io.BytesIO()
    header = {"descr": "<f4", "fortran_order": False, "shape": (10**7, 10**7)}
    np.lib.format.write_array_header_1_0(file, header)
    return file.getvalue() + bytes(100)


BAD_FILES = {
    "is empty": b"",
    "truncated inside": saved(np.ones(4, np.float32))[:40],
    "needs 16 bytes": saved(np.ones(4, np.float32))[:-1],
    "there are 100": lying_header(),
    ".npz": saved(np.ones(4), np.savez),
    "pickled Python objects": saved(np.array([{}])),
    "Python pickle": pickle.dumps(np.ones(4)),
    "structured": saved(np.zeros(2, [("a", "f4"), ("b", "i4")])),
    "complex64": saved(np.ones(2, np.complex64)),
    "(text)": saved(np.array(["a"])),
    "(times)": saved(np.zeros(2, "datetime64[s]")),
    "17 dimensions": saved(np.ones((1,) * 17, np.float32)),
    "version is 4.0": saved(np.ones(2, np.float32)).replace(b"NUMPY\x01", b"NUMPY\x04"),
    "text mode": saved(np.ones(2, np.float32)).replace(b"\n", b"\r\n"),
    "not a .npy": b"1,2,3\n4,5,6\n",
}


@pytest.mark.parametrize("cause", BAD_FILES)
def test_bad_files_are_refused_by_name(cli, cause):
    (cli.folder / "x.npy").write_bytes(BAD_FILES[cause])
    graph = cli.identity("float32")
    for command, file, prefix in [
        ("run", "x.npy", []),
        ("plan", "x.npy", []),
        ("run", "/dev/stdin", THROUGH_A_PIPE),
    ]:
        message = cli.error(command, graph, "--input", f"x={file}", prefix=prefix)
        assert message.startswith(f"error: {file}: ")
        assert cause in message


def test_a_plan_reads_no_elements(cli):
    np.lib.format.open_memmap(cli.folder / "x.npy", "w+", np.uint8, (1 << 38,))
    error = cli.json("plan", cli.identity("uint8"), "--input", "x=x.npy", status=1)["error"]
    (cli.folder / "x.npy").unlink()
    assert error["reason"] == "OUT_OF_MEMORY"
