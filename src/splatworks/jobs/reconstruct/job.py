"""The stages of `reconstruct`, in order."""

from collections.abc import Sequence
from contextlib import closing
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from splatworks.capture.assemble import in_object_frame
from splatworks.capture.datasets import open_dataset
from splatworks.capture.start_points import start_points
from splatworks.capture.start_points.gaps import with_gaps_filled
from splatworks.capture.types import Capture, Points
from splatworks.errors import SplatworksError, file_errors
from splatworks.jobs.reconstruct.models import PlainTraining, SagsTraining
from splatworks.jobs.reconstruct.reporting import write_cameras_and_reports
from splatworks.jobs.reconstruct.sags.design import DESIGNS, SagsDesign
from splatworks.kernels import devices
from splatworks.kernels.backend import Backend
from splatworks.progress import log
from splatworks.runs import presets
from splatworks.runs.budget import check_budget, within_memory
from splatworks.runs.cluster.whole_jobs import on_one_worker
from splatworks.runs.costs import Stopwatch
from splatworks.runs.folder import RunFolder
from splatworks.runs.photos import check_room_for_frames
from splatworks.runs.resuming import is_finished, save_start, saved_start
from splatworks.runs.selection import Selection
from splatworks.runs.settings import check_compression, check_options, fingerprint
from splatworks.training.picture_cache import PictureCache
from splatworks.training.recipe import Recipe
from splatworks.training.start import Start


@dataclass(frozen=True)
class Reconstruction:
    """A finished run. `report` is what report.json holds; `psnr` and `ssim` are None if nothing was held out.

    `scene` is the file that they are for: scene.sags with a SAGS model, and else scene.ply.
    """

    folder: Path
    scene: Path
    splats: int
    psnr: float | None
    ssim: float | None
    report: dict[str, Any]


@file_errors()
@devices.memory_errors(
    "Close other programs that use it and add --resume, which continues from the last checkpoint, "
    "or start again with --overwrite and a smaller --max-splats or a larger --downscale."
)
def reconstruct(
    capture: str | Path,
    output: str | Path,
    *,
    model: str | SagsDesign = "gaussians",
    compression: float = 1.0,
    quality: str = "standard",
    device: str = "auto",
    seed: int = 0,
    steps: int | None = None,
    max_splats: int | None = None,
    downscale: int | None = None,
    sh_degree: int = 3,
    holdout: int | str | Sequence[str] | None = None,
    exposure: bool = True,
    refine_poses: bool = False,
    antialiased: bool = False,
    resume: bool = False,
    overwrite: bool = False,
    cluster: str | None = None,
) -> Reconstruction:
    """Train a splat scene from a folder of photos, a video or a posed data set, and write it to a run folder.

    Args:
        model: "gaussians", or "sags" or "sags-lite", which also write a far smaller scene.sags.
        compression: for those two; above 1 for a smaller file, below 1 for a better one.
        quality: "draft", "standard" or "best". It picks `steps`, `max_splats` and `downscale` unless they are given.
        downscale: train on pictures this many times smaller.
        holdout: photos to keep out of training and to score: N for every Nth, or names. By default the data set's
            own test split.
        exposure: fit exposure and colour to each training photo, averaging to no change.
        refine_poses: adjust the training photos' poses, within the frame that they were given in.
        antialiased: train for renderers with the anti-aliasing filter, which most viewers lack.
        resume: continue an interrupted run with the same arguments.
        overwrite: replace an earlier run's results.
        cluster: the address of a Ray cluster, as HOST:PORT or "auto", one of whose workers is to do it.
    """
    if cluster is not None:
        return on_one_worker(reconstruct, **locals())
    source, run, clock = Path(capture), RunFolder(Path(output)), Stopwatch()
    design = _design(model, compression)
    check_options(quality, steps=steps, max_splats=max_splats, downscale=downscale, sh_degree=sh_degree)
    run.check(resume=resume, overwrite=overwrite)

    with clock.stage("kernels"):
        backend = devices.choose(device)
        check_budget(backend, max_splats, sh_degree, sags=bool(design))
        backend.prepare(training=True)
    with clock.stage("poses"):
        posed = in_object_frame(open_dataset(source) or _find_poses(source, run, seed, resume, overwrite), source)
    with clock.stage("pictures"):
        preset = presets.PRESETS[backend.device.type][quality]
        photos = Selection.of(source, posed, holdout)
        downscale = downscale or presets.working_downscale(preset, photos.cameras)
        run.work.mkdir(parents=True, exist_ok=True)
    with closing(PictureCache(backend, downscale, run.work)) as pictures:
        with clock.stage("pictures"):
            photos = photos.readable(pictures)
        usual_steps, usual_splats = presets.steps_and_splats(preset, photos.cameras, downscale, compression)
        budget = max_splats or within_memory(backend, usual_splats, sh_degree, sags=bool(design))
        ply_splats = max_splats or int(presets.EXPORT_ROOM * budget)
        steps, max_splats = steps or usual_steps, budget
        recipe = Recipe(steps, max_splats, downscale, sh_degree, exposure, refine_poses, antialiased, seed)
        settings = _model_settings(design, compression) | {"quality": quality, "device": backend.device.type}
        settings |= asdict(recipe) | {"training_photos": fingerprint(photos.train)}
        if is_finished(run, settings, resume):
            return _result(run)
        _tell_plan(photos, recipe, backend)
        with clock.stage("start_points"):
            points = _start_points(run, photos, pictures, settings, resume)
        with clock.stage("training"):
            start = Start.of(backend, recipe, photos.views, pictures, points)
            training = SagsTraining(start, design, compression, ply_splats) if design else PlainTraining(start)
            if resume:
                training.trainer.resume(run.checkpoint)
                clock.seconds["training"] = training.trainer.seconds
            training.trainer.run(run.checkpoint)
        run.drop_scan()
        training.save(run, clock)
    write_cameras_and_reports(run, settings, photos, points, training.trainer, clock)
    run.finish()
    return _result(run)


