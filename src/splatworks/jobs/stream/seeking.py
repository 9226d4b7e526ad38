"""A segment's first frame, made from the first-frame model and its own pictures alone."""

import math

import numpy as np
import torch
from scipy.spatial import KDTree

from splatworks.geometry import moving
from splatworks.geometry.splats import Splats
from splatworks.jobs.stream.backdrop import Backdrop
from splatworks.jobs.stream.plan import Plan
from splatworks.jobs.stream.seeding import seeds
from splatworks.jobs.stream.studio import GLANCE, Shots, grown
from splatworks.jobs.stream.windows import MAX_SIZE, shuffled, windows_for
from splatworks.training.gaussians import Gaussians
from splatworks.training.recipe import Recipe
from splatworks.training.seeding import START_SHARE

COARSE_UNTIL = 0.5  # share of the steps that look at glances


def live_splats(backdrop: Backdrop, shots: Shots, woken: np.ndarray, plan: Plan, number: int) -> np.ndarray:
    """(L, FIELDS): what the pictures show besides the static splats. `woken` (N, FIELDS) may not have moved yet."""
    studio, changes, random = backdrop.studio, backdrop.changes(shots), plan.random(number)
    by_view, budget, passes = dict(enumerate(changes)), plan.budget(changes), plan.seek_passes
    inside, seeing = backdrop.votes(woken[:, moving.MEANS], {view: grown(mask, 1) for view, mask in by_view.items()})
    stayed = woken[inside > 0.7 * seeing]
    stayed = stayed[np.sort(random.permutation(len(stayed))[:budget])]
    new = seeds(backdrop, shots, changes, by_view, count=int(START_SHARE * budget), random=random)
    if len(stayed) and len(new):
        gaps = KDTree(stayed[:, moving.MEANS]).query(new[:, moving.MEANS])[0]
        new = new[gaps > 2 * np.exp(new[:, moving.LOG_SCALES.start])]
    start = np.concatenate([stayed, new])
    windows = windows_for(backdrop, shots.pictures, changes, start[:, moving.MEANS])
    if len(start) < 2 or not windows:
        return start

    recipe = Recipe(passes * len(windows), budget, sh_degree=0)
    largest = math.log(MAX_SIZE * studio.pixel_among(start[:, moving.MEANS])) if backdrop.count else math.inf
    splats = Splats.from_rows(torch.from_numpy(start), np.zeros(3))
    model = Gaussians(studio.backend, splats, recipe, len(windows), studio.pixel_angle)
    for step, (window, done) in enumerate(shuffled(windows, passes, random)):
        level = GLANCE if done < COARSE_UNTIL else 1
        model.update(window.gradient(model.draw(window.levels[level].viewport, step), level), step, 0.0)
        model.table[:, moving.LOG_SCALES].clamp_(max=largest)
    return studio.backend.unpack(model.table, len(model), 0, moving.FIELDS).cpu().numpy()
