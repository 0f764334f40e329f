"""Whole models on cards. ONNX Runtime is real, but its CUDA provider is the stand-in's."""

import contextlib
import shutil
import struct
import subprocess

import gpuyard as gy
import pytest
from harness import BIN, Server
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
