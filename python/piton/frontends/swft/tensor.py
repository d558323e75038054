"""Defines `Tensor` and its views, and moves data between any two scopes."""

from __future__ import annotations

import builtins
import math
from collections.abc import Sequence
from typing import Any, NamedTuple, NoReturn

import numpy as np

from piton.frontends.swft import trace
from piton.frontends.swft.dtypes import DTYPES, FORMATS, SCALARS, SCOPES, bytes_of, either, one_of
from piton.frontends.swft.errors import SPLIT_BY_HAND, rule_error, unsupported
from piton.frontends.swft.extents import (
    Extent,
    as_operand,
    extents_of,
    get_block_idx,
    integer,
    require_multiple,
    same_extent,
)
from piton.frontends.swft.memory import DeviceArray
from piton.frontends.swft.scalar import Scalar, as_scalar
from piton.frontends.swft.traced import Traced

# This maps each scope to the scopes from which data can move into it.
_ROUTES = {
    "GM": ("UB",),
    "UB": ("GM", "L1", "L0C", "UB"),
    "L1": ("GM", "UB"),
    "L0A": ("L1", "GM"),
    "L0B": ("L1", "GM"),
    "L0C": ("UB",),
}

# SWFT's own functions pass these attributes to `load`. They would rearrange elements.
_REARRANGING = {"transpose", "c_in", "k_w", "k_h"}


class _Layout(NamedTuple):
    """The memory layout of the whole GM tensor of which a view is part."""

    dims: tuple[int, ...]
    fractal_columns: int  # 0 if it is row-major


