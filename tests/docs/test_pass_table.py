"""The table of passes in the docs lists the pipeline's passes, in order."""

import re
from pathlib import Path

from piton import _core

PAGE = Path(__file__).parents[2] / "docs" / "internals" / "architecture.md"


def test_the_table_of_passes_is_the_pipeline():
    rows = re.search(r"^\| pass \|.*\n.*\n((?:\|.*\n)+)", PAGE.read_text(), re.MULTILINE)[1]
    assert re.findall(r"^\| `([^`]+)`", rows, re.MULTILINE) == _core.pass_names()
