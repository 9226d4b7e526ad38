"""The training loop: views, resolution, loss, corrections, progress and checkpoints, for any model."""

import math
import signal
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Protocol

import numpy as np
import torch
from torch import Tensor

from splatworks import progress
from splatworks.capture.types import View
from splatworks.errors import SplatworksError
from splatworks.kernels import layout
from splatworks.kernels.cpu import backend
from splatworks.rendering.drawing import camera_vector, near_plane, spread_for
from splatworks.training import checkpoint
from splatworks.training.corrections import Exposures, Poses
from splatworks.training.picture_cache import PictureCache
from splatworks.training.recipe import Recipe, decay

SSIM_WEIGHT = 0.2
EXPOSURE_RATES = 2e-3, 2e-4
POSE_RATES = 0.15, 0.01  # pixels at the working size
CORRECTIONS_FROM = 0.1  # share of the steps; before that the scene is too rough to judge a photo by
CHECKPOINT_SECONDS = 30.0
_LOSS_SCALE = 1e5  # Adam ignores it, and it keeps squared gradients well inside float32


class Model(Protocol):
    """What the loop trains."""

    def __len__(self) -> int:
        """The number of splats."""

    def draw(self, camera: Tensor, step: int) -> Tensor:
        """Red, green, blue and transmittance as padded planes, for a camera vector."""

    def update(self, d_image: Tensor, step: int) -> Tensor:
        """Learn from the last drawing's gradient. Returns the gradient of the (3, 4) pose."""

    def state(self) -> dict[str, np.ndarray]:
        """Everything that `restore` needs to continue exactly."""

    def restore(self, state: dict[str, np.ndarray]) -> None: ...


