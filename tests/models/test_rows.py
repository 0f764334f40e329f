"""The analysis of rows, judged by ONNX's reference evaluator and by real batches."""

import warnings

import gpuyard as gy
import numpy as np
import pytest
from models.crowds import together, was_batched
from models.samples import Classifier, parsed
from onnx import TensorProto, helper, numpy_helper
from onnx.reference import ReferenceEvaluator

ROWS = 5  # A prime that no other size is a multiple of.
W = {"w": np.arange(16, dtype="float32").reshape(4, 4) / 16}


def model_of(body, output="float[N, 4] y", inputs="float[N, 4] x", opset=19):
    return parsed(f"m ({inputs}) => ({output}) {{ {body} }}", opset, **W)


def ints(name, *values):
    return f"{name} = Constant <value_ints = {list(values)}> () "


COUNT = "s = Shape(x) zero = Constant <value_int = 0> () n = Gather(s, zero) "
PLACES = COUNT + "one = Constant <value_int = 1> () r = Range(zero, n, one) " + ints("a", 1)
HIDES_X = """c = Constant <value = bool {1}> ()
    k = If(c) <then_branch = a () => (float[1] p) <float[1] x = {1}> { p = Neg(x) },
               else_branch = b () => (float[1] q) <float[1] x = {2}> { q = Abs(x) }> """

NEVER = {
    "a mean over the batch": (ints("a", 0) + "m = ReduceMean(x, a) y = Sub(x, m)", "ReduceMean"),
    "a maximum of everything": ("m = ReduceMax(x) y = Div(x, m)", "ReduceMax"),
    "softmax on axis 0": ("y = Softmax <axis = 0> (x)", "Softmax"),
    "x @ x.T": ("t = Transpose(x) g = MatMul(x, t) y = MatMul(g, x)", "MatMul"),
    "x.T @ x": ("t = Transpose(x) g = MatMul(t, x) y = MatMul(x, g)", "MatMul"),
    "dynamic quantization": (
        "q, s, z = DynamicQuantizeLinear(x) y = DequantizeLinear(q, s, z)",
        "DynamicQuantizeLinear",
    ),
    "a running sum": ("a = Constant <value_int = 0> () y = CumSum(x, a)", "CumSum"),
    "reversed rows": (
        ints("b", -1) + ints("e", -(2**62)) + ints("a", 0) + "y = Slice(x, b, e, a, b)",
        "Slice",
    ),
    "the first 100 rows": (ints("b", 0) + ints("e", 100) + "y = Slice(x, b, e, b)", "Slice"),
    "a shift by one row": (ints("p", 1, 0, -1, 0) + "y = Pad(x, p)", "Pad"),
    "a reshape that interleaves": (
        "t = Transpose(x) " + ints("s", -1, 4) + "y = Reshape(t, s)",
        "Reshape",
    ),
    "a division by the row count": (COUNT + "f = Cast <to = 1> (n) y = Div(x, f)", "Div"),
    "a row's place": (PLACES + "u = Unsqueeze(r, a) f = Cast <to = 1> (u) y = Add(x, f)", "Cast"),
    "a weight for each place": (PLACES + "g = Gather(w, r) y = Add(x, g)", "Gather"),
    "the next row": (PLACES + "i = Sub(r, one) y = Gather(x, i)", "Sub|Gather"),
    "rows that the data picks": (
        "i = ArgMax <axis = 1, keepdims = 0> (x) y = Gather(x, i)",
        "Gather",
    ),
    "layer norm from axis 0": (
        "one = Constant <value_floats = [1.0]> () y = LayerNormalization <axis = 0> (x, one)",
        "LayerNormalization",
    ),
    "a sum over rows in Einsum": ('y = Einsum <equation = "ij,kj->ij"> (x, x)', "Einsum"),
    "a weight that is cut by the row count": (
        "n = Shape <end = 1> (x) "
        + ints("rest", -1)
        + "s = Concat <axis = 0> (n, rest) r = Reshape(w, s) "
        + ints("a", 1)
        + "m = ReduceMax(r, a) y = Add(x, m)",
        "Reshape",
    ),
    "nodes out of order": ("y = Sub(x, m) m = ReduceMean(x)", "no earlier node"),
    "a mean of a name that a subgraph also has": (
        HIDES_X + "m = ReduceMean(x) y = Sub(x, m)",
        "ReduceMean",
    ),
    "noise": ("r = RandomNormalLike(x) y = Add(x, r)", "random"),
    "an unknown op": ("d = EyeLike(x) y = Add(x, d)", "EyeLike"),
    "a branch on the row count": (
        COUNT
        + """most = Constant <value_int = 3> () few = Less(n, most)
        y = If(few) <then_branch = a () => (float[N, 4] p) { p = Neg(x) },
                     else_branch = b () => (float[N, 4] q) { q = Abs(x) }>""",
        "If",
    ),
}

