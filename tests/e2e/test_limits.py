"""Past a limit the refusal names it, and the server goes on."""

import json
import re
import signal
import threading

import gpuyard as gy
import grpc
import numpy as np
import pytest
from gpuyard._api import field, messages, tag
from harness import ROOT, Server, eventually, run_cli, send_signal
from raw_api import calls, echo_request, error_details, stream_part
from reference import plus_one


def refusal(call, *arguments):
    with pytest.raises(grpc.RpcError) as caught:
        list(call(*arguments))
    return caught.value


def limit_of(error):
    return error_details(error)["ErrorInfo"].metadata["limit"]


def with_shape(shape):
    request = echo_request(1, streamed=True)
    request.inputs[0].shape[:] = shape
    return request.SerializeToString()


def with_node(encoded, count=1):
    return field(tag("RunRequest", "graph"), field(tag("Graph", "nodes"), encoded) * count)


def nested(depth):
    value = b""
    for _ in range(depth):
        value = field(b"\x32", field(b"\n", value))  # A Value that is a list of one.
    entry = field(b"\n", b"value") + field(b"\x12", value)
    return with_node(field(tag("Node", "attributes"), field(b"\n", entry)))


@pytest.mark.parametrize(
    ("limit", "make"),
    [
        ("rank", lambda: with_shape([1] * 17)),
        ("tensor_bytes", lambda: with_shape([1 << 32, 1 << 32])),
        ("tensor_bytes", lambda: with_shape([(1 << 63) - 1, 3])),
        (
            "name_bytes",
            lambda: with_node(messages.Node(name="n" * 1025, op="Input").SerializeToString()),
        ),
        ("nesting", lambda: nested(2000)),
        ("nodes", lambda: with_node(b"", (1 << 20) + 1)),
        ("message_fields", lambda: with_node(field(tag("Node", "inputs"), b"") * (1 << 24))),
    ],
)
def test_a_request_past_a_limit(server, pool, limit, make):
    start = [field(tag("RunStreamRequest", "start"), make())]
    with calls(server.address, key="a" * 64) as rpc:
        for method in ("RunStream", "SubmitJob"):
            assert limit_of(refusal(rpc[method], iter(start))) == limit
    assert pool.run(plus_one(), {"x": [1]})["y"] == 2


def test_a_model_that_could_never_be_held_is_refused_before_its_upload(server):
    with calls(server.address, key="a" * 64) as rpc:
        for size in (1 << 45, (1 << 63) - 1, -1):
            files = [{"name": name, "size_bytes": size, "sha256": "0" * 64} for name in ("", "w")]
            start = messages.UploadModelRequest(start={"files": files}).SerializeToString()
            error = refusal(rpc["UploadModel"], iter([start]))
            assert error.code().name in ("INVALID_ARGUMENT", "RESOURCE_EXHAUSTED")
            assert "ended" not in error.details()


@pytest.mark.large
def test_a_chain_of_a_million_nodes(start):
    request, count = echo_request(1, data=b"\x07"), 1_000_000
    request.graph.outputs[0] = f"n{count - 1}"
    for i in range(count):
        request.graph.nodes.add(name=f"n{i}", op="Abs", inputs=[f"n{i - 1}" if i else "x"])
    with calls(start().server.address) as rpc:
        reply = messages.RunResponse.FromString(rpc["Run"](request.SerializeToString()))
    assert (reply.outputs[0].data, reply.report.summarized) == (b"\x07", True)


@pytest.fixture
def stalled():
    """Gives uploads that stop after a few bytes, until the test ends."""
    ended = threading.Event()

    def upload(start=None):
        yield start or stream_part(echo_request(1 << 20, streamed=True))
        yield stream_part(b"abc")
        ended.wait()

    yield upload
    ended.set()


def test_uploads_that_stall_or_lie_leave_nothing_behind(start, stalled):
    pool = start("--stall-timeout", 1)
    model = messages.UploadModelRequest(start={"files": [{"size_bytes": 99, "sha256": "0" * 64}]})
    with calls(pool.server.address, key="a" * 64) as rpc:
        waiting = [
            rpc["SubmitJob"].future(stalled()),
            rpc["UploadModel"].future(stalled(model.SerializeToString())),
        ]
        errors = [refusal(rpc["RunStream"], stalled()), *(call.exception() for call in waiting)]
        assert list(map(limit_of, errors)) == ["stall_timeout"] * 3
        for sent in (b"ab", b"abcdef"):
            parts = map(stream_part, (echo_request(5, streamed=True), sent))
            assert refusal(rpc["SubmitJob"], parts).code() == grpc.StatusCode.INVALID_ARGUMENT
    eventually(lambda: not pool.devices()[0].memory_live_bytes)
    eventually(lambda: not list(pool.server.folder.glob("jobs/*")))


