"""The reports of a reconstruction. Every score and picture comes from the saved file."""

from collections.abc import Sequence
from typing import Any

import numpy as np

import splatworks
from splatworks.capture.lenses import views_of
from splatworks.capture.types import Photo, Picture
from splatworks.report import Figure, Plot, write_report
from splatworks.runs.folder import RunFolder, Stopwatch, peak_memory_bytes
from splatworks.runs.geometry import geometry_pictures
from splatworks.runs.scenes import open_scene, to_bytes
from splatworks.runs.scoring import score
from splatworks.training.loop import Trainer

FORMAT_VERSION = 1
_FIGURES = 4
_PLOT_POINTS = 100


def score_and_report(
    run: RunFolder,
    sections: dict[str, Any],
    train: Sequence[Photo],
    held_out: Sequence[Photo],
    trainer: Trainer,
    clock: Stopwatch,
) -> None:
    """Score the held-out photos and write both reports."""
    pool = held_out or train
    shown = pool[:: -(-len(pool) // _FIGURES)]
    figures: list[Figure] = []

    def keep_figure(photo: Photo, picture: Picture, rendered: np.ndarray) -> None:
        if photo in shown:
            panels = _comparison(picture, rendered) | geometry_pictures(scene, views_of(photo)[0].camera)
            figures.append(Figure(f"{photo.name} ({'held out' if held_out else 'trained on'})", panels))

    with clock.stage("scoring"):
        scene = open_scene(run.own_scene, trainer.backend)
        scores = score(scene, held_out or shown, keep_figure)
        has_export = bool(held_out) and run.own_scene != run.scene
        exported = score(open_scene(run.scene, trainer.backend), held_out) if has_export else None
    scores = scores if held_out else None
    summary: dict[str, Any] = {"held_out_psnr": scores.psnr, "held_out_ssim": scores.ssim} if scores else {}
    summary |= {"ply_held_out_psnr": exported.psnr, "ply_held_out_ssim": exported.ssim} if exported else {}
    sizes = {file.name: file.stat().st_size for file in (run.own_scene, run.scene)}
    scene_bytes, seconds = sizes[run.own_scene.name], sum(clock.seconds.values())
    report = {
        "job": "reconstruct",
        "format_version": FORMAT_VERSION,
        "splatworks_version": splatworks.__version__,
        "summary": summary | {"splats": len(scene), "scene_bytes": scene_bytes, "seconds": seconds},
        **sections,
        "seconds": clock.seconds,
        "peak_memory_bytes": peak_memory_bytes(),
        "sizes": sizes,
        "held_out": scores,
    }
    plots = [*_progress_plots(trainer.history), _camera_plot(train, held_out)]
    write_report(run.path, report, title=run.path.resolve().name, figures=figures, plots=plots)


def _comparison(picture: Picture, rendered: np.ndarray) -> dict[str, np.ndarray]:
    photo = picture.rgb if picture.alpha is None else picture.rgb + np.minimum(255 - picture.alpha, 255 - picture.rgb)
    photo, ours = np.ascontiguousarray(photo.transpose(1, 2, 0)), to_bytes(rendered)
    difference = np.minimum(np.maximum(photo, ours) - np.minimum(photo, ours), 63) * 4
    return {"Photo": photo, "Scene": ours, "Difference, four times": difference}


def _progress_plots(history: np.ndarray) -> list[Plot]:
    parts = np.array_split(np.column_stack([np.arange(len(history)) + 1, history]), min(len(history), _PLOT_POINTS))
    steps, psnr, splats = np.array([part.mean(0) for part in parts]).T
    return [
        Plot("Training pictures, at each step's size and exposure", "Step", "PSNR (dB)", {"PSNR": (steps, psnr)}),
        Plot("Splats", "Step", "Count", {"Splats": (steps, splats)}),
    ]


def _camera_plot(train: Sequence[Photo], held_out: Sequence[Photo]) -> Plot:
    centers = np.array([-p.cam_from_world[:3, 3] @ p.cam_from_world[:3, :3] for p in (*train, *held_out)])
    centers -= centers.mean(0)
    x, y = np.linalg.eigh(centers.T @ centers)[1].T[:0:-1] @ centers.T
    series = {"Trained on": (x[: len(train)], y[: len(train)])}
    series |= {"Held out": (x[len(train) :], y[len(train) :])} if held_out else {}
    return Plot("Cameras, in the plane that they spread over", "World units", "World units", series, "scatter", True)
