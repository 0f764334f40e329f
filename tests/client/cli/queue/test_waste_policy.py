"""The server's policy on waste reaches queued commands."""

from queue_lab import Lab


def test_an_idle_command_is_stopped_for_the_one_behind_it():
    with Lab("--idle-warning", "0.5s", "--stop-idle-while-waiting", "1s") as lab:
        idle = lab.me.queue("add", "--count", 4, "--", "sleep", 600).stdout.strip()
        behind = lab.me.queue("add", "--", "true").stdout.strip()
        lab.me.queue("wait", idle, "--timeout", "2min", status=123)
        lab.me.queue("wait", behind)
        log = lab.me.queue("logs", idle).stdout
        assert log.index("will be stopped in 1s") < log.index("while other requests waited")