def demo(output: str | Path = "splatworks-demo", **options: Any) -> Reconstruction:
    """`reconstruct` on the small capture that ships in the package, holding out every 8th photo by default."""
    return reconstruct(Path(__file__).parents[2] / "demo_capture", output, **{"holdout": 8, **options})


def _design(model: str | SagsDesign, compression: float) -> SagsDesign | None:
    """None for the plain model."""
    design = model if isinstance(model, SagsDesign) else DESIGNS.get(model)
    if design is None and model != "gaussians":
        raise SplatworksError(f"There is no model {model!r}. Choose gaussians, {' or '.join(DESIGNS)}.")
    if design is None and compression != 1:
        raise SplatworksError("--compression is for the SAGS models. Add --model sags, or use --max-splats.")
    check_compression(compression)
    return design


def _model_settings(design: SagsDesign | None, compression: float) -> dict[str, Any]:
    if design is None:
        return {"model": "gaussians"}
    return {"model": "sags-lite" if design.midpoints else "sags", "compression": compression, **asdict(design)}


def _find_poses(source: Path, run: RunFolder, seed: int, resume: bool, overwrite: bool) -> Capture:
    from splatworks.capture.poses import find_poses

    check_room_for_frames(source, run, overwrite)
    return find_poses(source, run.path, seed=seed, keep=resume and run.has_started)


def _tell_plan(photos: Selection, recipe: Recipe, backend: Backend) -> None:
    log.info(
        "Training on %d photos (%d held out) at %s: %d steps, up to %d splats, on the %s.",
        len(photos.train), len(photos.held_out), photos.size_at(recipe.downscale), recipe.steps, recipe.max_splats,
        "CPU" if backend is devices.CPU else "GPU",
    )  # fmt: skip


def _start_points(
    run: RunFolder, photos: Selection, pictures: PictureCache, settings: dict[str, Any], resume: bool
) -> Points:
    """The start points: those of the run being resumed, or new ones, which are saved with the settings."""
    if saved := saved_start(run, settings, resume):
        return Points(saved["xyz"], saved["rgb"])
    found = start_points(photos.capture, photos.train, seed=settings["seed"], views=photos.views, pictures=pictures.get)
    points = with_gaps_filled(found, photos.cameras, lambda i: pictures.get(photos.views[i]))
    save_start(run, settings, {"xyz": points.xyz, "rgb": points.rgb})
    return points


def _result(run: RunFolder) -> Reconstruction:
    report = run.read_report()
    scores = report.get("held_out") or {}
    return Reconstruction(
        run.path, run.own_scene, report["summary"]["splats"], scores.get("psnr"), scores.get("ssim"), report
    )
