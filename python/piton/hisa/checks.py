"""Validates the arguments of HISA's public functions, without reading any tensor's values."""

from __future__ import annotations

from collections.abc import Sequence
from numbers import Integral
from typing import Any

import torch
from torch import Tensor

from piton.errors import InvalidInputError, LimitError
from piton.hisa.request import Blocks, Keys, Request

FLOATS = (torch.float32, torch.float16, torch.bfloat16)
FP8 = torch.float8_e4m3fn
OPERANDS = (*FLOATS, FP8)
INDICES = (torch.int32, torch.int64)
# This leaves room for a tile or a block past the end in 32-bit token arithmetic.
MAX_TOKENS = 2**30


def _name(dtype: torch.dtype) -> str:
    return str(dtype).removeprefix("torch.")


def tensor(
    name: str,
    value: object,
    shape: Sequence[int | str],
    dtypes: Sequence[torch.dtype],
    same_device_as: Tensor | None = None,
) -> Tensor:
    """Returns `value` if it is a tensor of this shape, dtype and device, and otherwise raises.

    A string in `shape` matches any extent.
    """
    if not isinstance(value, Tensor):
        raise InvalidInputError(f"{name} must be a tensor, not {type(value).__name__}")
    if value.layout != torch.strided:
        raise InvalidInputError(f"{name} must be a dense tensor, not {value.layout}")
    if value.dim() != len(shape) or any(
        not isinstance(wanted, str) and wanted != extent
        for wanted, extent in zip(shape, value.shape, strict=True)
    ):
        wanted = ", ".join(map(str, shape))
        raise InvalidInputError(f"{name} must have shape [{wanted}], not {list(value.shape)}")
    if value.dtype not in dtypes:
        wanted = " or ".join(map(_name, dtypes))
        raise InvalidInputError(f"{name} must be {wanted}, not {_name(value.dtype)}")
    if same_device_as is not None and value.device != same_device_as.device:
        raise InvalidInputError(
            f"{name} is on {value.device}, but the keys are on {same_device_as.device}"
        )
    return value.detach() if value.requires_grad else value


def indices(name: str, value: object, shape: Sequence[int | str], same_device_as: Tensor) -> Tensor:
    """Like `tensor`, but returns contiguous int32. Values beyond its range saturate."""
    checked = tensor(name, value, shape, INDICES, same_device_as)
    if checked.dtype != torch.int32:
        checked = checked.clamp(-1, 2**31 - 1).to(torch.int32)
    return checked.contiguous()


def count(name: str, value: object, minimum: int) -> int:
    if isinstance(value, bool) or not isinstance(value, int | Integral):
        raise InvalidInputError(f"{name} must be an integer, not {type(value).__name__}")
    number = int(value)
    if number < minimum:
        raise InvalidInputError(f"{name} must be at least {minimum}, not {number}")
    return number


def tokens(name: str, value: object, minimum: int) -> int:
    number = count(name, value, minimum)
    if number > MAX_TOKENS:
        raise LimitError(f"{name} is {number}, but HISA takes at most {MAX_TOKENS}")
    return number


def flat_keys(keys: object, key_scales: object) -> Keys:
    data = tensor("keys", keys, ("L", "D"), OPERANDS).contiguous()
    length = data.shape[0]
    if length > MAX_TOKENS:
        raise LimitError(f"there are {length} keys, but HISA takes at most {MAX_TOKENS}")
    if key_scales is None:
        return Keys(data, length)
    scales = tensor("key_scales", key_scales, (length,), (torch.float32,), data)
    return Keys(data, length, scales.contiguous())


def queries_for(keys: Keys, queries: object) -> Tensor:
    dtypes = OPERANDS if keys.data.dtype == FP8 else (keys.data.dtype,)
    checked = tensor("queries", queries, ("Q", "H", keys.depth), dtypes, keys.data)
    if 0 in checked.shape[1:]:
        raise InvalidInputError(f"H and D must be at least 1, but queries is {list(checked.shape)}")
    return checked.contiguous()


def request(
    queries: object,
    keys: Keys,
    weights: object,
    positions: object,
    blocks: Blocks,
    *,
    top_m: object,
    top_k: object,
    sorted: bool,
    query_sequences: Tensor | None = None,
    means: Tensor | None = None,
    packed_indices: bool = False,
) -> Request:
    queries = queries_for(keys, queries)
    weights = tensor("weights", weights, queries.shape[:2], FLOATS, keys.data).contiguous()
    checked_positions = None
    if positions is not None:
        checked_positions = tensor(
            "query_positions", positions, queries.shape[:1], INDICES, keys.data
        )
        checked_positions = checked_positions.contiguous()
    max_blocks = max(2, -(-keys.max_length // blocks.size))
    return Request(
        queries,
        weights,
        keys,
        blocks,
        min(count("top_m", top_m, 2), max_blocks),
        tokens("top_k", top_k, 1),
        checked_positions,
        query_sequences,
        means,
        bool(sorted),
        bool(packed_indices),
    )


def plain_request(
    queries: object,
    keys: object,
    weights: object,
    positions: object,
    key_scales: object,
    *,
    block_size: object,
    **choice: Any,
) -> Request:
    """Returns the request for one sequence. `choice` holds `top_m`, `top_k` and `sorted`."""
    flat = flat_keys(keys, key_scales)
    blocks = Blocks.evenly(flat, tokens("block_size", block_size, 1))
    return request(queries, flat, weights, positions, blocks, **choice)
