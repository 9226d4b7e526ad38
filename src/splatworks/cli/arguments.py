"""The commands and their options. An option that is not given is not passed on, so defaults live in the functions."""

import argparse

from splatworks import __version__

_SCENE = "a scene or stream file, or a run folder"
_FRAMES = "of a stream: from A to before B, or one number (default: all)"
_OFFSETS = "seconds into a camera's footage at which frame 0 falls: cam01=0.1,cam02=-0.2"
_HOLDOUT = "8 for every 8th photo, or names with commas between"


def build_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="splatworks", description="Turn photos and videos into 3D Gaussian splats.", allow_abbrev=False
    )
    parser.add_argument("--version", action="version", version=f"splatworks {__version__}")
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")

    def command(name: str, summary: str) -> argparse.ArgumentParser:
        return commands.add_parser(
            name, help=summary, description=summary, argument_default=argparse.SUPPRESS, allow_abbrev=False
        )

    demo = command("demo", "Reconstruct a small capture that ships with Splatworks.")
    demo.add_argument("-o", "--output", metavar="RUN", help="the run folder (default: splatworks-demo)")
    _add_scene_options(demo)

    reconstruct = command("reconstruct", "Turn photos, a video or a posed data set into a scene.")
    reconstruct.add_argument("capture", metavar="INPUT", help="a folder of photos, a video or a posed data set")
    reconstruct.add_argument("-o", "--output", metavar="RUN", required=True, help="the run folder")
    _add_scene_options(reconstruct)

    scan = command("scan", "Turn photos or a video of an object on a turntable into a mesh, without masks.")
    scan.add_argument("capture", metavar="INPUT", help="a folder of photos, a video or a posed data set")
    scan.add_argument("-o", "--output", metavar="RUN", required=True, help="the run folder")
    scan.add_argument("--board", help="a ChArUco board other than the standard one: COLUMNSxROWS:SQUARE_MM")
    scan.add_argument("--keep-platter", action="store_true", help="leave in everything that turns with the object")
    scan.add_argument("--close-base", action="store_true", help="make the mesh watertight, for printing")
    scan.add_argument("--threshold", type=float, metavar="P", help="the least object probability (default: 0.5)")
    _add_training_options(scan)

    board = command("board", "Write the sheet to print and lay on the platter, which gives a scan its true scale.")
    board.add_argument("-o", "--output", required=True, help="a PDF or PNG file")
    board.add_argument("--overwrite", action="store_true", help="replace an existing file")

    stream = command("stream", "Turn one video for each camera into free-viewpoint video.")
    stream.add_argument("capture", metavar="INPUT", help="a folder with a video or a folder of frames for each camera")
    stream.add_argument("-o", "--output", metavar="RUN", required=True, help="the run folder")
    stream.add_argument("--frames", metavar="A:B", help="from frame A to before B (default: all)")
    stream.add_argument("--offsets", help=_OFFSETS)
    stream.add_argument("--fps", type=float, help="frames a second (default: the slowest video's, or 30)")
    stream.add_argument("--segment", type=int, metavar="N", help="frames between seek points (default: 30)")
    stream.add_argument("--compression", type=float, metavar="X", help="above 1 for a smaller file, below for a better")
    stream.add_argument("--masks", choices=("auto", "sam", "fusion"), help="(default: SAM 2 on a GPU, if installed)")
    _add_training_options(stream, sh_degree="2 for cameras close together, else 0")

    render = command("render", "Draw a scene from given cameras, or as a fly-through.")
    render.add_argument("scene", metavar="SCENE", help=_SCENE)
    render.add_argument("-o", "--output", required=True, help="a folder for pictures, or a video such as tour.mp4")
    render.add_argument("--cameras", metavar="CAPTURE", help="a posed data set (default: the run's own cameras)")
    render.add_argument("--background", choices=("white", "black"), help="(default: white)")
    render.add_argument("--seconds", type=float, help="the length of a video (default: 6, or a stream's own)")
    render.add_argument("--frames", metavar="A:B:STEP", help=_FRAMES)
    render.add_argument("--show", choices=("color", "motion", "confidence"), help="of a stream (default: color)")
    render.add_argument("--overwrite", action="store_true", help="replace existing files")

    evaluate = command("evaluate", "Score a scene against photos by PSNR and SSIM.")
    evaluate.add_argument("scene", metavar="SCENE", help=_SCENE)
    evaluate.add_argument("capture", metavar="CAPTURE", help="a posed data set, or the run's own photos or video")
    evaluate.add_argument("--holdout", help=f"score only these: {_HOLDOUT} (default: the test split, or else all)")
    evaluate.add_argument("--frames", metavar="A:B:STEP", help=_FRAMES)
    evaluate.add_argument("--offsets", help=f"{_OFFSETS} (default: the run's)")

    convert = command("convert", "Export frames of a stream as PLY scenes.")
    convert.add_argument("source", metavar="IN", help="a .gsv file or its run folder")
    convert.add_argument("output", metavar="OUT", help="a folder, or for one frame a .ply file")
    convert.add_argument("--frames", metavar="A:B:STEP", help=_FRAMES)
    convert.add_argument("--lit", action="store_true", help="put each frame's light into the static splats' colours")
    convert.add_argument("--overwrite", action="store_true", help="replace existing files")

    info = command("info", "Describe a scene, a stream, a run folder, a capture or a video.")
    info.add_argument("path", metavar="FILE")

    for each in demo, reconstruct, scan, stream, render, evaluate:
        each.add_argument("--device", choices=("auto", "cpu", "cuda"), help="(default: auto)")
    for each in commands.choices.values():
        each.add_argument("--json", action="store_true", help="print the result as JSON")
        each.add_argument("-q", "--quiet", action="store_true", help="print no progress")
    return parser


def _add_scene_options(parser: argparse.ArgumentParser) -> None:
    add, switch = parser.add_argument, argparse.BooleanOptionalAction
    add("--model", choices=("gaussians", "sags", "sags-lite"), help="SAGS makes far smaller files (default: gaussians)")
    add("--compression", type=float, metavar="X", help="SAGS: above 1 for a smaller file, below for a better one")
    add("--refine-poses", action=switch, help="adjust the poses in training (default: off)")
    add("--antialiased", action="store_true", help="train for viewers that have the anti-aliasing filter")
    _add_training_options(parser)


def _add_training_options(parser: argparse.ArgumentParser, sh_degree: str = "3") -> None:
    add, switch = parser.add_argument, argparse.BooleanOptionalAction
    add("--quality", choices=("draft", "standard", "best"), help="picks size, steps and splats (default: standard)")
    add("--holdout", help=f"keep photos out of training and score them: {_HOLDOUT}")
    add("--steps", type=int, metavar="N", help="training steps")
    add("--max-splats", type=int, metavar="N", help="the most splats that the scene may have")
    add("--downscale", type=int, metavar="N", help="train on pictures N times smaller")
    add("--sh-degree", type=int, metavar="N", help=f"detail of view-dependent colour, 0 to 3 (default: {sh_degree})")
    add("--exposure", action=switch, help="fit exposure and colour to each photo (default: on)")
    add("--seed", type=int, metavar="N", help="(default: 0)")
    add("--resume", action="store_true", help="continue an interrupted run")
    add("--overwrite", action="store_true", help="replace an earlier run's results")
