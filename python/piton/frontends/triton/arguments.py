"""Converts a launch's arguments to the core's flat parameters, and to a profile's `args`."""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from triton.tools.tensor_descriptor import TensorDescriptor

from piton.compat.triton import front_end, jit
from piton.runtime.arguments import plain


class Arguments:
    """Converts the launch arguments of one compiled kernel to the forms that Piton needs.

    `for_core(args)` returns them as the flat list of parameters that the C++ core takes.
    """

    def __init__(self, source: Any) -> None:
        self._names = source.fn.arg_names
        self._paths = jit.flat_arg_paths(source)
        has_tuples = any(len(path) > 1 for path in self._paths)
        is_flat = not has_tuples and "tensordesc" not in str(source.signature)
        self.for_core: Callable[[Sequence[Any]], Sequence[Any]] = (
            operator.itemgetter(*(path[0] for path in self._paths))
            if is_flat and len(self._paths) > 1
            else self._flatten
        )

    def _named(self, args: Sequence[Any]) -> Iterator[tuple[str, Any]]:
        for path in self._paths:
            name = self._names[path[0]] + "".join(f"[{index}]" for index in path[1:])
            yield name, functools.reduce(operator.getitem, path, args)

    def _flatten(self, args: Sequence[Any]) -> list[Any]:
        flat = []
        for _, arg in self._named(args):
            if isinstance(arg, TensorDescriptor):
                # The fields that the importer expects come first, then Triton's extents and
                # strides.
                layout = [*arg.shape, *arg.strides]
                flat += [arg.base, arg.padding == "nan", *layout, *[0] * len(arg.shape), *layout]
            else:
                flat.append(arg)
        return flat

    def describe(self, args: Sequence[Any]) -> list[dict[str, Any]]:
        """Returns each argument's name, dtype, shape and strides, and a scalar's value."""
        described = []
        for name, given in self._named(args):
            arg = given.base if isinstance(given, TensorDescriptor) else given
            if hasattr(arg, "stride"):
                dtype = str(arg.dtype).removeprefix("torch.")
                facts = {"dtype": dtype, "shape": list(arg.shape), "strides": list(arg.stride())}
            else:
                facts = {
                    "dtype": type(arg).__name__,
                    "shape": [],
                    "strides": [],
                    "value": plain(front_end.unwrap(arg)),
                }
            described.append({"name": name, **facts})
        return described
