"""Keeps composite ops from rounding to 16 bits between the ops that torch decomposes them into."""

from __future__ import annotations

import functools
import inspect
from collections import Counter
from collections.abc import Callable
from typing import Any

import torch
from torch.nn import functional

from piton.compat.torch import dispatcher, torch_patches
from piton.npu import host_kernel
from piton.npu.rounding_once import RoundingOnce
from piton.npu.wide_types import HALF_FLOATS
from piton.npu.widening import tensors_in

Kernel = dispatcher.Kernel

# A real NPU runs these as one op in any dtype. Decomposed, attention would also hold the whole
# score matrix, which the CPU kernel avoids.
_FUSED = "rms_norm scaled_dot_product_attention"
_LOSSES = (
    "cosine_embedding_loss cross_entropy_loss ctc_loss hinge_embedding_loss kl_div l1_loss "
    "margin_ranking_loss nll_loss nll_loss2d nll_loss_nd poisson_nll_loss triplet_margin_loss"
)
# The forward pass of these is one op, but their gradients would use rounded statistics.
_NORMS = "_weight_norm batch_norm group_norm instance_norm layer_norm"
_OTHERS = (
    "bilinear cdist corrcoef cosine_similarity cov cumulative_trapezoid diff frobenius_norm "
    "gradient isclose ldexp linalg_cond linalg_matrix_norm linalg_norm linalg_vander linalg_vecdot "
    "nanmean pairwise_distance special_ndtr stft trapezoid trapz"
)
# The parts of these are matrix products, which should be reported with their flops.
_PRODUCTS = "chain_matmul linalg_matrix_power linalg_multi_dot matrix_power tensordot"
_RANDOM = "alpha_dropout feature_alpha_dropout feature_dropout"
# Torch builds these functions from several ops in Python.
_MASKED = "logsumexp mean normalize prod std var"
_FUNCTIONAL = (
    "gaussian_nll_loss kl_div local_response_norm lp_pool1d lp_pool2d lp_pool3d "
    "multilabel_soft_margin_loss normalize softsign tanhshrink triplet_margin_with_distance_loss"
)
_WEIGHTED_LOSSES = "huber_loss l1_loss mse_loss"  # Without a weight, each is one op.
_DIVISIONS = "__rdiv__ __rtruediv__"  # `2 / x` is `x.reciprocal() * 2`.


def _needs_no_graph(tensors: list[torch.Tensor]) -> bool:
    needs_gradient = torch.is_grad_enabled() and any(t.requires_grad for t in tensors)
    is_plain = all(map(dispatcher.is_plain, tensors))
    return is_plain and not needs_gradient and not dispatcher.has_forward_gradients()


def _fused_kernel(op: dispatcher.Op) -> Kernel:
    rounding_once = RoundingOnce(op.decompose, op, keeps_operands=True)

    def kernel(*args: Any, **kwargs: Any) -> Any:
        if _needs_no_graph(list(tensors_in((*args, *kwargs.values())))):
            return host_kernel.run(op, *args, **kwargs)
        # Dropout cannot be recomputed, and torch's own decomposition of attention uses fp32 too.
        has_dropout = len(args) > 4 and args[4] > 0
        return (op.decompose if has_dropout else rounding_once.call)(*args, **kwargs)

    return kernel


def _writing_kernel(op: dispatcher.Op) -> Kernel:
    """Returns the kernel for an overload that has `out=` or works in place."""

    def kernel(*args: Any, **kwargs: Any) -> Any:
        tensors = list(tensors_in((*args, *kwargs.values())))
        if not (any(t.dtype in HALF_FLOATS for t in tensors) and _needs_no_graph(tensors)):
            return op.decompose(*args, **kwargs)
        result = host_kernel.run(op, *args, **kwargs)
        torch.autograd.graph.increment_version(result)
        return result

    return kernel


