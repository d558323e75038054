"""Every use of a private PyTorch name, so that a new PyTorch release is one file to review."""

from __future__ import annotations

import ctypes
import functools
import itertools
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from types import ModuleType
from typing import Any, TypeVar

import torch
from torch.utils import backend_registration

from piton.compat.environment import TORCH_SERIES
from piton.errors import Error, UnsupportedError

if not torch.__version__.startswith(TORCH_SERIES + "."):
    raise UnsupportedError(
        f"the npu device needs torch {TORCH_SERIES}, and this is torch {torch.__version__}"
    )

_torch: Any = torch  # Private names have no dependable types.
_C = _torch._C
_Key = _C.DispatchKey
_CPU_KEYS = _C.DispatchKeySet(_Key.CPU)
_AUTOCAST_KEYS = _C.DispatchKeySet(_Key.AutocastCPU).add(_Key.AutocastPrivateUse1)

_frames = _C._dynamo.eval_frame
_SKIP_WITH_CALLEES = _frames._FrameExecStrategy(
    _frames._FrameAction.SKIP, _frames._FrameAction.SKIP
)

NPU_DEVICE_TYPE = int(_C._autograd.DeviceType.PrivateUse1)

Op = Any  # An overload, such as torch.ops.aten.add.Tensor.
Kernel = Callable[..., Any]
F = TypeVar("F", bound=Kernel)

# Registrations last only as long as their library object.
_aten_library = _torch.library.Library("aten", "IMPL")
_fallback_library = _torch.library.Library("_", "IMPL")


@dataclass(frozen=True)
class Parameter:
    name: str
    type: str
    keyword_only: bool
    written: bool
    is_out: bool


@dataclass(frozen=True)
class Signature:
    name: str  # "aten::add", without the overload
    parameters: tuple[Parameter, ...]


_UPDATE_RUNNING_STATISTICS = ("aten::batch_norm_update_stats",)  # SchemaInfo knows of the others.


def signature(op: Op) -> Signature:
    # The schema alone does not say that batch norm updates its running statistics.
    is_mutable = torch._C._SchemaInfo(op._schema).is_mutable
    updates_statistics = op._schema.name in _UPDATE_RUNNING_STATISTICS

    def is_written(name: str) -> bool:
        return is_mutable(name) or (updates_statistics and name.startswith("running_"))

    parameters = tuple(
        Parameter(a.name, str(a.type), a.kwarg_only, is_written(a.name), a.is_out)
        for a in op._schema.arguments
    )
    return Signature(op._schema.name, parameters)


def aten_op(overload: str) -> Op:
    """The op named like "add.Tensor" or "mm"."""
    name, _, variant = overload.partition(".")
    return getattr(getattr(torch.ops.aten, name), variant or "default")


def composite_overloads() -> Iterator[str]:
    """The aten ops, views aside, whose device-independent kernel would bypass a fallback."""
    registered = _C._dispatch_get_registrations_for_dispatch_key
    keys = ("CompositeExplicitAutograd", "CompositeExplicitAutogradNonFunctional")
    for qualified in {
        name for key in keys for name in registered(key) if name.startswith("aten::")
    }:
        name, _, variant = qualified.partition(".")
        returns = _C._get_schema(name, variant).returns
        if not any(r.alias_info and not r.alias_info.is_write for r in returns):
            yield qualified.removeprefix("aten::")


def split_overloads(name: str) -> Iterator[str]:
    """The overloads of an aten op that torch splits into other ops above the device."""
    for schema in _C._jit_get_schemas_for_operator(f"aten::{name}"):
        overload = f"{name}.{schema.overload_name}".removesuffix(".")
        qualified = f"aten::{overload}"
        if _C._dispatch_has_kernel(qualified) and _C._dispatch_has_kernel_for_dispatch_key(
            qualified, "CompositeImplicitAutograd"
        ):
            yield overload


def has_cpu_kernel(op: Op) -> bool:
    return bool(_C._dispatch_has_computed_kernel_for_dispatch_key(op.name(), "CPU"))


