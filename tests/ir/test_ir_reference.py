"""docs/reference/ir.md lists every op of both IRs, each with exactly its attributes."""

import re
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]


def in_source(folder):
    text = (ROOT / "src" / "ir" / folder / "opcode.h").read_text()
    for macro, value in re.findall(r'#define (\w+) (".*")', text):
        text = text.replace(f" {macro} ", f" {value} ")
    rows = re.findall(r'(?m)^  X\(\w+, +"(\w+)",(.*?)\)', text)
    return {name: set(" ".join(re.findall(r'"(.*?)"', rest)).split()) for name, rest in rows}


def in_page(first_heading):
    page = (ROOT / "docs" / "reference" / "ir.md").read_text()
    table = re.search(rf"(?m)^\| {first_heading} \|.*\n.*\n((?:\|.*\n)+)", page)[1]
    ops = {}
    for row in table.splitlines():
        names, _, attributes = (re.findall(r"`(\w+)`", cell) for cell in row.split("|")[1:4])
        ops |= {name: set(attributes) for name in names}
    return ops


@pytest.mark.parametrize(("folder", "heading"), [("tile", "op"), ("buffer", "instruction")])
def test_the_page_has_every_op_with_its_attributes(folder, heading):
    assert in_page(heading) == in_source(folder)
