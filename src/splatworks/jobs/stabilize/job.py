"""The stages of `stabilize`, in order."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from splatworks.errors import SplatworksError, file_errors
from splatworks.formats.footage import check_output, open_footage
from splatworks.jobs.stabilize import presets
from splatworks.jobs.stabilize.design import StabilizeDesign
from splatworks.jobs.stabilize.folder import SteadyFolder
from splatworks.jobs.stabilize.masks import Masks
from splatworks.jobs.stabilize.presets import Setup
from splatworks.jobs.stabilize.reporting import write_comparison
from splatworks.jobs.stabilize.schedule import steady_video
from splatworks.jobs.stabilize.smoothing import period_of
from splatworks.jobs.stabilize.units import Units
from splatworks.kernels import devices
from splatworks.kernels.backend import Backend
from splatworks.progress import log
from splatworks.runs.budget import check_budget, within_memory
from splatworks.runs.cluster import Unit, open_workers
from splatworks.runs.costs import Stopwatch
from splatworks.runs.resuming import is_finished, save_start, saved_start
from splatworks.runs.settings import QUALITIES, Frames, check_options, frame_range


@dataclass(frozen=True)
class Stabilized:
    """A finished run. `report` is what report.json holds; `comparison` is None unless one was asked for."""

    video: Path
    folder: Path
    frames: int
    comparison: Path | None
    report: dict[str, Any]


@file_errors()
@devices.memory_errors(
    "Close other programs that use it and add --resume, or start again with --overwrite and a larger --downscale."
)
def stabilize(
    video: str | Path,
    output: str | Path,
    *,
    frames: Frames = None,
    smoothness: str | float = "normal",
    picture: str = "source",
    rendering_loss: bool = True,
    mask: str | Path | None = None,
    compare: bool = False,
    quality: str = "standard",
    device: str = "auto",
    seed: int = 0,
    steps: int | None = None,
    max_splats: int | None = None,
    downscale: int | None = None,
    design: StabilizeDesign | None = None,
    resume: bool = False,
    overwrite: bool = False,
    cluster: str | None = None,
) -> Stabilized:
    """Steady a video without cropping it. The run folder is `output` with the suffix .run.

    Args:
        frames: "A:B" for the frames from A to before B. By default all.
        smoothness: "gentle", "normal", "strong" or "tripod"; or the seconds of the sway that is to be halved.
        picture: "source" carries each frame to its new pose. "splats" draws the scene, without what moves.
        rendering_loss: keep the path where the scene has no holes.
        mask: a picture, or a video with a frame for each frame, that is black over what not to steady on.
        compare: also write both videos side by side, into the run folder.
        quality: "draft", "standard" or "best". It picks the encoder's effort, and the next three unless given.
        steps, max_splats: for each window's scene.
        downscale: train on pictures this many times smaller. The output always has the source's size.
        design: switches for the parts of the method.
        resume: continue an interrupted run with the same arguments.
        overwrite: replace an earlier run's results.
        cluster: the address of a Ray cluster, as HOST:PORT or "auto", whose workers share the windows.
    """
    source, output, clock, numbers = Path(video), Path(output), Stopwatch(), frame_range(frames)
    check_options(quality, steps=steps, max_splats=max_splats, downscale=downscale)
    presets.check_picture(picture)
    period, mask = period_of(smoothness), None if mask is None else Path(mask)
    if numbers.step != 1:
        raise SplatworksError(f"--frames {frames} skips frames. Give A:B.")
    run, inputs = SteadyFolder(output.with_suffix(".run")), [source, *filter(None, [mask])]
    with open_workers(cluster, device, inputs, run.path, clock=clock) as workers:
        with clock.stage("kernels"):
            backend = workers.result(Unit("the device's check", _backend, own=(device, max_splats)))
        with clock.stage("reading"):
            footage = open_footage(source, numbers.start, numbers.stop)
        check_output(footage, output)
        if found := next((path for path in inputs if output.exists() and output.samefile(path)), None):
            raise SplatworksError(f"{found} is both an input and the output. Give the steady video another name.")
        if found := next((path for path in inputs if path.resolve().is_relative_to(run.path.resolve())), None):
            raise SplatworksError(f"{found} lies in the output's run folder. Give the steady video another name.")
        run.check(output, run.paths, run.scenes, run.comparison, resume=resume, overwrite=overwrite)
        masks, full_size = Masks(mask, footage), (footage.width, footage.height)

        def set_up() -> tuple[Setup, dict[str, Any]]:
            """Presets go by the device, so a worker picks them."""
            preset = presets.PRESETS[backend.device.type, picture][QUALITIES.index(quality)]
            size, grid, usual_steps, splats = presets.sizes_and_effort(preset, full_size, downscale)
            setup = Setup(
                backend, quality, picture, period, rendering_loss, design or StabilizeDesign(), size, grid,
                steps or usual_steps, max_splats or within_memory(backend, splats, 0), seed, scale_steps=steps is None,
            )  # fmt: skip
            return setup, setup.settings

        setup, settings = workers.result(Unit("the presets", set_up))
        settings |= {"frames": f"{footage.first}:{footage.first + len(footage)}", "output": output.name}
        settings |= {"source_bytes": source.stat().st_size, "mask_bytes": mask and mask.stat().st_size}

        if not (is_finished(run, settings, resume) and output.exists()):
            if saved_start(run, settings, resume) is None:
                save_start(run, settings, {})
            log.info(
                "Steadying %d frames of %d x %d on the %s. Each window's scene takes about %d steps for up to %d "
                "splats at %d x %d.", len(footage), *full_size, "CPU" if settings["device"] == "cpu" else "GPU",
                setup.steps, setup.max_splats, *setup.size,
            )  # fmt: skip
            steady_video(Units(run, footage, masks, output, setup, clock), workers).write(run, output, settings, clock)
            run.comparison.unlink(missing_ok=True)  # an overwritten run's
            run.finish()
    if compare and not run.comparison.exists():
        write_comparison(run.comparison, footage, open_footage(output))
    return Stabilized(output, run.path, len(footage), run.comparison if compare else None, run.read_report())


def _backend(device: str, max_splats: int | None) -> Backend:
    backend = devices.choose(device)
    check_budget(backend, max_splats, 0)
    backend.prepare(training=True)
    return backend