def claim_backend(name: str) -> None:
    """Takes the one slot that torch keeps for an out-of-tree device."""
    owner = _C._get_privateuse1_backend_name()
    if owner != "privateuseone":
        raise Error(f"cannot add the npu device: another extension has registered {owner!r}")
    _check_storage_layout()
    backend_registration.rename_privateuse1_backend(name)


def register_device_module(name: str, module: ModuleType) -> None:
    backend_registration.generate_methods_for_privateuse1_backend(for_storage=True)
    _torch._register_device_module(name, module)
    # Without these, torch.manual_seed and activation checkpoints skip the device's generator.
    vars(module).update(_is_in_bad_fork=lambda: False, _initialized=True)
    _C._acc.register_python_privateuseone_hook(backend_registration._DummyPrivateUse1Hook())
    _C._acc.register_python_privateuseone_device_guard(_DeviceGuard())
    _complete_native_interfaces()


class _DeviceGuard(_C._acc.DeviceGuard):  # type: ignore[name-defined]
    # Called from noexcept C++, so it must run no bytecode, in which Ctrl-C could raise.
    type_ = itertools.repeat(_C._autograd.DeviceType.PrivateUse1).__next__


# Positions of virtual functions in DeviceGuardImplInterface.h and PrivateUse1HooksInterface.h.
_GUARD_SLOTS, _EXCHANGE_STREAM, _SYNCHRONIZE_STREAM, _SYNCHRONIZE_DEVICE = 24, 9, 17, 19
_HOOKS_SLOTS, _GET_PINNED_ALLOCATOR = 17, 12
_VTABLE_PREFIX = 2  # The Itanium ABI keeps an offset and the type's RTTI before the functions.


def _complete_native_interfaces() -> None:
    """Points three virtual functions that Python cannot override at others that torch has."""
    torch_symbols = ctypes.CDLL(_C.__file__)
    guards: Any = (ctypes.c_void_p * (NPU_DEVICE_TYPE + 1)).in_dll(
        torch_symbols, "_ZN3c104impl26device_guard_impl_registryE"
    )
    cpu_guard, npu_guard = guards[int(_C._autograd.DeviceType.CPU)], guards[NPU_DEVICE_TYPE]
    _override_virtuals(
        npu_guard,
        _GUARD_SLOTS,
        {
            # Autograd restores the stream while an exception unwinds. The stock function calls
            # Python, which aborts the process if that exception came from a backward hook.
            _EXCHANGE_STREAM: _vtable(cpu_guard)[_EXCHANGE_STREAM],
            _SYNCHRONIZE_DEVICE: _vtable(npu_guard)[_SYNCHRONIZE_STREAM],  # Does nothing.
        },
    )

    # Without an allocator for it, every `pin_memory=True` in the process would raise.
    get_hooks = torch_symbols["_ZN2at6detail19getPrivateUse1HooksEv"]
    get_hooks.restype = ctypes.c_void_p
    get_allocator = ctypes.cast(torch_symbols["_ZN3c1015GetCPUAllocatorEv"], ctypes.c_void_p)
    _override_virtuals(get_hooks(), _HOOKS_SLOTS, {_GET_PINNED_ALLOCATOR: get_allocator.value})


def _vtable(instance: int) -> Any:
    return ctypes.POINTER(ctypes.c_void_p).from_address(instance)


def _override_virtuals(instance: int, slots: int, functions: dict[int, Any]) -> None:
    """Gives one C++ object its own copy of its vtable, with some entries replaced."""
    old = _vtable(instance)
    entries = [functions.get(slot, old[slot]) for slot in range(-_VTABLE_PREFIX, slots)]
    table = (ctypes.c_void_p * len(entries))(*entries)
    ctypes.pythonapi.Py_IncRef(ctypes.py_object(table))  # torch uses it after Python has ended.
    prefix_bytes = _VTABLE_PREFIX * ctypes.sizeof(ctypes.c_void_p)
    ctypes.c_void_p.from_address(instance).value = ctypes.addressof(table) + prefix_bytes


def register_kernel(overload: str, kernel: Kernel, key: str = "PrivateUse1") -> None:
    # Library.impl does bookkeeping that is too slow for some 1400 registrations at start-up.
    _aten_library.m.impl(overload, key, hidden_from_dynamo(kernel), False)


