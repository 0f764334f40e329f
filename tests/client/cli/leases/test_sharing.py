"""Quotas, backfill, bookings and places in the queue, through the real server and its clients."""

import grp
import json
import os
import pwd
from datetime import datetime, timedelta, timezone

import gpuyard as gy
import numpy as np
import pytest
from harness import ROOT, Server, eventually, run_cli, run_node
from reference import endless, plus_one

SMALL = {"x": [0, 1, 2]}


class Lab:
    """A server with four GPUs. Its users have tokens, and this process is its admin."""

    def __init__(self, folder):
        self.folder, self.access = folder, folder / "access"
        self.address = "127.0.0.1:1"
        self.add("first")
        flags = ("--emulate-gpus", 4, "--access-dir", self.access, "--listen", "tls:127.0.0.1:0")
        self.server = Server(*flags)
        self.address = self.server.announced("listening on ")
        self.files = {user: self.add(user) for user in ("ann", "bob", "cy")}
        self.pools = {user: gy.connect(file) for user, file in self.files.items()}
        self.admin = gy.connect(self.server.address)

    def add(self, user):
        file = self.folder / f"{user}.json"
        where = ("--access-dir", self.access, "--server", self.address, "--output", file)
        run_cli("access", "add", user, *where)
        return file

    def cli(self, user, *words, **options):
        return run_cli(*words, "--address", self.files.get(user, self.server.address), **options)

    def set_limits(self, text, is_taken_up):
        (self.access / "limits").write_text(text)
        eventually(lambda: is_taken_up(self.server.log()))


@pytest.fixture(scope="module")
def running_lab(tmp_path_factory):
    lab = Lab(tmp_path_factory.mktemp("lab"))
    with lab.server, lab.admin:
        yield lab
        for pool in lab.pools.values():
            pool.close()


@pytest.fixture
def lab(running_lab):
    yield running_lab
    for lease in reversed(running_lab.admin.leases()):
        running_lab.admin.release_lease(lease.id)
    eventually(lambda: not running_lab.admin.leases())


def test_limits_change_without_a_restart_and_a_broken_edit_keeps_them(lab):
    def take_up(text):
        before = lab.server.log().count("limits changed")
        lab.set_limits(text, lambda log: log.count("limits changed") > before)

    me, unix_group = pwd.getpwuid(os.getuid()).pw_name, grp.getgrgid(os.getgid()).gr_name
    take_up(f"\ufeffuser ann gpus=1\r\ngroup lab gpus=2 members=ann, bob\r\ngroup {unix_group}")
    ann, bob = lab.pools["ann"], lab.pools["bob"]
    held = [ann.lease(), bob.lease()]
    with pytest.raises(gy.ResourceExhaustedError, match="the quota of the group lab, 2 GPUs"):
        bob.lease(wait=0)
    [limits] = json.loads(lab.cli("cy", "limits", "--json"))["servers"]
    groups = {group["name"]: group for group in limits["groups"]}
    assert (groups["lab"]["held_gpus"], groups["lab"]["members"]) == (2, ["ann", "bob"])
    assert me in groups[unix_group]["members"]

    lab.set_limits("group lab gpus=many\n", lambda log: "earlier limits stay" in log)
    assert "line 1" in lab.cli("cy", "limits", status=1)
    assert "limits_not_read" in [finding.code for finding in ann.diagnose()]
    with pytest.raises(gy.ResourceExhaustedError, match="the quota of ann"):
        ann.lease(wait=0)

    # The waiter is served as soon as the limits allow it.
    ann.lease(progress=lambda _: (lab.access / "limits").write_text("")).release()
    for lease in held:
        lease.release()


def test_a_booking_is_for_its_owners_leases_and_jobs(lab):
    ann, bob = lab.pools["ann"], lab.pools["bob"]
    running = bob.submit(endless("/gpu:3"))
    eventually(lambda: running.info().state == "running")
    words = ("lease", "acquire", "--at", "now", "--for", "1h", "--count", 3, "--json")
    booking = json.loads(lab.cli("ann", *words, *(f"--device=gpu:{n}" for n in (1, 2, 3))))
    assert [(it.state, it.owner) for it in bob.leases()] == [("booked", "ann")]
    assert "booked for ann" in bob.devices("GPU")[2].state_cause
    eventually(lambda: booking["id"] in running.info().state_cause)
    running.cancel()

    def device_of(pool, hint):
        return pool.run(plus_one(), SMALL, device=hint).placement[-1].device

    assert device_of(ann, "gpu:3") == "/device:GPU:3"
    assert device_of(bob, "gpu") == "/device:GPU:0"
    pinned = bob.submit(plus_one(), SMALL, device="gpu:2")
    eventually(lambda: booking["id"] in pinned.info().state_cause)
    with ann.lease(3, wait=60) as lease:
        assert set(lease.uuids) == {gpu["uuid"] for gpu in booking["gpus"]}
    assert booking["id"] in lab.cli("bob", "lease", "acquire", "--count", 2, "--no-wait", status=1)
    clash = lab.cli("bob", "lease", "acquire", "--at", "+30min", "--count", 2, status=1)
    assert booking["id"] in clash
    assert "booked for ann" in clash
    assert "belongs to ann" in lab.cli("bob", "lease", "release", booking["id"], status=1)
    lab.cli("ann", "lease", "release", booking["id"])
    assert pinned.result()["y"].tolist() == [1, 2, 3]


