"""Registers the ops under `torch.ops`, each with its schema and its function.

The dispatcher checks a call against the schema, and leaves out keywords that have their default
value. An op is a composite, so autograd and torch.compile see the PyTorch ops of its function.
"""

from __future__ import annotations

import re
from collections.abc import Callable
from typing import Any

import torch

from piton.compat.torch import dispatcher, untyped_torch

from . import (
    activation,
    attention,
    caches,
    conversion,
    experts,
    indexing,
    inference_attention,
    matmul,
    normalization,
    paged_attention,
    quantizing,
    rotary,
    routing,
    sparse_attention,
)
from .schemas import SCHEMAS

_MODULES = (
    activation,
    attention,
    caches,
    conversion,
    experts,
    indexing,
    inference_attention,
    matmul,
    normalization,
    paged_attention,
    quantizing,
    rotary,
    routing,
    sparse_attention,
)

# Registrations last only as long as their library object.
_LIBRARIES = {name: untyped_torch.library.Library(name, "FRAGMENT") for name in ("npu", "atb")}


def function_of(name: str) -> Callable[..., Any]:
    """Returns the function that implements all overloads of an op."""
    functions: list[Callable[..., Any]] = [getattr(m, name) for m in _MODULES if hasattr(m, name)]
    return functions[0]


def register() -> dict[str, Any]:
    """Defines every op, and returns them by name."""
    ops = {}
    for text in re.split(r"\n(?=\S)", SCHEMAS.strip()):
        namespace, schema = " ".join(text.split()).replace("( ", "(").split("::")
        overload = schema.partition("(")[0]
        name = overload.partition(".")[0]
        kernel = dispatcher.hidden_from_dynamo(function_of(name))
        _LIBRARIES[namespace].define(schema)
        _LIBRARIES[namespace].impl(overload, kernel, "CompositeImplicitAutograd")
        ops[name] = getattr(getattr(torch.ops, namespace), name)
    return ops
