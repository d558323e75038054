"""Generates the program for a seed."""

import contextlib
import dataclasses

import torch

from random_programs import contractions, elementwise, movement
from random_programs.draft import ROUNDING, Draft, UnsuitableError
from random_programs.program import Program

# These are the relative frequencies of the kinds of statement.
_WEIGHTS = {
    elementwise.index_arithmetic: 10,
    elementwise.integer_arithmetic: 8,
    elementwise.comparison: 4,
    elementwise.logic: 2,
    elementwise.selection: 4,
    elementwise.cast: 8,
    elementwise.exact_float_arithmetic: 10,
    elementwise.smooth_float_arithmetic: 8,
    elementwise.constant: 1,
    movement.view: 14,
    movement.reinterpretation: 1,
    movement.rearrangement: 9,
    movement.view_of_padding: 4,
    movement.concatenation: 4,
    movement.gather: 8,
    movement.scatter: 5,
    movement.write_in_place: 10,
    contractions.exact_reduction: 7,
    contractions.float_reduction: 6,
    contractions.scan: 4,
    contractions.product: 5,
    contractions.attention: 0.6,
    contractions.convolution: 1.5,
    contractions.pooling: 1.5,
}


def generate(seed):
    draft = Draft(seed)
    wanted = draft.random.randint(4, 9)
    while wanted:
        (statement,) = draft.random.choices(list(_WEIGHTS), list(_WEIGHTS.values()))
        with contextlib.suppress(UnsuitableError):
            statement(draft)
            wanted -= 1

    read = {x.name for line in draft.body for x in draft.operands(line.rpartition(" = ")[2])}
    # Most intermediate values are left out, so that the ops around them fuse.
    outputs = {
        name: x.error
        for name, x in draft.variables.items()
        if name not in draft.inputs and (name not in read or draft.chance(0.15))
    }
    program = Program(draft.inputs, tuple(draft.body), outputs, draft.calls, None)
    program = program.without_unused_inputs()
    return _with_gradients(draft, program) if draft.has_gradients else program


def _with_gradients(draft, program):
    """Makes the program check gradients, unless autograd refuses it or one is not finite."""
    dtypes = [x.dtype for x in draft.variables.values() if x.tensors[0].requires_grad]
    rounding = max(ROUNDING[dtype] for dtype in [torch.float32, *dtypes])
    differentiated = dataclasses.replace(program, gradient_tolerance=max(8 * rounding, 3e-4))
    for call in range(program.calls):
        try:
            results = differentiated.results(program.function(), call, None)
        except RuntimeError:
            return program
        if not all(each.isfinite().all() for name, each in results.items() if ".grad" in name):
            return program
    return differentiated
