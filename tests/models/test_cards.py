"""Whole models on cards. ONNX Runtime is real, but its CUDA provider is the stand-in's."""

import contextlib
import shutil
import signal
import struct
import subprocess

import gpuyard as gy
import numpy as np
import pytest
from harness import BIN, Server, run_cli, send_signal
from models.samples import parsed

# The sanitizers' runtimes must be the first library to load.
pytestmark = pytest.mark.release_only

MODEL = parsed("m (float[2] x) => (float[2] y) { y = Mul(x, x) }")
PTX, CUBIN = 1, 2


def fat_binary(images):
    body = b"".join(struct.pack("<HHIQ12xI40x", kind, 0x101, 64, 8, arch) for kind, arch in images)
    return struct.pack("<IHHQ", 0xBA55ED50, 1, 16, len(body)) + body


@pytest.fixture
def connect(tmp_path):
    """Starts a server whose provider has code for these targets."""
    library = shutil.copy(BIN.parent / "standin/libonnxruntime_cuda.so.1", tmp_path)

    def start(images, gpus, **settings):
        (tmp_path / "code").write_bytes(fat_binary([(CUBIN, 60)]) + fat_binary(images) * 3)
        provider = tmp_path / "libonnxruntime_providers_cuda.so"
        section = f".nv_fatbin={tmp_path}/code"
        subprocess.run(["objcopy", "--add-section", section, library, provider], check=True)
        server = Server(
            standin_gpus=gpus,
            inner_prefix=["env", f"LD_PRELOAD={library}"],
            env={"STANDIN_STATE_DIR": tmp_path, **settings},
        )
        return stack.enter_context(gy.connect(stack.enter_context(server).address))

    with contextlib.ExitStack() as stack:
        yield start


def run_on(pool, device, **options):
    with gy.device(device):
        outputs = gy.model(MODEL, **options)(gy.input("x", "float32", [2]))
    result = pool.run({"y": outputs}, {"x": [2, 3]})
    assert result["y"].tolist() == [4, 9]
    return result


def way_on(pool, gpu):
    return str(run_on(pool, f"/gpu:{gpu}").log())


@pytest.mark.parametrize(
    ("images", "whole"),
    [
        ([(CUBIN, 70), (CUBIN, 80)], [False, True, False]),
        ([(CUBIN, 70), (PTX, 80)], [False, True, True]),
    ],
)
def test_a_card_that_the_provider_has_no_code_for_runs_models_op_by_op(connect, images, whole):
    pool = connect(images, 3, STANDIN_COMPUTE_CAPABILITY="0:61,1:86,2:90")
    ways = [way_on(pool, gpu) for gpu in range(3)]
    assert ["whole, in ONNX Runtime" in way for way in ways] == whole
    assert (
        "op by op, as this build of ONNX Runtime has no code for compute capability 6.1" in ways[0]
    )
    with pytest.raises(gy.FailedPreconditionError, match=r"capability 6\.1; run it op by op"):
        run_on(pool, "/gpu:0", run="whole")


def test_a_card_that_allows_one_process_runs_models_op_by_op(connect):
    pool = connect([(CUBIN, 90)], 2, STANDIN_COMPUTE_MODE="0:3")
    assert "op by op, as the GPU's compute mode is EXCLUSIVE_PROCESS" in way_on(pool, 0)
    assert "whole" in way_on(pool, 1)


def test_errors_of_the_device_are_not_blamed_on_the_model(connect, tmp_path):
    pool = connect([(CUBIN, 90)], 1)
    start = "Non-zero status code returned while running Mul node. Name:'' Status Message: "
    for cause, kind in [
        ("CUDA failure 700: an illegal memory access was encountered", gy.AbortedError),
        ("CUDA error cudaErrorNoKernelImageForDevice:no kernel image", gy.AbortedError),
        ("CUBLAS failure 13: CUBLAS_STATUS_EXECUTION_FAILED", gy.AbortedError),
        ("CUDNN failure 5000: CUDNN_STATUS_EXECUTION_FAILED", gy.AbortedError),
        ("left operand cannot broadcast on dim 0", gy.InvalidArgumentError),
    ]:
        (tmp_path / "STANDIN_ONNX_ERROR").write_text(start + cause)
        with pytest.raises(kind, match=cause):
            run_on(pool, "/gpu:0")
    (tmp_path / "STANDIN_ONNX_ERROR").unlink()
    assert "whole" in way_on(pool, 0)