ALWAYS = {
    "a flatten by shape arithmetic": (
        COUNT
        + ints("a", 0)
        + ints("rest", 2, -1)
        + ints("back", -1, 4)
        + """u = Unsqueeze(n, a) t = Concat <axis = 0> (u, rest) r = Reshape(x, t)
        m = Softmax(r) y = Reshape(m, back)"""
    ),
    "a token for each row": (
        "n = Shape <end = 1> (x) "
        + ints("four", 4)
        + ints("a", 0)
        + """t = Concat <axis = 0> (n, four) first = Gather(w, a) e = Expand(first, t)
        y = Mul(x, e)"""
    ),
    "rows on another axis for a while": "t = Transpose(x) p = MatMul(w, t) y = Transpose(p)",
    "each row's own element": (
        PLACES
        + """u = Unsqueeze(r, a) i = ArgMax <axis = 1> (x) c = Concat <axis = 1> (u, i)
        g = GatherND(x, c) h = Unsqueeze(g, a) y = Sub(x, h)"""
    ),
    "einsum": 'y = Einsum <equation = "...i,ij->...j"> (x, w)',
}


def rows_of(*sizes, seed=0, shape=(4,)):
    random = np.random.default_rng(seed)
    return [{"x": random.standard_normal((size, *shape), "float32")} for size in sizes]


def check_against_reference(pool, proto, calls, run="whole"):
    """Gives how many of the calls ran in a batch."""
    reference = ReferenceEvaluator(proto)
    results = together(pool, pool.prepare(gy.model(proto, run=run), device="/cpu:0"), calls)
    for inputs, result in zip(calls, results, strict=True):
        for got, expected in zip(result.values(), reference.run(None, inputs), strict=True):
            np.testing.assert_allclose(got, expected, atol=1e-4, rtol=1e-4, strict=True)
    return sum(map(was_batched, results))


@pytest.mark.parametrize("case", NEVER)
def test_a_model_is_not_batched_unless_its_rows_are_proven_independent(pool, case):
    body, culprit = NEVER[case]
    info = pool.load(gy.model(model_of(body)))
    assert not info.batched
    assert any(word in info.batching_reason for word in culprit.split("|")), info.batching_reason


@pytest.mark.parametrize("case", ["a mean over the batch", "x @ x.T", "dynamic quantization"])
def test_waiting_calls_of_a_model_that_mixes_rows_get_their_own_answers(pool, case):
    assert check_against_reference(pool, model_of(NEVER[case][0]), rows_of(2, 3, 2, 2, 1)) == 0


@pytest.mark.parametrize("case", ALWAYS)
def test_what_exporters_write_is_batched(pool, case):
    proto = model_of(ALWAYS[case])
    info = pool.load(gy.model(proto))
    assert info.batched, info.batching_reason
    assert check_against_reference(pool, proto, rows_of(1, 2, 1, 1, 2, 1), "split") > 1


@pytest.mark.parametrize(
    ("body", "batched"),
    [("y = Neg(h) h = Abs(x)", False), (HIDES_X + "y = Mul(x, k)", True)],
    ids=["out of order", "hidden in a subgraph"],
)
def test_each_call_gets_only_its_own_rows_however_names_are_defined(pool, body, batched):
    calls = [{"x": np.full((1, 4), number, "float32")} for number in range(1, 6)]
    results = together(pool, pool.prepare(gy.model(model_of(body)), device="/cpu:0"), calls)
    assert [it["y"].tolist() for it in results] == [(-it["x"]).tolist() for it in calls]
    assert any(map(was_batched, results)) == batched


