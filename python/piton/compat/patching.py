"""Replaces a library's private function, but only if it is the one that the patch was written for.

Assigning to a name that a new release has dropped would succeed, and have no effect.
"""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable
from typing import Any

from piton.errors import UnsupportedError

Function = Callable[..., Any]


def checked(owner: Any, name: str, parameters: str | None) -> Any:
    """Returns `owner.name`, which must have these parameters, in this order.

    In "graph inputs [region]", `region` is a parameter that only some releases have. None accepts
    any parameters. It is for native functions, and for wrappers that pass on whatever they get.
    """
    label = f"{getattr(owner, '__name__', owner)}.{name}"
    if not hasattr(owner, name):
        raise unknown(label, "it is missing")
    function = getattr(owner, name)
    if parameters is not None:
        check_parameters(label, function, parameters)
    return function


def check_parameters(label: str, function: Function, parameters: str) -> None:
    found = list(inspect.signature(function).parameters)
    expected = [
        word.strip("[]") for word in parameters.split() if word[0] != "[" or word[1:-1] in found
    ]
    if found != expected:
        raise unknown(label, f"its parameters are ({', '.join(found)})")


def replace(owner: Any, name: str, parameters: str | None, replacement: Any) -> None:
    """Replaces `owner.name`. `parameters` is as for `checked`."""
    checked(owner, name, parameters)
    is_static = isinstance(inspect.getattr_static(owner, name), staticmethod | classmethod)
    setattr(owner, name, staticmethod(replacement) if is_static else replacement)


def wrap(owner: Any, name: str, parameters: str | None, wrapper: Function) -> None:
    """Like `replace`, but passes `wrapper` the original function before each call's arguments."""
    stock = checked(owner, name, parameters)

    @functools.wraps(stock)
    def call(*args: Any, **kwargs: Any) -> Any:
        return wrapper(stock, *args, **kwargs)

    replace(owner, name, None, call)


def unknown(label: str, difference: str) -> UnsupportedError:
    return UnsupportedError(
        f"Piton patches {label}, but in the installed release {difference}. Install an official "
        "release in the supported range"
    )
