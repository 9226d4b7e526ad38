"""How many cores to use. Every pool of threads or processes asks here, so that one setting limits them all."""

import math
import os
import sys
from contextlib import suppress
from pathlib import Path

_THREAD_LIMITS = "OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS", "OPENCV_FOR_THREADS_NUM"
_CONTAINER_QUOTA = Path("/sys/fs/cgroup/cpu.max")


def usable_cores() -> int:
    """As many as torch uses. Where torch is not loaded, which saves seconds, the environment and the system say."""
    if count_of_torch := getattr(sys.modules.get("torch"), "get_num_threads", None):
        return count_of_torch()
    present = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    return min(present, allowed_cores() or present)


def allowed_cores() -> int | None:
    """By `OMP_NUM_THREADS`, or else by the container's share of processor time. None where nothing sets a limit."""
    with suppress(KeyError, ValueError):
        if (asked := int(os.environ["OMP_NUM_THREADS"].partition(",")[0])) > 0:
            return asked
    with suppress(OSError, ValueError):  # no container, or "max"
        quota, period = map(int, _CONTAINER_QUOTA.read_text().split())
        return math.ceil(quota / period)
    return None


def thread_limits(cores: int) -> dict[str, str]:
    """The environment that holds libraries to `cores`. They read it as they load."""
    return dict.fromkeys(_THREAD_LIMITS, str(cores))


def tune_libraries() -> None:
    """For a process of our own, before torch and OpenCV load. What the user has set stays."""
    settings = thread_limits(usable_cores()) if allowed_cores() else {}
    # Idle OpenMP threads spin for milliseconds by default, which slows training severalfold on a busy machine.
    settings |= {} if "OMP_WAIT_POLICY" in os.environ else {"GOMP_SPINCOUNT": "3000"}
    os.environ.update({name: value for name, value in settings.items() if name not in os.environ})
