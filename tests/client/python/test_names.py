"""No name that a user chooses can be taken for one that the client makes up."""

import random

import gpuyard as gy
import numpy as np
import pytest

MADE_UP = [
    *("Split_1", "Split_1:1", "Split_1:01", "Split_2:1", "s", "s:1", "s:01", "s:2", "y", "y:1"),
    *("Constant_1", "Constant_2", "Identity_1", "Mul_1", "Add_1", "tensor", "model", "model:1"),
]
LARGE = np.full((2**16, 1), 1000, "f4")


@pytest.mark.parametrize("route", ["run", "prepare", "submit"])
def test_any_names_give_the_same_outputs(pool, route):
    choose = random.Random(route)
    for _ in range(40):
        a, b, *rest = choose.sample(MADE_UP, 5)
        split, constant, product = (choose.choice([name, None]) for name in rest)
        parts = gy.split(gy.input(a), 3, name=split)
        total = gy.mul(parts[1], 2, name=product) + gy.input(b)
        large = gy.reduce_max(gy.constant(LARGE, name=constant) + parts[2])
        labels = choose.sample(MADE_UP, 6)
        outputs = dict(zip(labels, [*parts, total, large, parts[1]], strict=True))
        inputs = {a: [1, 2, 3], b: [10]}
        if route == "submit":
            job = pool.submit(outputs, inputs)
            result = job.result()
            job.delete()
        else:
            result = pool.run(outputs, inputs) if route == "run" else pool.prepare(outputs)(inputs)
        got = [result[label].item() for label in labels]
        assert got == [1, 2, 3, 14, 1003, 2], (a, b, split, constant, product, labels)


def test_a_large_constant_cannot_be_fed_or_carried(pool):
    outputs = {"y": gy.input("x") + LARGE}
    step, fed = pool.prepare(outputs), {"x": [1], "Constant_1": LARGE * 2}
    for action in (
        lambda: pool.run(outputs, fed),
        lambda: pool.plan(outputs, fed),
        lambda: step(fed),
        lambda: step({"x": [1]}, repeat=2, carry={"y": "Constant_1"}),
    ):
        with pytest.raises(gy.InvalidArgumentError, match="'Constant_1' is not an input"):
            action()
