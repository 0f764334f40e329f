"""Who may use each call of the inference protocol, and its TLS over HTTP."""

import json
import re
import ssl
import subprocess

import gpuyard as gy
import grpc
import pytest
from harness import ROOT, Server, eventually, run_cli
from inference_api import HTTP, TINY, TINY_CALL, Endpoint

ROLES = ["none", "viewer", "user", "admin"]
# None needs no credentials, even over TLS.
LEAST_ROLE = {
    "ServerLive": (None, "GET /v2/health/live"),
    "ServerReady": (None, "GET /v2/health/ready"),
    "ServerMetadata": ("none", "GET /v2"),
    "ModelReady": ("user", "GET MODEL/ready"),
    "ModelMetadata": ("user", "GET MODEL"),
    "ModelInfer": ("user", "POST MODEL/infer"),
    "ModelStreamInfer": ("user",),
    "ModelConfig": ("user", "GET MODEL/config"),
    "ModelStatistics": ("user", "GET MODEL/stats", "GET /v2/models/stats"),
    "RepositoryIndex": ("user", "POST /v2/repository/index"),
    "RepositoryModelLoad": ("user", "POST /v2/repository/models/NAME/load"),
    "RepositoryModelUnload": ("user", "POST /v2/repository/models/NAME/unload"),
}
RPCS = {name: row[0] for name, row in LEAST_ROLE.items()}
ROUTES = {
    route.replace("MODEL", model): role
    for role, *routes in LEAST_ROLE.values()
    for route in routes
    for model in ("/v2/models/NAME", "/v2/models/NAME/versions/N")
}


def add_user(folder, user, *flags):
    """Gives the headers that carry its token, if it has one."""
    access = ("--access-dir", folder / "access", "--server", "127.0.0.1:1")
    run_cli("access", "add", user, *access, *flags, cwd=folder)
    token = json.loads((folder / f"{user}.json").read_text()).get("token")
    return {"authorization": f"Bearer {token}"} if token else {}


def serve(folder, *flags):
    """It has both protocols, each with and without TLS."""
    both = ("--listen", "tls:127.0.0.1:0", *HTTP, "--http", "tls:127.0.0.1:0")
    server = Server("--access-dir", folder / "access", *both, *flags)
    server.tls_address = server.announced("listening on ")
    server.http, server.https = Endpoint(server), Endpoint(server, folder / "access/tls.crt")
    return server


def rpc_lets_in(channel, name, headers):
    path, metadata = f"/inference.GRPCInferenceService/{name}", list(headers.items())
    try:
        if name == "ModelStreamInfer":
            list(channel.stream_stream(path)(iter([b""]), 60, metadata))
        else:
            channel.unary_unary(path)(b"", 60, metadata)
    except grpc.RpcError as error:
        if error.code().name in ("UNAVAILABLE", "UNIMPLEMENTED", "DEADLINE_EXCEEDED"):
            raise
        return error.code().name not in ("UNAUTHENTICATED", "PERMISSION_DENIED")
    return True


def route_lets_in(endpoint, route, headers):
    method, path = route.replace("NAME", "m").replace("/N", "/1").split()
    answer = endpoint.ask(method, path, None, headers)
    assert answer.status == 200 or answer.json()["reason"] not in ("NO_SUCH_ROUTE", "WRONG_METHOD")
    return answer.status not in (401, 403)


def test_the_table_has_every_rpc_and_route():
    proto = (ROOT / "server/serving/inference/inference.proto").read_text()
    assert set(re.findall(r"rpc (\w+)", proto)) == set(RPCS)
    source = (ROOT / "server/api/http/inference_routes.cc").read_text()
    assert {" ".join(it) for it in re.findall(r'\{"([A-Z]+)", "(/.*?)"', source)} == set(ROUTES)
    manual = (ROOT / "docs/inference.md").read_text()
    assert [name for name in RPCS if f"`{name}`" not in manual] == []


