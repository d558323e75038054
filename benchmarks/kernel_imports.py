"""Imports every module of an installed package that defines Triton kernels, and counts them.

    python benchmarks/kernel_imports.py PACKAGE [--first MODULE]

This needs no tests, so it also serves for a project's newest wheel.
"""

import argparse
import importlib
import importlib.util
import os
import re
import sys
from pathlib import Path

import piton
from suites import prepare_imports

DECORATOR = re.compile(r"^\s*@triton\.jit\b", re.MULTILINE)


def kernels_by_module(package: str) -> dict[str, int]:
    spec = importlib.util.find_spec(package)
    if spec is None or not spec.submodule_search_locations:
        raise SystemExit(f"the package {package} is not installed")
    folder = Path(spec.submodule_search_locations[0])
    counts = {}
    for file in sorted(folder.rglob("*.py")):
        if count := len(DECORATOR.findall(file.read_text("utf-8"))):
            module = str(file.relative_to(folder.parent).with_suffix("")).replace(os.sep, ".")
            counts[module.removesuffix(".__init__")] = count
    return counts


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("package")
    about = "import this before the others, as the project's own programs do"
    parser.add_argument("--first", action="append", default=[], metavar="MODULE", help=about)
    options = parser.parse_args()
    piton.install()
    prepare_imports([], options.first)
    counts, failed = kernels_by_module(options.package), []
    for module in counts:
        try:
            importlib.import_module(module)
        except Exception as error:
            print(f"{module}: {type(error).__name__}: {error}")
            failed.append(module)
    total = sum(counts.values())
    imported = total - sum(counts[module] for module in failed)
    print(f"{imported} of {total} jit functions import, in {len(counts)} modules")
    return 1 if failed else 0


if __name__ == "__main__":
    sys.exit(main())
