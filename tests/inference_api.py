"""Calls the inference protocol over HTTP as a program does that has no client for it."""

import contextlib
import http.client
import json
import socket
import ssl
import urllib.parse
from typing import NamedTuple

import gpuyard as gy
import numpy as np
import onnx
from harness import ROOT, Server
from models.samples import DOUBLING, parsed

HTTP = ("--http", "127.0.0.1:0")
TINY = ROOT / "examples/tiny_model.onnx"
TINY_CALL = {"inputs": [{"name": "x", "shape": [1, 2], "datatype": "FP32", "data": [3, 1]}]}
# Each has an input and an output of its name in `ECHO`.
DATATYPES = {
    "BOOL": np.bool_,
    **{f"UINT{bits}": np.dtype(f"uint{bits}").type for bits in (8, 16, 32, 64)},
    **{f"INT{bits}": np.dtype(f"int{bits}").type for bits in (8, 16, 32, 64)},
    **{f"FP{bits}": np.dtype(f"float{bits}").type for bits in (16, 32, 64)},
    "BYTES": np.object_,
}


def _echo():
    def ports(prefix):
        types = {"BYTES": "string", "FP16": "float16", "FP32": "float", "FP64": "double"}
        return ", ".join(f"{types.get(it, it.lower())}[N, M] {prefix}{it}" for it in DATATYPES)

    body = " ".join(f"out_{it} = Identity({it})" for it in DATATYPES)
    return parsed(f"echo ({ports('')}) => ({ports('out_')}) {{ {body} }}")


ECHO = _echo()
MODELS = {
    "echo": ECHO,
    "doubling": DOUBLING,
    "negate": parsed("negate (float[N] x) => (float[N] y) { y = Neg(x) }"),
    "parse": parsed("parse (string[N] text) => (float[N] number) { number = Cast<to=1>(text) }"),
    "tiny": onnx.load(TINY),
}


def edge_values(datatype):
    """Six elements of shape [2, 3], among which are those that are easiest to get wrong."""
    kind = DATATYPES[datatype]
    if datatype == "BYTES":
        values = [it.encode() for it in ("", "plain", 'a"\\\n', "größe 🙂", "a\0b", "x" * 300)]
    elif datatype == "BOOL":
        values = [True, False, False, True, True, False]
    elif datatype.startswith("FP"):
        limits = np.finfo(kind)
        values = [limits.max, limits.smallest_subnormal, 0.1, -0.0, -np.inf, np.nan]
    else:
        values = [np.iinfo(kind).min, np.iinfo(kind).max, np.iinfo(kind).max - 1, 0, 1, 100]
    return np.array(values, kind).reshape(2, 3)


class Answer(NamedTuple):
    status: int
    headers: http.client.HTTPMessage
    body: bytes

    def json(self):
        return json.loads(self.body)

    def outputs(self):
        assert self.status == 200, self.body
        return {output["name"]: output["data"] for output in self.json()["outputs"]}


class Endpoint:
    """The next --http address that a server announces."""

    def __init__(self, server, certificate=None):
        self.url = server.announced("metrics on ").removesuffix("/metrics")
        self.address = urllib.parse.urlsplit(self.url).netloc
        self.port = int(self.address.rpartition(":")[2])
        self.certificate = certificate

    def connect(self, client_certificate=None):
        plain = socket.create_connection(("127.0.0.1", self.port), timeout=120)
        if not self.url.startswith("https"):
            return plain
        context = ssl.create_default_context(cafile=self.certificate)
        if client_certificate:
            context.load_cert_chain(*client_certificate)
        with plain:
            return context.wrap_socket(plain, server_hostname="gpuyard")

    def ask(self, method, path, body=None, headers=None, client_certificate=None):
        with contextlib.closing(http.client.HTTPConnection(self.address)) as connection:
            connection.sock = self.connect(client_certificate)
            encoded = json.dumps(body) if isinstance(body, dict) else body
            connection.request(method, path, encoded, headers or {})
            answer = connection.getresponse()
            return Answer(answer.status, answer.headers, answer.read())

    def infer(self, model, body=TINY_CALL, headers=None, **options):
        return self.ask("POST", f"/v2/models/{model}/infer", body, headers, **options)


def read_answer(connection):
    with http.client.HTTPResponse(connection) as answer:
        answer.begin()
        return Answer(answer.status, answer.headers, answer.read())


def publish(server, name, model=None, shared=True, **options):
    with gy.connect(server.address) as pool:
        pool.publish(MODELS[model or name], name, shared=shared, **options)


@contextlib.contextmanager
def serving(*flags, models=MODELS):
    """A server that shares those models. Its `http` is an Endpoint."""
    with Server(*HTTP, *flags) as server:
        server.http = Endpoint(server)
        for name in models:
            publish(server, name)
        yield server
