"""Runs one sample on the device and on the CPU, and says how the results differ."""

import torch

from .samples import converted, on_npu, tensors_of

MAX_ROUNDINGS = 32


class InvalidError(Exception):
    """The op does not take this sample in fp32 either."""


class RefusedError(Exception):
    """The device raised for a dtype that PyTorch's CPU op refuses too."""


def call(function, sample):
    torch.manual_seed(0)
    return function(*sample[0], **sample[1])


def reference(function, sample, dtype, is_random):
    """Runs the op in fp32. A random op runs on the device, since the CPU draws other numbers."""
    wide = converted(sample, dtype, torch.float32)
    wide = on_npu(wide) if is_random else wide
    try:
        return wide, call(function, wide)
    except Exception as error:
        raise InvalidError from error


def on_device(function, sample, dtype):
    moved = on_npu(sample)
    try:
        return moved, call(function, moved)
    except Exception as error:
        try:
            call(function, converted(sample, dtype, dtype))
        except Exception:
            raise RefusedError from error
        raise


def as_tensors(result):
    return [torch.tensor(result)] if isinstance(result, bool | int | float) else tensors_of(result)


def require_rounded_once(got, wanted):
    got, wanted = as_tensors(got), as_tensors(wanted)
    assert len(got) == len(wanted), f"{len(got)} results for {len(wanted)}"
    for mine, right in zip(got, wanted, strict=True):
        right = right.detach().cpu().to(mine.dtype)
        torch.testing.assert_close(mine.detach().cpu(), right, rtol=0, atol=0, equal_nan=True)


def check_values(function, sample, dtype, is_random):
    """Compares the results, and also the operands, since an op may change them."""
    wide, wanted = reference(function, sample, dtype, is_random)
    moved, got = on_device(function, sample, dtype)
    require_rounded_once([as_tensors(got), moved], [as_tensors(wanted), wide])


def check_dtypes(function, sample, dtype, is_random):
    """Compares the results' dtypes with the CPU's, if the CPU has the op in 16 bits."""
    try:
        wanted = call(function, converted(sample, dtype, dtype))
    except Exception as error:
        raise InvalidError from error
    got = call(function, on_npu(sample))
    got, wanted = ([tensor.dtype for tensor in tensors_of(each)] for each in (got, wanted))
    assert got == wanted, f"the dtypes are {got}, and not {wanted}"


def check_out(function, sample, dtype, is_random):
    """Checks the `out=` variant, with one-element outputs that mostly have to grow."""
    _, in_fp32 = reference(function, sample, dtype, is_random)
    _, wanted = reference(_into(function, in_fp32), sample, dtype, is_random)
    _, in_16_bits = on_device(function, sample, dtype)
    require_rounded_once(on_device(_into(function, in_16_bits), sample, dtype)[1], wanted)


def _into(function, like):
    def run(*args, **kwargs):
        device = next((t.device for t in tensors_of(args)), kwargs.get("device"))
        outputs = [torch.zeros(1, dtype=t.dtype, device=device) for t in tensors_of(like)]
        function(*args, **kwargs, out=outputs[0] if isinstance(like, torch.Tensor) else outputs)
        return outputs

    return run


def _gradients(function, dtype):
    def run(*args, **kwargs):
        inputs = [t for t in tensors_of(args[0]) if t.is_floating_point()]
        inputs += [t for t in tensors_of(args[1:]) if t.is_floating_point() and t.dim()]
        inputs = [t.requires_grad_() for t in inputs]
        outputs = [t for t in tensors_of(function(*args, **kwargs)) if t.requires_grad]
        generator = torch.Generator().manual_seed(1)
        seeds = [torch.randn(t.shape, generator=generator).to(dtype).to(t) for t in outputs]
        return torch.autograd.grad(outputs, inputs, seeds, allow_unused=True)

    return run


def check_gradients(function, sample, dtype, is_random):
    check_values(_gradients(function, dtype), sample, dtype, is_random)


def check_gradients_roughly(function, sample, dtype, is_random):
    """Compares gradients within `MAX_ROUNDINGS` roundings of the gradient's largest element."""
    run = _gradients(function, dtype)
    _, wanted = reference(run, sample, dtype, is_random)
    _, got = on_device(run, sample, dtype)
    for mine, right in zip(tensors_of(got), tensors_of(wanted), strict=True):
        mine, right = mine.cpu().double(), right.cpu().to(mine.dtype).double()
        differs = (mine != right) & right.isfinite()
        if differs.any():
            info = torch.finfo(dtype)
            rounding = right[right.isfinite()].abs().max().clamp(min=info.tiny) * info.eps / 2
            errors = (mine - right)[differs].abs().nan_to_num(torch.inf, torch.inf)
            worst = float(errors.max() / rounding)
            assert worst <= MAX_ROUNDINGS, f"a gradient is {worst:.0f} roundings off"
