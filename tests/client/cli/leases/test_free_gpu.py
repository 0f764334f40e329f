"""`gpuyard free-gpu`, in real shells."""

import json
import os
import signal
import sys

import gpuyard as gy
import pytest
from harness import eventually

each_shell = pytest.mark.parametrize(
    "shell",
    ["bash", *(pytest.param(name, marks=pytest.mark.release_only) for name in ("dash", "zsh"))],
)

FUNCTIONS = """
plain() { gpuyard free-gpu "$@"; true; }
capturing() { gpu=$(gpuyard free-gpu "$@"); echo "$gpu"; }
"""
# Each must find the script's own shell. FLAGS stands for more flags.
CALLS = [
    "$(gpuyard free-gpu FLAGS)",
    "`gpuyard free-gpu FLAGS`",
    "$(gpuyard free-gpu FLAGS 2>/dev/null)",
    "$(timeout 60 gpuyard free-gpu FLAGS)",
    "$(plain FLAGS)",
    "$(capturing FLAGS)",
    "$(./wrapper FLAGS)",
    "$( (gpuyard free-gpu FLAGS; true); true)",
    "$(gpuyard free-gpu FLAGS | head -1)",
    "$(capturing FLAGS | tr -d ' ' | head -1)",
]
IMPOSSIBLE = "--count 5"


@pytest.fixture(autouse=True)
def wrapper(programs):
    programs.script("wrapper", '#!/bin/sh\ngpuyard free-gpu "$@"\nexit $?\n')


@each_shell
def test_the_lease_is_the_calling_shells_and_a_loop_never_waits_for_itself(programs, server, shell):
    server.pool.lease(3, duration=600)
    lines = [f"export CUDA_VISIBLE_DEVICES={call.replace('FLAGS', '')}" for call in CALLS]
    step = "; printenv CUDA_VISIBLE_DEVICES; read line\n"
    script = programs.start(shell, "-c", FUNCTIONS + step.join(lines) + step)
    for call in CALLS:
        assert script.stdout.readline() == server.uuids[0] + "\n", call
        assert [lease.holder_pid for lease in server.leases()] == [0, script.pid], call
        print(file=script.stdin, flush=True)
    assert script.wait() == 0
    assert server.pool.lease(wait=60).uuids == server.uuids[:1]


@each_shell
@pytest.mark.parametrize("assign", ["", "export "])
def test_two_calls_give_two_gpus(programs, server, shell, assign):
    server.pool.lease(2, duration=600)
    text = f"""
{assign}A=$(gpuyard free-gpu); date >/dev/null; {assign}B=$(gpuyard free-gpu)
echo $A $B; head -1
"""
    script = programs.start(shell, "-c", text)
    assert sorted(script.stdout.readline().split()) == sorted(server.uuids[:2])
    with pytest.raises(gy.ResourceExhaustedError):
        server.pool.lease(wait=0)


def test_a_second_call_warns_if_it_has_to_give_the_same_gpu(programs, server):
    server.pool.lease(3, duration=600)
    done = programs.run("sh", "-c", "A=$(gpuyard free-gpu); B=$(gpuyard free-gpu); echo $A $B")
    assert done.stdout.split() == server.uuids[:1] * 2
    assert "--count" in done.stderr


def test_a_loop_of_short_jobs_keeps_no_gpu_from_others(programs, server):
    loop = "for i in 1 2 3 4; do export CUDA_VISIBLE_DEVICES=$(gpuyard free-gpu); /bin/true; done"
    script = programs.start("bash", "-c", f"{loop}; printenv CUDA_VISIBLE_DEVICES; head -1")
    last = script.stdout.readline().strip()
    assert sorted([last, *server.pool.lease(3, wait=60).uuids]) == sorted(server.uuids)


def test_a_script_gets_at_once_the_gpu_of_one_that_has_just_ended(programs):
    for _ in range(2):
        done = programs.run("sh", "-c", "V=$(gpuyard free-gpu --count 4 --no-wait)")
        assert done.returncode == 0, done.stderr


def test_a_script_does_not_wait_for_a_gpu_that_its_own_environment_names(programs, server):
    server.pool.lease(3, duration=600)
    first = programs.start("sh", "-c", "V=$(gpuyard free-gpu); echo $V; read line")
    programs.env["CUDA_VISIBLE_DEVICES"] = first.stdout.readline().strip()
    second = programs.start("sh", "-c", "V=$(timeout 100 gpuyard free-gpu | cat); echo $V")
    server.await_leases(held=2, waiting=1)
    first.stdin.close()
    assert second.stdout.readline().strip() == server.uuids[0]


@each_shell
def test_jobs_in_the_background_get_a_gpu_each(programs, server, shell):
    job = "sh -c 'echo $CUDA_VISIBLE_DEVICES; exec sleep 600'"
    take = "export CUDA_VISIBLE_DEVICES=$(gpuyard free-gpu)"
    text = f"for i in 1 2; do ( {take}; {job} ) & done; for i in 1 2; do {take}; {job} & done; wait"
    script = programs.start(shell, "-c", text)
    assert sorted(script.stdout.readline().strip() for _ in range(4)) == sorted(server.uuids)


