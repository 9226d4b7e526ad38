"""`splatworks view`, and the options by which a job is watched."""

from argparse import ArgumentParser
from typing import Any

SUMMARY = "Look at a scene, mesh, stream or run folder in the browser."
SERVER_OPTIONS = "host", "port", "browser"


def add_arguments(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("path", metavar="FILE", help="a scene, mesh or stream file, a steady video, or a run folder")
    add("--cameras", metavar="CAPTURE", help="a posed data set (default: the run's own cameras)")
    _add_server_options(parser)


def add_watch_options(parser: ArgumentParser) -> None:
    parser.add_argument("--view", action="store_true", help="watch it train in the browser, and then see the result")
    _add_server_options(parser)


def _add_server_options(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("--host", metavar="ADDRESS", help="where the viewer listens (default: 127.0.0.1, for this machine alone)")
    add("--port", type=int, metavar="N", help="the viewer's port (default: 8080, or any free one)")
    add("--no-browser", dest="browser", action="store_false", help="only print the viewer's address")


def describe(result: Any) -> list[str]:
    return [f"Open {result['url']} in a browser. Ctrl-C ends the viewer."]
