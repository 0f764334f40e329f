"""Tensors of every size and layout, by every way that they can travel."""

import os
import pwd
import socket

import gpuyard as gy
import grpc
import numpy as np
import pytest
from client.python.support import Forwarder, echo, random_array
from gpuyard import _channel
from gpuyard._api import messages
from gpuyard._control import Control
from harness import Server, eventually

from client.python import support

KIB, MIB = 1 << 10, 1 << 20


def random_bytes(size):
    return np.frombuffer(np.random.default_rng(size).bytes(size), np.uint8)


def test_eight_mebibytes_with_default_settings(pool):
    array = random_array(2 * MIB)
    assert echo(pool, array).tobytes() == array.tobytes()


@pytest.mark.parametrize("limit", [128, 16 * KIB, 256 * KIB, MIB, 3 * MIB, 4 * MIB])
def test_sizes_on_each_side_of_every_threshold(either_pool, limit):
    for size in (limit - 1, limit, limit + 1):
        array = random_bytes(size)
        result = echo(either_pool, array)
        assert np.array_equal(result, array)
        assert result.flags.writeable


@pytest.mark.large
def test_more_than_two_gibibytes(either_pool):
    size = 2**31 + 1
    # The period is prime, so a misplaced chunk shows.
    array = np.resize(random_bytes(1_000_003), size)
    result = echo(either_pool, array, device="/cpu:0")
    assert result.shape == (size,)
    for start in range(0, size, 64 * MIB):
        assert np.array_equal(result[start:][: 64 * MIB], array[start:][: 64 * MIB])


@pytest.mark.parametrize("shared_memory", [True, False])
def test_past_the_servers_cap_a_tensor_is_refused_before_its_upload(shared_memory):
    huge = np.broadcast_to(np.uint8(1), 2**31 + 1)
    with (
        Server("--host-memory", 256 * MIB) as server,
        Forwarder(server.address) as link,
        gy.connect(link.address, shared_memory=shared_memory) as pool,
    ):
        with pytest.raises(gy.ResourceExhaustedError) as caught:
            echo(pool, huge)
        assert int(caught.value.fields["needed_bytes"]) >= huge.size
        assert link.sent < 128 * MIB  # No more than buffers on the way take in.
        assert echo(pool, huge[:3]).tolist() == [1, 1, 1]


def test_fortran_order(pool):
    x = gy.input("x")
    array = np.asfortranarray([[1, 2, 3], [4, 5, 6]], np.float32)
    assert pool.run({"y": x + x}, {"x": array})["y"].tolist() == [[2, 4, 6], [8, 10, 12]]


@pytest.mark.parametrize("shape", [(2, 3, 4), (3, 600, 500)], ids=["small", "large"])
def test_any_layout(either_pool, shape):
    array = random_array(*shape)
    unaligned = np.frombuffer(b"\0" + array.tobytes(), np.float32, offset=1)
    for form in (
        array.T,
        array[::-1, :, ::-1],
        array.ravel()[::2],
        array.astype(">f4"),
        np.asfortranarray(array.astype(">f8")),
        np.broadcast_to(array[0, 0], shape),
        unaligned,
    ):
        assert np.array_equal(echo(either_pool, form), form)


@pytest.mark.parametrize(
    "dtype", ["float64", "float16", "bfloat16", "int32", "int64", "uint8", "int8", "bool"]
)
@pytest.mark.parametrize("shape", [(), (1_100_000,)], ids=["scalar", "large"])
def test_every_dtype(either_pool, dtype, shape):
    if dtype == "bfloat16":
        pytest.importorskip("ml_dtypes")
    array = np.asarray(np.random.default_rng(0).integers(-100, 100, shape)).astype(dtype)
    result = echo(either_pool, array)
    assert (result.dtype, result.shape, result.tobytes()) == (dtype, shape, array.tobytes())


def test_int64_is_exact(pool):
    assert echo(pool, [9007199254740993], "int64").tolist() == [9007199254740993]


