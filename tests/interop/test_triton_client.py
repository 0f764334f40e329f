"""Triton's own Python client, over gRPC, streaming and HTTP."""

import contextlib
import json
import queue
import subprocess

import gpuyard as gy
import grpc
import numpy as np
import pytest
import tritonclient.grpc
import tritonclient.http
from google.protobuf import descriptor_pb2
from harness import ROOT, eventually, python_blocks, run_cli
from inference_api import DATATYPES, edge_values, publish, serving
from tritonclient.grpc import service_pb2, service_pb2_grpc
from tritonclient.utils import InferenceServerException, np_to_triton_dtype

X = np.float32([[3, 1], [0, 1]])
Y = [[5, 0], [2, 1]]
NO_PROXY = [("grpc.enable_http_proxy", 0), ("grpc.max_receive_message_length", -1)]


@pytest.fixture(scope="module")
def shared(tmp_path_factory):
    folder = tmp_path_factory.mktemp("triton")
    access = ("--access-dir", folder / "access")
    run_cli(
        "access", "add", "boss", "--role", "admin", *access, "--server", "127.0.0.1:1", cwd=folder
    )
    token = json.loads((folder / "boss.json").read_text())["token"]
    with serving("--emulate-gpus", 1, *access) as server:
        server.as_admin = {"authorization": f"Bearer {token}"}
        publish(server, "pinned", "tiny", device="/gpu:0")
        yield server


class Triton:
    """One of the clients, with the differences between them taken out."""

    def __init__(self, server, way):
        self.way = way
        self.module = tritonclient.http if way in ("http", "json") else tritonclient.grpc
        if self.module is tritonclient.http:
            self.client, self.as_json = self.module.InferenceServerClient(server.http.address), {}
        else:
            self.client = self.module.InferenceServerClient(server.address, channel_args=NO_PROXY)
            self.as_json = {"as_json": True}
        self.answers = queue.Queue()
        if way == "stream":
            self.client.start_stream(lambda result, error: self.answers.put(error or result))

    def close(self):
        if self.way == "stream":
            self.client.stop_stream(cancel_requests=True)
        self.client.close()

    def inputs(self, arrays):
        options = {"binary_data": False} if self.way == "json" else {}
        return [
            self.module.InferInput(
                name, array.shape, np_to_triton_dtype(array.dtype)
            ).set_data_from_numpy(array, **options)
            for name, array in arrays.items()
        ]

    def infer(self, model, arrays, outputs=None, **options):
        binary = {"binary_data": False} if self.way == "json" else {}
        asked = outputs and [self.module.InferRequestedOutput(it, **binary) for it in outputs]
        if self.way != "stream":
            return self.client.infer(model, self.inputs(arrays), outputs=asked, **options)
        self.client.async_stream_infer(model, self.inputs(arrays), outputs=asked, **options)
        if isinstance(answer := self.answers.get(timeout=120), Exception):
            raise answer
        return answer


@pytest.fixture(params=["grpc", "stream", "http", "json"])
def triton(shared, request):
    with contextlib.closing(Triton(shared, request.param)) as client:
        yield client


one_of_each = pytest.mark.parametrize("triton", ["grpc", "http"], indirect=True)


def test_every_datatype_comes_back_exactly(triton):
    sent = {name: edge_values(name) for name in DATATYPES}
    result = triton.infer("echo", sent, [f"out_{name}" for name in reversed(sent)])
    for name, array in sent.items():
        got = result.as_numpy(f"out_{name}")
        assert (got.shape, got.dtype) == (array.shape, array.dtype)
        if name != "BYTES":
            assert got.tobytes() == array.tobytes(), name
        else:
            encoded = [it.encode() if triton.way == "json" else it for it in got.flat]
            assert encoded == list(array.flat)


def test_a_reply_has_what_was_asked_and_says_where_it_ran(triton):
    result = triton.infer("pinned", {"x": X}, ["y"], request_id="mine", model_version="1")
    assert result.as_numpy("y").tolist() == Y
    assert result.as_numpy("before") is None
    reply = result.get_response(**triton.as_json)
    assert (reply["id"], reply["model_name"], reply["model_version"]) == ("mine", "pinned", "1")
    assert reply["parameters"]["device"] in ("/device:GPU:0", {"string_param": "/device:GPU:0"})


