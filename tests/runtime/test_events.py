"""The events that the runtime emits to its listeners."""

import pytest
import torch
import triton
import triton.language as tl

import piton
from piton import runtime
from piton.runtime.events import Listener
from support import profiled


def fill(out, value, BLOCK: tl.constexpr):
    tl.store(out + tl.program_id(0) * BLOCK + tl.arange(0, BLOCK), value)


class Log(Listener):
    def __init__(self, wants_launches=True, l2=None):
        self.wanted, self.l2 = wants_launches, l2
        self.started, self.finished, self.host_ops, self.compiles = [], [], [], []

    def wants_launches(self):
        return self.wanted

    def on_launch(self, event):
        self.started.append(event.call.grid)
        event.l2 = self.l2 or event.l2
        event.when_finished(self.finished.append)

    def on_host_op(self, event):
        self.host_ops.append(event.name)

    def on_compile(self, event):
        self.compiles.append(event.title)


def listening(listener):
    return runtime.current().events.subscribed(listener)


@pytest.fixture
def out():
    return torch.zeros(128).npu()


def test_a_listener_hears_of_compiles_launches_and_host_ops_while_subscribed(out):
    kernel, log = triton.jit(fill), Log(l2="cold")
    with listening(log):
        kernel[(2,)](out, 3.0, 64)
        out.exp()
    assert out.cpu().tolist() == [3.0] * 128
    later = profiled(lambda: kernel[(2,)](out, 3.0, 64), l2="cold")
    assert (log.compiles, log.host_ops) == (["fill[BLOCK=64]"], ["aten::exp"])
    assert [(run.l2, round(run.timing.cycles)) for run in log.finished] == [("cold", later.cycles)]


def test_a_listener_that_wants_no_launches_gets_none(out):
    with listening(quiet := Log(wants_launches=False)), listening(other := Log()):
        triton.jit(fill)[(2,)](out, 3.0, 64)
    assert (quiet.started, other.started) == ([], [(2, 1, 1)])


def test_subscriptions_nest_and_give_each_event_once(out):
    kernel, log = triton.jit(fill), Log()
    with listening(log):
        with listening(log):
            kernel[(1,)](out, 3.0, 64)
        kernel[(2,)](out, 3.0, 64)
    kernel[(1,)](out, 3.0, 64)
    assert log.started == [(1, 1, 1), (2, 1, 1)]


def test_a_launch_that_fails_or_is_empty_does_not_finish(out):
    kernel = triton.jit(fill)
    with listening(log := Log()):
        kernel[(0,)](out, 3.0, 64)
        with pytest.raises(piton.MemoryFault):
            kernel[(3,)](out, 3.0, 64)
    assert (log.started, log.finished) == ([(0, 1, 1), (3, 1, 1)], [])


def test_collected_launches_and_dry_runs_emit_no_launch_event(out):
    with listening(log := Log()):
        with runtime.current().collecting() as calls:
            triton.jit(fill)[(2,)](out, 3.0, 64)
        assert runtime.current().dry_run(*calls[0]).timing.cycles > 0
    assert log.started == []


def test_an_interrupt_in_one_listener_does_not_lose_the_launch_for_the_next(out):
    class Interrupted(Log):
        def on_launch(self, event):
            event.when_finished(self.interrupt)

        def interrupt(self, run):
            raise KeyboardInterrupt

    with listening(Interrupted()), listening(log := Log()), pytest.raises(KeyboardInterrupt):
        triton.jit(fill)[(2,)](out, 3.0, 64)
    assert len(log.finished) == 1
