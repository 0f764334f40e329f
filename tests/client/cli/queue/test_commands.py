"""`gpuyard queue`, as one user meets it."""

import json
import os
import re
import signal
import sys

import gpuyard as gy
import pytest
from harness import ROOT, WITH_GPUS, eventually, run_node


def test_a_command_runs_later_with_its_folder_environment_and_umask(shared_lab):
    lab, me = shared_lab, shared_lab.me
    folder = me.home / "a folder"
    folder.mkdir()
    script = (
        'pwd; umask; echo "$RATE|$1|$CUDA_VISIBLE_DEVICES|$GPUYARD_COMMAND_ID"; cat; echo no >&2'
    )
    with lab.fill():
        added = me.queue(
            *("add", "--count", 2, "--name", "first", "--", "sh", "-c", script + "; exit 3"),
            *("sh", "[a, b] 'c'"),
            env={"RATE": "0.1\nx", "CUDA_VISIBLE_DEVICES": "0"},
            cwd=folder,
            umask=0o027,
        )
        assert re.fullmatch(r"\d+\n", added.stdout)
        id = int(added.stdout)
        eventually(lambda: "leased to" in lab.command(id).state_cause)
        assert "has no log" in me.queue("logs", id).stderr
        assert "which is waiting" in me.queue("wait", id, "--timeout", 2.5, status=1).stderr
        top = me.run("gpuyard", "top").stdout
        assert re.search(rf"{id} +\S+ +waiting +wants 2 .* first", top)
        assert "1 waiting" in top
    assert "exited with 3" in me.queue("wait", id, status=3).stderr

    command = lab.command(id)
    uuids = ",".join(lab.uuids[gpu] for gpu in command.gpus)
    assert me.queue("logs", id).stdout == f"{folder}\n0027\n0.1\nx|[a, b] 'c'|{uuids}|{id}\nno\n"
    assert (command.state, command.exit_status, len(command.gpus)) == ("failed", 3, 2)
    assert command.create_time <= command.start_time <= command.end_time
    assert re.search(rf"{id} .* first +failed +3 +GPU:\d,\d .* sh -c 'pwd", me.queue("list").stdout)
    assert [one.id for one in lab.pool.commands(states=["failed"], owner=command.owner)][-1] == id
    assert not lab.pool.commands(owner="nobody-here")
    script = """const pool = await gy.connect(args[0]);
        const one = (await pool.commands({ states: ["failed"] })).at(-1);
        console.log(one.id, one.name, one.exitStatus, one.wish.count); await pool.close();"""
    assert run_node(script, lab.address) == f"{id} first 3 2"
    eventually(lambda: not lab.pool.leases())


def test_commands_run_by_priority_and_then_in_order(shared_lab):
    me = shared_lab.me
    (me.home / "sweep").write_text("".join(f"echo {i} >>order\n" for i in range(8)))
    with shared_lab.fill(3):
        with shared_lab.fill(1):
            me.add("echo low >>order", "--priority", -1)
            assert len(me.queue("add", "--file", "sweep").stdout.split()) == 8
            me.add("echo other-shape >>order", "--for", "1h")
            me.add("echo high >>order", "--priority", 5)
        me.queue("wait", "--all")
    assert me.lines("order") == ["high", *map(str, range(8)), "other-shape", "low"]


def test_after_waits_for_success_and_a_retry_mends_the_chain(shared_lab):
    lab, me = shared_lab, shared_lab.me
    me.queue("retry", "--failed")
    me.queue("wait", "--all", status=None)
    first = me.add("until [ -e go ]; do sleep 0.05; done; test -e mended && echo 1 >>chain")
    second = me.add("echo 2 >>chain", "--after", first)
    third = me.add("echo 3 >>chain", "--after", f"{first},{second}")
    assert lab.command(second).state_cause == f"it comes after command {first}"
    assert "cannot be retried" in me.queue("retry", second, status=1).stderr
    (me.home / "go").touch()
    assert f"after command {first}, which failed" in me.queue("wait", second, status=125).stderr
    assert lab.command(third).state == "skipped"

    (me.home / "mended").touch()
    again = [int(id) for id in me.queue("retry", f"{first}-{third}").stdout.split()]
    me.queue("wait", *again)
    assert me.lines("chain") == ["1", "2", "3"]
    assert (lab.command(first).state, lab.command(first).retried_as) == ("failed", again[0])
    assert lab.command(again[2]).after == tuple(again[:2])


