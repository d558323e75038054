"""The guide's code and figures are those that the examples give today."""

import re
import runpy
from pathlib import Path

GUIDE = Path(__file__).parents[2] / "docs/guide"


def test_the_guide_is_up_to_date(monkeypatch):
    monkeypatch.syspath_prepend(GUIDE)
    for path, text in runpy.run_path(str(GUIDE / "generate.py"))["files"]().items():
        assert path.read_text() == text, "run docs/guide/generate.py"


def test_its_links_lead_somewhere():
    for page in GUIDE.glob("*.md"):
        prose = re.sub("```.*?```", "", page.read_text(), flags=re.DOTALL)
        for target in re.findall(r"\]\(([^)#]+)", prose):
            assert (GUIDE / target).exists(), (page.name, target)
