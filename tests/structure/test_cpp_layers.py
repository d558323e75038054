"""Includes in `src` point one way, and each folder has the namespace that its name says."""

import re
from pathlib import Path

import pytest

SRC = Path(__file__).parents[2] / "src"

# Each folder, its namespace, and the folders that it may include. It may also include whatever
# those may. A row can name only rows above it, so there is no cycle.
LAYERS = [
    ("support", "piton", []),
    ("target", "piton", ["support"]),
    ("ir", "piton", ["target"]),
    ("ir/tile", "piton::tile", ["ir"]),
    ("ir/buffer", "piton::buffer", ["ir"]),
    ("frontend/mlir", "piton::mlir", ["support"]),
    ("frontend/arith", "piton::arith", ["ir"]),
    ("frontend/triton", "piton::triton", ["frontend/mlir", "frontend/arith", "ir/tile"]),
    ("passes", "piton::passes", ["ir/tile", "ir/buffer"]),
    ("frontend/swft", "piton::swft", ["passes"]),
    ("frontend/hivm", "piton::hivm", ["frontend/mlir", "frontend/arith", "passes"]),
    ("execute/simd", "piton::simd", ["ir"]),
    ("execute", "piton::execute", ["ir/buffer", "execute/simd"]),
    ("simulate", "piton::simulate", ["ir/buffer"]),
    ("equivalence", "piton::equivalence", ["ir/tile", "execute"]),
    ("hisa", "piton::hisa", ["execute/simd"]),
    ("runtime", "piton::runtime", ["execute", "simulate"]),
    ("check", "piton::check", ["passes", "runtime"]),
    (
        "bindings",
        "piton::bindings",
        [
            "frontend/triton",
            "frontend/swft",
            "frontend/hivm",
            "check",
            "equivalence",
            "hisa",
            "runtime",
        ],
    ),
]
NAMESPACES = {folder: namespace for folder, namespace, _ in LAYERS}


def layer_of(path):
    """The innermost folder of the table that holds the file."""
    for folder in Path(path).parents:
        if folder.as_posix() in NAMESPACES:
            return folder.as_posix()
    pytest.fail(f"src/{path} is in no folder of LAYERS")


@pytest.fixture(scope="module")
def sources():
    files = [file for file in SRC.rglob("*") if file.suffix in (".h", ".cpp", ".cu", ".cuh")]
    assert files
    return {file.relative_to(SRC).as_posix(): file.read_text() for file in files}


def test_includes_point_downwards(sources):
    allowed = {}
    for folder, _, below in LAYERS:
        allowed[folder] = {folder}.union(*(allowed[other] for other in below))
    upwards = [
        (path, included)
        for path, text in sources.items()
        for included in re.findall(r'#include "(\w+/.*)"', text)
        if layer_of(included) not in allowed[layer_of(path)]
    ]
    assert upwards == []


def test_namespaces_match_folders(sources):
    misplaced = [
        (path, namespace)
        for path, text in sources.items()
        for namespace in re.findall(r"^namespace (piton[\w:]*)", text, re.MULTILINE)
        if namespace.removesuffix("::cuda") != NAMESPACES[layer_of(path)]
    ]
    assert misplaced == []
