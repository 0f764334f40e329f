"""Seeded random graphs, built as nodes and computed in NumPy side by side.

Each tensor carries a bound on how far a correct result may be from NumPy's. It is zero for as long
as only exact ops were used, and ops that jump, such as comparisons, take only such tensors.
"""

import contextlib
import random
from dataclasses import dataclass, field

import gpuyard as gy
import numpy as np
from ops import numpy_ops
from ops.target import DTYPES, FLOATS, NUMBERS, epsilon, sample

_LARGEST_VALUE = 1000
_MOST_ELEMENTS = 30_000
_SIZES = [1, 2, 2, 3, 3, 4, 4, 5, 6, 33]


@dataclass(eq=False)
class Recipe:
    """One node: how it was made, and what was asked of its placement."""

    name: str
    sources: list
    hint: str | None
    beside: "Tensor | None"
    arguments: tuple = field(default=(), repr=False)


@dataclass(eq=False)
class Tensor:
    node: gy.Node
    value: np.ndarray
    error: float
    recipe: Recipe

    @property
    def dtype(self):
        return self.value.dtype.name

    @property
    def shape(self):
        return self.value.shape

    @property
    def size(self):
        return magnitude(self.value)


def magnitude(array):
    return float(np.abs(array.astype(float)).max(initial=0))


