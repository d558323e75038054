"""Undoes what Tritons after 3.6 change in a kernel's meaning, its cost or its source lines.

A board runs Triton-Ascend, a fork of Triton 3.6, whichever Triton came with PyTorch. The rules for
single ops are in `bases.Semantic`, and the changes to the IR's text are undone in `dialect`.
"""

from __future__ import annotations

import ast
import functools
import importlib
from typing import Any

import triton
import triton.language as tl

from piton.compat.environment import series_of

INSTALLED = series_of(triton.__version__)

# Kernels test for these with `hasattr`, and must take the path that they take on a board.
_LATER_NAMES = """aggregate_replace atomic_load atomic_poll atomic_store expect_zero squeeze
    to_tensor unsqueeze"""


def behave_as_triton_36() -> None:
    code_generator = importlib.import_module("triton.compiler.code_generator")
    for name in _LATER_NAMES.split():
        vars(tl).pop(name, None)
        if hasattr(tl.tensor, name):
            delattr(tl.tensor, name)
    if INSTALLED >= (3, 7):
        _return_numbers_as_tensors(code_generator.CodeGenerator)
        _copy_variables_around_regions(code_generator.enter_sub_region)
    if INSTALLED >= (3, 8):
        _locate_ops_at_their_last_operand(code_generator.CodeGenerator)
        _name_parts_after_the_whole(code_generator.CodeGenerator)
    if INSTALLED >= (3, 9):
        _hold_nested_pointers_as_integers()
        _promote_numbers_as_tensors()
        _accept_unknown_autotune_names()
        tl.standard._compare_and_swap = _compare_and_swap
        tl.core.warn_once = lambda message: None


def _return_numbers_as_tensors(generator: Any) -> None:
    """Makes a number that a function returns a tensor, which takes part in type promotion."""
    decide = generator.decide_return_type

    def as_tensor(kind: Any, semantic: Any) -> Any:
        if isinstance(kind, tl.tuple_type):
            return tl.tuple_type([as_tensor(each, semantic) for each in kind.types], kind.fields)
        is_number = isinstance(kind, tl.constexpr_type) and isinstance(kind.value, int | float)
        return semantic.to_tensor_type(kind) if is_number else kind

    generator.decide_return_type = lambda self: as_tensor(decide(self), self.semantic)


def _copy_variables_around_regions(region: Any) -> None:
    """Makes a loop or a branch forget which int8 tiles were loaded as bool, as a board's does."""
    enter = region.__enter__

    def enter_and_copy(self: Any) -> Any:
        entered = enter(self)
        for name, value in self.liveins.items():
            if getattr(value, "was_bool_to_int8", False):
                self.liveins[name] = tl.tensor(value.handle, value.type)
        return entered

    region.__enter__ = enter_and_copy


def _locate_ops_at_their_last_operand(generator: Any) -> None:
    """Keeps a node's location after its visit, which decides the line in a statement of several."""
    visit = generator.visit

    def visit_and_stay(self: Any, node: ast.AST | None) -> Any:
        result = visit(self, node)
        if isinstance(node, ast.expr | ast.stmt | ast.keyword) and hasattr(node, "lineno"):
            line = self.begin_line + node.lineno
            place = self.builder.create_loc(self.file_name, line, node.col_offset)
            if self.name_loc_as_prefix is not None:
                place = self.builder.create_name_loc(self.name_loc_as_prefix, place)
            self.builder.set_loc(place)
        return result

    generator.visit = visit_and_stay


def _name_parts_after_the_whole(generator: Any) -> None:
    """Gives each value in a tuple, a descriptor or a buffer the name of its variable."""

    def set_name(self: Any, value: Any, name: str) -> None:
        handles = [value] if hasattr(type(value), "set_loc") else []
        if isinstance(value, tl.core.base_value):
            value._flatten_ir(handles)
        for handle in handles:
            handle.set_loc(self.builder.create_name_loc(name, handle.get_loc()))

    generator._maybe_set_loc_to_name = set_name


def _hold_nested_pointers_as_integers() -> None:
    """Avoids the type of a pointer to a pointer, on which MLIR would abort the process."""
    to_ir = tl.pointer_type.to_ir
    tl.pointer_type.to_ir = lambda self, builder: to_ir(
        tl.pointer_type(tl.int64) if self.element_ty.is_ptr() else self, builder
    )


def _promote_numbers_as_tensors() -> None:
    """Makes `tl.umulhi` and `tl.div_rn` give a number its own type before they promote."""
    legalize = tl.core.binary_op_type_legalization
    tl.core.binary_op_type_legalization = lambda lhs, rhs, semantic: legalize(
        semantic.to_tensor(lhs), semantic.to_tensor(rhs), semantic
    )


@triton.jit
def _compare_and_swap(x: tl.tensor, flip: tl.tensor, i: tl.constexpr) -> tl.tensor:
    """Does one step of a bitonic sort, and compares the directions as int32 and not as bool."""
    rank: tl.constexpr = tl.standard._log2(x.numel)
    bits = x.to(tl.standard._get_int_dtype(x.dtype.primitive_bitwidth, True), bitcast=True)
    partner = (bits ^ tl.xor_sum(bits, rank - 1 - i, True)).to(x.dtype, bitcast=True)
    is_second = tl.standard._indicator(rank, i)
    return tl.where((x > partner) != (flip ^ is_second), partner, x)


def _accept_unknown_autotune_names() -> None:
    """Lets an autotuner's `key` name something that is not an argument, as libraries do."""
    construct = triton.runtime.Autotuner.__init__

    @functools.wraps(construct)
    def construct_leniently(
        self: Any, fn: Any, arg_names: Any, configs: Any, key: Any, *args: Any, **kwargs: Any
    ) -> None:
        construct(self, fn, arg_names, configs, [], *args, **kwargs)
        self.keys = key

    triton.runtime.Autotuner.__init__ = construct_leniently
