"""Clients send mixed jobs while workers and the server are killed, and stand-in GPUs fail.

GPUYARD_CHAOS=JOBS,KILLS,SEED makes it longer: `make test-chaos` has 10,000 jobs and 200 kills.
"""

import collections
import contextlib
import os
import random
import re
import signal
import socket
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import gpuyard as gy
import numpy as np
import psutil
import pytest
from harness import eventually, run_cli
from models.samples import SUM_AND_DIFFERENCE

JOBS, KILLS, SEED = map(int, os.environ.get("GPUYARD_CHAOS", "320,12,1").split(","))
CLIENTS = 16
# Longer than any job takes, so that only a hang reaches it.
PATIENCE = 300
# What a caller may fairly be told. Only the first can end a detached job: its workers kept dying.
LOST_WORKERS = {"WORKER_FAILED", "DEVICE_UNUSABLE", "INPUTS_LOST"}
LOST_TENSOR = {"TENSOR_LOST", "TENSOR_NOT_FOUND"}


def make_job(chance, pool, named):
    """Outputs, inputs, options and the exact answer. It lists a named input in `named`."""
    device = chance.choice([None, "gpu", "cpu", *(f"/gpu:{gpu}" for gpu in range(4))])
    size = chance.choice([4, 64, 600])
    x = np.random.default_rng(chance.getrandbits(32)).integers(-3, 4, (size, size)).astype("f4")
    fed = gy.input("x", "float32")
    kind = chance.choice(["product", "two GPUs", "loop", "resident", "named", "model"])
    if kind == "product":
        return {"y": fed @ fed}, {"x": x}, {"device": device}, x @ x
    if kind == "two GPUs":
        with gy.device(f"/gpu:{chance.randrange(4)}"):
            doubled = fed * 2
        return {"y": doubled + 1}, {"x": x}, {"device": device}, x * 2 + 1
    if kind == "loop":
        options = {"device": device, "repeat": 20, "carry": {"y": "x"}}
        return {"y": fed + 1}, {"x": x}, options, x + 20
    if kind == "resident":
        return {"y": fed + 1}, {"x": pool.put(x, device=device, timeout=PATIENCE)}, {}, x + 1
    if kind == "named":
        naming = {"name": f"x{chance.getrandbits(64)}", "lifetime": 86400}
        tensor = pool.put(x, device=device, timeout=PATIENCE, **naming)
        named.append((tensor.name, x.sum()))
        return {"y": fed + 1}, {"x": tensor}, {}, x + 1
    model = gy.model(SUM_AND_DIFFERENCE, run=chance.choice(["whole", "split"]))
    return {"y": model(fed, fed)[0]}, {"x": x[0]}, {"device": "cpu"}, x[0] * 2


class Chaos:
    refusals = frozenset()
    jobs, kills = JOBS, KILLS

    def __init__(self, machine, *flags):
        self.machine = machine
        self.pool = machine.start("--hang-timeout", 10, *flags, listen="unix")
        self.server = self.pool.server
        self.outcomes = collections.Counter()
        self.acknowledged = set()
        self.named = []
        self.lock = threading.Lock()
        self.kills_done = threading.Event()

    def count(self, outcome):
        with self.lock:
            self.outcomes[outcome] += 1

    def make_job(self, chance, pool):
        return make_job(chance, pool, self.named)

    def address_of(self, _number):
        return self.server.address

    def client(self, pool, number):
        chance, unread = random.Random(SEED * 1000 + number), []
        while self.outcomes["sent"] < self.jobs or not self.kills_done.is_set():
            self.count("sent")
            inputs = {}
            try:
                outputs, inputs, options, expected = self.make_job(chance, pool)
                if chance.random() < 0.5:
                    result = pool.run(outputs, inputs, timeout=PATIENCE, **options)
                    assert np.array_equal(result["y"], expected)
                    self.count("right, attached")
                else:
                    job = pool.submit(outputs, inputs, timeout=PATIENCE, **options)
                    self.acknowledged.add(job.id)
                    unread.append((job, expected))
            except gy.Error as error:
                if error.reason in self.refusals:
                    self.count(f"refused: {error.reason}")
                    # As a client would, it makes room before it sends more.
                    self.collect(*unread.pop(0)) if unread else time.sleep(0.25)
                    continue
                is_named = getattr(inputs.get("x"), "name", None)
                if error.reason not in (LOST_WORKERS if is_named else LOST_WORKERS | LOST_TENSOR):
                    raise
                self.count(error.reason)
            if len(unread) > 3:
                self.collect(*unread.pop(0))
        for job, expected in unread:
            self.collect(job, expected)

    def collect(self, job, expected):
        try:
            assert np.array_equal(job.result(timeout=PATIENCE)["y"], expected)
            self.count("right, detached")
        except gy.AbortedError as error:
            if error.reason != "WORKER_FAILED":
                raise
            self.count("detached, with its workers killed thrice")

    def strike(self, chance):
        way = chance.choice(["server", "worker", "worker", "GPU"])
        if way == "server":
            self.server.restart()
        elif way == "worker":
            with contextlib.suppress(psutil.NoSuchProcess, IndexError):
                workers = psutil.Process(self.server.process.pid).children()
                chance.choice(workers).send_signal(signal.SIGKILL)
        else:
            gpu = chance.randrange(4)
            counts = self.machine.gpus()[gpu]
            soon = counts["kernels"] + counts["gemms"] + chance.randrange(5, 30)
            (self.machine.folder / "next").write_text(f"{gpu}:{soon}")
            (self.machine.folder / "next").replace(self.machine.folder / "STANDIN_FAIL_LAUNCH")
        self.count(f"struck: {way}")

    def run(self):
        chance = random.Random(SEED)
        with contextlib.ExitStack() as stack:
            threads = stack.enter_context(ThreadPoolExecutor(CLIENTS))
            clients = []
            for number in range(CLIENTS):
                options = {"connect_timeout": PATIENCE, "shared_memory": number % 2 == 0}
                pool = stack.enter_context(gy.connect(self.address_of(number), **options))
                clients.append(threads.submit(self.client, pool, number))
            for kill in range(1, self.kills + 1):
                while self.outcomes["sent"] < kill * self.jobs / (self.kills + 1):
                    for ended in (client for client in clients if client.done()):
                        ended.result()
                    time.sleep(0.005)
                self.strike(chance)
            self.kills_done.set()
            for client in clients:
                client.result()


