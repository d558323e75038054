"""A timing-only profile has the cycles of a full one, and the script never sees a stale value."""

import contextlib
import copy
import ctypes
import gc
import io
import os
import pickle
from multiprocessing.reduction import ForkingPickler
from unittest import mock

import numpy as np
import pytest
import torch
import triton
import triton.language as tl

import piton
from piton import runtime


@triton.jit
def reverse(source, out, n, BLOCK: tl.constexpr):
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(out + at, tl.load(source + (n - 1 - at)))


@triton.jit
def take(table, rows, out, BLOCK: tl.constexpr):
    at = tl.arange(0, BLOCK)
    row = tl.load(rows + tl.program_id(0))
    if row % 3 == 0:
        tl.store(out + tl.program_id(0) * BLOCK + at, tl.load(table + row * BLOCK + at))


@triton.jit
def show(x):
    tl.device_print("x", tl.load(x))


@triton.jit
def fill(out, value):
    tl.store(out + tl.arange(0, 16), value)


@triton.jit
def increment(x):
    tl.store(x, tl.load(x) + 1)


def reversed_copy(source):
    out = torch.zeros(source.shape, dtype=source.dtype).npu()
    reverse[(source.numel() // 32,)](source, out, source.numel(), 32)
    return out


@contextlib.contextmanager
def timing_only():
    """Yields the profile, and a function that counts the launches which are still deferred."""
    active = runtime.current()
    before = active.deferred.count
    with active.settings_stack.override(timing_only=True), piton.profile() as profile:
        yield profile, lambda: active.deferred.count - before


def program():
    table = reversed_copy(torch.arange(64 * 256.0).npu())
    rows = reversed_copy(reversed_copy(torch.arange(64).npu()))
    out = torch.zeros(64, 256).npu()
    take[(64,)](table, rows, out, 256)
    return out


def test_only_producers_of_indices_run_until_the_host_reads():
    with piton.profile() as full:
        expected = program().cpu()
    with timing_only() as (quick, deferred):
        out = program()
        assert deferred() == 2
        assert torch.equal(out.cpu(), expected)
        assert deferred() == 0
    for field in ("cycles", "bytes", "traffic"):
        assert [each[field] for each in quick.launches] == [each[field] for each in full.launches]


@pytest.mark.parametrize("overwrite", [lambda x: x.zero_(), lambda x: x.copy_(torch.zeros(64))])
def test_a_launch_runs_before_the_host_changes_its_input(overwrite):
    x = torch.arange(64.0).npu()
    with timing_only() as (_, deferred):
        out = reversed_copy(x)
        assert (x + 1).sum().item() == 2080 and deferred() == 1
        overwrite(x)
    assert out.tolist() == list(range(63, -1, -1))


def test_batch_norms_undeclared_write_waits_for_deferred_launches():
    mean, variance, x = torch.zeros(64).npu(), torch.ones(64).npu(), torch.ones(4, 64).npu()
    with timing_only():
        out = reversed_copy(mean)
        torch.nn.functional.batch_norm(x, mean, variance, training=True)
    assert out.tolist() == [0] * 64


def test_launches_keep_their_order_and_outlast_the_profile():
    x, y = torch.arange(64.0).npu(), torch.ones(64).npu()
    with timing_only():
        out = reversed_copy(x)
        reverse[(2,)](y, x, 64, 32)
        assert x.tolist() == [1] * 64
        again = reversed_copy(out)
    assert reversed_copy(again).tolist() == list(range(63, -1, -1))


def test_a_launch_may_have_tensors_that_it_never_touches():
    @triton.jit
    def seven(out, unused, empty):
        tl.store(out, 7.0)

    out = torch.zeros(1).npu()
    with timing_only() as (_, deferred):
        seven[(1,)](out, torch.ones(9).npu(), torch.ones(0).npu())
        assert deferred() == 1
    assert out.item() == 7


def test_a_kernel_that_prints_runs_with_its_producers(capsys):
    with timing_only():
        show[(1,)](reversed_copy(torch.arange(64).npu()))
    assert "63" in capsys.readouterr().out


def test_a_launch_whose_outputs_are_freed_is_dropped():
    x = torch.arange(64.0).npu()
    with timing_only() as (_, deferred):
        for _ in range(50):
            out = reversed_copy(x)
        x.zero_()
        assert deferred() >= 48
    assert out[0].item() == 63


def at_address(address):
    return ctypes.c_float.from_address(address)


def over(storage):
    return torch.empty(0, device=storage.device).set_(storage)


def through_file(tensor, **options):
    file = io.BytesIO()
    torch.save(tensor, file, **options)
    return torch.load(io.BytesIO(file.getvalue()), weights_only=not options)


def in_forked_child(tensor):
    if (child := os.fork()) == 0:
        os._exit(int(tensor[0].item()) % 256)
    return [os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])]


