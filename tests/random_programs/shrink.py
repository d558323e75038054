"""Cuts a failing program down to the lines that the failure needs."""

import dataclasses
import re

from random_programs.compare import check


def _failure(program):
    try:
        return check(program)
    except Exception:
        return None  # eager mode refuses it, so a line that it needs is gone


def _kind(failure):
    return re.sub(r"\S*\d\S*", "", failure)[:20]


def _without_line(program, at):
    """Removes a line. If it defines an output, its operands become outputs instead."""
    target, _, expression = program.body[at].partition(" = ")
    outputs = dict(program.outputs)
    if (error := outputs.pop(target, None)) is not None:
        outputs = dict.fromkeys(re.findall(r"\bv\d+\b", expression), error) | outputs
    body = (*program.body[:at], *program.body[at + 1 :])
    return dataclasses.replace(program, body=body, outputs=outputs).without_unused_inputs()


def shrink(program):
    """Returns a smaller program that fails in the same way, and its failure."""
    failure = _failure(program)
    if failure is None:
        return program, None

    def attempt(candidate):
        nonlocal program, failure
        found = candidate != program and _failure(candidate)
        if found and _kind(found) == _kind(failure):
            program, failure = candidate, found

    attempt(dataclasses.replace(program, gradient_tolerance=None))
    attempt(dataclasses.replace(program, calls=1))
    for at in reversed(range(len(program.body))):
        attempt(_without_line(program, at))
    for name in list(program.outputs):
        outputs = {other: error for other, error in program.outputs.items() if other != name}
        attempt(dataclasses.replace(program, outputs=outputs))
    return program, failure
