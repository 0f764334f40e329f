"""TLS, tokens, certificates and roles, and what users can see of each other."""

import contextlib
import json
import os
import shutil
import subprocess

import gpuyard as gy
import grpc
import numpy as np
import pytest
from gpuyard._api import _FILES
from harness import BIN, ROOT, Server, eventually, run_cli, run_node
from models.samples import Layers
from raw_api import calls, calls_over_tls
from reference import endless, plus_one

SMALL = {"x": [0, 1, 2]}
ROLES = ["none", "viewer", "user", "admin"]
LEAST_ROLE = {
    "none": "GetServer",
    "viewer": "GetNamedModel ListNamedModels GetQueue ListCommands GetCommand "
    "ListDeviceHistory GetLimits "
    "ListDevices WatchDevices ListJobs ListUsage Diagnose GetGpuNumbers ListLeases",
    "user": "PublishModel UpdateNamedModel RemoveNamedModel CancelCommands "
    "GetJobReport CreateBooking "
    "AcquireLease RenewLease ReleaseLease Run RunStream Plan Prepare SubmitJob GetJob "
    "GetJobResult CancelJob DeleteJob GetTensor ListTensors RenewTensors FreeTensors UploadModel "
    "GetModel ListModels UpdateModel UnloadModels",
    "admin": "DrainDevice UndrainDevice GetHoldings",
}
# These are for accounts on the server's machine. No token or key will do, whatever its role.
LOCAL_ONLY = {"AddCommands", "PollCommands", "StartCommand", "FinishCommand"}


class Site(contextlib.ExitStack):
    """A server with TLS, whose `plain` address is for local callers."""

    def __init__(self, folder, *flags, **options):
        super().__init__()
        self.folder, self.access, self.address = folder, folder / "access", "127.0.0.1:1"
        self.add("first")
        flags = ("--access-dir", self.access, "--listen", "tls:127.0.0.1:0", *flags)
        self.server = self.enter_context(Server(*flags, **options))
        self.plain, self.address = self.server.address, self.server.announced("listening on ")

    def add(self, user, *flags, **more_keys):
        file = self.folder / f"{user}.json"
        where = ("--access-dir", self.access, "--server", self.address, "--output", file)
        run_cli("access", "add", user, *where, *flags)
        file.write_text(json.dumps(json.loads(file.read_text()) | more_keys))
        return file

    def connect(self, user, role="user"):
        return self.enter_context(gy.connect(self.add(user, "--role", role)))


@pytest.fixture
def site(tmp_path):
    with Site(tmp_path, "--emulate-gpus", 2) as running:
        yield running


def is_let_in(rpc, method, metadata=()):
    try:
        answer = rpc[method.name](iter([b""]) if method.client_streaming else b"", 60, metadata)
        if method.server_streaming:
            next(answer, None)
            answer.cancel()
    except grpc.RpcError as error:
        if error.code().name in ("UNAVAILABLE", "UNIMPLEMENTED", "DEADLINE_EXCEEDED"):
            raise
        return error.code().name not in ("UNAUTHENTICATED", "PERMISSION_DENIED")
    return True


@pytest.mark.parametrize("anonymous", ROLES[:3])
def test_every_rpc_with_every_role_and_with_none(tmp_path, anonymous):
    methods = [method for file in _FILES for service in file.service for method in service.method]
    least = {name: role for role, names in LEAST_ROLE.items() for name in names.split()}
    assert set(least) | LOCAL_ONLY == {method.name for method in methods}

    def allowed(role):
        return {name for name in least if ROLES.index(least[name]) <= ROLES.index(role)}

    def let_in(rpc, token=None):
        metadata = [("authorization", f"Bearer {token}")] if token else []
        return {method.name for method in methods if is_let_in(rpc, method, metadata)}

    with Site(tmp_path, "--anonymous-role", anonymous) as site, calls(site.plain) as plain:
        files = {role: site.add(role, "--role", role) for role in ROLES[1:]}
        with calls_over_tls(files["user"]) as remote:
            for role, file in files.items():
                token = json.loads(file.read_text())["token"]
                assert let_in(remote, token) == let_in(plain, token) == allowed(role)
            assert let_in(remote) == let_in(remote, token[:-1]) == let_in(plain, "wrong") == set()
        assert let_in(plain) == allowed(anonymous) - {
            "AcquireLease",
            "CreateBooking",
            "SubmitJob",
            "UploadModel",
            "PublishModel",
        }
        with calls(site.plain, key="a" * 64) as guest:
            assert let_in(guest) == allowed(anonymous)


