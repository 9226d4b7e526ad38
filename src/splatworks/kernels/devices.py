"""The one switch between back ends."""

import functools
import os
import re
import shutil
import sysconfig
from collections.abc import Iterator
from contextlib import contextmanager
from importlib.util import find_spec
from pathlib import Path

import torch

from splatworks.errors import SplatworksError
from splatworks.kernels.backend import Backend
from splatworks.kernels.cpu.backend import CpuBackend
from splatworks.kernels.parity import disagreement
from splatworks.progress import log

CPU = CpuBackend()


def backend_for(device: torch.device) -> Backend:
    """The back end that works on tensors of this device."""
    if device.type == "cpu":
        return CPU
    if device.type != "cuda":
        raise SplatworksError(f"There are no kernels for {device.type} tensors. Move them to the CPU or a CUDA GPU.")
    return _gpu_backend(torch.cuda.current_device() if device.index is None else device.index)


@functools.cache
def _gpu_backend(index: int) -> Backend:
    if obstacle := _triton_obstacle():
        raise SplatworksError(f"The GPU cannot be used: {obstacle}")
    from splatworks.kernels.gpu.backend import GpuBackend

    return GpuBackend(torch.device("cuda", index))


def choose(device: str, *, surfels: bool = False) -> Backend:
    """The back end for "cpu", "cuda" or "auto". A GPU must first agree with the CPU on a few such splats."""
    if device not in ("auto", "cpu", "cuda"):
        raise SplatworksError(f"There is no device {device!r}. Choose auto, cpu or cuda.")
    if device == "cpu":
        return CPU
    obstacle = _cuda_obstacle() or _triton_obstacle() or _check_obstacle(surfels)
    if obstacle is None:
        return backend_for(torch.device("cuda"))
    if device == "cuda":
        raise SplatworksError(f"The GPU cannot be used: {obstacle} Or use --device cpu.")
    (log.warning if torch.cuda.is_available() else log.info)("Using the CPU: %s", obstacle)
    return CPU


def _cuda_obstacle() -> str | None:
    if torch.cuda.is_available():
        return None
    if not torch.backends.cuda.is_built():
        return "this build of torch has no GPU support. If there is a GPU, install a CUDA build."
    return "torch finds no GPU. If there is one, check its driver."


def _triton_obstacle() -> str | None:
    if find_spec("triton") is None:
        return "Triton is not installed. Run `pip install triton`, or on Windows `pip install triton-windows`."
    try:
        import triton
    except (ImportError, OSError) as error:
        return f"Triton cannot be loaded ({_cause(error)}). Install the release that your torch asks for."

    if tuple(map(int, triton.__version__.split(".")[:2])) < (3, 6):
        return f"Triton {triton.__version__} is too old. Install torch 2.11 or newer, which brings Triton 3.6."
    if os.name != "posix":  # triton-windows brings its own compiler
        return None
    if not any(map(shutil.which, [os.environ["CC"]] if "CC" in os.environ else ["gcc", "clang"])):
        return "Triton needs a C compiler and finds none. Install one, for example by `apt install gcc`, or correct CC."
    if not Path(sysconfig.get_path("include", "posix_prefix"), "Python.h").exists():
        return "Triton needs Python's header files. Install them, for example by `apt install python3-dev`."
    return None


def _check_obstacle(surfels: bool) -> str | None:
    log.info("Checking the GPU against the CPU. The first time, this compiles kernels and can take a minute.")
    try:
        problem = disagreement(backend_for(torch.device("cuda")), CPU, surfels)
    except Exception as error:  # drivers and Triton raise many kinds, and any of them rules the GPU out
        if _is_out_of_memory(error):
            return "its memory is full. Close other programs that use it."
        problem = _cause(error)
    return problem and f"it failed a check against the CPU ({problem}). Try a newer driver, torch and Triton."


def _cause(error: Exception) -> str:
    """One line of the message: CUDA's errors begin with their cause, and those of Triton's compiler end with it."""
    lines = str(error).strip().splitlines() or [""]
    return f"{type(error).__name__}: {lines[0 if isinstance(error, RuntimeError) else -1]}"


def _is_out_of_memory(error: Exception) -> bool:
    """Only torch's allocator has a class for it. The driver, Triton and cuBLAS also need memory, and use words."""
    words = re.search(r"CUDA.*out of memory|CUBLAS_STATUS_ALLOC_FAILED", str(error))
    return isinstance(error, torch.OutOfMemoryError) or (isinstance(error, RuntimeError) and words is not None)


@contextmanager
def memory_errors(remedy: str) -> Iterator[None]:
    """Report a GPU that runs out of memory as a SplatworksError."""
    try:
        yield
    except RuntimeError as error:
        if not _is_out_of_memory(error):
            raise
        raise SplatworksError(f"The GPU ran out of memory. {remedy}") from None
