"""The Triton kernel without a GPU: run in its interpreter, and compiled for an H100."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

triton = pytest.importorskip("triton")

from triton.backends.compiler import GPUTarget  # noqa: E402

from drim_dist.ops import routing_triton  # noqa: E402

TYPES = {
    **dict.fromkeys(["ends", "lengths", "num_active"], "*i64"),
    **dict.fromkeys(["num_events", "num_examples", "rounds", "run"], "i32"),
    "sharpness": "fp32",
}
MAX_SPILLED_BYTES = 64


def test_the_routing_tests_pass_in_the_interpreter():
    tests = Path(__file__).with_name("test_routing.py")
    command = [sys.executable, "-m", "pytest", "-q", "--noconftest", "-k", "interpreter", tests]
    environment = os.environ | {"TRITON_INTERPRET": "1"}
    result = subprocess.run(command, env=environment, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr


def compile_for_h100(kernel, num_warps, **constants):
    constants = {name: constants[name] for name in kernel.arg_names if name in constants}
    types = TYPES | dict.fromkeys(constants, "constexpr")
    signature = {name: types.get(name, "*fp32") for name in kernel.arg_names}
    pointers = [place for place, kind in enumerate(signature.values()) if kind.startswith("*")]
    aligned = {(place,): [["tt.divisibility", 16]] for place in pointers}
    source = triton.compiler.ASTSource(kernel, signature, constants, aligned)
    return triton.compile(source, GPUTarget("cuda", 90, 32), {"num_warps": num_warps})


@pytest.mark.parametrize("name", ["route_examples", "unsquash", "spread_gradients"])
@pytest.mark.parametrize(
    ("shape", "separator", "gradients"),
    [
        ((50, 4, 36), "div", True),
        ((200, 8, 128), "entropy", True),
        ((10, 3, 64), "mean", False),
        ((1, 1, 2), "none", False),
    ],
    ids=str,
)
def test_it_compiles_for_sm_90_with_its_tiles_in_registers(
    tmp_path, name, shape, separator, gradients
):
    flags = dict.fromkeys(["KEEP", "POSITIONS", "GAINS"], gradients)
    kernel, sizes = getattr(routing_triton, name), routing_triton.tiling(*shape)
    compiled = compile_for_h100(kernel, SEPARATOR=separator, **sizes, **flags)
    assert "tf32" not in compiled.asm["ptx"]
    (tmp_path / "kernel.cubin").write_bytes(compiled.asm["cubin"])
    command = [triton.knobs.nvidia.cuobjdump.path, "-res-usage", tmp_path / "kernel.cubin"]
    usage = subprocess.check_output(command, text=True)
    assert int(re.search(r"STACK:(\d+)", usage)[1]) <= MAX_SPILLED_BYTES