READERS = {
    "pickle": lambda t: pickle.loads(pickle.dumps(t)),
    "save": through_file,
    "legacy save": lambda t: through_file(t, _use_new_zipfile_serialization=False),
    "deepcopy": copy.deepcopy,
    "copy": copy.copy,
    "numpy": lambda t: t.numpy(force=True),
    "data_ptr": lambda t: [at_address(t.data_ptr()).value],
    "data_ptr of a view": lambda t: [at_address(t[3:].data_ptr()).value],
    "data_ptr of a wrapper": lambda t: [
        at_address(triton.reinterpret(t, tl.int32).data_ptr()).value
    ],
    "storage data_ptr": lambda t: [at_address(t.untyped_storage().data_ptr()).value],
    "typed storage data_ptr": lambda t: [at_address(t.storage().data_ptr()).value],
    "storage slice": lambda t: over(t.untyped_storage()[0:64]),
    "storage items": lambda t: np.array(t.untyped_storage().tolist(), np.uint8).view(np.float32),
    "typed storage items": lambda t: t.storage(),
    "storage clone": lambda t: over(t.untyped_storage().clone()),
    "storage cpu": lambda t: over(t.untyped_storage().cpu()),
    "resize_": lambda t: t.resize_(1000),
    "share_memory_": lambda t: t.share_memory_(),
    "queue": lambda t: pickle.loads(ForkingPickler.dumps(t)),
    "dlpack": lambda t: torch.from_dlpack(torch.utils.dlpack.to_dlpack(t)),
    "fork": in_forked_child,
}


@pytest.mark.filterwarnings("ignore:TypedStorage is deprecated")
@pytest.mark.parametrize("reader", READERS)
def test_every_way_to_read_gives_the_launchs_values(reader):
    out = torch.full((16,), -1.0).npu()
    with timing_only() as (_, deferred):
        fill[(1,)](out, 5.0)
        assert deferred() == 1
        assert float(READERS[reader](out)[0]) == 5


def cpu_kernels_view(tensor):
    kept = []
    with torch.library._scoped_library("keeping", "DEF") as library:
        library.define("keep(Tensor x) -> ()")
        library.impl("keep", kept.append, "CPU")
        torch.ops.keeping.keep(tensor)
    return kept[0]


def under_default_device(tensor):
    with torch.device("npu"):
        return tensor.data_ptr()


ALIASES = {
    "data_ptr": lambda t: (ctypes.c_float * 16).from_address(t.data_ptr()),
    "default device": lambda t: (ctypes.c_float * 16).from_address(under_default_device(t)),
    "storage data_ptr": lambda t: (ctypes.c_float * 16).from_address(
        t.untyped_storage().data_ptr()
    ),
    "storage slice": lambda t: over(t.untyped_storage()[0:64]),
    "dlpack": lambda t: torch.from_dlpack(torch.utils.dlpack.to_dlpack(t)),
    "another library's op": cpu_kernels_view,
}


