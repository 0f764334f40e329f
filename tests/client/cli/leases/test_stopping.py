"""`lease run` stops its own command, at its time limit or by the server's policy."""

import psutil
import pytest
from harness import eventually

RUN = ("gpuyard", "lease", "run")


def is_gone(pid):
    try:
        return psutil.Process(pid).status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def test_the_time_limit_ends_every_descendant_while_the_server_is_away(programs, server):
    text = """
        (setsid sleep 600 & echo $!)
        sh -c 'trap "" TERM; echo $$; exec sleep 600' &
        trap 'echo saved; exit 0' TERM
        echo $$; wait"""
    job = programs.start(*RUN, "--for", "5s", "--", "sh", "-c", text)
    pids = [int(job.stdout.readline()) for _ in range(3)]
    server.kill()
    stdout, stderr = job.communicate(timeout=120)
    assert (job.returncode, stdout) == (124, "saved\n")
    assert stderr.index("will be stopped in") < stderr.index("reached its time limit of 5s")
    assert "was killed" in stderr
    assert all(map(is_gone, pids))


def test_the_limit_covers_what_the_command_leaves_behind(programs, server):
    done = programs.run(*RUN, "--for", "2s", "--", "sh", "-c", "sleep 600 & echo $!")
    assert done.returncode == 124
    assert "LOST" not in done.stderr
    assert is_gone(int(done.stdout))
    eventually(lambda: not server.leases())
    done = programs.run(*RUN, "--for", "1:00:00", "--", "sh", "-c", "sleep 0.2 & exit 7")
    assert done.returncode == 7
    assert "stopped" not in done.stderr


def test_a_renewal_moves_the_limit(programs, server):
    job = programs.start(*RUN, "--for", "1w", "--", "sh", "-c", "echo; exec sleep 600")
    job.stdout.readline()
    server.pool.renew_lease(server.leases()[0].id, "3s")
    assert job.wait(timeout=120) == 124


@pytest.mark.parametrize("waste", ["forgotten", "overrun", "idle-while-waiting"])
def test_the_policy_has_a_wasteful_command_stopped_after_a_warning(programs, server, waste):
    server.start("--idle-warning", "0.5s", f"--stop-{waste}", "1s")
    share = ["--memory", "16MiB"] if waste == "overrun" else []
    job = programs.start(*RUN, "--device", "gpu:3", *share, "--", *server.gpu_user)
    pid = int(job.stdout.readline())
    if waste == "idle-while-waiting":
        server.pool.lease(devices="gpu:3")
    stderr = job.communicate(timeout=120)[1]
    assert job.returncode == 123
    cause = {"forgotten": "neither GPU nor CPU", "overrun": "its share is 16"}.get(waste, "waited")
    assert "will be stopped in 1s" in stderr
    assert cause in stderr.splitlines()[-1]
    assert is_gone(pid)
