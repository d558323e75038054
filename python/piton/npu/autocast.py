"""Implements `torch.autocast("npu")`, with the casting rules that torch documents for GPUs."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

import torch

from piton.compat.torch import dispatcher

_KEY = "AutocastPrivateUse1"

_IN_LOW_PRECISION = (
    "addbmm addmm addmv addr baddbmm bmm chain_matmul conv1d conv2d conv3d conv_tbc "
    "conv_transpose1d.input conv_transpose2d.input conv_transpose3d.input convolution einsum "
    "gru_cell linalg_multi_dot linalg_vecdot linear lstm_cell matmul mm mv prelu rnn_relu_cell "
    "rnn_tanh_cell scaled_dot_product_attention"
)
_IN_FLOAT32 = (
    "acos asin binary_cross_entropy_with_logits cdist cosh cosine_embedding_loss "
    "cosine_similarity cumprod cumsum dist erfinv exp expm1 group_norm hinge_embedding_loss "
    "huber_loss kl_div l1_loss layer_norm linalg_vector_norm log log10 log1p log2 "
    "log_softmax.int logsumexp margin_ranking_loss mse_loss multi_margin_loss "
    "multilabel_margin_loss native_layer_norm nll_loss nll_loss2d norm.Scalar "
    "norm.ScalarOpt_dim pdist poisson_nll_loss pow.Scalar pow.Tensor_Scalar pow.Tensor_Tensor "
    "prod prod.dim_int reciprocal renorm rsqrt sinh smooth_l1_loss soft_margin_loss softmax.int "
    "softplus sum sum.dim_IntList tan triplet_margin_loss"
)
_IN_WIDEST_OPERAND = (
    "addcdiv addcmul atan2 bilinear cross dot grid_sampler index_put scatter_add tensordot vdot"
)

Rule = Callable[[Sequence[Any]], torch.dtype]


def _is_castable(value: Any) -> bool:
    return (
        isinstance(value, torch.Tensor)
        and value.device.type == "npu"
        and value.is_floating_point()
        and value.dtype != torch.float64
    )


def _cast(value: Any, dtype: torch.dtype) -> Any:
    if isinstance(value, list):
        return [_cast(item, dtype) for item in value]
    return value.to(dtype) if _is_castable(value) else value


def _low_precision(args: Sequence[Any]) -> torch.dtype:
    return torch.get_autocast_dtype("npu")


def _float32(args: Sequence[Any]) -> torch.dtype:
    return torch.float32


def _widest_operand(args: Sequence[Any]) -> torch.dtype:
    low = torch.get_autocast_dtype("npu")
    return low if all(a.dtype == low for a in args if _is_castable(a)) else torch.float32


def _run(overload: str, rule: Rule, /, *args: Any, **kwargs: Any) -> Any:
    with dispatcher.without_autocast():
        return dispatcher.aten_op(overload)(*_cast(list(args), rule(args)), **kwargs)


def register() -> None:
    dispatcher.register_fallback(torch.library.fallthrough_kernel, _KEY)
    for overloads, rule in (
        (_IN_LOW_PRECISION, _low_precision),
        (_IN_FLOAT32, _float32),
        (_IN_WIDEST_OPERAND, _widest_operand),
    ):
        for overload in overloads.split():
            dispatcher.register_kernel(overload, functools.partial(_run, overload, rule), _KEY)
