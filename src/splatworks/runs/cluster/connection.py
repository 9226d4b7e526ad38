"""Connecting to a Ray cluster that the user has started. Nothing here starts one."""

import logging
import os
import re
import socket
import sys
from collections.abc import Iterator
from contextlib import chdir, contextmanager, redirect_stdout
from importlib.util import find_spec

from splatworks.errors import SplatworksError

_ANSWER_SECONDS = 5
# Ray reads these on import.
_RAY_SETTINGS = {
    # Under `uv run` it would upload the current folder, and have every worker install packages from the internet.
    "RAY_ENABLE_UV_RUN_RUNTIME_ENV": "0",
    # It would try to connect for minutes.
    "RAY_NUM_REDIS_GET_RETRIES": "1",
    "RAY_py_gcs_connect_timeout_s": "10",
    "RAY_gcs_server_request_timeout_seconds": "10",
}
# Ray speaks gRPC. To this opening of HTTP/2, such a server replies with a frame of the type SETTINGS (RFC 9113, 3.4).
_GREETING, _SETTINGS = b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n" + bytes([0, 0, 0, 4, 0, 0, 0, 0, 0]), b"\x04"


@contextmanager
def connected(address: str) -> Iterator[None]:
    """`address` is HOST:PORT or "auto". A connection that this process has already is used, and left open."""
    if find_spec("ray") is None:
        raise SplatworksError("--cluster needs Ray, which is not installed. Run `pip install 'splatworks[cluster]'`.")
    if (loaded := sys.modules.get("ray")) and loaded.is_initialized():
        if address not in ("auto", current := loaded.get_runtime_context().gcs_address):
            raise SplatworksError(f'This program is connected to Ray at {current}, not {address}. Give cluster="auto".')
        yield
        return
    address = (os.environ.get("RAY_ADDRESS") or address) if address == "auto" else address
    for name, value in (_RAY_SETTINGS | ({} if address == "auto" else _knock(address))).items():
        os.environ.setdefault(name, value)
    import ray

    try:
        try:
            with chdir(sys.prefix):  # workers import from this folder, and a capture's own is not to be trusted
                ray.init(address, logging_level=logging.ERROR, log_to_driver=False)
        except (ConnectionError, RuntimeError, ray.exceptions.RayError) as error:
            raise SplatworksError(f"Cannot connect to a Ray cluster at {address}: {_explained(error)}") from None
        with redirect_stdout(sys.stderr):  # Ray prints there that a node has died, which would spoil --json
            yield
    except ray.exceptions.RayError as error:
        raise SplatworksError(
            f"The cluster at {address} was lost ({type(error).__name__}). Add --resume, with or without --cluster."
        ) from error
    finally:
        with redirect_stdout(sys.stderr):  # it prints the notices that it had held back as repeats
            ray.shutdown()


def _knock(address: str) -> dict[str, str]:
    """Refuse an address at which Ray does not listen. Returns what Ray needs in its environment to get there."""
    match = re.fullmatch(r"([\w.-]+|\[[0-9a-fA-F:]+\]):([0-9]{1,5})", address)
    if not match or int(match[2]) > 65535:
        raise SplatworksError(
            f"{address!r} is not a cluster's address. Give the HOST:PORT that `ray start --head` printed, or auto."
        )
    host = match[1].strip("[]")
    try:
        with socket.create_connection((host, int(match[2])), _ANSWER_SECONDS) as line, line.makefile("rb") as reply:
            if os.environ.get("RAY_USE_TLS", "0").lower() not in ("1", "true"):
                line.sendall(_GREETING)
                if reply.read(4)[3:] != _SETTINGS:
                    raise ConnectionError("another kind of server does")
    except (OSError, UnicodeError) as error:
        raise SplatworksError(
            f"No cluster answers at {address} ({getattr(error, 'strerror', None) or error}). "
            "Start one with `ray start --head`, and give the address that it prints."
        ) from None
    # Ray would otherwise swap a loopback address for the one that has a route to the internet.
    return {"RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0"} if host in ("localhost", "127.0.0.1", "::1") else {}


def _explained(error: BaseException) -> str:
    """Ray's own words have a remedy where its version or its token is wrong."""
    text = " ".join(str(error.__cause__ or error).split())
    if text.startswith("No node info found"):
        return "this machine is not one of its nodes. Run this on one, or join with `ray start --address`."
    if text.startswith(("Failed to connect to GCS", "Could not find any running Ray")):
        return "no head node answers. Start one with `ray start --head`, and give the address that it prints."
    return text
