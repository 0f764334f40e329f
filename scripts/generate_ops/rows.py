"""The op table's rows, and the conventions that turn each into a function's parameters."""

import re
from dataclasses import dataclass, replace
from typing import Any

from released import REDUCTION, RELEASED, Released

DTypes = tuple[str, ...]

# For attributes that mean the same in every op, and whose names do not say it all.
NOTES = {
    "pads": "The padding before each spatial axis, and then that after each.",
    "auto_pad": "It stands in place of pads.",
    "ceil_mode": "Keeps a last window that reaches past the padding.",
    "storage_order": "1 counts the indices in column-major order.",
    "keepdims": "Leaves the reduced axes in the result, with size 1.",
    "select_last_index": "Of equal elements, picks the last instead of the first.",
}

_FLOATS = ("float32", "float64", "float16", "bfloat16")
_WITHOUT_EFFECT = ("saturate", "stash_type")
# Words that some language keeps, and those that the functions use themselves.
_RESERVED = {"name", "options", "where", "default", "lambda", "in", "from", "var", "new", "class"}


@dataclass(frozen=True)
class Parameter:
    key: str  # The server's name for it.
    name: str
    # "operand", "operands", or a kind of attribute. A setting has the kind of its attribute.
    kind: str
    optional: bool
    is_input: bool = False
    dtypes: DTypes | None = None  # None if it shares the op's dtype.
    default: float | str | None = None
    choices: tuple[str, ...] = ()

    @property
    def is_setting(self) -> bool:
        return self.is_input and self.kind not in ("operand", "operands")


@dataclass(frozen=True)
class Op:
    name: str
    snake_name: str
    summary: str
    dtypes: DTypes
    # The inputs come first, in the server's order.
    parameters: list[Parameter]
    rule: str
    output_names: list[str]
    output_dtypes: list[str]
    extras: str
    released: Released

    @property
    def inputs(self) -> list[Parameter]:
        return [it for it in self.parameters if it.is_input]

    @property
    def attributes(self) -> list[Parameter]:
        return [it for it in self.parameters if not it.is_input]

    def is_loose(self, operand: Parameter) -> bool:
        """Such an operand may have a dtype of its own, but shares one with a plain number."""
        return self.rule == "broadcast" and operand.dtypes == self.dtypes

    def signature(self, stated: str | None) -> tuple[list[Parameter], list[Parameter]]:
        """The positional parameters, and the options.

        By convention, what is required is positional. So is an op's only optional input, or else
        its `axis` if it has no optional input.
        """
        by_name = {it.name: it for it in self.parameters}
        if stated is not None:
            first, _, later = (re.findall(r"\w+", part) for part in stated.partition(";"))
            positional = [by_name[name] for name in first]
            options = [by_name[name] for name in later if name in by_name]
        else:
            positional, options = [it for it in self.parameters if not it.optional], []
            spare = [it for it in self.inputs if it.optional]
            spare = spare or [it for it in self.attributes if it.name == "axis" and it.optional]
            positional += spare if len(spare) == 1 else []
        return positional, options + [
            it for it in self.parameters if it not in positional + options
        ]

    @property
    def later_outputs_text(self) -> str:
        """For the clients whose nodes have `output(i)`."""
        later = enumerate(self.output_names[1:], 1)
        return "".join(f" Its output({index}) is {name}." for index, name in later)


def snake_case(name: str) -> str:
    return re.sub(r"(?<=[a-z])(?=[A-Z])|(?<=[A-Z0-9])(?=[A-Z][a-z])", "_", name).lower()


def dtype_sets(ops: list[Op]) -> dict[DTypes, str]:
    """A name in snake case for each set of dtypes that an op or an input takes."""
    sets = [each for op in ops for each in (op.dtypes, *(it.dtypes for it in op.inputs)) if each]
    every = max(sets, key=len)
    groups = {
        "any": every,
        "numbers": tuple(dtype for dtype in every if dtype != "bool"),
        "floats": _FLOATS,
        "integers": tuple(dtype for dtype in every if "int" in dtype),
    }
    names = {}
    for dtypes in sets:
        words, left = [], list(dtypes)
        for word, group in groups.items():
            if set(group) <= set(left):
                words.append(word)
                left = [dtype for dtype in left if dtype not in group]
        names[dtypes] = "_".join(words + left)
    return names


def read_ops(rows: list[dict[str, Any]]) -> list[Op]:
    # A model's inputs and outputs come from its file, so each client has a class for it.
    return [_read_op(row) for row in rows if row["op"] != "Model"]


def _read_op(row: dict[str, Any]) -> Op:
    released = RELEASED.get(row["op"], REDUCTION if row["shape"] == "reduce" else Released())
    attributes = {
        it["name"]: _read_attribute(it, released)
        for it in row["attributes"]
        if it["name"] not in (*_WITHOUT_EFFECT, *released.hidden)
    }
    inputs = []
    for it in row["inputs"]:
        operand = Parameter(it["name"], "", "operands" if it["many"] else "operand", False)
        inputs.append(
            replace(
                attributes.pop(it["name"]) if it["setting"] else operand,
                optional=it["optional"],
                is_input=True,
                dtypes=it["dtypes"] and tuple(it["dtypes"]),
                default=None,
            )
        )
    parameters: list[Parameter] = []
    for place, it in enumerate([*inputs, *attributes.values()]):
        name = released.names.get(it.key) or _usual_name(it, place, row)
        while name in _RESERVED or any(name == earlier.name for earlier in parameters):
            name += "_"
        parameters.append(replace(it, name=name))
    outputs = [name for name in row["outputs"] if not name.endswith("...")]
    summary = row["summary"] or f"The op {row['op']}."
    return Op(
        name=row["op"],
        snake_name=row["name"] or snake_case(row["op"]),
        summary=summary.replace("`x`", f"`{parameters[0].name}`") if parameters else summary,
        dtypes=tuple(row["dtypes"]),
        parameters=parameters,
        rule=row["shape"],
        output_names=outputs,
        output_dtypes=(row["output_dtypes"] + [""] * (len(outputs) + 1))[: max(len(outputs), 1)],
        extras=row["extras"],
        released=released,
    )


def _usual_name(it: Parameter, place: int, row: dict[str, Any]) -> str:
    called_x = it.key in ("data", "input") or (len(it.key) > 1 and "`x`" in row["summary"])
    if place == 0 and it.kind == "operand" and called_x:
        return "x"
    if it.key in ("W", "B") and row["inputs"][0]["name"] != "A":
        return "weights" if it.key == "W" else "bias"
    return snake_case(it.key)


def _read_attribute(row: dict[str, Any], released: Released) -> Parameter:
    default = released.defaults.get(row["name"], row["default"])
    if row["kind"] in ("integers", "numbers", "texts"):
        default = None
    elif default is not None and row["kind"] in ("integer", "flag"):
        default = bool(default) if row["kind"] == "flag" else int(default)
    optional = default is not None or not row["required"]
    choices = tuple(row["choices"])
    return Parameter(row["name"], "", row["kind"], optional, default=default, choices=choices)
