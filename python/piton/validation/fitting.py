"""Bounded, robust least squares for a model that is slow to run and has no derivatives."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Mapping, Sequence

import numpy as np
from numpy.typing import NDArray

from piton.chips import Figure

Array = NDArray[np.float64]

_PROBE = -0.05  # the step of a finite difference, in log units
_TYPICAL_ERROR = 0.05  # errors far beyond this pull no harder than one of this size
_PRIOR_WEIGHT = 0.01  # moving a figure by a factor of e costs as much as one error of 10%


@dataclasses.dataclass(frozen=True)
class Parameter:
    key: str
    prior: float
    low: float
    high: float
    why: str
    chip: str = ""  # if it belongs to one chip


@dataclasses.dataclass(frozen=True)
class Point:
    """Values, their residuals, and how each residual moves with the logarithm of each value."""

    values: Array
    errors: Array
    jacobian: Array

    def only(self, kept: NDArray[np.bool_]) -> Point:
        return Point(self.values, self.errors[kept], self.jacobian[kept])

    def extrapolate(self, values: Array) -> Array:
        return np.asarray(self.errors + self.jacobian @ np.log(values / self.values), np.float64)


def survey(residuals: Callable[[Array], Array], values: Array) -> Point:
    errors = residuals(values)
    probes = values * np.exp(_PROBE * np.eye(len(values)))
    slopes = [(residuals(probe) - errors) / _PROBE for probe in probes]
    return Point(values, errors, np.stack(slopes, axis=1))


def _loss(errors: Array, logs: Array) -> float:
    soft = 2 * _TYPICAL_ERROR * (np.hypot(errors, _TYPICAL_ERROR) - _TYPICAL_ERROR)
    return float(soft.sum() + _PRIOR_WEIGHT * (logs**2).sum())


def _best_step(errors: Array, jacobian: Array, logs: Array, low: Array, high: Array) -> Array:
    """Minimises the loss of the linearised model, by reweighted coordinate descent."""
    step = np.zeros_like(logs)
    for _ in range(40):
        for i, column in enumerate(jacobian.T):
            left = errors + jacobian @ step
            pull = column * _TYPICAL_ERROR / np.hypot(left, _TYPICAL_ERROR)
            gradient = pull @ left + _PRIOR_WEIGHT * (logs[i] + step[i])
            moved = step[i] - gradient / (pull @ column + _PRIOR_WEIGHT)
            step[i] = np.clip(moved, low[i] - logs[i], high[i] - logs[i])
    return step


def minimise(
    parameters: Sequence[Parameter], residuals: Callable[[Array], Array], start: Point, rounds: int
) -> Array:
    """Gauss-Newton steps within a trust region, with the Jacobian corrected by Broyden's rule."""
    priors, lows, highs = np.array([(each.prior, each.low, each.high) for each in parameters]).T
    low, high = np.log(lows / priors), np.log(highs / priors)
    logs, errors, jacobian = np.log(start.values / priors), start.errors, start.jacobian
    reach = 0.3  # as a share of the range between the bounds
    for _ in range(rounds):
        near = (
            np.maximum(low, logs - reach * (high - low)),
            np.minimum(high, logs + reach * (high - low)),
        )
        step = _best_step(errors, jacobian, logs, *near)
        if np.abs(step).max() < 1e-3:
            break
        tried = residuals(priors * np.exp(logs + step))
        jacobian = jacobian + np.outer(tried - errors - jacobian @ step, step) / (step @ step)
        if _loss(tried, logs + step) < _loss(errors, logs):
            logs, errors = logs + step, tried
        else:
            reach /= 2
    return np.array([float(f"{value:.3g}") for value in priors * np.exp(logs)])


def chip_file(comment: str, extends: str, figures: Mapping[str, Figure]) -> str:
    def quoted(text: str) -> str:
        return (
            '"'
            + "".join(f"\\U{ord(c):08x}" if c in '"\\\x7f' or c < " " else c for c in text)
            + '"'
        )

    lines = [f"# {comment}", "format = 1", f"extends = {quoted(extends)}", ""]
    for key, figure in figures.items():
        lines.append(
            f'{key} = {{ value = {figure.value:g}, basis = "{figure.basis}", '
            f"source = {quoted(figure.source)} }}"
        )
    return "\n".join(lines) + "\n"