def test_cancel_and_a_time_limit_stop_a_command_with_its_descendants(shared_lab):
    lab, me = shared_lab, shared_lab.me
    limited = me.add("sleep 600", "--for", "1s")
    running = me.add("setsid sleep 600 & echo $! >child; wait", "--count", 4)
    waiting = me.add("touch never", "--count", 4)
    assert "time limit" in me.queue("wait", limited, status=124).stderr
    assert "will be stopped" in me.queue("logs", limited).stdout
    child = me.await_start("child")
    assert "is cancelled" in me.queue("cancel", waiting).stdout
    assert "is being stopped" in me.queue("cancel", running).stdout
    me.queue("wait", running, status=143)
    me.queue("wait", waiting, status=125)
    assert child not in me.processes()
    assert not (me.home / "never").exists()
    states = [lab.command(id).state for id in (limited, running, waiting)]
    assert states == ["stopped", "cancelled", "cancelled"]


def test_logs_follow_a_command_to_its_end(shared_lab):
    me = shared_lab.me
    id = me.add("echo one; until [ -e followed ]; do sleep 0.05; done; printf two")
    with me.start("gpuyard", "queue", "logs", "--follow", id) as follower:
        assert follower.stdout.readline() == "one\n"
        (me.home / "followed").touch()
        assert follower.stdout.read() == "two"
    assert follower.returncode == 0


@pytest.mark.release_only  # Python cannot load a stand-in that was built with the sanitizers.
def test_history_has_peak_memory_and_load_and_numbers_name_the_leased_gpu(lab):
    (lab.folder / "gpus/STANDIN_UTILIZATION").write_text("60")
    program = """
import ctypes, os, time
cuda = ctypes.CDLL("libcuda.so.1")
assert cuda.cuInit(0) == 0
assert cuda.cuDevicePrimaryCtxRetain(ctypes.byref(ctypes.c_void_p()), 0) == 0
print(os.environ["CUDA_VISIBLE_DEVICES"], os.environ["CUDA_DEVICE_ORDER"], flush=True)
while not os.path.exists("measured"):
    time.sleep(0.05)
"""
    words = ("--numbers", "--device", "gpu:1", "--", WITH_GPUS, 4, sys.executable, "-Sc", program)
    id = int(lab.me.queue("add", *words).stdout)
    eventually(
        lambda: lab.command(id).peak_memory_bytes and lab.command(id).mean_utilization_percent
    )
    (lab.me.home / "measured").touch()
    lab.me.queue("wait", id)
    lab.server.restart()
    command = lab.me.listed()[id]
    assert command["peak_memory_bytes"] == 64 << 20
    assert command["mean_utilization_percent"] == pytest.approx(60)
    number = int(lab.uuids["/device:GPU:1"][-1])
    assert lab.me.queue("logs", id).stdout == f"{number} PCI_BUS_ID\n"


def test_a_long_queue_has_few_requests_and_a_short_command_backfills(lab):
    me = lab.me
    (me.home / "sweep").write_text("true\n" * 3000)
    with lab.fill(1):
        ids = me.queue("add", "--count", 4, "--file", "sweep").stdout.split()
        me.queue("wait", me.add("true", "--for", "1m"))
        assert len(lab.pool.leases()) < 10
        assert lab.command(int(ids[0])).expected_start_time
        assert len(me.queue("list", "--state", "waiting").stdout.splitlines()) == 3001
        me.queue("cancel", "--all")
    assert len(lab.pool.commands(states="cancelled")) == 3000
    eventually(lambda: not lab.pool.leases())


def test_the_runner_outlives_a_logout_and_exits_when_idle(lab):
    me = lab.me
    with lab.fill():
        login = "gpuyard queue add -- touch ran; kill -HUP 0"
        done = me.run("sh", "-c", login, start_new_session=True, status=-signal.SIGHUP)
        me.add("true")
        eventually(lambda: len(me.processes("gpuyard-runner")) == 1)
    lab.await_state(int(done.stdout), "succeeded")
    eventually(lambda: not me.processes())


def test_a_runner_that_was_started_under_a_lease_does_not_keep_it(lab):
    script = "gpuyard queue add -- sh -c 'echo $$ >inner; exec sleep 600'"
    script += "; until [ -s inner ]; do sleep 0.05; done"
    lab.me.run("gpuyard", "lease", "run", "--", "sh", "-c", script)
    eventually(lambda: [lease.purpose for lease in lab.pool.leases()] == ["queued command 1"])
    assert lab.command(1).state == "running"


@pytest.mark.parametrize("linger", ["yes", "no"])
def test_the_runner_leaves_a_login_that_systemd_would_kill(lab, linger):
    me = lab.me
    fakes = {
        "busctl": "echo b true",
        "loginctl": f"echo Linger={linger}",
        "systemd-run": 'echo "$@" >>"$HOME/scopes"; shift 3; exec "$@"',
    }
    for name, script in fakes.items():
        (me.home / name).write_text(f"#!/bin/sh\n{script}\n")
        (me.home / name).chmod(0o755)
    login = {"XDG_SESSION_ID": "7", "PATH": f"{me.home}:{me.env['PATH']}"}
    done = me.queue("add", "--", "true", env=login)
    assert ("loginctl enable-linger" in done.stderr) == (linger == "no")
    lab.await_state(int(done.stdout), "succeeded")
    assert re.match(r"--user --scope .* queue runner ", me.lines("scopes")[-1])


