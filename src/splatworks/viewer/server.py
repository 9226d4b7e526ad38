"""A viser server that only its own page can use, and whose page can reach nothing else.

Viser lets any web page open its socket, and has no option against that. So it is started with a socket and a request
filter of ours.
"""

import io
import ipaddress
import mimetypes
import re
import socket
import threading
import warnings
from collections.abc import Callable
from contextlib import redirect_stdout, suppress
from http import HTTPStatus
from pathlib import Path
from typing import Any
from urllib.parse import parse_qs

import viser
import websockets.asyncio.server as sockets
from websockets.datastructures import Headers
from websockets.http11 import Request, Response

from splatworks.errors import SplatworksError

LOOPBACK, USUAL_PORT = "127.0.0.1", 8080
VIDEO_ADDRESS = "/video"
_HOST = re.compile(r"(?:([\w.-]+)|\[([0-9a-f:.]+)\])(?::\d+)?", re.ASCII)
_RANGE = re.compile(r"bytes=(\d{1,18})-(\d{0,18})")
_PIECE = 4 << 20  # bytes of video in one answer
_SAFE_PARAMETERS = {"fixedDpr"}  # others can make the page take its orders, which include scripts, from elsewhere
# Viser's page unpacks its own scripts. Unchecked, it would fetch any decoder or texture that a .glb asks for.
_POLICY = "default-src 'self' data: blob: 'unsafe-inline' 'unsafe-eval'"
_starting = threading.Lock()


class Server(viser.ViserServer):
    """Listens from its creation. `video` gives the one file that the page may fetch, if any."""

    def __init__(self, host: str, port: int | None, video: Callable[[], Path | None]) -> None:
        listener, serve = _listen(host, port), sockets.serve
        address, port = listener.getsockname()[:2]
        self.is_local, self._video, self._names = ipaddress.ip_address(address).is_loopback, video, {"localhost", host}
        if not self.is_local:
            self._names |= {socket.gethostname(), f"{socket.gethostname()}.local"}
        shown = {"0.0.0.0": LOOPBACK, "::": "::1"}.get(address, address)
        self.url = f"http://[{shown}]:{port}/" if ":" in shown else f"http://{shown}:{port}/"

        def guarded(handler: Any, *_: object, process_request: Any, **options: Any) -> sockets.serve:
            def answer(connection: sockets.ServerConnection, request: Request) -> Response | None:
                return self._answer(request, lambda: process_request(connection, request))

            return serve(handler, sock=listener, process_request=answer, close_timeout=1, **options)

        with _starting, redirect_stdout(io.StringIO()):  # viser prints a banner
            sockets.serve = guarded  # type: ignore[misc, assignment]
            try:
                super().__init__(LOOPBACK, 0, label="Splatworks", verbose=False)
            finally:
                sockets.serve = serve  # type: ignore[misc]
        if self.get_port() != port:
            self.stop()
            listener.close()
            raise SplatworksError(f"viser {viser.__version__} cannot be guarded. Run `pip install viser==1.1.1`.")
        warnings.filterwarnings("ignore", "Queued a .* on a closed connection")  # a page may close at any moment
        self.gui.configure_theme(show_logo=False, show_share_button=False)
        self.gui.main_panel.dock_right()  # beside the subject, not over it

    def request_share_url(self, verbose: bool = True) -> None:
        """Never: it would publish the scene through a third party's server."""

    def stop(self) -> None:
        with redirect_stdout(io.StringIO()):
            super().stop()

    def _answer(self, request: Request, of_viser: Callable[[], Response | None]) -> Response | None:
        """None lets a WebSocket open."""
        host = ",".join(request.headers.get_all("Host")).lower()
        if not self._is_own(host):
            return _refusal(HTTPStatus.FORBIDDEN, f"This viewer does not answer to that name. Open {self.url}")
        if any(origin.lower().partition("://")[2] != host for origin in request.headers.get_all("Origin")):
            return _refusal(HTTPStatus.FORBIDDEN, "Other web pages may not use this viewer.")
        path, _, query = request.path.partition("?")
        if parse_qs(query, keep_blank_values=True).keys() - _SAFE_PARAMETERS:
            return _response(HTTPStatus.SEE_OTHER, b"", {"Location": "/"})
        response = _piece(self._video(), request) if path == VIDEO_ADDRESS else of_viser()
        if response:
            response.headers["Content-Security-Policy"] = _POLICY
            response.headers["Cross-Origin-Resource-Policy"] = "same-origin"
            response.headers["Cache-Control"] = "no-store"
        return response

    def _is_own(self, host: str) -> bool:
        """A stranger's name that resolves to this machine would make their page count as ours."""
        if not (match := _HOST.fullmatch(host)):
            return False
        name = match[1] or match[2]
        with suppress(ValueError):
            ipaddress.ip_address(name)
            return True
        return name in map(str.lower, self._names)


def _listen(host: str, port: int | None) -> socket.socket:
    if not host:  # to a socket, that means every address
        raise SplatworksError(f"--host is empty. Give an address of this machine, such as {LOOPBACK}.")
    if port is not None and not 0 <= port <= 65535:
        raise SplatworksError(f"There is no port {port}. Choose one from 1024 to 65535, or 0 for any free one.")
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    if port is None:
        with suppress(OSError, TypeError):
            return socket.create_server((host, USUAL_PORT), family=family)
    try:
        return socket.create_server((host, port or 0), family=family)
    except (OSError, TypeError) as error:  # a name that cannot be encoded gives the second
        cause = str(getattr(error, "strerror", error)).partition(" (while")[0]
        place = f"{host}, port {port}" if port else host
        raise SplatworksError(
            f"The viewer cannot listen on {place}: {cause}. Choose another --host or --port."
        ) from None


def _piece(video: Path | None, request: Request) -> Response:
    """The start of the range that a player asks for. It then asks for the rest."""
    wanted = _RANGE.fullmatch(",".join(request.headers.get_all("Range")) or "bytes=0-")
    if video is None or not video.is_file():
        return _refusal(HTTPStatus.NOT_FOUND, "There is no video.")
    with video.open("rb") as file:
        size = file.seek(0, io.SEEK_END)
        first, last = (int(wanted[1]), min(int(wanted[2] or size), size - 1)) if wanted else (1, 0)
        if first > last:
            return _response(HTTPStatus.REQUESTED_RANGE_NOT_SATISFIABLE, b"", {"Content-Range": f"bytes */{size}"})
        file.seek(first)
        body = file.read(min(last + 1 - first, _PIECE))
    headers = {"Content-Type": mimetypes.guess_type(video.name)[0] or "video/mp4", "Accept-Ranges": "bytes"}
    headers["Content-Range"] = f"bytes {first}-{first + len(body) - 1}/{size}"
    return _response(HTTPStatus.PARTIAL_CONTENT, body, headers)


def _refusal(status: HTTPStatus, text: str) -> Response:
    return _response(status, text.encode(), {"Content-Type": "text/plain; charset=utf-8"})


def _response(status: HTTPStatus, body: bytes, headers: dict[str, str]) -> Response:
    framing = {"Content-Length": str(len(body)), "Connection": "close"}
    return Response(status, status.phrase, Headers(headers | framing), body)
