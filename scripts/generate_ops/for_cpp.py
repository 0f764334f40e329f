"""The C++ client's op functions and option structs."""

import json
import re

from layout import NOTICE, listed, wrapped
from released import SPLIT_WORDS
from rows import NOTES, DTypes, Op, Parameter, dtype_sets

_TYPES = {
    "operand": "Operand",
    "operands": "Operands",
    "integer": "int64_t",
    "flag": "bool",
    "number": "double",
    "integers": "std::vector<int64_t>",
    "numbers": "std::vector<double>",
    "dtype": "DType",
    "text": "std::string",
    "texts": "std::vector<std::string>",
    "elements": "double",
}
_SETTING_TYPES = {"integers": "IntegerList", "numbers": "NumberList"}
_BY_VALUE = ("int64_t", "bool", "double", "DType")
_HEAD = f"// {NOTICE}\n// clang-format off\n"

_OPTIONS = """\
//
// The settings of the ops. They have the names and defaults of ONNX's attributes, except that
// reductions drop their axes. An empty list stands for ONNX's default.
//
//   Node y = Conv(x, weights, bias, {.strides = {2, 2}, .pads = {1, 1, 1, 1}});
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "gpuyard/operand.h"

namespace gpuyard {
"""
_HEADER = """\
//
// Most of the ops. Include ops.h, which has the rest.
#pragma once

#include <source_location>

#include "gpuyard/op_options.h"

namespace gpuyard {
"""
_SOURCE = """\
#include "gpuyard/generated_ops.h"

#include "client/cpp/op_rules.h"

namespace gpuyard {
namespace {

using namespace internal;
"""
_ACCUMULATOR = """\
  // The operand is cast to this, which the result then has. By default, as in NumPy, a sum or a
  // product of integers or bools is int64, their mean is float64, and all else keeps its dtype.
  std::optional<DType> dtype = {};"""


def files(ops: list[Op]) -> dict[str, str]:
    made = [op for op in ops if op.released.cpp != "="]
    sets = dtype_sets(made)
    users: dict[str, list[Op]] = {}
    for op in made:
        if op.signature(op.released.cpp)[1]:
            users.setdefault(_options_name(op), []).append(op)
    takes = [
        listed(f"constexpr Takes {_set_name(name)} = TakesOf({{", map(_dtype, it), "});", 4, False)
        for it, name in sets.items()
    ]
    parts = {
        "include/gpuyard/op_options.h": [_OPTIONS, *map(_struct, users.values())],
        "include/gpuyard/generated_ops.h": [_HEADER, *map(_declaration, made)],
        "generated_ops.cc": [
            _SOURCE,
            *takes,
            "\n}  // namespace\n",
            *(_definition(op, sets) for op in made),
        ],
    }
    return {
        f"client/cpp/{name}": _HEAD + "\n".join([*texts, "}  // namespace gpuyard\n"])
        for name, texts in parts.items()
    }


def _pascal_case(name: str) -> str:
    return "".join(word.capitalize() for word in name.split("_"))


def _set_name(name: str) -> str:
    return f"kTakes{_pascal_case(name)}"


def _dtype(name: str) -> str:
    return "DType::k" + name.capitalize().replace("Uint", "UInt").replace("Bfloat", "BFloat")


def _name(it: Parameter) -> str:
    return SPLIT_WORDS.get(it.name, it.name)


def _options_name(op: Op) -> str:
    return op.released.cpp_options or f"{op.name}Options"


def _type(it: Parameter) -> str:
    name = _SETTING_TYPES.get(it.kind, "Operand") if it.is_setting else _TYPES[it.kind]
    may_be_empty = name.startswith("std::vector") or name.endswith("List")
    absent = it.optional and it.default is None and not may_be_empty
    return f"std::optional<{name}>" if absent else name


def _initializer(it: Parameter) -> str:
    if it.default is None:
        return " = {}" * it.optional
    if it.kind == "dtype":
        return f" = {_dtype(str(it.default))}"
    return f" = {json.dumps(it.default).removesuffix('.0')}"


