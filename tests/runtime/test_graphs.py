"""Capture and replay with `torch.npu.NPUGraph`. Eager calls give the expected values."""

import concurrent.futures
import copy

import pytest
import torch
import torch_npu
import triton
import triton.language as tl
from torch.testing import assert_close
from torch.utils.checkpoint import checkpoint

import piton
from piton.runtime import recording


@triton.jit
def add_to(x, step, BLOCK: tl.constexpr):
    lanes = tl.arange(0, BLOCK)
    tl.store(x + lanes, tl.load(x + lanes) + step)


@pytest.fixture(autouse=True)
def _leaves_no_recording_open():
    yield
    left, recording.opened[:] = recording.opened[:], []
    assert not left


def captured(function, **options):
    graph = torch.npu.NPUGraph()
    with torch.npu.graph(graph, **options):
        result = function()
    return graph, result


def test_only_replays_compute_and_they_keep_the_captured_numbers():
    x, scale, lengths = torch.ones(8).npu(), torch.tensor(3.0), [2, 4]

    def work():
        assert torch.npu.is_current_stream_capturing()
        add_to[(1,)](x, 2.0, 8)
        return (x * scale).view(lengths).sum(1).half()

    graph, y = captured(work)
    assert not torch.npu.is_current_stream_capturing()
    assert (x.tolist(), y.tolist()) == ([1] * 8, [0, 0])
    scale.fill_(100)
    address = y.data_ptr()
    for expected in (36, 60):
        graph.replay()
        assert y.tolist() == [expected] * 2
    assert (y.data_ptr(), y.dtype) == (address, torch.float16)


def test_a_capture_does_not_look_at_indices_and_follows_out_and_views():
    table, index = torch.arange(4.0).npu(), torch.full((2,), 99).npu()
    out = torch.empty(0).npu()

    def work():
        rows = table[index]
        torch.cat([rows, rows.flip(0)], out=out)
        out[0] = -1
        out[2:].copy_(out[2:] * 2)
        rows.unsqueeze_(0)

    graph, _ = captured(work)
    index.copy_(torch.tensor([3, 1]))
    graph.replay()
    assert out.tolist() == [-1, 1, 2, 6]


def test_each_replay_draws_what_an_eager_call_would():
    def draw():
        return torch.nn.functional.dropout(torch.rand(64, device="npu"))

    expected = [draw(), draw()]
    torch.manual_seed(0)
    graph, numbers = captured(draw)
    for eager in expected:
        graph.replay()
        assert_close(numbers, eager)


def test_a_checkpoint_drops_the_same_elements_in_both_passes():
    x = torch.ones(64, device="npu", requires_grad=True)

    def step():
        y = checkpoint(lambda x: torch.nn.functional.dropout(x) * x, x, use_reentrant=False)
        return y.detach(), torch.autograd.grad(y.sum(), x)[0]

    torch.manual_seed(0)
    expected = [step(), step()]
    torch.manual_seed(0)
    graph, results = captured(step)
    for eager in expected:
        graph.replay()
        assert_close(results, eager)


def test_each_replay_moves_the_offset_as_the_captured_states_did():
    def reserve():
        state = torch.npu.get_rng_state()
        state.view(torch.int64)[1] += 40
        torch.npu.set_rng_state(state)

    generator = torch.npu.default_generators[0].set_offset(8)
    graph, _ = captured(lambda: (reserve(), reserve()))
    assert generator.get_offset() == 8
    graph.replay()
    assert generator.get_offset() == 88


@pytest.mark.parametrize(
    "call",
    [
        lambda generator: generator.get_offset(),
        lambda generator: generator.set_offset(4),
        lambda generator: generator.seed(),
        lambda generator: generator.clone_state(),
        lambda generator: generator.manual_seed(generator.initial_seed() + 1),
    ],
)
def test_a_capture_refuses_what_would_fix_a_generators_state(call):
    with pytest.raises(RuntimeError, match="while a graph is captured"):
        captured(lambda: call(torch.npu.default_generators[0]))


