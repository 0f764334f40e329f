"""The API as a program sees it that has none of our clients."""

import base64
import json
import shutil
import subprocess

import grpc
import numpy as np
import pytest
from gpuyard._api import messages
from harness import ROOT, eventually
from raw_api import calls, echo_request, stream_part


def grpcurl(server, *words, data=None, status=0):
    if shutil.which("grpcurl") is None:
        pytest.skip("grpcurl is not installed")
    body = [] if data is None else ["-d", json.dumps(data)]
    done = subprocess.run(
        ["grpcurl", "-plaintext", *body, server.address, *words], capture_output=True, text=True
    )
    assert done.returncode == status, done.stderr
    return done.stdout + done.stderr


def test_reflection_and_health(server):
    assert "gpuyard.v1.JobService" in grpcurl(server, "list")
    for service in ("", "gpuyard.v1.JobService"):
        assert "SERVING" in grpcurl(
            server, "grpc.health.v1.Health/Check", data={"service": service}
        )


def test_grpcurl_takes_a_graph_file_as_it_is(server):
    graph = json.loads((ROOT / "examples/two_towers.json").read_text())
    reply = json.loads(grpcurl(server, "gpuyard.v1.JobService/Run", data={"graph": graph}))
    total = np.frombuffer(base64.b64decode(reply["outputs"][0]["data"]), np.float32)
    assert total.tolist() == [44, 56, 98, 128]


def test_errors_carry_a_standard_error_info(server):
    graph = {"nodes": [{"name": "y", "op": "Matmull"}], "outputs": ["y"]}
    text = grpcurl(server, "gpuyard.v1.JobService/Run", data={"graph": graph}, status=64 + 3)
    assert "google.rpc.ErrorInfo" in text
    assert '"reason": "UNKNOWN_OP"' in text


def test_lists_are_paged(server):
    names, token = [], ""
    while token is not None:
        request = {"page_size": 2, "page_token": token}
        page = json.loads(grpcurl(server, "gpuyard.v1.DeviceService/ListDevices", data=request))
        names.append([device["name"][8:] for device in page["devices"]])
        token = page.get("next_page_token")
    assert names == [["GPU:0", "GPU:1"], ["CPU:0"]]


@pytest.fixture
def rpc(server):
    with calls(server.address) as by_name:
        yield by_name


def stream(rpc, *parts):
    replies = rpc["RunStream"](map(stream_part, parts))
    return [messages.RunStreamResponse.FromString(reply) for reply in replies]


def test_chunks_of_any_size_fill_streamed_inputs_in_order(rpc):
    request = echo_request(5, streamed=True)
    request.inputs.add(name="unused", dtype="uint8", shape=[2], streamed=True)
    replies = stream(rpc, request, b"ab", b"", b"cde", b"zz")
    assert replies[-1].result.outputs[0].data == b"abcde"


@pytest.mark.parametrize(
    ("parts", "words"),
    [
        ([], "must begin with `start`"),
        ([b"ab"], "must begin with `start`"),
        (["start", b"ab"], "the stream ended after 2 of its 5 bytes"),
        (["start", b"ab", b"cdef"], "a chunk of 4 bytes came after 2 of its 5 bytes"),
        (["start", "start"], "a message other than a chunk"),
    ],
)
def test_a_malformed_stream_is_refused_and_holds_no_memory(rpc, pool, parts, words):
    before = pool.devices("CPU")[0].memory_live_bytes
    with pytest.raises(grpc.RpcError, match=words) as caught:
        stream(rpc, *(echo_request(5, streamed=True) if it == "start" else it for it in parts))
    assert caught.value.code() == grpc.StatusCode.INVALID_ARGUMENT
    eventually(lambda: pool.devices("CPU")[0].memory_live_bytes <= before)


def test_a_job_that_can_never_fit_is_refused_before_its_upload(rpc):
    with pytest.raises(grpc.RpcError) as caught:
        stream(rpc, echo_request(1 << 50, streamed=True))
    assert caught.value.code() == grpc.StatusCode.RESOURCE_EXHAUSTED


@pytest.mark.parametrize(
    ("size", "content", "words"),
    [
        (5, {"data": b"abc"}, "takes 5 bytes, but 3 were sent"),
        (-1, {}, "negative size"),
        (5, {"streamed": True}, "only RunStream"),
        (5, {"segment_id": 1}, "holds no segment 1"),
        (5, {"resident_id": "none"}, "no resident tensor"),
        (4 << 20, {"data": bytes(4 << 20)}, "send it to RunStream"),
    ],
    ids=lambda value: "" if isinstance(value, dict) else None,
)
def test_unary_requests_that_cannot_run(rpc, size, content, words):
    with pytest.raises(grpc.RpcError, match=words):
        rpc["Run"](echo_request(size, **content).SerializeToString())
