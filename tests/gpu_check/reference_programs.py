"""The two reference programs, and copies to, from and between GPUs."""

import statistics
from functools import partial

import gpuyard as gy
import numpy as np
from rows import Row, compare, median_seconds, ms, require, timed, uniform


def two_towers(check):
    values, products = np.arange(1, 7, dtype=np.float32), []
    for device in ("/gpu:0", "/gpu:1"):
        with gy.device(device):
            products.append(gy.constant(values.reshape(2, 3)) @ gy.constant(values.reshape(3, 2)))
    with gy.device("/cpu:0"):
        total = gy.add_n(products)
    step = check.take_turn().prepare({"sum": total})
    compare("sum", step()["sum"], [[44, 56], [98, 128]])
    return ms(median_seconds(step, least=200))


def matrix_powers(devices, gpu_count, check):
    """It is checked by its product with a vector, which float64 can afford."""
    size, inputs, powers, expected = check.size, {}, [], 0
    probe = 1.5 + np.sin(np.arange(size))
    for seed, (name, device) in enumerate(zip("AB", devices, strict=True)):
        inputs[name] = np.abs(uniform((size, size), seed)) * np.float32(2 / size)
        image, wide = probe, inputs[name].astype(float)
        for _ in range(11):
            image = wide @ image
        expected += image
        with gy.device(device):
            power = matrix = gy.input(name, "float32")
            for _ in range(10):
                power = matrix @ power
        powers.append(power)
    del wide
    with gy.device("/cpu:0"):
        outputs = {"sum": gy.add_n(powers)}
    pool = check.take_turn()
    first, _ = timed(lambda: pool.run(outputs, inputs))
    seconds, result = timed(lambda: pool.run(outputs, inputs))
    error = compare("(sum @ probe)", np.einsum("ij,j", result["sum"], probe), expected, 1e-4)
    used = {it.device for it in result.placement if it.op == "MatMul"}
    right = len(used) == gpu_count and all("GPU" in it for it in used)
    require(right, f"its products ran on {sorted(used)}, not on {gpu_count} GPUs")
    return f"{ms(seconds)}, first call {ms(first)}, error {error:.1e}"


def client_copies(check):
    """The GPU changes the data, since the host may still hold the bytes that it sent."""
    values = uniform((check.size, check.size), 1)
    expected, ups, downs = values + 1, [], []
    pool = check.take_turn()
    step = pool.prepare({"y": gy.input("x", "float32") + 1}, device="/gpu:0")
    for turn in range(6):
        up, x = timed(lambda: pool.put(values, device="/gpu:0"))
        y = step({"x": x}, keep=["y"])["y"]
        down, found = timed(y.numpy)
        if turn in (0, 5):  # Later copies take another way, once their memory is pinned.
            compare("x + 1", found, expected)
        ups.append(values.nbytes / up / 1e9)
        downs.append(values.nbytes / down / 1e9)
        del x, y, found
    later = f"{statistics.median(ups[1:]):.1f} GB/s up, {statistics.median(downs[1:]):.1f} down"
    return f"{later}; the first time {ups[0]:.1f} up, {downs[0]:.1f} down"


def copy_between_gpus(check):
    """It must be direct if they are peers."""
    values = uniform((check.size, check.size), 2)
    pool = check.take_turn()
    x = gy.input("x", "float32")
    source = pool.run({"y": x + 1}, {"x": values}, device="/gpu:0", keep=["y"])["y"]
    step = pool.prepare({"moved": gy.identity(x)}, device="/gpu:1")
    move = partial(step, {"x": source}, keep=["moved"])
    result = move()
    compare("the copy", result["moved"].numpy(), values + 1)
    first, second, *_ = pool.devices("GPU")
    direct = len(result.copies) == 1
    require(
        direct or first.name not in second.peers,
        "the driver refused CUDA IPC, so it went through the host",
    )
    way = "direct" if direct else "through the host, as they are not peers"
    return f"{values.nbytes / median_seconds(move) / 1e9:.1f} GB/s, {way}"


def small_iterations(check):
    count = max(10, check.size // 10)
    matrix, start = np.linalg.qr(uniform((64, 64), 3))[0], uniform((64, 1), 4)
    expected = start.astype(float)
    for _ in range(count):
        expected = matrix @ expected + 0.125
    outputs = {"next": gy.constant(matrix) @ gy.input("x", "float32", start.shape) + 0.125}
    step = check.take_turn().prepare(outputs, device="/gpu:0")
    loop = partial(step, {"x": start}, repeat=count, carry={"next": "x"})
    for _ in range(3):
        compare("next", loop()["next"], expected, 1e-3)
    return f"{median_seconds(loop) / count * 1e6:.1f} us for each of {count} iterations"


ROWS = [
    Row("programs/A", two_towers),
    Row("programs/B-one-gpu", partial(matrix_powers, ("/gpu:0", "/gpu:0"), 1), deadline=90),
    Row("programs/B-two-gpus", partial(matrix_powers, ("/gpu:0", "/gpu:1"), 2), deadline=90),
    Row("programs/B-unpinned", partial(matrix_powers, (None, None), 2), deadline=90),
    Row("programs/small-loop", small_iterations),
    Row("copies/client", client_copies),
    Row("copies/gpu-to-gpu", copy_between_gpus),
]
