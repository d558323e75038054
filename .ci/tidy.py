"""Runs clang-tidy on every C++ source that the build compiles.

Most of its time goes on the standard headers, so it reads several sources as one. Those come from
different folders under `src`, whose namespaces keep their private names apart.
"""

import json
import os
import re
import subprocess
import sys
from collections import Counter, defaultdict
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

OUT = Path("build/tidy").absolute()


def batches() -> list[tuple[dict[str, str], list[str]]]:
    # One source builds every SIMD level, and one look at it is enough.
    commands = {c["file"]: c for c in json.loads(Path("build/compile_commands.json").read_text())}
    seen: Counter[tuple[str, str]] = Counter()
    groups = defaultdict(list)
    for file, entry in sorted(commands.items()):
        found = re.fullmatch(re.escape(os.getcwd()) + r"/((?:src|tests)/\w+)/.*\.cpp", file)
        if found:
            flags = entry["command"].partition(" -o ")[0]
            seen[flags, found[1]] += 1
            groups[flags, seen[flags, found[1]]].append(file)
    return [(commands[files[0]], files) for files in groups.values()]


def tidy(file: str) -> bool:
    done = subprocess.run(
        ["clang-tidy-19", "--quiet", "-p", OUT, file], capture_output=True, text=True, check=False
    )
    if done.returncode != 0:
        print(done.stdout, done.stderr, file=sys.stderr)
    return done.returncode == 0


def main() -> None:
    OUT.mkdir(exist_ok=True)
    database = []
    for number, (entry, files) in enumerate(batches()):
        batch = OUT / f"batch{number}.cpp"
        batch.write_text("".join(f'#include "{file}"  // NOLINT\n' for file in files))
        command = entry["command"].replace(entry["file"], str(batch))
        database.append({"directory": entry["directory"], "command": command, "file": str(batch)})
    (OUT / "compile_commands.json").write_text(json.dumps(database))
    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        results = list(pool.map(tidy, [entry["file"] for entry in database]))
    sys.exit(0 if results and all(results) else 1)


if __name__ == "__main__":
    main()
