"""One launch with its kernel and its inputs, apart from the program that made it (docs/tuning.md).

Importing this package imports neither PyTorch nor NumPy.
"""

from __future__ import annotations

import dataclasses
import json
import os
import uuid
import zipfile
import zlib
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any

from piton.errors import InvalidInputError

if TYPE_CHECKING:
    import numpy as np
    import torch

FORMAT = 1
SUFFIX = ".piton"
_MANIFEST = "capture.json"
_FIRST_NAME_AT = 30  # in a zip file
_MALFORMED = (
    *(AssertionError, AttributeError, LookupError, NameError, RuntimeError, SyntaxError),
    *(TypeError, ValueError, EOFError, ImportError, zipfile.BadZipFile, zlib.error),
)


@dataclasses.dataclass
class Capture:
    """All but the storages is JSON, in the form that `values.Encoder` gives."""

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
    storages: list[np.ndarray[Any, np.dtype[np.uint8]]]  # as they were before the launch

    def rebuild(self, storage: Callable[[int], torch.Tensor]) -> tuple[Any, dict[str, Any]]:
        """The jit function, and its arguments and options by name."""
        from piton.capture.values import Decoder

        if self.loops_over_grid:
            os.environ["TRITON_ALL_BLOCKS_PARALLEL"] = "1"
        decoder = Decoder(self.functions, storage)
        try:
            given = {k: decoder.decode(v) for k, v in (self.args | self.options).items()}
            return decoder.decode({"function": 0}), given
        except _MALFORMED as error:
            raise InvalidInputError(f"the capture of {self.kernel} is damaged: {error}") from None

    def replay(self) -> dict[str, Any]:
        """Launches it on the `npu` device, and returns the arguments as it leaves them."""
        import torch

        function, given = self.rebuild(
            lambda index: torch.from_numpy(self.storages[index]).to("npu")
        )
        function[tuple(self.grid)](**given)
        return {name: given[name] for name in self.args}

    def save(self, path: str | os.PathLike[str]) -> None:
        path = Path(path)
        manifest = {"format": FORMAT, **vars(self), "storages": [len(s) for s in self.storages]}
        partial = path.with_name(f".{path.name}.{uuid.uuid4().hex}.tmp")
        try:
            with zipfile.ZipFile(partial, "w") as archive:
                archive.writestr(zipfile.ZipInfo(_MANIFEST), json.dumps(manifest, indent=1))
                for index, storage in enumerate(self.storages):
                    archive.writestr(zipfile.ZipInfo(f"storages/{index}"), storage.data)
            os.replace(partial, path)
        finally:
            partial.unlink(missing_ok=True)

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> Capture:
        import numpy as np

        try:
            with zipfile.ZipFile(path) as archive:
                manifest = json.loads(archive.read(_MANIFEST))
                if manifest["format"] != FORMAT:
                    raise ValueError(f"its format is {manifest['format']!r}, not {FORMAT}")
                sizes = manifest["storages"]
                manifest["storages"] = [
                    np.frombuffer(archive.read(f"storages/{index}"), np.uint8, size).copy()
                    for index, size in enumerate(sizes)
                ]
                if not 1 <= len(manifest["grid"]) <= 3 or set(map(type, manifest["grid"])) != {int}:
                    raise ValueError(f"its grid is {manifest['grid']!r}")
                return cls(**{f.name: manifest[f.name] for f in dataclasses.fields(cls)})
        except _MALFORMED as error:
            raise InvalidInputError(f"{path}: not a capture that can be read: {error}") from None


def is_capture(path: str) -> bool:
    """By its suffix, or by its first bytes."""
    if not os.path.isfile(path):
        return False
    with open(path, "rb") as file:
        start = file.read(_FIRST_NAME_AT + len(_MANIFEST))
    return path.endswith(SUFFIX) or (start[:2], start[_FIRST_NAME_AT:]) == (
        b"PK",
        _MANIFEST.encode(),
    )
