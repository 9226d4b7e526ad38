"""The lanes become vector instructions on processors other than this one too. The code is read, not run."""

import json
import platform
import re
import subprocess
import sys
from pathlib import Path

import pytest

KERNELS = "blend.forward-3", "blend.backward-3"
# Multiply-adds on whole registers, and any arithmetic on single floats.
X86_SCALAR = r"\bv(?:add|sub|mul|div|sqrt|min|max|round|rndscale|fn?m(?:add|sub)\d+)s[sd]\b"
PATTERNS = {
    "avx512": (r"\bvfn?m(?:add|sub)\d+ps\b.*%zmm", X86_SCALAR),
    "avx2": (r"\bvfn?m(?:add|sub)\d+ps\b.*%ymm", X86_SCALAR),
    "neon": (r"\bfml[as]\s+v\d+\.4s", r"\bf(?:add|sub|mul|div|sqrt|min|max|rintm|n?madd|n?msub)\s+[sd]\d"),
}


@pytest.mark.parametrize("processor", PATTERNS)
def test_blending_is_vector_code(processor):
    if processor == "avx512" and platform.machine().lower() not in ("x86_64", "amd64"):
        pytest.skip("Numba knows the AVX-512 intrinsics only on x86")
    command = sys.executable, Path(__file__).with_name("compile_for_cpu.py"), processor, *KERNELS
    for name, assembly in json.loads(subprocess.check_output(command)).items():
        vector, scalar = (len(re.findall(pattern, assembly)) for pattern in PATTERNS[processor])
        assert vector >= 12, name
        assert scalar <= 8, name  # a splat's own numbers are worked on before they are spread over the lanes
        assert not re.search(r"\b(?:floor|sqrt|fma|fmin|fmax)f\b", assembly), name  # C's, called lane by lane
