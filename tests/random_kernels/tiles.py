"""Models tiles, pointers and memory in NumPy, with Triton's arithmetic."""

import dataclasses
import operator

import numpy as np

FLOATS = ("float16", "bfloat16", "float32")
INTEGERS = tuple(f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64))
DTYPES = ("int1", *INTEGERS, *FLOATS)
_HELD_AS = {"int1": "bool", "bfloat16": "float32"}


class UndefinedError(Exception):
    """The kernel has no single right result."""


def require(condition, why):
    if not np.all(condition):
        raise UndefinedError(why)


def convert(data, dtype):
    data = np.asarray(data)
    if data.dtype.kind == "f" and dtype in INTEGERS:
        limits, wide = np.iinfo(dtype), data.astype(np.float64)
        require((wide >= limits.min) & (wide < limits.max), "a float out of an integer's range")
    result = data.astype(_HELD_AS.get(dtype, dtype))
    if dtype == "bfloat16":
        require(result.astype(data.dtype) == data, "rounding twice")
        bits = result.view(np.uint32).astype(np.int64)
        bits = (bits + 0x7FFF + (bits >> 16 & 1)) & 0xFFFF0000
        result = np.asarray(bits).astype(np.uint32).view(np.float32)
    if dtype in FLOATS:
        require(np.isfinite(result), "overflow")
    return result


def _quotient(a, b):
    return (a - np.fmod(a, b)) // b


def _binary(function, reflected=False, result=None):
    def method(self, other):
        if isinstance(other, Pointer):
            return NotImplemented
        a, b = self, as_tile(other, self.dtype)
        if {a.dtype, b.dtype} == {"int32", "int64"}:
            a, b = a.to("int64"), b.to("int64")
        assert a.dtype == b.dtype, (a.dtype, b.dtype)
        data = function(b.data, a.data) if reflected else function(a.data, b.data)
        tile = Tile(data, result or a.dtype)
        if tile.dtype == "bfloat16":
            require(tile.data == data, "a bf16 result that the next op may take unrounded")
        return tile

    return method


class Tile:
    """A tile or a scalar. Of Triton's promotions, it knows only int32 to int64."""

    def __init__(self, data, dtype):
        self.data, self.dtype = convert(data, dtype), dtype

    def to(self, dtype):
        return Tile(self.data, dtype)

    def rearranged(self, function, *args):
        return Tile(function(self.data, *args), self.dtype)

    def __getitem__(self, key):
        return self.rearranged(operator.getitem, key)

    def __index__(self):
        return int(self.data)

    def __bool__(self):
        return bool(self.data)

    def __invert__(self):
        return self.rearranged(np.invert)

    def __neg__(self):
        return self.rearranged(np.negative)

    __add__ = __radd__ = _binary(np.add)
    __mul__ = __rmul__ = _binary(np.multiply)
    __sub__, __rsub__ = _binary(np.subtract), _binary(np.subtract, reflected=True)
    __floordiv__, __mod__ = _binary(_quotient), _binary(np.fmod)
    __and__ = __rand__ = _binary(np.bitwise_and)
    __or__ = __ror__ = _binary(np.bitwise_or)
    __xor__ = __rxor__ = _binary(np.bitwise_xor)
    __lshift__, __rshift__ = _binary(np.left_shift), _binary(np.right_shift)
    __lt__, __le__ = _binary(np.less, result="int1"), _binary(np.less_equal, result="int1")
    __gt__, __ge__ = _binary(np.greater, result="int1"), _binary(np.greater_equal, result="int1")
    __eq__, __ne__ = _binary(np.equal, result="int1"), _binary(np.not_equal, result="int1")


def as_tile(value, dtype="int32"):
    return value if isinstance(value, Tile) else Tile(value, dtype)


class Memory:
    """A tensor that grows to hold just the elements that a kernel touches."""

    def __init__(self, dtype, seed):
        low, high = (0, 2) if dtype == "int1" else (0, 7) if dtype[0] == "u" else (-3, 4)
        self.dtype = dtype
        self._pattern = convert(np.random.default_rng(seed).integers(low, high, 4099), dtype)
        self.start, self.stop = 0, 1
        self.data = self.initial()

    def initial(self):
        return self._pattern[np.arange(self.start, self.stop) % len(self._pattern)]

    def reach(self, offsets):
        """Grows the tensor to cover these offsets, and returns their indices in `data`."""
        start, stop = int(offsets.min(initial=0)), int(offsets.max(initial=0)) + 1
        if start < self.start or stop > self.stop:
            before, old = self.start, self.data
            self.start, self.stop = min(start, self.start), max(stop, self.stop)
            require(self.stop - self.start < 1 << 22, "a huge tensor")
            self.data = self.initial()
            self.data[before - self.start :][: len(old)] = old
        return offsets - self.start


@dataclasses.dataclass(frozen=True)
class Pointer:
    memory: Memory
    offsets: np.ndarray

    def __add__(self, step):
        return Pointer(self.memory, self.offsets + as_tile(step).data.astype(np.int64))


@dataclasses.dataclass(frozen=True)
class BlockPointer:
    base: Pointer
    shape: tuple
    strides: tuple
    offsets: tuple
    block_shape: tuple
    order: tuple

    def lanes(self, checked):
        """Returns the tile of pointers, and the mask of those inside the shape."""
        pointer, inside = self.base, np.ones(self.block_shape, bool)
        for axis, index in enumerate(np.indices(self.block_shape)):
            position = index + int(self.offsets[axis])
            pointer += Tile(position * int(self.strides[axis]), "int64")
            if axis in checked:
                inside &= (position >= 0) & (position < int(self.shape[axis]))
        return pointer, Tile(inside, "int1")
