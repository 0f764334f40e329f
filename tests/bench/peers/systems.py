"""gpuyard, its peers and its floors, behind one interface. Servers run in other processes.

Making a system imports its client, and `start` launches its server. `bind(case)` is a context
that builds a graph which the server has not seen, and gives a call that sends the inputs and
returns the answer.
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
from types import SimpleNamespace

import numpy as np
from programs import chain_sum, eleventh_power, lattice_sum

CORES = len(os.sched_getaffinity(0))
SERIAL = itertools.count()
CHUNK_BYTES = 1 << 20
# Larger inputs go through a peer's object store, and not with each task.
INLINE_BYTES = 100_000


def functions(module, **own):
    return SimpleNamespace(exp=module.exp, sqrt=module.sqrt, tanh=module.tanh, **own)


class System(contextlib.ExitStack):
    def start(self):
        pass

    def serve(self, source, *words):
        """Runs Python that prints a line once it is ready, and ends with its input."""
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
        command = [sys.executable, "-c", source, *map(str, words)]
        line = self.enter_context(subprocess.Popen(command, **pipes)).stdout.readline()
        if not line:
            sys.exit(f"the server of {self.name} did not start")
        return line.strip()


class Gpuyard(System):
    def __init__(self):
        import gpuyard as gy

        super().__init__()
        self.gy, self.name, self.device = gy, "gpuyard", "cpu"
        self.math = functions(
            gy,
            add_n=gy.add_n,
            reduce_sum=gy.reduce_sum,
            unstack=lambda x, count: [x[i] for i in range(count)],
            ramp=lambda length: gy.cast(gy.range(0, length, dtype="int32"), "float32"),
        )

    def start(self):
        from harness import Server

        self.address = self.enter_context(Server()).address
        self.pool = self.enter_context(self.gy.connect(self.address))

    @contextlib.contextmanager
    def bind(self, case, once=False, tcp=False, precision="strict", **call_options):
        serial = next(SERIAL)
        inputs = {f"x{serial}_{place}": value for place, value in enumerate(case.inputs)}
        fed = [self.gy.input(name, "float32", value.shape) for name, value in inputs.items()]
        outputs = {"out": case.program(self.math, *fed)}
        options, step = {"device": self.device, "precision": precision}, None

        def run():
            nonlocal step
            if once:
                return pool.run(outputs, inputs, progress=False, **options)["out"]
            step = step or pool.prepare(outputs, **options)
            result = step(inputs, progress=False, **call_options)
            self.trace = result.trace
            return result["out"]

        remote = self.gy.connect(self.address, shared_memory=False) if tcp else None
        with remote or contextlib.nullcontext(self.pool) as pool:
            yield run


class NumPy(System):
    name = f"NumPy {np.__version__}"
    math = functions(
        np,
        add_n=sum,
        reduce_sum=np.sum,
        unstack=lambda x, count: x,
        ramp=lambda length: np.arange(length, dtype=np.float32),
    )

    @contextlib.contextmanager
    def bind(self, case, **_):
        yield lambda: case.program(self.math, *case.inputs)


class Echo(System):
    """grpcio with raw bytes and no protobuf. It sends the inputs, and gets them back."""

    name = "bare grpcio"
    SERVER = """
import sys, grpc
from concurrent.futures import ThreadPoolExecutor
calls = {
    "Unary": grpc.unary_unary_rpc_method_handler(lambda request, _: request),
    "Stream": grpc.stream_stream_rpc_method_handler(lambda chunks, _: iter(list(chunks))),
}
server = grpc.server(ThreadPoolExecutor(1), [grpc.method_handlers_generic_handler("Echo", calls)])
port = server.add_insecure_port("127.0.0.1:0")
server.start()
print(f"127.0.0.1:{port}", flush=True)
sys.stdin.read()
"""

    def start(self):
        import grpc

        options = [("grpc.enable_http_proxy", 0)]
        self.channel = self.enter_context(grpc.insecure_channel(self.serve(self.SERVER), options))

    @contextlib.contextmanager
    def bind(self, case, **_):
        if case.name == "tiny":
            payload, echo = (
                b"".join(map(bytes, case.inputs)),
                self.channel.unary_unary("/Echo/Unary"),
            )
            case.is_right = lambda answer: answer == payload
            yield lambda: echo(payload)
            return
        (array,), echo = case.inputs, self.channel.stream_stream("/Echo/Stream")
        case.is_right = lambda answer: np.array_equal(answer, array)
        bytes(24 << 20)  # As in our client, so that malloc keeps the chunks' memory.

        def run():
            source, result = array.view(np.uint8).data, np.empty_like(array)
            target, done = result.view(np.uint8).data, 0
            starts = range(0, len(source), CHUNK_BYTES)
            for chunk in echo(bytes(source[start : start + CHUNK_BYTES]) for start in starts):
                target[done : done + len(chunk)] = chunk
                done += len(chunk)
            return result

        yield run


class TensorFlow(System):
    SERVER = """
