"""Loads compiled kernels, compiling those that are missing, and runs them on all cores."""

import ctypes
import functools
import os
import struct
import subprocess
import sys
import threading
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import llvmlite.binding as llvm
import torch

from splatworks.cores import usable_cores
from splatworks.errors import SplatworksError
from splatworks.kernels.cpu import cache
from splatworks.kernels.cpu.target import host
from splatworks.progress import log

_Entry = ctypes.CFUNCTYPE(None, ctypes.c_void_p)
_loaded: dict[str, "_Kernel"] = {}
_loading = threading.Lock()


class _Kernel:
    def __init__(self, kinds: list[str], code: bytes) -> None:
        self.engine = llvm.create_mcjit_compiler(llvm.parse_assembly(""), host().machine())  # owns the code
        self.engine.add_object_file(llvm.ObjectFileRef.from_data(code))
        self.engine.finalize_object()
        self.entry = _Entry(self.engine.get_function_address(cache.ENTRY))
        self.dtypes = [None if kind in ("int", "float") else getattr(torch, kind) for kind in kinds]
        self.block = struct.Struct("=qq" + "".join("f4x" if kind == "float" else "q" for kind in kinds))


def _python_threads(entry: Any, block: Any, threads: int, flags: int) -> None:
    with ThreadPoolExecutor(threads - 1) as pool:
        for _ in range(threads - 1):
            pool.submit(entry, block)
        entry(block)


@functools.cache
def _fork_join() -> Callable[[Any, Any, int, int], None]:
    """Run on torch's own OpenMP threads where it has them, because a second pool would fight theirs for the cores."""
    try:
        parallel = ctypes.CDLL(torch._C.__file__).GOMP_parallel
    except AttributeError:
        return _python_threads
    parallel.argtypes, parallel.restype = (_Entry, ctypes.c_void_p, ctypes.c_uint, ctypes.c_uint), None
    return parallel


@functools.cache
def _announce() -> None:
    log.warning("Compiling kernels for this processor. This happens once and takes up to a minute.")


def _compile(names: list[str], directory: Path) -> None:
    # Numba only lowers; the compiler optimises once, after inlining.
    environment = {name: value for name, value in os.environ.items() if not name.startswith("NUMBA_")}
    environment |= {"NUMBA_OPT": "0", "PYTHONPATH": os.pathsep.join(filter(None, sys.path))}
    workers = min(len(names), usable_cores())

    def work(first: int) -> None:
        command = [sys.executable, "-P", "-m", f"{__package__}.compiler", str(directory), *names[first::workers]]
        result = subprocess.run(command, env=environment, capture_output=True, text=True, errors="replace")
        if result.returncode:
            raise SplatworksError(f"Compiling the CPU kernels failed. Please report this:\n{result.stderr[-3000:]}")

    with ThreadPoolExecutor(workers) as pool:
        list(pool.map(work, range(workers)))


def prepare(names: Iterable[str]) -> None:
    """Load these kernels. Those not yet compiled are compiled side by side, which beats one at a time on first use."""
    with _loading:
        found = {name: cache.load(cache.folder(), name) for name in names if name not in _loaded}
        missing = [name for name, compiled in found.items() if compiled is None]
        if missing:
            _announce()
            _compile(missing, cache.writable_folder())
            found |= {name: cache.load(cache.writable_folder(), name) for name in missing}
        for name, compiled in found.items():
            assert compiled is not None
            _loaded[name] = _Kernel(*compiled)


def launch(name: str, items: int, *args: Any) -> None:
    """Run a kernel once for each of `items` work items. A pointer takes a contiguous CPU tensor, or None."""
    if name not in _loaded:
        prepare([name])
    kernel = _loaded[name]
    values = []
    for dtype, arg in zip(kernel.dtypes, args, strict=True):
        if dtype is None or arg is None:
            values.append(arg or 0)
        else:
            assert arg.dtype is dtype and arg.is_cpu and arg.is_contiguous(), name
            values.append(arg.data_ptr())
    block = (ctypes.c_int64 * (2 + len(values)))()
    kernel.block.pack_into(block, 0, 0, items, *values)
    threads = torch.get_num_threads()
    if threads > 1 and items > 1:
        _fork_join()(kernel.entry, block, threads, 0)  # always the full team: OpenMP would end the idle threads
    else:
        kernel.entry(block)
