"""Runs HISA on random inputs and checks the result. It needs neither the simulator nor pytest."""

from __future__ import annotations

import argparse
import importlib
import importlib.util
import sys
from collections.abc import Sequence

import torch

from piton import hisa
from piton.errors import Error, UnsupportedError
from piton.hisa import checks
from piton.hisa.self_test import random_inputs, self_test

_DTYPES = {"fp32": torch.float32, "fp16": torch.float16, "bf16": torch.bfloat16, "fp8": checks.FP8}
_SIZES = {
    "--L": (64, "keys"),
    "--Q": (8, "queries, at the last Q positions"),
    "--H": (2, "heads"),
    "--D": (16, "elements in a head"),
    "--block-size": (8, "tokens in a block"),
    "--top-m": (4, "blocks to keep"),
    "--top-k": (16, "tokens to select"),
    "--repeat": (1, "calls"),
}
_WRONG_RESULT, _USAGE_ERROR = 1, 2


def _positive(text: str) -> int:
    if not (text.isascii() and text.isdigit() and int(text) > 0):
        raise argparse.ArgumentTypeError(f"{text!r} is not a positive integer")
    return int(text)


def _parser(program: str) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(program, description=__doc__, allow_abbrev=False)
    add = parser.add_argument
    add("--device", choices=["cpu", "npu", "cuda"], help="npu if there is one, else cpu")
    for name, (default, what) in _SIZES.items():
        add(name, type=_positive, default=default, metavar="N", help=f"{what} ({default})")
    add("--dtype", choices=list(_DTYPES), default="bf16", help="of queries and keys (bf16)")
    add("--backend", help="cpu, triton, cuda or reference; by default the device's best")
    add("--seed", type=int, default=0)
    mode = parser.add_mutually_exclusive_group().add_argument
    mode("--no-check", action="store_true", help="run the operator alone, as for msprof")
    mode("--self-test", action="store_true", help="check every form and path, at fixed sizes")
    return parser


def _open_device(name: str | None) -> str:
    has_npu = "torch_npu" in sys.modules or importlib.util.find_spec("torch_npu") is not None
    name = name or ("npu" if has_npu else "cpu")
    if name == "npu":
        if not has_npu:
            raise UnsupportedError("torch_npu is not installed; `piton demo hisa` simulates an npu")
        importlib.import_module("torch_npu")
    if not getattr(torch, name).is_available():
        raise UnsupportedError(f"PyTorch finds no {name} device")
    return name


def _run(options: argparse.Namespace, device: str) -> None:
    shape = (options.Q, options.H, options.D, options.L)
    inputs = random_inputs(*shape, _DTYPES[options.dtype], options.seed)
    sizes = {"block_size": options.block_size, "top_m": options.top_m, "top_k": options.top_k}
    queries, keys, weights, positions = (each.to(device) for each in inputs)
    for _ in range(options.repeat):
        result = hisa.hisa_select(
            queries, keys, weights, positions, **sizes, backend=options.backend
        )
    result = result.cpu()
    ran = f"HISA on {device} ({hisa.last_backend()} back end)"
    if options.no_check:
        print(f"{ran} ran, unchecked")
        return
    hisa.check_selection(result, *inputs, **sizes)
    print(f"{ran} matches the reference in all {options.Q} rows of {options.top_k}")


def main(arguments: Sequence[str] | None = None, program: str = "python -m piton.hisa") -> int:
    options = _parser(program).parse_args(arguments)
    try:
        device = _open_device(options.device)
        if options.self_test:
            return 0 if self_test(device, options.backend, options.seed) else _WRONG_RESULT
        _run(options, device)
    except AssertionError as error:
        print(f"{program}: {error}", file=sys.stderr)
        return _WRONG_RESULT
    except Error as error:
        print(f"{program}: {error}", file=sys.stderr)
        return _USAGE_ERROR
    return 0
