"""Man pages and shell completions, made from the programs' own help so that they stay true."""

from __future__ import annotations

import re
import subprocess
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

# Where the descriptions start in a line of help.
COLUMN = 30


@dataclass
class Command:
    words: list[str]
    summary: str
    usage: str
    sections: dict[str, list[tuple[str, str]]]
    children: list[Command]

    def walk(self) -> Iterator[Command]:
        yield self
        for child in self.children:
            yield from child.walk()

    def flags(self) -> list[str]:
        terms = (term for entries in self.sections.values() for term, _ in entries)
        return [flag for term in terms for flag in re.findall(r"--[\w-]+", term)]


def read_help(program: Path, *words: str) -> Command:
    text = subprocess.check_output([program, *words, "--help"], text=True)
    summary, usage, *blocks = (block for block in re.split(r"\n{2,}", text) if block.strip())
    sections: dict[str, list[tuple[str, str]]] = {}
    for block in blocks:
        title, *lines = block.splitlines()
        entries = sections[title.rstrip(":")] = []
        for line in lines:
            overflows = line[COLUMN - 1 : COLUMN].strip() or line.endswith(" ")
            term, description = (line, "") if overflows else (line[:COLUMN], line[COLUMN:])
            if not term.strip():
                term, start = entries.pop()
                description = f"{start} {description}"
            entries.append((" ".join(term.split()), description.strip()))
    children = [read_help(program, *words, name) for name, _ in sections.get("SUBCOMMANDS", [])]
    usage = usage.strip().removeprefix("Usage: ")
    return Command([program.name, *words], " ".join(summary.split()), usage, sections, children)


def _roff(text: str) -> str:
    return "\\&" + text.replace("\\", "\\e").replace("-", "\\-")


def man_page(command: Command, version: str, date: str) -> str:
    name = "-".join(command.words)
    lines = [f'.TH {name.upper()} 1 {date} "gpuyard {version}"']
    lines += [".SH NAME", f"{name} \\- {command.summary}", ".SH SYNOPSIS", _roff(command.usage)]
    for title, entries in command.sections.items():
        lines.append(f".SH {title}")
        for term, description in entries:
            lines += [".TP", f"\\fB{_roff(term)}\\fR", _roff(description)]
    related = ["gpuyard", "gpuyard-server", *("-".join(child.words) for child in command.children)]
    lines += [".SH SEE ALSO", *(f".BR {other} (1)," for other in related if other != name)]
    return "\n".join([*lines, "and the manual in share/doc/gpuyard.\n"])


def _choices(command: Command) -> str:
    return " ".join([child.words[-1] for child in command.children])


def _lookup(program: Command) -> str:
    """Shell that takes the words typed so far, and sets `flags` and `commands`."""
    known = "|".join(f'"{" ".join(command.words)}"' for command in program.walk())
    cases = "".join(
        f'    "{" ".join(it.words)}") flags="{" ".join(it.flags())}" commands="{_choices(it)}" ;;\n'
        for it in program.walk()
    )
    return f"""\
  local typed={program.words[0]} word flags commands
  for word in "${{before[@]}}"; do
    case "$typed $word" in {known}) typed="$typed $word" ;; esac
  done
  case $typed in
{cases}  esac
"""


def bash_completion(program: Command) -> str:
    name = program.words[0]
    return f"""\
_{name}() {{
  local before=("${{COMP_WORDS[@]:1:COMP_CWORD-1}}") now=${{COMP_WORDS[COMP_CWORD]}}
{_lookup(program)}\
  if [[ $now == -* ]]; then commands=$flags; fi
  mapfile -t COMPREPLY < <(compgen -W "$commands" -- "$now")
}}
complete -o default -F _{name} {name}
"""


def zsh_completion(program: Command) -> str:
    return f"""\
#compdef {program.words[0]}
  local -a before=("${{(@)words[2,CURRENT-1]}}")
{_lookup(program)}\
  if [[ $PREFIX == -* ]]; then commands=$flags; fi
  compadd -- ${{=commands}} || _files
"""
