"""Builds and loads `shim.cpp`, once for each build of PyTorch. That takes a second or two.

The core links no part of PyTorch, so one build of it works with every supported release.
"""

from __future__ import annotations

import contextlib
import ctypes
import functools
import hashlib
import os
import platform
import shlex
import shutil
import subprocess
import tempfile
from pathlib import Path

import torch

from piton.compat.torch import SERIES
from piton.errors import UnsupportedError
from piton.support.files import write_whole
from piton.support.home import home

_SOURCE = Path(__file__).with_suffix(".cpp")


@functools.cache
def library() -> ctypes.PyDLL:
    """Returns the shim. Its functions hold the GIL, so no Python code sees half of a change."""
    shim = load(home() / "shims")
    shim.piton_register_device.restype = ctypes.c_bool
    shim.piton_point_at.argtypes = (ctypes.c_void_p, ctypes.c_void_p, ctypes.c_size_t)
    shim.piton_allow_address.argtypes = (ctypes.c_void_p,)
    shim.piton_point_at.restype = shim.piton_allow_address.restype = None
    return shim


def load(folder: Path) -> ctypes.PyDLL:
    """Loads the shim from `folder`, or builds it, and keeps it there if the folder is writable."""
    prefix = f"torch-{torch.__version__}-{_key()}-"
    for kept in folder.glob(f"{prefix}*.so"):
        # Loading a truncated library would kill the process, so its name holds its checksum.
        with contextlib.suppress(OSError):
            if kept.stem == prefix + _checksum(kept.read_bytes()):
                return ctypes.PyDLL(str(kept))
    with tempfile.TemporaryDirectory() as scratch:
        _build(built := Path(scratch, "shim.so"))
        content = built.read_bytes()
        kept = folder / f"{prefix}{_checksum(content)}.so"
        with contextlib.suppress(OSError):
            folder.mkdir(parents=True, exist_ok=True)
            write_whole(kept, content)
            return ctypes.PyDLL(str(kept))
        return ctypes.PyDLL(str(built))


def _checksum(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:16]


def _key() -> str:
    """Identifies the source and what it is built for. Machines may share a home folder."""
    facts = (torch.version.git_version, platform.machine(), _flags())
    return _checksum(repr(facts).encode() + _SOURCE.read_bytes())


def _flags() -> list[str]:
    flags = ["-std=c++20", "-O1", "-DNDEBUG", "-shared", "-fPIC", "-w"]
    flags.append(f"-D_GLIBCXX_USE_CXX11_ABI={int(torch.compiled_with_cxx11_abi())}")
    if SERIES < (2, 12):
        flags += ["-DPITON_USES_PRIVATE_MEMBERS", "-fno-access-control"]
    return flags


def _build(output: Path) -> None:
    found = next(filter(shutil.which, ("c++", "g++", "clang++")), "c++")
    compiler = shlex.split(os.environ.get("CXX", "")) or [found]
    package = Path(torch.__file__).parent
    command = [*compiler, *_flags(), f"-I{package / 'include'}", str(_SOURCE), "-o", str(output)]
    command += [f"-L{package / 'lib'}", "-lc10", "-ltorch_cpu"]
    try:
        done = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, check=False)
        if done.returncode == 0:
            return
        failure = done.stderr.decode(errors="replace").strip()[-2000:]
    except OSError as error:
        failure = str(error.strerror)
    raise UnsupportedError(
        f"the npu device needs a C++20 compiler on its first use with torch {torch.__version__}, "
        f"to build one small file. Install g++, or set CXX. {compiler[0]} failed: {failure}"
    )