@each_shell
def test_a_failure_ends_the_script_before_its_next_command(programs, shell):
    texts = [
        f"{FUNCTIONS} export V={call.replace('FLAGS', IMPOSSIBLE)}; echo next" for call in CALLS
    ]
    texts += [
        f"trap 'echo trapped >&2' TERM; export V=$(gpuyard free-gpu {IMPOSSIBLE}); echo next",
        f"gpuyard free-gpu {IMPOSSIBLE} --pid $$ >/dev/null; echo next",
        "export V=$(gpuyard free-gpu --count many); echo next",
        "export V=$(gpuyard free-gpu --no-wait --address unix:$PWD/absent); echo next",
    ]
    for text, script in [(text, programs.start(shell, "-c", text)) for text in texts]:
        stdout, stderr = script.communicate(timeout=120)
        assert (stdout, script.returncode != 0) == ("", True), text
        assert "2>/dev/null" in text or "--no-abort" in stderr, text


@pytest.mark.release_only
def test_a_script_is_ended_however_it_is_fed_and_whatever_it_traps(programs):
    fail = f"export V=$(gpuyard free-gpu {IMPOSSIBLE})\necho next\n"
    programs.script("job", f"#!/bin/bash\ntrap 'sleep 0.5; echo cleaned' EXIT TERM\n{fail}")
    with_trap = programs.start("./job")
    stubborn = programs.start("bash", "-c", f"trap '' TERM HUP VTALRM; {fail}")
    assert programs.start("bash").communicate(fail)[0] == ""
    assert (stubborn.communicate()[0], stubborn.returncode) == ("", -signal.SIGKILL)
    assert set(with_trap.communicate()[0].split()) == {"cleaned"}


def test_with_no_abort_the_script_sees_the_failure(programs):
    for flags in (IMPOSSIBLE, "--count many", "--unknown", "--local"):
        done = programs.run("sh", "-c", f"V=$(gpuyard free-gpu {flags} --no-abort); echo $? $V")
        assert done.stdout == "1 gpuyard-no-gpu\n"
        assert done.stderr.startswith("error: ")


def test_it_waits_for_a_gpu_and_a_signal_is_a_failure(programs, server):
    everything = server.fill()
    text = "export V=$(sh -c 'echo $$ >&2; exec gpuyard free-gpu'); echo $V"
    patient, hasty = (programs.start("bash", "-c", text) for _ in range(2))
    server.await_leases(held=1, waiting=2)
    asker = int(hasty.stderr.readline())
    assert "waiting: number" in hasty.stderr.readline()
    os.kill(asker, signal.SIGTERM)
    assert hasty.wait() == -signal.SIGTERM
    everything.release()
    assert patient.communicate()[0].strip() in server.uuids


@pytest.mark.parametrize("shell", ["bash --norc", "dash", "zsh -f"])
def test_an_interactive_shell_is_never_ended(programs, shell):
    terminal = programs.terminal(*shell.split())
    # The redirection hides the terminal that makes it interactive.
    terminal.type(f'{{ V=$(gpuyard free-gpu {IMPOSSIBLE}); }} </dev/null; echo "<$V $?>"\n')
    terminal.expect("<gpuyard-no-gpu 1>")


def test_a_reader_that_is_no_shell_holds_the_lease_and_is_never_ended(programs, server):
    text = f"""
from subprocess import getoutput
failed = getoutput("exec gpuyard free-gpu {IMPOSSIBLE} 2>/dev/null")
print(failed, getoutput("gpuyard free-gpu"), flush=True)
input()
"""
    program = programs.start(sys.executable, "-Sc", text)
    assert program.stdout.readline().split() == ["gpuyard-no-gpu", server.uuids[3]]
    assert [lease.holder_pid for lease in server.leases()] == [program.pid]


def test_with_no_reader_it_refuses_unless_given_a_pid(programs, server):
    text = """
gpuyard free-gpu >refused; echo $?
gpuyard free-gpu | cat >>refused
gpuyard free-gpu --pid $$ --count 2 --json >granted; echo $?
read line
"""
    script = programs.start("bash", "-c", text)
    assert [script.stdout.readline() for _ in range(2)] == ["1\n", "0\n"]
    assert "--pid $$" in script.stderr.readline()
    assert (programs.folder / "refused").read_text() == "gpuyard-no-gpu\n" * 2
    granted = json.loads((programs.folder / "granted").read_text())
    assert (granted["holder_pid"], len(granted["gpus"])) == (script.pid, 2)
    assert [lease.id for lease in server.leases()] == [granted["id"]]


def test_a_grant_that_cannot_be_printed_is_released(programs, server):
    done = programs.run("sh", "-c", f"gpuyard free-gpu --no-abort --pid {os.getpid()} >/dev/full")
    assert done.returncode == 1
    server.await_leases()


def test_holders_that_the_server_cannot_see_send_heartbeats(programs, server, unshare):
    server.start(inner_prefix=unshare("--pid", "--kill-child", "--mount-proc"))
    try:
        take = "V=$(gpuyard free-gpu --device gpu:3 --json --timeout 60)"
        script = programs.start("sh", "-c", f'{take}; {take}; echo "$V"; read line')
        assert json.loads(script.stdout.readline())["heartbeat_seconds"] > 0
        wrapper = programs.start("gpuyard", "lease", "run", "--", "sh", "-c", "echo; read line")
        wrapper.stdout.readline()
        wrapper.kill()
        wrapper.wait()
        ids = [lease.id for lease in server.leases("held")]
        for id, holder in zip(ids, (script, wrapper), strict=True):
            holder.stdin.close()
            eventually(lambda id=id: all(lease.id != id for lease in server.leases()))
            # A lease that nobody renewed would have lapsed instead.
            with pytest.raises(gy.NotFoundError, match="released"):
                server.pool.renew_lease(id, 60)
    finally:
        server.kill()
