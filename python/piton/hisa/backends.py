"""Chooses the back end that serves a request."""

from __future__ import annotations

import torch
from torch import Tensor

from piton.errors import InvalidInputError, UnsupportedError
from piton.hisa import cpu_backend, cuda, reference_backend, triton_backend
from piton.hisa.request import Backend, Blocks, Keys, Request

# In order of preference. The reference runs on any device, but only when it is asked for.
_BY_DEVICE: dict[str, tuple[str, ...]] = {
    "cpu": ("cpu",),
    "npu": ("triton",),
    "cuda": ("cuda", "triton"),
}
_BACKENDS: dict[str, Backend] = {
    "cpu": cpu_backend,
    "cuda": cuda,
    "reference": reference_backend,
    "triton": triton_backend,
}
_last_name: str | None = None


def available_backends(device: torch.device | str) -> list[str]:
    """Returns the back ends that this installation can run on `device`, the preferred first."""
    names = (*_BY_DEVICE.get(torch.device(device).type, ()), "reference")
    return [name for name in names if _BACKENDS[name].missing() is None]


def last_backend() -> str | None:
    """Returns the name of the back end that served this process's latest call."""
    return _last_name


def _choose(name: str | None, keys: Keys, blocks: Blocks, request: Request | None) -> Backend:
    """Returns the first back end that can serve the call, or raises with each one's reason."""
    global _last_name
    device = keys.data.device.type
    names = _BY_DEVICE.get(device, ())
    if name is not None and name not in (*names, "reference"):
        known = ", ".join((*names, "reference"))
        raise InvalidInputError(f"backend is {name!r}, but those for {device} tensors are {known}")
    reasons = []
    for candidate in names if name is None else (name,):
        backend = _BACKENDS[candidate]
        reason = backend.missing() or backend.refusal(keys, blocks, request)
        if reason is None:
            _last_name = candidate
            return backend
        reasons.append(f"{candidate}: {reason}")
    raise UnsupportedError(
        f"no HISA back end serves this call on {device} tensors ({'; '.join(reasons) or 'none'});"
        " backend='reference' runs it in plain PyTorch"
    )


def select(request: Request, name: str | None) -> Tensor:
    keys, count = request.keys, request.queries.shape[0]
    backend = _choose(name, keys, request.blocks, request)
    if 0 in (count, keys.sequences, keys.max_length):
        return torch.full((count, request.top_k), -1, dtype=torch.int32, device=keys.data.device)
    return backend.select(request)


def pool(keys: Keys, blocks: Blocks, means: Tensor, last_tokens: int, name: str | None) -> None:
    backend = _choose(name, keys, blocks, None)
    if blocks.rows and last_tokens:
        backend.pool(keys, blocks, means, min(last_tokens, keys.max_length))
