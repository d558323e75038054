"""Loads libpiton_hisa_cuda. The structures mirror src/hisa/cuda/api.h."""

from __future__ import annotations

import ctypes
import functools
import sys
from ctypes import POINTER, c_char_p, c_int32, c_int64, c_uint32, c_void_p
from pathlib import Path

import torch

from piton.errors import Error

_FILE_NAME = "libpiton_hisa_cuda.so"
_DTYPES = (
    torch.float8_e4m3fn,
    torch.float16,
    torch.bfloat16,
    torch.float32,
    torch.int32,
    torch.int64,
)
DTYPE_CODES = {dtype: code for code, dtype in enumerate(_DTYPES)}


def _fields(kind: type, names: str) -> list[tuple[str, type]]:
    return [(name, kind) for name in names.split()]


class Keys(ctypes.Structure):
    _fields_ = (
        *_fields(c_void_p, "data scales lengths starts page_table first_rows means"),
        *_fields(c_uint32, "page_stride_bytes scale_page_stride"),
        *_fields(c_int32, "dtype depth sequences max_length pages page_size block_size"),
    )


class Request(ctypes.Structure):
    _fields_ = (
        ("keys", Keys),
        *_fields(c_void_p, "queries weights positions query_sequences indices ranks"),
        *_fields(c_int32, "query_dtype weight_dtype position_dtype"),
        *_fields(c_int32, "count heads top_m top_k packed_indices"),
    )


class Library:
    """The loaded library. Its functions use the current device and stream, asynchronously."""

    def __init__(self, path: Path) -> None:
        self._functions = ctypes.CDLL(str(path))
        for name, arguments in {
            "probe": [],
            "pool": [POINTER(Keys), c_int32, c_void_p],
            "workspace_bytes": [POINTER(Request), POINTER(c_int64)],
            "select": [POINTER(Request), c_void_p, c_void_p],
        }.items():
            function = getattr(self._functions, f"piton_hisa_{name}")
            function.argtypes, function.restype = arguments, c_char_p

    def fault(self) -> str | None:
        """Returns why the library cannot run here, such as a driver that is too old, or None."""
        text: bytes | None = self._functions.piton_hisa_probe()
        return None if text is None else text.decode()

    def pool(self, keys: Keys, last_tokens: int) -> None:
        _check(self._functions.piton_hisa_pool(keys, last_tokens, _stream()))

    def select(self, request: Request) -> None:
        size = c_int64()
        _check(self._functions.piton_hisa_workspace_bytes(request, size))
        workspace = torch.empty(size.value, dtype=torch.uint8, device="cuda")
        _check(self._functions.piton_hisa_select(request, workspace.data_ptr(), _stream()))


def _stream() -> int:
    return int(torch.cuda.current_stream().cuda_stream)


def _check(error: bytes | None) -> None:
    if error is not None:
        raise Error(f"the HISA CUDA kernels could not be launched: {error.decode()}")


def find() -> Path | None:
    # An editable install keeps built files in a second folder of the package.
    paths = (Path(folder, _FILE_NAME) for folder in sys.modules["piton.hisa.cuda"].__path__)
    return next((path for path in paths if path.exists()), None)


@functools.cache
def load() -> Library | None:
    path = find()
    return None if path is None else Library(path)
