"""Pictures of block pointers, drawn from what window.py's kernel really loads."""

import math

import torch

from block_pointers import window

ROWS, COLUMNS = 6, 8
_CELL, _TOP, _GAP = 34, 34, 70
_ROW_COLOURS = ("#bcd7fb", "#b9e8cf", "#fbdcb4", "#e2d2fa")

# shape, strides, offsets, block_shape and order
_CASES = {
    "offsets": ((6, 8), (8, 1), (1, 2), (2, 4), (1, 0)),
    "transposed": ((8, 6), (1, 8), (2, 1), (4, 2), (0, 1)),
    "strided": ((3, 4), (16, 2), (0, 0), (2, 4), (1, 0)),
    "shape": ((4, 5), (8, 1), (2, 2), (4, 4), (1, 0)),
    "order": ((6, 8), (8, 1), (1, 2), (2, 4), (0, 1)),
}


def _cell(left: int, row: int, column: int, text: str, fill: str) -> str:
    x, y = left + column * _CELL, _TOP + row * _CELL
    return (
        f'<rect x="{x}" y="{y}" width="{_CELL}" height="{_CELL}" fill="{fill}" stroke="#aab2bd"/>'
        f'<text x="{x + _CELL // 2}" y="{y + 22}" text-anchor="middle">{text}</text>'
    )


def _picture(case: tuple[window.Pair, ...]) -> str:
    block = window.read(torch.arange(float(ROWS * COLUMNS)).npu(), *case).tolist()
    colours = {value: _ROW_COLOURS[i] for i, row in enumerate(block) for value in row}
    left, right = 14, 14 + COLUMNS * _CELL + _GAP
    parts = [
        _cell(left, *divmod(at, COLUMNS), str(at), colours.get(at, "white"))
        for at in range(ROWS * COLUMNS)
    ]
    for i, row in enumerate(block):
        for j, value in enumerate(row):
            shown = ("pad", "#eceef1") if math.isnan(value) else (f"{value:.0f}", colours[value])
            parts.append(_cell(right, i, j, *shown))
    names = ("shape", "strides", "offsets", "block_shape", "order")
    labels = [
        (left, 22, "memory"),
        (right, 22, "the loaded block"),
        (right - 42, _TOP + 38, "&#8594;"),
    ]
    labels += [
        (right + 4 * _CELL + 30, _TOP + 22 + 24 * at, f"{name}={value}")
        for at, (name, value) in enumerate(zip(names, case, strict=True))
    ]
    parts += [f'<text x="{x}" y="{y}">{text}</text>' for x, y, text in labels]
    size = f'width="690" height="{_TOP + ROWS * _CELL + 14}"'
    return (
        f'<svg xmlns="http://www.w3.org/2000/svg" {size} font-family="monospace" font-size="13">\n'
        f'<rect {size} fill="white"/>\n' + "\n".join(parts) + "\n</svg>\n"
    )


def block_pointers() -> dict[str, str]:
    return {f"block-pointer-{name}": _picture(case) for name, case in _CASES.items()}