def register_above_autograd(overload: str, kernel: Kernel) -> None:
    """For a kernel made of other ops, whose gradients autograd then derives."""
    register_kernel(overload, kernel, "AutogradPrivateUse1")
    register_kernel(overload, kernel)  # Inference mode skips the key above.


def register_fallback(kernel: Kernel, key: str = "PrivateUse1") -> None:
    _fallback_library.fallback(hidden_from_dynamo(kernel), key)


def hidden_from_dynamo(function: F) -> F:
    """Keeps torch.compile from compiling the device itself when it runs an op at a graph break."""
    code = getattr(getattr(function, "func", function), "__code__", None)
    if code is not None:
        _frames.set_code_exec_strategy(code, _SKIP_WITH_CALLEES)
    return function


def cpu_kernel(overload: str) -> Kernel:
    """The CPU kernel itself. Those of views touch no data, so they serve any device."""
    return functools.partial(aten_op(overload)._handle.redispatch_boxed, _CPU_KEYS)


def entry_point(op: Op) -> Kernel:
    """`op` without its Python wrapper."""
    return op._op  # type: ignore[no-any-return]


def without_autocast() -> Any:
    return _C._ExcludeDispatchKeyGuard(_AUTOCAST_KEYS)


def borrow_memory(address: int, device: torch.device, nbytes: int) -> torch.UntypedStorage:
    """A storage that neither frees nor resizes its memory."""
    return _C._construct_storage_from_data_pointer(address, device, nbytes)  # type: ignore[no-any-return]


# The methods as torch has them, before `storage_methods` wraps them.
address_of: Callable[[torch.UntypedStorage], int] = _C.StorageBase.data_ptr
address_of_tensor: Callable[[torch.Tensor], int] = _C.TensorBase.data_ptr

# The private methods of a storage that read or write its bytes in C++.
RAW_STORAGE_METHODS = ("_byteswap", "_set_from_file", "_write_file")
# The methods that return what another's `data_ptr` gives.
ADDRESS_FORWARDERS = ("data_ptr", "_data_ptr", "__torch_function__")
# The parts of torch that ask for an address only to compare it, or to test its alignment.
ADDRESS_COMPARERS = (
    "torch._dynamo",
    "torch._functorch",
    "torch._inductor",
    "torch._subclasses",
    "torch.serialization",
)


class _StorageImpl(ctypes.Structure):
    """The first fields of c10::StorageImpl, some of which Python has no way to set."""

    _fields_ = (
        ("vtable", ctypes.c_void_p),
        ("reference_counts", ctypes.c_uint64),
        ("data", ctypes.c_uint64),
        ("deleter", ctypes.c_void_p),
        ("context", ctypes.c_void_p),  # what the deleter frees
        ("device", ctypes.c_uint64),
        ("nbytes", ctypes.c_int64),
        ("nbytes_is_symbolic", ctypes.c_bool),
        ("resizable", ctypes.c_bool),
        ("received_cuda", ctypes.c_bool),
        ("checks_mutable_access", ctypes.c_bool),
        ("throws_on_mutable_access", ctypes.c_bool),
        ("throws_on_any_access", ctypes.c_bool),
    )


def _fields_of(storage: Any) -> _StorageImpl:
    return _StorageImpl.from_address(storage._cdata)


def _check_storage_layout() -> None:
    probe = torch.empty(3, dtype=torch.uint8, device="cpu").untyped_storage()
    address, fields = probe.data_ptr(), _fields_of(probe)
    seen = [fields.data, fields.context, fields.nbytes, fields.resizable]
    seen.append(fields.throws_on_any_access)
    _C._set_storage_data_ptr_access_error_msg(probe._cdata, "")
    if seen != [address, address, 3, True, False] or not fields.throws_on_any_access:
        raise UnsupportedError(f"the npu device does not know torch {torch.__version__}'s storages")


def point_at(storage: torch.UntypedStorage, address: int, nbytes: int) -> None:
    """Changes the memory of a storage that does not own it, for all the tensors that use it."""
    fields = _fields_of(storage)
    fields.data, fields.nbytes = address, nbytes


