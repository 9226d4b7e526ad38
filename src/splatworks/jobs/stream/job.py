"""The stages of `stream`, in order."""

import zlib
from collections.abc import Sequence
from contextlib import closing
from dataclasses import dataclass
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np

from splatworks.capture.colmap import write_colmap
from splatworks.capture.datasets import split
from splatworks.capture.lenses import prepare_lenses
from splatworks.capture.rig import Offsets, Rig, calibration, camera_name, find_calibration, open_rig
from splatworks.capture.types import Photo
from splatworks.errors import SplatworksError, file_errors
from splatworks.formats.gsv import Packet, Stream, write_gsv
from splatworks.formats.gsv.packets import Kind
from splatworks.formats.gsv.writer import append_gsv
from splatworks.geometry.camera import Camera
from splatworks.jobs.stream.design import StreamDesign
from splatworks.jobs.stream.encoding import Encoding
from splatworks.jobs.stream.flow import FlowEstimator, dis_flow
from splatworks.jobs.stream.folder import StreamFolder
from splatworks.jobs.stream.presets import Options, Setup
from splatworks.jobs.stream.reporting import score_and_report
from splatworks.jobs.stream.splicing import Splicer
from splatworks.jobs.stream.units import Units
from splatworks.kernels import devices
from splatworks.progress import log
from splatworks.runs.cluster import Unit, Workers, open_workers
from splatworks.runs.costs import Stopwatch
from splatworks.runs.folder import RunFolder
from splatworks.runs.photos import photos_of, tell_if_narrowed, tell_left_out, training_views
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
    cluster: str | None = None,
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
        cluster: the address of a Ray cluster, as HOST:PORT or "auto", whose workers share the segments.
    """
    source, run, clock, numbers = Path(capture), StreamFolder(Path(output)), Stopwatch(), frame_range(frames)
    if numbers.step != 1:
        raise SplatworksError(f"--frames {frames} skips frames. Give A:B, and lower --fps for fewer of them.")
    run.check(run.video, resume=resume, overwrite=overwrite)

    with open_workers(cluster, device, [source], run.path, clock=clock) as workers:
        with clock.stage("kernels"):
            given = quality, device, seed, steps, max_splats, downscale, sh_degree, exposure, segment, compression
            options = workers.result(Unit("the options' check", Options, own=(*given, masks, flow, design)))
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
            setup, settings = workers.result(Unit("the presets", _setup, own=(options, [v.camera for v in views])))
        settings |= {"frames": f"{numbers.start}:{'' if frames is None else numbers.stop}", "fps": float(rig.fps)}
        settings["offsets"] = {name: value for name, value in rig.offsets.items() if value}
        settings["training_cameras"] = fingerprint(
            train, [(rig.footage[name].length, rig.footage[name].bytes) for name in names]
        )
        if is_finished(run, settings, resume):
            return _result(run)

        saved, encoding = _saved(run, settings, resume, numbers.start), Encoding(setup, posed, views, clock)
        working, recipe = encoding.cameras[0], setup.recipe
        expected = max(1, min(numbers.stop, rig.length(names)) - numbers.start)
        log.info(
            "Encoding %d frames from %d cameras (%d held out) at %d x %d, on the %s. The first takes %d steps for up "
            "to %d splats of SH degree %d.", expected, len(train), len(held_out), working.width, working.height,
            "CPU" if settings["device"] == "cpu" else "GPU", recipe.steps, recipe.max_splats, recipe.sh_degree,
        )  # fmt: skip
        seconds = _encode(run, workers, Units(encoding, rig, numbers), settings, *saved, expected)

        facts = {"path": source, "kind": posed.kind, "training_cameras": len(train), "held_out_cameras": len(held_out)}
        facts |= {"working_size": f"{working.width} x {working.height}", "left_out": posed.left_out}
        sections = {"settings": settings, "capture": facts}
        scored = run, sections, rig, photos_of(views), held_out, setup.backend, clock.seconds, seconds
        workers.result(Unit("the scores", score_and_report, own=scored))
    run.finish()
    return _result(run)


def _setup(options: Options, cameras: list[Camera]) -> tuple[Setup, dict[str, Any]]:
    """Presets go by the device, so a worker picks them."""
    setup = Setup.of(options, cameras)
    return setup, setup.settings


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


def _saved(run: RunFolder, settings: dict[str, Any], resume: bool, first: int) -> tuple[Packet | None, Stream | None]:
    """What a resumed run has so far: its first-frame model, and the intact part of its file."""
    if (saved := saved_start(run, settings, resume)) is None:
        save_start(run, settings, {})
    if not (saved and "model" in saved):
        return None, None
    model = Packet(Kind.MODEL, first, saved["model"].tobytes())
    if not run.video.exists() or run.video.stat().st_mtime_ns == saved["overwritten"]:
        return model, None
    written = Stream(run.video)
    written.verify()
    return model, written if written.entries[0].checksum == zlib.crc32(model.payload) else None


def _save_model(run: RunFolder, settings: dict[str, Any], model: Packet) -> None:
    """An overwritten run's file stays until the first frame is ready. It may have this model, so its time is noted."""
    overwritten = np.array(run.video.stat().st_mtime_ns if run.video.exists() else -1)
    save_start(run, settings, {"model": np.frombuffer(model.payload, np.uint8), "overwritten": overwritten}, anew=False)


def _encode(
    run: StreamFolder,
    workers: Workers,
    units: Units,
    settings: dict[str, Any],
    model: Packet | None,
    written: Stream | None,
    expected: int,
) -> dict[int, float]:
    """Start or continue the file. Returns the seconds that each new frame took."""
    if model is None:
        model = workers.result(Unit("the first frame", Units.model, (units,), (run.checkpoint,)))
        _save_model(run, settings, model)
    splicer = Splicer(run, units, model, written)
    with closing(splicer.packets(workers, expected)) as packets:
        if written is None:
            run.drop_scan()
            write_colmap(run.cameras, units.encoding.capture.photos)
            write_gsv(run.video, chain([model], packets), fps=units.rig.fps, overwrite=True)
        elif not written.finished:
            log.info("Continuing from frame %d.", written.numbers.stop)
            append_gsv(run.video, packets, written.entries[-1].end)
    return splicer.seconds


def _result(run: RunFolder) -> Streamed:
    report = run.read_report()
    scores = report.get("held_out") or {}
    return Streamed(run.path, run.video, report["summary"]["frames"], scores.get("psnr"), scores.get("ssim"), report)