def test_every_client_takes_a_connection_file(site):
    file = site.add("ann")
    with gy.connect(file) as pool:
        assert (pool.user, pool.role) == ("ann", "user")
        x = np.arange(1 << 20, dtype=np.float32)
        id = pool.submit(plus_one(), {"x": x}).id
        assert np.array_equal(pool.run(plus_one(), {"x": x})["y"], x + 1)
    assert "where you are ann (user)" in run_cli("version", "--address", file)
    assert "44" in run_cli("run", ROOT / "examples/two_towers.json", "--address", file)
    script = """const pool = await gy.connect(args[0]);
        const { outputs } = await (await pool.job(args[1])).result();
        console.log(pool.user, outputs.y.data[5]); await pool.close();"""
    assert run_node(script, file, id) == "ann 6"


def test_a_token_is_stored_hashed_and_revoked_without_a_restart(site):
    pool = site.connect("ann")
    token = json.loads((site.folder / "ann.json").read_text())["token"]
    assert not any(token[-32:] in file.read_text() for file in site.access.iterdir())
    assert not any(
        file.stat().st_mode & 0o077 for file in (*site.access.iterdir(), site.folder / "first.json")
    )
    run_cli("access", "remove", "ann", "--access-dir", site.access, "--address", site.plain)
    eventually(lambda: "entries=1" in site.server.log())
    with pytest.raises(gy.UnauthenticatedError, match="removed"):
        eventually(lambda: not pool.devices())
    assert token[-32:] not in site.server.log()


def connects(file):
    with contextlib.suppress(gy.UnavailableError, gy.UnauthenticatedError), gy.connect(file):
        return True
    return False


def test_a_new_certificate_is_taken_up_and_clients_trust_only_their_own(site):
    old = site.add("old")
    (site.access / "tls.crt").unlink()
    new = site.add("new")
    eventually(lambda: connects(new))
    assert not connects(old)
    with pytest.raises(gy.UnavailableError, match="connection file"):
        gy.connect(site.address)


def test_client_certificates(tmp_path):
    if shutil.which("openssl") is None:
        pytest.skip("openssl is not installed")

    def issue(name, common_name, *signer):
        words = (
            f"req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN={common_name}"
        )
        files = ["-keyout", f"{name}.key", "-out", f"{name}.crt"]
        subprocess.run(["openssl", *words.split(), *files, *signer], cwd=tmp_path, check=True)
        pems = [(tmp_path / f"{name}.{kind}").read_text() for kind in ("crt", "key")]
        return dict(zip(("client_certificate", "client_key"), pems, strict=True))

    (tmp_path / "access").mkdir()
    (tmp_path / "access/client-ca.crt").write_text(issue("ca", "ca")["client_certificate"])
    signed = ("-CA", "ca.crt", "-CAkey", "ca.key")
    with Site(tmp_path) as site:
        file = site.add("ann", "--certificate", "--role", "viewer", **issue("a", "ann", *signed))
        with gy.connect(file) as pool:
            assert (pool.user, pool.role) == ("ann", "viewer")
        assert "ann (viewer)" in run_cli("version", "--address", file)
        script = "const p = await gy.connect(args[0]); console.log(p.user); await p.close();"
        assert run_node(script, file) == "ann"
        assert connects(site.add("with-token"))
        assert not connects(site.add("bo", "--certificate", **issue("b", "bo")))
        assert not connects(site.add("cy", "--certificate", **issue("c", "first", *signed)))


def test_a_user_cannot_touch_what_is_anothers_and_an_admins_actions_are_logged(site):
    ann, bo, admin = site.connect("ann"), site.connect("bo"), site.connect("boss", "admin")
    tensor = ann.put(np.arange(3, dtype="f4"), name="mine", lifetime=600)
    model = ann.load(gy.model(Layers().proto))
    done, running = ann.submit(plus_one(), SMALL, request_id="same"), ann.submit(endless())
    lease = ann.lease(devices=["/gpu:1"], duration=600)
    call = {"name": "m", "op": "Model", "inputs": ["x"], "attributes": {"model": model.id}}
    nodes = [{"name": "x", "op": "Input", "attributes": {"dtype": "float32"}}, call]

    for other in (bo, admin):
        assert other.tensors() == other.models() == []
        for attempt in (
            lambda it: it.tensor("mine"),
            lambda it: it.run(plus_one(), {"x": tensor}),
            lambda it: it.submit(plus_one(), {"x": tensor}),
            lambda it: it.run(gy.load_graph({"nodes": nodes, "outputs": ["m"]}), {"x": Layers().x}),
            lambda it: it.job(done.id).result(),
        ):
            with pytest.raises(gy.NotFoundError):
                attempt(other)
    for attempt in (bo.job(running.id).cancel, bo.job(done.id).delete):
        with pytest.raises(gy.NotFoundError):
            attempt()
    for attempt in (lambda: bo.release_lease(lease.id), lambda: bo.renew_lease(lease.id, 1)):
        with pytest.raises(gy.PermissionDeniedError):
            attempt()
    bo.unload(model)
    assert bo.submit(plus_one(), {"x": [9]}, request_id="same").result()["y"] == 10
    assert (len(ann.models()), done.result()["y"].tolist()) == (1, [1, 2, 3])

    admin.job(running.id).cancel()
    admin.release_lease(lease.id)
    admin.drain("/gpu:1")
    admin.undrain("/gpu:1")
    with pytest.raises(gy.CancelledError, match="boss"):
        running.result()
    assert site.server.log().count("admin action admin=boss") == 4


