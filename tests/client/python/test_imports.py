"""The package's modules form no circle, counting imports in functions and those for types."""

import ast
import graphlib
from pathlib import Path

import gpuyard as gy
import pytest


def imported_names(module, path):
    package = module if path.stem == "__init__" else module[:-1]
    for statement in ast.walk(ast.parse(path.read_text())):
        if isinstance(statement, ast.Import):
            yield from (tuple(alias.name.split(".")) for alias in statement.names)
        elif isinstance(statement, ast.ImportFrom):
            base = package[: len(package) + 1 - statement.level] if statement.level else ()
            source = (*base, *(statement.module.split(".") if statement.module else ()))
            yield from ((*source, alias.name) for alias in statement.names)


def circle_in(folder):
    """The modules of one circle, or an empty set."""
    paths = {}
    for path in folder.rglob("*.py"):
        parts = path.relative_to(folder.parent).with_suffix("").parts
        paths[parts[:-1] if path.stem == "__init__" else parts] = path
    order = graphlib.TopologicalSorter()
    for module, path in paths.items():
        for name in imported_names(module, path):
            chain = [name[:end] for end in range(1, len(name) + 1) if name[:end] in paths]
            # Importing a module runs the packages above it, unless the importer is in them.
            entered = [package for package in chain if package != module[: len(package)]]
            order.add(module, *entered, *chain[-1:])
    try:
        order.prepare()
    except graphlib.CycleError as error:
        return {".".join(module) for module in error.args[1]}
    return set()


def test_the_client_has_no_circle():
    assert circle_in(Path(gy.__file__).parent) == set()


@pytest.mark.parametrize(
    ("text", "circle"),
    [
        ("from . import leaf", set()),
        ("from .a import A", {"p.a", "p.b"}),
        ("def late():\n    from . import a", {"p.a", "p.b"}),
        ("if TYPE_CHECKING:\n    from p.a import A", {"p.a", "p.b"}),
        ("import p as alias", {"p", "p.a", "p.b"}),
        ("from .inner.leaf import name", {"p.inner", "p.b"}),
    ],
)
def test_a_circle_is_found_however_it_is_written(tmp_path, text, circle):
    (tmp_path / "p/inner").mkdir(parents=True)
    files = {
        "__init__": "from .a import A",
        "a": "from . import b",
        "b": text,
        "leaf": "",
        "inner/__init__": "from ..b import B",
        "inner/leaf": "",
    }
    for name, content in files.items():
        (tmp_path / f"p/{name}.py").write_text(content)
    assert circle_in(tmp_path / "p") == circle
