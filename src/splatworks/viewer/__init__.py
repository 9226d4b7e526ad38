"""Results and running jobs in the browser."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from splatworks.viewer.server import LOOPBACK
from splatworks.viewer.session import Viewer as Viewer
from splatworks.viewer.sources.opening import open_source


def view(
    path: str | Path,
    *,
    cameras: str | Path | None = None,
    host: str = LOOPBACK,
    port: int | None = None,
    browser: bool = True,
) -> Viewer:
    """Serve a scene, mesh, stream, steady video or run folder. It returns at once; close the result to stop.

    Args:
        cameras: a posed data set, which needs no pictures. By default the cameras of the file's own run.
        host: the address to listen on. Anyone who can reach it sees what is shown.
        port: by default 8080, or any free one if that is taken.
        browser: open the page in the user's browser, if there is one.
    """
    return Viewer(open_source(path, cameras), host, port, browser)


@contextmanager
def watch(
    output: str | Path | None = None, *, host: str = LOOPBACK, port: int | None = None, browser: bool = True
) -> Iterator[Viewer]:
    """Show whatever this thread trains inside the block. The results are the same as without it.

    Args:
        output: the job's run folder. If a stream starts to grow there, the page goes on to it.

    The other arguments are those of `view`.
    """
    from splatworks.viewer.sources.live import Live  # with every job's model

    live = Live(None if output is None else Path(output))
    with Viewer(live, host, port, browser) as viewer, live.listening():
        yield viewer