@pytest.mark.parametrize("device", ["/gpu:0", "/cpu:0"])
def test_reused_memory_shows_nothing_of_its_last_user(tmp_path, device):
    secret = np.full(1 << 19, 1234.5, np.float32)
    empty, ids = gy.input("empty", "float32"), gy.input("ids", "int32")
    # Each writes its output from little or nothing, so a kernel that skipped work would show.
    outputs = {
        "product": gy.transpose(empty) @ empty,
        "sum": gy.reduce_sum(empty, axis=0),
        "padded": gy.pad(empty, [(256, 256), (0, 0)]),
        "joined": gy.concat([empty, gy.constant_of_shape([512, 1024], 0.0)]),
        "gathered": gy.gather(gy.constant_of_shape([2, 1024], 0.0), ids),
    }
    inputs = {"empty": np.zeros((0, 1024), np.float32), "ids": np.zeros(512, np.int32)}
    with Site(tmp_path, standin_gpus=1) as site:
        ann, bo = site.connect("ann"), site.connect("bo")
        for name, node in outputs.items():
            for size in (1 << 10, 1 << 19, 1 << 20):
                ann.run(plus_one(), {"x": np.resize(secret, size)}, device=device)
            fed = {key: inputs[key] for key in (["ids"] if name == "gathered" else ["empty"])}
            assert not bo.run({name: node}, fed, device=device)[name].any(), name


def test_quotas_are_for_each_user(tmp_path):
    quotas = ("--quota-jobs", 2, "--quota-resident", "1MiB", "--quota-leased-gpus", 1)
    with Site(tmp_path, "--emulate-gpus", 3, *quotas) as site:
        block, held = np.zeros(600 << 10, np.uint8), []
        for pool in (site.connect("ann"), site.connect("bo")):
            held += [pool.put(block, device="cpu"), lease := pool.lease(1)]
            with pytest.raises(gy.ResourceExhaustedError, match="--quota-resident"):
                pool.put(block, device="cpu")
            with pytest.raises(gy.ResourceExhaustedError, match="--quota-leased-gpus"):
                pool.lease(1, wait=0)
            jobs = [pool.submit(plus_one(), SMALL, device=lease.gpus[0].name) for _ in range(2)]
            for send in (pool.submit, pool.run):
                with pytest.raises(gy.ResourceExhaustedError, match="--quota-jobs"):
                    send(plus_one(), SMALL)
            jobs[0].cancel()
            assert pool.run(plus_one(), SMALL)["y"].tolist() == [1, 2, 3]


@pytest.mark.parametrize(
    ("content", "words"),
    [
        ("", "not a JSON object"),
        ('{"token": "secret"}', "addresses"),
        ('{"addresses": ["127.0.0.1:1"], "token": ["secret"]}', "token"),
        ('{"addresses": ["127.0.0.1:1"], "token": "secret\\nmore"}', "token"),
        ('{"addresses": ["127.0.0.1:1"], "ca": "secret.pem"}', "PEM"),
    ],
)
def test_a_bad_connection_file_is_named_and_never_quoted(tmp_path, content, words):
    file = tmp_path / "bad.json"
    file.write_text(content)
    with pytest.raises(gy.InvalidArgumentError) as caught:
        gy.connect(file)
    from_node = run_node("await gy.connect(args[0]).catch((e) => console.log(e.message));", file)
    for message in (str(caught.value), from_node, run_cli("devices", "--address", file, status=1)):
        assert "bad.json" in message
        assert words in message
        assert "secret" not in message


def test_a_mistake_in_the_users_file_names_its_line(tmp_path):
    (tmp_path / "users").write_text("# People\nann boss certificate\n")
    with pytest.raises(RuntimeError, match='users, line 2: "boss" is not a role'):
        Server("--access-dir", tmp_path)


def test_access_commands_say_which_folder_they_fell_back_on(tmp_path):
    def said(*flags):
        command = [BIN / "gpuyard", "access", "list", *flags]
        env = {**os.environ, "XDG_STATE_HOME": str(tmp_path)}
        return subprocess.run(command, env=env, capture_output=True, text=True).stderr

    assert "/access; if the server reads another, pass --access-dir" in said()
    assert not said("--access-dir", tmp_path)
