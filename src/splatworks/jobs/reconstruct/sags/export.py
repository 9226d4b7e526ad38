"""A SAGS scene as plain splats for other viewers, fine-tuned briefly against the photos and, between them, itself."""

import itertools
import math
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch
from scipy.spatial import KDTree
from scipy.spatial.transform import Rotation

from splatworks.capture.types import View
from splatworks.geometry.splats import Splats
from splatworks.jobs.reconstruct.sags.baking import usual_splats
from splatworks.kernels.backend import Target
from splatworks.rendering.sags.scene import SagsScene
from splatworks.training import checkpoint
from splatworks.training.gaussians import Gaussians
from splatworks.training.loop import Trainer

STEP_SHARE = 0.2  # of the run's steps
JOINS_AT = 0.5  # they are the plain model's schedule from this share on
PHOTO_SHARE = 0.9  # of the steps; on the scene's pictures alone, the errors of both models would add up
PARTNERS = 3
BEYOND = 0.25  # of the way to the partner, that a camera may also move away from it


class _Pictures:
    """The photos for the keys of `photographed`, whose values `trained` knows them by; else the scene's pictures."""

    def __init__(self, scene: SagsScene, trained: Trainer, photographed: dict[View, View]) -> None:
        self._scene, self._trained, self._photographed = scene, trained, photographed

    def target(self, view: View, level: int) -> Target:
        if view in self._photographed:
            return self._trained.pictures.target(self._photographed[view], level)
        downscale = self._trained.recipe.downscale * level
        planes = self._scene.planes(view.camera.downscaled(downscale), 3, downscale)
        rgb, alpha = (plane.mul(255).add_(0.5).clamp_(0, 255).to(torch.uint8) for plane in (planes[:3], 1 - planes[3]))
        return rgb.contiguous(), alpha.contiguous(), None


def in_between(views: Sequence[View], count: int, distance: float, random: np.random.Generator) -> list[View]:
    """Views on the way from each of these to a similar one. `distance` is the typical one to the scene."""
    rotations = np.array([view.camera.cam_from_world[:3, :3] for view in views])
    centers = np.array([view.camera.center for view in views])
    looks = np.hstack([centers / distance, rotations[:, 2]])
    similar = KDTree(looks).query(looks, min(PARTNERS + 1, len(views)))[1]
    own = np.arange(count) % len(views)
    other, share = similar[own, random.integers(1, similar.shape[1], count)], random.uniform(-BEYOND, 0.5, (count, 1))
    turns = Rotation.from_matrix(rotations[other] @ rotations[own].transpose(0, 2, 1)).as_rotvec()
    nameless = replace(views[0].photo, name="")  # so that no photo's exposure applies
    poses = np.tile(np.eye(4), (count, 1, 1))
    poses[:, :3, :3] = Rotation.from_rotvec(share * turns).as_matrix() @ rotations[own]
    poses[:, :3, 3] = -np.einsum("nij,nj->ni", poses[:, :3, :3], (1 - share) * centers[own] + share * centers[other])
    return [
        View(nameless, replace(views[i].camera, cam_from_world=pose))
        for i, pose in zip(own.tolist(), poses, strict=True)
    ]


def plain_splats(
    scene: SagsScene, trained: Trainer, pixel_angle: float, max_splats: int, checkpoint_path: Path
) -> Splats:
    """`trained` is what trained the scene. A checkpoint that is there already is continued."""
    recipe, steps = trained.recipe, math.ceil(STEP_SHARE * trained.recipe.steps)
    views = {
        View(v.photo, replace(v.camera, cam_from_world=trained.refined_pose(v.photo.name, v.camera.cam_from_world))): v
        for v in trained.views
    }
    splats = usual_splats(scene, [view.camera for view in views], recipe)
    recipe = replace(
        recipe, steps=math.ceil(steps / (1 - JOINS_AT)), max_splats=max_splats, exposure=False, refine_poses=False
    )
    random, posed = recipe.random("tour", 0), list(views)
    posed = [posed[i] for i in random.permutation(len(posed))]  # there may be fewer steps than views
    tour = in_between(posed, math.ceil((1 - PHOTO_SHARE) * steps), scene.points.unit, random)
    tour += itertools.islice(itertools.cycle(posed), steps - len(tour))
    model = Gaussians(scene.backend, splats, recipe, len(tour), pixel_angle)
    trainer = Trainer(model, tour, _Pictures(scene, trained, views), recipe, scene.means, scene.origin)
    trainer.step = recipe.steps - steps
    trainer.take_exposures(trained)
    if checkpoint_path.exists():
        trainer.restore(checkpoint.load(checkpoint_path))
    trainer.run(checkpoint_path, title="Fitting the PLY")
    return model.splats(scene.origin)
