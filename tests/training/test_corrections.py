"""Exposures and poses that are fitted to each photo find what was planted, and leave the scene's own frame alone."""

import numpy as np
from capture import raycast
from captures import trainer_for, write_capture
from scipy.spatial.transform import Rotation

from splatworks import reconstruct
from splatworks.capture.datasets import open_dataset
from splatworks.kernels.devices import CPU
from splatworks.training.corrections import Exposures
from splatworks.training.recipe import Recipe


def test_exposures_absorb_tints_and_average_to_the_identity(tmp_path):
    gains = np.random.default_rng(0).uniform(-0.15, 0.15, (10, 3))
    gains += 1 - gains.mean(0)

    def tint(i, rgba):
        rgba[..., :3] = (rgba[..., :3] * gains[i]).round().clip(0, 255)
        return rgba

    capture = write_capture(tmp_path, retouch=tint)
    fitted, plain = (trainer_for(CPU, capture, Recipe(1200, 1000, sh_degree=0, exposure=on)) for on in (True, False))
    fitted.run()
    plain.run()

    matrices = np.array([fitted.exposures.matrix(i) for i in range(10)])
    np.testing.assert_allclose(matrices.mean(0), np.eye(3, 4), atol=1e-12)
    typical = raycast.colour(np.random.default_rng(0).normal(size=(1000, 3))).mean(0) / 255
    found = matrices @ [*typical, 1] / typical
    assert np.linalg.norm(found - gains) < 0.4 * np.linalg.norm(gains - 1)
    assert fitted.history[-20:, 0].mean() > plain.history[-20:, 0].mean() + 0.2
    assert not plain.exposures.state.any()


def test_exposures_leave_smooth_trends_to_the_scene():
    angles, rng = np.linspace(0, 3, 60), np.random.default_rng(0)
    ring = np.column_stack([np.cos(angles), np.sin(angles), 0 * angles])
    exposures, jumps = Exposures(np.hstack([ring, -ring])), rng.normal(0, 0.05, 60)
    for photo in np.tile(np.arange(60), 150):
        gradient = np.zeros(12)
        gradient[3] = exposures.matrix(photo)[0, 3] - jumps[photo] - 0.01 * ring[photo, 0]
        exposures.step(photo, gradient, 2e-3)
    found = exposures.state[0, :, 3]
    assert abs(np.corrcoef(found, ring[:, 0])[0, 1]) < 0.05 and np.corrcoef(found, jumps)[0, 1] > 0.7


def test_refinement_undoes_pose_noise_within_the_frame_of_the_input(tmp_path):
    noise = np.random.default_rng(0).normal(scale=0.01, size=(10, 3))  # radians, about world axes

    def shake(i, cam_from_world):
        turn = np.eye(4)
        turn[:3, :3] = Rotation.from_rotvec(cam_from_world[:3, :3] @ (noise[i] - noise.mean(0))).as_matrix()
        return turn @ cam_from_world

    true, shaken = write_capture(tmp_path / "true"), write_capture(tmp_path / "shaken", repose=shake)
    run = reconstruct(shaken, tmp_path / "run", device="cpu", steps=800, max_splats=1500, refine_poses=True)
    points = open_dataset(true).points.xyz
    truth, given, refined = (
        np.array([photo.cam_from_world for photo in open_dataset(folder, need_images=False).photos])
        for folder in (true, shaken, run.folder / "cameras")
    )

    def pixels_off(poses):
        ours, theirs = (pose[:, :3, :3] @ points.T + pose[:, :3, 3:] for pose in (poses, truth))
        return np.median(64 * np.linalg.norm(ours[:, :2] / ours[:, 2:] - theirs[:, :2] / theirs[:, 2:], axis=1))

    assert pixels_off(refined) < 0.35 * pixels_off(given)
    before, after = (np.linalg.inv(poses)[:, :3, 3] for poses in (given, refined))
    np.testing.assert_allclose(after.mean(0), before.mean(0), atol=1e-9)
    np.testing.assert_allclose(after.var(0).sum(), before.var(0).sum(), rtol=1e-3)