def test_too_many_streams(start, stalled):
    pool = start("--max-streams", 1)
    with calls(pool.server.address) as rpc:
        first = rpc["RunStream"](stalled())
        eventually(lambda: pool.jobs(active_only=True))
        assert limit_of(refusal(rpc["RunStream"], stalled())) == "max_streams"
        assert limit_of(refusal(rpc["WatchDevices"], b"")) == "max_streams"
        assert pool.run(plus_one(), {"x": [1]})["y"] == 2
        first.cancel()


@pytest.mark.parametrize(("flag", "value"), [("max-jobs", 1), ("request-memory", "150KiB")])
def test_overload_says_when_to_try_again(start, flag, value):
    pool = start("--emulate-gpus", 1, f"--{flag}", value)
    inputs = {"x": np.zeros(100 << 10, np.uint8)}
    pool.run(plus_one("uint8"), inputs, device="gpu")
    worker = pool.devices()[0].worker_pid
    send_signal(worker, signal.SIGSTOP)
    first = pool.run_future(plus_one("uint8"), inputs, device="gpu")
    eventually(lambda: pool.jobs(active_only=True))
    with calls(pool.server.address) as rpc:
        error = refusal(
            rpc["Run"], echo_request(100 << 10, data=bytes(100 << 10)).SerializeToString()
        )
    assert error.code() == grpc.StatusCode.RESOURCE_EXHAUSTED
    assert f"--{flag}" in error.details()
    assert error_details(error)["RetryInfo"].retry_delay.seconds == 1
    send_signal(worker, signal.SIGCONT)
    assert first.result()["y"].all()


@pytest.mark.parametrize(
    "line",
    [
        "emulate-gups = 2",
        "max-jobs = many",
        'log-level = "loud"',
        "job-disk = 0",
        "# Old line ends\rmax-jobs = 1",
        "[limits]\nmax-jobs = 1",
    ],
)
def test_a_mistake_in_the_config_file_names_its_line(tmp_path, line):
    (tmp_path / "server.toml").write_text(f'# Ours\ngpus = "none"\n{line}\ncpu-devices = 1\n')
    with pytest.raises(RuntimeError, match=r"server\.toml, line [34]: "):
        Server("--config", tmp_path / "server.toml")


def test_the_manual_lists_every_limit_and_flag():
    sources = [
        file for name in ("common", "proto", "server") for file in (ROOT / name).rglob("*.cc")
    ]
    code = "".join(file.read_text() for file in sources)
    limits = set(re.findall(r'(?:\{"limit", |TryLater\("\w+", )"(\w+)"', code))
    limits.discard("delta")  # Range's operands.
    assert len(limits) > 10
    assert limits <= set(re.findall(r"`(\w+)`", (ROOT / "docs/limits.md").read_text()))
    flags = set(re.findall(r'"(--[a-z-]+)"', (ROOT / "server/app/options.cc").read_text()))
    manual = "".join((ROOT / "docs" / page).read_text() for page in ("server.md", "limits.md"))
    assert flags <= set(re.findall(r"`(--[a-z-]+)", manual))


def test_names_stay_text(machine, tmp_path):
    name = "../a\"]; */ #error\\ '); DROP TABLE jobs; -- <b>&{}%s"
    noisy = f"{name}\x1b[2J\nforged line"
    pool = machine.start("--log-level", "debug", "--log-format", "json")
    address, graph = pool.server.address, {name: gy.tanh(gy.input("x"), name=name)}
    job = pool.submit(graph, {"x": [0]}, device="/gpu:0", trace=True, request_id=noisy)
    assert job.result()[name] == 0
    assert any(name in event["name"] for event in json.loads(job.result().trace)["traceEvents"])
    with pytest.raises(gy.InvalidArgumentError, match="control"):
        pool.run({"y": gy.tanh(gy.input("x"), name=noisy)}, {"x": [0]})

    pool.lease(1, duration=600, purpose=noisy)
    pool.drain("/gpu:3", noisy)
    odd = pool.submit({noisy: gy.input("x")}, {"x": [0]})
    shown = [run_cli(*words, "--address", address) for words in (["lease"], ["devices"], ["top"])]
    for id in (job.id, odd.id):
        shown.append(run_cli("result", id, "--output-dir", tmp_path / "a/b", "--address", address))
    assert not any("\x1b" in text or "\nforged" in text for text in shown)
    assert len(list(tmp_path.glob("a/b/*.npy"))) == len(list(tmp_path.glob("a/**/*.npy"))) == 2
    assert all(json.loads(line) for line in pool.server.log().splitlines())
    assert len(pool.jobs()) >= 2
