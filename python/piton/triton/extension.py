"""`triton.language.extra.cann.extension`: Ascend's additions to the language."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NoReturn

import triton.language as tl
from triton.language.core import builtin

from piton.errors import UnsupportedError
from piton.triton import private
from piton.triton.private import unwrap

INDEPENDENT_ITERATIONS = -1  # as a loop's `num_stages`; the importer knows it too


class parallel(tl.range):  # noqa: N801
    """A `range` whose iterations do not depend on each other through GM."""


def _refuse(what: str, semantic: Any) -> NoReturn:
    raise UnsupportedError(f"{what} is not supported", None, *private.current_line(semantic))


def _unsupported(name: str) -> Any:
    def call(*args: Any, _semantic: Any = None, **kwargs: Any) -> NoReturn:
        _refuse(f"the extension {name}", _semantic)

    call.__name__ = call.__qualname__ = name
    return builtin(call)


def _numbers(values: Sequence[Any]) -> list[int]:
    return [int(unwrap(value)) for value in unwrap(values)]


def _position(tile: Any, offsets: Sequence[Any], semantic: Any) -> list[Any]:
    indices = [semantic.to_tensor(offset) for offset in unwrap(offsets)]
    if len(indices) != len(tile.shape) or any(index.type.is_block() for index in indices):
        raise ValueError(f"expected {len(tile.shape)} scalar indices, one for each axis")
    return indices


def _symbol(name: str, constants: Sequence[Any]) -> str:
    return ":".join([name, *map(str, _numbers(constants))])


@builtin
def extract_slice(ful: Any, offsets: Any, sizes: Any, strides: Any, _semantic: Any = None) -> Any:
    part = tl.block_type(ful.dtype, _numbers(sizes))
    return _semantic.external(
        _symbol("extract_slice", strides), [ful, *_position(ful, offsets, _semantic)], part
    )


@builtin
def insert_slice(
    ful: Any, sub: Any, offsets: Any, sizes: Any, strides: Any, _semantic: Any = None
) -> Any:
    if _numbers(sub.shape) != _numbers(sizes) or sub.dtype != ful.dtype:
        raise ValueError(
            f"cannot insert {sub.type} as a slice of {ful.type} with sizes {_numbers(sizes)}"
        )
    args = [ful, sub, *_position(ful, offsets, _semantic)]
    return _semantic.external(_symbol("insert_slice", strides), args, ful.type)


@builtin
def get_element(src: Any, indice: Any, _semantic: Any = None) -> Any:
    return _semantic.external("get_element", [src, *_position(src, indice, _semantic)], src.dtype)


@builtin
def flip(ptr: Any, dim: Any = -1, _semantic: Any = None) -> Any:
    shape = _numbers(ptr.shape)
    flipped = range(len(shape))[unwrap(dim)]
    starts = [extent - 1 if axis == flipped else 0 for axis, extent in enumerate(shape)]
    steps = [-1 if axis == flipped else 1 for axis in range(len(shape))]
    return extract_slice(ptr, starts, shape, steps, _semantic=_semantic)


@builtin
def sort(ptr: Any, dim: Any = -1, descending: Any = False, _semantic: Any = None) -> Any:
    last = len(ptr.shape) - 1
    if unwrap(dim) not in (-1, last):
        raise ValueError("sort takes the last axis only")
    order = ("max" if unwrap(descending) else "min") + ("u" if ptr.dtype.is_int_unsigned() else "")
    return _semantic.external(f"sort_{order}:{last}", [ptr], ptr.type)


@builtin
def cast(
    input: Any,
    dtype: Any,
    fp_downcast_rounding: Any = None,
    bitcast: Any = False,
    overflow_mode: Any = None,
    _semantic: Any = None,
) -> Any:
    input, dtype, mode = _semantic.to_tensor(input), unwrap(dtype), unwrap(overflow_mode)
    if mode not in (None, "trunc", "saturate"):
        raise ValueError(f"overflow_mode must be 'trunc' or 'saturate', not {mode!r}")
    if mode == "saturate" and dtype.is_int() and not dtype.is_bool() and not unwrap(bitcast):
        if input.dtype.is_floating():
            input = _semantic.cast(input, tl.int64 if dtype.int_bitwidth >= 32 else tl.int32)
        low = max(dtype.get_int_min_value(), input.dtype.get_int_min_value())
        high = min(dtype.get_int_max_value(), input.dtype.get_int_max_value())
        for clip, bound in ((tl.maximum, low), (tl.minimum, high)):
            input = clip(input, _semantic.scalar_constant(bound, input.dtype), _semantic=_semantic)
    return tl.cast(input, dtype, fp_downcast_rounding, bitcast, _semantic=_semantic)


@builtin
def compile_hint(ptr: Any, hint_name: Any, hint_val: Any = None, _semantic: Any = None) -> None:
    name = unwrap(hint_name)
    if name == "bitwise_mask" or (name == "overflow_mode" and unwrap(hint_val) == "saturate"):
        _refuse(f"the hint {name}, which changes values,", _semantic)
    _semantic.builder.codegen_fns["ignored"].append(f"hint {name}")


@builtin
def multibuffer(src: Any, size: Any, _semantic: Any = None) -> None:
    if unwrap(size) != 2:
        raise ValueError("multibuffer takes a size of 2")
    compile_hint(src, "hivm.multi_buffer", size, _semantic=_semantic)


@builtin
def sub_vec_id(_semantic: Any = None) -> Any:
    return _semantic.cast(_semantic.external("sub_vec_id", [], tl.int32), tl.int64)


@builtin
def sub_vec_num(_semantic: Any = None) -> Any:
    from piton import runtime

    return tl.constexpr(runtime.current().vector_cores // runtime.current().cube_cores)


scope = _unsupported("scope")
sync_block_all = _unsupported("sync_block_all")
sync_block_set = _unsupported("sync_block_set")
sync_block_wait = _unsupported("sync_block_wait")
index_select_simd = _unsupported("index_select_simd")
gather_out_to_ub = _unsupported("gather_out_to_ub")
scatter_ub_to_out = _unsupported("scatter_ub_to_out")
index_put = _unsupported("index_put")
custom = _unsupported("custom")
