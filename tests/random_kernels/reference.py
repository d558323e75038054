"""Runs a kernel's source as plain Python, on a NumPy model of the language."""

import dataclasses
import itertools

import numpy as np

from random_kernels.tiles import (
    DTYPES,
    FLOATS,
    BlockPointer,
    Memory,
    Pointer,
    Tile,
    as_tile,
    convert,
    require,
)

_LARGEST_EXACT = {"float16": 2**11, "bfloat16": 2**8, "float32": 2**24}


def _require_exact(magnitudes, dtype):
    if dtype in FLOATS:
        require(magnitudes <= _LARGEST_EXACT[dtype], "a sum that depends on its order")


def _active_lanes(pointer, mask, boundary_check=()):
    if isinstance(pointer, BlockPointer):
        pointer, mask = pointer.lanes(boundary_check)
    offsets = np.asarray(pointer.offsets)
    active = np.broadcast_to(as_tile(mask, "int1").data, offsets.shape)
    return pointer.memory, active, pointer.memory.reach(offsets[active])


def _lanes_of(value, dtype, active):
    return np.broadcast_to(convert(as_tile(value, dtype).data, dtype), active.shape)


def _atomic(function):
    def atomic(pointer, value, mask=True):
        memory, active, indices = _active_lanes(pointer, mask)
        old = np.zeros(active.shape, memory.data.dtype)
        old[active] = memory.data[indices]
        function.at(memory.data, indices, _lanes_of(value, memory.dtype, active)[active])
        if function is np.add:
            _require_exact(np.abs(memory.data[indices].astype(float)) * 4, memory.dtype)
        return Tile(old, memory.dtype)

    return staticmethod(atomic)


def _pairwise(function):
    def pairwise(a, b):
        a = as_tile(a)
        return a.rearranged(function, as_tile(b, a.dtype).data)

    return staticmethod(pairwise)


def _along(function, dtype=None):
    def along(tile, axis=None, keep_dims=False):
        return Tile(function(tile.data, axis, keepdims=keep_dims), dtype or tile.dtype)

    return staticmethod(along)


def _window(offsets, sizes, strides):
    return np.ix_(
        *(int(o) + np.arange(n) * step for o, n, step in zip(offsets, sizes, strides, strict=True))
    )


class Language:
    """A NumPy implementation of `tl` and the extension module, for one program of the grid."""

    def __init__(self, program):
        vars(self).update({dtype: dtype for dtype in DTYPES})
        self._program = program

    def program_id(self, axis):
        return Tile(self._program[axis], "int32")

    def arange(self, start, end):
        return Tile(np.arange(start, end), "int32")

    def full(self, shape, value, dtype):
        return Tile(np.full(shape, value), dtype)

    def cast(self, value, dtype):
        return as_tile(value).to(dtype)

    def where(self, condition, a, b):
        a = as_tile(a)
        return Tile(np.where(as_tile(condition).data, a.data, as_tile(b, a.dtype).data), a.dtype)

    def abs(self, tile):
        return tile.rearranged(np.abs)

    def broadcast_to(self, tile, shape):
        return tile.rearranged(np.broadcast_to, shape)

    def reshape(self, tile, shape):
        return tile.rearranged(np.reshape, shape)

    def permute(self, tile, order):
        return tile.rearranged(np.transpose, order)

    def flip(self, tile, axis):
        return tile.rearranged(np.flip, axis)

    def sort(self, tile):
        return tile.rearranged(np.sort)

    def gather(self, tile, index, axis):
        return tile.rearranged(np.take_along_axis, index.data, axis)

    def join(self, a, b):
        return Tile(np.stack([a.data, b.data], -1), a.dtype)

    def split(self, tile):
        return tile[..., 0], tile[..., 1]

    def extract_slice(self, tile, *window):
        return tile[_window(*window)]

    def insert_slice(self, tile, part, *window):
        result = tile.rearranged(np.copy)
        result.data[_window(*window)] = part.data
        return result

    def get_element(self, tile, indices):
        return tile[tuple(map(int, indices))]

    def sum(self, tile, axis=None, keep_dims=False):
        _require_exact(np.abs(tile.data.astype(float)).sum(axis), tile.dtype)
        return Tile(tile.data.sum(axis, keepdims=keep_dims), tile.dtype)

    def cumsum(self, tile, axis, reverse=False):
        _require_exact(np.abs(tile.data.astype(float)).sum(axis), tile.dtype)
        if reverse:
            return self.flip(self.cumsum(self.flip(tile, axis), axis), axis)
        return tile.rearranged(np.cumsum, axis)

    def associative_scan(self, tile, axis, add, reverse=False):
        return self.cumsum(tile, axis, reverse)

    def dot(self, a, b, acc=0, out_dtype=None):
        dtype = "int32" if a.dtype == "int8" else "float32"
        a, b, acc = (tile.data.astype(float) for tile in (a, b, as_tile(acc)))
        _require_exact(np.abs(a) @ np.abs(b) + np.abs(acc), dtype)
        return Tile(a @ b + acc, dtype)

    def load(self, pointer, mask=True, other=0, boundary_check=(), padding_option="zero"):
        memory, active, indices = _active_lanes(pointer, mask, boundary_check)
        dtype = "int8" if memory.dtype == "int1" else memory.dtype
        result = _lanes_of(other, dtype, active).copy()
        result[active] = memory.data[indices]
        return Tile(result, dtype)

    def store(self, pointer, value, mask=True, boundary_check=()):
        memory, active, indices = _active_lanes(pointer, mask, boundary_check)
        values = _lanes_of(value, memory.dtype, active)[active]
        memory.data[indices] = values
        require(memory.data[indices] == values, "lanes that store different values to one place")

    def advance(self, pointer, steps):
        offsets = tuple(
            int(at) + int(step) for at, step in zip(pointer.offsets, steps, strict=True)
        )
        return dataclasses.replace(pointer, offsets=offsets)

    make_block_ptr = BlockPointer
    minimum, maximum = _pairwise(np.minimum), _pairwise(np.maximum)
    min, max = _along(np.min), _along(np.max)
    argmin, argmax = _along(np.argmin, "int32"), _along(np.argmax, "int32")
    atomic_add, atomic_xor = _atomic(np.add), _atomic(np.bitwise_xor)
    atomic_min, atomic_max = _atomic(np.minimum), _atomic(np.maximum)


def _range(*bounds):
    return map(as_tile, range(*bounds))


def evaluate(case):
    """Runs every program of the case, and returns each tensor's `Memory`."""
    memories = {name: Memory(*contents) for name, contents in case.tensors.items()}
    pointers = [Pointer(memory, np.int64(0)) for memory in memories.values()]
    names = {"range": _range, "add": np.add}
    exec(case.function, names)
    with np.errstate(all="ignore"):
        for program in itertools.product(*map(range, case.grid)):
            names["tl"] = names["al"] = Language(program)
            names["kernel"](*pointers, *map(as_tile, case.scalars.values()))
    return memories
