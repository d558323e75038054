"""Restores the copies that Inductor drops although their source is later overwritten.

Inductor removes every `clone`, since nothing in a functional graph changes a tensor. But the graph
ends by writing to its inputs, one after another. Without the copies, a swap of two arguments, or
`previous.copy_(state); state += 1`, would read what it has just written.
"""

from __future__ import annotations

import operator
from typing import Any, cast

import torch
from torch.fx import Graph, Node

from piton.compat import patching
from piton.compat.inductor import module, on_npu

aten = torch.ops.aten

_post_grad = module("_inductor.fx_passes.post_grad")
_reinplace = module("_inductor.fx_passes.reinplace")


def _base(node: Node) -> Node:
    """Follows views back to the node that owns the memory."""
    while node.target is operator.getitem or _reinplace._is_view_op(node.target):
        node = node.all_input_nodes[0]
    return node


def _copy_of(operand: Node) -> Node:
    """Inserts a clone of `operand` as early as possible, so that it precedes any in-place write."""
    position = operand
    while position.next.op == "placeholder":
        position = position.next
    with operand.graph.inserting_after(position):
        copy = operand.graph.call_function(aten.clone.default, (operand,))
    value = operand.meta["val"]
    with value.fake_mode:
        copy.meta["val"] = value.clone()
    return copy


def _restore_copies(graph: Graph) -> None:
    updates = set(graph.find_nodes(op="call_function", target=aten.copy_.default))
    changed_inputs = {_base(update.all_input_nodes[0]) for update in updates}
    for node in list(graph.nodes):
        if not on_npu(node.meta.get("val")):
            continue
        if node.target in _reinplace.inplaceable_foreach_ops:
            # Run in place, the op would change its first tensor while a later result still needs
            # it.
            node.update_arg(0, torch.fx.map_arg(node.args[0], _copy_of))
        elif node in updates:
            target, source = cast("tuple[Node, Node]", node.args[:2])
            if source is not target and _base(source) in changed_inputs:
                node.update_arg(1, _copy_of(source))


def _reinplace_after_restoring(stock: Any, updater: Any, graph: Graph, **options: Any) -> None:
    _restore_copies(graph)
    stock(updater, graph, **options)


def register() -> None:
    parameters = "fake_tensor_updater graph [rewire_auto_functionalized_outputs]"
    for owner in (_post_grad, _reinplace):
        patching.wrap(owner, "reinplace_inplaceable_ops", parameters, _reinplace_after_restoring)
