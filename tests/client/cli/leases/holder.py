"""What a racer does with its GPUs. It takes nothing on the server's word."""

import fcntl
import json
import os
import subprocess
import sys
import time


def record(name, line):
    with open(name, "a") as log:
        log.write(line + "\n")


def read_gpus(uuids):
    gpus = json.loads(subprocess.check_output("standin-smi"))["gpus"]
    return [gpu for gpu in gpus if gpu["uuid"] in uuids]


def hold(uuids, seconds):
    # The kernel drops these locks when their process dies, before the server can see that.
    locks = [os.open(uuid, os.O_CREAT | os.O_RDWR) for uuid in uuids]
    for uuid, lock in zip(uuids, locks, strict=True):
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            record("faults", f"{uuid} is held twice")
    record("grants", str(os.getpid()))
    before = read_gpus(uuids)
    time.sleep(seconds)
    after = read_gpus(uuids)
    if len(before) != len(uuids) or before != after or any(gpu["processes"] for gpu in before):
        record("faults", f"a leased GPU was used: {before}, then {after}")
    for lock in locks:
        os.close(lock)


if __name__ == "__main__":
    hold(os.environ["CUDA_VISIBLE_DEVICES"].split(","), float(sys.argv[1]))
