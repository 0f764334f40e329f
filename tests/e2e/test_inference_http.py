"""The inference protocol over HTTP: what curl gets, and what bad or hostile clients get."""

import contextlib
import gzip
import json
import os
import random
import re
import resource
import subprocess
import zlib
from concurrent.futures import ThreadPoolExecutor

import gpuyard as gy
import numpy as np
import pytest
from harness import BIN, ROOT, eventually
from inference_api import DATATYPES, TINY_CALL, edge_values, publish, read_answer, serving

TINY_OUTPUTS = {"y": [5, 0], "before": [5, -2]}
JSON_LENGTH = "Inference-Header-Content-Length"


@pytest.fixture(scope="module")
def shared():
    with serving("--emulate-gpus", 1) as server:
        yield server


@pytest.fixture
def http(shared):
    return shared.http


def tiny_with(**changes):
    return {"inputs": [TINY_CALL["inputs"][0] | changes]}


def head(path, length, *lines):
    lines = (f"POST {path} HTTP/1.1", "Host: localhost", f"Content-Length: {length}", *lines)
    return "".join(f"{line}\r\n" for line in (*lines, "")).encode()


def test_the_manuals_commands_print_what_it_shows():
    manual = (ROOT / "docs/inference.md").read_text()
    commands = re.search(r"```sh\n(gpuyard models publish.*?)```", manual, re.S)[1]
    shown = json.loads(re.search(r"```json\n(.*?)```", manual, re.S)[1])
    with serving(models=()) as server:
        env = {"PATH": f"{BIN}:{os.environ['PATH']}", "GPUYARD_ADDRESS": server.address}
        script = commands.replace("127.0.0.1:7462", server.http.address)
        printed = subprocess.check_output(
            ["sh", "-ec", script], cwd=ROOT, env=os.environ | env | {"no_proxy": "*"}, text=True
        )
    answer = json.loads(printed[printed.index('{"model_name"') :])
    assert answer.pop("parameters").keys() == shown.pop("parameters").keys()
    assert answer == shown


def test_every_datatype_comes_back_exactly_as_json(http):
    sent = {name: edge_values(name) for name in DATATYPES}
    inputs = [
        # The data is nested, and comes before its datatype.
        {"data": array.tolist(), "shape": [2, 3], "name": name, "datatype": name}
        for name, array in sent.items()
    ]
    answer = http.infer("echo", json.dumps({"inputs": inputs}, default=bytes.decode))
    for name, array in sent.items():
        data = answer.outputs()[f"out_{name}"]
        if name == "BYTES":
            assert [it.encode() for it in data] == array.ravel().tolist()
        else:
            assert np.array(data, array.dtype).tobytes() == array.tobytes(), name


def test_floats_of_any_bits_survive_json(http):
    x = np.random.default_rng(0).integers(0, 2**32, 20_000, np.uint32).view(np.float32)
    x = x[~np.isnan(x) & (np.abs(x) > 1e-37)]
    call = {"inputs": [{"name": "x", "shape": [len(x)], "datatype": "FP32", "data": x.tolist()}]}
    assert np.array_equal(np.array(http.infer("negate", call).outputs()["y"], np.float32), -x)


def test_a_body_as_people_send_it_gives_the_same(http):
    text = json.dumps(TINY_CALL | {"outputs": None, "more": [{"a": None}]}, indent=2).encode()
    for body, headers in [
        (b"\xef\xbb\xbf" + text.replace(b"\n", b"\r\n") + b"\r\n", {}),
        (text, {"Content-Type": "application/x-www-form-urlencoded"}),
        (text + b" " * 20_000, {"Content-Type": "application/x-www-form-urlencoded"}),
        (gzip.compress(text), {"Content-Encoding": "gzip"}),
        (zlib.compress(text), {"Content-Encoding": "deflate"}),
        (iter([text[:7], text[7:]]), {}),
        (text, {JSON_LENGTH: len(text), "Range": "bytes=0-3"}),
        (tiny_with(data=[[3.0, 1e0]]), {}),
    ]:
        assert http.infer("tiny", body, headers).outputs() == TINY_OUTPUTS