@pytest.mark.parametrize(("given", "batched"), [("", False), ("<a = 1>", True)])
def test_a_function_s_default_is_not_taken_for_the_op_s(pool, given, batched):
    proto = parsed(
        f"""m (float[N, 4] x) => (float[N, 4] y) {{ y = local.f {given} (x) }}
        <domain: "local", opset_import: ["": 18]>
        f <a: int = 0> (p) => (q) {{ q = Softmax <axis: int = @a> (p) }}"""
    )
    proto.opset_import.append(helper.make_opsetid("local", 1))
    assert pool.load(gy.model(proto)).batched == batched


def test_a_fixed_batch_size_is_named(pool):
    info = pool.load(gy.model(model_of("y = Relu(x)", "float[1, 4] y", "float[1, 4] x")))
    assert not info.batched
    assert "dynamic batch size" in info.batching_reason


def test_a_classifier_s_labels_show_nothing_of_other_calls(pool):
    classifier = Classifier(labels=("a", "a much longer label", "bb"))
    step = pool.prepare(gy.model(classifier.proto), device="/cpu:0")
    calls = [{"X": row[None]} for row in classifier.x]
    alone = [step(it) for it in calls]
    results = together(pool, step, calls)
    assert sum(map(was_batched, results)) > 1
    assert len({it["output_label"][0] for it in alone}) > 1
    for got, expected in zip(results, alone, strict=True):
        np.testing.assert_array_equal(got["output_label"], expected["output_label"])
        assert got._response.outputs[0].string_bytes == len(got["output_label"][0])
        np.testing.assert_allclose(*(it["output_probability"] for it in (got, expected)), atol=1e-6)


def test_strings_that_are_returned_twice_are_right_both_times(pool):
    classifier = Classifier(labels=("a", "a much longer label", "bb"))
    labels, _ = gy.model(classifier.proto)(gy.input("X", shape=(None, classifier.x.shape[1])))
    step = pool.prepare({"first": labels, "second": labels}, device="/cpu:0")
    calls = [{"X": classifier.x[i : i + 2]} for i in range(len(classifier.x) - 1)]
    results = together(pool, step, calls)
    assert sum(map(was_batched, results)) > 1
    for inputs, got in zip(calls, results, strict=True):
        assert got["first"].tolist() == got["second"].tolist() == step(inputs)["first"].tolist()


def test_the_ops_around_a_model_are_analysed_too(pool):
    model, x = gy.model(model_of("y = MatMul(x, w)")), gy.input("x", shape=(None, 4))
    calls = rows_of(2, 2, 2, 2, 2)
    for axis in (0, 1):
        centred = x - gy.reduce_mean(x, axis=axis, keepdims=True)
        step = pool.prepare({"y": gy.reshape(model(centred), [-1, 2, 2])}, device="/cpu:0")
        results = together(pool, step, calls)
        assert any(map(was_batched, results)) == (axis == 1)
        for inputs, result in zip(calls, results, strict=True):
            expected = (inputs["x"] - inputs["x"].mean(axis, keepdims=True)) @ W["w"]
            np.testing.assert_allclose(result["y"], expected.reshape(-1, 2, 2), atol=1e-5)


