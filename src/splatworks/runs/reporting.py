"""The parts of a report that jobs share."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from splatworks.capture.pictures import planes_over_white
from splatworks.capture.types import Photo, Picture
from splatworks.report import Plot
from splatworks.runs.costs import Stopwatch, peak_memory_bytes
from splatworks.runs.scenes import to_bytes
from splatworks.runs.scoring import Scores
from splatworks.version import __version__

FORMAT_VERSION = 1
_FIGURES = 4
_PLOT_POINTS = 100


def report_of(job: str, summary: dict[str, Any], sections: dict[str, Any], clock: Stopwatch) -> dict[str, Any]:
    return {
        "job": job,
        "format_version": FORMAT_VERSION,
        "splatworks_version": __version__,
        "summary": summary | {"seconds": sum(clock.seconds.values())},
        **sections,
        "seconds": clock.seconds,
        "busy_cores": clock.busy_cores,
        "peak_memory_bytes": peak_memory_bytes(),
    }


def held_out_summary(scores: Scores | None) -> dict[str, Any]:
    if scores is None:
        return {}
    return {"held_out_psnr": scores.psnr, "held_out_ssim": scores.ssim, "colour_fitted_psnr": scores.fitted_psnr}


def photos_to_show(train: Sequence[Photo], held_out: Sequence[Photo]) -> Sequence[Photo]:
    pool = held_out or train
    return pool[:: -(-len(pool) // _FIGURES)]


def comparison(picture: Picture, rendered: np.ndarray) -> dict[str, np.ndarray]:
    photo, ours = np.ascontiguousarray(planes_over_white(picture).transpose(1, 2, 0)), to_bytes(rendered)
    difference = np.minimum(np.maximum(photo, ours) - np.minimum(photo, ours), 63) * 4
    return {"Photo": photo, "Scene": ours, "Difference, four times": difference}


def progress_plots(history: np.ndarray) -> list[Plot]:
    parts = np.array_split(np.column_stack([np.arange(len(history)) + 1, history]), min(len(history), _PLOT_POINTS))
    steps, psnr, splats = np.array([part.mean(0) for part in parts]).T
    return [
        Plot("Training pictures, at each step's size and exposure", "Step", "PSNR (dB)", {"PSNR": (steps, psnr)}),
        Plot("Splats", "Step", "Count", {"Splats": (steps, splats)}),
    ]


def camera_plot(train: Sequence[Photo], held_out: Sequence[Photo]) -> Plot:
    centers = np.array([-p.cam_from_world[:3, 3] @ p.cam_from_world[:3, :3] for p in (*train, *held_out)])
    centers -= centers.mean(0)
    x, y = np.linalg.eigh(centers.T @ centers)[1].T[:0:-1] @ centers.T
    series = {"Trained on": (x[: len(train)], y[: len(train)])}
    series |= {"Held out": (x[len(train) :], y[len(train) :])} if held_out else {}
    return Plot("Cameras, in the plane that they spread over", "World units", "World units", series, "scatter", True)
