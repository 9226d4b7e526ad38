"""The stages of `stream`, in order."""

import zlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np

from splatworks import progress
from splatworks.capture.colmap import write_colmap
from splatworks.capture.datasets import split
from splatworks.capture.lenses import prepare_lenses
from splatworks.capture.rig import Offsets, Rig, calibration, camera_name, find_calibration, open_rig
from splatworks.capture.types import Photo
from splatworks.errors import SplatworksError, file_errors
from splatworks.formats.gsv import Packet, Stream, write_gsv
from splatworks.formats.gsv.writer import append_gsv
from splatworks.jobs.stream.design import StreamDesign
from splatworks.jobs.stream.encoding import Encoding
from splatworks.jobs.stream.flow import FlowEstimator, dis_flow
from splatworks.jobs.stream.presets import Options, Setup
from splatworks.jobs.stream.reporting import score_and_report
from splatworks.kernels import devices
from splatworks.progress import log
from splatworks.runs.folder import RunFolder, Stopwatch
from splatworks.runs.photos import tell_if_narrowed, tell_left_out, training_views
from splatworks.runs.resuming import is_finished, save_start, saved_start
from splatworks.runs.settings import Frames, fingerprint, frame_range

_BLANK = 8  # levels of 255 between a picture's darkest and brightest pixels


@dataclass(frozen=True)
class Streamed:
    """A finished run. `report` is what report.json holds; `psnr` and `ssim` are None if nothing was held out."""

    folder: Path
    video: Path
    frames: int
    psnr: float | None
    ssim: float | None
    report: dict[str, Any]


@file_errors()
@devices.memory_errors(
    "Close other programs that use it and add --resume, or start again with --overwrite and a larger --downscale."
)
def stream(
    capture: str | Path,
    output: str | Path,
    *,
    frames: Frames = None,
    offsets: Offsets = None,
    fps: float | None = None,
    holdout: int | str | Sequence[str] | None = None,
    quality: str = "standard",
    device: str = "auto",
    seed: int = 0,
    steps: int | None = None,
    max_splats: int | None = None,
    downscale: int | None = None,
    sh_degree: int | None = None,
    exposure: bool = True,
    segment: int = 30,
    compression: float = 1.0,
    masks: str = "auto",
    flow: FlowEstimator = dis_flow,
    design: StreamDesign | None = None,
    resume: bool = False,
    overwrite: bool = False,
) -> Streamed:
    """Encode the footage of several fixed cameras as free-viewpoint video, and write it to a run folder.

    Args:
        capture: a folder with one video or one folder of frames for each camera, and perhaps their calibration.
        frames: "A:B" for the frames from A to before B. By default all.
        offsets: by camera, the seconds into its footage at which frame 0 falls; or "cam01=0.1,cam02=-0.2".
        fps: the stream's rate. By default the slowest video's, or 30 for folders of frames.
        holdout: cameras to keep out of training and to score: N for every Nth, or names.
        quality: "draft", "standard" or "best". It picks the effort for each frame, and the next three unless given.
        steps, max_splats: for the first frame. The second also limits the splats that move.
        downscale: train on pictures this many times smaller.
        sh_degree: of the static splats. By default 2 if neighbouring cameras look within 10 degrees, and else 0.
        exposure: fit a colour response to each training camera, averaging to no change.
        segment: frames from one seek point to the next.
        compression: above 1 for a smaller file, below 1 for a better one.
        masks: "sam" or "fusion". "auto" is SAM 2 if it is installed and the device is a GPU.
        flow: from two pictures (H, W, 3) uint8 to the flow (H, W, 2) in pixels.
        design: switches for the parts of the method.
        resume: continue an interrupted run with the same arguments.
        overwrite: replace an earlier run's results.
    """
    source, run, clock, numbers = Path(capture), RunFolder(Path(output)), Stopwatch(), frame_range(frames)
    if numbers.step != 1:
        raise SplatworksError(f"--frames {frames} skips frames. Give A:B, and lower --fps for fewer of them.")
    run.check(run.video, resume=resume, overwrite=overwrite)

    with clock.stage("kernels"):
        options = Options(
            quality, device, seed, steps, max_splats, downscale, sh_degree, exposure, segment, compression,
            masks, flow, design,
        )  # fmt: skip
    with clock.stage("poses"):
        rig = open_rig(source, offsets=offsets, fps=fps)
        posed = calibration(rig) or find_calibration(rig, numbers, run.path, seed)
        rig, (train, held_out) = rig.posed_as(posed.photos), split(posed, holdout)
        prepare_lenses(posed.photos)
        views, names = training_views(train, source), [camera_name(photo) for photo in train]
        tell_left_out(posed.left_out)
        tell_if_narrowed([file for name in names for file in rig.footage[name].files[:1]])
        _check_first_frames(rig, train, held_out, numbers)
    with clock.stage("kernels"):
        encoding = Encoding(Setup.of(options, [view.camera for view in views]), posed, views)
    settings = encoding.setup.settings | {"frames": f"{numbers.start}:{'' if frames is None else numbers.stop}"}
    settings |= {"fps": float(rig.fps), "offsets": {name: value for name, value in rig.offsets.items() if value}}
    settings["training_cameras"] = fingerprint(
        train, [(rig.footage[name].length, rig.footage[name].bytes) for name in names]
    )
    if is_finished(run, settings, resume):
        return _result(run)

    finished, working, recipe = _finished(run, settings, resume), encoding.cameras[0], encoding.setup.recipe
    expected = max(1, min(numbers.stop, rig.length(names)) - numbers.start)
    log.info(
        "Encoding %d frames from %d cameras (%d held out) at %d x %d, on the %s. The first takes %d steps for up to "
        "%d splats of SH degree %d.", expected, len(train), len(held_out), working.width, working.height,
        "CPU" if encoding.setup.backend is devices.CPU else "GPU", recipe.steps, recipe.max_splats, recipe.sh_degree,
    )  # fmt: skip
    pictures = (pictures for _, pictures in rig.frames(names, numbers))
    packets = encoding.packets(pictures, numbers.start, finished, run.checkpoint)
    if finished is None:
        model = next(packets)
        save_start(run, settings, {"model_checksum": np.array(zlib.crc32(model.payload))}, anew=False)
        run.drop_scan()
        write_colmap(run.cameras, posed.photos)
        write_gsv(run.video, chain([model], _counted(packets, expected)), fps=rig.fps, overwrite=True)
    elif not finished.finished:
        log.info("Continuing from frame %d.", finished.numbers.stop)
        append_gsv(run.video, _counted(packets, expected - len(finished.numbers)), finished.entries[-1].end)

    clock.seconds |= encoding.clock.seconds
    facts = {"path": source, "kind": posed.kind, "training_cameras": len(train), "held_out_cameras": len(held_out)}
    facts |= {"working_size": f"{working.width} x {working.height}", "left_out": posed.left_out}
    score_and_report(run, {"settings": settings, "capture": facts}, rig, held_out, encoding, clock)
    run.finish()
    return _result(run)


