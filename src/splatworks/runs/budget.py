"""How many splats fit in memory.

That goes by the memory that the device has, and not by what happens to be free, so that a run can be repeated.
"""

import os
import sys
from contextlib import suppress
from pathlib import Path

import torch

from splatworks.errors import SplatworksError
from splatworks.kernels import layout
from splatworks.kernels.backend import Backend
from splatworks.progress import log

_USUAL_SHARE = 0.5  # of the memory; the rest is for pictures, libraries and other programs
_SCRATCH_BYTES = 500  # for each splat: its projection, gradients and tile lists, and what a round of growth sorts
_SAGS_BYTES = 6000  # more for each, by the peaks of whole runs, which include fitting the PLY
_CONTAINER_LIMITS = "/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes"


def check_budget(backend: Backend, max_splats: int | None, sh_degree: int, *, sags: bool = False) -> None:
    """Refuse a budget that would run out of memory halfway through training."""
    memory = memory_bytes(backend.device)
    if memory and max_splats and max_splats * splat_bytes(sh_degree, sags=sags) > memory:
        raise SplatworksError(
            f"--max-splats {max_splats} needs more than the {memory / 2**30:.1f} GiB of memory that there are. "
            f"Give {roomy_splats(backend, sh_degree, sags=sags)} or fewer."
        )


def within_memory(backend: Backend, usual: int, sh_degree: int, *, sags: bool = False) -> int:
    """A preset's budget, as far as it fits well."""
    if usual > (roomy := roomy_splats(backend, sh_degree, sags=sags)):
        log.info("Keeping to %d splats instead of the usual %d, to fit in memory.", roomy, usual)
    return min(usual, roomy)


def roomy_splats(backend: Backend, sh_degree: int, *, sags: bool = False) -> int:
    memory = memory_bytes(backend.device) or sys.maxsize
    return max(1000, int(_USUAL_SHARE * memory / splat_bytes(sh_degree, sags=sags)) // 1000 * 1000)


def splat_bytes(sh_degree: int, *, sags: bool = False) -> int:
    """At the peak of training, when a round of growth holds the old tables and the new."""
    return 2 * 4 * (layout.SH + 3 * (sh_degree + 1) ** 2 + layout.STATE_FIELDS) + _SCRATCH_BYTES + sags * _SAGS_BYTES


def memory_bytes(device: torch.device) -> int | None:
    """That of the GPU, or of the machine or its container. None where the system does not say."""
    if device.type == "cuda":
        return torch.cuda.get_device_properties(device).total_memory if torch.cuda.is_available() else None
    if sys.platform == "win32":
        return None
    limits = [os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")]
    for file in _CONTAINER_LIMITS:
        with suppress(OSError, ValueError):  # no container, or "max"
            limits.append(int(Path(file).read_text()))
    return min(limits)
