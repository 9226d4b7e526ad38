"""Turns kernels into machine code. Runs in a process of its own: `python -m ...compiler FOLDER KERNEL...`.

A kernel is a function in this package whose first parameter is the number of a work item, and whose others are
annotated as pointers, `int` or `float`. KERNEL is "module.function", or "module.factory-3" for `factory(3)`.
The result is one C function, `void run(int64 *block)`, that any number of threads may enter together. The block
holds a ticket counter, the number of items, and then one argument in each eight bytes.
"""

import importlib
import inspect
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import llvmlite.binding as llvm
import numba
from llvmlite import ir
from numba import types
from numba.extending import intrinsic, register_jitable

from splatworks.kernels import formulas
from splatworks.kernels.cpu import cache
from splatworks.kernels.cpu.lanes import I64
from splatworks.kernels.cpu.memory import take_ticket
from splatworks.kernels.cpu.target import host

_NEVER_RAISES = "define available_externally void @numba_gil_ensure(ptr) alwaysinline { unreachable }"


def _register_formulas() -> None:
    for name in formulas.MODULES:
        module = importlib.import_module(f"{formulas.__name__}.{name}")
        for function in vars(module).values():
            if inspect.isfunction(function) and function.__module__ == module.__name__:
                register_jitable(error_model="numpy")(function)


def _entry_point(kernel: Callable[..., None], kinds: list[str]) -> Any:
    scalars = {"int": types.int64, "float": types.float32}
    parameters = types.Tuple([scalars.get(kind) or types.CPointer(getattr(types, kind)) for kind in kinds])
    body = numba.njit(error_model="numpy", no_cpython_wrapper=True, no_cfunc_wrapper=True)(kernel)

    @intrinsic
    def arguments(typing_context: Any, block: Any) -> Any:
        def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
            values = []
            for i, parameter in enumerate(parameters):
                kind = context.get_value_type(parameter)
                slot = builder.bitcast(builder.gep(args[0], [I64(2 + i)]), ir.PointerType(kind))
                values.append(builder.load(slot, typ=kind))
            return context.make_tuple(builder, parameters, values)

        return parameters(block), emit

    def run(block: Any) -> None:
        items, values = block[1], arguments(block)
        item = take_ticket(block)
        while item < items:
            body(item, *values)
            item = take_ticket(block)

    return numba.cfunc(types.void(types.CPointer(types.int64)), error_model="numpy")(run)


def compile_kernel(name: str) -> tuple[list[str], llvm.ModuleRef]:
    """The kinds of the kernel's parameters, and its optimised code with everything inlined into `run`."""
    path, *constants = name.split("-")
    module_name, function_name = path.split(".")
    kernel = getattr(importlib.import_module(f"{__package__}.{module_name}"), function_name)
    if constants:
        kernel = kernel(*map(int, constants))
    annotations = [parameter.annotation for parameter in inspect.signature(kernel).parameters.values()][1:]
    kinds = [getattr(annotation, "dtype", annotation.__name__) for annotation in annotations]
    entry = _entry_point(kernel, kinds)

    module = llvm.parse_assembly(entry.inspect_llvm().replace(" noinline ", " alwaysinline "))
    for variable in module.global_variables:
        if not variable.is_declaration:
            variable.linkage = "internal"
    for function in module.functions:
        if function.name == entry.native_name:
            function.name = cache.ENTRY
        elif not function.is_declaration:
            function.linkage = "internal"
            function.add_function_attribute("alwaysinline")
    tuning = llvm.create_pipeline_tuning_options(speed_level=3)
    tuning.loop_vectorization = tuning.slp_vectorization = False  # kernels say where the vectors are
    passes = llvm.create_pass_builder(host().machine(), tuning)
    for _ in range(2):  # scratch arrays become registers only after the first round has unrolled their loops
        passes.getModulePassManager().run(module, passes)
    # Whether a loop over a tuple is unrolled depends on the processor. One that is not keeps its bounds check.
    if "tuple index out of range" in str(module):
        module.link_in(llvm.parse_assembly(_NEVER_RAISES))
        passes.getModulePassManager().run(module, passes)
    # Code that can still raise calls into Python and Numba, neither of which a kernel can reach when it runs.
    outside = [f.name for f in module.functions if f.is_declaration and not f.name.startswith("llvm.")]
    assert not outside, f"{name} calls {outside}"
    return kinds, module


def main(folder: str, *names: str) -> None:
    _register_formulas()
    for name in names:
        kinds, module = compile_kernel(name)
        cache.save(Path(folder), name, kinds, host().machine().emit_object(module))


if __name__ == "__main__":
    main(*sys.argv[1:])
