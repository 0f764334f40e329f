"""A job gets the values that its caller gave: those at the call, in their own dtype, and whole."""

import asyncio
import collections
import tracemalloc

import gpuyard as gy
import numpy as np
import pytest
from client.python.support import Forwarder, echo

from client.python import support

TIME = 1700000001.5  # float32 would round it.
SIZES = [16, 2**16, 2**19]
MASKED = np.ma.array([1.0, 2.0], mask=[False, True])


class Wrapper:
    """As a PyTorch tensor does, it lends its memory."""

    def __init__(self, array):
        self.array = array

    def __array__(self, dtype=None, copy=None):
        return self.array


class Metres(np.ndarray):
    unit = "m"


@pytest.mark.parametrize("size", SIZES)
@pytest.mark.parametrize("wrap", [np.asarray, Wrapper, lambda array: array[::-2]])
def test_a_future_has_the_values_at_the_call(either_pool, size, wrap):
    outputs, buffer = {"y": -gy.input("a")}, np.empty(size, "f4")
    step, futures = either_pool.prepare(outputs), []
    for number in range(8):
        buffer[:] = number
        inputs = {"a": wrap(buffer)}
        futures += [step.run_future(inputs), either_pool.run_future(outputs, inputs)]
    buffer[:] = -1
    got = [np.unique(future.result()["y"]).tolist() for future in futures]
    assert got == [[-(place // 2)] for place in range(16)]


@pytest.mark.parametrize("size", SIZES)
def test_a_coroutine_has_the_values_at_the_call(pool, size):
    outputs, buffer, row = {"y": gy.input("a") + gy.input("b")}, np.empty(size, "f4"), [0]
    step, inputs, calls = pool.prepare(outputs), {"a": buffer, "b": row}, []
    for number in range(3):
        buffer[:] = row[0] = number
        calls += [step.run_async(inputs), pool.run_async(outputs, inputs)]
    calls.append(step.run_async({"a": "text"}))
    inputs.clear()

    async def main():
        return await asyncio.gather(*calls, return_exceptions=True)

    *results, error = asyncio.run(main())
    assert [np.unique(result["y"]).item() for result in results] == [0, 0, 2, 2, 4, 4]
    assert error.reason == "INVALID_TENSOR"


@pytest.mark.parametrize("shared_memory", [True, False])
def test_a_retry_sends_the_values_at_the_call(own_server, shared_memory):
    buffer = np.ones(2**19, "f4")
    with (
        Forwarder(own_server.address) as link,
        gy.connect(link.address, shared_memory=shared_memory) as pool,
    ):
        with support.frozen_cpu(pool):
            link.cut_at = b"doubled"
            future = pool.run_future({"doubled": support.doubling()["y"]}, {"x": buffer})
            buffer[:] = 5
        assert (future.result()["doubled"] == 2).all()
        assert link.cut_at is None


@pytest.mark.parametrize("size", SIZES)
def test_a_constant_has_the_values_that_it_was_made_of(pool, size):
    buffer = np.ones(size, "f4")
    outputs = {"y": gy.constant(buffer) + gy.constant(Wrapper(buffer), "float32") + buffer}
    buffer[:] = 5
    step = pool.prepare(outputs)
    assert (step()["y"] == 3).all()
    assert (pool.run(outputs)["y"] == 3).all()


def test_a_blocking_call_makes_no_copy_of_its_own(pool):
    array, outputs = np.ones(2**22, "f4"), {"y": gy.reduce_sum(gy.input("x"))}
    tracemalloc.start()
    try:
        assert pool.run(outputs, {"x": array})["y"] == array.size
        assert tracemalloc.get_traced_memory()[1] < array.nbytes / 2
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize(
    "value",
    [
        [np.array([TIME])],
        (np.float64(TIME), 2),
        [[np.float64(TIME)], [1.0]],
        [np.array([TIME]), [1]],
        [np.array([2**53 + 1]), np.array([1])],
        [np.int64(2**53 + 1), 1],
        [np.array([1, 2], "u1")] * 2,
        [np.float16(1)],
        [np.array([], "f8")],
        collections.deque([np.array([TIME])]),
    ],
    ids=repr,
)
def test_a_list_of_numpy_values_keeps_its_dtype(pool, value):
    outputs = {"constant": gy.constant(value), "operand": gy.identity(value)}
    for got in (pool.put(value).numpy(), *pool.run(outputs).values()):
        assert (got.dtype, got.tolist()) == (np.array(value).dtype, np.array(value).tolist())


def test_numpy_floats_decide_among_plain_operands_in_either_order(pool):
    outputs = {
        "scalar": gy.add(1, np.float64(TIME)),
        "list": gy.add([1], [np.array(TIME)]),
        "wrapped": gy.add(1, [Wrapper(np.array([TIME]))]),
        "two": gy.add(np.float32(1), np.float64(TIME)),
    }
    assert [array.item() for array in pool.run(outputs).values()] == [TIME + 1] * 4


def test_scalars_and_lists_still_take_the_dtype_that_is_wanted(pool):
    x = gy.input("x")
    y = x * np.sqrt(2) * [np.cos(1), np.sin(1)] + [np.array([1, 2])]
    got = pool.run({"y": y}, {"x": [np.array([1.0, 2.5])]})["y"]
    assert got.dtype == np.float32
    np.testing.assert_allclose(got, [[2**0.5 * np.cos(1) + 1, 2.5 * 2**0.5 * np.sin(1) + 2]], 1e-6)
    assert pool.put([0.1, 2**40]).dtype == gy.constant([np.array([TIME])], "f4").dtype == "f4"
    assert echo(pool, [2**53 + 1, 1.0], "int64").tolist() == [2**53 + 1, 1]


@pytest.mark.parametrize(
    "action",
    [
        lambda pool: pool.put([2**24 + 1, 0.5]),
        lambda pool: pool.put([2**63 + 1, -1]),
        lambda pool: pool.put([2**70 + 1]),
        lambda pool: pool.put([1e300]),
        lambda pool: pool.put([np.array([2**53 + 1]), np.array([0.5])]),
        lambda pool: pool.put([np.float64(0.5), 2**53 + 1]),
        lambda pool: echo(pool, [np.array([TIME])], "float32"),
        lambda pool: echo(pool, [np.array([2**53 + 1])], "float64"),
        lambda pool: echo(pool, [2**63, -1], "int64"),
        lambda pool: gy.input("x") + [np.array([TIME])],  # noqa: RUF005
    ],
)
def test_a_value_that_would_change_unasked_is_refused(pool, action):
    with pytest.raises(gy.InvalidArgumentError) as caught:
        action(pool)
    assert caught.value.reason == "DTYPE_MISMATCH"


@pytest.mark.parametrize(
    ("value", "lost"),
    [
        (MASKED, "mask"),
        (np.ma.masked, "mask"),
        ([MASKED], "mask"),
        ([(1.0, np.ma.masked)], "mask"),
        (collections.deque([MASKED]), "mask"),
        (Wrapper(MASKED), "mask"),
        ([Wrapper(MASKED)], "mask"),
        (np.ones(2).view(Metres), "unit"),
    ],
    ids=lambda value: type(value).__name__,
)
def test_what_an_array_cannot_hold_is_refused_everywhere(pool, value, lost):
    x = gy.input("x", "float64")
    for action in (
        lambda: pool.put(value),
        lambda: pool.run({"y": x}, {"x": value}),
        lambda: pool.plan({"y": x}, {"x": value}),
        lambda: pool.submit({"y": x}, {"x": value}),
        lambda: gy.constant(value),
        lambda: gy.constant(value, "float32"),
        lambda: gy.constant_of_shape([1], value),
        lambda: x + value,
        lambda: gy.add(value, 1),
    ):
        with pytest.raises(gy.InvalidArgumentError, match=f"its {lost} would be ignored"):
            action()


def test_masked_indices_sizes_and_attributes_are_refused():
    x, masked = gy.input("x"), np.ma.array([0, 1], mask=[False, True])
    for action in (
        lambda: x[masked],
        lambda: masked + x,
        lambda: gy.gather(x, masked),
        lambda: gy.reshape(x, masked),
        lambda: gy.softmax(x, np.ma.array(1, mask=True)),
        lambda: gy.load_graph({"nodes": [{"attributes": {"value": masked}}]}),
    ):
        with pytest.raises(gy.InvalidArgumentError, match="mask"):
            action()
