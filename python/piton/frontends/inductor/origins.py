"""Attributes a generated kernel to the module and the source line that it came from."""

from __future__ import annotations

import os
import re
from collections import Counter
from collections.abc import Sequence
from typing import Any

import torch

from piton.compat.inductor.graph import MODULE_WRAPPER_ATTRIBUTES, Source

_TORCH = os.path.dirname(torch.__file__) + os.sep
_FRAME = re.compile(r'^\s*File "(.*)", line (\d+)', re.MULTILINE)
_COPIES = ("clone", "to_copy")  # these say little about a kernel, so they are listed last
# Dynamo names a module by the expression that reaches it: L['self']._modules['layers'][0].mlp
_STEP = re.compile(r"\['([^']*)'\]|\[(\d+)\]|\.(\w+)|, '([^']*)'\)")


def _plain(op: str) -> str:
    return op.strip("_").removeprefix("native_").removesuffix("_legit_no_training")


def _module_path(expression: str) -> str:
    steps = ["".join(groups) for groups in _STEP.findall(expression)]
    steps = [step for step in steps if step not in MODULE_WRAPPER_ATTRIBUTES]
    return ".".join(steps[1:] if steps[:1] in (["self"], ["fn"]) else steps)


def _line(stack: str) -> tuple[str, int]:
    """Returns the innermost frame outside PyTorch, or else the innermost frame."""
    frames = [(file, int(line)) for file, line in _FRAME.findall(stack)]
    outside = [frame for frame in frames if not frame[0].startswith(_TORCH)]
    return (outside or frames or [("", 0)])[-1]


def describe(main: Sequence[Source], fused: Sequence[Source], backward: bool) -> dict[str, Any]:
    """Returns a kernel's origin: the module and line that most of its `main` ops came from."""
    placed = [source for source in main if source.stack] or [Source("", "", "", "")]
    (module, kind), _ = Counter(source[1:3] for source in reversed(placed)).most_common(1)[0]
    own = [source for source in reversed(placed) if source.module == module]
    (file, line), _ = Counter(_line(source.stack) for source in own).most_common(1)[0]
    ops = dict.fromkeys(_plain(source.op) for source in (*own[::-1], *fused) if source.op)
    return {
        "module": _module_path(module),
        "module_type": kind.rpartition(".")[2],
        "file": file,
        "line": line,
        "ops": sorted(ops, key=_COPIES.__contains__),
        "backward": backward,
    }
