"""Makes Inductor's disk cache safe: completes its keys, excludes graphs, and repairs its files."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch

from piton.compat import patching
from piton.compat.inductor import module
from piton.compat.inductor.graph import source_of
from piton.support.files import write_whole


def missing_from_keys(nodes: Sequence[torch.fx.Node]) -> object:
    """Returns the settings that change a graph's generated code but are in none of
    PyTorch's keys.
    """
    autocast = [
        (torch.is_autocast_enabled(device), torch.get_autocast_dtype(device))
        for device in ("npu", "cpu")
    ]
    # Each launch records its source line. The first values of dynamic sizes (the hints) decide the
    # order of a kernel's axes, and which reductions are split.
    values = [node.meta.get("example_value") for node in nodes if node.op == "placeholder"]
    hints = [value.node.hint for value in values if isinstance(value, torch.SymInt)]
    return autocast, torch.get_default_dtype(), list(map(source_of, nodes)), hints


def is_cacheable(nodes: Sequence[torch.fx.Node]) -> bool:
    """Whether a graph may be cached, which is so unless it calls a user's op or kernel.

    No key covers the Python that defines such an op and its gradient. And generated code refers to
    a user's kernel by a number that tracing assigns, which is valid only in this process.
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
    """Writes a cache file atomically, in place of Inductor's `write_atomic`.

    On a full disk, Inductor's version leaves its temporary file behind and does not name the path.
    """
    if make_dirs:
        Path(path).parent.mkdir(parents=True, exist_ok=True)
    write_whole(Path(path), content)


def _repair(path: str, code: str) -> None:
    """Rewrites the file at `path` unless it already holds `code`."""
    with contextlib.suppress(OSError):
        if Path(path).read_bytes().strip() == code.encode(errors="backslashreplace").strip():
            return
    _write(path, code, make_dirs=True)


@functools.cache
def repair_damaged_files() -> None:
    """Patches Inductor to compare generated code with its cached file before that file is run.

    Inductor runs whatever file has the right name in its cache, even one that is truncated.
    """
    codecache, graph = (
        module("_inductor.codecache"),
        module("_inductor.output_code").CompiledFxGraph,
    )

    def write(stock: Any, source_code: str, extra: str = "") -> tuple[str, str]:
        key, path = stock(source_code, extra)
        _repair(path, source_code)
        return key, path

    def write_to_disk(stock: Any, self: Any) -> str:
        path: str = stock(self)
        _repair(path, self.source_code)
        return path

    patching.replace(codecache, "write_atomic", "path_ content make_dirs encode_utf_8", _write)
    patching.wrap(codecache.PyCodeCache, "write", "source_code extra", write)
    patching.wrap(graph, "write_to_disk", "self", write_to_disk)
