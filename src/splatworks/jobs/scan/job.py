"""The stages of `scan`, in order."""

from collections.abc import Sequence
from contextlib import closing
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from splatworks.capture.colmap import write_colmap
from splatworks.capture.turntable import pose_turntable
from splatworks.errors import SplatworksError, file_errors
from splatworks.jobs.scan.design import ScanDesign
from splatworks.jobs.scan.given_masks import check_masks_stay_apart, without_object_masks
from splatworks.jobs.scan.outputs import Outputs
from splatworks.jobs.scan.reporting import score_and_report
from splatworks.jobs.scan.start import Finishing, Options, Request, Start, start_of
from splatworks.jobs.scan.trainer import TurntableTrainer
from splatworks.jobs.scan.windows import Windows
from splatworks.kernels import devices
from splatworks.kernels.backend import Backend
from splatworks.progress import log
from splatworks.runs.budget import check_budget
from splatworks.runs.cluster.whole_jobs import on_one_worker
from splatworks.runs.costs import Stopwatch
from splatworks.runs.folder import RunFolder
from splatworks.runs.photos import check_room_for_frames
from splatworks.runs.selection import Selection
from splatworks.runs.settings import check_options
from splatworks.training import checkpoint
from splatworks.training.recipe import Recipe


@dataclass(frozen=True)
class Scan:
    """A finished scan. `report` is what report.json holds; `psnr` and `ssim` are None if nothing was held out."""

    folder: Path
    mesh: Path
    textured_mesh: Path
    scene: Path
    masks: Path
    triangles: int
    splats: int
    psnr: float | None
    ssim: float | None
    report: dict[str, Any]


@file_errors()
@devices.memory_errors(
    "Close other programs that use it and add --resume, which continues from the last checkpoint, "
    "or start again with --overwrite and a smaller --max-splats or a larger --downscale."
)
def scan(
    capture: str | Path,
    output: str | Path,
    *,
    board: str | None = None,
    keep_platter: bool = False,
    close_base: bool = False,
    threshold: float = 0.5,
    quality: str = "standard",
    device: str = "auto",
    seed: int = 0,
    steps: int | None = None,
    max_splats: int | None = None,
    downscale: int | None = None,
    sh_degree: int = 3,
    holdout: int | str | Sequence[str] | None = None,
    exposure: bool = True,
    design: ScanDesign | None = None,
    resume: bool = False,
    overwrite: bool = False,
    cluster: str | None = None,
) -> Scan:
    """Make a mesh, splats and masks of an object that turns in front of a still background, in a run folder.

    Args:
        capture: a folder of photos, a video, or a data set with poses.
        board: the ChArUco board on the platter, unless it is the standard one, as "COLUMNSxROWS:SQUARE_MM".
        keep_platter: leave in everything that turns with the object.
        close_base: make the mesh watertight, with a flat base.
        threshold: the object probability above which a surfel is the object's.
        design: the weights of the method's terms.

    The other arguments are those of `reconstruct`. With `resume` and another `close_base` or `threshold`, a finished
    run is meshed again without training.
    """
    if cluster is not None:
        return on_one_worker(scan, **locals())
    source, run, clock = Path(capture), RunFolder(Path(output)), Stopwatch()
    check_options(quality, steps=steps, max_splats=max_splats, downscale=downscale, sh_degree=sh_degree)
    if not 0.01 <= threshold <= 0.99:
        raise SplatworksError(f"--threshold is {threshold!r}. Give a probability from 0.01 to 0.99.")
    finishing = Finishing(close_base, threshold)
    if not (resume or overwrite) and run.trained.is_dir() and run.is_scan and finishing.differs_from(run):
        raise SplatworksError(
            f"{run.path} holds a finished scan. Add --resume to mesh it again with these options, "
            "or --overwrite to train again too."
        )
    run.check(run.mesh, run.textured_mesh, run.background, run.masks, resume=resume, overwrite=overwrite)
    check_room_for_frames(source, run, overwrite)
    options = Options(quality, seed, steps, max_splats, downscale, sh_degree, exposure, keep_platter)
    request = Request(run, options, design or ScanDesign(), finishing, resume)

    with clock.stage("kernels"):
        backend = devices.choose(device, surfels=True)
        check_budget(backend, max_splats, sh_degree)
        backend.prepare_surfels(training=True)
    with clock.stage("poses"):
        turntable = pose_turntable(source, run.path, seed=seed, board=board, keep=resume and run.has_started)
        check_masks_stay_apart(turntable.capture, run)
        turntable = replace(turntable, capture=without_object_masks(turntable.capture))
    if start := start_of(backend, request, turntable, Selection.of(source, turntable.capture, holdout), clock):
        _finish(backend, start, clock)
    return _result(run)


def _finish(backend: Backend, start: Start, clock: Stopwatch) -> None:
    """Train, and write all files."""
    run, recipe = start.request.run, start.recipe(backend)
    with closing(Windows(backend, start.photos.views, start.survey.outline, recipe.downscale, run.work)) as windows:
        trainer = _trained(backend, start, recipe, windows, clock)
        photos = [
            replace(photo, cam_from_world=trainer.refined_pose(photo.name, photo.cam_from_world))
            for photo in start.turntable.capture.photos
        ]
        with clock.stage("meshing"):
            outputs = Outputs(trainer, windows, start)
            shape = outputs.shape()
    usable = [photo for photo in photos if photo.name not in start.photos.left_out]
    outputs.write(shape, usable, clock)
    with clock.stage("saving"):
        write_colmap(run.cameras, photos, start.points)
    score_and_report(start, usable, shape, trainer, clock)
    run.keep_training()
    run.finish()


def _trained(backend: Backend, start: Start, recipe: Recipe, windows: Windows, clock: Stopwatch) -> TurntableTrainer:
    request, working = start.request, windows.views[0].camera.downscaled(recipe.downscale)
    log.info(
        "Training on %d photos (%d held out) at about %d x %d around the object: %d steps, up to %d surfels, "
        "on the %s.", len(start.photos.train), len(start.photos.held_out), working.width, working.height,
        recipe.steps, recipe.max_splats, "CPU" if backend is devices.CPU else "GPU",
    )  # fmt: skip
    with clock.stage("pictures"):
        windows.preload(windows.views)
    with clock.stage("training"):
        surfels = start.survey.surfels.at_most(recipe.max_splats).with_harmonics(recipe.sh_degree)
        trainer = TurntableTrainer(
            backend, surfels, windows.views, windows, recipe, request.design, start.site, start.survey.exposures
        )
        if request.resume:
            trainer.resume(request.run.checkpoint)
            clock.seconds["training"] = trainer.seconds
        trainer.run(request.run.checkpoint)
        checkpoint.save(request.run.checkpoint, trainer.state())
    return trainer


def _result(run: RunFolder) -> Scan:
    report = run.read_report()
    scores, summary = report.get("held_out") or {}, report["summary"]
    files = run.path, run.mesh, run.textured_mesh, run.scene, run.masks
    return Scan(*files, summary["triangles"], summary["splats"], scores.get("psnr"), scores.get("ssim"), report)
