"""Rewrites the code, figures and pictures of the guide from `examples/`.

    python docs/guide/generate.py [--screenshot]

A page marks each generated part with `<!-- code: FILE NAME... -->` or `<!-- figure: NAME -->`, and
ends it with `<!-- end -->`. The figures are the functions of figures.py. `--screenshot` also renews
the picture of the report, and needs Playwright and chromium.
The figures need the vendor's compiler.
"""

import ast
import re
import shutil
import sys
import tempfile
from pathlib import Path

import piton

GUIDE = Path(__file__).parent
EXAMPLES = GUIDE.parents[1] / "examples"
IMAGES = GUIDE.parent / "images"
_PART = re.compile(r"(<!-- (code|figure): (.+?) -->\n).*?(<!-- end -->)", re.DOTALL)


def _code(file: str, *names: str) -> str:
    lines = (text := (EXAMPLES / file).read_text()).splitlines()
    functions = {
        node.name: node for node in ast.parse(text).body if isinstance(node, ast.FunctionDef)
    }
    chosen = (functions[name] for name in names)
    parts = ("\n".join(lines[f.lineno - 1 - len(f.decorator_list) : f.end_lineno]) for f in chosen)
    return f"```python excerpt=examples/{file}\n" + "\n\n\n".join(parts) + "\n```"


def files() -> dict[Path, str]:
    """What each generated file should hold."""
    import figures
    import pictures

    def fill(part: re.Match[str]) -> str:
        opening, kind, words, closing = part.groups()
        body = _code(*words.split()) if kind == "code" else getattr(figures, words)()
        return f"{opening}{body}\n{closing}"

    pages = {page: _PART.sub(fill, page.read_text()) for page in sorted(GUIDE.glob("*.md"))}
    return pages | {IMAGES / f"{name}.svg": svg for name, svg in pictures.block_pointers().items()}


def screenshot() -> None:
    import figures
    from playwright.sync_api import sync_playwright

    with tempfile.TemporaryDirectory() as folder, sync_playwright() as playwright:
        figures.for_screenshot().save(folder)
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        page = browser.new_page(viewport={"width": 1280, "height": 800})
        page.goto(Path(folder, "report.html").as_uri())
        end = page.locator("#timeline").bounding_box()
        top = {"x": 0, "y": 0, "width": 1280, "height": end["y"] + end["height"] + 10}
        page.screenshot(path=IMAGES / "report.png", clip=top, full_page=True)


def main() -> None:
    sys.path.append(str(EXAMPLES))
    piton.install(compiler="vendor")
    for path, text in files().items():
        path.write_text(text)
    if "--screenshot" in sys.argv:
        screenshot()


if __name__ == "__main__":
    main()
