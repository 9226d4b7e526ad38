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
from splatworks.geometry.camera import Camera
from splatworks.kernels import layout
from splatworks.kernels.backend import Backend, Target, Viewport
from splatworks.rendering.drawing import NEAR_SHARE, near_plane, spread_for, viewport_of
from splatworks.training import checkpoint
from splatworks.training.corrections import MAX_TRENDS, Angles, Exposures, Poses
from splatworks.training.recipe import Recipe, decay

SSIM_WEIGHT = 0.2
EXPOSURE_RATES = 5e-3, 3e-4
POSE_RATES = 0.15, 0.01  # pixels at the working size
CORRECTIONS_FROM = 0.1  # share of the steps; before that the scene is too rough to judge a photo by
CHECKPOINT_SECONDS = 30.0
LOSS_SCALE = 1e5  # Adam ignores it, and it keeps squared gradients well inside float32
_LOSS_MEMORY = 50  # steps


class Model(Protocol):
    """What the loop trains."""

    backend: Backend

    def __len__(self) -> int:
        """The number of splats."""

    def draw(self, viewport: Viewport, step: int) -> Tensor:
        """Red, green, blue and transmittance as padded planes."""

    def update(self, d_image: Tensor, step: int, loss: float) -> Tensor:
        """Learn from the last drawing's gradient, and return that of the (3, 4) pose. `loss` is its recent mean."""

    def state(self) -> dict[str, np.ndarray]:
        """Everything that `restore` needs to continue exactly."""

    def restore(self, state: dict[str, np.ndarray]) -> None: ...


