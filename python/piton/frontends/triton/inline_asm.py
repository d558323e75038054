"""Implements `tl.inline_asm_elementwise`, which Scalar runs element by element, like int64 ops.

The instruction set is not published, so only plain 64-bit arithmetic is known here.
"""

from __future__ import annotations

import re
from typing import Any

import triton.language as tl
from triton.language.core import builtin

from piton.compat.triton.front_end import unwrap
from piton.frontends.triton.extension.cores import refuse

_OPS = {"ADD.s64": "add", "SUB.s64": "sub", "MUL.s64": "mul", "MIN.s64": "min", "MAX.s64": "max"}
_INSTRUCTION = re.compile(r"(\S+)\s+\$(\d+)\s*,\s*\$(\d+)\s*,\s*\$(\d+)")


@builtin
def inline_asm_elementwise(
    asm: Any,
    constraints: Any,
    args: Any,
    dtype: Any,
    is_pure: Any,
    pack: Any,
    _semantic: Any = None,
) -> Any:
    has_several = isinstance(unwrap(dtype), (tuple, list, tl.tuple))
    results = [unwrap(each) for each in (unwrap(dtype) if has_several else [dtype])]
    inputs = _semantic.broadcast_all([_semantic.to_tensor(arg) for arg in args])
    text = unwrap(asm)
    if unwrap(pack) != 1 or any(t != tl.int64 for t in [*results, *(x.dtype for x in inputs)]):
        refuse("inline assembly on anything but single int64 elements", _semantic)
    if len(results) != 1 or not inputs:
        _semantic.note_for_vendor(emulated="inline assembly with several results")
        outputs = _interpret(text, inputs, len(results), _semantic)
    else:
        given = {"text": text, "constraints": unwrap(constraints), "is_pure": bool(unwrap(is_pure))}
        vendors = _semantic.vendors_op("inline_asm", inputs, inputs[0].type, **given)
        outputs = [_semantic.substitute(vendors, lambda: _interpret(text, inputs, 1, _semantic)[0])]
    return tuple(outputs) if has_several else outputs[0]


def _interpret(text: str, inputs: list[Any], result_count: int, semantic: Any) -> list[Any]:
    """Emits an op for each instruction. The results are the first registers, then the inputs."""
    registers: dict[int, Any] = dict(enumerate(inputs, result_count))
    for line in filter(None, map(str.strip, re.split(r"[;\n]", text))):
        found = _INSTRUCTION.fullmatch(line)
        if found is None or found[1] not in _OPS:
            refuse(f"inline assembly beyond {', '.join(_OPS)} on registers ({line!r})", semantic)
        to, *sources = map(int, found.groups()[1:])
        if not registers.keys() >= set(sources):
            raise ValueError(f"{line!r} reads a register that holds nothing")
        operands = [registers[source] for source in sources]
        registers[to] = semantic.external(_OPS[found[1]], operands, operands[0].type)
    if not registers.keys() >= set(range(result_count)):
        raise ValueError("the assembly leaves a result unwritten")
    return [registers[index] for index in range(result_count)]
