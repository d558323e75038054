"""Generates statements that make indices, and elementwise statements."""

import torch

from random_programs.draft import FLOATS, HALVES, INTEGERS, require

_SMALL = (1, 2, 3, 4, 5, 7, 8, 10, 25, 100, 127)
_LARGE = (255, 300, 4096, 46_341, 65_536, 100_003, 1_000_003, 2**24 + 1, 2**30, 2**31 - 1)
_HUGE = (2**31, 2_654_435_761, 2**32 + 3, 2**40, 6_364_136_223_846_793_005, 2**63 - 1)
_FRACTIONS = (0.1, 0.3, 0.5, 0.75, 1.5, 2.0, 3.0, 7.0, 41.0, 1e-3)
_COMPARISONS = ("==", "!=", "<", "<=", ">", ">=")


def is_integer(x):
    return x.is_integer


def is_fp32(x):
    return x.dtype == torch.float32


def is_moderate(x):
    return x.is_float and x.max_abs <= 50


def integer(draft, dtype):
    """Returns a literal that fits `dtype`. It is never 0 or -1, by which a division may trap."""
    limits = torch.iinfo(dtype)
    options = draft.choice(_SMALL, _SMALL, _LARGE, _LARGE, _HUGE)
    number = draft.choice(*([n for n in options if n <= limits.max] or _SMALL))
    return f"({-number})" if limits.min < 0 and number > 1 and draft.chance(0.35) else str(number)


def fraction(draft):
    return f"({draft.choice(*_FRACTIONS) * draft.choice(1, 1, -1)})"


def arange(draft, x, dim, dtype=torch.int64):
    return draft.let(f"torch.arange({x}.shape[{dim}], dtype={dtype}, device={x}.device)")


def positions(draft):
    """Adds an `arange` along one axis of a variable."""
    x = draft.pick(exact=False)
    dim, dtype = draft.dim(x), draft.choice(*[torch.int64] * 5, torch.int32, torch.int32)
    if draft.chance(0.7):
        index = arange(draft, x, dim, dtype)
    else:
        start, step = draft.choice(0, -25, 3, 2**30, -(2**30)), draft.choice(1, 2, -1, -3, 1000)
        ends = f"{start}, {start} + {x}.shape[{dim}] * {step}, {step}"
        index = draft.let(f"torch.arange({ends}, dtype={dtype}, device={x}.device)")
    if dim < x.rank - 1:
        index = draft.let(f"{index}[:{', None' * (x.rank - 1 - dim)}]")
    return index


def _integer_operand(draft, x):
    if draft.chance(0.6):
        return integer(draft, x.dtype)
    if x.rank and draft.chance(0.3):
        return f"{x}.shape[{draft.dim(x)}]"
    return draft.partner(x, is_integer, dtype=draft.choice(*INTEGERS))


def _integer_division(draft, x):
    if draft.chance(0.75):
        divisor = integer(draft, x.dtype)
    elif x.rank and x.dtype.itemsize >= 4 and draft.chance(0.4):
        divisor = f"({x}.shape[{draft.dim(x)}] + 1)"
    else:
        y = draft.partner(x, is_integer, dtype=draft.choice(*INTEGERS))
        require(y.rank > 0)
        divisor = draft.let(f"torch.where(({y} == 0) | ({y} == -1), 3, {y})")
    forms = (
        "{} // {}",
        "{} % {}",
        "torch.fmod({}, {})",
        "torch.div({}, {}, rounding_mode='trunc')",
    )
    return draft.let(draft.choice(*forms).format(x, divisor))


def integer_arithmetic(draft, x=None):
    x = x or draft.pick(is_integer, dtype=draft.choice(*INTEGERS))
    match draft.choice(*["ring"] * 4, *["divide"] * 4, "unary", "order", "bits", "cast"):
        case "ring":
            operands = [x, _integer_operand(draft, x)]
            draft.random.shuffle(operands)
            return draft.let(f"{operands[0]} {draft.choice(*'+-**')} {operands[1]}")
        case "divide":
            return _integer_division(draft, x)
        case "unary":
            forms = ("-{}", "{}.abs()", "~{}", "{} ** 2", "{} ** 3", "{}.sign()", "{}.relu()")
            return draft.let(draft.choice(*forms).format(x))
        case "order" if draft.chance(0.5):
            return draft.let(f"{x}.clamp({draft.choice('min', 'max')}={integer(draft, x.dtype)})")
        case "order":
            y = draft.partner(x, is_integer, dtype=x.dtype)
            return draft.let(f"torch.{draft.choice('minimum', 'maximum')}({x}, {y})")
        case "bits" if draft.chance(0.5):
            shift = draft.random.randrange(8 * x.dtype.itemsize)
            return draft.let(f"{x} {draft.choice('<<', '>>')} {shift}")
        case "bits":
            return draft.let(f"{x} {draft.choice(*'&|^')} {_integer_operand(draft, x)}")
    return draft.let(f"{x}.to({draft.choice(*INTEGERS)})")


