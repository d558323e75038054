"""Gets a kernel's program from the vendor's compiler, or from a dump of its IR."""

from __future__ import annotations

import dataclasses

from piton import _core, errors
from piton.errors import (
    Error,
)
from piton.frontends.triton.overflow import MLIRCompilationError
from piton.runtime.calls import Provenance
from piton.units import printable
from piton.vendor import driver, dumps, locations
from piton.vendor.source import Source


class RefusalError(errors.RefusalError, MLIRCompilationError):
    """A refusal that code written for Triton-Ascend can catch."""


@dataclasses.dataclass(frozen=True)
class VendorProgram:
    binary: _core.Kernel
    provenance: Provenance
    batches_above: int | None


def compile_with_vendor(source: Source, dump_file: str | None, time_limit: float) -> VendorProgram:
    """Compiles and imports a kernel. A dump, if there is one, takes the place of its source."""
    dump = dumps.read_dump(dump_file, source.name) if dump_file else None
    batches_above = None
    if dump and dump.is_final and dump.is_generic:
        hivm, made_by = dump.text, [f"the HIVM in {dump.file}"]
    else:
        toolchain = driver.toolchain_for(source.target)
        try:
            program = driver.compile_kernel(source, toolchain, time_limit, dump)
        except errors.RefusalError as error:
            raise RefusalError(error.reason, error.kernel, error.file, error.line) from None
        hivm, batches_above = program.hivm, program.batches_above
        if dump and dump.is_final:
            made_by = [f"the HIVM in {dump.file}"]
        else:
            first = f"the Linalg in {dump.file}" if dump else toolchain.front_end_wheel
            made_by = [f"{first}, {toolchain}", *program.notes]
    try:
        binary = _core.import_hivm(hivm, source.target.core, dump.file if dump else "HIVM")
    except Error as error:
        if not dump and error.file in (None, "HIVM"):
            error.file, error.line = source.file, source.line
        raise
    return VendorProgram(binary, Provenance("vendor", ". ".join(made_by)), batches_above)


def text_of_stage(source: Source, stage: str, dump_file: str | None, time_limit: float) -> str:
    """Returns the vendor's Linalg or HIVM for people to read, with a source line beside each op."""
    dump = dumps.read_dump(dump_file, source.name) if dump_file else None
    if dump and (dump.is_final or stage == "linalg"):
        text = dump.text
    elif stage == "linalg":
        text = driver.linalg_of(source, time_limit)
    else:
        text = driver.compile_kernel(source, None, time_limit, dump).as_emitted
    lines = locations.with_line_comments(text, source.library_folders)
    return "".join(f"{printable(line)}\n" for line in lines)