def test_a_body_may_be_one_bare_input(http):
    answer = http.infer("tiny", np.float32([[3, 1], [0, 1]]).tobytes(), {JSON_LENGTH: 0})
    length = int(answer.headers[JSON_LENGTH])
    assert [it["shape"] for it in json.loads(answer.body[:length])["outputs"]] == [[2, 2]] * 2
    assert np.frombuffer(answer.body[length:], np.float32).tolist() == [5, 0, 2, 1, 5, -2, 2, 1]
    assert http.infer("parse", b"2.5", {JSON_LENGTH: 0}).body.endswith(np.float32(2.5).tobytes())


def test_requests_follow_one_another_on_a_connection(http):
    body = json.dumps(TINY_CALL).encode()
    with http.connect() as connection:
        connection.sendall(b"POST /v2/repository/index HTTP/1.1\r\n\r\n")
        assert {"name": "tiny", "version": "1", "state": "READY", "reason": ""} in read_answer(
            connection
        ).json()
        connection.sendall(head("/v2/models/tiny/infer", len(body), "Expect: 100-continue"))
        assert connection.recv(100) == b"HTTP/1.1 100 Continue\r\n\r\n"
        connection.sendall(body)
        assert read_answer(connection).outputs() == TINY_OUTPUTS


BINARY = tiny_with(data=None, parameters={"binary_data_size": 8})
STRINGS = {"name": "text", "datatype": "BYTES", "shape": [1]}


@pytest.mark.parametrize(
    ("body", "words"),
    [
        ("", "ends too soon"),
        ("[]", "expected an object"),
        ('{"inputs": [],}', "at byte 14"),
        ("{'inputs': []}", "double quotes"),
        (b'{"id": "\xff"}', "not UTF-8"),
        ('{"id": "\\ud800"}', "bad escape"),
        (json.dumps(TINY_CALL) + "{}", "more follows"),
        ('{"a": ' + "[" * 1_000_000, "64 nested"),
        ('{"inputs": [{"datatype": "FP32", "data": ' + "[" * 1_000_000, "64 nested"),
        ('{"outputs": [' + "{}," * 5000 + "{}]}", "4096 outputs"),
        ({}, 'lacks the input "x"'),
        ({"inputs": TINY_CALL["inputs"] * 2}, "twice"),
        ({"inputs": [{"name": "x", "data": [1]}]}, "needs a"),
        (tiny_with(name="z"), 'no input named "z"; it has "x"'),
        (tiny_with(datatype="float32"), "is not a datatype"),
        (tiny_with(datatype="INT32"), "takes FP32, not INT32"),
        (tiny_with(shape=[2]), "takes shape [?, 2], not [2]"),
        (tiny_with(shape=[-1, 2]), "not negative"),
        (tiny_with(shape=[2**40, 2]), 'but "data" has 2'),
        (tiny_with(shape=[2**62, 2**62]), "input"),
        (tiny_with(shape=[1] * 17), "at most 16"),
        (tiny_with(data=[1, "2"]), "expected a number"),
        (tiny_with(data=[1, None]), "expected a number"),
        (tiny_with(data=[1, 1e39]), "FP32 cannot hold 1e+39"),
        (tiny_with(datatype="UINT8", data=[1, 256]), "UINT8 cannot hold 256"),
        (tiny_with(datatype="INT64", data=[1, 1.5]), "INT64 cannot hold 1.5"),
        (BINARY, "only 0 bytes are left"),
        (TINY_CALL | {"outputs": [{"name": "z"}]}, 'no output named "z"'),
        (TINY_CALL | {"parameters": {"priority": -1}}, "priority must be"),
        (TINY_CALL | {"parameters": {"timeout": "1s"}}, "timeout must be"),
    ],
    ids=lambda value: str(value)[:30],
)
def test_a_bad_body_is_refused_with_its_cause(http, body, words):
    answer = http.infer("tiny", body)
    assert answer.status == 400
    assert words in answer.json()["error"]


