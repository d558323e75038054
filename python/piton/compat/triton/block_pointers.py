"""Implements block pointers, which Triton 3.8 lowers in Python and Triton 3.9 does not have.

Triton-Ascend needs them as ops. They are built from stand-ins that every Triton can express, and
`to_ops` turns those into Triton 3.6's ops in the module's text:

- A block pointer's type is its tile of pointers, with an extra first axis of size 0.
- `tt.make_tensor_ptr` and `tt.advance` are calls of external functions.
- An access is an ordinary load or store, directly after a call that gives its tile of pointers.
  PyTorch therefore still sees which tensors a kernel writes.
"""

from __future__ import annotations

import re
from collections.abc import Sequence
from typing import Any

import triton.language as tl
from triton.language.core import _unwrap_if_constexpr as unwrap
from triton.language.core import builtin, must_use_result

_PADDINGS = {"zero": 1, "nan": 2}

_TYPE = re.compile(r"tensor<0x((?:\d+x)+)!tt\.ptr<(\w+)>>")
_CALL = r'"tt\.extern_elementwise"\((?P<operands>[^)]*)\) <\{[^\n]*symbol = "block_pointer\.'
_MAKE_OR_ADVANCE = re.compile(_CALL + r'(?P<op>make_tensor_ptr|advance)(?P<attributes>[^"]*)"\}>')
_ACCESS = re.compile(
    r" *%\S+ = "
    + _CALL
    + r'lanes (?P<check>[^";]*);(?P<padding>[^"]*)"\}> : \((?P<type>.*)\) -> .*'
    r'\n(?P<op>.*"tt\.(?:load|store)"\()%[^,)]+(?P<value>[^)]*)\) <\{boundaryCheck = array<i32>'
    r"(?P<attributes>.*)\}> : \(tensor<[^>]*>>"
)


class _BlockPointerType(tl.pointer_type):
    def to_ir(self, builder: Any) -> Any:
        tile = self.element_ty
        pointer = tl.pointer_type(tile.scalar).to_ir(builder)
        return builder.get_block_ty(pointer, [0, *map(unwrap, tile.shape)])


def is_block_pointer(value: Any) -> bool:
    return isinstance(getattr(value, "type", None), _BlockPointerType)


def _as_list(values: Any) -> list[Any]:
    values = unwrap(values)
    return [unwrap(value) for value in (values if hasattr(values, "__iter__") else [values])]


def _scalars(values: Any, dtype: Any, semantic: Any) -> list[Any]:
    """Converts extents or strides to int64, or offsets to int32."""
    scalars = []
    for value in _as_list(values):
        if isinstance(value, int):
            if not dtype.get_int_min_value() <= value <= dtype.get_int_max_value():
                raise ValueError(f"a block pointer needs an {dtype} here, which {value} is not")
            value = semantic.scalar_constant(int(value), dtype)
        if not isinstance(value, tl.tensor) or value.numel.value != 1 or not value.dtype.is_int():
            raise TypeError("a block pointer's shape, strides and offsets must be integer scalars")
        if value.dtype.int_bitwidth > dtype.int_bitwidth:
            raise TypeError(
                "Block pointers only support 32 bit `offsets/block_shape`, add a `.to(tl.int32)` "
                "or use regular indexing for 64 bit support"
            )
        scalars.append(semantic.cast(value, dtype))
    return scalars


def _array(numbers: Sequence[int]) -> str:
    return f"array<i32: {', '.join(map(str, numbers))}>" if numbers else "array<i32>"


def _stand_in(symbol: str, operands: Sequence[Any], result: Any, semantic: Any) -> Any:
    handles = [operand.handle for operand in operands]
    handle = semantic.builder.create_extern_elementwise(
        "", "", f"block_pointer.{symbol}", handles, result.to_ir(semantic.builder), True
    )
    return tl.tensor(handle, result)


@builtin
def make_block_ptr(
    base: Any,
    shape: Any,
    strides: Any,
    offsets: Any,
    block_shape: Any,
    order: Any,
    _semantic: Any = None,
) -> Any:
    """Returns a pointer to a block of a tensor. `order` lists the axes from the fastest."""
    shape, strides = (_scalars(each, tl.int64, _semantic) for each in (shape, strides))
    offsets = _scalars(offsets, tl.int32, _semantic)
    block_shape, order = _as_list(block_shape), _as_list(order)
    if not base.type.is_ptr() or is_block_pointer(base):
        raise ValueError("Expected `base` to be a scalar pointer")
    if not all(isinstance(extent, int) and extent > 0 for extent in block_shape):
        raise ValueError("Expected a list of positive constant integers in `block_shape`")
    if sorted(order) != list(range(len(order))):
        raise ValueError("Expected a permutation of (0, 1, ..., len(order)-1) in order")
    if any(len(each) != len(block_shape) for each in (shape, strides, offsets, order)):
        raise ValueError("Expected shape/strides/offsets/block_shape to have the same length")
    if base.type.element_ty == tl.int1:
        base = _semantic.cast(base, tl.pointer_type(tl.int8))
    result = _BlockPointerType(tl.block_type(base.type.element_ty, block_shape))
    symbol = f"make_tensor_ptr <{{order = {_array(order)}}}>"
    return _stand_in(symbol, [base, *shape, *strides, *offsets], result, _semantic)


@must_use_result("tl.advance has no side effects: assign its result to a variable.")
@builtin
def advance(base: Any, offsets: Any, _semantic: Any = None) -> Any:
    """Returns a block pointer that is moved by `offsets` elements along each axis."""
    offsets = _scalars(offsets, tl.int32, _semantic)
    if not is_block_pointer(base) or len(offsets) != len(base.type.element_ty.shape):
        raise ValueError("tl.advance takes a block pointer, and an offset for each of its axes")
    return _stand_in("advance", [base, *offsets], base.type, _semantic)


def lanes(pointer: Any, boundary_check: Any, padding_option: Any, semantic: Any) -> Any:
    """Returns a block pointer's tile of pointers. The next op must be the load or the store."""
    tile, padding = pointer.type.element_ty, unwrap(padding_option)
    axes = sorted(_as_list(boundary_check)) if unwrap(boundary_check) else []
    if len(set(axes)) != len(axes) or not set(axes) <= set(range(len(tile.shape))):
        raise ValueError(f"`boundary_check` must name distinct axes of the block, not {axes}")
    if padding and padding not in _PADDINGS:
        raise ValueError(f"Padding option {padding} not supported")
    if padding == "nan" and tile.scalar.is_int():
        raise ValueError("Padding option `nan` is not supported for integer block pointers")
    attribute = f", padding = {_PADDINGS[padding]} : i32" if padding else ""
    result = tile.with_element_ty(tl.pointer_type(tile.scalar))
    return _stand_in(f"lanes {_array(axes)};{attribute}", [pointer], result, semantic)


def to_ops(text: str) -> str:
    """Replaces the stand-ins in a module's generic form."""
    if "tensor<0x" not in text:
        return text
    text = _TYPE.sub(r"!tt.ptr<tensor<\1\2>>", text)
    text = _MAKE_OR_ADVANCE.sub(r'"tt.\g<op>"(\g<operands>)\g<attributes>', text)
    return _ACCESS.sub(
        r"\g<op>\g<operands>\g<value>) <{boundaryCheck = \g<check>\g<attributes>\g<padding>}> : "
        r"(\g<type>",
        text,
    )
