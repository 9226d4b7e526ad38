"""`splatworks convert`."""

from argparse import ArgumentParser
from typing import Any

from splatworks.cli.options import FRAMES, SCENE, file_span

SUMMARY = "Write a scene or a stream's frames as PLY, .splat, .spz, .sog or glTF, cropped or moved if you like."


def add_arguments(parser: ArgumentParser) -> None:
    add, xyz = parser.add_argument, ("X", "Y", "Z")
    add("source", metavar="IN", help=SCENE)
    endings = ".ply, .compressed.ply, .splat, .spz, .sog, meta.json, .glb or .gltf"
    add("output", metavar="OUT", help=f"a name that ends in {endings}; for a stream's frames, a folder")
    add("--overwrite", action="store_true", help="replace existing files")

    add = parser.add_argument_group("edits, in this order").add_argument
    corners = "X0", "Y0", "Z0", "X1", "Y1", "Z1"
    add("--crop", nargs=6, type=float, metavar=corners, help="keep the splats between the lowest and highest corner")
    add("--upright", action="store_true", help="turn the scene of a run as viewers expect it, going by its cameras")
    add("--rotate", nargs=3, type=float, metavar=xyz, help="degrees about x, then y, then z")
    add("--scale", type=float, metavar="FACTOR", help="multiply all lengths")
    add("--translate", nargs=3, type=float, metavar=xyz, help="move the scene")
    add("--sh-degree", type=int, metavar="N", help="keep view-dependent colour up to this degree, 0 to 3")

    add = parser.add_argument_group(".spz files").add_argument
    add("--spz-axes", choices=("rdf", "rub"), help="y down as in a PLY (the default for writing), or y up")
    add("--spz-version", type=int, choices=(3, 4), help="3 suits older viewers (default: 4)")

    add = parser.add_argument_group("streams").add_argument
    add("--frames", metavar="A:B:STEP", help=FRAMES)
    add("--format", metavar="SUFFIX", help="of the frames in a folder, such as spz (default: ply)")
    add("--lit", action="store_true", help="put each frame's light into the static splats' colours")


def describe(result: Any) -> list[str]:
    what = f"{result.splats:,} splats" if len(result.files) == 1 else f"{len(result.files)} scenes"
    return [f"Wrote {what}: {file_span(result.files)}"]