def growable_twin(twin: torch.UntypedStorage) -> torch.UntypedStorage:
    """A CPU storage that borrows the same bytes until it is resized, and then owns a copy."""
    growable = torch.empty(0, dtype=torch.uint8, device="cpu").untyped_storage()
    point_at(growable, address_of(twin), twin.nbytes())
    return growable


def refuse_address(storage: Any, message: str | None) -> None:
    """Makes every request for the address, from Python or C++, raise `message`. None undoes it."""
    if message is not None:
        _C._set_storage_data_ptr_access_error_msg(storage._cdata, message)
    else:
        fields = _fields_of(storage)
        fields.throws_on_any_access = fields.checks_mutable_access = False


def untyped(storage: Any) -> torch.UntypedStorage:
    """The storage itself or the one inside a TypedStorage, without that class's warning."""
    return getattr(storage, "_untyped_storage", storage)  # type: ignore[no-any-return]


def wrap_dlpack_exports(wrap: Callable[[Kernel], Kernel]) -> None:
    _C._to_dlpack_versioned = wrap(_C._to_dlpack_versioned)
    _C._to_dlpack = _torch.to_dlpack = _torch.utils.dlpack.to_dlpack = wrap(_C._to_dlpack)


def is_profiling() -> bool:
    return bool(_torch.autograd.profiler._is_profiler_enabled)


def before_profiling(callback: Callable[[], None]) -> None:
    start = _torch.autograd.profiler._run_on_profiler_start

    def on_start() -> None:
        callback()
        start()

    _torch.autograd.profiler._run_on_profiler_start = on_start


def new_shared_memory(nbytes: int) -> torch.UntypedStorage:
    return _torch.UntypedStorage._new_shared(nbytes)  # type: ignore[no-any-return]


_set_storage = cpu_kernel("set_.source_Storage_storage_offset")


def set_storage(
    tensor: torch.Tensor,
    storage: torch.UntypedStorage,
    offset: int,
    shape: Sequence[int],
    strides: Sequence[int],
) -> None:
    _set_storage(tensor, storage, offset, shape, strides)


def blank_npu_tensor(dtype: torch.dtype) -> torch.Tensor:
    return _C._acc.create_empty_tensor((0,), dtype)  # type: ignore[no-any-return]


def copy_lazy_signs(source: torch.Tensor, target: torch.Tensor) -> None:
    """Carries over the flags by which torch defers a conjugation or a negation."""
    if source.is_conj():
        _C._set_conj(target, True)
    if source.is_neg():
        _C._set_neg(target, True)


def is_plain(tensor: torch.Tensor) -> bool:
    """Whether no subclass, transform or tracer waits to see the ops on `tensor`."""
    return not (_C._dispatch_isTensorSubclassLike(tensor) or _C._are_functorch_transforms_active())


def is_traced(tensor: torch.Tensor) -> bool:
    """Whether `tensor` is a stand-in, such as those with which torch.compile traces."""
    return bool(_C._dispatch_keys(tensor).has(_Key.Python)) or _torch._is_functional_tensor(tensor)


def has_forward_gradients() -> bool:
    return bool(_torch.autograd.forward_ad._current_level >= 0)


def generator_identity(generator: torch.Generator) -> int:
    """Equal for all Python objects that wrap one generator. A kernel is handed a new wrapper."""
    return int(generator._cdata)  # type: ignore[attr-defined]


def print_through(readable: Callable[[torch.Tensor], torch.Tensor]) -> None:
    """Makes repr() format the values of `readable(tensor)`."""
    printer = _torch._tensor_str
    format_values = printer._tensor_str
    printer._tensor_str = hidden_from_dynamo(
        lambda tensor, indent: format_values(readable(tensor), indent)
    )


def npu_storage_of(tensor: torch.Tensor) -> torch.UntypedStorage | None:
    """The tensor's storage if it has one on the device. No subclass or mode sees the question."""
    with _C.DisableTorchFunction():
        has_one = not tensor.is_cpu and _C._has_storage(tensor) and tensor.is_npu  # type: ignore[attr-defined]
        return tensor.untyped_storage() if has_one and tensor.layout == torch.strided else None
