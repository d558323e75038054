"""Finds the formula that a grid function or a heuristic computes, by calling it with symbols."""

from __future__ import annotations

import ast
import operator
import types
from collections.abc import Callable, Collection, Mapping
from typing import Any

from piton.capture.formulas import FUNCTIONS, OPERATORS, evaluate


class _Symbol:
    """A symbolic integer, which builds an expression from the operations applied to it."""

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
    # Recognise `(whole + part - 1) // part` as `cdiv(whole, part)`, however the sum is grouped.
    match first:
        case ast.BinOp(ast.BinOp(whole, ast.Add(), part), ast.Sub(), ast.Constant(1)) | ast.BinOp(
            whole, ast.Add(), ast.BinOp(part, ast.Sub(), ast.Constant(1))
        ):
            if isinstance(op, ast.FloorDiv) and ast.dump(part) == ast.dump(second):
                return _called("cdiv", _Symbol(whole), right)
    return _Symbol(ast.BinOp(first, op, second))


def _give_symbols_operators() -> None:
    for kind, function in (OPERATORS | {ast.Div: operator.truediv}).items():
        name, op = function.__name__.strip("_"), kind()
        setattr(_Symbol, f"__{name}__", lambda self, other, op=op: _applied(op, self, other))
        setattr(_Symbol, f"__r{name}__", lambda self, other, op=op: _applied(op, other, self))


_give_symbols_operators()


def trace(
    function: Callable[[Any], Any], args: Mapping[str, Any], constants: Collection[str]
) -> list[str] | None:
    """Returns formulas for what a grid function or a heuristic computes, or None if it cannot."""

    def symbolic(name: str) -> Callable[..., Any]:
        def call(*given: Any) -> Any:
            is_plain = not any(isinstance(arg, _Symbol) for arg in given)
            return FUNCTIONS[name](*given) if is_plain else _called(name, *given)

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
    # A branch on a symbol raises. So the second attempt makes only the constexprs symbolic.
    for unknown in (integers, [name for name in integers if name in constants]):
        try:
            result = traced({**args, **{name: _Symbol(ast.Name(name)) for name in unknown}})
            formulas = [ast.unparse(_node_of(part)) for part in as_list(result)]
            if [evaluate(formula, args) for formula in formulas] == as_list(function(dict(args))):
                return formulas
        except Exception:  # The user's function may fail in any way when it is given symbols.
            continue
    return None
