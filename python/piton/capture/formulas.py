"""Formulas over a launch's arguments, such as `cdiv(n, BLOCK)`: how a grid follows the block sizes.

They are text, so they can be stored, shown to the user and given on the command line.
"""

from __future__ import annotations

import ast
import functools
import operator
import types
from collections.abc import Callable, Collection, Mapping
from typing import Any

from piton.errors import InvalidInputError

_OPERATORS: dict[type, Callable[[Any, Any], Any]] = {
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
_FUNCTIONS: dict[str, Callable[..., Any]] = {
    "cdiv": lambda whole, part: -(-whole // part),
    "max": max,
    "min": min,
    "next_power_of_2": lambda number: 1 << max(number - 1, 0).bit_length(),
}


@functools.lru_cache(maxsize=256)
def _parsed(formula: str) -> ast.expr:
    try:
        return ast.parse(formula.strip(), mode="eval").body
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        raise InvalidInputError(f"{formula!r} is not a formula, such as cdiv(n, BLOCK)") from None


def split(formulas: str) -> list[str]:
    """The parts of `a, b`."""
    node = _parsed(formulas)
    return [ast.unparse(part) for part in (node.elts if isinstance(node, ast.Tuple) else [node])]


def names_in(formula: str) -> set[str]:
    found = {node.id for node in ast.walk(_parsed(formula)) if isinstance(node, ast.Name)}
    return found - _FUNCTIONS.keys()


def evaluate(formula: str, values: Mapping[str, Any]) -> Any:
    def value_of(node: ast.expr) -> Any:
        match node:
            case ast.Constant(int(number)):
                return number
            case ast.Name(name) if isinstance(values.get(name), int):
                return values[name]
            case ast.Name(name):
                raise InvalidInputError(f"in {formula!r}: the kernel has no integer {name!r}")
            case ast.UnaryOp(ast.USub(), operand):
                return -value_of(operand)
            case ast.BinOp(left, op, right) | ast.Compare(left, [op], [right]) if (
                type(op) in _OPERATORS
            ):
                return _OPERATORS[type(op)](value_of(left), value_of(right))
            case ast.Call(ast.Name(name), args, []) if name in _FUNCTIONS:
                return _FUNCTIONS[name](*map(value_of, args))
            case ast.Call(ast.Attribute(ast.Name("triton"), name), args, []) if name in _FUNCTIONS:
                return _FUNCTIONS[name](*map(value_of, args))
        raise InvalidInputError(
            f"in {formula!r}: a formula has integers, arguments, + - * // %, comparisons, "
            f"and {', '.join(_FUNCTIONS)}"
        )

    try:
        return value_of(_parsed(formula))
    except (TypeError, ZeroDivisionError, RecursionError) as error:
        raise InvalidInputError(f"in {formula!r}: {error}") from None


class _Symbol:
    """Stands for an integer, and writes down what is done to it. It cannot be branched on."""

    def __init__(self, node: ast.expr) -> None:
        self.node = node

    def __bool__(self) -> bool:
        raise TypeError("a formula has no branches")

    def __ceil__(self) -> _Symbol:
        if isinstance(self.node, ast.BinOp) and isinstance(self.node.op, ast.Div):
            return _called("cdiv", _Symbol(self.node.left), _Symbol(self.node.right))
        return self


def _node_of(value: Any) -> ast.expr:
    if isinstance(value, _Symbol):
        return value.node
    return ast.Constant(value if isinstance(value, bool) else operator.index(value))


def _called(name: str, *args: Any) -> _Symbol:
    return _Symbol(ast.Call(ast.Name(name), list(map(_node_of, args)), []))


def _applied(op: Any, left: Any, right: Any) -> _Symbol:
    first, second = _node_of(left), _node_of(right)
    if isinstance(op, ast.cmpop):
        return _Symbol(ast.Compare(first, [op], [second]))
    match first, op:
        case ast.BinOp(
            ast.BinOp(whole, ast.Add(), part), ast.Sub(), ast.Constant(1)
        ), ast.FloorDiv():
            if ast.dump(part) == ast.dump(second):
                return _called("cdiv", _Symbol(whole), right)
    return _Symbol(ast.BinOp(first, op, second))


def _give_symbols_operators() -> None:
    for kind, function in (_OPERATORS | {ast.Div: operator.truediv}).items():
        name, op = function.__name__.strip("_"), kind()
        setattr(_Symbol, f"__{name}__", lambda self, other, op=op: _applied(op, self, other))
        setattr(_Symbol, f"__r{name}__", lambda self, other, op=op: _applied(op, other, self))


_give_symbols_operators()


def trace(
    function: Callable[[Any], Any], args: Mapping[str, Any], constants: Collection[str]
) -> list[str] | None:
    """What a grid or a heuristic computes from `args`, or None if no formula says it."""

    def symbolic(name: str) -> Callable[..., Any]:
        def call(*given: Any) -> Any:
            is_plain = not any(isinstance(arg, _Symbol) for arg in given)
            return _FUNCTIONS[name](*given) if is_plain else _called(name, *given)

        return call

    def as_list(result: Any) -> list[Any]:
        return list(result) if isinstance(result, (tuple, list)) else [result]

    traced = function
    if isinstance(function, types.FunctionType):
        scope = {name: symbolic(name) for name in ("min", "max")} | function.__globals__
        traced = types.FunctionType(
            function.__code__, scope, None, function.__defaults__, function.__closure__
        )
    integers = [name for name, value in args.items() if type(value) is int]
    # Each round leaves more arguments as the numbers that they are, for code that branches on them.
    for unknown in (integers, [name for name in integers if name in constants]):
        try:
            result = traced({**args, **{name: _Symbol(ast.Name(name)) for name in unknown}})
            formulas = [ast.unparse(_node_of(part)) for part in as_list(result)]
            if [evaluate(formula, args) for formula in formulas] == as_list(function(dict(args))):
                return formulas
        except Exception:  # It is the user's code, given what it does not expect.
            continue
    return None
