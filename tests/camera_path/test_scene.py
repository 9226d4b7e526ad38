"""The projection's derivatives against finite differences."""

from dataclasses import replace

import numpy as np
from scipy.spatial.transform import Rotation

from splatworks.capture.camera_path.scene import Optics, Projection, Scene
from splatworks.capture.camera_path.sightings import Sightings


def test_jacobians_match_finite_differences():
    random, frames, points = np.random.default_rng(0), np.arange(3), np.arange(5)
    optics = Optics((640, 360), 1.2, np.array([-0.2, -0.15, 0.7, 0.02, 0.01, -0.01]))
    scene = Scene.at_rest(optics, frames / 30, 5)
    scene.rotations = Rotation.from_rotvec(random.normal(0, 0.05, (3, 3))).as_matrix()
    scene.positions, scene.skews = random.normal(0, 0.02, (2, 3, 3))
    scene.move_points(points, random.normal(0, 0.3, (5, 3)))
    scene.update_rates()
    seen = Sightings(np.repeat(frames, 5), np.tile(points, 3), random.uniform(0, 360, (2, 15)), *np.ones((2, 15)), 3, 5)

    def errors(step):
        moved = replace(scene.copy(), optics=replace(optics, values=optics.values + step[9:15]))
        moved.move(frames, np.tile(step[:9], (3, 1)))
        moved.move_points(points, np.tile(step[15:], (5, 1)))
        return Projection(moved, seen).errors

    numeric = [(errors(step) - errors(-step)) / 2e-6 for step in 1e-6 * np.eye(18)]
    np.testing.assert_allclose(np.concatenate(Projection(scene, seen).jacobians()), numeric, atol=1e-4)
