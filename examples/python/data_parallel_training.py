"""A two-layer network learns sin(x * y), with half of the data on each of two GPUs.

Each GPU computes its half's gradients, and the whole loop runs on the server.
Start a server first. Without two GPUs: gpuyard-server --emulate-gpus 2
"""

import gpuyard as gy
import numpy as np

GPUS = ["/gpu:0", "/gpu:1"]
HIDDEN, RATE = 32, 0.1

random = np.random.default_rng(0)
start = {
    "w1": random.normal(0, 1, (2, HIDDEN)).astype(np.float32),
    "b1": random.normal(0, 1, HIDDEN).astype(np.float32),
    "w2": np.zeros(HIDDEN, np.float32),
}
weights = {name: gy.input(name, "float32", value.shape) for name, value in start.items()}


def loss_and_gradients(x: gy.Node, y: gy.Node) -> dict[str, gy.Node]:
    hidden = gy.tanh(x @ weights["w1"] + weights["b1"])
    error = hidden @ weights["w2"] - y
    d_output = error / gy.shape(x)[0].astype("float32")
    d_hidden = d_output[:, None] * weights["w2"] * (1 - hidden**2)
    return {
        "loss": gy.reduce_mean(error**2) / 2,
        "w1": x.T @ d_hidden,
        "b1": gy.reduce_sum(d_hidden, axis=0),
        "w2": d_output @ hidden,
    }


with gy.connect() as pool:
    towers, shards = [], {}
    for i, gpu in enumerate(GPUS):
        x = random.uniform(-1.5, 1.5, (512, 2)).astype(np.float32)
        shards[f"x{i}"] = pool.put(x, device=gpu)
        shards[f"y{i}"] = pool.put(np.sin(x[:, 0] * x[:, 1]), device=gpu)
        with gy.device(gpu):
            towers.append(loss_and_gradients(gy.input(f"x{i}"), gy.input(f"y{i}")))

    means = {name: gy.mean(*(tower[name] for tower in towers)) for name in towers[0]}
    updated = {f"new_{name}": weights[name] - RATE * means[name] for name in weights}
    step = pool.prepare({"loss": means["loss"], **updated}, device=GPUS[0])

    print(f"loss {step({**start, **shards})['loss']:.4f} at first")
    carry = {f"new_{name}": name for name in weights}
    result = step({**start, **shards}, repeat=1000, carry=carry)

used = sorted({entry.device for entry in result.placement if entry.op == "MatMul"})
print(f"loss {result['loss']:.4f} after {result.iterations} steps on {', '.join(used)}")
