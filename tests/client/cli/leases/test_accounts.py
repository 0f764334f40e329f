"""Leases as on a shared machine, where the server and each user have accounts of their own."""

import contextlib
import json
import os
import shlex
import shutil
import signal
import subprocess
import sys
import tempfile
from pathlib import Path

import gpuyard as gy
import pytest
from harness import BIN, ROOT, Server, eventually

SERVICE, ANN, BOB = 4000, 4001, 4002
SECRET = "--api-key=hunter2"
# It stands for a job that has yet to open CUDA. It tells its process id, and runs until killed.
TRAIN = '#!/bin/sh\necho $$ >"$HOME/pid.new"; mv "$HOME/pid.new" "$HOME/pid"; exec sleep 600\n'
TAKE = "export CUDA_VISIBLE_DEVICES=$(gpuyard free-gpu)"
KEEP = "g=$(gpuyard free-gpu)"
PYTHON = f"""{sys.executable} -c '
import subprocess, gpuyard
with gpuyard.connect() as pool, pool.lease() as lease:
    subprocess.run("setsid train &", shell=True, env=lease.environ())
'"""
NODE = f"""cd {ROOT}; node --input-type=module --eval '
import * as gy from "gpuyard";
import {{ execSync }} from "node:child_process";
const lease = await (await gy.connect()).lease();
execSync("setsid train &", {{ env: lease.env(), stdio: "ignore" }});
process.kill(process.pid, "SIGKILL");
' || true"""


def as_user(uid):
    return ["setpriv", f"--reuid={uid}", f"--regid={uid}", "--clear-groups"]


class SharedMachine:
    """A server with one stand-in GPU, which cannot read its users' environments."""

    def __init__(self, folder, stack):
        self.folder, self._stack = folder, stack
        self.home = folder / "home"
        self.home.mkdir()
        self.home.chmod(0o777)
        (self.home / "train").write_text(TRAIN)
        (self.home / "train").chmod(0o755)
        self.daemon = stack.enter_context(
            Server(
                *("--state-dir", folder / "state"),
                listen=f"unix:{folder}/socket",
                standin_gpus=1,
                prefix=as_user(SERVICE),
                env={"STANDIN_STATE_DIR": folder / "gpus"},
            )
        )
        self.pool = stack.enter_context(gy.connect(self.daemon.address))
        stack.callback(self._end_users_processes)

    def start(self, script, uid=ANN, **options):
        env = {
            **{name: value for name, value in os.environ.items() if not name.startswith("TMUX")},
            "HOME": str(self.home),
            "TMUX_TMPDIR": str(self.home),
            "XDG_STATE_HOME": str(self.home / f"state-{uid}"),
            "GPUYARD_ADDRESS": self.daemon.address,
            "PATH": f"{self.home}:{BIN}:{os.environ['PATH']}",
            "SHELL": "/bin/sh",
        }
        words = [*as_user(uid), "bash", "-ec", script]
        process = subprocess.Popen(
            words, env=env, cwd=self.home, text=True, start_new_session=True, **options
        )
        self._stack.enter_context(process)
        self._stack.callback(process.kill)
        return process

    def run(self, script, uid=ANN):
        """Gives what it printed. A pipe would not do, since its background jobs keep that open."""
        with tempfile.TemporaryFile("w+") as output:
            assert self.start(script, uid, stdin=subprocess.DEVNULL, stdout=output).wait(120) == 0
            output.seek(0)
            return output.read()

    def job(self):
        eventually((self.home / "pid").exists)
        return int((self.home / "pid").read_text())

    def await_keeper(self, pid):
        """Asserts that the lease outlasts its holder because of this process, and no longer."""
        with pytest.raises(gy.DeadlineExceededError, match=f"leased to uid:{ANN}"):
            self.pool.lease(wait=1.2)
        os.kill(pid, signal.SIGKILL)
        self.pool.lease(wait=60).release()

    def _end_users_processes(self):
        mark = f"HOME={self.home}".encode()
        for pid in (int(name) for name in os.listdir("/proc") if name.isdigit()):
            with contextlib.suppress(OSError):
                if mark in Path(f"/proc/{pid}/environ").read_bytes().split(b"\0"):
                    os.kill(pid, signal.SIGKILL)


@pytest.fixture(autouse=True)
def other_accounts():
    if os.getuid() != 0 or shutil.which("setpriv") is None:
        pytest.skip("it takes root, and setpriv, to act as other users")
    if subprocess.run([*as_user(ANN), BIN / "gpuyard", "--help"], capture_output=True).returncode:
        pytest.skip("other users cannot run this build")


@pytest.fixture
def shared():
    with tempfile.TemporaryDirectory(prefix="gpuyard-test-") as folder:
        os.chmod(folder, 0o777)
        with contextlib.ExitStack() as stack:
            yield SharedMachine(Path(folder), stack)


def needs(program):
    return pytest.mark.skipif(shutil.which(program) is None, reason=f"{program} is not installed")


def case(name, script, *marks):
    return pytest.param(script, id=name, marks=marks)


EXTRA = pytest.mark.release_only
TMUX = "tmux new -d -s other 'sleep 600'"


