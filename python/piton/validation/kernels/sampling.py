"""Rejection sampling of draft tokens: branches and single loads and stores, all on Scalar."""

import triton
import triton.language as tl

from piton.validation.kernels import Call, Tensor


@triton.jit
def _verify(out, drafts, p_draft, p_target, bonus, spare, dice, request, first, count, most, words):
    refused = False
    for index in range(count):
        if not refused:
            token = tl.load(drafts + first + index)
            proposed = tl.load(p_draft + (first + index) * words + token)
            wanted = tl.load(p_target + (first + index) * words + token)
            roll = tl.load(dice + first + index)
            if not (proposed > 0 and wanted / proposed >= roll):
                refused = True
                token = tl.load(spare + first + index)
            tl.store(out + request * (most + 1) + index, token)
    if not refused:
        tl.store(out + request * (most + 1) + count, tl.load(bonus + request))


@triton.jit(do_not_specialize=["most"])
def verify_request(out, ends, drafts, p_draft, p_target, bonus, spare, dice, greedy, most, words):
    request = tl.program_id(0)
    if not tl.load(greedy + request):
        first = 0 if request == 0 else tl.load(ends + request - 1)
        count = tl.load(ends + request) - first
        _verify(
            out, drafts, p_draft, p_target, bonus, spare, dice, request, first, count, most, words
        )


@triton.jit(do_not_specialize=["most"])
def verify_requests(
    out, ends, drafts, p_draft, p_target, bonus, spare, dice, greedy, most, words, batch,
    SHARE: tl.constexpr,
):  # fmt: skip
    requests = tl.program_id(0) * SHARE + tl.arange(0, SHARE)
    samples = tl.load(greedy + requests, requests < batch, other=1) == 0
    firsts = tl.where(requests == 0, 0, tl.load(ends + requests - 1, samples & (requests != 0)))
    counts = tl.load(ends + requests, samples) - firsts
    for index in range(SHARE):
        if tl.get_element(samples, (index,)):
            request = tl.program_id(0) * SHARE + index
            first, count = tl.get_element(firsts, (index,)), tl.get_element(counts, (index,))
            _verify(
                out, drafts, p_draft, p_target, bonus, spare, dice,
                request, first, count, most, words,
            )  # fmt: skip


def rejection(batch: int, drafts: int, cores: int = 0) -> list[Call]:
    """Launches one program for each request, or with `cores`, at most that many programs.

    A row of probabilities is shorter here than the real vocabulary, which only saves memory: each
    access still falls in a cache line of its own.
    """
    tokens, words = batch * drafts, 256
    args = (
        Tensor(tokens + batch, "int64"),
        Tensor(batch, "int32", "ramp", drafts),
        Tensor(tokens, "int64", "zeros"),
        *(Tensor(tokens * words, "float32", "uniform", seed) for seed in (2, 3)),
        Tensor(batch, "int64"),
        Tensor(tokens, "int64"),
        Tensor(tokens, fill="uniform"),
        Tensor(batch, "int8", "zeros"),
        drafts,
        words,
    )
    if not cores:
        return [Call(verify_request, batch, *args)]
    share = triton.next_power_of_2(triton.cdiv(batch, cores))
    return [Call(verify_requests, min(batch, cores), *args, batch, SHARE=share)]
