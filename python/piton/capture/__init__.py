"""One launch with its kernel and its inputs, apart from the program that made it.
See docs/how-to/tune.md.

Importing this package imports neither PyTorch nor NumPy.
"""

from __future__ import annotations

import dataclasses
import json
import os
import sys
import zipfile
import zlib
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any, BinaryIO

from piton.errors import InvalidInputError
from piton.support import ownership
from piton.support.files import write_whole
from piton.support.reading import MIB
from piton.support.schema import COUNT, FLAG, INTEGER, SOME, TEXT, OrNull, between, check_stored

if TYPE_CHECKING:
    import numpy as np
    import torch

    Storage = np.ndarray[Any, np.dtype[np.uint8]]

FORMAT = 1
SUFFIX = ".piton"
_MANIFEST = "capture.json"
# A zip file has the name of its first member at byte 30.
SIGNATURE = rb"PK.{28}capture\.json"
_MALFORMED = (
    *(AssertionError, AttributeError, LookupError, NameError, RuntimeError, SyntaxError),
    *(TypeError, ValueError, EOFError, ImportError, ArithmeticError),
)
_MOST_MANIFEST_BYTES = 64 * MIB
_NOT_TRACKED = (
    "piton: this capture was made without --check, so it does not say which bytes were unwritten. "
    "To find reads of torch.empty too, capture the launch under --check"
)
_PICTURE = {
    "kernel": TEXT,
    "chip": TEXT,
    "functions": [{"source": TEXT, "file": TEXT, "line": between(1, 1 << 22), "globals": {}}],
    "args": {},
    "options": {},
    "loops_over_grid": FLAG,
    "grid": [INTEGER],
    "grid_formulas": OrNull([TEXT]),
    "derived": {str: TEXT},
    "configs": [{}],
    "storages": [COUNT],
    "config_hook?": OrNull(TEXT),
    "written?": OrNull([COUNT]),
    "l2?": [(between(-2, 1 << 20), COUNT, SOME, FLAG)],
}


