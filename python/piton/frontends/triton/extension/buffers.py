"""This module is `triton.extension.buffer.language`, which gives explicit on-chip buffers.

On an A2 or A3 chip only `bind_buffer` writes to one. So a buffer is the tile that was last bound to
it, and the compiler places that tile like any other.
"""

from __future__ import annotations

import dataclasses
import enum
from collections.abc import Sequence
from typing import Any

import triton.language as tl
from triton.language.core import builtin
from triton.language.core import is_builtin as is_builtin

from piton.compat.triton import bases, front_end
from piton.compat.triton.front_end import unwrap
from piton.frontends.triton.extension.cores import refuse
from piton.frontends.triton.extension.tiles import extract_slice, insert_slice, numbers


class address_space(enum.Enum):  # noqa: N801
    __triton_builtin__ = True
    GM, L1, L0A, L0B, L0C, UB = range(6)


@dataclasses.dataclass(frozen=True, eq=False)
class _Allocation:
    function: object  # the code generator that made it
    space: address_space | None


@dataclasses.dataclass(frozen=True)
class buffer_type(bases.TupleBackedType):  # noqa: N801
    allocation: _Allocation
    values: Any  # the types of the whole tile and of each view's offsets
    views: tuple[tuple[list[int], list[int]], ...]  # sizes and strides

    def mangle(self) -> str:
        return f"B{id(self.allocation)}{self.values.mangle()}{self.views}"

    def from_values(self, values: list[Any]) -> buffer:
        return buffer(self.allocation, values, self.views)


class buffer(bases.TupleBackedValue):  # noqa: N801
    """A view of a buffer. It holds the whole tile, so that Triton carries that through loops."""

    def __init__(self, allocation: _Allocation, values: Sequence[Any], views: Any = ()) -> None:
        self.values = tl.tuple(values)
        self.type = buffer_type(allocation, self.values.type, views)
        self.dtype, self.space = values[0].dtype, allocation.space
        self.shape = views[-1][0] if views else numbers(values[0].shape)

    def _slices(self) -> list[tuple[Any, list[int], list[int]]]:
        """Returns the offsets, sizes and strides of each nested view, outermost first."""
        return [(at, *view) for at, view in zip(self.values[1:], self.type.views, strict=True)]

    @builtin
    def subview(self, offsets: Any, sizes: Any, strides: Any, _semantic: Any = None) -> buffer:
        at = tl.tuple([_semantic.to_tensor(offset) for offset in offsets])
        views = (*self.type.views, (numbers(sizes), numbers(strides)))
        return buffer(self.type.allocation, [*self.values, at], views)

    @builtin
    def to_tensor(
        self, writable: Any = True, target_shape: Any = None, _semantic: Any = None
    ) -> Any:
        if unwrap(target_shape) is not None:
            refuse("reading a buffer in another layout", _semantic)
        tile = self.values[0]
        for view in self._slices():
            tile = extract_slice(tile, *view, _semantic=_semantic)
        return tile


@builtin
def alloc(
    etype: Any,
    shape: Any,
    _address_space: Any = None,
    is_mem_unique: Any = False,
    _semantic: Any = None,
    _generator: Any = None,
) -> Any:
    if unwrap(etype) == tl.int1:
        raise TypeError("a buffer cannot hold int1")
    if unwrap(is_mem_unique):
        _semantic.note_unmodelled("hint mem_unique")
    tile = _semantic.undefined(tl.block_type(unwrap(etype), numbers(shape)))
    return to_buffer(tile, _address_space, _semantic=_semantic, _generator=_generator)


def _replaced(whole: Any, slices: Sequence[Any], part: Any, semantic: Any) -> Any:
    """Returns `whole` with `part` written at the innermost of the nested `slices`."""
    if not slices:
        return part
    inner = extract_slice(whole, *slices[0], _semantic=semantic)
    changed = _replaced(inner, slices[1:], part, semantic)
    return insert_slice(whole, changed, *slices[0], _semantic=semantic)


@builtin
def to_buffer(
    tensor: Any,
    space: Any = None,
    bind_buffer: Any = None,
    _semantic: Any = None,
    _generator: Any = None,
) -> buffer:
    if not tensor.type.is_block():
        raise TypeError("a scalar cannot become a buffer")
    _semantic.note_for_vendor(emulated="a buffer")
    space, target = unwrap(space), unwrap(bind_buffer)
    if target is None:
        if space not in (None, address_space.UB):
            _semantic.note_unmodelled(f"address space {space.name}")
        return buffer(_Allocation(_generator, space), [tensor])
    if (tensor.dtype, numbers(tensor.shape)) != (target.dtype, target.shape):
        raise TypeError(f"cannot bind {tensor.type} to a buffer of {target.dtype}{target.shape}")
    allocation = target.type.allocation
    if allocation.function is not _generator:
        refuse("binding to a buffer that another function made", _semantic)
    whole = _replaced(target.values[0], target._slices(), tensor, _semantic)

    def rebound(value: Any) -> Any:
        if not isinstance(value, buffer) or value.type.allocation is not allocation:
            return value
        return buffer(allocation, [whole, *value.values[1:]], value.type.views)

    front_end.update_variables(_generator, rebound)
    return rebound(target)  # type: ignore[no-any-return]


@builtin
def subview(src: buffer, offsets: Any, sizes: Any, strides: Any, _semantic: Any = None) -> Any:
    return src.subview(offsets, sizes, strides, _semantic=_semantic)


@builtin
def to_tensor(
    memref: buffer, writable: Any = True, target_shape: Any = None, _semantic: Any = None
) -> Any:
    return memref.to_tensor(writable, target_shape, _semantic=_semantic)