def test_the_clients_book_and_hear_of_an_expected_start(lab):
    start = datetime.now(timezone.utc).replace(microsecond=0) + timedelta(hours=1)
    booking = lab.pools["ann"].book(start, 600, count=4, purpose="demo")
    assert (booking.start_time, booking.expire_time) == (start, start + timedelta(minutes=10))
    heard = []
    with pytest.raises(gy.DeadlineExceededError, match="it would start by"):
        lab.pools["bob"].lease(wait=2, progress=heard.append)
    assert heard[0].expected_start_time == booking.expire_time
    with lab.pools["bob"].lease(time_limit=600, wait=60) as lease:
        assert lease.info.expire_time - lease.info.grant_time == timedelta(minutes=10)

    script = """const pool = await gy.connect(args[0]);
        const booking = await pool.book(new Date(Number(args[1])), 60000, { count: 2 });
        const stop = new AbortController(); let start;
        const onProgress = (it) => { start = it.expectedStartTime; stop.abort(); };
        await pool.lease({ onProgress, signal: stop.signal }).catch(() => {});
        const brief = await pool.lease({ timeLimitMs: 60000 });
        console.log(booking.state, +booking.startTime, +start, brief.info.timeLimitMs);
        await pool.close();"""
    end = round(booking.expire_time.timestamp() * 1000)
    assert run_node(script, lab.files["cy"], end) == f"booked {end} {end} 60000"

    words = ("lease", "acquire", "--at", "2030-01-15 09:00", "--json")
    tokyo = json.loads(lab.cli("ann", *words, env={**os.environ, "TZ": "Asia/Tokyo"}))
    assert tokyo["start_time"].startswith("2030-01-15T00:00:00")
    assert "could mean" in lab.cli("ann", "lease", "acquire", "--at", "04/05/2030", status=2)


def test_access_remove_says_what_the_user_still_holds(lab):
    file = lab.add("di")
    run_cli(
        "models",
        "publish",
        ROOT / "examples/two_towers.json",
        "--name",
        "towers",
        "--address",
        file,
    )
    with gy.connect(file) as pool:
        lease = pool.lease(duration=600)
        booking = pool.book(datetime.now() + timedelta(days=2), 600)
        pool.put(np.zeros(1024, np.uint8), name="kept", lifetime=600, device="cpu")
        job = pool.submit(plus_one(), SMALL, device=lease.gpus[0].name)
    said = lab.cli("admin", "access", "remove", "di", "--access-dir", lab.access)
    assert f"1 lease ({lease.id}), 1 booking ({booking.id}), 1 job, " in said
    assert "1 tensor (1.0 KiB), 1 published model." in said
    lab.cli("admin", "cancel", job.id)


def test_short_commands_backfill_and_waiters_keep_their_places_over_a_crash(server, programs):
    reserved = server.pool.lease(duration=timedelta(days=3))
    waiters = []
    for name in "abc":
        words = ("--count", 4, "--purpose", name, "--", "sh", "-c", f"echo {name} >>order")
        waiters.append(programs.start("gpuyard", "lease", "run", *words))
        line = waiters[-1].stderr.readline()
        assert f"number {len(waiters)} in the queue" in line
        assert ("expected to start by" in line) == (name == "a")
    assert "request for 4 GPUs" in programs.run("gpuyard", "doctor").stdout
    assert programs.run("gpuyard", "lease", "run", "--for", "1h", "--", "true").returncode == 0

    ids = [lease.id for lease in server.leases("waiting")]
    server.start()
    assert [lease.id for lease in server.leases("waiting")] == ids
    server.pool.release_lease(reserved.id)
    assert [waiter.wait(120) for waiter in waiters] == [0, 0, 0]
    assert (programs.folder / "order").read_text() == "a\nb\nc\n"


def test_lease_run_stops_an_untimed_command_for_a_booking_of_which_it_had_notice(server, programs):
    server.start("--booking-notice", "1s")
    run = programs.start(
        "gpuyard", "lease", "run", "--count", 4, "--", "sh", "-c", "echo; sleep 600"
    )
    run.stdout.readline()
    booked = programs.run("gpuyard", "lease", "acquire", "--at", "+3s", "--owner", "ann")
    assert "that lease now ends when this booking begins" in booked.stderr
    assert run.wait(120) == 123
    assert "booked for ann" in run.stderr.read()


def test_a_command_that_has_outlived_its_lease_is_still_stopped_for_a_booking(server, programs):
    access = server.folder / "access"
    access.mkdir()
    (access / "limits").write_text("default max-lease=5s\nuser ann max-lease=unlimited\n")
    server.start("--booking-notice", "1s", "--access-dir", access)
    run = programs.start("gpuyard", "lease", "run", "--", *server.gpu_user)
    run.stdout.readline()
    assert any("LEASE LOST" in line for line in run.stderr)
    words = ("--at", "+3s", "--count", 4, "--owner", "ann")
    assert programs.run("gpuyard", "lease", "acquire", *words).returncode == 0
    assert run.wait(120) == 123
