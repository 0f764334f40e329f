"""Times kernels through the server, as a share of what the bare card does, and checks them."""

import contextlib
import inspect
from functools import partial

import gpuyard as gy
import numpy as np
from bare_card import Card
from rows import FULL_SIZE, Row, compare, require, seconds_each, target, uniform

FUSED_TARGET, PRODUCT_TARGET = 0.85, 0.97
# A large input repeats a block of this many rows, so that NumPy can soon check the result.
BLOCK_ROWS = 64
TOLERANCES = {"float32": 1e-4, "float16": 4e-3}


def side_of(check):
    return max(BLOCK_ROWS, 1 << (check.size.bit_length() - 1))


def copy_bandwidth(check):
    """In bytes a second, read plus written. The first row that needs it measures it."""
    known = check.details / "copy-bandwidth"
    with contextlib.suppress(FileNotFoundError):
        return float(known.read_text())
    card, size, sample = Card(), 8 * side_of(check) ** 2, uniform(1024, 1)
    card.enter_context()
    source, to = card.allocate(size), card.allocate(size)
    card.upload(sample, source)
    speed = 2 * size / seconds_each(partial(card.copy, to, source, size))
    compare("the bare card's copy", card.download(to, sample.shape, sample.dtype), sample)
    known.write_text(str(speed))
    return speed


def bare_copy(check):
    check.take_turn()
    return f"{copy_bandwidth(check) / 1e9:.0f} GB/s, read plus written"


def iteration_seconds(pool, node, inputs, part):
    """Also gives `part` of the last result."""
    step = pool.prepare({"result": node}, device="/gpu:0")
    seconds = seconds_each(lambda count: step(inputs, repeat=count, keep=["result"]))
    kept = step(inputs, repeat=2, keep=["result"])["result"]
    piece = part(gy.input("result", kept.dtype, kept.shape))
    return seconds, pool.run({"part": piece}, {"result": kept}, device="/gpu:0")["part"]


def share_text(check, share, whole, goal):
    # Small tensors stay in the cache, where any speed is possible.
    possible = share < 2 or check.size < FULL_SIZE
    require(possible, f"it claims {share:.0%} of {whole}, so it cannot have done all the work")
    return f"{share:.0%} of {whole} {target(share >= goal, f'{goal:.0%}')}"


def last_rows(result):
    return result[-BLOCK_ROWS:]


# The matrices that each reads or writes, its formula, the part of its result that is checked, and
# what NumPy says that part is, given the blocks and how often they repeat.
FUSED = {
    "chain": (
        3,
        lambda x, y, row: gy.relu(x * y + row) * 0.5 - x,
        last_rows,
        lambda x, y, row, _: np.maximum(x * y + row, 0) * 0.5 - x,
    ),
    "mean": (
        2,
        lambda x, y: gy.reduce_mean(abs(x - y)),
        gy.identity,
        lambda x, y, *_: abs(x - y).mean(),
    ),
    "row-sums": (
        2,
        lambda x, y: gy.reduce_sum(x * y, axis=1),
        last_rows,
        lambda x, y, *_: (x * y).sum(1),
    ),
    "column-sums": (
        2,
        lambda x, y: gy.reduce_sum(x * y, axis=0),
        gy.identity,
        lambda x, y, _, repeats: (x * y).sum(0) * repeats,
    ),
    "transpose": (2, lambda x: x.T, lambda it: it[:, -BLOCK_ROWS:], lambda x, *_: x.T),
    "softmax": (
        2,
        lambda x: gy.softmax(x),
        last_rows,
        lambda x, *_: np.exp(x) / np.exp(x).sum(1, keepdims=True),
    ),
    "layer-norm": (
        2,
        lambda x, row: gy.layer_normalization(x, row, row),
        last_rows,
        lambda x, _, row, __: ((x.T - x.mean(1)) / np.sqrt(x.var(1) + 1e-5)).T * row + row,
    ),
}
# These run on rows as long as a transformer's, with as many elements in all as the others have.
SHORT_ROWS = {"softmax": 512, "layer-norm": 1024}


def fused(name, dtype, check):
    passes, formula, part, reference = FUSED[name]
    side = side_of(check)
    width = min(SHORT_ROWS.get(name, 2 * side), 2 * side)
    height = 2 * side * side // width
    repeats = height // BLOCK_ROWS
    x, y = (uniform((BLOCK_ROWS, width), seed, dtype) for seed in (1, 2))
    row = uniform(width, 3, dtype)
    expected = reference(*(it.astype(float) for it in (x, y, row)), repeats)

    pool = check.take_turn()
    block = gy.input("block", dtype, x.shape)
    tiled = {"all": gy.reshape(gy.expand(block, [repeats, *x.shape]), [height, width])}
    inputs = {"row": pool.put(row, device="/gpu:0")}
    for key, values in (("x", x), ("y", y)):
        inputs[key] = pool.run(tiled, {"block": values}, device="/gpu:0", keep=["all"])["all"]
    inputs = {key: inputs[key] for key in inspect.signature(formula).parameters}
    result = formula(*(gy.input(key, dtype, value.shape) for key, value in inputs.items()))
    seconds, found = iteration_seconds(pool, result, inputs, part)
    compare("the result's sample", found, expected, TOLERANCES[dtype])
    speed = passes * repeats * x.nbytes / seconds
    share = share_text(check, speed / copy_bandwidth(check), "copy bandwidth", FUSED_TARGET)
    return f"{speed / 1e9:.0f} GB/s, {share}"


def product(dtype, check):
    side = side_of(check)
    # Random, since a card's clock depends on the power that its data makes it draw.
    matrix = uniform((side, side), 3, dtype)
    expected = matrix[:4].astype(np.float32) @ matrix.astype(np.float32)
    pool = check.take_turn()
    x, resident = gy.input("x", dtype, matrix.shape), pool.put(matrix, device="/gpu:0")
    seconds, found = iteration_seconds(pool, x @ x, {"x": resident}, lambda it: it[:4])
    compare("the square", found, expected, TOLERANCES[dtype])
    card = Card()
    card.enter_context()
    bare = seconds_each(card.squarer(matrix, result := card.allocate(matrix.nbytes)))
    compare("bare cuBLAS's square", card.download(result, expected.shape, dtype), expected, 2e-2)
    share = share_text(check, bare / seconds, "bare cuBLAS", PRODUCT_TARGET)
    return f"{2 * side**3 / seconds / 1e12:.1f} TFLOP/s, {share}"


ROWS = [Row("speed/bare-copy", bare_copy)]
for dtype, short in (("float32", "f32"), ("float16", "f16")):
    ROWS += [Row(f"speed/{name}-{short}", partial(fused, name, dtype)) for name in FUSED]
    ROWS.append(Row(f"speed/product-{short}", partial(product, dtype)))
