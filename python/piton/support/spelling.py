"""Suggests the name that a user probably meant."""

from __future__ import annotations

import difflib
from collections.abc import Iterable


def suggestion(name: str, names: Iterable[str]) -> str:
    """Returns " (did you mean X?)" if `name` is one of `names` misspelt, and otherwise ""."""
    known = {each.casefold(): each for each in names}
    close = difflib.get_close_matches(name[:200].casefold(), known, n=1, cutoff=0.8)
    return f" (did you mean {known[close[0]]}?)" if close else ""
