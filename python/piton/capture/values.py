"""Encodes a kernel and its arguments as JSON, and back. A jit function is stored as source."""

from __future__ import annotations
import __future__

import ast
import collections
import functools
import importlib
import linecache
import math
import sys
import types
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
import triton
import triton.language as tl
from triton.tools.tensor_descriptor import TensorDescriptor

from piton.compat.triton import jit_calls
from piton.errors import InvalidInputError, UnsupportedError

# Every machine with Piton has these packages, so a capture refers to their members by name.
# Anything else that a kernel uses is copied into the capture.
_LIBRARIES = ("triton", "torch", "math", "builtins")
_LATE_ANNOTATIONS = __future__.annotations.compiler_flag


def _is_library(module: str) -> bool:
    return module.partition(".")[0] in _LIBRARIES


def _library_names() -> dict[int, tuple[str, str]]:
    """Maps the `id` of each library object to a module and a name that lead to it.

    `__module__` would not do, since the functions that Piton adds to Triton name Piton there.
    """
    names: dict[int, tuple[str, str]] = {}
    modules = [name for name in sys.modules if name.startswith("triton") or name in _LIBRARIES]
    for module in sorted(
        filter(_is_library, modules), key=lambda name: (name == "torch", len(name))
    ):
        names.setdefault(id(sys.modules[module]), (module, ""))
        for name, value in vars(sys.modules[module]).items():
            if not name.startswith("__") and not isinstance(value, types.ModuleType):
                names.setdefault(id(value), (module, name))
    return names


class Encoder:
    """Encodes values. Jit functions and storages go into lists, and the JSON has their indices."""

    def __init__(self) -> None:
        self.functions: list[dict[str, Any]] = []
        self.storages: list[torch.UntypedStorage] = []
        self._known: dict[int, int] = {}
        self._library = _library_names()

    def encode(self, value: Any, name: str, attributes: frozenset[str] = frozenset()) -> Any:
        """Returns a value as JSON. `name` describes the value in an error.

        Of a user's module, only the members that `attributes` names are stored.
        """
        value = value.item() if isinstance(value, np.generic) else value
        if value is None or type(value) in (bool, int, str):
            return value
        if isinstance(value, float):
            return value if math.isfinite(value) else {"float": str(value)}
        if isinstance(value, torch.Tensor):
            return self._tensor(value)
        if isinstance(value, tl.constexpr):
            return {"constexpr": self.encode(value.value, name)}
        if isinstance(value, tl.dtype) and type(value) is tl.dtype:
            return {"dtype": value.name}
        if isinstance(value, (tuple, list)):
            kind = "list" if isinstance(value, list) else "tuple"
            items = [self.encode(item, name) for item in value]
            return {kind: items, "fields": getattr(value, "_fields", None)}
        if jit_calls.is_reinterpreted(value):
            return {"reinterpret": [self.encode(part, name) for part in (value.base, value.dtype)]}
        if isinstance(value, TensorDescriptor):
            return {"descriptor": {k: self.encode(v, name) for k, v in vars(value).items()}}
        if id(value) in self._library:
            return {"library": self._library[id(value)]}
        if jit_calls.is_jit_callable(value):
            return {"function": self._function(value)}
        if isinstance(value, types.ModuleType):
            used = sorted(attributes & vars(value).keys())
            members = {k: self.encode(getattr(value, k), k, attributes - {k}) for k in used}
            return {"module": members}
        raise UnsupportedError(f"a capture cannot hold {name}, which is a {type(value).__name__}")

    def _tensor(self, tensor: torch.Tensor) -> dict[str, Any]:
        storage = tensor.untyped_storage()
        if id(storage) not in self._known:
            self._known[id(storage)] = len(self.storages)
            self.storages.append(storage)
        return {
            "tensor": self._known[id(storage)],
            "dtype": str(tensor.dtype).removeprefix("torch."),
            "offset": tensor.storage_offset(),
            "shape": list(tensor.shape),
            "strides": list(tensor.stride()),
        }

    def _function(self, function: Any) -> int:
        if id(function) in self._known:
            return self._known[id(function)]
        index = self._known[id(function)] = len(self.functions)
        source = jit_calls.source_of(function)
        code = source.python_function.__code__
        entry: dict[str, Any] = {
            "source": source.text,
            "file": source.file,
            "line": source.line,
            "late_annotations": bool(code.co_flags & _LATE_ANNOTATIONS),
            "jit": None,
        }
        if (keywords := jit_calls.jit_keywords(function)) is not None:
            entry["jit"] = {name: self.encode(value, name) for name, value in keywords.items()}
        self.functions.append(entry)
        nodes = list(ast.walk(ast.parse(source.text)))
        # Annotations were evaluated where the function was defined, and `tl` may be a local there.
        scope = {"tl": tl} | source.scope
        local = set(code.co_varnames)
        used = {node.id for node in nodes if isinstance(node, ast.Name)} - local
        attributes = frozenset(node.attr for node in nodes if isinstance(node, ast.Attribute))
        entry["globals"] = {
            name: self.encode(scope[name], f"the global {name!r}", attributes)
            for name in sorted(used & scope.keys())
        }
        defaults = source.python_function.__defaults__ or ()
        entry["defaults"] = [self.encode(value, "a default") for value in defaults]
        return index