class RandomGraph:
    def __init__(self, seed, steps, hints):
        self._random = random.Random(seed)
        # Fusion stops at a change of hint, so some graphs have few.
        self._hints = hints
        self._pinned_share = self._random.choice([0, 0.1, 0.3, 1])
        self._count = 0
        self.tensors, self.inputs = [], {}
        moves = [self._unary] * 3 + [self._binary] * 5 + [self._view] * 4 + [self._reduce] * 2
        moves += [self._product] * 2 + [self._jump, self._select, self._cast, self._softmax]
        moves += [self._concat, self._split, self._gather, self._pad, self._duplicate]
        self._source(self._random.choice(["float32"] * 6 + DTYPES), self._shape())
        for _ in range(steps):
            self._random.choice(moves)(self._pick())
        self.outputs = self._choose_outputs()

    def _choose_outputs(self):
        chosen = [
            self.tensors[-1],
            *self._random.choices(self.tensors, k=self._random.randrange(4)),
        ]
        # Colocation is what brings a node that no output needs into a job.
        with self._placed(beside=self._random.choice(self.tensors)) as recipe:
            x = self._random.choice(chosen)
            recipe.sources = [x]
            chosen.append(Tensor(gy.identity(x.node, name=recipe.name), x.value, x.error, recipe))
        return {f"output {place}": x for place, x in enumerate(dict.fromkeys(chosen))}

    @contextlib.contextmanager
    def _placed(self, beside=None):
        self._count += 1
        hint = None
        if beside is None and self._random.random() < self._pinned_share:
            if self.tensors and self._random.random() < 0.25:
                beside = self._random.choice(self.tensors)
            else:
                hint = self._random.choice(self._hints)
        with gy.colocate_with(beside.node) if beside else gy.device(hint):
            yield Recipe(f"n{self._count}", [], hint, beside)

    def _shape(self):
        sizes = _SIZES + [0] * (self._random.random() < 0.2)
        return tuple(self._random.choices(sizes, k=self._random.choice([0, 1, 2, 2, 2, 3, 3, 4])))

    def _pick(self):
        return self._random.choice(
            self.tensors[-2:] if self._random.random() < 0.7 else self.tensors
        )

    def _source(self, dtype, shape, value=None):
        value = sample(dtype, *shape, seed=self._count) if value is None else value
        with self._placed() as recipe:
            if self._random.random() < 0.3:
                node = gy.constant(value, name=recipe.name)
            else:
                sizes = [self._random.choice([size, None]) for size in shape]
                node, self.inputs[recipe.name] = gy.input(recipe.name, dtype, sizes), value
        self.tensors.append(Tensor(node, value, 0, recipe))
        return self.tensors[-1]

    def _like(self, dtype, shape):
        """A tensor of that type: one that there is, or a new one."""
        found = [x for x in self.tensors if (x.dtype, x.shape) == (dtype, tuple(shape))]
        if found and self._random.random() < 0.8:
            return self._random.choice(found)
        return self._source(dtype, tuple(shape))

    def _partner(self, x, dtype=None):
        """A tensor that broadcasts with `x`."""
        shape = list(x.shape)
        if self._random.random() < 0.5:
            shape = [
                self._random.choice([n, n, 1]) if n != 1 else self._random.choice([1, 3])
                for n in shape
            ]
            shape = shape[self._random.randint(0, len(shape)) :]
        return self._like(dtype or x.dtype, shape)

    def _apply(self, op, operands, *extra, gain=1, rounding=0, **options):
        """`gain` bounds how the op magnifies errors. `rounding` scales its own, if any."""

        def call(module, tensors, **more):
            made = getattr(module, op)(
                *([tensors] if op == "concat" else tensors), *extra, **options, **more
            )
            return made if op == "split" else [made]

        with np.errstate(all="ignore"):
            values = [np.asarray(value) for value in call(numpy_ops, [x.value for x in operands])]
        size, dtype = max(map(magnitude, values)), values[0].dtype.name
        error = gain * sum(x.error for x in operands)
        if dtype in FLOATS:
            if error or rounding:
                working = epsilon("float64" if dtype == "float64" else "float32")
                error += epsilon(dtype) * max(size, 1e-3) + 4 * working * rounding
            if not size <= _LARGEST_VALUE or error > 0.05 * max(size, 1):
                return None
        if values[0].size > _MOST_ELEMENTS:
            return None
        with self._placed() as recipe:
            nodes = call(gy, [x.node for x in operands], name=recipe.name)
        recipe.sources = operands
        recipe.arguments = (op, operands, *extra), {"gain": gain, "rounding": rounding, **options}
        self.tensors += [Tensor(*pair, error, recipe) for pair in zip(nodes, values, strict=True)]
        return self.tensors[-1]

    def _duplicate(self, x):
        if x.recipe.arguments:
            twin = self._apply(*x.recipe.arguments[0], **x.recipe.arguments[1])
            if twin.shape == x.shape and x.dtype in NUMBERS:
                self._apply("add", [x, twin])

    def _unary(self, x):
        if x.dtype in FLOATS and self._random.random() < 0.6:
            op = self._random.choice(
                ["tanh", "sin", "cos", "erf", "sigmoid", "softplus", "gelu", "elu"]
            )
            self._apply(op, [x], gain=1.2, rounding=2 + 2 * x.size)
        else:
            ops = ["neg", "abs", "relu"] if x.dtype in NUMBERS else ["not_"]
            self._apply(self._random.choice(ops), [x])

    def _binary(self, x):
        ops = ["add", "sub", "mul", "min", "max"] if x.dtype in NUMBERS else ["and_", "or_", "xor"]
        op, operands = self._random.choice(ops), [x, self._partner(x)]
        self._random.shuffle(operands)
        self._apply(
            op, operands, gain=max(t.size + t.error for t in operands) if op == "mul" else 1
        )

    def _jump(self, x):
        y = self._partner(x)
        if x.error or y.error or x.dtype == "bool":
            return
        if x.shape and x.value.size and self._random.random() < 0.3:
            self._apply(self._random.choice(["arg_max", "arg_min"]), [x], self._axis(x))
        elif x.dtype in FLOATS and self._random.random() < 0.5:
            self._apply(self._random.choice(["floor", "round", "sign"]), [x])
        else:
            ops = ["less", "equal", "greater_or_equal"]
            ops += ["div", "mod"] * 2 if x.dtype not in FLOATS and y.value.all() else []
            self._apply(self._random.choice(ops), [x, y])

    def _select(self, x):
        self._apply("where", [self._partner(x, "bool"), x, self._like(x.dtype, x.shape)])

    def _cast(self, x):
        to = self._random.choice(FLOATS if x.error else ["float32", *DTYPES])
        # NumPy leaves a float that does not fit undefined, and rounds float64 to a half type once.
        undefined = x.dtype in FLOATS and (to == "uint8" or (to == "int8" and x.size > 127))
        if not undefined and (x.dtype, to) != ("float64", "float16"):
            self._apply("cast", [x], to)

    def _axis(self, x):
        return self._random.randrange(-len(x.shape), len(x.shape))

    def _view(self, x):
        rank, kind = len(x.shape), self._random.randrange(5)
        if kind == 0:
            self._apply("transpose", [x], self._random.sample(range(rank), rank))
        elif kind == 1 and x.value.size:
            count = x.value.size
            first = self._random.choice([n for n in range(1, 13) if count % n == 0])
            shape = self._random.choice([[first, -1], [-1, 1, first], x.shape[::-1], [-1]])
            self._apply("reshape", [x], shape)
        elif kind == 2 and rank:
            axis = self._axis(x)
            length = x.shape[axis]
            bounds = self._random.choice(
                [(1, 99, 1), (0, -1, 2), (-1, -99, -1), (length // 2, 0, -2)]
            )
            self._apply("slice", [x], *bounds[:2], axis, bounds[2])
        elif kind == 3 and rank < 4:
            self._apply("expand", [x], (2, *(3 if size == 1 else 1 for size in x.shape)))
        elif rank < 4:
            self._apply("unsqueeze", [x], self._random.randint(0, rank))

    def _reduce(self, x):
        ops = (
            ["max", "min"] + ["sum", "sum"] * (x.dtype in NUMBERS) + ["mean"] * (x.dtype in FLOATS)
        )
        op, rank = self._random.choice(ops), len(x.shape)
        axes = tuple(self._random.sample(range(rank), min(rank, self._random.choice([1, 1, 2, 3]))))
        terms = int(np.prod([x.shape[axis] for axis in axes]))
        gain, rounding = {"sum": (terms, 4 * terms * x.size), "mean": (1, 4 * x.size)}.get(
            op, (1, 0)
        )
        keep = self._random.random() < 0.5
        options = {"keepdims": keep} | ({} if op in ("max", "min") else {"dtype": x.value.dtype})
        self._apply(f"reduce_{op}", [x], axes, gain=gain, rounding=rounding, **options)

    def _softmax(self, x):
        if x.shape and x.dtype in FLOATS:
            self._apply("softmax", [x], self._axis(x), gain=2, rounding=4 + x.size)

    def _product(self, x):
        if not x.shape or x.dtype == "bool":
            return
        depth, columns = x.shape[-1], self._random.choice(_SIZES)
        if self._random.random() < 0.5:
            y = self._like(x.dtype, self._random.choice([(depth, columns), (depth,)]))
        else:
            batch = x.shape[:-2] if self._random.random() < 0.5 else ()
            order = [*range(len(batch)), len(batch) + 1, len(batch)]
            y = self._apply("transpose", [self._like(x.dtype, (*batch, columns, depth))], order)
        if y is None:
            return
        gain = depth * max(t.size + t.error for t in (x, y))
        product = self._apply("mat_mul", [x, y], gain=gain, rounding=4 * depth * x.size * y.size)
        if product is not None and self._random.random() < 0.6:
            self._apply("add", [product, self._like(x.dtype, product.shape[-1:])])

    def _concat(self, x):
        if x.shape:
            axis, shape = self._axis(x), list(x.shape)
            shape[axis] = self._random.choice([shape[axis], 0, 1, 2])
            parts = [x, self._like(x.dtype, shape), x][: self._random.randint(2, 3)]
            self._apply("concat", parts, axis)

    def _split(self, x):
        if x.shape:
            axis = self._axis(x)
            cuts = sorted(
                self._random.randint(0, x.shape[axis]) for _ in range(self._random.randint(1, 2))
            )
            self._apply("split", [x], np.diff([0, *cuts, x.shape[axis]]).tolist(), axis)

    def _gather(self, x):
        if x.value.size and x.shape:
            axis, dtype = self._axis(x), self._random.choice(["int32", "int64"])
            shape, length = self._random.choice([(), (3,), (2, 2)]), x.shape[axis]
            picks = np.random.default_rng(self._count).integers(-length, length, shape, dtype)
            self._apply("gather", [x, self._source(dtype, shape, picks)], axis)

    def _pad(self, x):
        if x.value.size and x.shape:
            pads = [(self._random.randrange(3), self._random.randrange(2)) for _ in x.shape]
            self._apply("pad", [x], pads, mode=self._random.choice(["constant", "edge", "wrap"]))
