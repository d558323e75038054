"""Formulas over a launch's arguments, such as `cdiv(n, BLOCK)`, which give a grid for any config.

They are text, so they can be stored, shown to the user and given on the command line.
"""

from __future__ import annotations

import ast
import functools
import operator
import unicodedata
from collections.abc import Callable, Mapping
from typing import Any

from piton.errors import InvalidInputError
from piton.support.spelling import suggestion

OPERATORS: dict[type, Callable[[Any, Any], Any]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.FloorDiv: operator.floordiv,
    ast.Mod: operator.mod,
    ast.BitAnd: operator.and_,
    ast.BitOr: operator.or_,
    ast.Eq: operator.eq,
    ast.NotEq: operator.ne,
    ast.Lt: operator.lt,
    ast.LtE: operator.le,
    ast.Gt: operator.gt,
    ast.GtE: operator.ge,
}
FUNCTIONS: dict[str, Callable[..., Any]] = {
    "cdiv": lambda whole, part: -(-whole // part),
    "max": max,
    "min": min,
    "next_power_of_2": lambda number: 1 << max(number - 1, 0).bit_length(),
}
_MAX_CHARACTERS = 2000
_MAX_DEPTH = 100
# A formula can use another's result, so without a limit a chain of them could grow without end.
_MAX_BITS = 128


@functools.lru_cache(maxsize=256)
def _parsed(formula: str) -> ast.expr:
    if len(formula) > _MAX_CHARACTERS:
        raise InvalidInputError(f"a formula has at most {_MAX_CHARACTERS} characters")
    # A Chinese keyboard gives full-width commas and brackets.
    text = unicodedata.normalize("NFKC", formula).strip().replace(";", ",")
    try:
        tree = ast.parse(text, mode="eval").body
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        raise InvalidInputError(f"{formula!r} is not a formula, such as cdiv(n, BLOCK)") from None
    level: list[ast.AST] = [tree]
    for _ in range(_MAX_DEPTH):
        level = [child for node in level for child in ast.iter_child_nodes(node)]
    if level:
        raise InvalidInputError(f"a formula nests at most {_MAX_DEPTH} deep")
    return tree


def split(formulas: str) -> list[str]:
    """Splits a list such as `a, b` into its formulas."""
    node = _parsed(formulas)
    parts = node.elts if isinstance(node, (ast.Tuple, ast.List)) else [node]
    try:
        return [ast.unparse(part) for part in parts]
    except ValueError:
        raise InvalidInputError(f"{formulas!r} is not a formula, such as cdiv(n, BLOCK)") from None


def names_in(formula: str) -> set[str]:
    found = {node.id for node in ast.walk(_parsed(formula)) if isinstance(node, ast.Name)}
    return found - FUNCTIONS.keys()


def evaluate(formula: str, values: Mapping[str, Any]) -> Any:
    def value_of(node: ast.expr) -> Any:
        match node:
            case ast.Constant(int(number)):
                return number
            case ast.Name(name) if isinstance(values.get(name), int):
                return values[name]
            case ast.Name(name):
                hint = suggestion(name, values.keys() - {name})
                raise InvalidInputError(f"in {formula!r}: the kernel has no integer {name!r}{hint}")
            case ast.UnaryOp(ast.USub(), operand):
                return -value_of(operand)
            case ast.BinOp(left, op, right) | ast.Compare(left, [op], [right]) if (
                type(op) in OPERATORS
            ):
                return OPERATORS[type(op)](value_of(left), value_of(right))
            case ast.Call(ast.Name(name), args, []) if name in FUNCTIONS:
                return FUNCTIONS[name](*map(value_of, args))
            case ast.Call(ast.Attribute(ast.Name("triton"), name), args, []) if name in FUNCTIONS:
                return FUNCTIONS[name](*map(value_of, args))
        raise InvalidInputError(
            f"in {formula!r}: a formula has integers, arguments, + - * // %, comparisons, "
            f"and {', '.join(FUNCTIONS)}"
        )

    try:
        value = value_of(_parsed(formula))
    except (TypeError, ZeroDivisionError) as error:
        raise InvalidInputError(f"in {formula!r}: {error}") from None
    if value.bit_length() > _MAX_BITS:
        raise InvalidInputError(f"in {formula!r}: the value has over {_MAX_BITS} bits")
    return value
