"""Reads the code blocks of a Markdown page, and compares the output in them with real output."""

import dataclasses
import difflib
import doctest
import itertools
import shlex
from pathlib import Path

from markdown_it import MarkdownIt

ROOT = Path(__file__).parents[2]
PAGES = sorted(
    path.relative_to(ROOT).as_posix()
    for pattern in ("*.md", "examples/**/*.md", "docs/**/*.md")
    for path in ROOT.glob(pattern)
)


@dataclasses.dataclass
class Shown:
    """Output that a page shows, and the range of the page's lines that hold it."""

    text: str
    start: int
    stop: int


@dataclasses.dataclass
class Block:
    language: str
    options: dict[str, str]
    text: str
    line: int  # of the opening fence, counted from 1

    def as_shown(self):
        return Shown(self.text, self.line, self.line + len(self.text.splitlines()))


def tokens_of(page):
    return MarkdownIt("commonmark").enable("table").parse(page.read_text())


def blocks_of(page):
    blocks = []
    for token in tokens_of(page):
        if token.type in ("fence", "code_block"):
            language, *words = shlex.split(token.info) or [""]
            options = {name: value for name, _, value in (word.partition("=") for word in words)}
            blocks.append(Block(language, options, token.content, token.map[0] + 1))
    return blocks


def commands_of(block):
    """Yields each command of a `sh` or `console` block, with the output that it shows, if any."""
    if block.language == "sh":
        for line in block.text.replace("\\\n", "").splitlines():
            if line.strip() and not line.startswith("#"):
                yield line, None
        return
    lines = block.text.splitlines()
    starts = [index for index, line in enumerate(lines) if line.startswith("$ ")]
    assert starts[:1] == [0], "a console block starts with `$ `"
    for start, stop in itertools.pairwise([*starts, len(lines)]):
        end = next(index for index in range(start, stop) if not lines[index].endswith("\\")) + 1
        command = "\n".join(lines[start:end]).replace("\\\n", "").removeprefix("$ ")
        yield command, Shown("\n".join(lines[end:stop]), block.line + end, block.line + stop)


def matches(shown, output):
    flags = doctest.ELLIPSIS | doctest.NORMALIZE_WHITESPACE
    # A line of `...` may stand for no lines, so it takes the white space around it along.
    pattern = "...".join(part.strip() for part in shown.split("..."))
    return doctest.OutputChecker().check_output(pattern, output, flags)


def refreshed(shown, output):
    """Returns the lines to show. Each part between lines of `...` becomes its closest match."""
    lines = [line.rstrip() for line in output.strip("\n").splitlines()]
    result, rest = [], lines
    for is_gap, group in itertools.groupby(shown.splitlines(), lambda line: line.strip() == "..."):
        part = list(group)
        if not is_gap:
            start = _closest(part, rest)
            part, rest = rest[start : start + len(part)], rest[start + len(part) :]
        result += part
    return result if matches("\n".join(result), output) else lines


def _closest(part, lines):
    def likeness(start):
        window = lines[start : start + len(part)]
        return difflib.SequenceMatcher(
            None, " ".join(part).split(), " ".join(window).split()
        ).ratio()

    return max(range(len(lines)), key=likeness, default=0)
