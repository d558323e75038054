"""Simulates the workloads of the validation set, without values, on any variant of a chip."""

from __future__ import annotations

import dataclasses
import functools
import math
from collections.abc import Mapping, Sequence

import torch

import piton
from piton import _core, chips, runtime
from piton.chips import Chip
from piton.errors import CapacityError, InvalidInputError
from piton.validation.kernels import Tensor
from piton.validation.measurements import Measurement, Workload
from piton.validation.scoring import Result


@dataclasses.dataclass(frozen=True)
class Prediction:
    time_us: float
    ratios: dict[str, float]
    roofline_us: float
    workload: Workload | None = None  # the fastest candidate


def _make(spec: Tensor) -> torch.Tensor:
    dtype = getattr(torch, spec.dtype)
    if spec.fill is None:
        return torch.empty(spec.elements, dtype=dtype, device="npu")
    if spec.fill == "uniform":
        values = torch.rand(spec.elements, generator=torch.Generator().manual_seed(spec.scale))
    else:
        values = torch.arange(1, spec.elements + 1) * (spec.scale if spec.fill == "ramp" else 0)
    return values.to(dtype).to("npu")


def _collect(workload: Workload, chip: Chip) -> list[runtime.Call]:
    if not runtime.is_started():
        piton.install()
    make = functools.cache(_make)
    active = runtime.current()
    with active.on_chip(chip), active.collecting() as collected:
        for call in workload.calls():
            args = [make(arg) if isinstance(arg, Tensor) else arg for arg in call.args]
            call.kernel[call.grid](*args, **call.constants)
    return collected


def fits(workload: Workload, chip: Chip) -> bool:
    try:
        for kernel, _, args in _collect(workload, chip):
            kernel.variant(args, chip, {})
    except CapacityError:
        return False
    return True


def time_calls(calls: Sequence[runtime.Call], chip: Chip, l2: str) -> Prediction:
    """The sum of the launches' times, and the pipe ratios of the longest."""
    device = runtime.current().device
    device.flush_l2(by_writing=l2 == "cold")
    for _ in range(2 if l2 == "loop" else 1):
        timings = []
        for kernel, grid, args in calls:
            _, timing = device.simulate(
                kernel.variant(args, chip, {}).binary,
                grid,
                kernel.core_args(args),
                1,
                _core.L2Start.carry,
                _core.Leaves.time,
            )
            timings += [timing] if timing else []
    longest = max(timings, key=lambda timing: timing.cycles)
    return Prediction(
        sum(timing.cycles for timing in timings) / chip.mhz,
        {pipe: busy for pipe, (busy, _) in longest.pipes.items()},
        _roofline_us(calls, sum(timing.cube_flops for timing in timings), chip),
    )


def _roofline_us(calls: Sequence[runtime.Call], flops: int, chip: Chip) -> float:
    """Each tensor crosses HBM once, or the Cube runs at its peak, whichever takes longer."""
    tensors = {id(arg): arg for call in calls for arg in call.args if torch.is_tensor(arg)}.values()
    in_fp32 = all(tensor.dtype == torch.float32 for tensor in tensors)
    slowdown = 2 * chip.number("costs.mmad_f32.per_unit") if in_fp32 else 1
    return chip.roofline_us(sum(tensor.nbytes for tensor in tensors), int(flops * slowdown))


def predict(row: Measurement, figures: Mapping[str, float] | None = None) -> Prediction:
    """The fastest of the row's candidates that fit, with some of its chip's figures replaced."""
    chip = _changed(row.chip, tuple(sorted((figures or {}).items())))
    best = Prediction(math.inf, {}, math.inf)
    for workload in row.candidates:
        try:
            made = time_calls(_collect(workload, chip), chip, row.l2)
        except CapacityError:
            continue
        if made.time_us < best.time_us:
            best = dataclasses.replace(made, workload=workload)
    return best


@functools.lru_cache(maxsize=16)
def _changed(name: str, figures: tuple[tuple[str, float], ...]) -> Chip:
    return chips.load(name).replacing(dict(figures)) if figures else chips.load(name)


def result_of(row: Measurement, held_out_us: float | None = None) -> Result:
    try:
        made = predict(row)
    except (
        Exception
    ) as error:  # The row's arguments reach Triton and PyTorch, which raise all kinds.
        raise InvalidInputError(f"{row.where or row.id}: {error}") from error
    if made.workload is None:
        raise InvalidInputError(f"{row.id}: every config overflows")
    return Result(row, made.time_us, held_out_us, made.workload.text, made.ratios, made.roofline_us)