class RandomGraph:
    """Ops on random axes, which may or may not be the one that holds the rows."""

    def __init__(self, seed):
        self.random = np.random.default_rng(seed)
        self.nodes, self.weights = [], []
        self.x, self.shape = "x", [ROWS, 4, 6]
        steps = [self.along, self.reduce, self.transpose, self.merge, self.divide, self.product]
        steps += [self.cut, self.pairs, self.there_and_back]
        for _ in range(self.random.integers(2, 6)):
            self.random.choice(steps)()
        first = [i for i, size in enumerate(self.shape) if size % ROWS == 0][:1]
        self.permute([*first, *(i for i in range(len(self.shape)) if i not in first)])
        graph = helper.make_graph(
            self.nodes,
            "random",
            [helper.make_tensor_value_info("x", TensorProto.FLOAT, ["N", 4, 6])],
            [helper.make_tensor_value_info(self.x, TensorProto.FLOAT, None)],
            self.weights,
        )
        opsets = [helper.make_opsetid("", 18)]
        self.proto = helper.make_model(graph, ir_version=9, opset_imports=opsets)

    def op(self, op, *inputs, **attributes):
        names = []
        for it in inputs:
            if not isinstance(it, str):
                self.weights.append(
                    numpy_helper.from_array(np.asarray(it), f"w{len(self.weights)}")
                )
            names.append(it if isinstance(it, str) else self.weights[-1].name)
        self.nodes.append(helper.make_node(op, names, [f"t{len(self.nodes)}"], **attributes))
        return self.nodes[-1].output[0]

    def axis(self):
        return int(self.random.integers(len(self.shape)))

    def along(self):
        if self.random.random() < 0.5:
            self.x = self.op("Softmax", self.x, axis=self.axis())
        else:
            self.x = self.op("CumSum", self.x, self.axis())

    def reduce(self):
        op = self.random.choice(["ReduceMean", "ReduceMax"])
        self.x = self.op("Sub", self.x, self.op(op, self.op("Sin", self.x), [self.axis()]))

    def permute(self, order):
        self.x = self.op("Transpose", self.x, perm=order)
        self.shape = [self.shape[i] for i in order]

    def transpose(self):
        self.permute(self.random.permutation(len(self.shape)).tolist())

    def regroup(self, first, count, sizes, known):
        """Replaces some axes, and takes the others' sizes from the tensor, as exporters do."""
        before, after = (
            self.op("Shape", self.x, end=first),
            self.op("Shape", self.x, start=first + count),
        )
        self.x = self.op("Reshape", self.x, self.op("Concat", before, sizes, after, axis=0))
        self.shape[first : first + count] = known

    def merge(self):
        if len(self.shape) > 2:
            axis = int(self.random.integers(len(self.shape) - 1))
            self.regroup(axis, 2, [-1], [self.shape[axis] * self.shape[axis + 1]])

    def divide(self):
        axis = self.axis()
        if self.shape[axis] % 2 == 0 and len(self.shape) < 5:
            order = self.random.choice([1, -1])
            self.regroup(axis, 1, [2, -1][::order], [2, self.shape[axis] // 2][::order])

    def there_and_back(self):
        """Such as attention's heads, which share an axis with the rows for a while."""
        shape, sizes = list(self.shape), self.op("Shape", self.x)
        self.merge()
        self.random.choice([self.along, self.reduce])()
        self.x, self.shape = self.op("Reshape", self.x, sizes), shape

    def product(self):
        if self.shape[-1] % ROWS != 0:
            weights = self.random.standard_normal((self.shape[-1], 4), "float32")
            self.x, self.shape[-1] = self.op("Tanh", self.op("MatMul", self.x, weights)), 4

    def pairs(self):
        rank = len(self.shape)
        keys = self.op("Transpose", self.x, perm=[*range(rank - 2), rank - 1, rank - 2])
        self.x = self.op("MatMul", self.op("Softmax", self.op("MatMul", self.x, keys)), self.x)

    def cut(self):
        start, end, step = [(0, 2**62, 1), (-1, -(2**62), -1)][self.random.integers(2)]
        self.x = self.op("Slice", self.x, [start], [end], [self.axis()], [step])

    def keeps_rows_apart(self):
        reference, calls = ReferenceEvaluator(self.proto), rows_of(1, 3, 2, shape=(4, 6))
        with warnings.catch_warnings(action="ignore"):
            (joined,) = reference.run(None, {"x": np.concatenate([it["x"] for it in calls])})
            alone = [reference.run(None, it)[0] for it in calls]
        if any(it.shape[1:] != joined.shape[1:] for it in alone):
            return False
        expected = np.concatenate(alone)
        return expected.shape == joined.shape and np.allclose(joined, expected, 1e-4, 1e-4)


def test_random_graphs_are_batched_only_if_that_changes_nothing(pool):
    batched, missed, mixing = [], [], []
    for seed in range(150):
        graph = RandomGraph(seed)
        info = pool.load(gy.model(graph.proto))
        pool.unload(info)
        apart = graph.keeps_rows_apart()
        assert apart or not info.batched, f"seed {seed}"
        (batched if info.batched else missed if apart else mixing).append(graph)
    assert len(mixing) > 30
    assert len(batched) > max(30, 4 * len(missed))
    for graph in batched[:10]:
        calls = rows_of(1, 2, 1, 1, 1, shape=(4, 6))
        assert check_against_reference(pool, graph.proto, calls, "split") > 1
