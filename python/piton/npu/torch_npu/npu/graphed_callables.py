"""Implements `make_graphed_callables`, which replays a function's forward and backward passes."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import torch

from piton.compat.torch import dispatcher

from .graphs import NPUGraph, Pool, graph, graph_pool_handle

__all__ = ["make_graphed_callables"]

Function = Callable[..., Any]


class _Graphed:
    """The two graphs of one function, and the tensors that they read and write."""

    def __init__(self, function: Function, sample_args: Any, allow_unused: bool) -> None:
        self._function, self._sample_args, self._allow_unused = function, sample_args, allow_unused
        self._arguments = dispatcher.flatten(sample_args)[0]
        if not all(isinstance(argument, torch.Tensor) for argument in self._arguments):
            raise TypeError("sample_args may hold only tensors")
        is_module = isinstance(function, torch.nn.Module)
        self._parameters = list(function.parameters()) if is_module else []  # type: ignore[attr-defined]
        self._inputs = [*self._arguments, *self._parameters]
        self._forward, self._backward = NPUGraph(), NPUGraph()

    def warm_up(self) -> None:
        outputs = dispatcher.flatten(self._function(*self._sample_args))[0]
        self._gradients_of(outputs, _seeds_for(outputs))

    def capture(self, pool: Pool) -> None:
        with graph(self._forward, pool):
            outputs, self._unflatten = dispatcher.flatten(self._function(*self._sample_args))
        self.seeds = _seeds_for(outputs)
        with graph(self._backward, pool):
            self.gradients = self._gradients_of(outputs, self.seeds)
        self.outputs = [output.detach() for output in outputs]

    def _gradients_of(self, outputs: Sequence[Any], seeds: Sequence[Any]) -> list[Any]:
        """Returns the gradient of each input, or None if it needs none."""
        pairs = [(y, seed) for y, seed in zip(outputs, seeds, strict=True) if seed is not None]
        sources = [x for x in self._inputs if x.requires_grad]
        if not pairs or not sources:
            return [None] * len(self._inputs)
        wanted, given = zip(*pairs, strict=True)
        found = iter(torch.autograd.grad(wanted, sources, given, allow_unused=self._allow_unused))
        return [next(found) if x.requires_grad else None for x in self._inputs]

    def __call__(self, *args: Any) -> Any:
        apply: Function = _Replay.apply
        return self._unflatten(apply(self, *dispatcher.flatten(args)[0], *self._parameters))

    def run_forward(self, inputs: Sequence[torch.Tensor]) -> tuple[torch.Tensor, ...]:
        _fill(self._arguments, inputs[: len(inputs) - len(self._parameters)])
        self._forward.replay()
        return tuple(output.detach() for output in self.outputs)

    def run_backward(self, seeds: Sequence[torch.Tensor]) -> list[torch.Tensor | None]:
        _fill(self.seeds, seeds)
        self._backward.replay()
        return [None if gradient is None else gradient.detach() for gradient in self.gradients]


def _seeds_for(outputs: Sequence[torch.Tensor]) -> list[torch.Tensor | None]:
    return [torch.zeros_like(output) if output.requires_grad else None for output in outputs]


def _fill(statics: Sequence[torch.Tensor | None], given: Sequence[torch.Tensor]) -> None:
    for static, tensor in zip(statics, given, strict=True):
        if static is not None and not static.is_set_to(tensor):
            static.detach().copy_(tensor)


class _Replay(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, graphed: _Graphed, *inputs: torch.Tensor) -> Any:
        ctx.graphed = graphed
        return graphed.run_forward(inputs)

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx: Any, *seeds: torch.Tensor) -> Any:
        return None, *ctx.graphed.run_backward(seeds)


def _replace_forward(module: torch.nn.Module, graphed: _Graphed) -> torch.nn.Module:
    """Has the module use its graphs for as long as it stays in the mode, training or not."""
    eager, was_training = module.forward, module.training

    def forward(*args: Any) -> Any:
        return (graphed if module.training == was_training else eager)(*args)

    module.forward = forward
    return module


def make_graphed_callables(
    callables: Function | tuple[Function, ...],
    sample_args: tuple[Any, ...],
    num_warmup_iters: int = 3,
    allow_unused_input: bool = False,
    pool: Pool | None = None,
) -> Any:
    if torch.is_autocast_enabled("npu") and torch.is_autocast_cache_enabled():
        raise RuntimeError("make_graphed_callables needs autocast's cache_enabled=False")
    if not isinstance(callables, tuple):
        options = (num_warmup_iters, allow_unused_input, pool)
        return make_graphed_callables((callables,), (sample_args,), *options)[0]
    pool, results = pool or graph_pool_handle(), []
    for function, args in zip(callables, sample_args, strict=True):
        graphed = _Graphed(function, args, allow_unused_input)
        for _ in range(num_warmup_iters):
            graphed.warm_up()
        graphed.capture(pool)
        is_module = isinstance(function, torch.nn.Module)
        results.append(_replace_forward(function, graphed) if is_module else graphed)  # type: ignore[arg-type]
    return tuple(results)
