"""A large tensor goes to a card while its client still writes it, and comes back the same way."""

import json
import os
import subprocess

import gpuyard as gy
import grpc
import numpy as np
import pytest
from harness import WITH_GPUS, Server, eventually, run_cli

PIECE = 16 << 20
X = np.arange((3 * PIECE + 1000) // 4, dtype=np.int32)


@pytest.fixture(scope="module")
def machine(tmp_path_factory):
    return {
        "STANDIN_STATE_DIR": str(tmp_path_factory.mktemp("machine")),
        "STANDIN_COUNT_BYTES": "1",
    }


@pytest.fixture(scope="module")
def server(machine):
    with Server(standin_gpus=1, env=machine) as running:
        yield running


def uploaded(machine):
    printed = subprocess.check_output([WITH_GPUS, "1", "standin-smi"], env=os.environ | machine)
    return json.loads(printed)["gpus"][0]["bytes_uploaded"]


@pytest.mark.parametrize("shared_memory", [True, False])
def test_the_upload_starts_before_the_client_has_written_it_all(server, machine, shared_memory):
    before, seen = uploaded(machine), []

    def hold_back_the_end(progress):
        if progress.state == "uploading" and 0.9 < progress.fraction < 1 and not seen:
            eventually(lambda: uploaded(machine) - before >= PIECE)
            seen.append(progress)

    with gy.connect(server.address, shared_memory=shared_memory) as pool:
        kept = pool.put(X, device="/gpu:0", progress=hold_back_the_end)
        assert seen
        np.testing.assert_array_equal(kept.numpy(), X)


def test_the_client_reads_an_output_piece_by_piece(server, monkeypatch):
    parts, read = [], gy._segments.Segments.read

    def noting(self, tensor, first_bytes=None):
        parts.append(first_bytes)
        return read(self, tensor, first_bytes)

    monkeypatch.setattr(gy._segments.Segments, "read", noting)
    with gy.connect(server.address) as pool:
        np.testing.assert_array_equal(pool.put(X, device="/gpu:0").numpy(), X)
    assert parts[0] == PIECE


@pytest.mark.parametrize("device", ["/gpu:0", "/cpu:0"])
def test_large_and_small_tensors_in_any_layout_go_together(server, device):
    inputs = {"a": X[::-1], "small": X[:100_000], "b": X, "unused": X}
    a, small, b, _ = (gy.input(name, "int32", it.shape) for name, it in inputs.items())
    with gy.connect(server.address) as pool:
        outputs = {"sum": a + b, "again": b, "small": small + 1, "_": gy.shape(_)}
        result = pool.run(outputs, inputs, device=device)
    np.testing.assert_array_equal(result["sum"], X[::-1] + X)
    np.testing.assert_array_equal(result["again"], X)
    np.testing.assert_array_equal(result["small"], X[:100_000] + 1)


def test_the_cpp_client_overlaps_its_copies_too(server, tmp_path):
    np.save(tmp_path / "x.npy", X)
    node = {"name": "x", "op": "Input", "attributes": {"dtype": "int32"}}
    negative = {"name": "y", "op": "Neg", "inputs": ["x"]}
    (tmp_path / "graph.json").write_text(json.dumps({"nodes": [node, negative], "outputs": ["y"]}))
    words = ["graph.json", "--input=x=x.npy", "--output-dir=.", "--trace=trace.json"]
    run_cli("run", "--address", server.address, "--device=/gpu:0", *words, cwd=tmp_path)
    np.testing.assert_array_equal(np.load(tmp_path / "y.npy"), -X)
    events = json.loads((tmp_path / "trace.json").read_text())["traceEvents"]
    # The job's wait and its run, and then four pieces in, the kernel, and four pieces out.
    assert sum(event["ph"] == "X" for event in events) == 2 + 9


def test_bytes_cannot_be_declared_written_without_a_segment(server):
    messages = gy._api.messages
    node = {"name": "x", "op": "Input", "attributes": {"dtype": "int32"}}
    start = messages.RunRequest(
        inputs=[{"name": "x", "dtype": "int32", "shape": [4], "streamed": True}]
    )
    start.graph.ParseFromString(gy.load_graph({"nodes": [node], "outputs": ["x"]})._encoded)
    parts = [{"start": start}, {"chunk": {"filled_bytes": 16}}]
    with grpc.insecure_channel(server.address, [("grpc.enable_http_proxy", 0)]) as channel:
        call = channel.stream_stream("/gpuyard.v1.JobService/RunStream")
        with pytest.raises(grpc.RpcError, match="it has no segment"):
            list(call(messages.RunStreamRequest(**it).SerializeToString() for it in parts))
