"""Requests that gRPC's clients have compressed."""

import grpc
import pytest
from gpuyard._api import messages
from raw_api import echo_request, methods


@pytest.fixture(params=["Gzip", "Deflate"])
def channel(server, request):
    options, compression = [("grpc.enable_http_proxy", 0)], grpc.Compression[request.param]
    with grpc.insecure_channel(server.address, options, compression) as opened:
        yield opened


def test_a_compressed_request_is_read(channel):
    rpc, data = methods(channel), bytes(range(256)) * 5000
    answer = rpc["Run"](echo_request(len(data), data=data).SerializeToString())
    assert messages.RunResponse.FromString(answer).outputs[0].data == data
    # This kind of request has no lists, and is parsed in another way.
    with pytest.raises(grpc.RpcError) as caught:
        rpc["GetJob"](messages.GetJobRequest(id="a" * 900).SerializeToString())
    assert caught.value.code() == grpc.StatusCode.NOT_FOUND


def test_one_that_expands_hugely_is_refused(channel):
    bomb = echo_request(33 << 20, data=bytes(33 << 20)).SerializeToString()
    for method in ("gpuyard.v1.JobService/Run", "inference.GRPCInferenceService/ModelInfer"):
        with pytest.raises(grpc.RpcError, match="without compression"):
            channel.unary_unary(f"/{method}")(bomb)
    with pytest.raises(grpc.RpcError):
        methods(channel)["GetServer"](bomb)
