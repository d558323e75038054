"""What a kernel records when it is called: one stage, of the ops that the core lowers."""

from __future__ import annotations

import contextlib
import dataclasses
import threading
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from typing import TYPE_CHECKING, NamedTuple

from piton import _core
from piton.errors import Error, LimitError
from piton.frontends.swft.dtypes import bytes_of
from piton.frontends.swft.errors import Place, placed, user_place, wrong

if TYPE_CHECKING:
    from piton.frontends.swft.regions import Region
    from piton.frontends.swft.scalar import Scalar
    from piton.frontends.swft.tensor import Tensor

MOST_OPS = 1 << 17


@dataclasses.dataclass(eq=False)
class Value:
    """A register, a buffer or a view. `dims` are static, and what one block sees."""

    dtype: str
    scope: str = ""  # empty for a scalar
    dims: tuple[int, ...] = ()
    format: str = "ND"
    constant: float | None = None
    viewed: Value | None = None
    same_as: Value | None = None  # a name's stand-in, until a region is found to assign the name

    @property
    def nbytes(self) -> int:
        return bytes_of(self.dtype, self.dims)

    def blank(self) -> Value:
        return Value(self.dtype, self.scope, self.dims, self.format)

    def resolved(self) -> Value:
        value = self
        while value.same_as is not None:
            value = value.same_as
        return value

    def lineage(self) -> Iterator[Value]:
        """Itself, and all whose memory it shares."""
        value: Value | None = self
        while value is not None:
            yield value
            value = value.same_as or value.viewed


class Op(NamedTuple):
    name: str
    values: Sequence[Value]
    place: Place
    attrs: Sequence[int] = ()
    text: str = ""
    only_if_read: bool = False  # it is dropped unless something reads its first value


class Param(NamedTuple):
    name: str
    argument: Tensor | Scalar | None  # None is GM that the kernel made for itself
    value: Value
    is_split: bool = False


@dataclasses.dataclass(eq=False)
class Stage:
    name: str
    place: Place
    blocks: int
    params: list[Param] = dataclasses.field(default_factory=list)
    constants: dict[str, object] = dataclasses.field(default_factory=dict)
    regions: list[Region] = dataclasses.field(default_factory=list)  # the open ones
    prologue: list[Op] = dataclasses.field(default_factory=list)
    # A list is a gap that a region fills once it knows its variables.
    ops: list[Op | list[Op]] = dataclasses.field(default_factory=list)
    outlive_loops: set[Value] = dataclasses.field(default_factory=set)  # declared before them all
    last_condition: Scalar | None = None

    def gap(self) -> list[Op]:
        gap: list[Op] = []
        self.ops.append(gap)
        return gap

    def ops_from(self, start: int) -> list[Op]:
        parts = self.ops[start:]
        return [op for each in parts for op in (each if isinstance(each, list) else [each])]

    def drop_if_unused(self, scratch: Value) -> None:
        """GM that a kernel makes only to point it at other GM needs no memory of its own."""
        others = [p for p in self.params if p.argument is not None or p.value is not scratch]
        used = (value.resolved() for op in self.ops_from(0) for value in op.values)
        if len(others) < len(self.params) and scratch not in used:
            self.params = others
            self.prologue.append(Op("declare", [scratch], self.place))

    def to_core(self) -> _core.SwftStage:
        core = _core.SwftStage(self.name, *self.place, self.blocks)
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
            core.add_op(op.name, [id_of(v) for v in op.values], op.attrs, op.text, *op.place)
        return core


def _without_unread_variables(ops: list[Op]) -> Iterable[Op]:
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
    stopper: _core.Stopper  # of that stage

    def __init__(self) -> None:
        self.finished: list[Stage] = []  # until `compile_kernel` takes them


tracer = _Tracer()


def current() -> Stage:
    if tracer.stage is None:
        raise wrong(
            "control-flow",
            "this runs on the chip, but no kernel is being called",
            "Move it into a function that is decorated with @sub_kernel.",
        )
    return tracer.stage


@contextlib.contextmanager
def tracing(stage: Stage) -> Iterator[None]:
    if tracer.stage is not None:
        raise wrong(
            "control-flow",
            f"kernel {stage.name} is called from inside another kernel",
            "Call kernels one after another on the host, or take @sub_kernel off the helper.",
        )
    tracer.stage, tracer.stopper = stage, _core.Stopper("compile")
    try:
        yield
        if stage.regions:
            raise stage.regions[-1].left_early()
    except Error as error:
        error.kernel = stage.name
        raise
    finally:
        tracer.stage = None


def emit(name: str, *values: Value, attrs: Sequence[int] = (), text: str = "") -> None:
    ops, place = current().ops, user_place()
    if len(ops) >= MOST_OPS:
        error = LimitError(f"the kernel has more than {MOST_OPS} ops once it is unrolled")
        raise placed(error, "limit", "Use dynamic_loop in place of range.", place)
    tracer.stopper.check(*place)
    ops.append(Op(name, values, place, attrs, text, name == "relabel"))
