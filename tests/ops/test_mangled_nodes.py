"""ONNX's node tests, with sizes and attributes changed at random, run or are refused. None harms
the server. GPUYARD_TEST_SEEDS runs more seeds than one."""

import os
import random
from collections import defaultdict

import gpuyard as gy
import numpy as np
import onnx
import pytest
from ops import onnx_cases

INTEGERS = [-(2**63), -2, -1, 0, 1, 2, 3, 7, 2**31 - 1, 2**62, 2**63 - 1]
REALS = [0.0, -1.0, 1e-30, 0.5, 1e30, float("inf"), float("nan")]


def mangle_input(array, chance):
    if (
        array.size
        and array.size <= 8
        and array.dtype in ("int64", "float32")
        and chance.random() < 0.5
    ):
        array = array.copy()
        values = INTEGERS if array.dtype == "int64" else REALS
        array.flat[chance.randrange(array.size)] = chance.choice(values)
        return array
    shape = list(array.shape)
    at = chance.randrange(len(shape) + 1)
    shape[at : at + chance.randrange(2)] = chance.choice([[], [0], [0], [1], [5]])
    return np.resize(array, shape)


def mangle_attribute(node, chance):
    name, spec = chance.choice(sorted(onnx.defs.get_schema(node.op_type).attributes.items()))
    attribute = next((it for it in node.attribute if it.name == name), None)
    if attribute is None:
        attribute = node.attribute.add(name=name, type=int(spec.type))
    attribute.i, attribute.f = chance.choice(INTEGERS), chance.choice(REALS)
    if attribute.type == attribute.INTS:
        attribute.ints[:] = attribute.ints or [1] * chance.randrange(1, 5)
        attribute.ints[chance.randrange(len(attribute.ints))] = chance.choice(INTEGERS)


@pytest.mark.parametrize("seed", range(int(os.environ.get("GPUYARD_TEST_SEEDS", "1"))))
def test_the_server_goes_on(cpu, seed):
    by_op = defaultdict(list)
    for case in onnx_cases.cases():
        if case.exclusion is None and len(case.model.graph.node) == 1:
            by_op[case.model.graph.node[0].op_type].append(case)
    chance, ran = random.Random(seed), 0
    for op, cases in by_op.items():
        attributes = len(onnx.defs.get_schema(op).attributes)
        for case in chance.choices(cases, k=1 + attributes):
            proto = onnx.ModelProto.FromString(case.model.SerializeToString())
            inputs, _ = next(case.data_sets())
            for port in proto.graph.input:
                port.type.tensor_type.ClearField("shape")
            if attributes and chance.random() < 0.5:
                mangle_attribute(proto.graph.node[0], chance)
            elif inputs:
                name = chance.choice(list(inputs))
                inputs[name] = mangle_input(inputs[name], chance)
            model = gy.model(proto, run="split")
            try:
                # A job that would fill the memory is planned, but not run.
                plan = cpu.pool.plan(model, inputs, device=cpu.device, timeout=60)
                if all(np.prod(it.shape, dtype=float) < 1e6 for it in plan.outputs.values()):
                    cpu.run(model, inputs, timeout=60)
                    ran += 1
            except (gy.InvalidArgumentError, gy.FailedPreconditionError, gy.ResourceExhaustedError):
                pass
            except gy.Error as error:
                shapes = {name: x if x.size <= 8 else x.shape for name, x in inputs.items()}
                pytest.fail(f"{error}, for {onnx.printer.to_text(proto.graph)} with {shapes}")
            cpu.pool.unload(model)
    assert ran > len(by_op) / 2
