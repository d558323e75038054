"""Keeps Inductor from writing a result into an input's memory while that result is still needed.

Inductor runs a scatter in place on any input that the graph changes anyway. In
`old = x.clone(); x += 1; old[0] = 5; return old`, it would therefore return `x` itself.
"""

from __future__ import annotations

import dataclasses
import functools
import operator
from collections.abc import Callable

import torch
from torch.fx import Node

from piton.compat.inductor import module, on_npu

_reinplace = module("_inductor.fx_passes.reinplace")


def _is_meant_to_alias(output: Node, position: int) -> bool:
    """Whether eager mode, too, returns an input or a view of one at this position."""
    description = output.meta["desc"][position] if "desc" in output.meta else None
    if not isinstance(description, module("_functorch._aot_autograd.descriptors").PlainAOTOutput):
        return False
    returned = module("_guards").TracingContext.get().fw_metadata.output_info[description.idx]
    return returned.output_type.name in ("is_input", "alias_of_input")


def _is_needed_later(scatter: Node, target: Node) -> bool:
    """Whether the scatter's result, or a possible alias, is live after `target` is updated."""
    aliases = [scatter]
    while aliases:
        alias = aliases.pop()
        for user in alias.users:
            if user.op == "output":
                returned = torch.utils._pytree.tree_leaves(user.args)
                positions = [at for at, each in enumerate(returned) if each is alias]
                if not all(_is_meant_to_alias(user, at) for at in positions):
                    return True
            elif user.target is torch.ops.aten.copy_.default and user.args[0] is not target:
                return True
            elif _may_share_memory(user, alias):
                aliases.append(user)
    return False


def _may_share_memory(user: Node, operand: Node) -> bool:
    is_view = user.target is operator.getitem or _reinplace._is_view_op(user.target)
    return (is_view or user.target in _reinplace.inplaceable_ops) and user.args[0] is operand


def _may_run_in_place(stock: Callable[[Node], bool], scatter: Node) -> bool:
    target = scatter.all_input_nodes[0]
    is_input = target.op in ("placeholder", "get_attr") and on_npu(target.meta.get("val"))
    return stock(scatter) and not (is_input and _is_needed_later(scatter, target))


def register() -> None:
    for op, rule in _reinplace.inplaceable_ops.items():
        check = functools.partial(_may_run_in_place, rule.extra_check)
        _reinplace.inplaceable_ops[op] = dataclasses.replace(rule, extra_check=check)