def test_another_generator_must_be_registered():
    def draw():
        return torch.rand(8, device="npu", generator=generator)

    generator, graph = torch.Generator("npu").manual_seed(1), torch.npu.NPUGraph()
    with pytest.raises(RuntimeError, match="register_generator_state"):
        captured(draw)
    graph.register_generator_state(generator)
    with torch.npu.graph(graph):
        numbers = draw()
    graph.replay()
    generator.manual_seed(1)
    assert_close(numbers, draw())


tuned = triton.autotune([triton.Config({"BLOCK": n}) for n in (4, 8)], [], restore_value=["x"])
WAITS = {
    "item": lambda x: x.sum().item(),
    "branch": lambda x: bool(x[0] > 0),
    "print": str,
    "to the host": lambda x: x.cpu(),
    "from the host": lambda x: x.copy_(torch.ones(8)),
    "a new tensor": lambda x: torch.tensor([1, 2], device="npu"),
    "nonzero": torch.nonzero,
    "mask": lambda x: x[x > 0],
    "equal": lambda x: torch.equal(x, x + 1),
    "device": lambda x: torch.npu.synchronize(),
    "accelerator": lambda x: torch.accelerator.synchronize(),
    "stream": lambda x: torch.npu.current_stream().synchronize(),
    "event": lambda x: torch.npu.current_stream().record_event().synchronize(),
    "autotuning": lambda x: tuned(add_to)[(1,)](x, 1.0),
}


@pytest.mark.parametrize("name", WAITS)
def test_waiting_for_the_device_is_an_error_and_leaves_no_graph(name):
    x, graph = torch.ones(8).npu(), torch.npu.NPUGraph()
    with pytest.raises(RuntimeError, match="while a graph is captured"), torch.npu.graph(graph):
        WAITS[name](x)
    with pytest.raises(RuntimeError, match="without a preceding successful capture"):
        graph.replay()
    assert (x + 1).tolist() == [2] * 8


def test_a_non_blocking_copy_uses_the_hosts_memory_at_each_replay():
    host = torch.zeros(4).pin_memory()
    graph, back = captured(
        lambda: (host.to("npu", non_blocking=True) + 1).to("cpu", non_blocking=True)
    )
    host.fill_(5)
    graph.replay()
    assert back.tolist() == [6] * 4


def test_replays_appear_in_profiles_and_events_and_captures_do_not():
    x, gamma = torch.ones(8).npu(), torch.ones(8).npu()

    def work():
        add_to[(1,)](x, 1.0, 8)
        return torch_npu.npu_rms_norm(x, gamma)[0].exp()

    with piton.profile() as eager:
        work()
    with piton.profile() as capturing:
        graph, _ = captured(work)
    with piton.profile() as replaying:
        graph.replay()
    assert (capturing.launches, list(capturing.not_modelled)) == ([], [])
    assert len(replaying.launches) == 1
    assert replaying.not_modelled == eager.not_modelled

    start, end = (torch.npu.Event(enable_timing=True) for _ in range(2))
    graph, _ = captured(lambda: add_to[(1,)](x, 1.0, 8))
    start.record()
    with piton.profile() as timed:
        graph.replay()
    end.record()
    assert start.elapsed_time(end) * 1e3 == pytest.approx(timed.duration_us, rel=1e-3)


def test_a_stream_is_captured_only_if_it_joins_and_must_then_be_waited_for():
    joined, apart, side = torch.zeros(1).npu(), torch.zeros(1).npu(), torch.npu.Stream()

    def work(waits):
        main = torch.npu.current_stream()
        with torch.npu.stream(side):
            apart.add_(1)
            side.wait_event(main.record_event())
            joined.add_(1)
        if waits:
            main.wait_stream(side)

    graph, _ = captured(lambda: work(waits=True))
    assert (joined.item(), apart.item()) == (0, 1)
    graph.replay()
    assert (joined.item(), apart.item()) == (1, 1)
    with pytest.raises(RuntimeError, match="never waited for"):
        captured(lambda: work(waits=False))


def test_the_calls_of_a_graph_come_in_order():
    graph = torch.npu.NPUGraph()
    with pytest.raises(RuntimeError, match="non-default stream"):
        graph.capture_begin()
    with pytest.raises(RuntimeError, match="before capture_begin"):
        graph.capture_end()
    first, _ = captured(lambda: None, pool=torch.npu.graph_pool_handle())
    second, _ = captured(lambda: None, pool=first.pool())
    assert first.pool() == second.pool()
    with pytest.raises(RuntimeError, match="already owns"), torch.npu.graph(first):
        pass
    with pytest.raises(RuntimeError, match="auto_dispatch_capture"):
        first.update([{}])


