"""What can be known without a server: shapes, dtypes, scopes and graph files."""

import asyncio
import pickle
import threading

import gpuyard as gy
import numpy as np
import pytest


def node(*shape, dtype="float32"):
    return gy.input("x", dtype, shape)


@pytest.mark.parametrize(
    ("build", "shape"),
    [
        (lambda: node(2, 1, 3) + node(4, 1), (2, 4, 3)),
        (lambda: node(None, 1, None) * node(5, None, 1), (5, None, None)),
        (lambda: node(0, 1) - node(None, 3), (0, 3)),
        (lambda: node(7, 1, 2, 3) @ node(5, None, 4), (7, 5, 2, 4)),
        (lambda: node(3) @ node(2, 3, 4), (2, 4)),
        (lambda: node(3) @ node(3), ()),
        (lambda: gy.input("x") @ node(3, 3), None),
        (lambda: gy.reshape(node(2, 3, 4), [0, -1]), (2, 12)),
        (lambda: gy.reshape(node(None, 4), [-1, 2]), (None, 2)),
        (lambda: gy.reshape(node(0, 4), [4, 0], allowzero=True), (4, 0)),
        (lambda: gy.squeeze(node(1, 3, 1)), (3,)),
        (lambda: gy.squeeze(node(1, None)), None),
        (lambda: gy.unsqueeze(node(3), [-1, 0]), (1, 3, 1)),
        (lambda: node(None, 6)[1:, None, ::-4], (None, 1, 2)),
        (lambda: node(4, 5, 6)[:, node(None, 2, dtype="int32")], (4, None, 2, 6)),
        (lambda: gy.reduce_sum(gy.input("x")), ()),
        (lambda: gy.reduce_sum(node(None, 3), axis=0), (3,)),
        (lambda: gy.reduce_sum(node(2, 3, 4), node(1, dtype="int64")), (None, None)),
        (lambda: gy.concat([node(None, 2), node(5, 3)], 1), (5, 5)),
        (lambda: gy.concat([gy.input("x"), node(5, 3)], 1), (5, None)),
        (lambda: gy.expand(1, gy.shape(node(None, 3))), (None, 3)),
        (lambda: gy.reshape(node(2, 6), gy.constant([3, -1], "int64")), (3, 4)),
        (lambda: gy.reshape(node(2, 6), [node(dtype="int64"), 4]), (None, 4)),
        (lambda: gy.einsum("ij,jk", gy.input("x"), node(3, 4)), (None, 4)),
        (lambda: gy.conv(node(None, 3, 8, None), node(5, 3, 3, 3)), (None, 5, 6, None)),
        (lambda: gy.max_pool(gy.input("x"), [2]), (None, None, None)),
    ],
)
def test_shapes_are_inferred(build, shape):
    assert build().shape == shape