def test_bad_binary_data_is_refused(http):
    def refusal(model, call, data, length=None):
        text = json.dumps(call).encode()
        answer = http.infer(model, text + data, {JSON_LENGTH: length or len(text)})
        assert answer.status in (400, 413)
        return answer.json()["error"]

    def strings(data, count=1):
        parameters = {"binary_data_size": len(data)}
        return refusal(
            "parse", {"inputs": [STRINGS | {"shape": [count], "parameters": parameters}]}, data
        )

    assert "1 more bytes" in refusal("tiny", BINARY, bytes(9))
    assert "must be the length" in refusal("tiny", BINARY, bytes(8), 10**6)
    assert "must be the length" in refusal("tiny", BINARY, bytes(8), "-1")
    assert "ends after 0" in strings(b"\xff\xff\xff\xff1")
    assert "ends after 1" in strings(b"\1\0\0\0001", 2**40)
    assert "not UTF-8" in strings(b"\1\0\0\0\xff")
    assert "padded to the longest" in strings(b"\0\0\1\0" + b"1" * 2**16 + bytes(4 * 9999), 10_000)


def test_mangled_requests_never_harm_the_server(http):
    chance, whole = random.Random(3), json.dumps(TINY_CALL).encode()
    for _ in range(150):
        body = bytearray(whole)
        for _ in range(chance.randint(1, 3)):
            body[chance.randrange(len(body))] = chance.choice(b'[]{}",:\\-0e.9\0\xff')
        answer = http.infer("tiny", bytes(body))
        assert answer.status == 200 or (answer.status == 400 and answer.json()["error"])
        # Python is the judge of what is JSON.
        if answer.status == 200:
            json.loads(body)


def test_wrong_routes_and_unsupported_extensions_are_named(http):
    assert http.ask("GET", "/v2/models/tiny/infer").headers["Allow"] == "POST"
    assert http.ask("GET", "/v1/" + "a/" * 3000).json()["reason"] == "NO_SUCH_ROUTE"
    assert http.infer("tiny/versions/2").status == 404
    assert "whole number" in http.infer("tiny/versions/latest").json()["error"]
    top = TINY_CALL | {"outputs": [{"name": "y", "parameters": {"classification": 1}}]}
    assert http.infer("tiny", top).status == 501
    assert (
        "multipart"
        in http.infer("tiny", "a", {"Content-Type": "multipart/form-data"}).json()["error"]
    )
    for request in (b"\x16\x03\x01\r\n", b"GET /v2 HTTP/1.1\r\n" + b"a: b\r\n" * 10_000):
        with http.connect() as connection:
            connection.sendall(request)
            assert "not valid HTTP" in read_answer(connection).json()["error"]


def test_a_body_that_is_too_large_is_refused_before_it_comes(http):
    with http.connect() as connection:
        connection.sendall(head("/v2/models/tiny/infer", 1 << 40))
        answer = read_answer(connection)
    assert (answer.status, answer.json()["reason"]) == (413, "LIMIT_EXCEEDED")
    bomb = http.infer("tiny", gzip.compress(b" " * (64 << 20), 1), {"Content-Encoding": "gzip"})
    assert bomb.status == 413
    assert "expands" in bomb.json()["error"]


def test_a_refused_body_is_never_read_as_a_request(http):
    hidden = b"GET /v2 HTTP/1.1\r\n\r\n"
    for method in (b"POST /nothing", b"GET /v2/health/live"):
        with http.connect() as connection, connection.makefile("rb") as stream:
            connection.sendall(
                b"%s HTTP/1.1\r\nContent-Length: %d\r\n\r\n" % (method, len(hidden)) + hidden
            )
            assert stream.read().count(b"HTTP/1.1 ") == 1


def test_a_client_that_trickles_is_cut_off():
    def trickle(start):
        with server.http.connect() as connection:
            connection.sendall(start)
            connection.settimeout(0.05)
            while True:
                with contextlib.suppress(TimeoutError):
                    return connection.recv(12)
                connection.sendall(b" ")

    with serving("--stall-timeout", "1s", models=()) as server, ThreadPoolExecutor() as threads:
        starts = (b"GET /v2 HTTP/1.1\r\nSlow:", head("/v2/models/tiny/infer", 10**6))
        assert list(threads.map(trickle, starts)) == [b"HTTP/1.1 408"] * 2


