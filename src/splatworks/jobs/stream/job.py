"""The stages of `stream`, in order."""

from collections.abc import Sequence
from contextlib import closing
from dataclasses import dataclass
from itertools import chain
from pathlib import Path
from typing import Any

from splatworks.capture.colmap import write_colmap
from splatworks.capture.rig import Offsets, open_rig
from splatworks.errors import SplatworksError, file_errors
from splatworks.formats.gsv import write_gsv
from splatworks.formats.gsv.writer import append_gsv
from splatworks.geometry.camera import Camera
from splatworks.jobs.stream.design import StreamDesign
from splatworks.jobs.stream.encoding import Encoding
from splatworks.jobs.stream.flow import FlowEstimator, dis_flow
from splatworks.jobs.stream.folder import StreamFolder
from splatworks.jobs.stream.inputs import PosedRig
from splatworks.jobs.stream.presets import Options, Setup
from splatworks.jobs.stream.processes import local_processes
from splatworks.jobs.stream.reporting import score_and_report
from splatworks.jobs.stream.splicing import Splicer
from splatworks.jobs.stream.units import Units
from splatworks.kernels import devices
from splatworks.progress import log
from splatworks.runs.cluster import Unit, Workers, open_workers
from splatworks.runs.cluster.helpers import WithHelpers
from splatworks.runs.costs import Stopwatch
from splatworks.runs.resuming import is_finished
from splatworks.runs.settings import Frames, frame_range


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
            posed = PosedRig.of(open_rig(source, offsets=offsets, fps=fps), numbers, holdout, run.path, seed)
        with clock.stage("kernels"):
            cameras = [view.camera for view in posed.views]
            setup, settings = workers.result(Unit("the presets", _setup, own=(options, cameras)))
        settings |= {"frames": f"{numbers.start}:{'' if frames is None else numbers.stop}"} | posed.settings
        if not is_finished(run, settings, resume):
            _encode(run, workers, posed, Encoding(setup, posed.capture, posed.views, clock), numbers, settings, resume)
            run.finish()
    report = run.read_report()
    scores = report.get("held_out") or {}
    return Streamed(run.path, run.video, report["summary"]["frames"], scores.get("psnr"), scores.get("ssim"), report)


def _setup(options: Options, cameras: list[Camera]) -> tuple[Setup, dict[str, Any]]:
    """Presets go by the device, so a worker picks them."""
    setup = Setup.of(options, cameras)
    return setup, setup.settings


def _encode(
    run: StreamFolder,
    workers: Workers,
    posed: PosedRig,
    encoding: Encoding,
    numbers: range,
    settings: dict[str, Any],
    resume: bool,
) -> None:
    """Start or continue the file, and report on it."""
    (model, written), clock = run.begin(settings, resume, numbers.start), encoding.clock
    with clock.stage("pictures"):
        units = Units(encoding, posed.rig.take(posed.names, numbers))
    size, recipe = f"{encoding.cameras[0].width} x {encoding.cameras[0].height}", encoding.setup.recipe
    log.info(
        "Encoding %d frames from %d cameras (%d held out) at %s, on the %s. The first takes %d steps for up to %d "
        "splats of SH degree %d.", len(units.take.numbers), len(posed.train), len(posed.held_out), size,
        "CPU" if settings["device"] == "cpu" else "GPU", recipe.steps, recipe.max_splats, recipe.sh_degree,
    )  # fmt: skip
    if model is None:
        model = workers.result(Unit("the first frame", Units.model, (units,), (run.checkpoint,)))
        run.keep_model(settings, model)

    splicer, processes = Splicer(run, units, model, written), local_processes(units) if workers.is_local else 1
    with closing(splicer.packets(WithHelpers(processes, clock) if processes > 1 else workers)) as packets:
        if written is None:
            run.drop_scan()
            write_colmap(run.cameras, posed.capture.photos)
            write_gsv(run.video, chain([model], packets), fps=posed.rig.fps, overwrite=True)
        elif not written.finished:
            log.info("Continuing from frame %d.", written.numbers.stop)
            append_gsv(run.video, packets, written.entries[-1].end)

    sections = {"settings": settings, "capture": posed.facts | {"working_size": size}}
    scored = run, sections, posed, encoding.setup.backend, clock, clock.seconds, splicer.timing
    workers.result(Unit("the scores", score_and_report, own=scored))
