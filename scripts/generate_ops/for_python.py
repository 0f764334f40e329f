"""The Python client's op functions, and the table that they and its other code go by."""

import json
import keyword

from layout import NOTICE, WIDTH, listed, wrapped
from rows import NOTES, DTypes, Op, Parameter, dtype_sets

_HEAD = f"# {NOTICE}\n# fmt: off\n# ruff: noqa\n"
_TYPES = {
    "operand": "Operand",
    "operands": "Iterable[Operand]",
    "integer": "int",
    "flag": "bool",
    "number": "float",
    "integers": "Integers",
    "numbers": "Iterable[float]",
    "dtype": "DTypeLike",
    "text": "str",
    "texts": "Iterable[str]",
    "elements": "ArrayLike",
}
_IMPORTS = """\
from __future__ import annotations

from collections.abc import Iterable
from typing import Literal, overload

from numpy.typing import ArrayLike, DTypeLike

from .._node import Node, Operand
from .._shapes import Integers
from . import applying, table
from .deciding import Deciding, Pads
"""


def files(ops: list[Op]) -> dict[str, str]:
    sets = dtype_sets(ops)
    table = [
        f"{_HEAD}from .specs import AttributeSpec, InputSpec, OpSpec\n",
        *(
            listed(f"_{name.upper()} = (", map(_literal, it), ",)", 4, False)
            for it, name in sets.items()
        ),
        "",
        *(_spec(op, sets) for op in ops),
    ]
    made = [op for op in ops if not _by_hand(op)]
    exported = listed("__all__ = [", (_literal(_name(op)) for op in made), "]", 4)
    functions = [f"{_HEAD}{_IMPORTS}\n{exported}", *map(_function, made)]
    return {
        "client/python/src/gpuyard/_ops/table.py": "\n".join(table) + "\n",
        "client/python/src/gpuyard/_ops/generated.py": "\n\n\n".join(functions) + "\n",
    }


def synopsis(op: Op) -> str:
    if (stated := _by_hand(op)) is not None:
        return f"`{_name(op)}({stated})`"
    parameters = _parameters(op, typed=False, extras="=False")[:-1]
    return f"`{_name(op)}({', '.join(parameters).removesuffix(', *')})`"


def _by_hand(op: Op) -> str | None:
    stated = op.released.python or ""
    return stated[1:] if stated.startswith("=") else None


def _name(op: Op) -> str:
    return op.snake_name + "_" * keyword.iskeyword(op.snake_name)


def _literal(value: object) -> str:
    return json.dumps(value) if isinstance(value, str) else repr(value)


def _spec(op: Op, sets: dict[DTypes, str]) -> str:
    inputs, attributes = [], []
    for it in op.inputs:
        fields = [_literal(it.key), *([f"_{sets[it.dtypes].upper()}"] if it.dtypes else [])]
        flags = {"optional": it.optional, "many": it.kind == "operands", "loose": op.is_loose(it)}
        fields += [f"{flag}=True" for flag, on in flags.items() if on]
        fields += [f"setting={_literal(it.kind)}"] if it.is_setting else []
        inputs.append(f"InputSpec({', '.join(fields)})")
    for it in op.attributes:
        fields = [_literal(it.kind)] + ["optional=True"] * (it.optional and it.default is None)
        fields += [f"choices={json.dumps(it.choices)}"] if it.choices else []
        attributes.append(f"{_literal(it.key)}: AttributeSpec({', '.join(fields)})")
    fields = [
        _literal(op.name),
        f"_{sets[op.dtypes].upper()}",
        listed("[", inputs, "]", 4),
        listed("{", attributes, "}", 4),
        _literal(op.rule),
        json.dumps(op.output_dtypes),
    ]
    return listed(f"{op.name} = OpSpec(", fields, ")", 4)


def _declaration(it: Parameter, typed: bool) -> str:
    kind = _TYPES[it.kind]
    if it.is_setting and it.kind == "integers":
        kind = "Pads" if it.key == "pads" else "Deciding"
    elif it.is_setting:
        kind += " | Node"
    if it.optional and it.default is None:
        kind += " | None"
    default = f"{' = ' if typed else '='}{_literal(it.default)}" if it.optional else ""
    return f"{it.name}: {kind}{default}" if typed else it.name + default


def _parameters(op: Op, typed: bool, extras: str) -> list[str]:
    positional, options = op.signature(op.released.python)
    named = [_declaration(it, typed) for it in options]
    if op.rule == "reduce":
        axis = Parameter("axis", "axis", "integers", optional=True, is_input=True)
        dtype = Parameter("dtype", "dtype", "dtype", optional=True)
        named = [_declaration(axis, typed), *named, _declaration(dtype, typed)]
    named += [f"return_{op.extras}{extras}"] if op.extras else []
    return [*(_declaration(it, typed) for it in positional), "*", *named, "name: str | None = None"]


def _is_simple(op: Op) -> bool:
    alike = all(it.kind == "operand" and not it.optional and not it.dtypes for it in op.parameters)
    return alike and op.output_dtypes[0] in ("", "bool", "int64")


def _function(op: Op) -> str:
    def head(extras: str, result: str) -> str:
        return listed(f"def {_name(op)}(", _parameters(op, True, extras), f") -> {result}", 4)

    count = len(op.output_dtypes)
    several = f"tuple[{', '.join(['Node'] * count)}]"
    arguments = [f"table.{op.name}", "name", *(it.name for it in op.inputs)]
    arguments += [
        f"**{{{_literal(it.key)}: {it.name}}}"
        if keyword.iskeyword(it.key)
        else f"{it.key}={it.name}"
        for it in op.attributes
    ]
    text, notes = "", []
    if op.rule == "reduce":
        text = head("", "Node:")
        body = listed(
            "    return applying.reduce(", [*arguments, "axis=axis", "dtype=dtype"], ")", 4
        )
        notes.append("`axis` is NumPy's name for `axes`. `dtype` is what to compute in.")
    elif count == 1:
        apply = "apply_simple" if _is_simple(op) else "apply"
        text, body = head("", "Node:"), listed(f"    return applying.{apply}(", arguments, ")", 4)
    else:
        body = listed("    outputs = applying.apply_all(", arguments, ")", 4)
        all_outputs = ", ".join(f"outputs[{index}]" for index in range(count))
        if op.extras:
            text = f"@overload\n{head(': Literal[False] = False', 'Node: ...')}\n"
            text += f"@overload\n{head(': Literal[True]', several + ': ...')}\n"
            text += head(": bool = False", f"Node | {several}:")
            body += f"\n    return ({all_outputs}) if return_{op.extras} else outputs[0]"
        else:
            text, body = head("", f"{several}:"), f"{body}\n    return {all_outputs}"
        when = f"With `return_{op.extras}`, it" if op.extras else "It"
        notes.append(f"{when} returns ({', '.join(op.output_names)}).")
    for it in op.parameters:
        notes += [f"`{it.name}`: {NOTES[it.key]}"] if it.key in NOTES and not it.is_input else []
        notes += [f"`{it.name}` takes {' or '.join(map(_literal, it.choices))}."] * bool(it.choices)
    summary = op.summary.replace("\\", "\\\\")
    if notes or summary.endswith('"') or len(summary) + 10 > WIDTH:
        paragraphs = [wrapped(it, "    ") for it in ('"""' + summary, " ".join(notes)) if it]
        return f'{text}\n{(chr(10) * 2).join(paragraphs)}\n    """\n{body}'
    return f'{text}\n    """{summary}"""\n{body}'
