"""The reports of a reconstruction. Every score and picture comes from the saved file."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from splatworks.capture.lenses import views_of
from splatworks.capture.types import Photo, Picture
from splatworks.report import Figure, write_report
from splatworks.runs.costs import Stopwatch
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
from splatworks.training.loop import Trainer


def score_and_report(
    run: RunFolder,
    sections: dict[str, Any],
    train: Sequence[Photo],
    held_out: Sequence[Photo],
    trainer: Trainer,
    clock: Stopwatch,
) -> None:
    """Score the held-out photos and write both reports."""
    shown = photos_to_show(train, held_out)
    figures: list[Figure] = []

    def keep_figure(photo: Photo, picture: Picture, rendered: np.ndarray) -> None:
        if photo in shown:
            panels = comparison(picture, rendered) | geometry_pictures(scene, views_of(photo)[0].camera)
            figures.append(Figure(f"{photo.name} ({'held out' if held_out else 'trained on'})", panels))

    with clock.stage("scoring"):
        scene = open_scene(run.own_scene, trainer.backend)
        scores = score(scene, held_out or shown, keep_figure)
        has_export = bool(held_out) and run.own_scene != run.scene
        exported = score(open_scene(run.scene, trainer.backend), held_out) if has_export else None
    scores = scores if held_out else None
    summary = held_out_summary(scores)
    summary |= {"ply_held_out_psnr": exported.psnr, "ply_held_out_ssim": exported.ssim} if exported else {}
    sizes = {file.name: file.stat().st_size for file in (run.own_scene, run.scene)}
    summary |= {"splats": len(scene), "scene_bytes": sizes[run.own_scene.name]}
    report = report_of("reconstruct", summary, sections, clock) | {"sizes": sizes, "held_out": scores}
    plots = [*progress_plots(trainer.history), camera_plot(train, held_out)]
    write_report(run.path, report, title=run.path.resolve().name, figures=figures, plots=plots)
