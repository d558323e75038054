"""Checks each public function and kernel path on one device, for a board that has no pytest."""

from __future__ import annotations

import contextlib
import functools
import os
from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch import Tensor

from piton import hisa

Inputs = tuple[Tensor, Tensor, Tensor, Tensor]

# Q, H, D, L and dtype; then block_size, top_m and top_k.
_CASES = (
    ((8, 2, 16, 64, torch.float32), (8, 4, 16)),
    ((3, 5, 40, 700, torch.float16), (24, 6, 100)),
    ((4, 64, 128, 20_000, torch.bfloat16), (128, 64, 2048)),
)
_PAGE_SIZE = 64
_NEIGHBOUR_TOKENS = 37


@contextlib.contextmanager
def _environment(**variables: str) -> Iterator[None]:
    """Sets environment variables for the length of a block."""
    before = {name: os.environ.get(name) for name in variables}
    os.environ.update(variables)
    try:
        yield
    finally:
        for name, value in before.items():
            if value is None:
                del os.environ[name]
            else:
                os.environ[name] = value


def random_inputs(
    count: int, heads: int, depth: int, length: int, dtype: torch.dtype, seed: int
) -> Inputs:
    """Returns queries, keys, weights and positions on the CPU. The queries are the last tokens."""
    generator = torch.Generator().manual_seed(seed)
    queries = torch.randn(count, heads, depth, generator=generator).to(dtype)
    keys = torch.randn(length, depth, generator=generator).to(dtype)
    weights = torch.randn(count, heads, generator=generator)
    return queries, keys, weights, torch.arange(length - count, length, dtype=torch.int32)


def _plain(inputs: Inputs, device: str, **options: Any) -> Tensor:
    return hisa.hisa_select(*(each.to(device) for each in inputs), **options)


def _packed(inputs: Inputs, device: str, **options: Any) -> Tensor:
    queries, keys, weights, _ = inputs
    keys = torch.cat([keys[:_NEIGHBOUR_TOKENS] * 9, keys])
    bounds = torch.tensor([[0, 0, len(queries)], [0, _NEIGHBOUR_TOKENS, len(keys)]])
    moved = (each.to(device) for each in (queries, keys, weights, *bounds))
    return hisa.hisa_select_packed(*moved, **options)


def _decoded(
    inputs: Inputs, device: str, block_size: int, backend: str | None, **options: Any
) -> Tensor:
    queries, keys, weights, positions = (each.to(device) for each in inputs)
    pages = -(-len(keys) // _PAGE_SIZE)
    cache = hisa.PagedKeyCache(keys.new_zeros(pages, _PAGE_SIZE, keys.shape[1]))
    table = torch.arange(pages, dtype=torch.int32).flip(0)[None].to(device)
    state = hisa.DecodeState(
        cache, table, table.new_zeros(1), block_size=block_size, backend=backend
    )
    for part in keys.tensor_split([len(keys) // 2, len(keys) - 1]):
        state.append(part[None])
    return state.select(queries, weights, positions, **options)


def _passes(title: str, run: Callable[[], None]) -> bool:
    try:
        run()
    except Exception as error:  # a board's toolchain raises errors of its own
        print(f"FAILED  {title}: {type(error).__name__}: {error}", flush=True)
        return False
    print(f"ok      {title} ({hisa.last_backend()})", flush=True)
    return True


def self_test(device: str, backend: str | None, seed: int) -> bool:
    """Prints a line for each check, and returns whether all passed."""
    has_paths = (backend or hisa.available_backends(device)[0]) == "triton"
    paths = {", fused": "1", ", unfused": "0"} if has_paths else {"": ""}
    forms: dict[str, Callable[..., Tensor]] = {
        "plain": _plain,
        "packed": _packed,
        "decode": _decoded,
    }

    def check(form: str, inputs: Inputs, numbers: tuple[int, int, int], switch: str) -> None:
        options: dict[str, Any] = dict(zip(("block_size", "top_m", "top_k"), numbers, strict=True))
        options["sorted"] = form == "packed"
        with _environment(HISA_USE_FUSED_BLOCKS=switch, HISA_USE_FUSED_TOPK=switch):
            result = forms[form](inputs, device, backend=backend, **options)
        hisa.check_selection(result, *inputs, **options)

    results = [
        _passes(
            f"{form}{path}: Q={shape[0]} H={shape[1]} D={shape[2]} L={shape[3]}",
            functools.partial(check, form, random_inputs(*shape, seed), numbers, switch),
        )
        for shape, numbers in _CASES
        for form in forms
        for path, switch in paths.items()
    ]
    print(f"{sum(results)} of {len(results)} checks passed on {device}")
    return all(results)
