"""The reports of a scan. Every score and picture comes from the saved files."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from splatworks.capture.lenses import views_of
from splatworks.capture.types import Photo, Picture
from splatworks.jobs.scan.outputs import Shape
from splatworks.report import Figure, Plot, write_report
from splatworks.runs.costs import Stopwatch
from splatworks.runs.folder import RunFolder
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


def score_and_report(
    run: RunFolder,
    sections: dict[str, Any],
    photos: Sequence[Photo],
    held_out: Sequence[Photo],
    degrees: dict[str, float],
    shape: Shape,
    trainer: Trainer,
    clock: Stopwatch,
) -> None:
    """Score the `held_out` ones among the `photos` within their masks, and write both reports."""
    masked = [replace(p, mask_path=path) for p, path in zip(photos, picture_paths(photos, run.masks), strict=True)]
    names = {photo.name for photo in held_out}
    train, held_out = ([photo for photo in masked if (photo.name in names) == held] for held in (False, True))
    shown = photos_to_show(train, held_out)
    figures: list[Figure] = []

    def keep_figure(photo: Photo, picture: Picture, rendered: np.ndarray) -> None:
        if photo in shown:
            panels = comparison(picture, rendered)
            outside = np.zeros(rendered.shape[:2], bool) if picture.mask is None else picture.mask < 128
            cut_out = np.where(outside[..., None], panels["Photo"] // 4 + 191, panels["Photo"])
            panels = {"Photo": panels["Photo"], "Mask": cut_out, "Object": panels["Scene"]}
            panels |= geometry_pictures(scene, views_of(photo)[0].camera)
            figures.append(Figure(f"{photo.name} ({'held out' if held_out else 'trained on'})", panels))

    with clock.stage("scoring"):
        scene = open_scene(run.scene, trainer.backend)
        scores = score(scene, held_out or shown, keep_figure)
    scores = scores if held_out else None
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
