"""Runs a function compiled on the npu, and eagerly on the CPU."""

import torch

import piton

TOLERANCES = {torch.float16: 4e-3, torch.bfloat16: 3e-2}


def _results(function, args, device, with_gradients):
    """Returns the function's outputs, its arguments after the call, and their gradients."""
    args = [torch.empty_like(arg, device=device).copy_(arg.detach()) for arg in args]
    if device == "cpu":
        args = [arg.float() if arg.dtype in TOLERANCES else arg for arg in args]
    inputs = [arg.requires_grad_() for arg in args if with_gradients and arg.is_floating_point()]
    outputs = function(*args)
    outputs = [outputs] if isinstance(outputs, torch.Tensor) else list(outputs)
    if not with_gradients:
        return outputs + args
    seeded = torch.Generator().manual_seed(1)
    output_grads = [
        torch.randn(out.shape, generator=seeded).to(out.dtype).to(device) for out in outputs
    ]
    return outputs + args + list(torch.autograd.grad(outputs, inputs, output_grads))


def check(function, *args, gradients=False, on_host=(), tolerance=1e-4, compiled=None):
    """Compares element by element, and returns the profile."""
    expected = _results(function, args, "cpu", gradients)
    compiled = compiled or torch.compile(function, fullgraph=True, dynamic=False)
    with piton.profile(detail="times") as profile:
        actual = _results(compiled, args, "npu", gradients)
    for number, (ours, theirs) in enumerate(zip(actual, expected, strict=True)):
        allowed = TOLERANCES.get(ours.dtype, tolerance) if ours.is_floating_point() else 0
        torch.testing.assert_close(
            ours.cpu().float() if ours.dtype in TOLERANCES else ours.cpu(),
            theirs,
            atol=allowed,
            rtol=allowed,
            equal_nan=True,
            msg=lambda text, number=number: f"result {number}: {text}",
        )
    assert set(profile.host_ops) == set(on_host)
    return profile


def scalar_share(launch):
    """Returns Scalar's busy share, which is high if the launch works one element at a time."""
    return launch.pipes["aiv.scalar"]["busy"]