@pytest.mark.parametrize(
    ("words", "status", "message"),
    [
        ("add", 2, "give the command to run"),
        ("add true", 2, "put -- before"),
        ("add --file x -- true", 2, "not both"),
        ("add -- no-such-program", 127, "cannot run"),
        ("add --count 5 -- true", 1, "5"),
        ("add --priority high -- true", 2, "not a whole number"),
        ("add --after 999999 -- true", 1, "there is no command 999999"),
        ("add --file absent", 1, "absent"),
        ("add --local -- true", 1, "private server"),
        ("wait", 2, "give the ids"),
        ("cancel x1", 1, "not a command's id"),
        ("cancel 1-99999999999", 1, "at most"),
        ("logs 999999", 1, "there is no command"),
        ("list --state done", 2, "succeeded"),
    ],
)
def test_slips_are_refused_at_once(shared_lab, words, status, message):
    before = len(shared_lab.pool.commands())
    done = shared_lab.me.queue(*words.split(), status=status)
    assert message in done.stderr
    assert not done.stdout
    assert len(shared_lab.pool.commands()) == before


def test_a_state_that_does_not_exist_is_refused(shared_lab):
    with pytest.raises(gy.InvalidArgumentError, match="the states are"):
        shared_lab.pool.commands(states=["done"])


SWEEP = "#!/bin/bash\n# rates\n\n  echo 'a  b' # why\necho c \\\n  d\ncd /; echo é&&pwd\n"
SWEEP_LINES = ["echo 'a  b' # why", "echo c   d", "cd /; echo é&&pwd"]


@pytest.mark.parametrize(
    "text",
    [
        SWEEP,
        "\ufeff" + SWEEP.replace("\n", "\r\n"),
        SWEEP.replace("\n", "\r"),
        SWEEP.replace("\n", " \t\n").rstrip(),
    ],
    ids=["clean", "windows", "mac", "spaces"],
)
def test_a_sweep_is_read_as_people_save_it(shared_lab, text):
    me = shared_lab.me
    (me.home / "saved").write_bytes(text.encode())
    with open(me.home / "saved") as input:
        ids = json.loads(me.queue("add", "--json", "--file", "-", stdin=input).stdout)["ids"]
    me.queue("wait", *ids)
    assert [me.listed()[id]["command"] for id in ids] == SWEEP_LINES
    assert [me.queue("logs", id).stdout for id in ids] == ["a  b\n", "c d\n", "é\n/\n"]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("true\n".encode("utf-16"), "save it as UTF-8"),
        (b"# nothing\n\n", "has no command"),
        (b"true\ntrue \\\n", "line 2.*backslash"),
        (b"true\ncd runs\ntrue\n", "line 2.*would not affect"),
        (b"RATE=1\ntrain $RATE\n", "line 1.*would not affect"),
        (b"true &\n", "remove the &"),
        (b"true\nfor i in 1 2; do\n  true\ndone\n", "line 2.*not a whole command"),
        (b"echo 'a\necho 'b\n", "line 1.*not a whole command"),
        ("train\u00a0--rate 1\n".encode(), "no-break space"),
    ],
)
def test_a_sweep_that_could_not_work_is_refused_whole(shared_lab, content, message):
    me = shared_lab.me
    (me.home / "bad").write_bytes(content)
    done = me.queue("add", "--file", "bad", status=1)
    assert re.search(message, done.stderr)
    assert not done.stdout


def test_the_manuals_commands_work(lab):
    me = lab.me
    blocks = re.findall(r"^```sh\n(.*?)^```", (ROOT / "docs/commands.md").read_text(), re.M | re.S)
    (me.home / "python").write_text('#!/bin/sh\necho "$@"\n')
    (me.home / "python").chmod(0o755)
    done = me.run("bash", "-ec", "".join(blocks), env={"PATH": f"{me.home}:{me.env['PATH']}"})
    assert done.stdout.endswith("report.py\n")
    assert me.lines("seed-3.txt") == ["train.py --seed 3"]
    assert [command.state for command in lab.pool.commands()] == ["succeeded"] * 7


def test_the_files_of_forgotten_commands_are_deleted(lab):
    me = lab.me
    kept = me.add("echo kept")
    me.queue("wait", kept)
    (spool,) = me.home.glob(".local/state/gpuyard/client/queue/*")
    forgotten = [spool / name for name in ("added/ab", "runs/ab-0.started", "logs/999.log")]
    for file in forgotten:
        file.touch()
    for file in spool.rglob("*"):
        os.utime(file, (0, 0))
    me.queue("wait", me.add("true"))
    eventually(lambda: not any(file.exists() for file in forgotten))
    assert me.queue("logs", kept).stdout == "kept\n"
    me.queue("wait", me.queue("retry", kept).stdout)