@pytest.mark.release_only
def test_more_slow_clients_than_connections_starve_nobody(http):
    most = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))
    with contextlib.ExitStack() as stack:
        idle = stack.enter_context(http.connect())
        for _ in range(1400):
            stack.enter_context(http.connect()).sendall(head("/v2/models/tiny/infer", 99))
        assert http.ask("GET", "/metrics").status == 200
        assert http.infer("tiny").outputs() == TINY_OUTPUTS
        assert idle.recv(1) == b""


@pytest.mark.parametrize(
    "headers",
    [
        {"Origin": "https://pages.example", "Content-Type": "text/plain"},
        {"Origin": "null"},
        {"Origin": "http://127.0.0.1:1"},
        {"Referer": "http://pages.example/form"},
        {"Sec-Fetch-Site": "cross-site"},
        {"Host": "rebound.example"},
        {"Host": "localhost.example:80", "Origin": "http://localhost.example:80"},
        {"Host": "127.0.0.1.example"},
    ],
    ids=str,
)
def test_a_web_page_of_another_origin_gets_nothing(http, headers):
    answer = http.infer("tiny", headers=headers)
    assert (answer.status, answer.json()["reason"]) == (403, "CROSS_ORIGIN")
    preflight = http.ask("OPTIONS", "/v2/models/tiny/infer", headers=headers)
    assert "Access-Control-Allow-Origin" not in preflight.headers


def test_other_callers_are_not_taken_for_web_pages(http):
    for headers in ({"Host": "localhost:9"}, {"Host": "[::1]:9"}, {"Origin": http.url}):
        assert http.infer("tiny", headers=headers).status == 200
    tunnel = {"Host": "gpu1.example", "Accept-Encoding": "gzip"}
    assert b"gpuyard_build_info" in gzip.decompress(http.ask("GET", "/metrics", None, tunnel).body)
    assert http.ask("GET", "/metrics", None, tunnel | {"User-Agent": "Mozilla/5.0"}).status == 403


def test_priority_timeout_and_hanging_up_reach_the_job(shared, http):
    def waiting():
        return [job for job in pool.jobs() if job.state == "waiting"]

    publish(shared, "pinned", "tiny", device="/gpu:0")
    assert http.infer("pinned").json()["parameters"]["device"] == "/device:GPU:0"
    with gy.connect(shared.address) as pool, pool.lease(1):
        late = http.infer("pinned", TINY_CALL | {"parameters": {"timeout": 50_000}})
        assert (late.status, late.json()["reason"]) == (503, "JOB_TIMED_OUT")
        for level, priority in ((1, 10), (12, -1), (2**64 - 1, -10)):
            body = json.dumps(TINY_CALL | {"parameters": {"priority": level}}).encode()
            with http.connect() as connection:
                connection.sendall(head("/v2/models/pinned/infer", len(body)) + body)
                eventually(waiting)
                assert waiting()[0].priority == priority
            eventually(lambda: not waiting())


def test_metrics_have_only_shared_models_and_outlast_versions(shared, http):
    def series():
        text = http.ask("GET", "/metrics").body.decode()
        assert "secret" not in text
        return dict(re.findall(r'^gpuyard_model_(\w+)\{model="counted"\} (\S+)$', text, re.M))

    publish(shared, "secret", "tiny", shared=False)
    assert "--shared" in http.infer("secret").json()["error"]
    publish(shared, "counted", "tiny")
    http.infer("counted", tiny_with(shape=[3, 2], data=[0] * 6))
    http.infer("counted", tiny_with(name="wrong"))
    before = series()
    assert [before[f"{it}_total"] for it in ("calls", "rows", "failures")] == ["1", "3", "1"]
    publish(shared, "counted", "tiny")
    with gy.connect(shared.address) as pool:
        pool.remove_model("counted", 1)
    http.infer("counted")
    after = series()
    assert after.keys() == before.keys()
    assert (after["version"], after["rows_total"], after["batch_rows_count"]) == ("2", "4", "2")
