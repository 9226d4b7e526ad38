"""Every Triton kernel compiles to machine code for Ampere and Hopper, which needs no GPU."""

import json
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

from splatworks.kernels import gpu

pytest.importorskip("triton")


@pytest.fixture(scope="module", params=[80, 90], ids="sm_{}".format)
def kernels(request):
    command = sys.executable, Path(__file__).with_name("compile_for_gpu.py"), str(request.param)
    return json.loads(subprocess.check_output(command, env=os.environ | {"TRITON_INTERPRET": "0"}))


def named(kernels, prefix):
    found = [kernel for kernel in kernels if kernel["name"].startswith(prefix)]
    assert found
    return found


def test_no_kernel_is_left_out(kernels):
    defined = {
        f"{file.stem}.{name}"
        for file in Path(gpu.__file__).parent.glob("*.py")
        for name in re.findall(r"^@triton\.jit.*?^def (\w+)", file.read_text(), re.MULTILINE | re.DOTALL)
    }
    assert {kernel["name"] for kernel in kernels} == defined, "compile_for_gpu.launch_everything must reach them all"


def test_blending_stays_in_registers(kernels):
    assert not [kernel for kernel in named(kernels, "blend.") if kernel["spilled_bytes"] or kernel["shared_bytes"]]


def test_the_backward_pass_has_one_atomic_instruction(kernels):
    assert {kernel["atomics"] for kernel in named(kernels, "blend.backward")} == {1}


def test_no_literal_widens_the_arithmetic_to_float64(kernels):
    assert not [kernel for kernel in kernels if kernel["float64_arithmetic"]]


def test_shared_memory_fits_every_gpu(kernels):
    assert not [kernel for kernel in kernels if kernel["shared_bytes"] > 48 * 1024]
