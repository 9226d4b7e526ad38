"""The figures of docs/performance.md for `stabilize`, beside ffmpeg's vid.stab. Keep the machine idle.

    python benchmarks/stabilize.py real DATA --scorer score_video.py
    python benchmarks/stabilize.py synthetic FOLDER

DATA holds shaky-*/video.*, and FOLDER the clips that shaky_studio.py wrote. The scorer is a script that takes a source
and a result, and prints its scores as JSON with `source_frames` and `frames` among them.
"""

import argparse
import contextlib
import shutil
import statistics
import sys
import tempfile
from pathlib import Path

from commands import hardware, run, splatworks

Figures = dict[str, float]
Rows = dict[tuple[str, str], Figures]  # by clip and variant
OURS = {"ours": (), "no-rendering-loss": ("--no-rendering-loss",), "splats": ("--picture", "splats")}
REAL, SYNTHETIC = ("vid.stab", *OURS), ("source", "vid.stab", *OURS, "homography")
FRAMES = 150
FFMPEG = "ffmpeg", "-nostdin", "-loglevel", "error", "-y"
EVERY_FRAME = "-an", "-fps_mode", "passthrough"
DECIMALS = {"s": 0, "MB": 0} | dict.fromkeys(("C", "D", "S", "S move", "S turn", "D*"), 3)


def lossless_copy(video: Path, copy: Path, frames: int | None) -> None:
    """The first frames in the decoder's order, evenly stamped: with stamps out of order, ffmpeg drops and repeats."""
    limit = ("-frames:v", frames) if frames else ()
    run(*FFMPEG, "-r", 30, "-i", video.absolute(), *limit, *EVERY_FRAME, "-c:v", "ffv1", copy.absolute())


def vid_stab(video: Path, output: Path) -> Figures:
    """Finely encoded: at ffmpeg's usual rate it would lose another 0.03 of sharpness."""
    start, output = (*FFMPEG, "-i", video.absolute(), *EVERY_FRAME, "-vf"), output.absolute()
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):  # the passes share transforms.trf
        detect = run(*start, "vidstabdetect", "-f", "null", "-")
        transform = run(*start, "vidstabtransform=smoothing=15:interpol=bicubic", "-crf", 14, output)
    return {"s": detect.seconds + transform.seconds, "MB": max(detect.peak_megabytes, transform.peak_megabytes)}


def output_of(options: argparse.Namespace, clip: str, variant: str) -> Path:
    if variant == "ours" and options.score:
        return options.score
    return options.runs / f"{clip}-{variant.replace('.', '')}.mp4"


def make(options: argparse.Namespace, clip: str, variant: str, video: Path, *arguments: object) -> Figures:
    """Stabilise unless the result is to be kept, and give the cost."""
    output = output_of(options, clip, variant)
    if output == options.score or (options.keep and output.exists()):
        return {}
    output.unlink(missing_ok=True)
    if variant == "vid.stab":
        return vid_stab(video, output)
    shutil.rmtree(output.with_suffix(".run"), ignore_errors=True)
    done = splatworks("stabilize", video, "-o", output, *arguments, *OURS[variant])
    return {"s": done.seconds, "MB": done.peak_megabytes}


def real(options: argparse.Namespace, videos: dict[str, Path]) -> Rows:
    rows, frames = {}, None if options.whole else FRAMES
    for clip, video in videos.items():
        name = f"{clip}-{frames or 'whole'}"
        lossless_copy(video, copy := options.runs / f"{name}-source.mkv", frames)
        for variant in options.variants:
            source = (copy,) if variant == "vid.stab" else (video, "--frames", f"0:{frames}") if frames else (video,)
            cost, output = make(options, name, variant, *source), output_of(options, name, variant)
            scores = run(sys.executable, options.scorer, copy, output).result
            if (wanted := scores.pop("source_frames")) != scores["frames"]:
                sys.exit(f"{output} has {scores['frames']} frames, and its source has {wanted}.")
            rows[clip, variant] = scores | cost
    return rows


