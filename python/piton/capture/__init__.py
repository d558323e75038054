"""A capture: a file that holds one launch with its kernel and inputs (docs/reference/formats.md).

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
from typing import TYPE_CHECKING, Annotated, Any, BinaryIO

import msgspec

from piton.errors import InvalidInputError
from piton.support import ownership
from piton.support.files import write_whole
from piton.support.reading import MIB
from piton.support.stored import Count, Integer, PositiveCount, parse_versioned_json, validate

if TYPE_CHECKING:
    import numpy as np
    import torch

    Storage = np.ndarray[Any, np.dtype[np.uint8]]

FORMAT = 1
SUFFIX = ".piton"
_MANIFEST = "capture.json"
# A zip file has the name of its first member at byte 30.
SIGNATURE = rb"PK.{28}capture\.json"
# Decoding a damaged capture runs its source, so it can raise any of these.
_MALFORMED = (
    *(AssertionError, AttributeError, LookupError, NameError, RuntimeError, SyntaxError),
    *(TypeError, ValueError, EOFError, ImportError, ArithmeticError),
)
_MAX_MANIFEST_BYTES = 64 * MIB
_NOT_TRACKED = (
    "piton: this capture was made without --check, so it does not say which bytes were unwritten. "
    "To find reads of torch.empty too, capture the launch under --check"
)


class _Function(msgspec.Struct):
    """The fields of a stored jit function that `load` checks. `values.Encoder` writes others."""

    source: str
    file: str
    line: Annotated[int, msgspec.Meta(ge=1, le=1 << 22)]
    globals: dict[str, Any]


# A storage's index (negative for data of other tensors), an offset, a length and a dirty flag.
_L2Run = tuple[Annotated[int, msgspec.Meta(ge=-2, le=1 << 20)], Count, PositiveCount, bool]


class _Manifest(msgspec.Struct):
    """The schema of `capture.json`. The fields are those of `Capture`, except as noted."""

    format: int
    kernel: str
    chip: str
    functions: Annotated[list[_Function], msgspec.Meta(min_length=1)]
    args: dict[str, Any]
    options: dict[str, Any]
    loops_over_grid: bool
    grid: Annotated[list[Integer], msgspec.Meta(min_length=1, max_length=3)]
    grid_formulas: list[str] | None
    derived: dict[str, str]
    configs: list[dict[str, Any]]
    storages: list[Count]  # the size of each member `storages/N` of the zip file
    config_hook: str | None = None
    l2: list[_L2Run] = []
    written: list[Count] | None = None  # the storages that have a member `written/N`


@dataclasses.dataclass
class Capture:
    """A saved launch. All fields but `storages` and `written` are JSON, from `values.Encoder`."""

    kernel: str
    chip: str  # the chip that the program ran on
    functions: list[dict[str, Any]]  # the kernel, and then the jit functions that it calls
    args: dict[str, Any]
    options: dict[str, Any]
    loops_over_grid: bool
    grid: list[int]
    grid_formulas: list[str] | None  # None unless the program gave the grid as a function
    derived: dict[str, str]  # the formula of each argument that `triton.heuristics` computes
    configs: list[dict[str, Any]]  # those of the kernel's autotuner
    storages: list[Storage]  # the tensors' bytes before the launch
    config_hook: str | None = None  # the name of the `pre_hook` of the autotuner's config
    # The contents of L2 before the launch, as `src/runtime/l2_contents.h` describes them.
    l2: list[list[int]] = dataclasses.field(default_factory=list)
    # For each storage that was partly unwritten, a bit for each byte. It is None unless the launch
    # ran under `--check`, which is what tracks this.
    written: dict[int, bytes] | None = None

    @property
    def shapes(self) -> dict[str, list[int]]:
        """The shape of each tensor argument, by name."""
        return {k: v["shape"] for k, v in self.args.items() if isinstance(v, dict) and "shape" in v}

    def rebuild(self, storage: Callable[[int], torch.Tensor]) -> tuple[Any, dict[str, Any]]:
        """Returns the jit function, and its arguments and options by name.

        `storage` gives the tensor of bytes for a storage's index.
        """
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

    def decoded_options(self) -> dict[str, Any]:
        """Returns the launch's options as it was given them."""
        import torch

        from piton.capture.values import Decoder

        decoder = Decoder(self.functions, lambda index: torch.from_numpy(self.storages[index]))
        return {name: decoder.decode(value) for name, value in self.options.items()}

    def replay(self) -> dict[str, Any]:
        """Launches it on the `npu` device, with L2 as it was, and returns its arguments."""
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
                if archive.getinfo(_MANIFEST).file_size > _MAX_MANIFEST_BYTES:
                    raise ValueError(f"{_MANIFEST} is over {_MAX_MANIFEST_BYTES // MIB} MiB")
                fields = parse_versioned_json(path, archive.read(_MANIFEST), FORMAT)
                manifest = validate(fields, _Manifest)
                fields["storages"] = _read_storages(archive, manifest.storages)
                if manifest.written is not None:
                    fields["written"] = {
                        index: _read_bits(archive, index, manifest.storages[index])
                        for index in manifest.written
                    }
                names = (field.name for field in dataclasses.fields(cls))
                return cls(**{name: fields[name] for name in names if name in fields})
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
    if member.file_size != (storage_bytes + 7) // 8:
        raise ValueError(f"{member.filename} does not have a bit for each byte of its storage")
    return archive.read(member)


def is_capture(path: str) -> bool:
    """Recognises a capture by its suffix, or by its first bytes."""
    if not os.path.isfile(path):
        return False
    return path.endswith(SUFFIX) or ownership.has_signature(Path(path), SIGNATURE)