@pytest.mark.parametrize(
    "script",
    [
        case("nohup", f"{TAKE}; nohup train &"),
        case("double fork", f"{TAKE}; (setsid sh -c '(sleep 0.7; (train &) &) &' &)", EXTRA),
        case("subshell", f"{KEEP}; (sleep 2; CUDA_VISIBLE_DEVICES=$g exec train) &"),
        case("argument", f'{KEEP}; setsid sh -c "train $g; true" &', EXTRA),
        case(
            "ssh-agent", f"{TAKE}; ssh-agent -a agent >agent.sh; nohup train &", needs("ssh-agent")
        ),
        case(
            "new tmux",
            f'{KEEP}; tmux new -d "CUDA_VISIBLE_DEVICES=$g train"; {TMUX}',
            needs("tmux"),
            EXTRA,
        ),
        case(
            "running tmux",
            f'{TMUX}; {KEEP}; tmux new -d "CUDA_VISIBLE_DEVICES=$g train"',
            needs("tmux"),
        ),
        case(
            "tmux that inherits",
            f"{TAKE}; tmux new -d train \\; set -s exit-empty off",
            needs("tmux"),
            EXTRA,
        ),
        case(
            "lease run",
            f"{TMUX}; gpuyard lease run -- sh -c"
            """ 'tmux new -d "GPUYARD_LEASE_ID=$GPUYARD_LEASE_ID train"'""",
            needs("tmux"),
        ),
        case("lease acquire", "export $(gpuyard lease acquire --for 1s); setsid train &"),
        case("python", PYTHON),
        case("node", NODE, needs("node")),
    ],
)
def test_a_lease_lasts_while_a_process_that_was_given_it_lives(shared, script):
    shared.run(script)
    shared.await_keeper(shared.job())


def test_a_job_that_is_started_after_a_restart_keeps_the_lease(shared):
    script = shared.start(
        f"{TAKE}; echo; read line; setsid train &", stdin=subprocess.PIPE, stdout=subprocess.PIPE
    )
    script.stdout.readline()
    shared.daemon.restart()
    script.stdin.write("\n")
    script.stdin.close()
    assert script.wait() == 0
    shared.await_keeper(shared.job())


def test_a_job_that_outlives_its_script_is_no_intruder(shared):
    shared.run(f"{TAKE}; setsid train &")
    job = shared.job()
    (shared.folder / "gpus/STANDIN_OUTSIDE_PID").write_text(str(job))
    (shared.folder / "gpus/STANDIN_OUTSIDE_MIB").write_text("300")
    eventually(lambda: [it.kind for it in shared.pool.devices()[0].processes] == ["leased"])


def test_nobody_keeps_or_watches_another_users_lease(shared):
    holder = shared.start(f"{TAKE}; echo; read line", stdin=subprocess.PIPE, stdout=subprocess.PIPE)
    holder.stdout.readline()
    [lease] = shared.pool.leases()
    names = f"GPUYARD_LEASE_ID={lease.id} CUDA_VISIBLE_DEVICES={lease.gpus[0].uuid}"
    shared.run(f"setsid sh -c '{names} train; true' &", BOB)
    shared.job()
    assert "belongs to" in shared.run(f"! gpuyard lease watch {lease.id} 2>&1", BOB)
    holder.kill()
    assert shared.pool.lease(wait=60).held


def test_only_the_owner_and_admins_see_arguments(shared):
    # The program's name holds the secret too, as after setproctitle.
    shared.home.joinpath(f"t {SECRET[6:]}").symlink_to(shutil.which("bash"))
    script = f"echo $$; read line # {SECRET}"
    command = f"exec -a 'train {SECRET}' './t {SECRET[6:]}' -c {shlex.quote(script)}"
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    wrapper = shared.start(f"exec gpuyard lease run -- bash -c {shlex.quote(command)}", **pipes)
    (shared.folder / "gpus/STANDIN_OUTSIDE_PID").write_text(wrapper.stdout.readline().strip())
    (shared.folder / "gpus/STANDIN_OUTSIDE_MIB").write_text("300")
    eventually(lambda: shared.pool.devices()[0].processes)

    def seen_by(uid):
        [lease] = json.loads(shared.run("gpuyard lease list --json", uid))["leases"]
        gpu = json.loads(shared.run("gpuyard devices --json", uid))["devices"][0]
        return [lease["purpose"], gpu["holders"][0]["purpose"], gpu["processes"][0]["command"]]

    assert seen_by(BOB) == ["bash", "bash", "t"]
    assert all(SECRET in text for uid in (ANN, SERVICE) for text in seen_by(uid))

    def told_to_bob():
        commands = ("lease list", "devices", "doctor", "usage", "lease acquire --no-wait")
        return shared.run("".join(f"gpuyard {it} --json 2>&1 || true\n" for it in commands), BOB)

    [lease] = shared.pool.leases()
    shared.pool.release_lease(lease.id)
    while_ending = told_to_bob()
    assert "until t (pid" in while_ending
    assert "hunter2" not in while_ending + shared.daemon.log()
