"""`predict` on iterables of batches, with streamed results and chosen outputs."""

import itertools

import gpuyard as gy
import numpy as np
import pytest
from models.test_predict import floats, model_of
from numpy.testing import assert_array_equal


def two_outputs(batch="N"):
    return gy.model(model_of({"x": "B,T"}, "y = Neg(x) z = ReduceMax<keepdims=0>(x, one)", batch))


@pytest.mark.parametrize("batch", ["N", 3])
@pytest.mark.parametrize(
    "wrap",
    [
        list,
        iter,
        lambda batches: ({"x": x} for x in batches),
        lambda batches: [[x, np.zeros(len(x))] for x in batches],
    ],
    ids=["list", "iterator", "by name", "with labels"],
)
def test_ragged_batches_are_joined_by_sample(pool, batch, wrap):
    batches = [floats(3, 3), floats(4, 5), floats(1, 2)]
    y, z = pool.predict(two_outputs(batch), wrap(batches))
    samples = [sample for x in batches for sample in x]
    assert_array_equal(z, [sample.max() for sample in samples])
    for result, sample in zip(y, samples, strict=True):
        assert_array_equal(result, -sample)


def test_outputs_are_joined_along_their_own_batch_axes(pool):
    x = floats(8, 4)
    model = gy.model(model_of({"x": "B,4"}, "y = Transpose(x) z = Neg(x)"))
    y, z = pool.predict(model, np.split(x, 2))
    assert_array_equal(y, x.T)
    assert_array_equal(z, -x)
    assert_array_equal(pool.predict(model, list(x), outputs="z"), -x)
    total = gy.model(model_of({"x": "B,4"}, "y = ReduceMax<keepdims=0>(x)"))
    assert_array_equal(pool.predict(total, np.split(x, 2)), [x[:4].max(), x[4:].max()])


def test_an_endless_stream_is_read_only_a_little_ahead_and_may_reuse_its_memory(pool):
    made, buffer = itertools.count(), np.zeros((300, 300), "float32")

    def batches():
        for number in made:
            buffer[...] = number
            yield buffer

    results = pool.predict(two_outputs(), batches(), outputs="z", stream=True)
    for number, z in enumerate(itertools.islice(results, 30)):
        assert_array_equal(z, [number] * 300)
    results.close()
    assert next(made) < 100


@pytest.mark.parametrize("failure", [KeyError, gy.InvalidArgumentError])
def test_the_results_before_a_failure_still_come(pool, failure):
    def batches():
        yield from [floats(2, 2)] * 3
        yield floats(2) if failure is gy.InvalidArgumentError else {}["the user's own"]

    results = pool.predict(two_outputs(), batches(), stream=True)
    assert len(list(itertools.islice(results, 3))) == 3
    with pytest.raises(failure):
        next(results)


@pytest.mark.parametrize("batch", ["N", 4])
def test_an_array_streams_without_its_padding(pool, batch):
    x = floats(9, 2)
    parts = list(pool.predict(two_outputs(batch), x, batch_size=4, outputs=[0], stream=True))
    assert [len(y) for (y,) in parts] == [4, 4, 1]
    assert_array_equal(np.concatenate([y for (y,) in parts]), -x)


def test_kept_outputs_feed_the_next_call(pool):
    x = floats(40, 2)
    y, _ = pool.predict(two_outputs(), x, keep="y")
    assert isinstance(y, gy.ResidentTensor)
    assert_array_equal(pool.predict(two_outputs(), y, outputs="y"), x)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"outputs": "q"}, r"no output 'q'; it has \['y', 'z'\]"),
        ({"outputs": 2}, "no output 2"),
        ({"outputs": 1.5}, "by name or by number"),
        ({"outputs": "y", "keep": "z"}, "`outputs` must too"),
        ({"x": iter(())}, "no batch"),
        ({"model": len}, "not a builtin_function_or_method"),
    ],
)
def test_bad_requests(pool, options, message):
    with pytest.raises(gy.InvalidArgumentError, match=message):
        pool.predict(**{"model": two_outputs(), "x": floats(2, 2), **options})


def test_an_input_with_a_default_can_be_fed(pool):
    model, x = gy.model(model_of({"x": "B,2", "big": ""}, "y = Add(x, big)")), floats(9, 2)
    assert_array_equal(pool.predict(model, x, batch_size=4), x + 50)
    assert_array_equal(pool.predict(model, {"x": x, "big": 2}, batch_size=4), x + 2)