@pytest.mark.parametrize("anonymous", ROLES[:3])
def test_every_rpc_and_route_with_every_role_and_with_none(tmp_path, anonymous):
    def allowed(role):
        roles = [None, *ROLES[: ROLES.index(role) + 1]] if role else [None]
        return {name for name, least in (RPCS | ROUTES).items() if least in roles}

    def let_in(channel, endpoint, headers):
        return {name for name in RPCS if rpc_lets_in(channel, name, headers)} | {
            route for route in ROUTES if route_lets_in(endpoint, route, headers)
        }

    tokens = {role: add_user(tmp_path, role, "--role", role) for role in ROLES[1:]}
    options = [("grpc.enable_http_proxy", 0), ("grpc.ssl_target_name_override", "gpuyard")]
    trust = grpc.ssl_channel_credentials((tmp_path / "access/tls.crt").read_bytes())
    with (
        serve(tmp_path, "--anonymous-role", anonymous) as server,
        grpc.insecure_channel(server.address, options[:1]) as channel,
        grpc.secure_channel(server.tls_address, trust, options) as tls_channel,
    ):
        plain, remote = (channel, server.http), (tls_channel, server.https)
        for role, token in tokens.items():
            assert let_in(*plain, token) == let_in(*remote, token) == allowed(role)
            assert route_lets_in(server.https, "GET /metrics", token)
        wrong = {"authorization": "Bearer wrong"}
        assert (
            let_in(*remote, {}) == let_in(*remote, wrong) == let_in(*plain, wrong) == allowed(None)
        )
        assert let_in(*plain, {}) == allowed(anonymous)
        assert route_lets_in(server.http, "GET /metrics", {})
        assert not route_lets_in(server.https, "GET /metrics", {})


def test_a_private_model_and_a_quota_are_their_users(tmp_path):
    ann, bo = add_user(tmp_path, "ann"), add_user(tmp_path, "bo")
    with serve(tmp_path, "--emulate-gpus", 1, "--quota-jobs", 1) as server:
        file, https = tmp_path / "ann.json", server.https
        file.write_text(file.read_text().replace("127.0.0.1:1", server.tls_address))
        with gy.connect(file) as pool:
            pool.publish(TINY, "hers", device="/gpu:0")
        assert https.infer("hers", headers=ann).outputs()["y"] == [5, 0]
        assert https.infer("hers", headers=bo).status == 404
        for route in ("", "/ready", "/config", "/stats"):
            assert https.ask("GET", f"/v2/models/hers{route}", None, bo).status == 404
        assert https.ask("POST", "/v2/repository/index", None, bo).json() == []
        assert https.ask("GET", "/v2/models/stats", None, bo).json() == {"model_stats": []}

        body = json.dumps(TINY_CALL)
        with gy.connect(server.address) as pool, pool.lease(1), https.connect() as first:
            lines = (f"authorization: {ann['authorization']}", f"content-length: {len(body)}", "")
            first.sendall(
                "\r\n".join(("POST /v2/models/hers/infer HTTP/1.1", *lines, body)).encode()
            )
            eventually(lambda: any(job.state == "waiting" for job in pool.jobs()))
            second = https.infer("hers", headers=ann | {"gpuyard-timeout-ms": 5000})
            assert (second.status, second.headers["Retry-After"]) == (429, "1")


def test_client_certificates_and_a_new_server_certificate(tmp_path):
    def issue(name, common_name, *signer):
        words = "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes"
        files = (tmp_path / f"{name}.crt", tmp_path / f"{name}.key")
        names = ("-subj", f"/CN={common_name}", "-out", files[0], "-keyout", files[1])
        subprocess.run(["openssl", *words.split(), *names, *signer], cwd=tmp_path, check=True)
        return files

    def status(certificate=None, headers=None):
        return server.https.ask("GET", "/v2/models/stats", None, headers, certificate).status

    token = add_user(tmp_path, "first")
    add_user(tmp_path, "ann", "--certificate")
    (tmp_path / "access/client-ca.crt").write_text(issue("ca", "ca")[0].read_text())
    signed = ("-CA", "ca.crt", "-CAkey", "ca.key")
    with serve(tmp_path) as server:
        assert status(issue("a", "ann", *signed)) == status(headers=token) == 200
        assert status(issue("b", "first", *signed)) == status() == 401
        with pytest.raises((ssl.SSLError, ConnectionError)):
            status(issue("c", "ann"))
        (tmp_path / "access/tls.crt").unlink()
        add_user(tmp_path, "second")
        assert status(headers=token) == 200
