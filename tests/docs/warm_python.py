"""A fork server that imports PyTorch and Triton once, for all the commands of the docs.

It reads one request in JSON from each line of its input, runs that command in a child process,
and answers with the exit status.
"""

import argparse
import atexit
import gc
import importlib
import json
import os
import runpy
import signal
import sys

TIMEOUT_SECONDS = 300


def exit_after_parsing():
    parse = argparse.ArgumentParser.parse_args

    def parse_and_exit(*args, **keywords):
        parse(*args, **keywords)
        sys.exit(0)

    argparse.ArgumentParser.parse_args = parse_and_exit


def run_command(words, folder, log, parse_only):
    os.chdir(folder)
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(os.open(log, os.O_WRONLY | os.O_CREAT | os.O_TRUNC), 1)
    os.dup2(1, 2)
    signal.alarm(TIMEOUT_SECONDS)
    if parse_only:
        exit_after_parsing()
    match words:
        case ["piton" | "pytest" as module, *arguments] | ["python", "-m", module, *arguments]:
            sys.path[0] = folder if words[0] == "python" else os.path.dirname(sys.executable)
            sys.argv = [module, *arguments]
            runpy.run_module(module, run_name="__main__", alter_sys=True)
        case ["python", script, *arguments]:
            sys.path[0] = os.path.dirname(os.path.realpath(script))
            sys.argv = [script, *arguments]
            runpy.run_path(script, run_name="__main__")
        case _:
            os.execvp(words[0], words)


def serve():
    for name in ("torch", "triton"):
        importlib.import_module(name)
    gc.freeze()  # A child's garbage collector would otherwise copy every page of these modules.
    atexit.register(gc.unfreeze)  # Triton reports the objects that outlive Python as leaks.
    for line in sys.stdin:
        child = os.fork()
        if child == 0:
            run_command(**json.loads(line))
            return
        print(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]), flush=True)


if __name__ == "__main__":
    serve()
