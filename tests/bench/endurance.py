"""A million tiny jobs, with the server's memory and open files; then a thousand clients at once."""

import contextlib
import resource
import sys
from concurrent.futures import ThreadPoolExecutor

import gpuyard as gy
import numpy as np
import psutil
from bench.memory import memory_bytes
from harness import Server
from reference import TWO_TOWERS_SUM, example, plus_one

ROUNDS, JOBS_A_ROUND, THREADS, CLIENTS = 10, 100_000, 8, 1000


def send(address, first, count):
    """From a new connection. Half of the jobs use three devices."""
    with gy.connect(address) as pool:
        towers, step = pool.prepare(example("two_towers")), pool.prepare(plus_one())
        for number in range(first, first + count, 2):
            right = towers()["sum"].tolist() == TWO_TOWERS_SUM
            if not right or step({"x": np.array(number, "f4")})["y"] != number + 1:
                sys.exit("wrong answer")


def state_of(server):
    process = psutil.Process(server.process.pid)
    return memory_bytes(process) / 1e6, sum(it.num_fds() for it in (process, *process.children()))


def main():
    _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))
    with Server("--emulate-gpus", 2) as server:
        share, states = JOBS_A_ROUND // THREADS, []
        with ThreadPoolExecutor(THREADS) as threads:
            for done in range(JOBS_A_ROUND, ROUNDS * JOBS_A_ROUND + 1, JOBS_A_ROUND):
                starts = range(done, done + JOBS_A_ROUND, share)
                list(threads.map(lambda first: send(server.address, first, share), starts))
                states.append(state_of(server))
                print("{:9,} jobs  {:6.1f} MB  {} open files".format(done, *states[-1]), flush=True)
        flat = all(last <= 1.05 * early for early, last in zip(states[1], states[-1], strict=True))
        print(f"Within 5% of the second round's: {'met' if flat else 'MISSED'}")

        with contextlib.ExitStack() as stack:
            pools = [stack.enter_context(gy.connect(server.address)) for _ in range(CLIENTS)]
            jobs = [pool.run_future(plus_one(), {"x": [n]}) for n, pool in enumerate(pools)]
            served = sum(job.result()["y"].item() == n + 1 for n, job in enumerate(jobs))
            megabytes, files = state_of(server)
        print(f"{served:,} of {CLIENTS:,} clients served  {megabytes:.1f} MB  {files} open files")
    sys.exit(not flat or served != CLIENTS)


if __name__ == "__main__":
    main()
