"""gpuyard and its peers, each with a server in other processes, behind one interface.

`fused(step)` gives a call for each way that the system has to run the case. `nodes(x)` builds a
graph that the server has not seen, and gives a call that runs it.
"""

import contextlib
import itertools
import logging
import operator
import os
import socket
import subprocess
import sys
import tempfile

import numpy as np
from programs import CHAIN_LENGTH, chain, chain_sum, lattice

CORES = len(os.sched_getaffinity(0))
PARTS = [(CHAIN_LENGTH * i // CORES, CHAIN_LENGTH * (i + 1) // CORES) for i in range(CORES)]
SERIAL = itertools.count()
TENSORFLOW_SERVER = """
import os, sys
import tensorflow as tf
server = tf.distribute.Server({"local": [sys.argv[1]]}, protocol="grpc")
print(flush=True)
sys.stdin.read()
os._exit(0)  # It has no clean shutdown.
"""


class Gpuyard(contextlib.ExitStack):
    def __init__(self):
        import gpuyard
        from harness import Server

        super().__init__()
        self.gy, self.name = gpuyard, "gpuyard"
        self.pool = self.enter_context(gpuyard.connect(self.enter_context(Server()).address))

    def _call(self, output, inputs):
        """The first call sends the graph."""
        step = None

        def run():
            nonlocal step
            step = step or self.pool.prepare({"out": output}, device="cpu")
            return step(inputs, progress=False)["out"]

        return run

    def fused(self, step):
        gy = self.gy
        x = gy.cast(gy.range(0, CHAIN_LENGTH, dtype="int32"), "float32")
        total = gy.reduce_sum(chain(gy, x * gy.input("step", "float32", [])))
        return {self.name: self._call(total, {"step": step})}

    def nodes(self, x):
        name = f"x{next(SERIAL)}"
        fed = self.gy.input(name, "float32", x.shape)
        rows = [fed[i] for i in range(len(x))]
        return self._call(lattice(rows, operator.add, self.gy.add_n), {name: x})


class TensorFlow(contextlib.ExitStack):
    def __init__(self):
        import tensorflow

        super().__init__()
        self.tf, self.name = tensorflow, f"TensorFlow {tensorflow.__version__}"
        with socket.create_server(("127.0.0.1", 0)) as free:
            address = f"127.0.0.1:{free.getsockname()[1]}"
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        command = [sys.executable, "-c", TENSORFLOW_SERVER, address]
        if not self.enter_context(subprocess.Popen(command, **pipes)).stdout.readline():
            sys.exit("TensorFlow's server did not start")
        self.target = f"grpc://{address}"

    def _call(self, program, value):
        # Fed, since TensorFlow would fold a constant's work away.
        with self.tf.Graph().as_default() as graph:
            fed = self.tf.compat.v1.placeholder(value.dtype, value.shape)
            output = program(fed)
        session = self.tf.compat.v1.Session(self.target, graph=graph)
        self.callback(session.close)
        return lambda: session.run(output, {fed: value})

    def fused(self, step):
        tf = self.tf

        def total(fed):
            return tf.reduce_sum(chain(tf.math, tf.cast(tf.range(CHAIN_LENGTH), tf.float32) * fed))

        compiled = tf.function(total, jit_compile=True, autograph=False)
        return {
            self.name: self._call(total, step),
            "TensorFlow with XLA": self._call(compiled, step),
        }

    def nodes(self, x):
        tf = self.tf
        return self._call(lambda fed: lattice(tf.unstack(fed), tf.add, tf.add_n), x)


class Ray(contextlib.ExitStack):
    def __init__(self):
        import ray

        super().__init__()
        self.ray, self.name = ray, f"Ray {ray.__version__}"
        ray.init(
            address="local",
            num_cpus=CORES,
            num_gpus=0,
            include_dashboard=False,
            logging_level=logging.ERROR,
            _node_ip_address="127.0.0.1",
            _temp_dir=self.enter_context(tempfile.TemporaryDirectory(ignore_cleanup_errors=True)),
        )
        self.callback(ray.shutdown)

    def fused(self, step):
        task = self.ray.remote(chain_sum)
        return {self.name: lambda: sum(self.ray.get([task.remote(*part, step) for part in PARTS]))}

    def nodes(self, x):
        add = self.ray.remote(lambda a, b: a + b).remote
        add_n = self.ray.remote(lambda *rows: sum(rows)).remote
        return lambda: self.ray.get(lattice(list(x), add, lambda rows: add_n(*rows)))


class Dask(contextlib.ExitStack):
    def __init__(self):
        import distributed

        super().__init__()
        self.name = f"Dask {distributed.__version__}"
        cluster = distributed.LocalCluster(
            n_workers=CORES,
            threads_per_worker=1,
            host="127.0.0.1",
            dashboard_address=None,
            silence_logs=logging.CRITICAL,
        )
        self.client = self.enter_context(distributed.Client(self.enter_context(cluster)))

    def fused(self, step):
        def run():
            parts = [self.client.submit(chain_sum, *part, step, pure=False) for part in PARTS]
            return sum(self.client.gather(parts))

        return {self.name: run}

    def nodes(self, x):
        def run():
            tasks = {}

            def task(*call):
                key = f"task-{next(SERIAL)}"  # A known key would be answered from the cache.
                tasks[key] = call
                return key

            last = lattice(list(x), lambda a, b: task(np.add, a, b), lambda rows: task(sum, rows))
            return self.client.get(tasks, last)

        return run
