"""The code keeps to the tables of docs/architecture.md, and nothing is added by halves."""

import ast
import re
from importlib.util import resolve_name
from pathlib import Path

from piton import _core
from values.test_values_math import BINARY, UNARY

ROOT = Path(__file__).parents[1]
PACKAGE = ROOT / "python" / "piton"
# The public calls that reach upwards, as architecture.md says.
UPWARDS = {
    ("profiles.py", "report"),
    ("npu/torch_npu/profiler.py", "__init__"),
    ("npu/sharing.py", "__init__"),
}


def table(heading):
    """The names in the first and in the last cell of each row."""
    text = (ROOT / "docs" / "architecture.md").read_text()
    rows = re.search(rf"^\| {heading} \|.*\n.*\n((?:\|.*\n)+)", text, re.MULTILINE)[1]
    cells = [row.split("|")[1:-1] for row in rows.splitlines()]
    return [[re.findall(r"`([^`]+)`", row[at]) for at in (0, -1)] for row in cells]


def may_use(heading):
    """A row can only name rows above it, so there is no cycle."""
    allowed = {}
    for names, below in table(heading):
        allowed |= dict.fromkeys(names, set(names).union(*(allowed[name] for name in below)))
    return allowed


def layer_of(name, layers, separator):
    holders = [layer for layer in layers if (name + separator).startswith(layer + separator)]
    assert holders, f"{name} is in no row of docs/architecture.md"
    return max(holders, key=len)


def imports_of(node, package):
    """Within functions too, but not those that only the type checker sees."""
    if isinstance(node, ast.Import):
        yield from (alias.name for alias in node.names)
    elif isinstance(node, ast.ImportFrom):
        module = resolve_name("." * node.level + (node.module or ""), package)
        yield from (f"{module}.{alias.name}" for alias in node.names)
    elif not (isinstance(node, ast.If) and getattr(node.test, "id", "") == "TYPE_CHECKING"):
        for field in ("body", "orelse", "handlers", "finalbody", "cases"):
            for statement in getattr(node, field, ()):
                yield from imports_of(statement, package)


def test_imports_point_downwards_and_at_public_names():
    allowed, upwards, private = may_use("in `piton`"), set(), []
    for file in PACKAGE.rglob("*.py"):
        path = file.relative_to(PACKAGE)
        own = layer_of(".".join(path.with_suffix("").parts), allowed, ".")
        for imported in imports_of(
            ast.parse(file.read_text()), ".".join(["piton", *path.parent.parts])
        ):
            package, _, name = imported.partition(".")
            if package != "piton":
                continue
            is_module = name and any(PACKAGE.glob(name.partition(".")[0] + "*"))
            used = layer_of(name, allowed, ".") if is_module else "__init__"
            if used not in allowed[own]:
                upwards.add((path.as_posix(), used))
            if used != own and "._" in name:
                private.append((path.as_posix(), imported))
    assert upwards == UPWARDS
    assert not private


def test_the_table_of_passes_is_the_pipeline():
    assert [names[0] for names, _ in table("pass")] == _core.pass_names()


def test_each_float_op_is_compared_with_a_reference():
    in_other_tests = {"div", "fma", "fmod", "maxnum", "minnum"}
    assert not _core.math_ops().keys() - UNARY.keys() - BINARY.keys() - in_other_tests
