"""The stages of `scan`, in order."""

from collections.abc import Sequence
from contextlib import closing
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from splatworks.capture.colmap import write_colmap
from splatworks.capture.datasets import split
from splatworks.capture.lenses import prepare_lenses
from splatworks.capture.start_points import start_points
from splatworks.capture.turntable import pose_turntable
from splatworks.capture.turntable.types import Turntable
from splatworks.capture.types import Photo, Points, View
from splatworks.errors import SplatworksError, file_errors
from splatworks.jobs.scan import presets
from splatworks.jobs.scan.design import ScanDesign
from splatworks.jobs.scan.given_masks import check_masks_stay_apart, without_object_masks
from splatworks.jobs.scan.outputs import Outputs
from splatworks.jobs.scan.reporting import score_and_report
from splatworks.jobs.scan.rig import Rig, rig_of
from splatworks.jobs.scan.survey import Survey, survey
from splatworks.jobs.scan.trainer import TurntableTrainer
from splatworks.jobs.scan.windows import Windows, window_of
from splatworks.kernels import devices
from splatworks.kernels.backend import Backend
from splatworks.progress import log
from splatworks.runs.budget import check_budget, within_memory
from splatworks.runs.cluster.whole_jobs import on_one_worker
from splatworks.runs.costs import Stopwatch
from splatworks.runs.folder import RunFolder
from splatworks.runs.photos import check_room_for_frames, photos_of, readable, training_views
from splatworks.runs.resuming import is_finished, save_start, saved_start
from splatworks.runs.settings import check_options, check_same, fingerprint
from splatworks.training import checkpoint
from splatworks.training.picture_cache import PictureCache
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


@dataclass(frozen=True)
class _Options:
    """Those that training depends on. Sizes that are None come from the preset."""

    quality: str
    seed: int
    steps: int | None
    max_splats: int | None
    downscale: int | None
    sh_degree: int
    exposure: bool
    keep_platter: bool


@dataclass(frozen=True, eq=False)
class _Start:
    """What the main training starts from."""

    views: list[View]
    held_out: list[Photo]
    left_out: dict[str, str]
    design: ScanDesign
    settings: dict[str, Any]
    points: Points
    rig: Rig
    survey: Survey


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
    finishing = {"close_base": close_base, "threshold": threshold}
    if not (resume or overwrite) and run.trained.is_dir() and run.is_scan and _finishes_otherwise(run, finishing):
        raise SplatworksError(
            f"{run.path} holds a finished scan. Add --resume to mesh it again with these options, "
            "or --overwrite to train again too."
        )
    run.check(run.mesh, run.textured_mesh, run.background, run.masks, resume=resume, overwrite=overwrite)
    check_room_for_frames(source, run, overwrite)
    options = _Options(quality, seed, steps, max_splats, downscale, sh_degree, exposure, keep_platter)

    with clock.stage("kernels"):
        backend = devices.choose(device, surfels=True)
        check_budget(backend, max_splats, sh_degree)
        backend.prepare_surfels(training=True)
    with clock.stage("poses"):
        turntable = pose_turntable(source, run.path, seed=seed, board=board, keep=resume and run.has_started)
        check_masks_stay_apart(turntable.capture, run)
        turntable = replace(turntable, capture=without_object_masks(turntable.capture))
    start = _start(backend, turntable, source, run, holdout, options, design or ScanDesign(), finishing, resume, clock)
    if start is None:
        return _result(run)

    recipe = _recipe(backend, start, turntable, options)
    with closing(Windows(backend, start.views, start.survey.outline, recipe.downscale, run.work)) as windows:
        working = windows.views[0].camera.downscaled(recipe.downscale)
        log.info(
            "Training on %d photos (%d held out) at about %d x %d around the object: %d steps, up to %d surfels, "
            "on the %s.", len(photos_of(start.views)), len(start.held_out), working.width, working.height,
            recipe.steps, recipe.max_splats, "CPU" if backend is devices.CPU else "GPU",
        )  # fmt: skip
        with clock.stage("pictures"):
            windows.preload(windows.views)
        with clock.stage("training"):
            surfels = start.survey.surfels.at_most(recipe.max_splats).with_harmonics(recipe.sh_degree)
            trainer = TurntableTrainer(
                backend, surfels, windows.views, windows, recipe, start.design, start.rig, start.survey.exposures
            )
            if resume:
                trainer.resume(run.checkpoint)
                clock.seconds["training"] = trainer.seconds
            trainer.run(run.checkpoint)
            checkpoint.save(run.checkpoint, trainer.state())
        photos = [
            replace(photo, cam_from_world=trainer.refined_pose(photo.name, photo.cam_from_world))
            for photo in turntable.capture.photos
        ]
        with clock.stage("meshing"):
            outputs = Outputs(trainer, windows, start.rig, start.survey, threshold)
            shape = outputs.shape(start.points.xyz, start.settings["keep_platter"], close_base)
        usable = [photo for photo in photos if photo.name not in start.left_out]
        outputs.write(run, shape, usable, clock)
    with clock.stage("saving"):
        write_colmap(run.cameras, photos, start.points)

    facts = {"path": source, "kind": turntable.capture.kind, "poses": turntable.source, "metric": turntable.metric}
    facts |= {"training_photos": len(photos_of(start.views)), "held_out_photos": len(start.held_out)}
    facts |= {"working_size": f"{working.width} x {working.height}", "left_out": start.left_out}
    sections = {"settings": start.settings | finishing, "recipe": asdict(recipe), "capture": facts}
    score_and_report(run, sections, usable, start.held_out, _degrees(turntable, usable), shape, trainer, clock)
    run.keep_training()
    run.finish()
    return _result(run)