@pytest.mark.parametrize(
    ("build", "reason", "words"),
    [
        (lambda: node(2, 3) + node(4), "SHAPE_MISMATCH", "Add: .*3 against 4"),
        (lambda: gy.mat_mul(node(2, 3), node(2, 3), name="p"), "SHAPE_MISMATCH", "'p'.*3 columns"),
        (lambda: node(2, 3, 3) @ node(4, 3, 3), "SHAPE_MISMATCH", "batch"),
        (lambda: node(2, 2) @ 2, "SHAPE_MISMATCH", "scalar"),
        (lambda: gy.reshape(node(2, 3), [4, -1]), "SHAPE_MISMATCH", "cannot reshape"),
        (lambda: gy.squeeze(node(2, 3), 1), "SHAPE_MISMATCH", "axis 1"),
        (lambda: gy.unsqueeze(node(2), 2), "SHAPE_MISMATCH", "out of range"),
        (lambda: node(2) + np.ones(2), "DTYPE_MISMATCH", "float32 and float64"),
        (lambda: node(2, dtype="int32") * 2.5, "DTYPE_MISMATCH", "int32 cannot hold 2.5"),
        (lambda: node(2, dtype="uint8") + 256, "DTYPE_MISMATCH", "uint8 cannot hold 256"),
        (lambda: gy.constant(2**63, "int64"), "DTYPE_MISMATCH", "cannot hold"),
        (lambda: gy.constant(2**70, "int64"), "DTYPE_MISMATCH", "cannot hold"),
        (lambda: gy.constant([2**24 + 1]), "DTYPE_MISMATCH", "give a dtype"),
        (lambda: gy.constant(np.ones(2, np.complex64)), "DTYPE_MISMATCH", "complex64"),
        (lambda: gy.input("x", "float33"), "DTYPE_MISMATCH", "float33"),
        (lambda: gy.constant("text"), "INVALID_TENSOR", "str"),
        (lambda: node(2) + None, "INVALID_TENSOR", "NoneType"),
        (lambda: node(2) * [1j], "INVALID_TENSOR", "real"),
        (lambda: node(-1, 3), "INVALID_GRAPH", "None"),
        (lambda: node(2.5), "INVALID_GRAPH", "integers"),
        (lambda: gy.tanh(node(2, dtype="int32")), "DTYPE_MISMATCH", "Tanh: .*not int32"),
        (lambda: node(2, dtype="int32") / 2, "DTYPE_MISMATCH", "use //"),
        (lambda: node(2, dtype="int32") & 1, "DTYPE_MISMATCH", "And: it takes bool"),
        (lambda: gy.where(node(2), 1, 0), "DTYPE_MISMATCH", "Where: it takes bool"),
        (lambda: gy.reshape(node(2), node(1)), "DTYPE_MISMATCH", "int64 here, not float32"),
        (lambda: gy.random_normal(2, "int32"), "DTYPE_MISMATCH", "not int32"),
        (lambda: gy.constant_of_shape(2, 0.5, "int8"), "DTYPE_MISMATCH", "cannot hold 0.5"),
        (lambda: gy.clip(node(2), [0, 1]), "SHAPE_MISMATCH", "scalar"),
        (lambda: gy.reduce_max(node(2), 1), "SHAPE_MISMATCH", "ReduceMax: axis 1"),
        (lambda: gy.arg_max(node(0, 2), 0), "SHAPE_MISMATCH", "empty"),
        (lambda: gy.softmax(node()), "SHAPE_MISMATCH", "out of range"),
        (lambda: gy.layer_normalization(node(2, 3), node(2)), "SHAPE_MISMATCH", "broadcast"),
        (lambda: gy.batch_normalization(node(2, 3), *[node(2)] * 4), "SHAPE_MISMATCH", "channel"),
        (lambda: gy.gemm(node(2, 3), node(3, 4), trans_b=True), "SHAPE_MISMATCH", "4 rows"),
        (lambda: gy.einsum("ij,jk", node(2, 3), node(4, 5)), "SHAPE_MISMATCH", "3 against 4"),
        (lambda: gy.einsum("ii", node(2, 3)), "SHAPE_MISMATCH", "diagonal"),
        (lambda: gy.einsum("i", node(2, 3)), "SHAPE_MISMATCH", "does not fit"),
        (lambda: gy.conv(node(1, 3, 8), node(4, 2, 3)), "SHAPE_MISMATCH", "do not fit"),
        (lambda: gy.max_pool(node(1, 1, 2, 2), 3), "SHAPE_MISMATCH", "3 wide"),
        (lambda: gy.average_pool(node(1, 1, 4), [2, 2]), "SHAPE_MISMATCH", "must have 1"),
        (lambda: gy.transpose(node(2, 3), [0]), "SHAPE_MISMATCH", "order"),
        (lambda: gy.concat([node(2, 3), node(2, 4)]), "SHAPE_MISMATCH", "cannot join"),
        (lambda: gy.split(node(5), [2, 2]), "SHAPE_MISMATCH", "add up to 5"),
        (lambda: gy.split(node(5), 4), "SHAPE_MISMATCH", "give their sizes"),
        (lambda: gy.pad(node(2, 3), [1, 1]), "SHAPE_MISMATCH", "takes 4 pads"),
        (lambda: gy.eye_like(node(2)), "SHAPE_MISMATCH", "matrix"),
        (lambda: node(3)[[0, 3]], "INDEX_OUT_OF_RANGE", "index 3"),
        (lambda: gy.mean(node(2, 2), 0), "INVALID_GRAPH", "gy.reduce_mean"),
        (lambda: gy.mean(node(2)), "INVALID_GRAPH", "gy.reduce_mean"),
        (lambda: gy.reduce_sum(node(2), 0, axis=0), "INVALID_GRAPH", "not both"),
        (lambda: gy.einsum("i->j", node(2)), "INVALID_GRAPH", "no operand has it"),
        (lambda: gy.concat(node(2), node(2)), "INVALID_GRAPH", "a list"),
        (lambda: gy.split(node(4), node(None, dtype="int64")), "INVALID_GRAPH", "number of parts"),
        (lambda: gy.pad(node(2), [1, 1], mode="mirror"), "INVALID_GRAPH", "'reflect'"),
        (lambda: gy.max_pool(node(1, 1, 4), 2, strides=0), "INVALID_GRAPH", "at least 1"),
        (lambda: gy.range(0, 5, 0), "INVALID_GRAPH", "steps of 0"),
        (lambda: gy.add_n([]), "INVALID_GRAPH", "at least one"),
        (lambda: gy.device(1).__enter__(), "INVALID_DEVICE", "/gpu:1"),
    ],
)
def test_mistakes_are_raised_while_building(build, reason, words):
    with pytest.raises(gy.InvalidArgumentError, match=words) as caught:
        build()
    assert (caught.value.code, caught.value.reason) == ("INVALID_ARGUMENT", reason)


