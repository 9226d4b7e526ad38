"""The processor that kernels are compiled for."""

import functools
import os
from dataclasses import dataclass

import llvmlite.binding as llvm

from splatworks.errors import SplatworksError


@dataclass(frozen=True)
class Target:
    """A processor as LLVM names it, and how many float32 values the kernels handle at once on it."""

    triple: str
    name: str
    features: str
    lanes: int

    @property
    def has_avx512(self) -> bool:
        return self.lanes == 16 and "+avx512dq" in self.features

    def machine(self) -> llvm.TargetMachine:
        llvm.initialize_native_target()
        llvm.initialize_native_asmprinter()
        return llvm.Target.from_triple(self.triple).create_target_machine(
            cpu=self.name, features=self.features, opt=3, codemodel="jitdefault", jit=True
        )


@functools.cache
def host() -> Target:
    """This processor. SPLATWORKS_LANES=8 or 4 makes it behave as one without AVX-512."""
    features = llvm.get_host_cpu_features()
    # Two 128-bit registers to a vector hide more latency than one, so Arm gets eight lanes too.
    lanes = os.environ.get("SPLATWORKS_LANES") or ("16" if features.get("avx512dq") else "8")
    if lanes not in ("4", "8", "16"):
        raise SplatworksError(f"SPLATWORKS_LANES is {lanes!r}. Set it to 4, 8 or 16, or unset it.")
    if lanes != "16":
        features.update({name: False for name in features if name.startswith(("avx512", "avx10"))})
    return Target(llvm.get_process_triple(), llvm.get_host_cpu_name(), features.flatten(), int(lanes))
