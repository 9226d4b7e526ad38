"""The platter, the angles and the object probability, each on a case with a known answer."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from capture import raycast, turning
from scenes import random_camera, random_pose, random_splats

from splatworks import ScanDesign, rasterize
from splatworks.capture.types import Lens, Photo, View
from splatworks.jobs.scan.masks import masks_of
from splatworks.jobs.scan.model import Labelled
from splatworks.jobs.scan.platter import Samples, find_platter
from splatworks.jobs.scan.sampling import all_around
from splatworks.jobs.scan.site import Site
from splatworks.jobs.scan.trainer import TurntableTrainer
from splatworks.jobs.scan.windows import window_of
from splatworks.kernels.devices import CPU
from splatworks.rendering.scene import SurfelScene
from splatworks.training.corrections import Angles
from splatworks.training.recipe import Recipe

UP = np.array([0, -1.0, 0])


def disc(rng, count, radius, height, center=0.0):
    radii, angles = radius * np.sqrt(rng.random(count)), rng.uniform(0, 2 * np.pi, count)
    points = np.column_stack([center + radii * np.cos(angles), np.full(count, -height), radii * np.sin(angles)])
    return points + rng.normal(scale=0.003, size=points.shape), np.tile(UP, (count, 1))


def wall(rng, count, radius, low, high):
    angles = rng.uniform(0, 2 * np.pi, count)
    normals = np.column_stack([np.cos(angles), 0 * angles, np.sin(angles)])
    return radius * normals + rng.uniform(low, high, (count, 1)) * UP, normals


def block(rng, count, half_side, low, high):
    points, normals = wall(rng, count, half_side, low, high)
    points[:, ::2] /= np.abs(normals).max(1, keepdims=True)
    return points, normals


@pytest.mark.parametrize(
    ("parts", "height"),
    [
        ([(disc, 2000, 1.0, 0.2), (wall, 2000, 1.0, 0, 0.2)], 0.2),  # a thick platter, smaller than the can's lid
        ([(disc, 100, 0.1, 0.2, 0.4)], 0.2),  # a patch of shadow
        ([], None),
        ([(disc, 4000, 1.0, 0.2), (block, 4000, 0.8, -0.4, 0.2)], None),  # a square plinth
        ([(disc, 4000, 1.0, 0.2), (wall, 20000, 1.0, 0.2, 0.4)], None),  # a tray
        ([(disc, 1000, 0.2, 0.7, 0.5)], None),  # a ledge halfway up
    ],
)
def test_the_platter_under_a_can(parts, height):
    rng = np.random.default_rng(0)
    can = [(wall, 5000, 0.3, 0.2, 1.2), (disc, 4000, 0.3, 1.2)]
    points, normals = np.concatenate([make(rng, *numbers) for make, *numbers in can + parts], axis=1)
    found = find_platter(Samples(points, normals), points[::10], UP, 0.005)
    assert (found and found.height) == pytest.approx(height, abs=0.01)


def test_a_window_keeps_the_rays_of_its_pixels():
    camera = raycast.look_at((0, -1, -6))
    points = np.random.default_rng(0).uniform(-0.5, 0.5, (50, 3))
    window, (rows, columns) = window_of(camera, points)
    xy = window.project(points)[0]
    np.testing.assert_allclose(xy, camera.project(points)[0] - (columns.start, rows.start))
    assert (xy > 1).all() and (xy < (window.width - 1, window.height - 1)).all() and window.width < camera.width / 3


def test_meshed_views_come_from_all_of_several_cameras_that_take_turns():
    stands = turning.LOW, turning.HIGH
    cameras = [turning.seen_from(stand, turning.motion(angle)) for angle in range(0, 360, 2) for stand in stands]
    chosen = np.array(all_around(cameras, 90))
    assert len(set(chosen)) == 90 and all(np.diff(chosen[chosen % 2 == stand]).max() <= 20 for stand in (0, 1))
    assert all_around(cameras[:1] * 3, 90) == [0, 1, 2]


@pytest.mark.parametrize("downscale", [1, 4])
def test_a_mask_is_what_the_surfels_cover(two_clouds, downscale):
    stand, surfels = two_clouds
    camera, scene = stand.resized(500, 480), SurfelScene(surfels.object(), CPU)
    lens = Lens("PINHOLE", camera.width, camera.height, (camera.fx, camera.fy, camera.cx, camera.cy))
    (mask,) = masks_of(scene, [Photo("a", lens, camera.cam_from_world)], downscale)
    covered = scene.planes(camera)[-1].numpy() < 0.5
    assert (mask & covered).sum() > 0.98 * (mask | covered).sum() > 1000


def test_the_gradient_of_an_angle():
    rng = np.random.default_rng(0)
    angles, pose, d_pose = Angles(2, UP, 3.0), random_pose(rng), rng.normal(size=(3, 4))
    angles.state[0, 0] = 1e-6
    change = np.sum((angles.corrected(0, pose) - pose)[:3] * d_pose) / 1e-6
    assert angles.gradient(pose, d_pose)[0] == pytest.approx(change, rel=1e-4)


class Drawn:
    """Targets: pictures of labelled surfels, which turn by these degrees before a still camera."""

    def __init__(self, backend, surfels, stand, degrees):
        self.pictures = []
        for angle in degrees:
            camera = turning.seen_from(stand, turning.motion(angle))
            drawn = rasterize(surfels.splats, camera, object_logits=surfels.logits, cam_from_room=stand.cam_from_world)
            planes = torch.cat([drawn.color.permute(2, 0, 1).minimum(drawn.alpha), drawn.alpha[None]])
            self.pictures.append(backend.upload((planes.detach() * 255).round().byte().contiguous()))

    def target(self, view, level):
        return self.pictures[int(view.photo.name)][:3], self.pictures[int(view.photo.name)][3], None


def trainer_for(backend, start, truth, stand, told, true_degrees, design, steps):
    lens = Lens("PINHOLE", stand.width, stand.height, (stand.fx, stand.fy, stand.cx, stand.cy))
    cameras = [turning.seen_from(stand, turning.motion(angle)) for angle in told]
    views = [View(Photo(str(i), lens, camera.cam_from_world), camera) for i, camera in enumerate(cameras)]
    motions = {str(i): turning.motion(angle) for i, angle in enumerate(told)}
    site = Site(np.zeros(3), UP, np.zeros(3), 4.0, 1.5, motions, dict.fromkeys(motions, 0), True, None)
    recipe = Recipe(steps, len(start.logits), sh_degree=0, exposure=False, refine_poses=design.refine)
    return TurntableTrainer(
        backend, start, views, Drawn(backend, truth, stand, true_degrees), recipe, design, site, None
    )


def train(*arguments):
    trainer = trainer_for(CPU, *arguments)
    trainer.run()
    return trainer


@pytest.fixture
def two_clouds():
    """A stand, and surfels that turn above the origin and stand still below it."""
    rng, stand = np.random.default_rng(0), raycast.look_at((0, -0.3, -4), (0, 0, 0), size=(96, 96), focal=130.0)
    splats = random_splats(rng, random_camera(rng, 96, 96), 120, degree=0, logits=(2, 3)).mapped(torch.Tensor.detach)
    means = torch.tensor(rng.uniform((-0.8, 0.4, -0.8), (0.8, 1.0, 0.8), (120, 3)), dtype=torch.float32)
    means[:60, 1] *= -1
    splats = replace(splats, means=means, log_scales=torch.full((120, 3), -2.3), antialiased=True, surfels=True)
    return stand, Labelled(replace(splats, sh=3 * splats.sh), -4 * means[:, 1].sign())


def test_the_pictures_tell_what_turns(two_clouds):
    stand, truth = two_clouds
    degrees = np.linspace(-45, 45, 19)
    design = ScanDesign(normal=0, distortion=0, zero_one_2d=0, refine=False)
    trainer = train(replace(truth, logits=0 * truth.logits), truth, stand, degrees, degrees, design, 1000)
    found = trainer.surfels.labelled(np.zeros(3))
    assert ((found.logits.sigmoid() - (found.splats.means[:, 1] < 0).float()).abs() < 0.2).float().mean() > 0.95


def test_on_a_gpu_a_step_waits_once_unless_it_is_a_round(two_clouds):
    pytest.importorskip("triton")
    from dry_gpu import DryBackend, Waits

    stand, truth = two_clouds
    trainer = trainer_for(DryBackend(), truth, truth, stand, [0, 20], [0, 20], ScanDesign(), 40)
    while trainer.step < 30:
        with Waits() as waits:
            trainer.take_step()
        assert len(waits.found) == (4 if trainer.step == 25 else 1), waits.found


def test_training_mends_a_wrong_angle(two_clouds):
    stand, truth = two_clouds
    degrees, errors = np.linspace(0, 330, 12), np.eye(12)[3] - np.eye(12)[7]
    trainer = train(truth, truth, stand, degrees + 2 * errors, degrees, ScanDesign(normal=0, distortion=0), 900)
    for view, angle in zip(trainer.views, degrees, strict=True):
        refined = trainer.refined_pose(view.photo.name, view.camera.cam_from_world)
        assert np.abs(refined - stand.cam_from_world @ turning.motion(angle)).max() < np.radians(0.5)