@pytest.mark.parametrize("alias", ALIASES)
def test_an_address_from_before_the_launch_stays_right(alias):
    source, out = torch.ones(32).npu(), torch.zeros(32).npu()
    written, read = ALIASES[alias](source), ALIASES[alias](out)
    with timing_only():
        copied = reversed_copy(source)
        written[0] = 9
        fill[(1,)](out, 5.0)
        assert float(read[0]) == 5
    assert copied.tolist() == [1] * 32


WRITERS = {
    "fill_": lambda s: s.fill_(0),
    "item": lambda s: s.__setitem__(slice(None), 0),
    "copy_": lambda s: s.copy_(torch.zeros(32).untyped_storage()),
    "resize_": lambda s: s.resize_(0),
    "byteswap": lambda s: s.byteswap(torch.float32),
}


@pytest.mark.parametrize("writer", WRITERS)
def test_a_launch_runs_before_its_inputs_storage_changes(writer):
    source = torch.ones(32).npu()
    with timing_only():
        out = reversed_copy(source)
        WRITERS[writer](source.untyped_storage())
    assert out.tolist() == [1] * 32


def test_an_unguarded_access_to_a_deferred_launchs_tensor_raises():
    """The test calls the address function directly, as the C++ of an extension would."""
    out = torch.zeros(16).npu()
    with timing_only():
        fill[(1,)](out, 5.0)
        with pytest.raises(RuntimeError, match="was timed but has not run"):
            torch._C.TensorBase.data_ptr(out)
        assert out.data_ptr() == torch._C.TensorBase.data_ptr(out)


def test_torchs_profiler_can_record_the_operands(capfd):
    out = torch.zeros(16).npu()
    with timing_only():
        fill[(1,)](out, 5.0)
        with torch.autograd.profiler.profile(record_shapes=True):
            fill[(1,)](out.view(4, 4), 6.0)
            assert out.sum().item() == 96
    assert "has not run" not in capfd.readouterr().err


def test_launches_that_differ_in_the_sign_of_zero_both_count():
    out = torch.ones(16).npu()
    with timing_only():
        fill[(1,)](out, 0.0)
        fill[(1,)](out, -0.0)
    assert out.signbit().all()


def test_a_scalar_in_a_tensor_is_read_at_the_launch():
    out, value = torch.zeros(16).npu(), torch.tensor(3.0).npu()
    compiled = fill[(1,)](out, 1.0)
    with timing_only():
        compiled[(1,)](out, value)
        value.fill_(4)
    assert out[0].item() == 3


@pytest.mark.parametrize("context", [contextlib.nullcontext(), torch.device("npu")])
def test_a_benchmarks_loop_is_not_computed(context):
    x, out = torch.arange(64).int().npu(), torch.zeros(64).int().npu()
    with timing_only() as (_, deferred), context:
        for _ in range(20):
            reverse[(2,)](triton.reinterpret(x, tl.int32), out, 64, 32)
            torch.npu.synchronize()
        assert deferred() == 20
        pickle.dumps(out), copy.deepcopy(out)
        reverse[(2,)](x, out, 64, 32)
        assert deferred() == 1


def test_an_interrupted_launch_leaves_no_stale_values():
    out, counter = torch.zeros(16).npu(), torch.zeros(1).npu()
    with timing_only():
        fill[(1,)](out, 5.0)
        increment[(1,)](counter)
    deferred = runtime.current().deferred
    with mock.patch.object(deferred, "_device", wraps=deferred._device) as device:
        device.run.side_effect = KeyboardInterrupt
        for tensor in (out, counter):
            with pytest.raises(KeyboardInterrupt):
                tensor.cpu()
    assert out[0].item() == 5
    with pytest.raises(piton.Error, match="increment computes in place are lost"):
        counter.cpu()
    # Once the tensor is gone, a launch that may read anything need not wait for it.
    del counter, tensor
    gc.collect()
    deferred._compute_all()