SQUARES = parsed(
    "m (float[N] x) => (float[N] y, float z) { y = Mul(x, x) z = Gather(x, last) }",
    last=np.array(-1),
)


def crossings(result):
    return sorted((it.source[-5:], it.destination[-5:], it.size_bytes) for it in result.copies)


def test_resident_tensors_stay_on_the_card_through_whole_models(connect):
    pool = connect([(CUBIN, 90)], 1)
    x = np.arange(300_000, dtype=np.float32) % 7
    model = gy.model(SQUARES, run="whole")
    resident = pool.put(x, device="/gpu:0")
    for _ in range(2):
        result = pool.run(model, {"x": resident}, device="/gpu:0", keep="y")
        assert result["z"] == x[-1]
        assert crossings(result) == [("GPU:0", "host", 4)]
        np.testing.assert_array_equal(result["y"].numpy(), x * x)

    # Nor do they leave it between an op, a model and another model.
    first, _ = model(gy.input("x", "float32", x.shape) + 1)
    second, _ = model(first)
    result = pool.run({"y": second - 1}, {"x": resident}, device="/gpu:0")
    np.testing.assert_array_equal(result["y"], (x + 1) ** 4 - 1)
    assert [it for it in crossings(result) if it[2] > 4] == [("GPU:0", "host", x.nbytes)]


def test_a_lease_takes_a_card_whose_memory_a_model_has_open(connect):
    pool = connect([(CUBIN, 90)], 1)
    model, x = gy.model(SQUARES, run="whole"), np.arange(5, dtype=np.float32)
    y = pool.run(model, {"x": pool.put(x, device="/gpu:0")}, device="/gpu:0", keep="y")["y"]
    with pool.lease():
        np.testing.assert_array_equal(y.numpy(), x**2)
    np.testing.assert_array_equal(pool.run(model, {"x": y}, device="/gpu:0")["y"], x**4)


def test_a_model_does_not_read_the_memory_of_a_worker_that_died(connect):
    pool = connect([(CUBIN, 90)], 1)
    model, x = gy.model(SQUARES, run="whole"), np.arange(5, dtype=np.float32)
    resident = pool.put(x, device="/gpu:0")
    pool.run(model, {"x": resident}, device="/gpu:0")
    send_signal(pool.devices()[0].worker_pid, signal.SIGKILL)
    with pytest.raises(gy.DataLossError):
        pool.run(model, {"x": resident}, device="/gpu:0")
    resident = pool.put(x, device="/gpu:0")
    np.testing.assert_array_equal(pool.run(model, {"x": resident}, device="/gpu:0")["y"], x**2)


@pytest.mark.parametrize(
    "setting",
    [
        {"STANDIN_IPC_EXPORT_RESULT": "801"},
        {"STANDIN_IPC_OPEN_RESULT": "801"},
        {"STANDIN_SPOIL_PEER_COPIES": "1"},
    ],
)
def test_a_card_that_cannot_share_memory_passes_tensors_through_the_host(connect, setting):
    pool = connect([(CUBIN, 90)], 1, **setting)
    model, x = gy.model(SQUARES, run="whole"), np.arange(5, dtype=np.float32)
    result = pool.run(model, {"x": pool.put(x, device="/gpu:0")}, device="/gpu:0")
    np.testing.assert_array_equal(result["y"], x**2)
    assert ("host", "GPU:0", x.nbytes) in crossings(result)
    assert "whole models go through the host" in run_cli("doctor", "--address", pool.address)


def test_only_a_fast_job_gets_a_replica_with_tf32(connect):
    pool = connect([(CUBIN, 90)], 1)
    model, x = gy.model(SQUARES, run="whole"), np.float32([1 + 2**-15])
    for precision in ("strict", "fast", "strict"):
        result = pool.run(model, {"x": x}, device="/gpu:0", precision=precision)
        assert result["z"] == (1 if precision == "fast" else x[0])
        assert any("TF32" in it for it in result.shortcuts) == (precision == "fast")
