"""Print kernels' assembly for another processor, as JSON: python compile_for_cpu.py PROCESSOR KERNEL..."""

import json
import os
import sys

import llvmlite.binding as llvm

from splatworks.kernels.cpu import target

AVX2 = "+avx2,+fma,+bmi,+bmi2,+lzcnt,+popcnt"
AVX512 = f"{AVX2},+avx512f,+avx512dq,+avx512bw,+avx512vl"
PROCESSORS = {
    "avx512": target.Target("x86_64-unknown-linux-gnu", "icelake-server", AVX512, 16),
    "avx2": target.Target("x86_64-unknown-linux-gnu", "haswell", AVX2, 8),
    "neon": target.Target("aarch64-unknown-linux-gnu", "neoverse-n1", "+neon", 8),
}


def assembly(processor, names):
    llvm.initialize_all_targets()
    llvm.initialize_all_asmprinters()
    target.host, machine, parse = lambda: processor, processor.machine(), llvm.parse_assembly
    os.environ["NUMBA_OPT"] = "0"
    if processor.has_avx512:  # Numba makes machine code of its own too, and must know the instructions that are named
        os.environ |= {"NUMBA_CPU_NAME": processor.name, "NUMBA_CPU_FEATURES": processor.features}
    from splatworks.kernels.cpu import compiler

    def retargeted(*args):
        module = parse(*args)
        module.triple, module.data_layout = processor.triple, str(machine.target_data)
        return module

    compiler.llvm = type("Binding", (), vars(llvm) | {"parse_assembly": retargeted})
    compiler._register_formulas()
    return {name: machine.emit_assembly(compiler.compile_kernel(name)[1]) for name in names}


if __name__ == "__main__":
    json.dump(assembly(PROCESSORS[sys.argv[1]], sys.argv[2:]), sys.stdout)