def test_a_model_reads_strings_and_scalars_and_no_rows(triton):
    numbers = triton.infer("parse", {"text": np.array(["1.5", "-200"], object)})
    assert numbers.as_numpy("number").tolist() == [1.5, -200]
    doubled = triton.infer("doubling", {"x": X[0], "times": np.array(3)})
    assert doubled.as_numpy("y").tolist() == [24, 8]
    assert triton.infer("tiny", {"x": X[:0]}).as_numpy("y").shape == (0, 2)


def test_a_failed_call_names_its_cause_and_the_next_one_works(triton):
    for model, x, words in [
        ("absent", X, "absent"),
        ("tiny", X.astype(np.float64), "takes FP32, not FP64"),
        ("tiny", X[0], "takes shape"),
    ]:
        with pytest.raises(InferenceServerException, match=words):
            triton.infer(model, {"x": x})
    assert triton.infer("tiny", {"x": X}).as_numpy("y").tolist() == Y


def test_a_timeout_says_what_the_call_waited_for(shared, triton):
    timing_out = pytest.raises(InferenceServerException, match="timed out while waiting")
    with gy.connect(shared.address) as pool, pool.lease(1), timing_out:
        triton.infer("pinned", {"x": X}, timeout=500_000, priority=1)


@pytest.mark.parametrize("triton", ["grpc", "stream", "http"], indirect=True)
def test_a_large_tensor(triton):
    x = np.arange(5 << 20, dtype=np.float32)
    assert np.array_equal(triton.infer("negate", {"x": x}).as_numpy("y"), -x)


@one_of_each
@pytest.mark.parametrize("algorithm", ["gzip", "deflate"])
def test_compression(triton, algorithm):
    sides = ("request_", "response_") if triton.way == "http" else ("",)
    options = {f"{side}compression_algorithm": algorithm for side in sides}
    x = np.ones(1 << 18, np.float32)
    assert np.array_equal(triton.infer("negate", {"x": x}, **options).as_numpy("y"), -x)


@one_of_each
def test_health_metadata_and_config(triton):
    client, as_json = triton.client, triton.as_json
    assert client.is_server_live()
    assert client.is_server_ready()
    assert "binary_tensor_data" in client.get_server_metadata(**as_json)["extensions"]
    ready = [("tiny", ""), ("tiny", "1"), ("tiny", "2"), ("absent", "")]
    assert [client.is_model_ready(*it) for it in ready] == [True, True, False, False]
    metadata = client.get_model_metadata("parse", **as_json)
    assert metadata["versions"] == ["1"]
    assert [(it["name"], it["datatype"]) for it in metadata["inputs"]] == [("text", "BYTES")]
    assert [int(size) for size in metadata["outputs"][0]["shape"]] == [-1]
    config = client.get_model_config("parse", **as_json)
    config = config.get("config", config)
    assert [it["data_type"] for it in config["input"] + config["output"]] == [
        "TYPE_STRING",
        "TYPE_FP32",
    ]
    with pytest.raises(InferenceServerException) as caught:
        client.get_model_metadata("absent")
    assert caught.value.status() in ("404", "StatusCode.NOT_FOUND")


@one_of_each
def test_statistics_the_index_and_loading(shared, triton):
    client, as_json, name = triton.client, triton.as_json, f"by-{triton.way}"

    def state():
        index = client.get_model_repository_index(**as_json)
        (entry,) = (it for it in (index["models"] if as_json else index) if it["name"] == name)
        return entry["state"]

    publish(shared, name, "tiny", max_batch_size=8)
    config = client.get_model_config(name, **as_json)
    config = config.get("config", config)
    assert (config["max_batch_size"], len(config["input"][0]["dims"])) == (8, 1)
    for _ in range(3):
        triton.infer(name, {"x": X})
    (stats,) = client.get_inference_statistics(name, **as_json)["model_stats"]
    counts = (stats["inference_count"], stats["execution_count"])
    assert counts == (("6", "3") if as_json else (6, 3))
    assert int(stats["inference_stats"]["success"]["ns"]) > 0
    assert len(client.get_inference_statistics(**as_json)["model_stats"]) > 1

    with pytest.raises(InferenceServerException, match="you cannot unload it"):
        client.unload_model(name)
    client.unload_model(name, headers=shared.as_admin)
    assert (state(), client.is_model_ready(name)) == ("UNAVAILABLE", False)
    client.load_model(name)
    assert (state(), client.is_model_ready(name)) == ("READY", True)
    with pytest.raises(InferenceServerException, match="models publish"):
        client.load_model(name, config="{}")


