"""Overrides the ops to which Triton-Ascend gives another meaning (docs/reference/triton.md)."""

from __future__ import annotations

import json
import warnings
from collections.abc import Callable
from typing import Any

import triton.language as tl

from piton import runtime
from piton.compat.triton import bases, front_end
from piton.errors import SemanticsWarning

# This is the registry for `warnings`, so that a line warns once however often it is compiled.
_WARNED: dict[Any, Any] = {}


def warn_of_semantics(message: str, file: str | None, line: int | None) -> None:
    warnings.warn_explicit(message, SemanticsWarning, file or "", line or 0, registry=_WARNED)


def is_loaded_bool(value: Any) -> bool:
    """Whether `value` was loaded from a bool tensor, which Triton-Ascend reads as int8."""
    return getattr(value, "was_bool_to_int8", False)


def is_bool(value: Any) -> bool:
    """Whether `value` has the type bool, was loaded as bool, or is an `&` of such values."""
    if not isinstance(value, tl.tensor):
        return isinstance(value, bool)
    return (
        value.dtype.is_bool() or is_loaded_bool(value) or vars(value).get("is_and_of_bools", False)
    )


class AscendSemantic(bases.Semantic):
    """Builds the IR for each op of `triton.language`, as Triton-Ascend defines it."""

    @property
    def is_3_6(self) -> bool:
        """Whether the target's front end is Triton-Ascend 3.6, and not 3.2."""
        return runtime.current().target.toolchain.front_end == "3.6"

    def external(self, symbol: str, args: list[Any], result: Any) -> Any:
        """Emits an op that Triton lacks. `symbol` is a tile IR op, such as "sort{max, axis=1}"."""
        handles = [arg.handle for arg in args]
        handle = self.builder.create_extern_elementwise(
            "", "", symbol, handles, result.to_ir(self.builder), True
        )
        return tl.tensor(handle, result)

    def broadcast_all(self, tiles: list[Any]) -> list[Any]:
        """Broadcasts tiles and scalars to their common shape."""
        tiles = list(tiles)
        # The first round brings tile 0 to that shape, and the second all the others.
        for _ in range(2):
            for i in range(1, len(tiles)):
                tiles[0], tiles[i] = self.broadcast_impl_value(tiles[0], tiles[i])
        return tiles

    def undefined(self, of_type: Any) -> Any:
        return tl.tensor(self.builder.create_poison(of_type.to_ir(self.builder)), of_type)

    def note_unmodelled(self, what: str) -> None:
        """Lists a hint or feature that Piton does not model under the launch's `uncalibrated`."""
        self.builder.codegen_fns["ignored"].append(what)

    def note_for_vendor(self, tile: Any = None, **note: Any) -> None:
        """Leaves a note in the IR for `piton.vendor.spelling`. The built-in compiler skips it.

        It is either a `hint` and its `value` for a tile, or the name of something `emulated` with
        other ops, for which the vendor's compiler would give another program than on a board.
        With `only_on_950`, Triton-Ascend does not have that for an A2 or A3 chip.
        """
        self._note([] if tile is None else [tile], tl.int32, note)

    def vendors_op(self, name: str, args: list[Any], result: Any, **attributes: Any) -> Any:
        """Emits an op that only the vendor's compiler has. Only `substitute` may use its result."""
        return self._note(args, result, {"op": name, **attributes})

    def substitute(self, vendors: Any, emit_own: Callable[[], Any]) -> Any:
        """Returns the value that `emit_own` computes. The vendor's compiler gets `vendors` for it.

        The two have one type, and the IR holds both. To the built-in compiler `vendors` is dead
        code, and `piton.vendor.spelling` removes the ops between the two notes.
        """
        self._note([], tl.int32, {"own_ops": "begin"})
        own = emit_own()
        self._note([own, vendors], tl.int32, {"own_ops": "end"})
        return own

    def _note(self, args: list[Any], result: Any, note: dict[str, Any]) -> Any:
        text = json.dumps(note, default=lambda value: {"repr": repr(value)})
        return self.external(f"note:{text}", args, result)

    def warn(self, message: str) -> None:
        """Tells the author that the line being translated does not do what stock Triton says."""
        warn_of_semantics(message, *front_end.current_line(self))

    def arange(self, start: int, end: int, *, ret_ty: Any = None) -> Any:
        if not isinstance(start, int) or not isinstance(end, int) or not 0 <= start < end < 2**31:
            return super().arange(start, end, ret_ty=ret_ty)
        tile = ret_ty or tl.block_type(tl.int32, [end - start])
        return tl.tensor(self.builder.create_make_range(tile.to_ir(self.builder), start, end), tile)

    def as_bool(self, value: Any) -> Any:
        return value if value is None else self.cast(value, tl.int1)

    def and_(self, input: Any, other: Any) -> Any:
        result = super().and_(input, other)
        result.is_and_of_bools = all(map(is_bool, (input, other)))
        return result

    def logical_and(self, input: Any, other: Any) -> Any:
        return self.and_(self.as_bool(input), self.as_bool(other))

    def logical_or(self, input: Any, other: Any) -> Any:
        return self.or_(self.as_bool(input), self.as_bool(other))

    def not_(self, input: Any) -> Any:
        return self.invert(input)

    def invert(self, input: Any) -> Any:
        return super().invert(self.as_bool(input) if is_loaded_bool(input) else input)

    def load(self, ptr: Any, mask: Any, *rest: Any) -> Any:
        pointee = getattr(ptr.type.scalar, "element_ty", None)
        if pointee != tl.int1:
            return super().load(ptr, self.as_bool(mask), *rest)
        loaded = super().load(self.cast(ptr, tl.pointer_type(tl.int8)), self.as_bool(mask), *rest)
        loaded.was_bool_to_int8 = True
        return loaded

    def store(self, ptr: Any, val: Any, mask: Any, *rest: Any) -> Any:
        return super().store(ptr, val, self.as_bool(mask), *rest)

    def atom_red_typechecking_impl(self, ptr: Any, val: Any, mask: Any, op: str) -> Any:
        """Checks and broadcasts an atomic's operands. Ascend accepts elements of any width."""
        if not ptr.type.scalar.is_ptr():
            return super().atom_red_typechecking_impl(ptr, val, mask, op)
        if ptr.type.scalar.const:
            raise ValueError("Cannot store to a constant pointer")
        shape = ptr.type.get_block_shapes() if ptr.type.is_block() else None
        val = self.cast(val, ptr.type.scalar.element_ty)
        mask = self.to_tensor(True) if mask is None else self.as_bool(mask)
        if shape is None:
            return ptr, val, mask
        return ptr, self.broadcast_impl_shape(val, shape), self.broadcast_impl_shape(mask, shape)

    def _atomic_extreme(
        self, name: str, ptr: Any, val: Any, mask: Any, sem: str, scope: str
    ) -> Any:
        ptr, val, mask = self.atom_red_typechecking_impl(ptr, val, mask, name)
        kind = getattr(
            front_end.libtriton_ir().ATOMIC_OP,
            f"U{name}" if val.dtype.is_int_unsigned() else name,
        )
        handle = self.builder.create_atomic_rmw(
            kind,
            ptr.handle,
            val.handle,
            mask.handle,
            *self.ordering_and_scope(sem, scope),
        )
        return tl.tensor(handle, val.type)

    def atomic_max(self, *args: Any) -> Any:
        return self._atomic_extreme("MAX", *args)

    def atomic_min(self, *args: Any) -> Any:
        return self._atomic_extreme("MIN", *args)

    def atomic_cas(self, ptr: Any, cmp: Any, val: Any, sem: str, scope: str) -> Any:
        cmp, val = (
            self.atom_red_typechecking_impl(ptr, value, None, "cas")[1] for value in (cmp, val)
        )
        handle = self.builder.create_atomic_cas(
            ptr.handle, cmp.handle, val.handle, *self.ordering_and_scope(sem, scope)
        )
        return tl.tensor(handle, val.type)

    def reduction(self, inputs: Any, *rest: Any) -> Any:
        """Emits a reduction. One of pairs or of bools has a mark if it has the meaning of 3.6."""
        results = super().reduction(inputs, *rest)
        if self.is_3_6 and (len(inputs) == 2 or inputs[0].dtype.is_bool()):
            results[0].handle.set_attr("piton.as_in_3_6", self.builder.get_unit_attr())
        return results

    def dot(
        self, lhs: Any, rhs: Any, acc: Any, precision: Any, imprecise: Any, out_dtype: Any
    ) -> Any:
        """Emits a dot, whose result has the accumulator's dtype whatever `out_dtype` says."""
        return super().dot(
            lhs, rhs, acc, precision, imprecise, out_dtype if acc is None else acc.dtype
        )
