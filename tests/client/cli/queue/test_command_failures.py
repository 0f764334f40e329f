"""Each queued command runs at most once, and none is lost, whatever is killed."""

import contextlib
import itertools
import os
import random
import sqlite3
import time

import pytest
from harness import eventually
from queue_lab import Lab, has_other_accounts

needs_accounts = pytest.mark.skipif(
    not has_other_accounts(), reason="it takes root, and setpriv, to act as other users"
)


def edit_database(lab, statement):
    lab.server.kill()
    with contextlib.closing(sqlite3.connect(lab.folder / "state/state.db")) as database, database:
        database.execute(statement)
    lab.server.restart()


def test_a_command_that_ends_while_the_server_is_away_keeps_its_status(lab):
    me = lab.me
    first, second = me.add_held("first", "--count", 4), me.add("echo ran >>second")
    pid = me.await_start("first")
    with me.start("gpuyard", "queue", "wait", first) as waiter:
        # The waiter has connected once it has started a new runner.
        me.kill("gpuyard-runner")
        eventually(lambda: me.processes("gpuyard-runner"))
        lab.server.kill()
        me.let_go("first")
        eventually(lambda: pid not in me.processes())
        lab.server.restart()
        assert waiter.wait(120) == 7
    lab.await_state(second, "succeeded")
    assert (len(me.lines("first")), me.lines("second")) == (1, ["ran"])


def test_a_waiting_command_keeps_its_place_among_the_leases_over_a_crash(lab):
    def places():
        return [lease.id for lease in lab.pool.leases() if lease.state == "waiting"]

    with lab.fill(1):
        id = lab.me.add("true", "--count", 4)
        eventually(lambda: "is leased to" in lab.command(id).state_cause)
        before = places()
        lab.server.restart()
        assert places() == before
    assert [lab.await_state(id, "succeeded").lease_id] == before


def test_commands_without_a_runner_say_so_and_any_queue_command_resumes_them(lab):
    me = lab.me
    first, second = me.add_held("first", "--count", 4), me.add("true")
    me.await_start("first")
    assert me.kill("gpuyard-runner")
    eventually(lambda: "runner is gone" in lab.command(second).state_cause)
    assert "gpuyard queue list" in lab.command(second).state_cause
    assert "[no_runner]" in me.run("gpuyard", "doctor", status=None).stdout
    me.let_go("first")
    assert lab.await_state(first, "failed").exit_status == 7
    eventually(lambda: not lab.pool.leases())
    assert lab.command(second).state == "waiting"
    assert "started again" in me.queue("logs", first).stderr
    lab.await_state(second, "succeeded")


def test_a_command_outlives_its_supervisor_and_can_still_be_cancelled(lab):
    me = lab.me
    ends, cancelled = me.add_held("ends"), me.add_held("cancelled")
    pids = [me.await_start("ends"), me.await_start("cancelled")]
    assert me.kill("gpuyard-super") == 2
    me.queue("cancel", cancelled)
    me.queue("wait", cancelled, status=143)
    assert [pid in me.processes() for pid in pids] == [True, False]
    assert lab.command(ends).state == "running"
    me.let_go("ends")
    assert "interrupted" in me.queue("wait", ends, status=125).stderr
    assert len(me.lines("ends")) == 1


def test_after_a_reboot_a_command_is_interrupted_or_still_waits(lab):
    me = lab.me
    first, second = me.add_held("first", "--count", 4), me.add("true")
    me.await_start("first")
    lab.server.kill()
    eventually(lambda: not me.kill("gpuyard-runner") and not me.kill())
    edit_database(lab, "UPDATE commands SET supervisor_boot_id = 'earlier'")
    assert [command.state for command in lab.pool.commands()] == ["interrupted", "waiting"]
    assert "gpuyard queue list" in lab.command(second).state_cause
    assert me.listed()[first]["end_time"]
    lab.await_state(second, "succeeded")
    assert (lab.command(first).state, len(me.lines("first"))) == ("interrupted", 1)


def test_a_database_from_a_backup_runs_nothing_twice(lab):
    id = lab.me.add("echo ran >>once; exit 5")
    lab.me.queue("wait", id, status=5)
    edit_database(lab, "UPDATE commands SET state = 'waiting', end_time = NULL, exit_status = NULL")
    lab.me.queue("wait", id, status=5)
    assert lab.me.lines("once") == ["ran"]


def test_history_is_bounded_and_its_ids_are_not_used_again(lab):
    id = lab.me.add("true")
    lab.me.queue("wait", id)
    edit_database(lab, "UPDATE commands SET end_time = 1")
    assert "too old" in lab.me.queue("wait", id, status=1).stderr
    lab.server.restart()
    assert lab.me.add("true") == id + 1