class Decoding:
    """One query that attends to the first tokens of a sequence."""

    def __init__(self):
        self.query, self.keys = torch.randn(1, 2, 1, 16).half(), torch.randn(1, 2, 8, 16).half()
        self.operands = (self.query.npu(), self.keys.npu(), self.keys.npu())
        self.out = [torch.empty_like(self.operands[0]), torch.empty(1).npu()]

    def attend(self, length):
        options = {"num_heads": 2, "input_layout": "BNSD", "scale": 0.25, "out": self.out}
        op = torch_npu.npu_fused_infer_attention_score.out
        return op(*self.operands, actual_seq_lengths_kv=[length], **options)[0]

    def expected(self, length):
        keys = self.keys[:, :, :length]
        return torch.nn.functional.scaled_dot_product_attention(self.query, keys, keys)


@pytest.mark.parametrize("replays_first", [True, False])
def test_a_replay_waits_for_the_update_of_its_task_group(replays_first):
    decoding, event, side = Decoding(), torch.npu.ExternalEvent(), torch.npu.Stream()

    def work():
        stream = torch.npu.current_stream()
        event.wait(stream)
        event.reset(stream)
        torch.npu.graph_task_group_begin(stream)
        attended = decoding.attend(8)
        return torch.npu.graph_task_group_end(stream), torch_npu._C._weak_ref_tensor(attended + 1)

    graph, (handle, result) = captured(work)
    for length in (3, 5):
        if replays_first:
            graph.replay()
            later = result - 1
            with pytest.raises(RuntimeError, match="wait for ever"):
                later.cpu()
        with torch.npu.stream(side):
            torch.npu.graph_task_update_begin(side, handle)
            decoding.attend(length)
            torch.npu.graph_task_update_end(side)
            event.record(side)
        if not replays_first:
            graph.replay()
            later = result - 1
        assert_close(later.cpu(), decoding.expected(length), atol=4e-3, rtol=0)

    torch.npu.graph_task_update_begin(side, handle)
    with pytest.raises(RuntimeError, match="has 0 tasks, but its group has 1"):
        torch.npu.graph_task_update_end(side)


def test_update_changes_the_lengths_of_attention():
    decoding = Decoding()
    graph, result = captured(lambda: decoding.attend(8), auto_dispatch_capture=True)
    for length in (2, 6):
        graph.update(cpu_update_input=[{"actual_seq_lengths_kv": [length]}])
        graph.replay()
        assert_close(result.cpu(), decoding.expected(length), atol=2e-3, rtol=0)


def test_a_fused_op_reads_its_indices_at_each_replay():
    tokens, experts = torch.randn(4, 8).bfloat16().npu(), torch.zeros(4, 1).int().npu()
    graph, (rows, _) = captured(lambda: torch_npu.npu_moe_token_permute(tokens, experts + 0))
    experts.copy_(torch.tensor([[3], [2], [1], [0]]))
    graph.replay()
    assert_close(rows, tokens.flip(0))


