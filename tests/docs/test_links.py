"""Every relative link in the docs leads to a file, and to a heading if it names one."""

import collections
import itertools
import re
from urllib.parse import unquote, urlsplit

import pytest
from doc_pages import PAGES, ROOT, tokens_of


def anchors_of(page):
    """The anchors that GitHub gives to the page's headings."""
    seen = collections.Counter()
    for opening, inline in itertools.pairwise(tokens_of(page)):
        if opening.type == "heading_open":
            title = "".join(child.content for child in inline.children)
            anchor = re.sub(r"[^\w\- ]", "", title.lower()).replace(" ", "-")
            yield f"{anchor}-{seen[anchor]}" if seen[anchor] else anchor
            seen[anchor] += 1


def links_of(page):
    for token in tokens_of(page):
        for child in token.children or ():
            if child.type in ("link_open", "image"):
                yield child.attrs.get("href") or child.attrs["src"]


def resolves(link, page):
    url = urlsplit(link)
    if url.scheme:
        return True
    target = page.parent / unquote(url.path) if url.path else page
    if not target.exists():
        return False
    return not url.fragment or unquote(url.fragment) in anchors_of(target)


@pytest.mark.parametrize("page", PAGES)
def test_links_resolve(page):
    assert [link for link in links_of(ROOT / page) if not resolves(link, ROOT / page)] == []
