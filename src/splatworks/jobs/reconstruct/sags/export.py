"""A SAGS scene as plain splats, for other viewers: its usual look, fine-tuned briefly against its own pictures."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from splatworks.capture.types import View
from splatworks.geometry.splats import Splats
from splatworks.jobs.reconstruct.sags.baking import usual_splats
from splatworks.kernels.backend import Target
from splatworks.rendering.sags.scene import SagsScene
from splatworks.training.gaussians import Gaussians
from splatworks.training.loop import Trainer
from splatworks.training.recipe import Recipe

STEP_SHARE = 0.15  # of the run's steps, taken as the last ones of the plain model's schedule
PARTNERS = 3
BEYOND = 0.25  # of the way to the partner, that a camera may also move away from it


class _Pictures:
    """The scene's own pictures, drawn when they are needed."""

    def __init__(self, scene: SagsScene, downscale: float) -> None:
        self._scene, self._downscale = scene, downscale

    def target(self, view: View, level: int) -> Target:
        downscale = self._downscale * level
        planes = self._scene.planes(view.camera.downscaled(downscale), 3, downscale)
        rgb, alpha = (plane.mul(255).add_(0.5).clamp_(0, 255).to(torch.uint8) for plane in (planes[:3], 1 - planes[3]))
        return rgb.contiguous(), alpha.contiguous(), None


def in_between(views: Sequence[View], count: int, distance: float, random: np.random.Generator) -> list[View]:
    """Views on the way from each of these to a similar one. `distance` is the typical one to the scene."""
    from scipy.spatial import KDTree
    from scipy.spatial.transform import Rotation

    rotations = np.array([view.camera.cam_from_world[:3, :3] for view in views])
    centers = np.array([view.camera.center for view in views])
    looks = np.hstack([centers / distance, rotations[:, 2]])
    similar = KDTree(looks).query(looks, min(PARTNERS + 1, len(views)))[1]
    own = np.arange(count) % len(views)
    other, share = similar[own, random.integers(1, similar.shape[1], count)], random.uniform(-BEYOND, 0.5, (count, 1))
    turns = Rotation.from_matrix(rotations[other] @ rotations[own].transpose(0, 2, 1)).as_rotvec()
    poses = np.tile(np.eye(4), (count, 1, 1))
    poses[:, :3, :3] = Rotation.from_rotvec(share * turns).as_matrix() @ rotations[own]
    poses[:, :3, 3] = -np.einsum("nij,nj->ni", poses[:, :3, :3], (1 - share) * centers[own] + share * centers[other])
    return [
        View(views[i].photo, replace(views[i].camera, cam_from_world=pose)) for i, pose in zip(own, poses, strict=True)
    ]


def plain_splats(
    scene: SagsScene, sight_lines: Tensor, views: Sequence[View], recipe: Recipe, pixel_angle: float
) -> Splats:
    """`sight_lines` (points, 3) lead from a typical camera to each point, and `views` are those it was trained on."""
    splats = usual_splats(scene, sight_lines, [view.camera for view in views], recipe)
    steps = int(STEP_SHARE * recipe.steps)
    recipe = replace(recipe, exposure=False, refine_poses=False)
    model = Gaussians(scene.backend, splats, recipe, len(views), pixel_angle)
    if steps:
        tour = in_between(views, steps, scene.points.unit, recipe.random("tour", 0))
        trainer = Trainer(model, tour, _Pictures(scene, recipe.downscale), recipe, scene.means, scene.origin)
        trainer.step = recipe.steps - steps
        trainer.run(title="Fitting the PLY")
    return model.splats(scene.origin)
