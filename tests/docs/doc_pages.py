"""Reads the code blocks of a Markdown page, and compares the output in them with real output."""

import dataclasses
import difflib
import itertools
import re
import shlex
import textwrap
from pathlib import Path

from markdown_it import MarkdownIt

ROOT = Path(__file__).parents[2]
COLUMNS = 100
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
    """Compares word by word. `...` alone stands for any words, and within a word for any text."""
    pattern = ""
    for word in shown.split():
        if word == "...":
            pattern += r"(?:\S+ )*?"
        else:
            pattern += ".*?".join(map(re.escape, word.split("..."))) + " "
    return re.fullmatch(pattern, "".join(f"{word} " for word in output.split())) is not None


def refreshed(shown, output):
    """Returns the lines to show. Each part between lines of `...` becomes its closest match."""
    lines = [
        piece
        for line in output.strip("\n").splitlines()
        for piece in textwrap.wrap(line, COLUMNS, break_long_words=False, break_on_hyphens=False)
        or [""]
    ]
    result, rest = [], lines
    for is_gap, group in itertools.groupby(shown.splitlines(), lambda line: line.strip() == "..."):
        part = list(group)
        if not is_gap and rest:
            closest = _closest(part, rest)
            if not matches("\n".join(part), "\n".join(rest[closest])):
                part = rest[closest]
            rest = rest[closest.stop :]
        result += part
    return result if matches("\n".join(result), output) else lines


def _closest(part, lines):
    """Finds the slice of `lines` that is most like `part`, and within three lines of its length."""
    words = " ".join(part).split()
    lengths = range(max(len(part) - 3, 1), len(part) + 4)
    return max(
        (slice(start, start + length) for length in lengths for start in range(len(lines))),
        key=lambda at: difflib.SequenceMatcher(None, words, " ".join(lines[at]).split()).ratio(),
    )