def index_arithmetic(draft):
    """Adds a chain of integer ops on an `arange`, which the compiler treats symbolically."""
    index = positions(draft)
    for _ in range(draft.random.randint(1, 5)):
        index = integer_arithmetic(draft, index)
    return index


def comparison(draft, x=None):
    x = x or draft.pick()
    if draft.chance(0.5):
        other = draft.partner(x)
    elif x.is_integer:
        other = _integer_operand(draft, x)
    else:
        other = fraction(draft) if x.is_float else draft.choice(0, 1)
    return draft.let(f"{x} {draft.choice(*_COMPARISONS)} {other}")


def mask_for(draft, x):
    y = draft.partner(x)
    return y if y.dtype == torch.bool else comparison(draft, y)


def logic(draft):
    x = draft.pick(lambda x: x.dtype == torch.bool, dtype=torch.bool)
    forms = ("{} & {}", "{} | {}", "{} ^ {}", "~{} * {}", "{} + {}", "torch.maximum({}, {})")
    return draft.let(draft.choice(*forms).format(x, mask_for(draft, x)))


def selection(draft):
    x = draft.pick(exact=False)
    mask = mask_for(draft, x)
    if draft.chance(0.4):
        return draft.let(f"{x}.masked_fill({mask}, {draft.choice(0, 1, 5)})")
    y = draft.partner(x, lambda y: y.dtype == x.dtype, exact=False, dtype=x.dtype)
    return draft.let(f"torch.where({mask}, {x}, {y})")


def cast(draft):
    x, dtype = draft.pick(), draft.choice(*INTEGERS, *FLOATS, torch.bool, torch.float32)
    if x.is_float and dtype in INTEGERS:
        # Out of range, the result depends on the host's CPU.
        top = min(torch.iinfo(dtype).max, 2**30)
        x = draft.let(f"{x}.float().nan_to_num().clamp({-top if dtype.is_signed else 0}, {top})")
    elif x.is_integer and dtype in HALVES:
        require(x.max_abs <= 2**24)  # or else it is rounded twice on some hosts
    return draft.let(f"{x}.to({dtype})")


def exact_float_arithmetic(draft):
    """Adds an fp32 op whose result IEEE 754 specifies to the bit."""
    x = draft.pick(is_fp32, dtype=torch.float32)
    y = fraction(draft)
    if draft.chance(0.5):
        y = draft.partner(x, lambda y: y.rank > 0 and y.dtype not in HALVES)
    match draft.choice("ring", "ring", "divide", "divide", "unary", "order"):
        case "ring":
            return draft.let(f"{x} {draft.choice(*'+-*')} {y}")
        case "divide":
            require(x.max_abs < 1e6)
            if not isinstance(y, str):
                require(y.max_abs < 1e6)
                y = draft.let(f"torch.where({y}.float().abs() < 0.01, 0.7, {y}.float())")
            forms = ("{} / {}", "({} / {}).floor()", "{} % {}", "torch.fmod({}, {})")
            modes = [f"torch.div({{}}, {{}}, rounding_mode='{m}')" for m in ("floor", "trunc")]
            return draft.let(draft.choice(*forms, *modes).format(x, y))
        case "unary":
            names = ("neg", "abs", "floor", "ceil", "round", "trunc", "sign", "relu", "frac")
            return draft.let(f"{x}.{draft.choice(*names, 'square', 'isnan', 'isinf')}()")
    if isinstance(y, str):
        return draft.let(f"{x}.clamp({draft.choice('min', 'max')}={y})")
    return draft.let(f"torch.{draft.choice('minimum', 'maximum')}({x}, {y})")


def smooth_float_arithmetic(draft):
    x = draft.pick(is_moderate, exact=False, dtype=draft.choice(*FLOATS))
    if draft.chance(0.5):
        forms = ("{}.tanh()", "{}.sigmoid()", "{}.sin()", "{}.erf()", "F.gelu({})", "F.silu({})")
        forms += ("F.softplus({})", "({}.square() + 1).rsqrt()", "{}.float()", "{} / 3")
        return draft.let(draft.choice(*forms).format(x), rounds=True, gain=2)
    y = draft.partner(x, lambda y: y.max_abs <= 50, exact=False)
    operator = draft.choice(*"+-*")
    gain = max(x.max_abs, y.max_abs, 1) if operator == "*" else 1
    return draft.let(f"{x} {operator} {y}", rounds=True, gain=gain)


def constant(draft):
    x, dtype = draft.pick(exact=False), draft.choice(*INTEGERS, torch.float32)
    number = fraction(draft) if dtype.is_floating_point else integer(draft, dtype)
    return draft.let(f"torch.full({x}.shape, {number}, dtype={dtype}, device={x}.device)")
