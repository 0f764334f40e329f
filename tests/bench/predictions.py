"""Predicted against measured run times, on two one-core devices of a server that starts knowing
nothing. Name kinds of job to run only those."""

import os
import statistics
import sys

import gpuyard as gy
import numpy as np
from harness import Server, eventually

TARGET = 0.25
LEAST_SECONDS = 0.1
RUNS_TO_LEARN = 3
RUNS_TO_MEASURE = 3


def repeated(count, step, x):
    for _ in range(count):
        x = step(x)
    return x


def powers(count):
    return lambda a: repeated(count, lambda x: a @ x, a)


def network(x, first, second):
    return repeated(4, lambda h: gy.relu(h @ first) @ second, x)


def convolutions(x, weights):
    return repeated(6, lambda h: gy.relu(gy.conv(h, weights, pads=[1, 1, 1, 1])), x)


def normalised(x):
    return x / gy.reduce_sum(x, [1], keepdims=True)


def squares(*sides):
    return [[(side, side)] for side in sides]


# A dtype, a function of inputs, and their shapes: those to learn from, and then new ones.
KINDS = {
    "products": ("float32", powers(10), squares(1024, 900, 1500)),
    "float64 products": ("float64", powers(10), squares(800, 720, 1200)),
    "float16 products": ("float16", powers(10), squares(1024, 900, 1400)),
    "small products": ("float32", powers(2000), squares(192, 160, 256)),
    "matrix times vector": (
        "float32",
        lambda a, v: repeated(100, lambda x: a @ x, v),
        [[(side, side), (side, 1)] for side in (4096, 4500, 6000)],
    ),
    "network layers": (
        "float32",
        network,
        [
            [(batch, width), (width, 4 * width), (4 * width, width)]
            for batch, width in ((1024, 512), (400, 768), (8192, 256))
        ],
    ),
    "convolutions": (
        "float32",
        convolutions,
        [
            [(batch, channels, side, side), (channels, channels, 3, 3)]
            for batch, channels, side in ((16, 64, 56), (24, 128, 28), (20, 32, 112))
        ],
    ),
    "softmax": ("float32", lambda x: repeated(24, gy.softmax, x), squares(3000, 2600, 4096)),
    "row sums": ("float32", lambda x: repeated(60, normalised, x), squares(3000, 2600, 4096)),
    "functions": (
        "float32",
        lambda x: repeated(12, lambda h: gy.tanh(gy.sin(h) + gy.exp(h)), x),
        squares(3000, 2600, 4096),
    ),
}


def job(dtype, function, shapes):
    """The same work for each device, on inputs of its own."""
    random = np.random.default_rng(0)
    outputs, inputs = {}, {}
    for device in range(2):
        names = [f"x{device}_{i}" for i in range(len(shapes))]
        for name, shape in zip(names, shapes, strict=True):
            # Products keep such values in range, clear of slow subnormal numbers.
            terms = np.prod(shape[1:]) if len(shape) == 4 else shape[0]
            inputs[name] = (random.random(shape, np.float32) * (2 / terms)).astype(dtype)
        with gy.device(f"/cpu:{device}"):
            outputs[f"y{device}"] = function(*(gy.input(name, dtype) for name in names))
    return outputs, inputs


def timed(pool, outputs, inputs):
    result = pool.run(outputs, inputs, progress=False)
    return result.predicted_seconds, result.run_seconds


def measure(pool, dtype, function, shapes):
    """Gives each occasion, a shape, and its predicted and measured seconds."""
    known = job(dtype, function, shapes[0])
    runs = [timed(pool, *known) for _ in range(RUNS_TO_LEARN + RUNS_TO_MEASURE)]
    yield "new kind", shapes[0], *runs[0]
    yield "repeated", shapes[0], *map(statistics.median, zip(*runs[RUNS_TO_LEARN:], strict=True))
    for new in shapes[1:]:
        yield "new shape", new, *timed(pool, *job(dtype, function, new))


def main():
    cores = ",".join(map(str, sorted(os.sched_getaffinity(0))[:2]))
    errors = {}
    with (
        Server("--cpu-devices", 2, prefix=("taskset", "-c", cores)) as server,
        gy.connect(server.address) as pool,
    ):
        eventually(lambda: "calibrated" in server.log())
        print(f"{'':20} {'':10} {'first input':20} predicted  measured  error")
        for kind in sys.argv[1:] or KINDS:
            for occasion, shapes, predicted, measured in measure(pool, *KINDS[kind]):
                error = predicted / measured - 1
                counts = measured >= LEAST_SECONDS
                if counts:
                    errors.setdefault(occasion, []).append(abs(error))
                print(
                    f"{kind:20} {occasion:10} {shapes[0]!s:20} {predicted:7.3f} s {measured:7.3f} s"
                    f"  {error:+4.0%}{'' if counts else '  (too short to count)'}",
                    flush=True,
                )
    for occasion, found in errors.items():
        within = sum(error <= TARGET for error in found)
        print(
            f"{occasion}: {within} of {len(found)} within {TARGET:.0%}, median"
            f" {statistics.median(found):.0%}, worst {max(found):.0%}:"
            f" {'met' if within == len(found) else 'MISSED'}"
        )


if __name__ == "__main__":
    main()
