"""The files that a run leaves. They are few, so that they are easy to bring home."""

import contextlib
import re
import subprocess
import sys
import tarfile
import threading
import time
from pathlib import Path

from rows import program


class Evidence:
    """Text is appended and flushed at once, so it survives a kill and a later run."""

    def __init__(self, folder):
        folder.mkdir(parents=True, exist_ok=True)
        self.folder = folder
        self.report, self.log, self.machine = (
            (folder / f"{name}.txt").open("a", buffering=1) for name in ("report", "log", "machine")
        )
        self._lock = threading.Lock()
        self._libraries = set()
        for file in (self.report, self.log, self.machine):
            print(f"\n#### {time.ctime()}: run {' '.join(sys.argv[1:])}", file=file)

    def say(self, text):
        with self._lock:
            print(text, flush=True)
            print(text, file=self.report)

    def add_log(self, title, file):
        with self._lock:
            print(f"\n== {title}\n{file.read_text(errors='replace')}", file=self.log)

    def add_command(self, *command):
        print(f"\n== {' '.join(map(str, command))}", file=self.machine)
        try:
            subprocess.run(command, stdout=self.machine, stderr=subprocess.STDOUT, timeout=30)
        except (OSError, subprocess.TimeoutExpired) as error:
            print(error, file=self.machine)

    def describe_machine(self, address):
        self.add_command("uname", "-a")
        self.add_command("nvidia-smi", "-q")
        self.add_command(program("gpuyard"), "doctor", "--address", address)
        self.add_command(program("gpuyard"), "devices", "--json", "--address", address)

    def add_libraries(self, worker_pid):
        """Those that a GPU's worker has loaded, and that have not been listed yet."""
        with contextlib.suppress(OSError):
            maps = Path(f"/proc/{worker_pid}/maps").read_text()
            new = set(re.findall(r"/\S+\.so\S*", maps)) - self._libraries
            self._libraries |= new
            if new:
                print("\n== loaded by the worker", *sorted(new), sep="\n", file=self.machine)

    def pack(self, details, work):
        """Kernels that an error names also go into the log."""
        sources = sorted(work.glob("*state/kernels/**/*.cu"))
        errors = "".join(
            Path(it.name).read_text(errors="replace") for it in (self.report, self.log)
        )
        for source in sources:
            if source.name in errors:
                self.add_log(f"the source of {source.name}", source)
        with tarfile.open(self.folder / "details.tar.gz", "w:gz", compresslevel=3) as archive:
            archive.add(details, "details")
            for source in sources:
                archive.add(source, f"details/kernels/{source.name}")
