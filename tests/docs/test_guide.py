"""The guide's code and figures are those that the examples give today."""

import runpy
from pathlib import Path

GUIDE = Path(__file__).parents[2] / "docs/guide"


def test_the_guide_is_up_to_date(vendor_compiler, monkeypatch):
    monkeypatch.syspath_prepend(GUIDE)
    for path, text in runpy.run_path(str(GUIDE / "generate.py"))["files"]().items():
        assert path.read_text() == text, "run docs/guide/generate.py"