@pytest.mark.parametrize("shape", [(0,), (2, 0)])
def test_empty_tensors_on_a_gpu(pool, shape):
    x = gy.input("x")
    assert pool.run({"y": x + x}, {"x": np.zeros(shape, "f4")}, device="/gpu:0")["y"].shape == shape


def test_many_tensors_of_mixed_sizes(either_pool):
    sizes = [3 * MIB, 0, 5, 300 * KIB, *range(200 * KIB, 200 * KIB + 8), 0, MIB + 1]
    inputs = {f"x{place}": random_bytes(size) for place, size in enumerate(sizes)}
    result = either_pool.run(
        {name: gy.identity(gy.input(name, "uint8")) for name in inputs}, inputs
    )
    for name, array in inputs.items():
        assert np.array_equal(result[name], array)


def test_more_large_tensors_than_a_session_has_segments(pool):
    inputs = {f"x{place}": np.full(64 * KIB, place, np.float32) for place in range(270)}
    result = pool.run({name: gy.input(name) + 1 for name in inputs}, inputs, device="/cpu:0")
    assert all(np.array_equal(result[name], array + 1) for name, array in inputs.items())


def test_a_small_request_with_a_large_answer(either_pool):
    a, b = random_array(1500, 1), random_array(1, 1500)
    assert np.array_equal(either_pool.run({"y": gy.constant(a) + b})["y"], a + b)


def test_a_large_results_memory_is_used_again_only_after_its_last_view(either_pool):
    def filled(value):
        return echo(either_pool, np.full((8, 5 * MIB), value, np.uint8))

    first = filled(1)
    address, view = first.ctypes.data, first[3:].T[::2]
    del first
    second = filled(2)
    assert second.ctypes.data != address
    assert (view == 1).all()
    view[...] = 9
    del view
    third = filled(3)
    assert third.ctypes.data == address
    assert (second == 2).all()
    assert (third == 3).all()


def test_an_output_takes_an_inputs_segment_only_after_its_last_reader(pool):
    a, x = random_array(512, 512), gy.input("x")

    def host_bytes(outputs, *expected):
        result = pool.run(outputs, {"x": a}, device="/cpu:0")
        for name, array in zip(outputs, expected, strict=True):
            np.testing.assert_allclose(result[name], array, rtol=1e-5)
        return sum(use.peak_bytes for use in result.memory)

    assert host_bytes({"y": x + 1}, a + 1) < a.nbytes
    assert host_bytes({"y": x + 1, "z": x * 2}, a + 1, a * 2) >= a.nbytes
    host_bytes({"y": x + 1, "x": x}, a + 1, a)
    host_bytes({"y": x + x.T}, a + a.T)
    host_bytes({"y": x + 1, "row": x[3], "again": x + 1}, a + 1, a[3], a + 1)
    host_bytes({"y": x / gy.reduce_max(x)}, a / a.max())


def test_foreign_arrays(pool):
    array = random_array(4, 6)[:, ::2]

    class OnlyArray:
        def __array__(self, dtype=None, copy=None):
            return array

    class OnlyDLPack:
        def __dlpack__(self, **options):
            return array.__dlpack__(**options)

        def __dlpack_device__(self):
            return array.__dlpack_device__()

    for value in (OnlyArray(), OnlyDLPack()):
        assert np.array_equal(pool.run({"y": gy.input("x") + value}, {"x": value})["y"], 2 * array)
        assert np.array_equal(pool.put(value).numpy(), array)


def test_a_local_client_is_known_and_its_tensors_bypass_the_socket(server):
    with Forwarder(server.address) as link, gy.connect(link.address) as pool:
        assert pool.user == pwd.getpwuid(os.getuid()).pw_name
        # More than a session has segments, so each must have been released.
        arrays = [np.full(64 * KIB, turn, np.float32) for turn in range(300)]
        results = [echo(pool, array) for array in arrays]
        assert all(map(np.array_equal, results, arrays))
        assert link.sent + link.received < arrays[0].nbytes * 2


