"""The rendering loss: moving the steady path to where the scene has no holes."""

import numpy as np
import torch
from torch import Tensor

from splatworks.geometry.camera import Camera
from splatworks.geometry.splats import Splats
from splatworks.jobs.stabilize.course import Course
from splatworks.jobs.stabilize.fields import Size
from splatworks.jobs.stabilize.smoothing import LowPass, nudged
from splatworks.rendering.drawing import NEAR_SHARE
from splatworks.rendering.rasterize import rasterize
from splatworks.training.corrections import pose_gradient

SHARPNESS = 5.0  # the paper's lambda
WEIGHT = 0.01  # gaining 0.1 of coverage is worth 1.8 degrees from the smoothest path
_ROUNDS = 10
_MAX_STEP = 1.5e-3  # radians, or scene depths
_NEGLIGIBLE = 1e-3  # a gradient that moves the path by a hundredth of a pixel
_SAMPLES_PER_SECOND = 5  # the low-pass filter would not let more through


def coverage_score(alpha: Tensor, sharpness: float = SHARPNESS) -> Tensor:
    """The rendering coverage score: a mean of the opacities that stresses the low ones, the more with `sharpness`.

    Its weights count as constants, or the gradient would thin out what is covered well.
    """
    return (torch.softmax(-sharpness * alpha.detach().flatten(), 0) * alpha.flatten()).sum()


def score_and_gradient(splats: Splats, camera: Camera, depth: float) -> tuple[float, np.ndarray]:
    """The score from a camera, and its gradient (6,) with respect to a nudge."""
    pose = torch.tensor(camera.cam_from_world, requires_grad=True)
    score = coverage_score(rasterize(splats, camera, cam_from_world=pose, near=NEAR_SHARE * depth).alpha)
    d_pose = torch.autograd.grad(score, pose)[0].numpy()[:3]
    return float(score.detach()), pose_gradient(camera.cam_from_world, d_pose, depth)


def covered_path(splats: Splats, course: Course, frames: range, size: Size, period: float) -> np.ndarray:
    """Nudges (N, 6) for these frames of the steady path, which balance coverage against its smoothness and intent.

    A frame pulls only while it is covered worse than it was filmed, so that what is thin in all frames does not.
    """
    projector, filmed, steady, count = course.projector, course.filmed[frames], course.steady[frames], len(frames)
    times, depths = course.times[frames], course.shot.depths[frames]
    nudges, pull, low_pass = np.zeros((count, 6)), np.zeros((count, 6)), LowPass(times, period)
    stride = course.frames_in(1 / _SAMPLES_PER_SECOND)
    with torch.no_grad():
        cameras = (projector.camera(pose, size) for pose in filmed[::stride])
        alphas = (
            rasterize(splats, c, near=NEAR_SHARE * z).alpha for c, z in zip(cameras, depths[::stride], strict=True)
        )
        enough = np.interp(np.arange(count), np.arange(0, count, stride), [float(coverage_score(a)) for a in alphas])
    for round_ in range(_ROUNDS):
        path, gradients = nudged(steady, nudges, depths), np.zeros((count, 6))
        for frame in range(3 * round_ % stride, count, stride):
            score, gradient = score_and_gradient(splats, projector.camera(path[frame], size), depths[frame])
            gradients[frame] = stride * gradient * np.clip((enough[frame] - score) / 0.05, 0, 1)
        if round_ and np.abs(gradients).max() + np.abs(pull).max() < _NEGLIGIBLE:
            break
        pull += 0.5 * (gradients - pull)
        # The filter is the inverse of the quadratic terms' matrix, so this is a Newton step and adds no jitter.
        step = low_pass(WEIGHT / 2 * pull) - nudges
        nudges += step * min(0.5, _MAX_STEP / (np.abs(step).max() + 1e-12))
    return nudges
