"""Calls go on while versions change and workers are killed.

GPUYARD_SWITCHING=CALLS,CHANGES,KILLS makes it longer: `make test-chaos` has 10,000, 20 and 5.
"""

import contextlib
import os
import random
import signal
from concurrent.futures import ThreadPoolExecutor

import gpuyard as gy
import numpy as np
import psutil
from harness import eventually
from models.samples import Layers, model_workers

CALLS, CHANGES, KILLS = map(int, os.environ.get("GPUYARD_SWITCHING", "400,4,2").split(","))
CALLERS = 8


def test_every_call_gets_the_answer_of_one_version_or_the_other(start):
    pool = start("--emulate-gpus", 2)
    nets = [Layers(seed=0)]
    pool.publish(gy.model(nets[0].proto, run="whole"), "m")
    # The place in `nets` of each version that has been the current one, or is about to be.
    history, settled, answered = [0], [0], []

    def call(seed):
        chance = np.random.default_rng(seed)
        with gy.connect(pool.server.address) as own:
            model = own.model("m")
            step = own.prepare(model)
            while len(answered) < CALLS or settled[0] < CHANGES:
                x = chance.standard_normal((chance.integers(1, 4), 64), "float32")
                first = settled[0]
                y = (step({"x": x}) if seed % 2 else own.run(model, {"x": x}))["y"]
                right = [
                    place
                    for place in history[first:]
                    if np.allclose(y, nets[place].expected(x), atol=2e-5)
                ]
                assert right, "it is from no version that was current during the call"
                answered.append(right[0])

    def kill_a_worker():
        """The newest replica is that of the current version."""
        workers = psutil.Process(pool.server.process.pid).children()
        with contextlib.suppress(psutil.NoSuchProcess, ValueError):
            replicas = [it for it in workers if it.pid in model_workers(pool.server)]
            max(replicas, key=lambda it: it.create_time()).send_signal(signal.SIGKILL)
            return True
        return False

    chance = random.Random(1)
    kills_after = set(chance.sample(range(CHANGES), KILLS))
    with ThreadPoolExecutor(CALLERS) as threads:
        callers = [threads.submit(call, seed) for seed in range(CALLERS)]

        def await_calls(count):
            eventually(lambda: len(answered) >= count or any(it.done() for it in callers))

        try:
            for change in range(CHANGES):
                await_calls(max(CALLS * change // CHANGES, len(answered) + 2 * CALLERS))
                if change in kills_after:
                    eventually(kill_a_worker)
                if change % 4 == 3:
                    history.append(chance.randrange(len(nets) - 1))
                    pool.rollback("m", history[-1] + 1)
                else:
                    nets.append(Layers(seed=len(nets)))
                    history.append(len(nets) - 1)
                    pool.publish(gy.model(nets[-1].proto, run="whole"), "m")
                settled[0] += 1
        finally:
            settled[0] = max(settled[0], CHANGES)
        for caller in callers:
            caller.result()
    assert len(answered) >= CALLS
    assert set(answered) == set(range(len(nets)))
    print(f"{len(answered)} right answers, {CHANGES} changes of version, {KILLS} killed workers")
