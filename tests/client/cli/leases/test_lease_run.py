"""`gpuyard lease run`."""

import os
import signal
import sys
from pathlib import Path

import gpuyard as gy
import pytest
from harness import eventually

RUN = ("gpuyard", "lease", "run")
# Prints its GPUs and its process id, and ends with its input.
HOLD = ("--", "sh", "-c", "echo $CUDA_VISIBLE_DEVICES $$; read line; exit 0")

# Real-time signals queue, so a double delivery of one always shows. With others it mostly does.
LISTENER = """
import os, signal
wanted = {signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGUSR1}
wanted |= {signal.SIGRTMIN, signal.SIGRTMAX}
signal.pthread_sigmask(signal.SIG_BLOCK, wanted)
print("listening", os.getppid(), flush=True)
while True:
    print("got", signal.sigwaitinfo(wanted).si_signo, flush=True)
"""


def hold(programs, *flags):
    wrapper = programs.start(*RUN, *flags, *HOLD)
    gpus, pid = wrapper.stdout.readline().split()
    return wrapper, gpus, int(pid)


def is_stopped(pid):
    return Path(f"/proc/{pid}/stat").read_text().rpartition(") ")[2].startswith("T")


def test_the_command_gets_its_gpus_and_its_words(programs, server):
    words = ["[a,b]", "", "--json", "--", "two words"]
    show = 'printf "%s\\n" "$CUDA_VISIBLE_DEVICES" "$GPUYARD_LEASE_ID" "$@"; read line'
    wrapper = programs.start(*RUN, "--count", 2, "--", "sh", "-c", show, "sh", *words)
    lines = [wrapper.stdout.readline()[:-1] for _ in range(7)]
    [lease] = server.leases()
    assert lines == [",".join(gpu.uuid for gpu in lease.gpus), lease.id, *words]
    assert lines[0] == f"{server.uuids[3]},{server.uuids[2]}"
    assert lease.holder_pid == wrapper.pid
    assert lease.purpose.startswith("sh -c printf")
    assert wrapper.communicate("\n") == ("", "")
    assert wrapper.returncode == 0
    server.await_leases()
    with pytest.raises(gy.NotFoundError, match="released"):
        server.pool.renew_lease(lease.id, 60)


def test_the_exit_status_is_the_commands(programs):
    programs.script("no-interpreter", "#!/absent\n")
    (programs.folder / "plain").touch()
    for command, status in [
        (["sh", "-c", "exit 42"], 42),
        (["sh", "-c", "kill -KILL $$"], 137),
        (["absent-program"], 127),
        (["./no-interpreter"], 127),
        (["./plain"], 126),
    ]:
        done = programs.run(*RUN, "--", *command)
        assert done.returncode == status
        assert ("cannot run" in done.stderr) == (status in (126, 127))


def test_the_command_never_starts_without_its_gpus(programs, server):
    def refusal(*flags):
        done = programs.run(*RUN, *flags, "--", "touch", "started")
        assert done.returncode == 1
        return done.stdout + done.stderr

    assert "LEASE_IMPOSSIBLE" in refusal("--count", 5, "--json")
    assert "cannot reach" in refusal("--no-wait", "--address", f"unix:{server.folder}/absent")
    everything = server.fill()
    assert "GPUS_TAKEN" in refusal("--no-wait", "--json")
    assert "LEASE_TIMEOUT" in refusal("--timeout", "100ms", "--json")

    for number in (signal.SIGINT, signal.SIGKILL):
        waiter = programs.start(*RUN, "--", "touch", "started")
        assert waiter.stderr.readline().startswith("waiting: number 1 in the queue: ")
        waiter.send_signal(number)
        waiter.communicate()  # The pipes close once all its processes have gone.
        assert waiter.returncode == -number
        server.await_leases(held=1)
    everything.release()
    assert not (programs.folder / "started").exists()


def test_a_server_that_cannot_prove_to_be_here_is_refused(programs, unshare):
    done = programs.run(*unshare("--net"), *RUN, "--", "echo", "started")
    assert (done.returncode, done.stdout) == (1, "")
    assert "another machine" in done.stderr


@pytest.mark.release_only
def test_five_callers_get_four_gpus_and_the_fifth_waits(programs, server):
    callers = [programs.start(*RUN, *HOLD) for _ in range(5)]
    server.await_leases(held=4, waiting=1)
    [waiting] = server.leases("waiting")
    [fifth] = [caller for caller in callers if caller.pid == waiting.holder_pid]
    callers.remove(fifth)
    granted = [caller.stdout.readline().split()[0] for caller in callers]
    assert sorted(granted) == sorted(server.uuids)
    callers[0].communicate("\n")
    assert fifth.stdout.readline().split()[0] == granted[0]


@pytest.mark.release_only
def test_a_killed_holders_gpu_comes_back_but_not_while_a_child_is_on_it(programs, server):
    flags = ("--device", "gpu:2")
    first, _, _ = hold(programs, *flags)
    with_child = 'eval "setsid env -u GPUYARD_LEASE_ID $GPU_USER &"; read line'
    second = programs.start(*RUN, *flags, "--", "sh", "-c", with_child)
    server.await_leases(held=1, waiting=1)
    os.killpg(first.pid, signal.SIGKILL)

    child = int(second.stdout.readline())
    try:
        third = programs.start(*RUN, *flags, *HOLD)
        server.await_leases(held=1, waiting=1)
        os.killpg(second.pid, signal.SIGKILL)
        server.let_server_look()
        assert [lease.holder_pid for lease in server.leases("waiting")] == [third.pid]
    finally:
        os.kill(child, signal.SIGKILL)
    assert third.stdout.readline().startswith(server.uuids[2])


