"""Collects the cases of `compilers.py`: launches, each with the vendor's verdict and program."""

import collections
import contextlib
import dataclasses
import hashlib
import runpy
import sys
import tempfile
import warnings
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any, Literal
from unittest import mock

import msgspec
import torch
import triton

import piton
from piton import runtime
from piton.compat.triton import front_end
from piton.frontends.triton.autotune.roles import read_roles
from piton.target import load_target
from piton.validation import measurements, simulation
from piton.vendor import driver

ROOT = Path(__file__).resolve().parents[1]
TARGET = load_target("910B3@2.1")
RANDOM_KERNELS = 100
MOST_DOUBLINGS = 12
# Larger storages are not kept, and read as zeros. Only integers are likely to decide an address.
MOST_FLOAT_BYTES, MOST_INTEGER_BYTES = 1 << 18, 1 << 24

Verdict = Literal["fits", "overflows", "refused"]
_run_jit = triton.JITFunction.run


class Storage(msgspec.Struct):
    size: int
    contents: bytes | None


class Pointer(msgspec.Struct):
    storage: int
    dtype: str
    offset: int  # in elements


class Case(msgspec.Struct):
    suite: str
    kernel: str
    constants: str
    is_near_limit: bool
    ttir: str
    options: dict[str, Any]
    loop_over_grid: bool
    grid: tuple[int, int, int]
    storages: list[Storage]
    args: list[Pointer | bool | int | float]
    verdict: Verdict  # the vendor's
    hivm: str  # the vendor's program, if it fits

    def arguments(self) -> list[Any]:
        """Returns the launch's arguments, as the core takes them."""
        storages = [
            torch.frombuffer(bytearray(each.contents), dtype=torch.uint8).to("npu")
            if each.contents
            else torch.zeros(each.size, dtype=torch.uint8, device="npu")
            for each in self.storages
        ]

        def tensor_at(pointer: Pointer) -> torch.Tensor:
            dtype, storage = getattr(torch, pointer.dtype), storages[pointer.storage]
            whole = len(storage) // dtype.itemsize * dtype.itemsize
            return storage[:whole].view(dtype)[pointer.offset :]

        return [tensor_at(arg) if isinstance(arg, Pointer) else arg for arg in self.args]

    def write(self, folder: Path) -> None:
        stored = msgspec.msgpack.encode(self)
        folder.mkdir(parents=True, exist_ok=True)
        (folder / f"{hashlib.sha256(stored).hexdigest()[:16]}.case").write_bytes(stored)


def read_cases(folder: Path) -> list[Case]:
    cases = [
        msgspec.msgpack.decode(file.read_bytes(), type=Case) for file in folder.rglob("*.case")
    ]
    return sorted(cases, key=lambda case: (case.suite, case.kernel, case.constants))


def _stored(args: Sequence[Any]) -> tuple[list[Storage], list[Any]]:
    storages: list[Storage] = []
    index_of: dict[int, int] = {}
    stored = []
    for arg in args:
        if not torch.is_tensor(arg):
            stored.append(front_end.unwrap(arg))
            continue
        storage = arg.untyped_storage()
        index = index_of.setdefault(storage.data_ptr(), len(storages))
        if index == len(storages):
            most = MOST_FLOAT_BYTES if arg.is_floating_point() else MOST_INTEGER_BYTES
            whole = torch.empty(0, dtype=torch.uint8, device=arg.device).set_(storage)
            contents = whole.cpu().numpy().tobytes() if len(whole) <= most else None
            storages.append(Storage(len(whole), contents))
        stored.append(Pointer(index, str(arg.dtype).removeprefix("torch."), arg.storage_offset()))
    return storages, stored


@dataclasses.dataclass(frozen=True)
class Launch:
    function: Any
    grid: Any
    arguments: dict[str, Any]  # with the launch options

    def constants(self) -> dict[str, Any]:
        names = [param.name for param in self.function.params if param.is_constexpr]
        return {n: front_end.unwrap(self.arguments[n]) for n in names if n in self.arguments}

    def block_size(self) -> str | None:
        """Returns the largest constant that is the extent of a tile, preferring a step."""
        roles = read_roles(self.function).of
        sizes = {n: v for n, v in self.constants().items() if type(v) is int and roles[n].is_tile}
        return max(sizes, key=lambda name: (roles[name].is_stepped, sizes[name]), default=None)

    def scaled(self, size: str, factor: float) -> "Launch":
        value = max(1, int(self.constants()[size] * factor))
        return dataclasses.replace(self, arguments=self.arguments | {size: value})

    def call(self) -> runtime.Call | None:
        """Compiles the launch, whether it fits or not. Returns None if the kernel is invalid."""
        active = runtime.current()
        with (
            active.settings_stack.override_in_thread(target=TARGET, allow_overflow=True),
            active.collecting() as calls,
            warnings.catch_warnings(action="ignore"),
            contextlib.suppress(piton.Error, triton.CompilationError),
        ):
            _run_jit(self.function, grid=self.grid, warmup=False, **self.arguments)
        return calls[0] if calls else None


def _built_in_verdict(call: Any) -> Verdict:
    return "overflows" if any("overflow" in note for note in call.kernel.ignored) else "fits"


def _ask_vendor(call: Any) -> tuple[Verdict, str]:
    try:
        return "fits", driver.compile_kernel(call.kernel.vendor_source).hivm
    except piton.CapacityError:
        return "overflows", ""
    except piton.UnsupportedError:
        return "refused", ""