def _check_first_frames(rig: Rig, train: list[Photo], held_out: list[Photo], numbers: range) -> None:
    """Refuse now what would otherwise fail only after training, or after all of the encoding."""
    pictures = rig.first([camera_name(photo) for photo in (*train, *held_out)], numbers)
    if all(np.ptp(picture.rgb[:, ::4, ::4], axis=(1, 2)).max() < _BLANK for picture in pictures[: len(train)]):
        raise SplatworksError(
            f"Frame {numbers.start} of {rig.path} is blank, and the scene is built from the first frame. "
            "Start later with --frames."
        )
    if held_out and all(picture.mask is not None and not picture.mask.any() for picture in pictures[len(train) :]):
        raise SplatworksError(f"The held-out cameras of {rig.path} have all-black masks. White marks what counts.")


def _finished(run: RunFolder, settings: dict[str, Any], resume: bool) -> Stream | None:
    """The intact part of what this run has written so far. A file with another model is an overwritten run's."""
    if not (saved := saved_start(run, settings, resume)):
        save_start(run, settings, {"model_checksum": np.array(-1)})
        return None
    if saved["model_checksum"] < 0 or not run.video.exists():
        return None
    written = Stream(run.video)
    written.verify()
    return written if written.entries[0].checksum == saved["model_checksum"] else None


def _counted(packets: Iterator[Packet], expected: int) -> Iterator[Packet]:
    with progress.task("Encoding", expected) as update:
        for done, packet in enumerate(packets, 1):
            yield packet
            update(done)


def _result(run: RunFolder) -> Streamed:
    report = run.read_report()
    scores = report.get("held_out") or {}
    return Streamed(run.path, run.video, report["summary"]["frames"], scores.get("psnr"), scores.get("ssim"), report)
