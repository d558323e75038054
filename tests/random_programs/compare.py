"""Runs a program compiled and eagerly, and says where the two disagree."""

import dataclasses
import gc
import re

import torch


@dataclasses.dataclass
class Outcome:
    """What a compiled program did: the results of its calls, up to any error."""

    results: dict[tuple[int, str], torch.Tensor]
    error: Exception | None = None


def _all_results(program, function, device):
    return {
        (call, name): result
        for call in range(program.calls)
        for name, result in program.results(function, call, device).items()
    }


def run_eagerly(program):
    return _all_results(program, program.function(), None)


def run_compiled(program, device):
    """Runs the program compiled. On the CPU, that uses stock Inductor's C++ back end."""
    torch.compiler.reset()
    if program.has_far_inputs:
        gc.collect()  # or earlier programs' storages would fill the chip's HBM
    compiled = torch.compile(program.function(), fullgraph=True, dynamic=program.calls > 1)
    # No program is compiled twice, so the caches would only cost time.
    with (
        torch._inductor.config.patch(fx_graph_cache=False),
        torch._functorch.config.patch(enable_autograd_cache=False),
    ):
        try:
            return Outcome(_all_results(program, compiled, device))
        except Exception as error:
            return Outcome({}, error)


def _difference(program, name, actual, expected):
    """Describes the first element that differs by more than rounding explains, if there is one."""
    if actual is None:
        return "is missing"
    if (actual.shape, actual.dtype) != (expected.shape, expected.dtype):
        return (
            f"is {actual.dtype} {list(actual.shape)}, not {expected.dtype} {list(expected.shape)}"
        )
    if expected.is_floating_point() and expected.numel():
        allowed = program.outputs.get(name, 0.0)
        if name.endswith(".grad"):
            allowed = program.gradient_tolerance * max(expected.abs().max().item(), 4.0)
        wrong = ~torch.isclose(actual.double(), expected.double(), 0, allowed, equal_nan=True)
    else:
        wrong = actual != expected
    if not wrong.any():
        return None
    at = tuple(wrong.nonzero()[0].tolist())
    return (
        f"differs in {wrong.sum().item()} of {wrong.numel()} elements; "
        f"{list(at)} is {actual[at].item()}, not {expected[at].item()}"
    )


def _differences(program, actual, expected):
    found = {key: _difference(program, key[1], actual.get(key), expected[key]) for key in expected}
    return {key: text for key, text in found.items() if text}


def _summary(error):
    lines = str(error).strip().splitlines() or [""]
    return f"{type(error).__name__}: {' '.join(lines[:2])[:300]}"


def _words(error):
    """Returns the words of an error's message, which are the same on any device and run."""
    return set(re.findall(r"[A-Za-z_]+", _summary(error).replace("npu", "cpu")))


def disagreement(program, outcome, expected):
    """Describes how a compiled program's outcome differs from eager mode's, or returns None."""
    if outcome.error:
        return _summary(outcome.error)
    differences = _differences(program, outcome.results, expected)
    texts = [f"{name} of call {call} {text}" for (call, name), text in differences.items()]
    return "; ".join(texts[:2]) or None


def is_shared_by_stock_inductor(program, outcome, expected):
    """Whether Inductor on the CPU raises the same error, or gives the same wrong values.

    The result is None if Inductor raises some other error, which hides the answer.
    """
    stock = run_compiled(program, "cpu")
    if stock.error:
        return True if outcome.error and _words(outcome.error) == _words(stock.error) else None
    if outcome.error:
        return False
    wrong = _differences(program, outcome.results, expected).keys()
    if not wrong <= _differences(program, stock.results, expected).keys():
        return False
    theirs = {key: stock.results[key] for key in wrong if key in stock.results}
    return not _differences(program, outcome.results, theirs)


def check(program):
    """Returns the disagreement between the npu and eager mode, or None."""
    return disagreement(program, run_compiled(program, "npu"), run_eagerly(program))
