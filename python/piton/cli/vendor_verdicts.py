"""What `piton compile --compiler vendor` says about each kernel."""

from __future__ import annotations

import collections
import dataclasses
import math
from collections.abc import Callable
from typing import Any

from piton import runtime
from piton.cli import diagnostics
from piton.errors import CapacityError, Error, UnsupportedError
from piton.runtime.events import CompileEvent, Listener
from piton.target import Target
from piton.units import printable
from piton.vendor import driver, locations
from piton.vendor.errors import RefusalError
from piton.vendor.toolchains import Toolchain


@dataclasses.dataclass(frozen=True)
class Verdict:
    kernel: str
    toolchain: Toolchain
    verdict: str  # "accepted", "overflow", "refused" or "not asked"
    error: Error | None = None
    memory: dict[str, int] | None = None
    notes: list[str] = dataclasses.field(default_factory=list)
    text: str = ""

    def as_json(self) -> dict[str, Any]:
        error = self.error and dataclasses.asdict(diagnostics.of_error(self.error))
        return vars(self) | {"toolchain": self.toolchain.name, "error": error}

    def as_text(self, target: Target) -> str:
        comments = [f"{self.kernel}, by {self.toolchain} for {target.chip.name}: {self.verdict}"]
        if self.error:
            comments.append(str(self.error))
        elif self.memory is None:
            comments.append("This release does not report its memory plan.")
        for memory, size in (self.memory or {}).items():
            capacity = target.chip.parameters.get(f"memories.{memory}.bytes")
            limit = f" of {capacity.value:.0f}" if capacity else ""
            comments.append(f"{memory}: {size}{limit} bytes")
        lines = [f"// {printable(comment)}" for comment in [*comments, *self.notes]]
        return "\n".join([*lines, self.text])


class Verdicts(Listener):
    """Gives each kernel to the vendor's compiler, and each verdict to `show` as JSON and text."""

    def __init__(self, show: Callable[[dict[str, Any], str], None]) -> None:
        # A missing toolchain is reported before the script starts.
        driver.toolchain_for(runtime.current().target)
        self._show = show
        self._seen: set[tuple[str, ...]] = set()
        self._counts: collections.Counter[str] = collections.Counter()

    def on_compile(self, event: CompileEvent) -> None:
        source, settings = event.vendor_source, runtime.current().settings
        target = source.target if source else settings.target
        # The built-in compiler also compiles variants, such as for arguments that overlap.
        inputs = (source.ttir, repr([source.options, source.loop_over_grid])) if source else ()
        key = (event.title, target.name, *inputs)
        if key in self._seen:
            return
        self._seen.add(key)
        try:
            verdict = _ask(event, target, settings.time_limit)
        except BaseException:
            # The script may catch this, and must then not pass for one whose kernels are accepted.
            self._counts["unanswered"] += 1
            raise
        self._counts[verdict.verdict] += 1
        self._show(verdict.as_json(), verdict.as_text(target))

    def summary(self) -> str:
        counts = ", ".join(f"{number} {verdict}" for verdict, number in self._counts.items())
        return f"verdicts of the vendor's compiler: {counts or 'none, as nothing was compiled'}"

    def exit_status(self) -> int:
        return 0 if self._counts.keys() <= {"accepted"} else 1


def _ask(event: CompileEvent, target: Target, time_limit: float) -> Verdict:
    """Compiles a kernel with the vendor's compiler. A broken or hanging toolchain raises."""
    source, title = event.vendor_source, event.title
    toolchain = driver.toolchain_for(target)
    if source is None:
        error = UnsupportedError("the vendor's open compiler takes only Triton kernels")
        return Verdict(title, toolchain, "not asked", error)
    if source.options:
        title += " with " + ", ".join(f"{name}={value!r}" for name, value in source.options.items())
    seconds = time_limit if math.isfinite(time_limit) else driver.DEFAULT_TIME_LIMIT
    try:
        program = driver.compile_kernel(source, toolchain, seconds)
    except CapacityError as error:
        return Verdict(title, toolchain, "overflow", error)
    except RefusalError as error:
        return Verdict(title, toolchain, "refused", error)
    except UnsupportedError as error:
        return Verdict(title, toolchain, "not asked", error)
    lines = locations.with_line_comments(program.as_emitted, source.library_folders)
    text = "".join(f"{printable(line)}\n" for line in lines)
    return Verdict(title, toolchain, "accepted", None, program.memory, program.notes, text)