class Block(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.linear, self.norm = torch.nn.Linear(8, 8), torch.nn.LayerNorm(8)
        self.gamma = torch.nn.Parameter(torch.rand(8))

    def forward(self, x):
        hidden = torch_npu.npu_rms_norm(self.norm(self.linear(x)), self.gamma)[0]
        return {"y": torch.nn.functional.gelu(hidden)}


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_graphed_callables_give_eager_values_and_gradients(dtype):
    eager = Block().to("npu", dtype)
    sample = torch.zeros(4, 8, dtype=dtype, device="npu", requires_grad=True)
    graphed = torch.npu.make_graphed_callables(copy.deepcopy(eager), (sample,), num_warmup_iters=1)
    for _ in range(2):
        x, found = torch.randn_like(sample).requires_grad_(), []
        for module in (eager, graphed):
            y = module(x)["y"]
            found.append([y, *torch.autograd.grad(y.square().sum(), [x, *module.parameters()])])
        assert_close(*found)


def test_a_whole_step_of_training_is_captured():
    models = [torch.nn.Linear(8, 3).npu()]
    models.append(copy.deepcopy(models[0]))
    x, labels = torch.randn(4, 8).npu(), torch.tensor([0, 1, 2, 0]).npu()

    def step(model):
        model.zero_grad()
        torch.nn.functional.cross_entropy(model(x), labels).backward()
        torch.optim.SGD(model.parameters(), lr=0.1).step()

    graph, _ = captured(lambda: step(models[1]))
    for _ in range(3):
        step(models[0])
        graph.replay()
    assert_close(models[1].weight, models[0].weight)


def test_a_compiled_function_is_captured():
    compiled, x = torch.compile(lambda x: (x @ x).relu() + 1), torch.ones(16, 16).npu()
    compiled(x)
    graph, y = captured(lambda: compiled(x))
    x.mul_(2)
    graph.replay()
    assert y.unique().tolist() == [65]


def test_check_counts_a_result_as_unwritten_until_a_replay(turn_on_check):
    turn_on_check()
    graph, y = captured(lambda: torch.ones(8, device="npu"))
    with pytest.raises(piton.UndefinedValueError):
        add_to[(1,)](y, 1.0, 8)
    graph.replay()
    add_to[(1,)](y, 1.0, 8)
    assert y.tolist() == [2] * 8


def _sparse_attention(x):
    query, key = x[:, :2].expand(1, 2, 4, 512), x[:, :, :1]
    narrow = (query[..., :128], key[..., :128], query[..., 0])
    indices = torch_npu.npu_lightning_indexer(*narrow, sparse_count=16)[0]
    ropes = {"query_rope": query[..., :64], "key_rope": key[..., :64], "attention_mode": 2}
    return torch_npu.npu_sparse_flash_attention(query, key, key + 0, indices, 0.1, **ropes)[0]


def _masked_attention(x, size, **options):
    mask = torch.ones(size, size, dtype=torch.bool, device="npu").triu(1)
    return torch_npu.npu_fusion_attention(x, x, x, 4, "BSND", atten_mask=mask, **options)[0]


def _grown(x):
    y = x.flatten() + 1
    y.resize_(2 * x.numel())[x.numel() :] = 2
    return y


CHAINS = {
    "indexer and sparse attention": _sparse_attention,
    "causal pattern": lambda x: _masked_attention(x, 2048, sparse_mode=2),
    "band": lambda x: _masked_attention(x, 8, next_tockens=0),
    "top k": lambda x: torch_npu.npu_top_k_top_p(x[0, 0], k=x.new_full((4,), 3).int()),
    "batch norm": lambda x: torch.nn.functional.batch_norm(x, x[0, :, 0, 0], x[0, :, 0, 1].abs()),
    "layer norm": lambda x: torch.native_layer_norm(x, [512], None, None, 1e-5),
    "embedding bag": lambda x: torch.nn.functional.embedding_bag(x[0].argmax(1) % 4, x[0, 0]),
    "resize": _grown,
}


@pytest.mark.parametrize("name", CHAINS)
def test_an_op_takes_what_earlier_ops_of_the_capture_compute(name):
    x = torch.zeros(1, 8, 4, 512, dtype=torch.bfloat16, device="npu")
    graph, result = captured(lambda: CHAINS[name](x))
    x.normal_()
    graph.replay()
    assert_close(result, CHAINS[name](x), rtol=0, atol=0)


def test_a_replay_checks_the_values_that_the_capture_could_not():
    logits, k = torch.randn(2, 8).npu(), torch.zeros(2).int().npu()
    graph, _ = captured(lambda: torch_npu.npu_top_k_top_p(logits, k=k))
    with pytest.raises(ValueError, match="each k must be from 1 to the 8"):
        graph.replay()


def test_another_threads_backward_pass_runs_during_a_capture():
    x = torch.arange(4.0).npu().requires_grad_()

    def gradient():
        return torch.autograd.grad((x * x).sum(), x)[0].tolist()

    with concurrent.futures.ThreadPoolExecutor() as pool:
        _, found = captured(lambda: pool.submit(gradient).result())
    assert found == [0, 2, 4, 6]
