"""A segment's first frame, made from the first-frame model and its own pictures alone."""

import numpy as np
import torch
from scipy.spatial import KDTree

from splatworks.geometry import moving
from splatworks.geometry.splats import Splats
from splatworks.jobs.stream.backdrop import Backdrop
from splatworks.jobs.stream.seeding import seeds
from splatworks.jobs.stream.studio import GLANCE, Shots, grown
from splatworks.jobs.stream.windows import shuffled, windows_for
from splatworks.training.gaussians import Gaussians
from splatworks.training.recipe import Recipe
from splatworks.training.seeding import START_SHARE

SEED_SIZE = 1.5  # pixels
COARSE_UNTIL = 0.5  # share of the steps that look at glances


def live_splats(
    backdrop: Backdrop,
    shots: Shots,
    changes: list[np.ndarray],
    woken: np.ndarray,
    *,
    budget: int,
    passes: int,
    random: np.random.Generator,
) -> np.ndarray:
    """(L, FIELDS): what the pictures show besides the static splats. `woken` (N, FIELDS) may not have moved yet."""
    studio, by_view = backdrop.studio, dict(enumerate(changes))
    inside, seeing = backdrop.votes(woken[:, moving.MEANS], {view: grown(mask, 1) for view, mask in by_view.items()})
    stayed = woken[inside > 0.7 * seeing]
    stayed = stayed[np.sort(random.permutation(len(stayed))[:budget])]
    new = seeds(backdrop, shots, changes, by_view, count=int(START_SHARE * budget), size=SEED_SIZE, random=random)
    if len(stayed) and len(new):
        gaps = KDTree(stayed[:, moving.MEANS]).query(new[:, moving.MEANS])[0]
        new = new[gaps > 2 * np.exp(new[:, moving.LOG_SCALES.start])]
    start = np.concatenate([stayed, new])
    windows = windows_for(backdrop, shots.pictures, changes, start[:, moving.MEANS])
    if len(start) < 2 or not windows:
        return start

    recipe = Recipe(passes * len(windows), budget, sh_degree=0)
    means, wxyz, log_scales, logits, color = torch.from_numpy(start).split([3, 4, 3, 1, 3], 1)
    splats = Splats(means, wxyz, log_scales, logits[:, 0], color[:, None])
    model = Gaussians(studio.backend, splats, recipe, len(windows), studio.pixel_angle)
    for step, (window, done) in enumerate(shuffled(windows, passes, random)):
        level = GLANCE if done < COARSE_UNTIL else 1
        model.update(window.gradient(model.draw(window.levels[level].viewport, step), level), step, 0.0)
    return studio.backend.unpack(model.table, len(model), 0, moving.FIELDS).cpu().numpy()
