"""Detects autotuned kernels that update a tensor in place, which a chip repeats in each trial."""

from __future__ import annotations

import warnings
from typing import Any

import numpy as np
import torch

from piton import runtime
from piton.errors import Error, InvalidInputError
from piton.frontends.triton.equivalence.sandbox import Sandbox
from piton.runtime import Call
from piton.runtime.arguments import tensor_of
from piton.runtime.memory_use import memory_of


def updated_tensors(call: Call) -> dict[str, torch.Tensor]:
    """Returns the arguments whose storage the launch both reads and writes."""
    memory = memory_of(call)
    kernel: Any = call.kernel
    return {
        name: tensor
        for name, tensor in zip(kernel.src.fn.arg_names, map(tensor_of, call.args), strict=False)
        if tensor is not None
        and tensor.untyped_storage().data_ptr() in memory.reads & memory.writes
    }


def report_updates(call: Call, restored: set[int]) -> None:
    """Warns of tensors that trials would corrupt on a chip, or raises under `--check`.

    Piton's trials leave tensors unchanged, which would hide that fault. The launch has just run,
    and `restored` holds the addresses of the storages that hooks reset.
    """
    updated = {
        name: tensor
        for name, tensor in updated_tensors(call).items()
        if tensor.untyped_storage().data_ptr() not in restored
    }
    if not updated:
        return
    kernel = call.kernel
    message = (
        f"the kernel reads and writes {', '.join(updated)}. On a chip, each autotuning trial "
        "would update it again, unless restore_value or reset_to_zero names it"
    )
    if runtime.current().settings.check and memory_of(call).is_known:
        sandbox = Sandbox(call)
        before, after = sandbox.contents, sandbox.run(call, sandbox.contents)
        storages = map(sandbox.index_of, updated.values())
        if not all(np.array_equal(before[index], after[index]) for index in storages):
            raise InvalidInputError(message, kernel.name, kernel.file, kernel.line)
    warnings.warn_explicit(
        str(Error(message, kernel.name)), RuntimeWarning, kernel.file, kernel.line
    )