@pytest.mark.filterwarnings("ignore::gpuyard.PlacementWarning")
def test_nothing_is_wrong_lost_or_left_over(machine):
    chaos = Chaos(machine)
    chaos.run()
    print(dict(chaos.outcomes))
    assert chaos.outcomes["right, attached"] + chaos.outcomes["right, detached"] > JOBS * 0.8
    pool = chaos.pool
    # So no retry made a second job.
    assert {job.id for job in pool.jobs() if job.detached} == chaos.acknowledged
    assert chaos.named
    for name, total in chaos.named:
        assert pool.tensor(name).numpy().sum() == total
    for tensor in pool.tensors():
        tensor.free()
    for model in pool.models():
        pool.unload(model)
    eventually(lambda: not any(it.jobs or it.memory_live_bytes for it in pool.devices()))
    eventually(lambda: all(it.state == "idle" for it in pool.devices()))


class TightChaos(Chaos):
    """Large whole-model jobs and products, on a server with little memory and disk.

    A quarter of the clients are one user with a quota, and the others are admins.
    """

    refusals = frozenset({"DISK_FULL", "QUOTA_EXCEEDED"})
    jobs, kills = JOBS // 2, KILLS // 2
    HOST_MEMORY, JOB_DISK, QUOTA = 96 << 20, 48 << 20, 2

    def __init__(self, machine):
        # Outgoing connections take their ports on 127.0.0.1, so this one stays free over a restart.
        with socket.create_server(("127.0.0.77", 0)) as probe:
            tls = f"127.0.0.77:{probe.getsockname()[1]}"
        self.file = machine.folder / "ann.json"
        access = ("--access-dir", machine.folder / "access")
        run_cli("access", "add", "ann", *access, "--server", tls, "--output", self.file)
        limits = ("--host-memory", self.HOST_MEMORY, "--job-disk", self.JOB_DISK)
        super().__init__(
            machine, *access, "--listen", f"tls:{tls}", *limits, "--quota-jobs", self.QUOTA
        )
        self.peaks = collections.Counter()

    def address_of(self, number):
        return self.file if number < CLIENTS // 4 else self.server.address

    def make_job(self, chance, _pool):
        x = np.random.default_rng(chance.getrandbits(32)).integers(-3, 4, 1 << 19).astype("f4")
        fed = gy.input("x", "float32")
        if chance.random() < 0.3:
            return {"y": fed * 2}, {"x": x}, {"device": "gpu"}, x * 2
        model = gy.model(SUM_AND_DIFFERENCE, run="whole")
        return {"y": model(fed, fed)[0]}, {"x": x}, {"device": "cpu"}, x * 2

    def collect(self, job, expected):
        super().collect(job, expected)
        job.delete(timeout=PATIENCE)

    def measure(self):
        """What the kernel says that the server's tensors and its jobs' files take."""
        with contextlib.suppress(FileNotFoundError, ProcessLookupError):
            status = Path(f"/proc/{self.server.process.pid}/status").read_text()
            memory = sum(int(kib) << 10 for kib in re.findall(r"RssShmem:\s+(\d+)", status))
            files = [file.stat() for file in self.server.folder.glob("jobs/*")]
            disk = sum({file.st_ino: file.st_size for file in files}.values())
            self.peaks |= {"memory": memory, "disk": disk}


@pytest.mark.filterwarnings("ignore::gpuyard.PlacementWarning")
def test_memory_and_disk_stay_within_tight_budgets(machine):
    chaos = TightChaos(machine)
    with ThreadPoolExecutor(1) as thread:
        running = thread.submit(chaos.run)
        while not running.done():
            chaos.measure()
            time.sleep(0.005)
        running.result()
    print(dict(chaos.outcomes), dict(chaos.peaks))
    assert chaos.outcomes["right, attached"] > 0
    assert chaos.outcomes["right, detached"] > 0
    assert chaos.outcomes["refused: QUOTA_EXCEEDED"] > 0
    assert 0 < chaos.peaks["memory"] <= chaos.HOST_MEMORY
    assert 0 < chaos.peaks["disk"] <= chaos.JOB_DISK
    assert {job.id for job in chaos.pool.jobs() if job.detached} == chaos.acknowledged
    eventually(lambda: not list(chaos.server.folder.glob("jobs/*")))
