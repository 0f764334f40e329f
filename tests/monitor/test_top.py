"""`gpuyard top`, as a terminal shows it."""

import fcntl
import os
import pty
import re
import select
import signal
import struct
import termios

import gpuyard as gy
import pyte
import pytest
from harness import BIN, eventually


class Terminal:
    def __init__(self, rig):
        self.keyboard, self.device = pty.openpty()
        rig.stack.callback(os.close, self.keyboard)
        rig.stack.callback(os.close, self.device)
        self.modes = termios.tcgetattr(self.device)
        self.screen = pyte.Screen(80, 24)
        self.stream = pyte.ByteStream(self.screen)
        self.written = b""
        self.resize(80, 24)
        self.top = rig.spawn(
            *("setsid", "--ctty", BIN / "gpuyard", "top", "--interval", "50ms"),
            env=rig.environment(TERM="xterm"),
            stdin=self.device,
            stdout=self.device,
            stderr=self.device,
        )

    def resize(self, columns, rows):
        self.screen.resize(rows, columns)
        fcntl.ioctl(self.device, termios.TIOCSWINSZ, struct.pack("4H", rows, columns, 0, 0))

    def read(self):
        while select.select([self.keyboard], [], [], 0)[0]:
            more = os.read(self.keyboard, 65536)
            self.written += more
            self.stream.feed(more)
        return "\n".join(self.screen.display)

    def shows(self, *patterns):
        def holds():
            text = self.read()
            return all(re.search(pattern, text, re.M) for pattern in patterns)

        try:
            eventually(holds)
        except AssertionError:
            pytest.fail(f"{patterns} are not all in\n{self.read()}")

    def assert_restored(self):
        eventually(lambda: self.read() and self.top.poll() is not None)
        self.read()
        assert termios.tcgetattr(self.device) == self.modes
        assert self.written.count(b"\x1b[?1049h") == self.written.count(b"\x1b[?1049l") > 0
        assert not self.screen.cursor.hidden


@pytest.mark.release_only
def test_top_follows_the_machine_through_a_resize_and_a_restart(rig):
    rig.set(OUTSIDE_MIB="0:4096", UTILIZATION="0:100", NVML_RESULT="2:15")
    pool = rig.start()
    job = pool.run({"out": gy.constant(1.0)})
    lease = pool.lease(purpose="\x1b[2J" + "学習" * 40)
    terminal = Terminal(rig)
    terminal.shows(
        r"\Agpuyard .* q quits$",
        r"^GPU:0 +occupied +100% +███+ ▒{5}·{5} 4.0/8.0 GiB +40C +70W",
        r"^ +used without a lease by ",
        r"^GPU:2 +faulty +\? +\?+ \?{10} \?/8.0 GiB +\? +\?",
        rf"^{lease.id} +\w+ +held +GPU:3 .* \\x1b\[2J学.*…$",
        rf"^{job.job_id.rpartition('-')[2]} +\w+ +done ",
    )
    rig.set(UTILIZATION="0:40")
    terminal.shows(r"^GPU:0 +occupied +40% +█+▄+ ")

    terminal.resize(120, 12)
    terminal.shows(r"\Agpuyard .{105}q quits$", r"^DEVICE .{103}TEMP POWER$", r"^JOB ")
    terminal.shows(r"CLOCK +PCIE RX +PCIE TX", r"^GPU:0 .* 345MHz +0.0GB/s +0.0GB/s +40C")
    terminal.resize(30, 3)
    terminal.shows(r"\Agpuyard .*\n.*\nDEVICE .*…\Z")
    terminal.resize(80, 24)

    rig.server.kill()
    terminal.shows(r"does not answer", r"\A(?![\s\S]*GPU:0)")
    rig.start()
    terminal.shows(r"^GPU:0 +occupied +40% .*\?▄+ ", rf"^{lease.id} ")
    lease.release()
    terminal.shows("^No leases")
    os.write(terminal.keyboard, b"q")
    terminal.assert_restored()
    assert terminal.top.returncode == 0


@pytest.mark.parametrize("ending", ["Ctrl-C", "SIGTERM"])
def test_top_restores_the_terminal(rig, ending):
    rig.start("--emulate-gpus", 30, gpus=0)
    terminal = Terminal(rig)
    terminal.shows(r"^GPU:0 +idle .* emulated", r"^… and \d+ more")
    if ending == "Ctrl-C":
        os.write(terminal.keyboard, b"\x03")
    else:
        terminal.top.send_signal(signal.SIGTERM)
    terminal.assert_restored()


def test_without_a_terminal_top_prints_once(rig):
    rig.start(gpus=1)
    text = rig.cli("top")
    assert "\x1b" not in text
    assert max(len(line) for line in text.splitlines()) == 80
    assert text.endswith("No leases\n\nNo jobs\n")
    assert set(rig.json("top")) == {"devices", "notes", "leases", "jobs", "commands", "queues"}