def test_a_port_forward_from_another_network_streams(tmp_path):
    support.need_network_namespace()
    array = random_array(2 * MIB)
    with (
        Server(listen=f"unix:{tmp_path}/s", prefix=support.NEW_NETWORK) as server,
        Forwarder(server.address) as link,
        gy.connect(link.address) as pool,
    ):
        assert pool.user.startswith("guest:")
        assert np.array_equal(echo(pool, array), array)
        assert min(link.sent, link.received) > array.nbytes
        assert np.array_equal(pool.put(array).numpy(), array)


def test_a_session_can_neither_open_nor_name_anothers_segment(server):
    with gy.connect(server.address) as owner, gy.connect(server.address) as other:
        own_session, other_session = owner._first._session, other._first._session
        segment_id, mapping = own_session.allocate(MIB, Control(None))
        mapping[:4] = b"mine"
        node = {"name": "x", "op": "Input", "attributes": {"dtype": "uint8"}}
        request = messages.RunRequest(
            graph=messages.Graph.FromString(
                gy.load_graph({"nodes": [node], "outputs": ["x"]})._encoded
            ),
            inputs=[messages.Tensor(name="x", dtype="uint8", shape=[4], segment_id=segment_id)],
        ).SerializeToString()

        with pytest.raises(gy.Error, match="cannot map"):
            other_session.read(segment_id, 4, Control(None))
        other_session.release([segment_id])
        with grpc.insecure_channel(server.address, [("grpc.enable_http_proxy", 0)]) as channel:
            run = channel.unary_unary("/gpuyard.v1.JobService/Run")
            for metadata in (other_session.metadata, None):
                with pytest.raises(grpc.RpcError):
                    run(request, metadata=metadata)
            answer = messages.RunResponse.FromString(run(request, metadata=own_session.metadata))
        assert answer.outputs[0].data == b"mine"


def test_nothing_of_linux_is_needed_to_reach_a_server(server):
    script = """if True:
        import grpc, numpy, google.protobuf.json_format, mmap, os, shutil, socket, subprocess, sys
        sys.platform = "win32"
        del socket.AF_UNIX, socket.recv_fds, mmap.MAP_SHARED, mmap.MAP_POPULATE, os.getuid, os.fork
        sys.modules.update(fcntl=None, pwd=None, resource=None, termios=None)
        import gpuyard as gy
        with gy.connect() as pool:
            print(pool.user[:6], pool.put(numpy.ones(2**20)).numpy().sum())
    """
    assert support.python("-c", script, address=server.address) == "guest: 1048576.0\n"


@pytest.mark.parametrize("host", ["127.0.0.1", "localhost"])
def test_local_calls_ignore_the_proxy(server, host):
    address = server.address.replace("127.0.0.1", host)
    with socket.create_server(("127.0.0.1", 0)) as proxy:
        proxy.setblocking(False)
        url = f"http://127.0.0.1:{proxy.getsockname()[1]}"
        env = dict.fromkeys(["http_proxy", "https_proxy", "grpc_proxy"], url)
        env |= dict.fromkeys(["no_proxy", "no_grpc_proxy"], "")
        script = "import gpuyard as gy; print(gy.connect().run({'y': gy.constant(1) + 1})['y'])"
        assert support.python("-c", script, address=address, env=env) == "2.0\n"
        with pytest.raises(BlockingIOError):
            proxy.accept()


def test_quiet_calls_outlast_many_keepalive_pings(own_server, monkeypatch):
    monkeypatch.setattr(_channel, "_KEEPALIVE_MS", 50)
    unary, streamed = np.ones(1, np.float32), np.ones(MIB, np.float32)
    with (
        Forwarder(own_server.address) as link,
        gy.connect(link.address, shared_memory=False) as pool,
    ):
        with support.frozen_cpu(pool):
            futures = [pool.run_future(support.doubling(), {"x": x}) for x in (unary, streamed)]
            eventually(lambda: support.cpu(pool).jobs == 2 and link.sent > streamed.nbytes)
            # A server with gRPC's defaults hangs up at the third.
            for _ in range(7):
                eventually(lambda before=link.sent: link.sent > before)
        assert all((future.result()["y"] == 2).all() for future in futures)
        assert link.connections == 1
