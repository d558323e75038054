"""Records a kernel's call as a stage: a list of the ops that the core then lowers."""

from __future__ import annotations

import contextlib
import dataclasses
import threading
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple, Protocol

from piton import _core
from piton.errors import Error, LimitError
from piton.frontends.swft.dtypes import bytes_of
from piton.frontends.swft.errors import Location, located, rule_error, user_location

MAX_OPS = 1 << 17


@dataclasses.dataclass(eq=False)
class Value:
    """A register, a buffer or a view. `dims` is the static shape that one block sees."""

    dtype: str
    scope: str = ""  # empty for a scalar
    dims: tuple[int, ...] = ()
    format: str = "ND"
    constant: float | None = None
    base: Value | None = None  # the value of which this is a view
    # set on a variable's placeholder until a region assigns the variable
    alias_of: Value | None = None

    @property
    def nbytes(self) -> int:
        return bytes_of(self.dtype, self.dims)

    def blank(self) -> Value:
        """Returns a new value of the same type."""
        return Value(self.dtype, self.scope, self.dims, self.format)

    def resolved(self) -> Value:
        value = self
        while value.alias_of is not None:
            value = value.alias_of
        return value

    def aliased_values(self) -> Iterator[Value]:
        """Yields this value, and each value whose memory it shares."""
        value: Value | None = self
        while value is not None:
            yield value
            value = value.alias_of or value.base


class Op(NamedTuple):
    name: str
    values: Sequence[Value]
    location: Location
    attrs: str = ""  # in the core's text form, such as "{axis=1}"
    text: str = ""
    only_if_read: bool = False  # the op is dead unless something reads its first value


class Param(NamedTuple):
    """A parameter of a stage."""

    name: str
    argument: object  # the host's Tensor or Scalar, or None for scratch GM that the kernel makes
    value: Value
    is_split: bool = False


class OpenRegion(Protocol):
    """A run-time loop or branch that is being traced. `regions.Region` implements this."""

    is_guard: bool
    continued: Any
    variables: Any

    def close(self) -> None: ...

    def early_exit_error(self) -> Error: ...


@dataclasses.dataclass(eq=False)
class Stage:
    """The trace of one call of a kernel, which becomes one launch."""

    name: str
    location: Location
    blocks: int
    params: list[Param] = dataclasses.field(default_factory=list)
    constants: dict[str, object] = dataclasses.field(default_factory=dict)
    # the open regions, outermost first
    regions: list[OpenRegion] = dataclasses.field(default_factory=list)
    prologue: list[Op] = dataclasses.field(default_factory=list)
    # A nested list is an insertion point, which a region fills once it knows its variables.
    ops: list[Op | list[Op]] = dataclasses.field(default_factory=list)
    # the values that are declared outside all loops
    outlive_loops: set[Value] = dataclasses.field(default_factory=set)
    last_condition: object = None  # the Scalar of the latest "IF" block, for an "ELSE" to negate

    def insertion_point(self) -> list[Op]:
        """Appends an insertion point to the ops, and returns it."""
        insertion_point: list[Op] = []
        self.ops.append(insertion_point)
        return insertion_point

    def ops_from(self, start: int) -> list[Op]:
        parts = self.ops[start:]
        return [op for each in parts for op in (each if isinstance(each, list) else [each])]

    def drop_if_unused(self, scratch: Value) -> None:
        """Removes an unused scratch parameter, which a kernel made only to alias other GM."""
        others = [p for p in self.params if p.argument is not None or p.value is not scratch]
        used = (value.resolved() for op in self.ops_from(0) for value in op.values)
        if len(others) < len(self.params) and scratch not in used:
            self.params = others
            self.prologue.append(Op("declare", [scratch], self.location))

    def to_core(self) -> _core.SwftStage:
        core = _core.SwftStage(self.name, *self.location, self.blocks)
        ids: dict[Value, int] = {}

        def id_of(value: Value) -> int:
            value = value.resolved()
            if value not in ids:
                ids[value] = core.add_value(
                    value.dtype, value.scope, value.dims, value.format == "NZ", value.constant
                )
            return ids[value]

        for param in self.params:
            core.add_param(param.name, id_of(param.value), param.is_split)
        for op in _without_unread_variables(self.prologue + self.ops_from(0)):
            core.add_op(op.name, [id_of(v) for v in op.values], op.attrs, op.text, *op.location)
        return core


def _without_unread_variables(ops: list[Op]) -> Iterable[Op]:
    """Removes the `only_if_read` ops whose results are dead."""
    sources: dict[Value, list[Value]] = defaultdict(list)
    work: list[Value] = []
    for op in ops:
        if op.only_if_read:
            sources[op.values[0].resolved()] += op.values[1:]
        else:
            work += op.values
    read = set()
    while work:
        value = work.pop().resolved()
        read.add(value)
        work += sources.pop(value, ())
    return (op for op in ops if not op.only_if_read or op.values[0].resolved() in read)


class _Tracer(threading.local):
    stage: Stage | None = None
    stopper: _core.Stopper  # enforces that stage's time limit

    def __init__(self) -> None:
        self.finished: list[Stage] = []  # until `compile_kernel` takes them


tracer = _Tracer()


def current() -> Stage:
    if tracer.stage is None:
        raise rule_error(
            "control-flow",
            "this runs on the chip, but no kernel is being called",
            "Move it into a function that is decorated with @sub_kernel.",
        )
    return tracer.stage


@contextlib.contextmanager
def tracing(stage: Stage) -> Iterator[None]:
    if tracer.stage is not None:
        raise rule_error(
            "control-flow",
            f"kernel {stage.name} is called from inside another kernel",
            "Call kernels one after another on the host, or take @sub_kernel off the helper.",
        )
    tracer.stage, tracer.stopper = stage, _core.Stopper("compile")
    try:
        yield
        if stage.regions:
            raise stage.regions[-1].early_exit_error()
    except Error as error:
        error.kernel = stage.name
        raise
    finally:
        tracer.stage = None


Attr = bool | int | str | Sequence[int]


def _as_text(attrs: dict[str, Attr]) -> str:
    parts = []
    for name, value in attrs.items():
        if value is True:
            parts.append(name)
        elif isinstance(value, list | tuple):
            parts.append(f"{name}=[{', '.join(map(str, value))}]")
        elif value is not False:
            parts.append(f"{name}={value}")
    return f"{{{', '.join(parts)}}}"


def emit(name: str, *values: Value, text: str = "", **attrs: Attr) -> None:
    """Appends an op to the current stage. src/frontend/swft/stage.h lists the attributes."""
    ops, location = current().ops, user_location()
    if len(ops) >= MAX_OPS:
        error = LimitError(f"the kernel has more than {MAX_OPS} ops once it is unrolled")
        raise located(error, "limit", "Use dynamic_loop in place of range.", location)
    tracer.stopper.check(*location)
    ops.append(Op(name, values, location, _as_text(attrs), text, name == "relabel"))
