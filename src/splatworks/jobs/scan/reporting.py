"""The reports of a scan. Every score and picture comes from the saved files."""

from collections.abc import Sequence
from dataclasses import asdict, replace
from typing import Any

import numpy as np

from splatworks.capture.lenses import views_of
from splatworks.capture.turntable.types import Turntable
from splatworks.capture.types import Photo
from splatworks.jobs.scan.outputs import Shape
from splatworks.jobs.scan.start import Start
from splatworks.rendering.scene import Scene
from splatworks.report import Figure, Plot, write_report
from splatworks.runs.costs import Stopwatch
from splatworks.runs.figures import photo_and_render
from splatworks.runs.geometry import geometry_pictures
from splatworks.runs.pictures import picture_paths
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
from splatworks.training.loop import Trainer


def score_and_report(start: Start, photos: Sequence[Photo], shape: Shape, trainer: Trainer, clock: Stopwatch) -> None:
    """Score the held-out ones among the `photos`, which have their refined poses, and write both reports."""
    run, names = start.request.run, {photo.name for photo in start.photos.held_out}
    masked = [replace(p, mask_path=path) for p, path in zip(photos, picture_paths(photos, run.masks), strict=True)]
    train, held_out = ([photo for photo in masked if (photo.name in names) == held] for held in (False, True))
    with clock.stage("scoring"):
        scene = open_scene(run.scene, trainer.backend)
        scores = score(scene, held_out) if held_out else None
        role = "held out" if held_out else "trained on"
        figures = [Figure(f"{p.name} ({role})", _panels(scene, p)) for p in photos_to_show(train, held_out)]
    sections = {"settings": start.settings, "recipe": asdict(trainer.recipe), "capture": _facts(start, trainer)}
    degrees = _degrees(start.turntable, photos)
    summary = held_out_summary(scores)
    summary |= {"triangles": len(shape.mesh.faces), "splats": len(scene)}
    mesh = {"voxel": shape.voxel, "extent": np.ptp(shape.mesh.vertices, axis=0)}
    mesh |= {"platter_height": shape.platter and shape.platter.height}
    report = report_of("scan", summary, sections | {"mesh": mesh}, clock)
    report["sizes"] = {file.name: file.stat().st_size for file in (run.mesh, run.textured_mesh, run.scene)}
    report |= {"held_out": scores, "degrees": degrees}
    plots = [*progress_plots(trainer.history), camera_plot(train, held_out)]
    if degrees:
        turned = np.arange(len(degrees)) + 1.0, np.array(list(degrees.values()))
        plots.append(Plot("The object's angle", "Photo", "Degrees", {"Angle": turned}, "scatter"))
    write_report(run.path, report, title=run.path.resolve().name, figures=figures, plots=plots)


def _panels(scene: Scene, photo: Photo) -> dict[str, np.ndarray]:
    picture, rendered = photo_and_render(scene, photo)
    panels = comparison(picture, rendered)
    outside = np.zeros(rendered.shape[:2], bool) if picture.mask is None else picture.mask < 128
    cut_out = np.where(outside[..., None], panels["Photo"] // 4 + 191, panels["Photo"])
    panels = {"Photo": panels["Photo"], "Mask": cut_out, "Object": panels["Scene"]}
    return panels | geometry_pictures(scene, views_of(photo)[0].camera)


def _facts(start: Start, trainer: Trainer) -> dict[str, Any]:
    turntable, working = start.turntable, trainer.views[0].camera.downscaled(trainer.recipe.downscale)
    return {
        "path": start.photos.source,
        "kind": turntable.capture.kind,
        "poses": turntable.source,
        "metric": turntable.metric,
        "training_photos": len(start.photos.train),
        "held_out_photos": len(start.photos.held_out),
        "working_size": f"{working.width} x {working.height}",
        "left_out": start.photos.left_out,
    }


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