def _last_fit(verdict_at: Callable[[int], Verdict], start: int) -> int | None:
    """Searches from `start` for a number of doublings that fits, while one more overflows."""
    first = verdict_at(start)
    step = 1 if first == "fits" else -1
    for doublings in range(start + step, start + step * MOST_DOUBLINGS, step):
        if first == "refused" or (verdict := verdict_at(doublings)) == "refused":
            break
        if verdict != first:
            return min(doublings, doublings - step)
    return None


def _around_limit(launch: Launch) -> list[Launch]:
    """Returns the launches on either side of the vendor's limit, or none if no limit is found."""
    if (size := launch.block_size()) is None:
        return []

    def verdict_of(factor: float, judge: Callable[[runtime.Call], Verdict]) -> Verdict:
        call = launch.scaled(size, factor).call()
        return judge(call) if call else "refused"

    def vendors_verdict(factor: float) -> Verdict:
        return verdict_of(factor, lambda call: _ask_vendor(call)[0])

    # The built-in compiler is faster, so its limit is where the search for the vendor's begins.
    guess = _last_fit(lambda doublings: verdict_of(2.0**doublings, _built_in_verdict), 0)
    found = _last_fit(lambda doublings: vendors_verdict(2.0**doublings), guess or 0)
    if found is None:
        return []
    # The tuner also tries the sizes halfway between powers of two, but not every kernel takes one.
    halfway = 1.5 * 2.0**found
    is_whole = (launch.constants()[size] * halfway).is_integer()
    sides = {"fits": (1.5, 2), "overflows": (1, 1.5), "refused": (1, 2)}
    factors = sides[vendors_verdict(halfway) if is_whole else "refused"]
    return [launch.scaled(size, factor * 2.0**found) for factor in factors]


class Collector:
    """Writes cases to a folder, for the first `variants` distinct launches of each kernel."""

    def __init__(self, folder: Path, variants: int) -> None:
        self._folder, self._variants = folder, variants
        self._seen: dict[object, set[str]] = collections.defaultdict(set)

    def from_program(self, suite: str, command: Sequence[str]) -> None:
        """Runs `SCRIPT ARGS...` or `-m MODULE ARGS...` in this process."""
        is_module = command[0] == "-m"
        sys.argv = list(command[1:] if is_module else command)
        sys.path.insert(0, "" if is_module else str(Path(command[0]).parent))
        with self._watching(suite), contextlib.suppress(SystemExit):
            (runpy.run_module if is_module else runpy.run_path)(sys.argv[0], run_name="__main__")

    def from_own_kernels(self) -> None:
        for script in sorted(ROOT.glob("examples/stage*/*.py")):
            self.from_program("examples", [str(script)])
        self._from_validation()
        self._from_random_kernels()

    def _from_validation(self) -> None:
        workloads = [verdict.workload for verdict in measurements.verdicts()]
        workloads += [row.candidates[0] for row in measurements.times() if row.use != "dropped"]
        # The words that end in a digit give sizes, and the others choose the kernel.
        kernels = {
            " ".join(word for word in workload.text.split() if not word[-1].isdigit()): workload
            for workload in reversed(workloads)
        }
        for name, workload in kernels.items():
            with self._watching("validation", name, runs=False):
                simulation.fits(workload, TARGET)

    def _from_random_kernels(self) -> None:
        sys.path.insert(0, str(ROOT / "tests"))
        from random_kernels.compare import Arguments
        from random_kernels.statements import generate

        for seed in range(RANDOM_KERNELS):
            kernel = generate(seed)
            with tempfile.TemporaryDirectory() as folder:
                path = Path(folder, "random_kernel.py")
                path.write_text(kernel.source)
                with self._watching("random", f"seed {seed}", runs=False):
                    runpy.run_path(str(path))["kernel"][kernel.grid](*Arguments(kernel).values)

    @contextlib.contextmanager
    def _watching(self, suite: str, name: str = "", runs: bool = True) -> Iterator[None]:
        """Sees each launch before it runs. `name` replaces the kernels' own names."""

        def run(function: Any, *args: Any, grid: Any, warmup: bool, **keywords: Any) -> Any:
            if not warmup:
                arguments = dict(zip(function.arg_names, args, strict=False)) | keywords
                self._add(suite, name or function.__name__, Launch(function, grid, arguments))
            return _run_jit(function, *args, grid=grid, warmup=warmup, **keywords) if runs else None

        with mock.patch.object(triton.JITFunction, "run", run):
            yield

    def _add(self, suite: str, kernel: str, launch: Launch) -> None:
        dtypes = [getattr(argument, "dtype", None) for argument in launch.arguments.values()]
        seen, variant = self._seen[kernel, launch.function.src], repr((launch.constants(), dtypes))
        if variant in seen or len(seen) >= self._variants:
            return
        near_limit = [] if seen else _around_limit(launch)
        seen.add(variant)
        for each in (launch, *near_limit):
            if (call := each.call()) is None:
                continue
            source = call.kernel.vendor_source
            Case(
                suite,
                kernel,
                " ".join(f"{name}={value}" for name, value in each.constants().items()),
                each is not launch,
                source.ttir,
                dict(source.options),
                source.loop_over_grid,
                call.grid,
                *_stored(call.kernel.core_args(call.args)),
                *_ask_vendor(call),
            ).write(self._folder)
