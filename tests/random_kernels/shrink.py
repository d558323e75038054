"""Cuts a failing case down to the lines that the failure needs."""

import dataclasses
import json
import re

from random_kernels.accesses import along
from random_kernels.compare import check


def _failure(case, only):
    try:
        check(case, only)
    except Exception as error:
        return error
    return None


def _kind(error):
    return type(error), re.sub(r"\S*\d\S*", "", getattr(error, "reason", str(error)))[:12]


def _indent(line):
    return len(line) - len(line.lstrip())


def _plain_load(name, dtype, shape):
    terms = [
        f" + {along(axis, shape)} * {101 ** (len(shape) - 1 - axis)}" for axis in range(len(shape))
    ]
    load = f"{name} = tl.load(x_{dtype}{''.join(terms)})"
    return f"{load} != 0" if dtype == "int1" else load


def _simpler(case, at):
    """Yields cases in which the statement at line `at` is removed or simplified."""
    line, end = case.body[at], at + 1
    while end < len(case.body) and _indent(case.body[end]) > _indent(line):
        end += 1

    def replaced(*lines, **changes):
        body = (*case.body[:at], *lines, *case.body[end:])
        return dataclasses.replace(case, body=body, **changes)

    if not line.endswith("-= 1"):
        yield replaced()
    if line.lstrip().startswith(("if ", "while ")):
        yield replaced(*(inner[4:] for inner in case.body[at + 1 : end]))
    if found := re.fullmatch(r"( *\w+) = .*# tile (\w+) (.*)", line):
        name, dtype, shape = found.groups()
        tensors = case.tensors | {f"x_{dtype}": (dtype, 0)}
        yield replaced(_plain_load(name, dtype, json.loads(shape)), tensors=tensors)
    if found := re.fullmatch(r"( *tl\.(?:store|atomic)\w*\(.*), mask=.*", line):
        yield replaced(f"{found[1]})")


def _without_unused_arguments(case):
    used = set(re.findall(r"\w+", " ".join(case.body)))
    return dataclasses.replace(
        case,
        tensors={name: value for name, value in case.tensors.items() if name in used},
        scalars={name: value for name, value in case.scalars.items() if name in used},
    )


def shrink(case):
    """Returns a smaller case that fails in the same way, and its error."""
    error = _failure(case, None)
    if error is None:
        return case, None
    only = [getattr(error, "options", {})]
    for _ in range(2):
        for at in reversed(range(len(case.body))):
            for candidate in map(_without_unused_arguments, _simpler(case, at)):
                found = _failure(candidate, only)
                if found is not None and _kind(found) == _kind(error):
                    case, error = candidate, found
                    break
    return case, error
