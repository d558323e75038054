"""Rewrites the tables of docs/hisa/README.md.

python benchmarks/hisa_report.py [SECTION...]
"""

import argparse
import re
from pathlib import Path

import hisa_ascend
import hisa_cpu
import piton
from piton.support.files import write_whole

PAGE = Path(__file__).parents[1] / "docs" / "hisa" / "README.md"
SECTIONS = {"cpu": hisa_cpu.report, **hisa_ascend.SECTIONS}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sections", nargs="*", help=f"any of {', '.join(SECTIONS)}; all by default")
    names = parser.parse_args().sections or SECTIONS
    if unknown := set(names) - set(SECTIONS):
        parser.error(f"unknown sections: {', '.join(sorted(unknown))}")
    piton.install()
    for name in names:
        text = "\n".join(SECTIONS[name]()).strip()
        print(text, end="\n\n", flush=True)
        before, opening, _, closing, after = re.split(f"(<!-- /?{name} -->)", PAGE.read_text())
        write_whole(PAGE, f"{before}{opening}\n{text}\n{closing}{after}")


if __name__ == "__main__":
    main()
