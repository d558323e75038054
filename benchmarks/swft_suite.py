"""Runs SWFT's own self-checking scripts, unmodified, and judges each by what it prints.

    python benchmarks/swft_suite.py AKG/swft/op_test [--only GLOB] [--memory-gb 8] [--check]

A script passes if it exits with 0, and each of its checks prints "test pass". docs/how-to/swft.md
names the commit of mindspore-ai/akg. Two of its scripts need NumPy 1.
"""

import argparse
import fnmatch
import os
import resource
import signal
import subprocess
import sys
import tempfile
import time
from pathlib import Path


def limit_memory(gigabytes):
    resource.setrlimit(resource.RLIMIT_DATA, (int(gigabytes * 2**30),) * 2)


def run(script, options):
    """Returns the verdict, and all that the script printed."""
    flags = ["--check"] if options.check else []
    command = [sys.executable, "-m", "piton", "run", *flags, str(script)]
    # The scripts call `python3` for their checks.
    path = os.pathsep.join([os.path.dirname(sys.executable), os.environ["PATH"]])
    with (
        tempfile.TemporaryDirectory() as folder,
        subprocess.Popen(
            command,
            cwd=folder,
            env=os.environ | {"PATH": path},
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            start_new_session=True,
            preexec_fn=lambda: limit_memory(options.memory_gb),
        ) as process,
    ):
        try:
            output = process.communicate(timeout=options.timeout)[0]
        except subprocess.TimeoutExpired:
            os.killpg(process.pid, signal.SIGKILL)
            return "timeout", process.communicate()[0]
    checks, passes = output.count("error ratio:"), output.count("test pass")
    if "MemoryError" in output:
        return "no memory", output
    is_pass = process.returncode == 0 and 0 < passes == checks
    return f"{'pass' if is_pass else 'FAIL'} {passes}/{checks}", output


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("suite", type=Path, help="the folder swft/op_test")
    parser.add_argument("--only", action="append", metavar="GLOB", help="such as 'fusion/*'")
    parser.add_argument("--memory-gb", type=float, default=8, help="for each script")
    parser.add_argument("--timeout", type=float, default=1800, help="seconds for each script")
    parser.add_argument("--check", action="store_true", help="pass --check to piton run")
    options = parser.parse_args()
    verdicts = []
    for script in sorted(options.suite.absolute().glob("*/*.py")):
        name = f"{script.parent.name}/{script.stem}"
        is_wanted = any(fnmatch.fnmatch(name, glob) for glob in options.only or ["*"])
        if script.name.startswith("ms_") or not is_wanted:  # those need MindSpore
            continue
        start = time.perf_counter()
        verdict, output = run(script, options)
        verdicts.append(verdict.split()[0])
        note = " out-of-bounds loads" if "StrayLoadWarning" in output else ""
        print(f"{name:58} {verdict:10} {time.perf_counter() - start:6.1f} s{note}", flush=True)
        if verdict.startswith("FAIL"):
            print(*(f"    {line}" for line in output.splitlines()[-6:]), sep="\n", flush=True)
    print(f"{verdicts.count('pass')} of {len(verdicts)} pass")
    return 1 if "FAIL" in verdicts or not verdicts else 0


if __name__ == "__main__":
    sys.exit(main())