@pytest.mark.release_only
def test_the_lease_lasts_while_the_commands_processes_do(programs, server):
    wrapper, _, command = hold(programs)
    wrapper.kill()
    wrapper.wait()
    parent = programs.start(*RUN, "--", "sh", "-c", "env -i sleep 600 & echo $!")
    orphan = int(parent.stdout.readline())
    assert parent.wait() == 0
    assert "has left processes running" in parent.stderr.readline()

    server.let_server_look()
    assert len(server.leases("held")) == 2
    os.kill(command, signal.SIGKILL)
    os.kill(orphan, signal.SIGKILL)
    server.await_leases()


def test_holders_and_waiters_carry_on_through_a_restart(programs, server):
    holder, gpus, _ = hold(programs, "--count", 4)
    waiter = programs.start(*RUN, *HOLD)
    server.await_leases(held=1, waiting=1)
    server.start()
    server.await_leases(held=1, waiting=1)
    assert ",".join(gpu.uuid for gpu in server.leases("held")[0].gpus) == gpus
    assert holder.communicate("\n") == ("", "")
    assert holder.returncode == 0
    assert waiter.stdout.readline().startswith("GPU-")


def test_each_signal_arrives_once(programs):
    wrapper = programs.start(*RUN, "--", sys.executable, "-Sc", LISTENER)
    wrapper.stdout.readline()
    for number in (signal.SIGTERM, signal.SIGHUP, signal.SIGUSR1, signal.SIGRTMIN):
        for send in (os.killpg, os.kill):
            send(wrapper.pid, number)
            assert wrapper.stdout.readline() == f"got {number:d}\n"
            # This one is forwarded last, so a second copy would come before it.
            wrapper.send_signal(signal.SIGRTMAX)
            assert wrapper.stdout.readline() == f"got {signal.SIGRTMAX:d}\n"

    apart = programs.start(*RUN, "--", "setsid", "sh", "-c", "echo; exec cat")
    apart.stdout.readline()
    os.killpg(apart.pid, signal.SIGTERM)
    assert apart.wait() == 143


def test_a_stop_of_the_command_alone_leaves_the_wrapper_running(programs):
    wrapper, _, command = hold(programs)
    os.kill(command, signal.SIGSTOP)
    eventually(lambda: is_stopped(command))
    os.kill(command, signal.SIGCONT)
    wrapper.communicate("\n", timeout=60)
    assert wrapper.returncode == 0


@pytest.mark.parametrize("shell", ["bash --norc", "zsh -f"])
def test_the_terminal_works_as_without_a_wrapper(programs, server, shell):
    programs.script("echoer", '#!/bin/sh\necho "up $$"\nwhile read line; do echo "<$line>"; done\n')
    terminal = programs.terminal(*shell.split(), "-i")
    terminal.type("gpuyard lease run -- ./echoer\n")
    command = int(terminal.expect(r"up (\d+)\r")[1])
    [lease] = server.leases()
    for stop in (lambda: terminal.type("\x1a"), lambda: os.kill(command, signal.SIGTSTP)):
        terminal.type("hello\n")
        terminal.expect("<hello>")
        stop()
        terminal.expect("Stopped|suspended")
        assert is_stopped(command)
        terminal.type("fg\n")
        eventually(lambda: not is_stopped(command) and not is_stopped(lease.holder_pid))
    terminal.type("again\n")
    terminal.expect("<again>")
    terminal.type("\x03")
    server.await_leases()
    terminal.type("echo status $?\n")
    terminal.expect("status 130")

    (programs.folder / "listener.py").write_text(LISTENER)
    terminal.type(f"gpuyard lease run -- {sys.executable} -S listener.py\n")
    wrapper = int(terminal.expect(r"listening (\d+)\r")[1])
    terminal.type("\x03")
    terminal.expect("got 2\r")
    os.kill(wrapper, signal.SIGRTMAX)
    assert int(terminal.expect(r"got (\d+)\r")[1]) == signal.SIGRTMAX


def test_ctrl_c_ends_a_script_and_not_just_its_command(programs):
    loop = "for i in 1 2; do gpuyard lease run -- sh -c 'echo up; exec cat'; done"
    terminal = programs.terminal("bash", "-c", loop)
    terminal.expect("up")
    terminal.type("\x03")
    assert terminal.process.wait(60) == -signal.SIGINT


@pytest.mark.release_only
def test_the_user_hears_once_of_an_intruder_an_idle_gpu_and_a_lost_lease(programs, server):
    server.start("--idle-warning", "1s")
    busy = "echo $CUDA_VISIBLE_DEVICES; while [ ! -e stop ]; do :; done; read line; exit 7"
    spinner = programs.start(*RUN, "--", "sh", "-c", busy)
    spinner.stdout.readline()
    wrapper, gpus, _ = hold(programs)
    programs.env["CUDA_VISIBLE_DEVICES"] = gpus
    intruder = programs.start(*server.gpu_user).stdout.readline().strip()

    assert "idle" in spinner.stderr.readline()
    (programs.folder / "stop").touch()
    assert intruder in wrapper.stderr.readline()
    for lease in server.leases():
        server.pool.release_lease(lease.id)
    for each in (spinner, wrapper):
        assert "LEASE LOST" in each.stderr.readline()
        assert each.communicate("\n") == ("", "")
    assert spinner.returncode == 7


def test_a_private_server_lends_emulated_gpus_with_a_warning(cli):
    done = cli(
        "lease", "run", "--local", "--emulate-gpus", 2, "--", "printenv", "CUDA_VISIBLE_DEVICES"
    )
    assert done.stdout.startswith("GPU-")
    assert done.stderr == "warning: /device:GPU:1 is emulated, so CUDA programs will not find it\n"