@pytest.mark.parametrize(
    "key",
    [
        *(2, -3, (0, 0, 0), (..., ...), True, 1.0, slice(0, 1, 0), slice(0.5), [0.5], [[0], []]),
        *(np.array([True, False]), node(), ([0], [0]), (0, None, [0]), slice(node(dtype="int64"))),
    ],
    ids=repr,
)
def test_bad_indices_are_refused(key):
    with pytest.raises(IndexError) as caught:
        node(2, 3)[key]
    assert caught.value.reason == "INVALID_INDEX"


@pytest.mark.parametrize("dtype", ["float16", "float32", "float64", "int32", "uint8"])
@pytest.mark.parametrize("scalar", [2, 2.0, True, np.float64(2), np.int64(2), [1, 2]], ids=repr)
def test_scalars_and_lists_do_not_change_the_dtype(dtype, scalar):
    x = node(2, dtype=dtype)
    assert (x * scalar).dtype == (scalar * x).dtype == dtype


def test_nodes_compare_as_tensors_and_hash_by_identity():
    x, y = node(2), node(2)
    assert (x == y).op == "Equal"
    assert {x: 1, y: 2}[y] == 2
    assert y not in {x}
    assert x not in (None, "x")


def test_default_dtypes():
    values = [1, [[1.5]], [True], np.int8(1), np.ones(1, ">f8")]
    dtypes = [gy.constant(value).dtype.name for value in values]
    assert dtypes == ["float32", "float32", "bool", "int8", "float64"]


@pytest.mark.parametrize("use", [bool, list, np.asarray])
def test_a_node_does_not_pass_for_a_value(use):
    with pytest.raises(TypeError):
        use(node(None))


def test_the_innermost_scope_wins_and_ends_with_its_block():
    with gy.device("/gpu:0"):
        with pytest.raises(ZeroDivisionError), gy.device("/cpu:0"):
            _ = 1 / 0
        with gy.device("/gpu:1"):
            inner = node()
        with gy.device(None):
            lifted = node()
        with gy.colocate_with(inner):
            following = node()
        outer = node()
    made = [inner, lifted, following, outer, node()]
    assert [n.device for n in made] == ["/gpu:1", "", "", "/gpu:0", ""]


def test_scopes_do_not_leak_between_threads():
    everyone_inside, seen = threading.Barrier(4), {}

    def build(hint):
        with gy.device(hint):
            everyone_inside.wait()
            seen[hint] = node().device
            everyone_inside.wait()

    threads = [threading.Thread(target=build, args=(f"/gpu:{i}",)) for i in range(4)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert seen == {f"/gpu:{i}": f"/gpu:{i}" for i in range(4)}


def test_scopes_survive_await_and_do_not_leak_between_tasks():
    async def build(hint):
        with gy.device(hint):
            await asyncio.sleep(0)
            return node().device

    async def main():
        return await asyncio.gather(build("/gpu:0"), build("/gpu:1"), build("cpu"))

    assert asyncio.run(main()) == ["/gpu:0", "/gpu:1", "cpu"]


@pytest.mark.parametrize(
    "content",
    [
        b"",
        b'{"nodes": [{"name"',
        b"[]",
        b'{"nodez": []}',
        b'{"nodes": 3}',
        b"\xff\x00\x80",
        b"[" * 10**5,
    ],
    ids=lambda content: repr(content[:20]),
)
def test_a_malformed_graph_file_is_refused_by_name(tmp_path, content):
    path = tmp_path / "broken.json"
    path.write_bytes(content)
    with pytest.raises(gy.InvalidArgumentError, match=r"broken\.json"):
        gy.load_graph(path)


def test_a_missing_graph_file_is_refused_by_name(tmp_path):
    with pytest.raises(gy.NotFoundError, match=r"absent\.json"):
        gy.load_graph(tmp_path / "absent.json")


def test_errors_survive_pickling():
    with pytest.raises(gy.Error) as caught:
        gy.add(node(2), node(3), name="total")
    copy = pickle.loads(pickle.dumps(caught.value))
    assert (type(copy), str(copy)) == (gy.InvalidArgumentError, str(caught.value))
    assert (copy.reason, copy.fields["node"]) == ("SHAPE_MISMATCH", "total")