@needs_accounts
def test_a_command_stays_private_and_a_token_adds_none():
    secret = "hunter2"
    with Lab(server_uid=4000) as lab:
        ann, bob, admin = lab.user(4001), lab.user(4002), lab.me
        id = ann.add(f"echo $KEY {secret} >seen; cat seen; exec sleep 600", env={"KEY": secret})
        eventually(lambda: secret in ann.queue("logs", id).stdout)
        assert secret in ann.queue("list").stdout
        for other in (bob, admin):
            assert other.listed()[id]["state"] == "running"
            for words in ("queue list", "top", "lease list", "doctor"):
                assert (
                    secret not in other.run("gpuyard", *words.split(), "--json", status=None).stdout
                )
            for verb in ("logs", "retry"):
                assert "belongs to uid:4001" in other.queue(verb, id, status=1).stderr
        assert "belongs to uid:4001" in bob.queue("cancel", id, status=1).stderr
        assert not bob.run("grep", "-rl", secret, ann.home / ".local", status=2).stdout
        admin.run("grep", "-rl", secret, lab.folder / "state", status=1)
        assert secret not in lab.server.log()

        # Root must not run what another user can write, as it might under `sudo -E`.
        borrowed = {"HOME": str(ann.home)}
        assert "another user" in admin.queue("add", "--", "true", env=borrowed, status=1).stderr
        admin.queue("cancel", id)
        assert "root cancelled it" in ann.queue("wait", id, status=143).stderr


@needs_accounts
def test_a_sweep_keeps_to_its_users_quota_and_leaves_a_newcomer_a_turn():
    with Lab("--quota-leased-gpus", 2, server_uid=4000) as lab:
        ann, bob = lab.user(4001), lab.user(4002)
        assert "quota" in ann.queue("add", "--count", 3, "--", "true", status=1).stderr
        (ann.home / "sweep").write_text("sleep 600\n" * 30)
        ids = [int(id) for id in ann.queue("add", "--file", "sweep").stdout.split()]
        lab.await_state(ids[1], "running")
        bob.queue("wait", bob.add("true", "--count", 2))
        assert [command.id for command in lab.pool.commands(states="running")] == ids[:2]
        assert "quota" in lab.command(ids[2]).state_cause


# It notes its account, and holds a lock for each of its GPUs while it runs.
CHAOS_COMMAND = """#!/bin/sh
echo "$(id -u) $CUDA_VISIBLE_DEVICES" >>"$HOME/ran-$1"
fd=5
for gpu in $(echo "$CUDA_VISIBLE_DEVICES" | tr , ' '); do
  eval "exec $fd<$LAB/$gpu"
  flock -n $fd || echo "$1 on $gpu" >>"$HOME/clashes"
  fd=$((fd + 1))
done
sleep 0.2
exit $(($1 % 3))
"""


@needs_accounts
def test_three_accounts_commands_run_at_most_once_while_things_are_killed():
    count, seed = map(int, os.environ.get("GPUYARD_QUEUE_CHAOS", "36,1").split(","))
    dice = random.Random(seed)
    with Lab(server_uid=4000) as lab:
        users = [lab.user(uid) for uid in (4001, 4002, 4003)]
        (lab.folder / "job").write_text(CHAOS_COMMAND)
        (lab.folder / "job").chmod(0o755)
        for uuid in lab.uuids.values():
            (lab.folder / uuid).touch()
        jobs = {}
        with lab.fill():
            for number in range(count):
                user, flags = users[number % 3], ("--count", dice.choice((1, 1, 1, 2)))
                words = ("add", *flags, "--", lab.folder / "job", number // 3)
                id = int(user.queue(*words, env={"LAB": str(lab.folder)}).stdout)
                jobs[id] = (user, number // 3)

        def unfinished():
            return [command for command in lab.pool.commands() if not command.end_time]

        in_turn = itertools.cycle(users)

        def resume_and_count():
            next(in_turn).queue("list")
            return len(unfinished())

        kills = dict.fromkeys(("server", "gpuyard-runner", "gpuyard-super"), 0)
        turns = []
        while left := len(unfinished()):
            # The next blow waits for some progress, so that a slow machine also gets to the end.
            eventually(lambda left=left: resume_and_count() <= max(left - 2, 0))
            time.sleep(dice.uniform(0, 0.3))
            turns = turns or dice.sample(list(kills), 3)
            victim = turns.pop()
            if victim == "server":
                lab.server.restart()
                kills[victim] += 1
            else:
                kills[victim] += dice.choice(users).kill(victim)

        commands = lab.pool.commands()
        assert [command.id for command in commands] == list(jobs)
        for command in commands:
            user, number = jobs[command.id]
            run = f"{user.uid} {','.join(lab.uuids[gpu] for gpu in command.gpus)}"
            if command.state == "interrupted":
                assert user.lines(f"ran-{number}") in ([], [run])
            else:
                assert user.lines(f"ran-{number}") == [run]
                assert command.exit_status == number % 3
        assert not [line for user in users for line in user.lines("clashes")]
        interrupted = sum(command.state == "interrupted" for command in commands)
        print(f"{count} commands, {interrupted} of them interrupted; kills: {kills}")
        assert interrupted <= kills["gpuyard-super"]
        assert kills["server"]
        eventually(lambda: not lab.pool.leases())
