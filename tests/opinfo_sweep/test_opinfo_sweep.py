import os
import re
import subprocess
import sys


def test_a_sample_of_each_op_is_rounded_once():
    quick = ["--samples=1", "--enlargements=1", "--alternate"]
    process = subprocess.run(
        [sys.executable, "-m", "opinfo_sweep", *quick],
        env=os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)},
        capture_output=True,
        text=True,
        check=False,
    )
    assert process.returncode == 0, process.stdout + process.stderr
    assert int(re.search(r"(\d+) ops compared", process.stdout)[1]) > 600