def _start(
    backend: Backend,
    turntable: Turntable,
    source: Path,
    run: RunFolder,
    holdout: int | str | Sequence[str] | None,
    options: _Options,
    design: ScanDesign,
    finishing: dict[str, Any],
    resume: bool,
    clock: Stopwatch,
) -> _Start | None:
    """That of the run being resumed, or a new one, which is saved with the settings. None if the run is finished."""
    train, held_out = split(turntable.capture, holdout)
    prepare_lenses(turntable.capture.photos)
    views = training_views(train, source)
    cameras = [view.camera for view in views]
    downscale = max(presets.working_downscale(presets.SURVEY, cameras), options.downscale or 1)
    run.work.mkdir(parents=True, exist_ok=True)
    with closing(PictureCache(backend, downscale, run.work)) as pictures:
        with clock.stage("pictures"):
            views, held_out, left_out = readable(pictures, views, held_out, turntable.capture.left_out, source)
        # Cut-outs say for themselves what the object is.
        if all(pictures.get(view).alpha is not None for view in views):
            design, options = replace(design, background=False), replace(options, keep_platter=True)
        settings = asdict(options) | asdict(design) | {"device": backend.device.type}
        settings["training_photos"] = fingerprint(photos_of(views))
        if resume and run.report.exists() and not run.start.exists() and _finishes_otherwise(run, finishing):
            check_same(run, run.read_report()["settings"], settings)
            run.reopen()
        if is_finished(run, settings | finishing, resume):
            return None
        if saved := saved_start(run, settings, resume):
            points = Points(saved["xyz"], saved["rgb"])
            rig = rig_of(turntable, views, points.xyz)
            return _Start(views, held_out, left_out, design, settings, points, rig, Survey.of(saved, rig.origin))

        with clock.stage("start_points"):
            # Supplied poses owe nothing to held-out photos, but the tracks that were found with them do.
            is_tainted = turntable.source == "supplied" and held_out
            posed = replace(turntable.capture, points=None) if is_tainted else turntable.capture
            points = start_points(posed, photos_of(views), seed=options.seed, views=views)
            rig = rig_of(turntable, views, points.xyz)
        with clock.stage("survey"):
            steps = min(presets.steps_and_splats(presets.SURVEY, cameras, downscale)[0], options.steps or 10**9)
            splats = min(presets.SURVEY.splats, options.max_splats or 10**9)
            recipe = Recipe(steps, splats, downscale, min(options.sh_degree, 1), options.exposure, seed=options.seed)
            found = survey(backend, views, pictures, points, recipe, design, rig, options.keep_platter)
    save_start(run, settings, {"xyz": points.xyz, "rgb": points.rgb} | found.arrays())
    return _Start(views, held_out, left_out, design, settings, points, rig, found)


def _finishes_otherwise(run: RunFolder, finishing: dict[str, Any]) -> bool:
    """Whether the options that come after training differ from those of the finished run."""
    return not finishing.items() <= run.read_report()["settings"].items()


def _recipe(backend: Backend, start: _Start, turntable: Turntable, options: _Options) -> Recipe:
    preset = presets.PRESETS[backend.device.type][options.quality]
    windows = [window_of(view.camera, start.survey.outline)[0] for view in start.views]
    downscale = options.downscale or presets.working_downscale(preset, windows)
    steps, splats = presets.steps_and_splats(preset, windows, downscale)
    splats = round(splats * presets.ROOM_FACTOR) if start.design.background else splats
    refine = start.design.refine and turntable.source != "supplied"
    sizes = options.steps or steps, options.max_splats or within_memory(backend, splats, options.sh_degree), downscale
    return Recipe(*sizes, options.sh_degree, options.exposure, refine, seed=options.seed)


def _degrees(turntable: Turntable, photos: Sequence[Photo]) -> dict[str, float]:
    """The object's angle in each of the photos, with what training has added to it."""
    if turntable.angles is None:
        return {}
    before, degrees = {photo.name: photo.cam_from_world[:3, :3] for photo in turntable.capture.photos}, {}
    for photo in photos:
        turn = before[photo.name].T @ photo.cam_from_world[:3, :3]
        sine = np.sum(turn * np.cross(np.eye(3), turntable.up)) / 2
        degrees[photo.name] = float(np.degrees(turntable.angles[photo.name] + np.arcsin(sine)))
    return degrees


def _result(run: RunFolder) -> Scan:
    report = run.read_report()
    scores, summary = report.get("held_out") or {}, report["summary"]
    files = run.path, run.mesh, run.textured_mesh, run.scene, run.masks
    return Scan(*files, summary["triangles"], summary["splats"], scores.get("psnr"), scores.get("ssim"), report)
