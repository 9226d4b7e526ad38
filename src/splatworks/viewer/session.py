"""A running viewer. One thread keeps all its pages up to date, so that sources and scenes need no locks."""

import atexit
import os
import sys
import threading
import webbrowser
from contextlib import suppress
from pathlib import Path
from typing import Self

from splatworks.errors import SplatworksError
from splatworks.progress import log
from splatworks.viewer.exhibit import Source
from splatworks.viewer.page import Page
from splatworks.viewer.server import Server
from splatworks.viewer.sources.opening import open_source

_BUSY_SECONDS, _IDLE_SECONDS = 0.01, 0.1  # between rounds, with and without pages


class Viewer:
    """Serves at `url` until it is closed, which leaving a `with` block also does."""

    def __init__(self, source: Source, host: str, port: int | None, browser: bool) -> None:
        self._source, self._closed = source, threading.Event()
        self._server = Server(host, port, lambda: self._source.video)
        self.url = self._server.url
        if not self._server.is_local:
            log.warning("Anyone who can reach this machine at %s can see what the viewer shows.", host)
        self._thread = threading.Thread(target=self._serve, name="viewer", daemon=True)
        self._thread.start()
        atexit.register(self.close)
        if browser and _has_browser():
            threading.Thread(target=webbrowser.open, args=(self.url,), daemon=True).start()  # some wait for it to end

    def show(self, path: str | Path) -> None:
        """Go on to another file or run folder, in the pages that are open."""
        self._source = open_source(path)

    def wait(self) -> None:
        """Until Ctrl-C, or until another thread closes the viewer."""
        with suppress(KeyboardInterrupt):
            while not self._closed.wait(0.5):  # without a limit, Windows would not pass on Ctrl-C
                pass

    def close(self) -> None:
        if not self._closed.is_set():
            self._closed.set()
            atexit.unregister(self.close)
            self._thread.join()
            self._server.stop()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __repr__(self) -> str:
        return f"Viewer(url={self.url!r})"

    def _serve(self) -> None:
        pages: dict[int, Page] = {}
        told = set()
        while not self._closed.wait(_BUSY_SECONDS if pages else _IDLE_SECONDS):
            pages = {key: pages.get(key) or Page(client) for key, client in self._server.get_clients().items()}
            for page in pages.values():
                try:
                    page.update(self._source)
                except Exception as error:  # the other pages, and a job that is being watched, go on
                    page.fail(message := str(error) or type(error).__name__)
                    if message not in told:
                        told.add(message)
                        log.warning("%s", message, exc_info=not isinstance(error, SplatworksError))


def _has_browser() -> bool:
    """Without a display, `webbrowser` would start a text browser in the user's terminal."""
    return sys.platform in ("win32", "darwin") or any(map(os.environ.get, ("BROWSER", "DISPLAY", "WAYLAND_DISPLAY")))