import os, sys
import tensorflow as tf
server = tf.distribute.Server({"local": [sys.argv[1]]}, protocol="grpc")
print("grpc://" + sys.argv[1], flush=True)
sys.stdin.read()
os._exit(0)  # It has no clean shutdown.
"""

    def __init__(self):
        import tensorflow as tf

        super().__init__()
        self.tf, self.name = tf, f"TensorFlow {tf.__version__}"
        self.math = functions(
            tf,
            add_n=tf.add_n,
            reduce_sum=tf.reduce_sum,
            unstack=tf.unstack,
            ramp=lambda length: tf.cast(tf.range(length), tf.float32),
        )

    def start(self):
        with socket.create_server(("127.0.0.1", 0)) as free:
            address = f"127.0.0.1:{free.getsockname()[1]}"
        self.target = self.serve(self.SERVER, address)

    @contextlib.contextmanager
    def bind(self, case, **_):
        tf = self.tf

        def program(*fed):
            return case.program(self.math, *fed)

        if case.name == "fused":
            program = tf.function(program, jit_compile=True, autograph=False)
        # Fed, since TensorFlow would fold a constant's work away.
        with tf.Graph().as_default() as graph:
            feeds = {tf.compat.v1.placeholder(it.dtype, it.shape): it for it in case.inputs}
            output = program(*feeds)
        with contextlib.closing(tf.compat.v1.Session(self.target, graph=graph)) as session:
            yield lambda: session.run(output, feeds)


class Pending:
    """A task's result, whose operators start further tasks."""

    def __init__(self, system, reference):
        self.system, self.reference = system, reference

    def __add__(self, other):
        return self.system.task(operator.add, self, other)


def add_all(*terms):
    return sum(terms)


class TaskSystem(System):
    """Each case is as few tasks as keep the cores busy, as a careful user would write it.

    Only with `task_per_op` is the lattice a graph of tasks. The functions are made once, since Ray
    would send a new one to its workers again.
    """

    def task(self, function, *arguments):
        plain = [it.reference if isinstance(it, Pending) else it for it in arguments]
        return Pending(self, self.submit(function, *plain))

    @contextlib.contextmanager
    def bind(self, case, task_per_op=False, **_):
        math = SimpleNamespace(
            unstack=lambda x, count: [Pending(self, row) for row in x.reference],
            add_n=lambda terms: self.task(add_all, *terms),
        )

        def run():
            if case.name == "tiny":
                return self.fetch([self.submit(case.program, None, *case.inputs)])[0]
            if case.name == "nodes" and not task_per_op:
                return self.fetch([self.submit(lattice_sum, *case.inputs)])[0]
            if case.name == "fused":
                ends = [case.size * core // CORES for core in range(CORES + 1)]
                parts = [
                    self.submit(chain_sum, *it, *case.inputs) for it in itertools.pairwise(ends)
                ]
                return sum(self.fetch(parts))
            sent = [self.put(it) if it.nbytes > INLINE_BYTES else it for it in case.inputs]
            if case.name == "matpow":
                last = self.task(eleventh_power, sent[0]) + self.task(eleventh_power, sent[1])
            else:
                last = case.program(math, *(Pending(self, it) for it in sent))
            return self.fetch([last.reference])[0]

        yield run


class Ray(TaskSystem):
    def __init__(self):
        import ray

        super().__init__()
        self.ray, self.name = ray, f"Ray {ray.__version__}"
        self.put, self.fetch = ray.put, ray.get

    def start(self):
        self.ray.init(
            address="local",
            num_cpus=CORES,
            num_gpus=0,
            object_store_memory=4 << 30,
            include_dashboard=False,
            log_to_driver=False,
            logging_level=logging.ERROR,
            _node_ip_address="127.0.0.1",
            _temp_dir=self.enter_context(tempfile.TemporaryDirectory(ignore_cleanup_errors=True)),
        )
        self.callback(self.ray.shutdown)
        self.remote = {}

    def submit(self, function, *arguments):
        if function not in self.remote:
            self.remote[function] = self.ray.remote(lambda *given: function(*given))
        return self.remote[function].remote(*arguments)


class Dask(TaskSystem):
    SERVER = """
import logging, sys
from distributed import LocalCluster
with LocalCluster(n_workers=int(sys.argv[1]), threads_per_worker=1, host="127.0.0.1",
                  dashboard_address=None, silence_logs=logging.CRITICAL) as cluster:
    print(cluster.scheduler_address, flush=True)
    sys.stdin.read()
"""

    def __init__(self):
        import distributed

        super().__init__()
        self.distributed, self.name, self.tasks = distributed, f"Dask {distributed.__version__}", {}

    def start(self):
        self.client = self.enter_context(self.distributed.Client(self.serve(self.SERVER, CORES)))

    def put(self, array):
        return self.client.scatter(array, direct=True, hash=False)

    def submit(self, *call):
        key = f"task-{next(SERIAL)}"  # A known key would be answered from the cache.
        self.tasks[key] = call
        return key

    def fetch(self, keys):
        tasks, self.tasks = self.tasks, {}
        return self.client.get(tasks, keys, direct=True)