class Decoder:
    """Rebuilds values. `storage` returns a storage's bytes as a tensor, on any device."""

    def __init__(
        self, functions: Sequence[dict[str, Any]], storage: Callable[[int], torch.Tensor]
    ) -> None:
        self._functions = functions
        self._storage = functools.cache(storage)
        self._built: dict[int, Any] = {}

    def decode(self, value: Any) -> Any:
        match value:
            case {"tensor": index, "dtype": dtype, "offset": at, "shape": shape, "strides": steps}:
                memory = self._storage(index)
                kind = getattr(torch, dtype)
                whole = memory[: len(memory) // kind.itemsize * kind.itemsize].view(kind)
                return whole.as_strided(shape, steps, at)
            case {"float": text}:
                return float(text)
            case {"constexpr": inner}:
                return tl.constexpr(self.decode(inner))
            case {"dtype": name}:
                return tl.dtype(name)
            case {"list": items}:
                return list(map(self.decode, items))
            case {"tuple": items, "fields": None}:
                return tuple(map(self.decode, items))
            case {"tuple": items, "fields": fields}:
                return collections.namedtuple("Fields", fields)(*map(self.decode, items))
            case {"reinterpret": parts}:
                return triton.reinterpret(*map(self.decode, parts))
            case {"descriptor": fields}:
                return TensorDescriptor(**self._decode_all(fields))
            case {"library": [module, name]} if _is_library(module):
                found = importlib.import_module(module)
                return getattr(found, name) if name else found
            case {"module": members}:
                module = types.ModuleType("captured")
                vars(module).update(self._decode_all(members))
                return module
            case {"function": index}:
                return self._built.get(index) or self._function(index)
            case dict() | list():
                raise InvalidInputError(f"unknown kind of value: {value!r:.80}")
        return value

    def _decode_all(self, values: dict[str, Any]) -> dict[str, Any]:
        return {name: self.decode(value) for name, value in values.items()}

    def _function(self, index: int) -> Any:
        entry = self._functions[index]
        file, text = entry["file"], "\n" * (entry["line"] - 1) + entry["source"]
        tree = ast.parse(text)
        (definition,) = tree.body
        assert isinstance(definition, ast.FunctionDef)
        definition.args.defaults = []
        # Globals that hold jit functions are decoded last, since they may refer back to this one.
        calls = {name for name, value in entry["globals"].items() if "function" in str(value)}
        scope = {"__name__": "captured"} | self._decode_all(
            {name: value for name, value in entry["globals"].items() if name not in calls}
        )
        flags = _LATE_ANNOTATIONS if entry["late_annotations"] else 0
        exec(compile(tree, file, "exec", flags, dont_inherit=True), scope)
        plain: Any = scope[definition.name]
        plain.__defaults__ = tuple(map(self.decode, entry["defaults"])) or None

        # Triton reads the source through linecache, and the file may have changed or gone.
        on_disk = linecache.getlines(file)
        lines = text.splitlines(keepends=True)
        linecache.cache[file] = (0, None, lines, file)
        try:
            jit = entry["jit"] and triton.jit(**self._decode_all(entry["jit"]))
            self._built[index] = (jit or triton.constexpr_function)(plain)
        finally:
            linecache.cache[file] = (0, None, _merged(on_disk, lines, entry["line"] - 1), file)
        scope.update(self._decode_all({name: entry["globals"][name] for name in calls}))
        return self._built[index]


def _merged(known: list[str], lines: list[str], first: int) -> list[str]:
    """Overlays a file's known lines with the captured ones, for messages and reports to quote."""
    if list(map(str.strip, known[first : len(lines)])) == list(map(str.strip, lines[first:])):
        return known
    return [*(known + lines[len(known) :])[:first], *lines[first:], *known[len(lines) :]]