@dataclasses.dataclass
class Capture:
    """All but `storages` and `written` is JSON, in the form that `values.Encoder` gives."""

    kernel: str
    chip: str  # the one that the program ran on
    functions: list[dict[str, Any]]  # the kernel comes first
    args: dict[str, Any]
    options: dict[str, Any]
    loops_over_grid: bool
    grid: list[int]
    grid_formulas: list[str] | None  # if the program gave a function
    derived: dict[str, str]  # the formulas of the arguments that heuristics give
    configs: list[dict[str, Any]]  # an autotuner's
    storages: list[Storage]  # as they were before the launch
    config_hook: str | None = None  # the name of the `pre_hook` of the autotuner's config
    # What L2 held then, as `src/runtime/l2_contents.h` describes it. With nothing, it was empty.
    l2: list[list[int]] = dataclasses.field(default_factory=list)
    # For each storage that was partly unwritten, a bit for each byte. Only `--check` keeps track.
    written: dict[int, bytes] | None = None

    @property
    def shapes(self) -> dict[str, list[int]]:
        """Those of the arguments that are tensors."""
        return {k: v["shape"] for k, v in self.args.items() if isinstance(v, dict) and "shape" in v}

    def rebuild(self, storage: Callable[[int], torch.Tensor]) -> tuple[Any, dict[str, Any]]:
        """The jit function, and its arguments and options by name."""
        from piton.capture.values import Decoder

        decoder = Decoder(self.functions, storage)
        try:
            given = {k: decoder.decode(v) for k, v in (self.args | self.options).items()}
            function = decoder.decode({"function": 0})
            if set(function.arg_names) != self.args.keys():
                raise ValueError("its arguments are not the kernel's")
            return function, given
        except _MALFORMED as error:
            raise InvalidInputError(f"the capture of {self.kernel} is damaged: {error}") from None

    def replay(self) -> dict[str, Any]:
        """Launches it on the `npu` device, from its own L2, and returns its arguments."""
        import torch

        from piton import runtime
        from piton.npu import uninitialised

        memory = [torch.from_numpy(storage).to("npu") for storage in self.storages]
        function, given = self.rebuild(memory.__getitem__)
        active = runtime.current()
        if active.settings.check and self.written is None:
            print(_NOT_TRACKED, file=sys.stderr)
        for index, bits in (self.written or {}).items():
            uninitialised.set_written_bits(memory[index].untyped_storage(), bits)
        if self.l2:
            addresses = [storage.untyped_storage().data_ptr() for storage in memory]
            active.device.set_l2_contents(active.chip.core, addresses, self.l2)
        loops = self.loops_over_grid or active.settings.loop_over_grid
        with active.settings_stack.override_in_thread(loop_over_grid=loops):
            function[tuple(self.grid)](**given)
        return {name: given[name] for name in self.args}

    def save(self, path: str | os.PathLike[str]) -> None:
        manifest = {"format": FORMAT, **vars(self), "storages": [len(s) for s in self.storages]}
        manifest["written"] = None if self.written is None else list(self.written)

        def write(file: BinaryIO) -> None:
            with zipfile.ZipFile(file, "w") as archive:
                archive.writestr(zipfile.ZipInfo(_MANIFEST), json.dumps(manifest, indent=1))
                for index, storage in enumerate(self.storages):
                    archive.writestr(zipfile.ZipInfo(f"storages/{index}"), storage.data)
                for index, bits in (self.written or {}).items():
                    archive.writestr(zipfile.ZipInfo(f"written/{index}"), bits)

        ownership.require_replaceable(Path(path), SIGNATURE)
        write_whole(Path(path), write)

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> Capture:
        try:
            with zipfile.ZipFile(path) as archive:
                if archive.getinfo(_MANIFEST).file_size > _MOST_MANIFEST_BYTES:
                    raise ValueError(f"{_MANIFEST} is over {_MOST_MANIFEST_BYTES // MIB} MiB")
                manifest = json.loads(archive.read(_MANIFEST))
                check_stored(path, manifest, FORMAT, _PICTURE)
                if not (manifest["functions"] and 1 <= len(manifest["grid"]) <= 3):
                    raise ValueError("it needs a function, and a grid of one to three axes")
                manifest["storages"] = _read_storages(archive, manifest["storages"])
                if manifest.get("written") is not None:
                    manifest["written"] = {
                        index: _read_bits(archive, index, len(manifest["storages"][index]))
                        for index in manifest["written"]
                    }
                names = (field.name for field in dataclasses.fields(cls))
                return cls(**{name: manifest[name] for name in names if name in manifest})
        except InvalidInputError:
            raise
        except (*_MALFORMED, OSError, zipfile.BadZipFile, zlib.error) as error:
            raise InvalidInputError(f"{path}: not a capture that can be read: {error}") from None


def _read_storages(archive: zipfile.ZipFile, sizes: list[int]) -> list[Storage]:
    import numpy as np

    if sum(sizes) > os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE"):
        raise ValueError(f"its tensors have {sum(sizes)} bytes, more than this machine's memory")
    storages = []
    for index, size in enumerate(sizes):
        member = archive.getinfo(f"storages/{index}")
        if member.file_size != size:
            raise ValueError(f"{member.filename} has {member.file_size} bytes, not {size}")
        storages.append(np.frombuffer(archive.read(member), np.uint8, size).copy())
    return storages


def _read_bits(archive: zipfile.ZipFile, index: int, storage_bytes: int) -> bytes:
    member = archive.getinfo(f"written/{index}")
    if member.file_size != -(-storage_bytes // 8):
        raise ValueError(f"{member.filename} does not have a bit for each byte of its storage")
    return archive.read(member)


def is_capture(path: str) -> bool:
    """By its suffix, or by its first bytes."""
    if not os.path.isfile(path):
        return False
    return path.endswith(SUFFIX) or ownership.has_signature(Path(path), SIGNATURE)
