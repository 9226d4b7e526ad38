"""Calling a function in a fresh process, which keeps pycolmap away from torch: together they can abort.

The parent writes one JSON line to the child's stdin and holds the pipe open for as long as it lives. The child
answers with JSON lines: any number of log records, then a result or an error.
"""

import importlib
import json
import logging
import os
import signal
import subprocess
import sys
import tempfile
import threading
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from typing import IO, Any

from splatworks.cores import thread_limits, usable_cores
from splatworks.errors import SplatworksError
from splatworks.progress import log

_BOOTSTRAP = """
import json, sys
request = json.loads(sys.stdin.buffer.readline())
sys.path[:] = dict.fromkeys([*request["path"], *sys.path, request["home"]])
from splatworks.capture.child import _serve
_serve(request)
"""
_PR_SET_PDEATHSIG = 1
_MAX_THREADS = 16  # each may hold a photo and its scale space

_parents_cores: int | None = None  # in a child


def run_child(module: str, function: str, /, **json_args: Any) -> Any:
    """Return `module.function(**json_args)`, computed in a process that cannot import torch.

    Arguments and result travel as JSON: paths arrive as strings, and tuples and NumPy arrays as lists. The child's
    log records and its SplatworksError surface here. It ends when this process is interrupted or killed.
    Its libraries keep to one thread, which makes their sums repeatable. `child_threads` gives it the other cores.
    """
    request = {
        "module": module,
        "function": function,
        "arguments": json_args,
        "level": log.getEffectiveLevel(),
        "cores": usable_cores(),
        "path": [entry for entry in map(str, sys.path) if Path(entry).resolve() != Path.cwd()],
        "home": Path(__file__).parents[2],
    }
    environment = {**os.environ, **thread_limits(1), "GLOG_minloglevel": "2", "GLOG_logtostderr": "1"}
    environment.pop("PYTHONPATH", None)  # already in `path`, less the current directory
    command = [sys.executable, "-P", "-c", _BOOTSTRAP]
    with tempfile.TemporaryFile() as stderr:
        child = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=stderr, env=environment)
        assert child.stdin and child.stdout
        try:
            with suppress(BrokenPipeError):  # a child that died at once is reported below
                child.stdin.write(_encode(request))
                child.stdin.flush()
            for line in child.stdout:
                if not line.endswith(b"\n"):
                    break
                message = json.loads(line)
                if "result" in message:
                    return message["result"]
                if "error" in message:
                    raise SplatworksError(message["error"])
                extra = {"progress": tuple(message["progress"])} if message["progress"] else None
                log.log(message["level"], "%s", message["text"], extra=extra)
            raise SplatworksError(_describe_crash(f"{module}.{function}", child.wait(), stderr))
        finally:
            child.kill()
            child.wait()
            child.stdout.close()
            with suppress(BrokenPipeError):
                child.stdin.close()


def child_threads() -> ThreadPoolExecutor:
    """A thread for each core that the parent may use, to spread whole photos and pairs over."""
    return ThreadPoolExecutor(min(_parents_cores or usable_cores(), _MAX_THREADS))


def _encode(message: dict[str, Any]) -> bytes:
    def plain(value: Any) -> Any:
        return value.tolist() if hasattr(value, "tolist") else os.fspath(value)

    return json.dumps(message, default=plain).encode() + b"\n"


def _describe_crash(call: str, status: int, stderr: IO[bytes]) -> str:
    stderr.seek(max(0, stderr.seek(0, os.SEEK_END) - 4000))
    lines = stderr.read().decode(errors="replace").strip().splitlines()
    # Python states the cause below its stack, and native code above it.
    tail = [line for line in lines if not line.startswith((" ", "Traceback"))][-6:]
    cause = f"signal {-status}, {signal.strsignal(-status)}" if status < 0 else f"exit status {status}"
    remedy = "It probably ran out of memory: use fewer or smaller pictures" if status == -9 else "Please report this"
    return "\n  ".join([f"The process running {call} stopped ({cause}). {remedy}.", *tail])


class _Forwarder(logging.Handler):
    def __init__(self, send: Callable[[dict[str, Any]], None]) -> None:
        super().__init__()
        self.send = send

    def emit(self, record: logging.LogRecord) -> None:
        self.send({"level": record.levelno, "text": record.getMessage(), "progress": getattr(record, "progress", None)})


class _NoTorch:
    @staticmethod
    def find_spec(name: str, path: object = None, target: object = None) -> None:
        if name == "torch":
            raise ModuleNotFoundError("torch must not be imported in a child process", name=name)


def _end_with_parent() -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the parent handles Ctrl-C
    if sys.platform == "linux":  # unlike the thread below, this works while native code holds the GIL
        import ctypes

        ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)
    lifeline = os.dup(0)
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)

    def watch() -> None:
        os.read(lifeline, 1)
        os._exit(1)

    threading.Thread(target=watch, daemon=True).start()


def _serve(request: dict[str, Any]) -> None:
    """The child's main function."""
    global _parents_cores
    _parents_cores = request["cores"]
    _end_with_parent()
    channel = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # whatever libraries print must stay out of the channel

    def send(message: dict[str, Any]) -> None:
        channel.write(_encode(message))
        channel.flush()

    sys.meta_path.insert(0, _NoTorch)
    log.addHandler(_Forwarder(send))
    log.setLevel(max(1, request["level"]))
    log.propagate = False
    try:
        function = getattr(importlib.import_module(request["module"]), request["function"])
        send({"result": function(**request["arguments"])})
    except SplatworksError as error:
        send({"error": str(error)})