class Tensor(Traced):
    """A tensor: `Tensor(scope, dtype, shape, format="ND", multi_core=False)` or `Tensor(array)`.

    `extents` is its shape, which may hold run-time Scalars. `bounds` is the static shape, and
    `dims` is the part of that which one block holds.
    """

    type = "Tensor"

    def __init__(self, *args: Any, format: str = "ND", multi_core: bool = False) -> None:
        super().__init__()
        self._host_copy: np.ndarray[Any, Any] | None = None
        self.memory: DeviceArray | None = None
        if len(args) == 1 and isinstance(args[0], np.ndarray):
            self._host_copy = np.array(args[0], args[0].dtype.newbyteorder("="), order="C", ndmin=1)
            names = {info.numpy: name for name, info in DTYPES.items() if info.numpy}
            dtype = names[one_of("dtype", self._host_copy.dtype.name, list(names))]
            args = ("GM", dtype, self._host_copy.shape)
        if not 3 <= len(args) <= 5:
            raise rule_error(
                "argument",
                f"Tensor takes 3 to 5 arguments or one NumPy array, not {len(args)} arguments",
                'Write Tensor("GM", "FP16", [rows, columns], format="ND", multi_core=False).',
            )
        self._describe(*args, *(format, multi_core)[len(args) - 3 :])
        if self._stage is None:
            self._take_name_from_source()
            if self._host_copy is not None:
                self.sync_host_to_device()
            return
        self._value = self._new_value()
        if self.mem_type == "GM":
            self._check_gm_layout()
            self._stage.params.append(trace.Param("scratch", None, self._value, is_split=True))

    def _describe(self, scope: Any, dtype: Any, shape: Any, format: Any, multi_core: Any) -> None:
        self.mem_type = one_of("scope", scope, SCOPES)
        self.dtype = one_of("dtype", dtype, DTYPES)
        self.format = one_of("format", format, FORMATS)
        self.multi_core = bool(multi_core)
        self.extents = extents_of(shape)
        # In the static shape, a run-time extent is replaced by its bound.
        self.bounds = tuple(
            n if isinstance(n, int) else max(int(n.tile or 1), 1) for n in self.extents
        )
        if dtype not in SCOPES[scope]:
            raise rule_error(
                "dtype",
                f"{scope} holds {either(SCOPES[scope])}, not {dtype}",
                "Convert the tensor with vconv while it is in UB.",
            )
        self.layout = _Layout(self.bounds, self.fractal_columns if scope == "GM" else 0)

    @classmethod
    def derived(
        cls,
        like: Tensor,
        base: trace.Value | None = None,
        swaps_rows: bool = False,
        **changes: Any,
    ) -> Tensor:
        """Returns a new tensor of the current stage, described as `like` except for `changes`.

        With `base`, it is a view of that value.
        """
        tensor = cls.__new__(cls)
        Traced.__init__(tensor)
        tensor.memory = tensor._host_copy = None
        described = {"scope": like.mem_type, "dtype": like.dtype, "shape": like.extents}
        tensor._describe(
            **described | {"format": like.format, "multi_core": like.multi_core} | changes
        )
        tensor._value = tensor._new_value(swaps_rows)
        tensor._value.base = base
        return tensor

    def _new_value(self, swaps_rows: bool = False) -> trace.Value:
        if self.mem_type != "GM":
            self.require_bounds()
        if self.mem_type.startswith("L0") and len(self.dims) < 2:
            raise rule_error("shape", f"{self} is not a matrix", "Add an axis with change_view.")
        packed_axis = -2 if swaps_rows or self.mem_type == "L0B" else -1
        if self.dtype == "INT4" and self.dims[packed_axis] % 2:
            raise rule_error(
                "shape",
                f"{self} has rows that are not whole bytes",
                "Give INT4 tensors an even last extent.",
            )
        return trace.Value(self.dtype, self.mem_type, self.dims, self.format)

    def _as_param(self, name: str) -> trace.Param:
        if self.mem_type != "GM":
            raise rule_error(
                "scope",
                f"argument {name} is {self}, but the host can only pass tensors in GM",
                'Make it with Tensor("GM", ...), and move it on chip inside the kernel.',
            )
        self._check_gm_layout()
        return trace.Param(name, self, self._new_value(), self.is_split)

    def _check_gm_layout(self) -> None:
        columns = self.fractal_columns
        if not all(isinstance(extent, int) for extent in self.extents):
            raise unsupported(
                f"{self} has an extent that is not a constant",
                "Give GM tensors their largest shape, and pass the true extent as a Scalar.",
            )
        if columns and self.bounds[-1] % columns:
            raise rule_error(
                "format",
                f"{self} is not made of whole fractals, which are {columns} columns wide",
                f"Pad its last extent to a multiple of {columns}.",
            )
        if columns and self.is_split and len(self.extents) == 2:
            raise unsupported(
                f"multi_core cannot split the rows of {self}",
                SPLIT_BY_HAND,
            )

    @property
    def shape(self) -> list[Scalar]:
        return [as_scalar(extent, "INT32") for extent in self.extents]

    @property
    def is_split(self) -> bool:
        return self.multi_core and trace.current().blocks > 1

    @property
    def dims(self) -> tuple[int, ...]:
        """The shape that one block holds: `multi_core` divides the first axis among the blocks."""
        if not self.is_split:
            return self.bounds
        return (-(-self.bounds[0] // trace.current().blocks), *self.bounds[1:])

    @property
    def size(self) -> int:
        return math.prod(self.dims)

    @property
    def nbytes(self) -> int:
        return bytes_of(self.dtype, self.bounds)

    @property
    def fractal_columns(self) -> int:
        """The fractal width c0, or 0 if the tensor's bytes are in row-major order."""
        columns, bounds = DTYPES[self.dtype].fractal_columns, self.bounds
        is_by_rows = len(bounds) < 2 or bounds[-2] == 1 or bounds[-1] <= columns
        return columns if self.format == "NZ" and not is_by_rows else 0

    def require_bounds(self) -> None:
        if any(isinstance(n, Scalar) and (n.tile or 0) < 1 for n in self.extents):
            raise rule_error(
                "shape",
                f"{self} has a run-time extent with no bound to size its buffer by",
                'Start from a constant, as in n = Scalar("INT32", 256), and n.load(...) it later.',
            )

    def box(self, starts: Sequence[Extent], extents: Sequence[Extent]) -> Tensor:
        """Returns a slice as a view. As in SWFT, the start on a fully covered axis is ignored."""
        starts = [
            0 if isinstance(size, int) and same_extent(size, whole) else start
            for start, size, whole in zip(starts, extents, self.extents, strict=True)
        ]
        if self.is_split and not same_extent(extents[0], self.extents[0]):
            raise unsupported(
                f"{self} is sliced along the axis that multi_core divides among the blocks",
                SPLIT_BY_HAND,
            )
        unit = self.layout.fractal_columns or (2 if self.dtype == "INT4" else 1)
        require_multiple(starts[-1], unit, f"a slice of {self} must start")
        if isinstance(extents[-1], Scalar):
            require_multiple(extents[-1], unit, f"a run-time slice of {self} must end")
        # Run-time extents are copied, since their variables may change while the view is live.
        frozen = [size.copy() if isinstance(size, Scalar) else size for size in extents]
        view = Tensor.derived(self, self.use(), shape=frozen)
        if self.mem_type == "GM":
            view.layout = self.layout
        else:
            self._check_inside(starts, view)
        trace.emit("box", view.use(), self.use(), *map(as_operand, starts))
        return view

    def _check_inside(self, starts: Sequence[Extent], view: Tensor) -> None:
        for axis, (start, size, whole) in enumerate(zip(starts, view.dims, self.dims, strict=True)):
            first = start if isinstance(start, int) else 0
            if first < 0 or first + size > whole:
                raise rule_error(
                    "shape",
                    f"the slice takes elements {first} to {first + size - 1} of axis {axis} "
                    f"of {self}",
                    "Keep slices of on-chip tensors inside them.",
                )

    def reinterpreted(self, **changes: Any) -> Tensor:
        """Returns a view of the same bytes with another description. On chip they are row-major."""
        view = Tensor.derived(self, self.use(), **changes)
        trace.emit("relabel", view.use(), self.use())
        return view

    def flat(self) -> Tensor:
        return self.reinterpreted(shape=[self.size], multi_core=False)

    def permuted(self, order: Sequence[int]) -> Tensor:
        if self.is_split and order[0] != 0:
            raise unsupported(
                f"this moves the axis of {self} that multi_core divides among the blocks",
                SPLIT_BY_HAND,
            )
        shape = [self.extents[axis] for axis in order]
        view = Tensor.derived(self, self.use(), swaps_rows=order[-1] != len(order) - 1, shape=shape)
        trace.emit("permute", view.use(), self.use(), order=order)
        return view

    def moved_to(self, scope: str, dtype: str | None = None, relu: bool = False) -> Tensor:
        _check_route(self, scope)
        result = Tensor.derived(self, scope=scope, dtype=dtype or self.dtype)
        result.write(self, relu=relu)
        return result

    def write(self, source: Tensor, *, relu: bool = False, in_place: bool = True) -> None:
        """Copies a tensor of the same shape into this one. `in_place` lets them share memory."""
        target = self.use()
        is_whole = all(value.base is None for value in target.aliased_values())
        if self.mem_type == "GM":
            trace.emit("store", target, source.use(), *self._ends(source))
        elif source.mem_type == "GM" and self.mem_type in ("L0A", "L0B"):
            self.write(source.moved_to("L1"))
        elif source.mem_type == "GM":
            trace.emit("load", target, source.use(), *source._ends(self), fresh=is_whole)
        else:
            if is_whole and not in_place:
                trace.emit("declare", target)
            trace.emit("copy", target, source.use(), fresh=is_whole and in_place, relu=bool(relu))

    def _ends(self, tile: Tensor) -> list[trace.Value]:
        """Returns the length, on each axis, of a transfer between this GM tensor and `tile`."""
        ends: list[Extent] = []
        for own, other, bound in zip(self.extents, tile.extents, tile.dims, strict=True):
            if isinstance(own, Scalar):
                end: Extent = own
            elif isinstance(other, Scalar):
                end = other
            else:
                end = bound
            if isinstance(end, Scalar):
                text = f"a run-time extent is above {bound}, the bound that sizes its buffer"
                trace.emit("assert", (end <= bound).use(), text=text)
            ends.append(end)
        if self.is_split and self.bounds[0] % trace.current().blocks:
            ends[0] = self.bounds[0] - get_block_idx() * self.dims[0]
        return [as_operand(end) for end in ends]

    def fill(self, value: trace.Value) -> None:
        is_whole = self.use().base is None
        trace.emit("copy", self.use(), value, fresh=is_whole)

    def element(self) -> Scalar:
        """Reads the only element of this tensor into a Scalar."""
        if self.mem_type not in ("UB", "GM"):
            raise rule_error("scope", f"Scalar cannot read {self}", "Use move_to_ub first.")
        if self.size != 1:
            raise rule_error(
                "shape",
                f"{self} is more than one element",
                "Index it first, as in t[i] or t[i, j].",
            )
        if self.dtype not in SCALARS:
            raise rule_error(
                "dtype", f"there is no Scalar of {self.dtype}", "Convert it with vconv."
            )
        result = trace.Value(self.dtype)
        if self.mem_type == "GM":
            trace.emit("load", result, self.use())
        else:
            trace.emit("copy", result, self.use(), fresh=True)
        return Scalar.of_register(result)

    def load(self, tensor: Tensor, attr: dict[str, Any] | None = None) -> None:
        """Overwrites this tensor. Between GM tensors it moves no data, and makes this an alias."""
        source = require_tensor("load", tensor)
        if not isinstance(attr, dict | None) or (attr or {}).keys() & _REARRANGING:
            raise unsupported(
                f"load cannot follow attr={attr!r}", "Use transpose, or move_to_l0A and the like."
            )
        is_alias = self.mem_type == source.mem_type == "GM"
        if not is_alias:
            _check_route(source, self.mem_type)
        converts = "L0C" in (self.mem_type, source.mem_type)
        if not converts:
            require_same("dtype", "load", self, source)
        if self.mem_type not in (source.mem_type, "L0C"):
            require_same("format", "load", self, source)
        if is_alias:
            return self._point_at(source)
        if (self.mem_type, self.dtype) == ("L0B", "INT4"):
            raise unsupported("the Cube needs INT4 packed along K", "Use the transposing load.")
        if self.mem_type == "L0C" and source.size == source.dims[-1] == self.dims[-1]:
            return self.write(source.flat())
        if self.is_split != source.is_split or self.size != source.size:
            raise rule_error(
                "shape",
                f"{source} cannot fill {self}",
                "Give both the same shape and multi_core, or use slice_to_ub or insert_to_gm.",
            )
        target = self
        if self.dims != source.dims and source.mem_type == "GM":
            target = self.reinterpreted(shape=source.extents)
        elif self.dims != source.dims:
            source = source.reinterpreted(shape=self.extents)
        target.write(source, relu="relu" in (attr or {}))

    def _point_at(self, source: Tensor) -> None:
        trace.current().drop_if_unused(self.use().resolved())
        if self.layout != source.layout and len(self.extents) > 1:
            source = source.reinterpreted(shape=self.layout.dims, format=self.format)
        elif len(self.extents) != len(source.extents):
            source = source.flat()
        trace.emit("copy", self.use(), source.use(), fresh=True)

    def __getitem__(self, index: Any) -> Tensor:
        """Indexes without dropping axes.

        The result is a view, or a copy for several indices in UB.
        """
        indices = index if isinstance(index, tuple) else (index,)
        if self.mem_type not in ("GM", "UB", "L1"):
            raise rule_error("scope", f"{self} cannot be indexed", "Index it in GM, UB or L1.")
        if len(indices) > len(self.extents):
            raise rule_error(
                "shape", f"{self} is given {len(indices)} indices", "Give one an axis."
            )
        starts: list[Extent] = [0] * len(self.extents)
        sizes = list(self.extents)
        for axis, each in enumerate(indices):
            if not isinstance(each, builtins.slice):
                is_only_one = same_extent(sizes[axis], 1)
                starts[axis], sizes[axis] = (integer if is_only_one else _position)(each), 1
                continue
            if each.step not in (None, 1):
                raise unsupported("a slice has a step", "Take consecutive elements.")
            starts[axis] = _position(0 if each.start is None else each.start)
            stop = sizes[axis] if each.stop is None else _position(each.stop)
            sizes[axis] = integer(stop - starts[axis])
        view = self.box(starts, extents_of(sizes))
        return view.moved_to("UB") if self.mem_type == "UB" and len(indices) > 1 else view

    def __setitem__(self, index: object, item: object) -> NoReturn:
        raise unsupported(
            "SWFT has no assignment to part of a tensor", "Use move_scalar_to_ub or insert_to_gm."
        )

    def __iter__(self) -> NoReturn:
        raise rule_error("argument", f"{self} is not a list", "Loop over its indices instead.")

    def as_numpy(self) -> np.ndarray[Any, Any]:
        """Returns the host's copy, which `sync_device_to_host` brings up to date."""
        if self._host_copy is None:
            numpy = DTYPES[self.dtype].numpy
            self._host_copy = np.zeros(self.bounds if numpy else self.nbytes, numpy or "uint8")
        return self._host_copy

    def on_device(self) -> DeviceArray:
        self.memory = self.memory or DeviceArray(self.nbytes)
        return self.memory

    def sync_host_to_device(self) -> None:
        self.on_device().bytes[:] = self.as_numpy().reshape(-1).view(np.uint8)

    def sync_device_to_host(self) -> None:
        self.as_numpy().reshape(-1).view(np.uint8)[:] = self.on_device().bytes

    def __repr__(self) -> str:
        shape = ", ".join(str(n) if isinstance(n, int) else "?" for n in self.extents)
        notes = "" if self.format == "ND" else f" {self.format}"
        if self.multi_core:
            notes += " multi_core"
        return f"{self.dtype}[{shape}]{notes} in {self.mem_type}"


def _position(given: Any) -> Extent:
    position = integer(given)
    if isinstance(position, int) and position < 0:
        raise rule_error(
            "shape", f"the index {position} is negative", "Count from the start of the axis."
        )
    return position


def require_tensor(op: str, given: Any) -> Tensor:
    if not isinstance(given, Tensor):
        raise rule_error(
            "argument",
            f"{op} takes a Tensor, not {given!r}",
            "For a Scalar or a number, use the op that ends in s, or vector_dup.",
        )
    return given


_FIXES = {
    "dtype": "Convert one with vconv.",
    "format": "Convert one with nd_to_nz or nz_to_nd while it is in UB.",
}


def require_same(field: str, op: str, first: Tensor, *others: Tensor) -> None:
    for other in others:
        if getattr(first, field) != getattr(other, field):
            raise rule_error(
                field, f"{op} needs one {field}, but has {first} and {other}", _FIXES[field]
            )


def _check_route(source: Tensor, scope: str) -> None:
    if source.mem_type not in _ROUTES[scope]:
        raise rule_error(
            "scope",
            f"{source} cannot move to {scope}",
            f"Bring it to {either(_ROUTES[scope])} first.",
        )