def _struct(users: list[Op]) -> str:
    stated = re.findall(r"\w+", (users[0].released.cpp or "").partition(";")[2])
    fields = {it.name: it for op in users for it in op.signature(op.released.cpp)[1]}
    lines = [f"struct {_options_name(users[0])} {{"]
    for it in (fields[name] for name in dict.fromkeys([*stated, *fields])):
        if it.key in NOTES:
            lines.append(f"  // {NOTES[it.key]}")
        if it.choices:
            lines.append(wrapped(" or ".join(map(json.dumps, it.choices)) + ".", "  // "))
        if len(own := [op.name for op in users if it in op.parameters]) < len(users):
            lines.append(f"  // For {', '.join(own)}.")
        lines.append(f"  {_type(it)} {_name(it)}{_initializer(it)};")
    return "\n".join([*lines, *[_ACCUMULATOR] * (users[0].rule == "reduce"), "};\n"])


def _caller(op: Op) -> str | None:
    """An operand notes the caller's line. A function without one has to do that itself."""
    positional = op.signature(op.released.cpp)[0]
    return next((f"{_name(it)}.where" for it in positional if _type(it) == "Operand"), None)


def _head(op: Op, defaults: bool, end: str) -> str:
    positional, options = op.signature(op.released.cpp)
    parameters = []
    for it in positional:
        kind = _type(it) if _type(it) in _BY_VALUE else f"const {_type(it)}&"
        parameters.append((f"{kind} {_name(it)}", _initializer(it)))
    if options:
        initializer = " = {}" * all(it.optional for it in options)
        parameters.append((f"const {_options_name(op)}& options", initializer))
    parameters.append(("std::string name", ' = ""'))
    if _caller(op) is None:
        parameters.append(("std::source_location where", " = std::source_location::current()"))
    texts = (text + initializer * defaults for text, initializer in parameters)
    return listed(f"Node {op.released.cpp_name or op.name}(", texts, f"){end}", 4, False)


def _declaration(op: Op) -> str:
    text = re.sub(r"`(\w+)`", lambda it: f"`{SPLIT_WORDS.get(it[1], it[1])}`", op.summary)
    return f"{wrapped(text + op.later_outputs_text, '// ')}\n{_head(op, True, ';')}\n"


def _definition(op: Op, sets: dict[DTypes, str]) -> str:
    options = op.signature(op.released.cpp)[1]
    takes = _set_name(sets[op.dtypes])
    fields = [json.dumps(op.name), takes, "{}", "std::move(name)", _caller(op) or "where"]
    lines = [_head(op, False, " {"), f"  OpCall call{{{', '.join(fields)}}};"]
    for it in op.parameters:
        key, value = json.dumps(it.key), "options." * (it in options) + _name(it)
        own = _set_name(sets[it.dtypes or op.dtypes])
        if not it.is_input:
            choices = f", {{{json.dumps(it.choices)[1:-1]}}}" if it.choices else ""
            lines.append(f"  call.Set({key}, {value}{choices});")
        elif it.is_setting and it.kind == "integers":
            value = value if it.optional else f"Required({value})"
            lines.append(f"  call.arguments.emplace_back({key}, {value});")
        elif it.is_setting:
            lines.append(f"  call.AddSetting({key}, {value}, {own});")
        elif it.kind == "operands":
            lines.append(f"  call.AddAll({value});")
        elif it.dtypes is None:
            lines.append(f"  call.arguments.emplace_back({value});")
        elif op.is_loose(it):
            lines.append(f'  call.AddLoose("the {_name(it)}", {value});')
        else:
            lines.append(f'  call.arguments.emplace_back("the {_name(it)}", {value}, {own});')
    if op.rule == "reduce":
        return "\n".join([*lines, "  return ApplyReduction(std::move(call), options.dtype);\n}\n"])
    places = {it.key: f"#{place}" for place, it in enumerate(op.inputs)}
    outputs = ("|".join(places.get(it, it) for it in rule.split("|")) for rule in op.output_dtypes)
    rule = f"rules::{_pascal_case(op.rule or 'unknown')}Rule"
    lines.append(f"  return Apply(call, {rule}, {{{', '.join(map(json.dumps, outputs))}}});")
    return "\n".join([*lines, "}\n"])
