"""One module for each command: its SUMMARY, `add_arguments(parser)`, and `describe(result)` for what it prints."""

from splatworks.cli.commands import (
    batch,
    board,
    convert,
    demo,
    evaluate,
    info,
    reconstruct,
    render,
    scan,
    stabilize,
    stream,
    view,
)

COMMANDS = {
    module.__name__.rpartition(".")[2]: module
    for module in (demo, reconstruct, scan, board, stream, stabilize, batch, view, render, evaluate, convert, info)
}