class Trainer:
    """Fits a model to views, one view a step.

    The model lives in a frame whose origin is the world point `origin`. `points` (N, 3), in that frame, give the
    scene's scale.

    Attributes:
        history: (steps, 2), the PSNR of each step's view and the number of splats.
        seconds: spent on the steps so far, also before a resume.
    """

    def __init__(
        self,
        model: Model,
        views: Sequence[View],
        pictures: PictureCache,
        recipe: Recipe,
        points: np.ndarray,
        origin: np.ndarray,
    ) -> None:
        self.model, self.views, self.pictures, self.recipe = model, views, pictures, recipe
        self.step, self.seconds, self.history = 0, 0.0, np.zeros((recipe.steps, 2))
        self.origin, self._buffers = origin, backend.Buffers()
        self._cameras = [view.camera.recentred(origin) for view in views]
        self._near = [near_plane(points, camera) for camera in self._cameras]
        centers = {view.photo.name: camera.center for view, camera in zip(views, self._cameras, strict=True)}
        self._photos = {name: i for i, name in enumerate(centers)}
        self.exposures = Exposures(len(centers))
        self.poses = Poses(np.array(list(centers.values())), 100 * float(np.median(self._near)))
        self._epoch, self._order = -1, np.zeros(0, int)

    def run(self, checkpoint_path: Path | None = None) -> None:
        """Take the remaining steps. Checkpoints are written as time passes, on Ctrl-C, and at the end."""
        first, saved, started = self.step, time.monotonic(), time.monotonic() - self.seconds
        work = np.cumsum([0.0, *(self._cost(step) for step in range(first, self.recipe.steps))])
        with progress.task("Training", work[-1]) as update, _deferred_interrupt() as interrupted:
            while self.step < self.recipe.steps:
                self.take_step()
                now = time.monotonic()
                self.seconds = now - started
                update(work[self.step - first])
                if checkpoint_path and (interrupted() or now - saved > CHECKPOINT_SECONDS):
                    checkpoint.save(checkpoint_path, self.state())
                    saved = now
                if interrupted():
                    raise KeyboardInterrupt
        if checkpoint_path and time.monotonic() - saved > CHECKPOINT_SECONDS / 3:
            checkpoint.save(checkpoint_path, self.state())

    def take_step(self) -> None:
        recipe, index = self.recipe, self._next_view()
        view, done = self.views[index], self.step / recipe.steps
        photo, level = self._photos[view.photo.name], self._level(self.step, view)
        picture, downscale = self.pictures.get(view, level), recipe.downscale * level
        camera = self._cameras[index].downscaled(downscale)
        if recipe.refine_poses:
            camera = replace(camera, cam_from_world=self.poses.corrected(photo, camera.cam_from_world))
        vector = camera_vector(camera, self._near[index], spread_for(recipe.antialiased, downscale))
        image = self.model.draw(vector, self.step)

        # Behind a changing background, only the right opacity explains the photo, so the scene suits any viewer's.
        background = recipe.random("background", self.step).random(3)
        color = torch.from_numpy(np.concatenate([self.exposures.matrix(photo).ravel(), background], dtype=np.float32))
        scale = _LOSS_SCALE / picture.rgb.size
        weights = scale * (1 - SSIM_WEIGHT), scale * SSIM_WEIGHT
        sums, d_image = backend.photometric_loss(image, picture.rgb, picture.alpha, picture.mask, color, weights, self._buffers)
        if not np.isfinite(sums).all():
            raise SplatworksError(
                f"The loss on {view.photo.name} stopped being finite at step {self.step}. Check that photo's pose."
            )
        d_pose = self.model.update(d_image, self.step)

        if done >= CORRECTIONS_FROM:
            if recipe.exposure:
                self.exposures.step(photo, sums[layout.COLOR_GRADIENT :], decay(*EXPOSURE_RATES, done))
            if recipe.refine_poses:
                gradient = self.poses.gradient(camera.cam_from_world, d_pose.double().numpy())
                self.poses.step(photo, gradient, decay(*POSE_RATES, done) * recipe.downscale / view.camera.fx)
        mean_square = sums[layout.SQUARED_ERROR] / max(sums[layout.COUNTED], 1)
        self.history[self.step] = -10 * math.log10(max(mean_square, 1e-10)), len(self.model)
        self.step += 1

    def refined_pose(self, name: str, cam_from_world: np.ndarray) -> np.ndarray:
        """A photo's pose in the world as training left it, from the one that it was given."""
        if not self.recipe.refine_poses or name not in self._photos:
            return cam_from_world
        return self.poses.corrected(self._photos[name], cam_from_world)

    def state(self) -> dict[str, np.ndarray]:
        own = {"history": self.history[: self.step], "exposures": self.exposures.state, "poses": self.poses.state}
        return own | {"seconds": np.array(self.seconds)} | self.model.state()

    def restore(self, state: dict[str, np.ndarray]) -> None:
        self.step, self.seconds = len(state["history"]), float(state["seconds"])
        self.history[: self.step] = state["history"]
        self.exposures.state[:], self.poses.state[:] = state["exposures"], state["poses"]
        self.model.restore(state)

    def _next_view(self) -> int:
        epoch, position = divmod(self.step, len(self.views))
        if epoch != self._epoch:
            self._epoch, self._order = epoch, self.recipe.random("order", epoch).permutation(len(self.views))
        return int(self._order[position])

    def _level(self, step: int, view: View) -> int:
        return self.recipe.level(step, round(max(view.camera.width, view.camera.height) / self.recipe.downscale))

    def _cost(self, step: int) -> float:
        """A step's rough share of the time, for the estimate of what is left: its splats, and its pixels."""
        return 0.1 + 0.3 * min(2 * step / self.recipe.steps, 1) + 0.6 / self._level(step, self.views[0]) ** 2


@contextmanager
def _deferred_interrupt() -> Iterator[Callable[[], bool]]:
    """Hold back a first Ctrl-C, which would leave a step half taken, and yield a function that tells of it."""
    caught = threading.Event()
    if threading.current_thread() is not threading.main_thread() or (
        signal.getsignal(signal.SIGINT) is not signal.default_int_handler
    ):
        yield caught.is_set
        return

    def catch(*_: object) -> None:
        caught.set()
        signal.signal(signal.SIGINT, signal.default_int_handler)

    signal.signal(signal.SIGINT, catch)
    try:
        yield caught.is_set
    finally:
        signal.signal(signal.SIGINT, signal.default_int_handler)