def synthetic(options: argparse.Namespace, videos: dict[str, Path]) -> Rows:
    # All commands first: a child's peak memory starts from its parent's, and scoring takes much.
    needed = {"ours" if variant == "homography" else variant for variant in options.variants}
    costs = {
        (clip, variant): make(options, clip, variant, video)
        for clip, video in videos.items()
        for variant in REAL
        if variant in needed
    }
    from shaky_scoring import Judge

    rows = {}
    for clip, video in videos.items():
        judge = Judge(video.parent, options.runs / "references", options.step, options.quick, options.pictures)
        for variant in options.variants:
            if variant == "source":
                figures = judge.unchanged()
            elif variant == "homography":
                figures = judge.warped(variant, output_of(options, clip, "ours"))
            else:
                figures = (judge.ours if variant in OURS else judge.flat)(variant, output_of(options, clip, variant))
            rows[clip, variant] = figures | costs.get((clip, variant), {})
    for variant in options.variants if len(videos) > 1 else ():
        each = [rows[clip, variant] for clip in videos]
        shared = [name for name in each[0] if all(name in row for row in each)]
        rows["mean", variant] = {name: statistics.fmean(row[name] for row in each) for name in shared}
    return rows


def table(rows: Rows, decimals: int) -> str:
    """In Markdown."""
    names = sorted(dict.fromkeys(name for row in rows.values() for name in row), key=lambda name: name in ("s", "MB"))

    def cell(row: Figures, name: str) -> str:
        value = row.get(name, "")
        return f"{value:.{DECIMALS.get(name, decimals)}f}" if isinstance(value, float) else str(value)

    lines = [["Clip", "Variant", *names], ["---"] * (2 + len(names))]
    lines += [[*key, *(cell(row, name) for name in names)] for key, row in rows.items()]
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


def arguments() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    kinds = parser.add_subparsers(required=True)
    filmed, traced = kinds.add_parser("real"), kinds.add_parser("synthetic")
    filmed.set_defaults(measure=real, pattern="shaky-*/video.*", decimals=3)
    traced.set_defaults(measure=synthetic, pattern="*/video.mp4", decimals=2)
    for kind, variants, usual in (filmed, REAL, REAL[:2]), (traced, SYNTHETIC, SYNTHETIC):
        kind.add_argument("folder", type=Path)
        kind.add_argument("--only", nargs="+", metavar="CLIP", help="names of the clips' folders")
        kind.add_argument("--variants", nargs="+", choices=variants, default=usual)
        kind.add_argument("--runs", type=Path, default=Path("runs"), help="where the results go; they are replaced")
        kind.add_argument("--keep", action="store_true", help="score the results that are there, and make the others")
        kind.add_argument("--score", type=Path, metavar="VIDEO", help="a result of one clip, to be scored as ours")
    filmed.add_argument("--scorer", type=Path, required=True)
    filmed.add_argument("--whole", action="store_true", help=f"all frames, not the first {FRAMES}")
    traced.add_argument("--step", type=int, default=5, help="frames from one true picture to the next")
    traced.add_argument("--quick", action="store_true", help="leave out C, D, S and ITF, which take the longest")
    traced.add_argument(
        "--pictures", type=int, default=0, metavar="N", help="write N of output | reference | error x 4"
    )
    return parser


if __name__ == "__main__":
    parser = arguments()
    options = parser.parse_args()
    videos = {video.parent.name: video for video in sorted(options.folder.glob(options.pattern))}
    if not videos or not set(options.only or ()) <= set(videos):
        parser.error(f"the clips in {options.folder} are: {', '.join(videos) or 'none'}")
    videos = {clip: videos[clip] for clip in options.only or videos}
    if options.score and len(videos) > 1:
        parser.error("--score needs --only with one clip")
    options.runs.mkdir(parents=True, exist_ok=True)
    print(table(options.measure(options, videos), options.decimals))
    print(hardware())
