"""The Node.js client's op functions and option types, and the table that they go by."""

import json
import re

from layout import NOTICE, listed, wrapped
from released import SPLIT_WORDS
from rows import NOTES, DTypes, Op, Parameter, dtype_sets

_TYPES = {
    "operand": "Operand",
    "operands": "readonly Operand[]",
    "integer": "number",
    "flag": "boolean",
    "number": "number",
    "integers": "readonly number[]",
    "numbers": "readonly number[]",
    "dtype": "DType",
    "text": "string",
    "texts": "readonly string[]",
    "elements": "number | bigint | boolean",
}
_IMPORTS = """\
import type { NodeOptions, Operand } from "../define_op";
import type { DType } from "../dtype";
import type { Integers } from "../integers";
import type { Node } from "../node";
import { opFunction } from "./applying";
import * as table from "./table";
"""
_HEAD = f"// {NOTICE}\n"
# It is no attribute: the operand is cast to it.
_ACCUMULATOR = Parameter("dtype", "dtype", "dtype", optional=True)


def files(ops: list[Op]) -> dict[str, str]:
    sets = dtype_sets(ops)
    table = [
        _HEAD
        + 'import type { DTypes } from "../dtype";\nimport type { OpSpec } from "./applying";\n',
        *(
            listed(f"const {name.upper()}: DTypes = [", map(json.dumps, it), "];", 2)
            for it, name in sets.items()
        ),
        "",
        *(_spec(op, sets) for op in ops),
    ]
    made = [op for op in ops if _by_hand(op) is None]
    users: dict[str, list[Op]] = {}
    for op in made:
        if _signature(op)[1]:
            users.setdefault(_options_name(op), []).append(op)
    functions = [_HEAD + _IMPORTS, *map(_interface, users.values()), *map(_function, made)]
    return {
        "client/node/src/ops/table.ts": "\n".join(table) + "\n",
        "client/node/src/ops/generated.ts": "\n".join(functions),
    }


def synopsis(op: Op) -> str:
    if (stated := _by_hand(op)) is not None:
        return f"`{_name(op)}({stated})`"
    positional, options = _signature(op)
    parts = [_camel_case(it.name) + "?" * it.optional for it in positional]
    parts += [f"{{ {', '.join(_camel_case(it.name) for it in options)} }}"] if options else []
    return f"`{_name(op)}({', '.join(parts)})`"


def _by_hand(op: Op) -> str | None:
    stated = op.released.node or ""
    return stated[1:] if stated.startswith("=") else None


def _signature(op: Op) -> tuple[list[Parameter], list[Parameter]]:
    positional, options = op.signature(op.released.node)
    return positional, options + [_ACCUMULATOR] * (op.rule == "reduce")


def _name(op: Op) -> str:
    first = op.snake_name.split("_")[0]
    return first + op.name[len(first) :]


def _camel_case(name: str) -> str:
    return re.sub(r"_([a-z])", lambda match: match[1].upper(), SPLIT_WORDS.get(name, name))


def _options_name(op: Op) -> str:
    return op.released.node_options or f"{op.name}Options"


def _type(it: Parameter) -> str:
    if it.choices:
        choices = " | ".join(map(json.dumps, it.choices))
        return choices if it.kind == "text" else f"readonly ({choices})[]"
    if it.is_setting:
        return "number | Integers" if it.kind == "integers" else f"{_TYPES[it.kind]} | Node"
    return "number | bigint" if it.key == "seed" else _TYPES[it.kind]


def _object(fields: dict[str, object]) -> str:
    pairs = (f"{key}: {json.dumps(value)}" for key, value in fields.items() if value is not None)
    return ", ".join(pairs)


def _spec(op: Op, sets: dict[DTypes, str]) -> str:
    inputs: list[str] = []
    attributes: list[str] = []
    for it in op.parameters:
        flags = {"optional": it.optional, "loose": op.is_loose(it)}
        text = _object(
            {
                "key": it.key,
                "name": _camel_case(it.name),
                "kind": it.kind,
                **{flag: True for flag, on in flags.items() if on},
                "default": it.default,
                "choices": it.choices or None,
            }
        )
        text += f", takes: {sets[it.dtypes].upper()}" if it.dtypes else ""
        (inputs if it.is_input else attributes).append(f"{{ {text} }}")
    fields = [
        _object({"op": op.name}),
        f"takes: {sets[op.dtypes].upper()}",
        listed("inputs: [", inputs, "]", 2),
        listed("attributes: [", attributes, "]", 2),
        _object({"rule": op.rule or None, "outputs": op.output_dtypes}),
    ]
    return listed(f"export const {op.name}: OpSpec = {{ ", fields, " };", 2)


def _interface(users: list[Op]) -> str:
    lines = [f"export interface {_options_name(users[0])} extends NodeOptions {{"]
    for it in _signature(users[0])[1]:
        defaults = {
            _name(op): json.dumps(own.default)
            for op in users
            for own in op.parameters
            if own.key == it.key and own.default is not None
        }
        notes = ["The dtype to compute in."] if it is _ACCUMULATOR else [NOTES.get(it.key, "")]
        if len(set(defaults.values())) == 1:
            notes.append(f"The default is {json.dumps(it.default)}.")
        elif defaults:
            each = ", and ".join(f"{value} for `{name}`" for name, value in defaults.items())
            notes.append(f"The default is {each}.")
        if any(notes):
            lines.append(f"  /** {' '.join(notes).strip()} */")
        lines.append(f"  {_camel_case(it.name)}?: {_type(it)};")
    return "\n".join([*lines, "}\n"])


def _function(op: Op) -> str:
    positional, options = _signature(op)
    parameters = [
        f"{_camel_case(it.name)}{'?' * it.optional}: {_type(it)}"
        + " | null" * (it.optional and it.default is None)
        for it in positional
    ]
    parameters.append(f"options?: {_options_name(op) if options else 'NodeOptions'}")
    text = re.sub(r"`(\w+)`", lambda match: f"`{_camel_case(match[1])}`", op.summary)
    text = text.replace("*/", "* /") + op.later_outputs_text
    for it in positional:
        if it.default is not None:
            text += f" The default `{_camel_case(it.name)}` is {json.dumps(it.default)}."
    comment = f"/** {text} */" if len(text) < 94 else f"/**\n{wrapped(text, ' * ')}\n */"
    value = f"opFunction(table.{op.name}, {json.dumps([it.key for it in positional])})"
    head = listed(f"export const {_name(op)}: (", parameters, ") => Node =", 2)
    return f"{comment}\n{head}\n  {value};\n"
