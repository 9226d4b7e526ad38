"""The reports of a reconstruction. Every score and picture comes from the saved file."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from splatworks.capture.colmap import write_colmap
from splatworks.capture.lenses import views_of
from splatworks.capture.types import Photo, Points
from splatworks.rendering.scene import Scene
from splatworks.report import Figure, write_report
from splatworks.runs.costs import Stopwatch
from splatworks.runs.figures import photo_and_render
from splatworks.runs.folder import RunFolder
from splatworks.runs.geometry import geometry_pictures
from splatworks.runs.reporting import (
    camera_plot,
    comparison,
    held_out_summary,
    photos_to_show,
    progress_plots,
    report_of,
)
from splatworks.runs.scenes import open_scene
from splatworks.runs.scoring import score
from splatworks.runs.selection import Selection
from splatworks.training.loop import Trainer


def write_cameras_and_reports(
    run: RunFolder, settings: dict[str, Any], photos: Selection, points: Points, trainer: Trainer, clock: Stopwatch
) -> None:
    """With the poses as training has left them."""
    with clock.stage("saving"):
        posed = {
            photo.name: replace(photo, cam_from_world=trainer.refined_pose(photo.name, photo.cam_from_world))
            for photo in photos.capture.photos
        }
        write_colmap(run.cameras, list(posed.values()), points)
    train = [posed[photo.name] for photo in photos.train]
    facts = {
        "path": photos.source,
        "kind": photos.capture.kind,
        "training_photos": len(train),
        "held_out_photos": len(photos.held_out),
        "working_size": photos.size_at(trainer.recipe.downscale),
        "start_points": len(points.xyz),
        "left_out": photos.left_out,
    }
    _score_and_report(run, {"settings": settings, "capture": facts}, train, photos.held_out, trainer, clock)


def _score_and_report(
    run: RunFolder,
    sections: dict[str, Any],
    train: Sequence[Photo],
    held_out: Sequence[Photo],
    trainer: Trainer,
    clock: Stopwatch,
) -> None:
    with clock.stage("scoring"):
        scene = open_scene(run.own_scene, trainer.backend)
        scores = score(scene, held_out) if held_out else None
        has_export = bool(held_out) and run.own_scene != run.scene
        exported = score(open_scene(run.scene, trainer.backend), held_out) if has_export else None
        role = "held out" if held_out else "trained on"
        figures = [Figure(f"{p.name} ({role})", _panels(scene, p)) for p in photos_to_show(train, held_out)]
    summary = held_out_summary(scores)
    summary |= {"ply_held_out_psnr": exported.psnr, "ply_held_out_ssim": exported.ssim} if exported else {}
    sizes = {file.name: file.stat().st_size for file in (run.own_scene, run.scene)}
    summary |= {"splats": len(scene), "scene_bytes": sizes[run.own_scene.name]}
    report = report_of("reconstruct", summary, sections, clock) | {"sizes": sizes, "held_out": scores}
    plots = [*progress_plots(trainer.history), camera_plot(train, held_out)]
    write_report(run.path, report, title=run.path.resolve().name, figures=figures, plots=plots)


def _panels(scene: Scene, photo: Photo) -> dict[str, np.ndarray]:
    """The photo beside the scene's colour and shape."""
    return comparison(*photo_and_render(scene, photo)) | geometry_pictures(scene, views_of(photo)[0].camera)
