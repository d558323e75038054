"""Inductor's cache on disk: what its keys lack, what it must not hold, and damaged files."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch

from piton.compat.inductor import module
from piton.compat.inductor.graph import source_of
from piton.support.files import write_whole


def missing_from_keys(nodes: Sequence[torch.fx.Node]) -> object:
    """What changes the code for a graph with these nodes, and is in none of PyTorch's keys."""
    autocast = [
        (torch.is_autocast_enabled(device), torch.get_autocast_dtype(device))
        for device in ("npu", "cpu")
    ]
    # Each launch names its source line. The first values of dynamic sizes decide the order of a
    # kernel's axes, and which reductions are split.
    values = [node.meta.get("example_value") for node in nodes if node.op == "placeholder"]
    hints = [value.node.hint for value in values if isinstance(value, torch.SymInt)]
    return autocast, torch.get_default_dtype(), list(map(source_of, nodes)), hints


def may_hold(nodes: Sequence[torch.fx.Node]) -> bool:
    """False for a graph with a user's op or kernel.

    No key covers the Python that defines such an op and its gradient. And generated code names a
    user's kernel by a number, which tracing gives it and which lasts only as long as the process.
    """
    kernels = module("_higher_order_ops.triton_kernel_wrap")
    launches = (kernels.triton_kernel_wrapper_mutation, kernels.triton_kernel_wrapper_functional)
    for node in nodes:
        op = getattr(node.target, "overloadpacket", node.target)
        if isinstance(op, torch._ops.OpOverloadPacket):
            if not op._qualified_op_name.startswith(("aten::", "prims::")):
                return False
        elif op in launches:
            return False
    return True


def _write(
    path: str, content: str | bytes, make_dirs: bool = False, encode_utf_8: bool = True
) -> None:
    """Inductor's own leaves its hidden file behind on a full disk, and does not name the place."""
    if make_dirs:
        Path(path).parent.mkdir(parents=True, exist_ok=True)
    write_whole(Path(path), content)


def _mend(path: str, code: str) -> None:
    with contextlib.suppress(OSError):
        if Path(path).read_bytes().strip() == code.encode(errors="backslashreplace").strip():
            return
    _write(path, code, make_dirs=True)


@functools.cache
def keep_whole() -> None:
    """Inductor runs whatever file has the right name in its cache, even one that was cut short.

    So generated code is compared with its file before that is run, and written again if need be.
    """
    codecache, graph = (
        module("_inductor.codecache"),
        module("_inductor.output_code").CompiledFxGraph,
    )
    write_new, write_cached = codecache.PyCodeCache.write, graph.write_to_disk

    def write(code: str, extra: str = "") -> tuple[str, str]:
        key, path = write_new(code, extra)
        _mend(path, code)
        return key, path

    def write_to_disk(self: Any) -> str:
        path: str = write_cached(self)
        _mend(path, self.source_code)
        return path

    codecache.write_atomic = _write
    codecache.PyCodeCache.write = staticmethod(write)
    graph.write_to_disk = write_to_disk