def _einsum_kernel(op: dispatcher.Op) -> Kernel:
    rounding_once = RoundingOnce(op.decompose)

    def kernel(equation: str, tensors: list[torch.Tensor], **options: Any) -> Any:
        # Each axis that only one operand has, and the result lacks, is summed before the product.
        labels = Counter(filter(str.isalpha, equation))
        sums_first = "->" in equation and (1 in labels.values() or equation.count("...") == 1)
        is_one_product = len(tensors) <= 2 and not sums_first
        return (op.decompose if is_one_product else rounding_once.call)(
            equation, tensors, **options
        )

    return kernel


def _linear_kernel(op: dispatcher.Op) -> Kernel:
    rounding_once = RoundingOnce(op.decompose)

    def kernel(x: torch.Tensor, weight: torch.Tensor, bias: torch.Tensor | None = None) -> Any:
        if bias is None or x.dtype not in HALF_FLOATS or dispatcher.is_traced(x):
            return op.decompose(x, weight, bias)
        if weight.dim() != 2 or bias.dim() != 1:
            return rounding_once.call(x, weight, bias)
        # torch adds the bias inside the product only if the rows are contiguous.
        return op.decompose(x if x.dim() == 2 else x.contiguous(), weight, bias)

    return kernel


def _register(names: str, make: Callable[[dispatcher.Op], Kernel]) -> None:
    @functools.cache
    def kernel_for(overload: str) -> Kernel:
        op = dispatcher.aten_op(overload)
        signature = dispatcher.signature(op)
        writes = signature.name.endswith("_") or any(p.is_out for p in signature.parameters)
        return _writing_kernel(op) if writes else make(op)

    def run(overload: str, /, *args: Any, **kwargs: Any) -> Any:
        if not (replaced := dispatcher.replaced_overloads()):
            return kernel_for(overload)(*args, **kwargs)
        # A library's own kernels must run, whether they replace this op or one of its parts.
        op = dispatcher.aten_op(overload)
        if overload in replaced:
            return dispatcher.call_npu_kernel(op, *args, **kwargs)
        return op.decompose(*args, **kwargs)

    for name in names.split():
        for overload in (
            *dispatcher.decomposed_overloads(name),
            *dispatcher.decomposed_overloads(f"{name}_"),
        ):
            dispatcher.register_above_autograd(overload, functools.partial(run, overload))


def register() -> None:
    _register(_FUSED, _fused_kernel)
    _register(f"{_LOSSES} {_OTHERS}", lambda op: RoundingOnce(op.decompose, op).call)
    _register(_NORMS, lambda op: RoundingOnce(op.decompose, op, keeps_operands=True).call)
    _register(_PRODUCTS, lambda op: RoundingOnce(op.decompose).call)
    _register(_RANDOM, lambda op: RoundingOnce(op.decompose, is_random=True).call)
    _register("einsum", _einsum_kernel)
    _register("linear", _linear_kernel)


def _rounding_once(function: Kernel, min_tensors: int = 1) -> Kernel:
    """Wraps a Python function of torch, for calls that have at least `min_tensors` tensors."""
    rounding_once = RoundingOnce(function)
    parameters = list(inspect.signature(function).parameters)

    @functools.wraps(function)
    def call(*args: Any, **kwargs: Any) -> Any:
        # The caller's own distance function expects the dtype that the caller chose.
        if torch.compiler.is_compiling() or kwargs.get("distance_function") is not None:
            return function(*args, **kwargs)
        if "out" in parameters[: len(args)]:  # `out` is the last parameter.
            args, kwargs = args[:-1], kwargs | {"out": args[-1]}
        has_steps = len(list(tensors_in((*args, *kwargs.values())))) >= min_tensors
        return (rounding_once.call if has_steps else function)(*args, **kwargs)

    return call


def wrap_python_functions() -> None:
    for owner, names in (
        (functional, _FUNCTIONAL),
        (torch.masked, _MASKED),
        (torch.Tensor, _DIVISIONS),
    ):
        for name in names.split():
            torch_patches.wrap_function(owner, name, _rounding_once)
    weighted = functools.partial(_rounding_once, min_tensors=3)
    for name in _WEIGHTED_LOSSES.split():
        torch_patches.wrap_function(functional, name, weighted)
