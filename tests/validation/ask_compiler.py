"""Asks the real compiler what fits, and prints rows for piton/validation/verdicts.csv.

Run it in an environment of its own, with `triton-ascend==3.2.0`, `ascendnpu-ir==1.1.0` and this
repository's `python` folder on the path:

    python tests/validation/ask_compiler.py PATH/TO/bishengir-compile

For each sweep, it compiles one oversized tile and reads from the compiler's error how much memory
that needs. It then tries sizes around the limit that this implies. Piton has no part in choosing
them.
"""

import re
import subprocess
import sys
import tempfile
from pathlib import Path

import triton.language as tl
from triton._C.libtriton import ir
from triton.backends.ascend import compiler
from triton.backends.compiler import GPUTarget
from triton.compiler.compiler import ASTSource

from piton.validation.kernels import Tensor
from piton.validation.measurements import Workload

AROUND_THE_LIMIT = (0.75, 0.87, 0.96, 1.04, 1.15, 1.33)
LONG, TALL = (131072, 64), (512, 1)  # an oversized extent, and what extents are multiples of
TYPES = {"float32": "fp32", "float16": "fp16", "bfloat16": "bf16", "int32": "i32", "int64": "i64"}
FLAGS = [
    "--target=Ascend910B3",
    "--mlir-disable-threading",
    *(
        f"--enable-{flag}=true"
        for flag in ("auto-multi-buffer", "auto-bind-sub-block", "hfusion-compile", "hivm-compile")
    ),
    "--enable-triton-kernel-compile=true",
]
SWEEPS = {
    "elementwise.add n=9999 tile={}": LONG,
    "elementwise.tiles f=gelu n=9999 tile={}": LONG,
    "elementwise.tiles f=selu n=9999 tile={}": LONG,
    "elementwise.tiles f=hard_tanh n=9999 tile={}": LONG,
    "elementwise.spans f=relu n=9999 span=999999 tile={}": LONG,
    "elementwise.spans f=elu n=9999 span=999999 tile={}": LONG,
    "elementwise.spans f=softsign n=9999 span=999999 dtype=bfloat16 tile={}": LONG,
    "elementwise.spans f=copy n=9999 span=999999 to=float16 tile={}": LONG,
    "elementwise.scale_rows n=4096 cols=128 rows={}": TALL,
    "elementwise.with_row f=div m=9999 n=256 grid=2 rows={}": TALL,
    "elementwise.divide m=9999 n=2048 grid=2 cols=256 rows={}": TALL,
    "elementwise.rope head=256 q=1000 k=1000 step={}": TALL,
    "norms.softmax m=2 n={}": LONG,
    "norms.softmax m=2 dtype=float16 n={}": LONG,
    "norms.layer_norm m=2 dtype=bfloat16 n={}": LONG,
    "norms.rms_norm m=2 n={}": LONG,
    "norms.long_softmax m=2 n=999999 grid=2 tile={}": LONG,
    "norms.standardize m=2 n=999999 grid=2 tile={}": LONG,
    "norms.channel_norm batch=2 m=2000 n=1024 cols=256 rows={}": TALL,
    "reductions.along_rows f=sum m=999 n=999 cols=256 rows={}": TALL,
    "reductions.along_rows f=max m=999 n=999 cols=256 rows={}": TALL,
    "reductions.mean m=999 n=999 share=999 cols=300 rows={}": TALL,
    "reductions.product m=999 n=999 cols=256 rows={}": TALL,
    "reductions.argmin batch=2 m=8 n=999999 grid=2 cols={}": LONG,
    "reductions.gated_backward m=999 n=999 share=999 cols=128 rows={}": TALL,
    "losses.interleaved f=huber n=9999999 ops_after=0 tile={}": LONG,
    "losses.cosine m=99 n=999999 ops_after=0 tile={}": LONG,
    "fused.pairs f=swiglu dtype=bfloat16 tile={}": LONG,
    "fused.pairs f=chain dtype=bfloat16 tile={}": LONG,
    "fused.pairs f=chain dtype=int64 tile={}": LONG,
    "fused.pairs f=erf tile={}": LONG,
    "fused.pairs f=dropout tile={}": LONG,
    "fused.pairs f=rotate tile={}": LONG,
    "fused.pairs f=scan tile={}": LONG,
    "fused.by_rows f=softmax cols=250 rows={}": TALL,
    "fused.by_rows f=rms dtype=float16 cols=512 rows={}": TALL,
    "fused.by_rows f=transpose cols=64 rows={}": (2048, 8),
    "fused.attention rows=128 d=64 keys={}": (512, 16),
    "fused.attention keys=128 d=128 rows={}": (256, 16),
    "matmuls.persistent m=999 n=999 k=9999 dtype=float16 tm=128 tn=256 tk={}": (1024, 16),
}


def to_linalg(call):
    kinds = {int: "i32", float: "fp32"}
    named = dict(zip(call.kernel.arg_names, call.args, strict=False))
    signature = {
        name: f"*{TYPES[arg.dtype]}" if isinstance(arg, Tensor) else kinds[type(arg)]
        for name, arg in named.items()
    }
    constants = call.constants | {name: 1 for name, arg in named.items() if arg == 1}
    backend = compiler.AscendBackend(GPUTarget("npu", "Ascend910B3", 0))
    options, context = backend.parse_options({}), ir.context()
    ir.load_dialects(context)
    module = ASTSource(call.kernel, signature, constants).make_ir(
        options, backend.get_codegen_implementation(), backend.get_module_map(), context
    )
    about = dict(vars(options))
    module = compiler.make_ttir(module, about, options)
    text = compiler.ttir_to_linalg(module, about, options, named_ops=True)
    return compiler._parse_linalg_metadata(text, about)[0]


def need(workload):
    """Returns needed over available memory on an overflow, 0 on a fit, or None on other errors."""
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "k.mlir").write_text(to_linalg(Workload(workload).calls()[-1]))
        command = [sys.argv[1], "k.mlir", *FLAGS, "-o", "k"]
        done = subprocess.run(command, cwd=folder, capture_output=True, text=True, check=False)
    said = done.stdout + done.stderr
    if overflow := re.search(r"overflow, requires (\d+) bits while (\d+)", said):
        return int(overflow[1]) / int(overflow[2])
    # The closed back end is absent, so a kernel that passes all open passes ends by asking for it.
    return 0 if "Cannot find hivmc" in said and "error:" not in said else None


def main():
    tl.math.tanh = tl.tanh
    for sweep, (oversized, unit) in SWEEPS.items():
        limit = oversized / (need(sweep.format(oversized)) or 1)
        for size in sorted({round(limit * share / unit) * unit for share in AROUND_THE_LIMIT}):
            if (share := need(sweep.format(size))) is not None:
                verdict = f"no,{share:.3f}" if share else "yes,"
                print(
                    f"oracle,910B3@1.1,{sweep.format(size)},{verdict},ascendnpu-ir 1.1.0",
                    flush=True,
                )


if __name__ == "__main__":
    main()