@pytest.mark.parametrize("triton", ["stream"], indirect=True)
def test_a_stream_answers_many_requests_in_order(triton):
    for i in range(600):
        x = np.full(1 + i % 3, i, np.float64 if i % 100 == 7 else np.float32)
        triton.client.async_stream_infer("negate", triton.inputs({"x": x}), request_id=str(i))
    triton.client.stop_stream()
    for i in range(600):
        answer = triton.answers.get_nowait()
        if i % 100 == 7:
            assert isinstance(answer, InferenceServerException)
            continue
        assert answer.as_numpy("y").tolist() == [-i] * (1 + i % 3)
        assert answer.get_response().id == str(i)
        assert answer.get_response().parameters["triton_final_response"].bool_param


@pytest.mark.parametrize("triton", ["grpc", "stream"], indirect=True)
def test_cancelling_ends_the_job(shared, triton):
    def waiting():
        return [job for job in pool.jobs() if job.state == "waiting"]

    with gy.connect(shared.address) as pool, pool.lease(1):
        inputs = triton.inputs({"x": X})
        if triton.way == "stream":
            triton.client.async_stream_infer("pinned", inputs)
            eventually(waiting)
            triton.client.stop_stream(cancel_requests=True)
        else:
            call = triton.client.async_infer("pinned", inputs, lambda result, error: None)
            eventually(waiting)
            call.cancel()
        eventually(lambda: not waiting())


def test_typed_contents_as_generated_stubs_send_them(shared):
    fields = {"BOOL": "bool", "INT64": "int64", "UINT64": "uint64", "FP32": "fp32", "FP64": "fp64"}
    request = service_pb2.ModelInferRequest(model_name="echo")
    sent = {name: edge_values(name) for name in DATATYPES} | {"FP16": np.zeros((0, 3), "f2")}
    for name, array in sent.items():
        tensor = request.inputs.add(name=name, datatype=name, shape=array.shape)
        field = fields.get(name, name.lower().rstrip("0123456789"))
        if name != "FP16":
            getattr(tensor.contents, f"{field}_contents").extend(array.ravel().tolist())
    with grpc.insecure_channel(shared.address, NO_PROXY) as channel:
        stub = service_pb2_grpc.GRPCInferenceServiceStub(channel)
        result = tritonclient.grpc.InferResult(stub.ModelInfer(request))
        for name, array in sent.items():
            np.testing.assert_array_equal(result.as_numpy(f"out_{name}"), array)
        request.inputs[1].contents.uint_contents[0] = 256
        with pytest.raises(grpc.RpcError, match="cannot hold 256"):
            stub.ModelInfer(request)
        request.raw_input_contents.append(b"")
        with pytest.raises(grpc.RpcError, match="one for each"):
            stub.ModelInfer(request)


def test_our_messages_have_tritons_names_and_numbers(shared):
    def check(ours, theirs):
        for field in ours.field:
            same = theirs.fields_by_name[field.name]
            assert (field.number, field.type) == (same.number, same.type), same.full_name
        for nested in ours.nested_type:
            check(nested, theirs.nested_types_by_name[nested.name])

    file = shared.folder / "inference.binpb"
    grpcurl = [ROOT / ".conda/bin/grpcurl", "-plaintext", "-protoset-out", file, shared.address]
    subprocess.run([*grpcurl, "describe", "inference.GRPCInferenceService"], check=True)
    (ours,) = descriptor_pb2.FileDescriptorSet.FromString(file.read_bytes()).file
    pool = service_pb2.DESCRIPTOR.pool
    assert len(ours.message_type) > 30
    for message in ours.message_type:
        check(message, pool.FindMessageTypeByName(f"inference.{message.name}"))
    for value in ours.enum_type[0].value:
        assert tritonclient.grpc.model_config_pb2.DataType.Value(value.name) == value.number


def test_the_manuals_code_runs(shared, monkeypatch):
    monkeypatch.setenv("no_grpc_proxy", "127.0.0.1")
    names = {}
    exec(python_blocks("docs/inference.md", shared.address), names)
    assert names["result"].as_numpy("y").tolist() == [[5, 0]]