class Targets(Protocol):
    """Where the pictures to match come from."""

    def target(self, view: View, level: int) -> Target:
        """The view's picture, `level` times smaller than the working size."""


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
        pictures: Targets,
        recipe: Recipe,
        points: np.ndarray,
        origin: np.ndarray,
        exposure_trends: int = MAX_TRENDS,
    ) -> None:
        self.model, self.views, self.pictures, self.recipe = model, views, pictures, recipe
        self.step, self.seconds, self.history = 0, 0.0, np.zeros((recipe.steps, 2))
        self.origin, self._buffers = origin, model.backend.buffers()
        self.backend = model.backend
        self._undigested: Callable[[], np.ndarray] | None = None
        self._cameras = [view.camera.recentred(origin) for view in views]
        self._at_level: dict[tuple[int, int], Camera] = {}
        self._near = [near_plane(points, camera) for camera in self._cameras]
        cameras = {view.photo.name: camera for view, camera in zip(views, self._cameras, strict=True)}
        self._photos, depth = {name: i for i, name in enumerate(cameras)}, float(np.median(self._near)) / NEAR_SHARE
        centers, directions = np.array([(c.center, c.cam_from_world[2, :3]) for c in cameras.values()]).swapaxes(0, 1)
        self.exposures = Exposures(np.hstack([centers / depth, directions]), exposure_trends)
        self.poses: Poses | Angles = Poses(centers, depth)
        self._epoch, self._order, self._loss = -1, np.zeros(0, int), 0.0

    def run(self, checkpoint_path: Path | None = None, title: str = "Training") -> None:
        """Take the remaining steps. Checkpoints are written as time passes, on Ctrl-C, and at the end."""
        first, saved, started = self.step, time.monotonic(), time.monotonic() - self.seconds
        work = np.cumsum([0.0, *(self._cost(step) for step in range(first, self.recipe.steps))])
        watcher = progress.watcher.get()
        with progress.task(title, work[-1]) as update, _deferred_interrupt() as interrupted:
            while self.step < self.recipe.steps:
                self.take_step()
                if watcher:
                    watcher(self)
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
        self._digest()

    def take_step(self) -> None:
        recipe, backend, index = self.recipe, self.backend, self._view_at(self.step)
        view = self.views[index]
        photo, level = self._photos[view.photo.name], self._level(self.step, view)
        target, downscale = self.pictures.target(view, level), recipe.downscale * level
        viewport = self._viewport(index, self._posed(index, level), downscale)
        image = self.model.draw(viewport, self.step)
        self._digest()  # drawing has waited for the device, so the last step's numbers cost no second wait

        # Behind a changing background only the right opacity explains the photo, so the scene suits any viewer's.
        background = recipe.random("background", self.step).random(3)
        color = backend.upload(np.concatenate([self.exposures.matrix(photo).ravel(), background], dtype=np.float32))
        scale = LOSS_SCALE / target[0].numel()
        weights = scale * (1 - SSIM_WEIGHT), scale * SSIM_WEIGHT
        sums, d_image = backend.photometric_loss(image, target, color, weights, self._buffers)
        d_pose = self.model.update(d_image, self.step, self._loss)
        self._undigested = backend.fetch(torch.cat([sums, d_pose.flatten()]))
        self.history[self.step, 1] = len(self.model)
        self.step += 1

    def _viewport(self, index: int, camera: Camera, downscale: float) -> Viewport:
        return viewport_of(self.backend, camera, self._near[index], spread_for(self.recipe.antialiased, downscale))

    def _digest(self) -> None:
        """Record the last step's loss, and correct its photo."""
        if self._undigested is None:
            return
        (sums, d_pose), self._undigested = np.split(self._undigested(), [layout.LOSS_FIELDS]), None
        recipe, step = self.recipe, self.step - 1
        index, done = self._view_at(step), step / recipe.steps
        view = self.views[index]
        if not np.isfinite(sums).all():
            raise SplatworksError(f"The loss on {view.photo.name} is not finite at step {step}. Check its pose.")
        self.history[step, 0] = -10 * math.log10(max(sums[layout.SQUARED_ERROR] / max(sums[layout.COUNTED], 1), 1e-10))
        error, dissimilarity = sums[layout.ABSOLUTE_ERROR], sums[layout.COUNTED] - sums[layout.SIMILARITY]
        camera = self._posed(index, self._level(step, view))
        scale = LOSS_SCALE / (3 * camera.width * camera.height)  # as for its gradient: masked pixels count too
        loss = scale * float((1 - SSIM_WEIGHT) * error + SSIM_WEIGHT * dissimilarity)
        self._loss += (loss - self._loss) / min(step + 1, _LOSS_MEMORY)
        photo = self._photos[view.photo.name]
        if recipe.exposure and done >= CORRECTIONS_FROM:
            self.exposures.step(photo, sums[layout.COLOR_GRADIENT :], decay(*EXPOSURE_RATES, done))
        if recipe.refine_poses and done >= CORRECTIONS_FROM:
            gradient = self.poses.gradient(camera.cam_from_world, d_pose.reshape(3, 4))
            self.poses.step(photo, gradient, decay(*POSE_RATES, done) * recipe.downscale / view.camera.fx)

    def _posed(self, index: int, level: int) -> Camera:
        if (camera := self._at_level.get((index, level))) is None:
            camera = self._at_level[index, level] = self._cameras[index].downscaled(self.recipe.downscale * level)
        if not self.recipe.refine_poses:
            return camera
        return replace(camera, cam_from_world=self.refined_pose(self.views[index].photo.name, camera.cam_from_world))

    def refined_pose(self, name: str, cam_from_world: np.ndarray) -> np.ndarray:
        """A photo's pose as training has left it, from the one that it was given."""
        if not self.recipe.refine_poses or name not in self._photos:
            return cam_from_world
        return self.poses.corrected(self._photos[name], cam_from_world)

    def exposure_of(self, name: str) -> np.ndarray:
        """(3, 4), from the scene's colour to that of a training photo."""
        return self.exposures.matrix(self._photos[name])

    def take_exposures(self, other: "Trainer") -> None:
        """Those of the photos that both have."""
        for name in self._photos.keys() & other._photos.keys():
            self.exposures.state[:, self._photos[name]] = other.exposures.state[:, other._photos[name]]

    def state(self) -> dict[str, np.ndarray]:
        own = {"history": self.history[: self.step], "exposures": self.exposures.state, "poses": self.poses.state}
        own |= {
            "seconds": np.array(self.seconds),
            "loss": np.array(self._loss),
            "undigested": self._undigested() if self._undigested else np.zeros(0),
        }
        return own | self.model.state()

    def restore(self, state: dict[str, np.ndarray]) -> None:
        self.step, self.seconds = len(state["history"]), float(state["seconds"])
        self.history[: self.step], self._loss = state["history"], float(state["loss"])
        self.exposures.state[:], self.poses.state[:] = state["exposures"], state["poses"]
        self._undigested = state["undigested"].copy if len(state["undigested"]) else None
        self.model.restore(state)

    def resume(self, checkpoint_path: Path) -> None:
        """Go on from this checkpoint, if there is one."""
        if checkpoint_path.exists():
            self.restore(checkpoint.load(checkpoint_path))
            progress.log.info("Continuing from step %d.", self.step)

    def _view_at(self, step: int) -> int:
        epoch, position = divmod(step, len(self.views))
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
