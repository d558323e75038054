"""Runs clang-tidy on every C++ source that the build compiles.

Most of its time goes on the standard headers, so it reads a folder as one file, as the build does.
"""

import json
import os
import re
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

OUT = Path("build/tidy").absolute()


def tidy(file: str) -> bool:
    done = subprocess.run(
        ["clang-tidy-19", "--quiet", "-p", OUT, file], capture_output=True, text=True, check=False
    )
    if done.returncode != 0:
        print(done.stdout, done.stderr, file=sys.stderr)
    return done.returncode == 0


def main() -> None:
    ours = re.compile(re.escape(os.getcwd()) + r"/((src|tests)/.*\.cpp|build/.*/Unity/.*)")
    # One source builds every SIMD level, and one look at it is enough.
    commands = {
        entry["file"]: entry | {"command": entry["command"].replace(" -Wno-subobject-linkage", "")}
        for entry in json.loads(Path("build/compile_commands.json").read_text())
        if ours.fullmatch(entry["file"])
    }
    OUT.mkdir(exist_ok=True)
    (OUT / "compile_commands.json").write_text(json.dumps([*commands.values()]))
    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        results = list(pool.map(tidy, commands))
    sys.exit(0 if results and all(results) else 1)


if __name__ == "__main__":
    main()
