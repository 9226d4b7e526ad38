"""Running whole commands, as a user would, and what they cost."""

import json
import os
import platform
import subprocess
import sys
import time
from dataclasses import dataclass
from pathlib import Path
from typing import Any

SPLATWORKS = Path(sys.executable).with_name("splatworks")


@dataclass(frozen=True)
class Finished:
    output: str
    seconds: float
    peak_megabytes: float
    processor_seconds: float

    @property
    def result(self) -> Any:
        return json.loads(self.output)


def run(*command: object, **environment: str) -> Finished:
    started = time.perf_counter()
    with subprocess.Popen(
        map(str, command), stdout=subprocess.PIPE, text=True, env=os.environ | environment
    ) as process:
        output = process.stdout.read()
        _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit(f"Failed: {' '.join(map(str, command))}")
    megabytes = usage.ru_maxrss / (1e6 if sys.platform == "darwin" else 1e3)
    return Finished(output, time.perf_counter() - started, megabytes, usage.ru_utime + usage.ru_stime)


def splatworks(*arguments: object, **environment: str) -> Finished:
    return run(SPLATWORKS, *arguments, "--json", "--quiet", **environment)


def hardware() -> str:
    from splatworks.kernels.cpu.target import host

    return f"{os.cpu_count()} cores, {host().name}, {host().lanes} lanes, {platform.system()}"
