"""What is known of a shot's surroundings: a splat scene for each window, and where things move."""

from bisect import bisect
from collections.abc import Callable
from dataclasses import dataclass
from threading import Lock

import numpy as np
import torch

from splatworks.geometry.splats import Splats
from splatworks.jobs.stabilize import fields
from splatworks.jobs.stabilize.course import Course, Window
from splatworks.jobs.stabilize.fields import Size
from splatworks.kernels.backend import Backend
from splatworks.rendering.scene import SplatScene
from splatworks.training.gaussians import MIN_TRANSMITTANCE

MOVERS_SIDE = 80  # pixels
_DEVICE = Lock()  # one thread draws at a time: a drawing lies in shared buffers, and takes all cores anyway
_WHOLE = 0.02  # of the longer side; depth behind what moves is blurred by this much, so that it does not bend
_STRAY = 1.4  # times as near as the surroundings, past which splats there are taken for remnants of what moves


class Backdrop(SplatScene):
    """A window's scene, trained on pictures of size `trained`."""

    def __init__(self, splats: Splats, backend: Backend, trained: Size) -> None:
        super().__init__(splats, backend)
        self._centres, self.trained = backend.upload(splats.means.float()), trained

    def nearness(self, course: Course, world_from_cam: np.ndarray, size: Size) -> np.ndarray:
        """Through the pinhole, with no holes. It is blended as nearness, or the sky would pull at outlines."""
        camera = course.projector.camera(world_from_cam, size)
        with _DEVICE:
            projection = self.projected(camera, max(1.0, self.trained[0] / size[0]))
            axis = self.backend.upload(camera.recentred(self.origin).cam_from_world[2].astype(np.float32))
            features = torch.addmv(axis[3], self._centres, axis[:3]).reciprocal_()[:, None].expand(-1, 3).contiguous()
            planes = self.backend.blend(projection, features, MIN_TRANSMITTANCE, self._buffers).image[2:].cpu().numpy()
            total, transmittance = planes[:, : size[1], : size[0]].copy()
        return fields.spread(total / np.maximum(1 - transmittance, 1e-3), fields.ramp(1 - transmittance, 0.3, 0.8))

    def colours(self, course: Course, world_from_cam: np.ndarray, size: Size) -> np.ndarray:
        """(H, W, 4) through the pinhole: red, green and blue times alpha, and alpha."""
        with _DEVICE:
            planes = self.planes(course.projector.camera(world_from_cam, size), 3, max(1.0, self.trained[0] / size[0]))
            red, green, blue, transmittance = planes.cpu().numpy()
            return np.dstack([red, green, blue, 1 - transmittance])


@dataclass(frozen=True, eq=False)
class Findings:
    """What a window has found. `movers` is (frames of its span, h, w) uint8 through the pinhole."""

    backdrop: Backdrop | None
    movers: np.ndarray


class Scenery:
    """The findings of some of a shot's windows, faded into each other."""

    def __init__(self, course: Course, windows: list[Window], load: Callable[[Window], Findings], grid: Size) -> None:
        self._course, self._windows, self._load, self._found = course, windows, load, dict[Window, Findings]()
        self._size = course.projector.pinhole_size(grid)

    def _of(self, window: Window) -> Findings:
        if window not in self._found:
            with _DEVICE:
                if window not in self._found:
                    self._found[window] = self._load(window)
        return self._found[window]

    def _shares(self, frame: int) -> list[tuple[Window, float]]:
        after = bisect(self._windows, frame, key=lambda window: window.span.start)
        near = (window for window in self._windows[max(0, after - 2) : after] if frame in window.span)
        shares = [(window, float(window.share(np.array([frame]))[0])) for window in near]
        total = sum(share for _, share in shares)
        return [(window, share / total) for window, share in shares if share] if total else [(shares[0][0], 1.0)]

    def movers(self, frame: int) -> np.ndarray:
        """From 0 to 1, through the pinhole at the pose that the frame was filmed from."""
        parts = (self._of(w).movers[frame - w.span.start] * np.float32(share / 255) for w, share in self._shares(frame))
        return np.add.reduce(list(parts))

    def nearness(self, frame: int, world_from_cam: np.ndarray) -> np.ndarray:
        """Of the static scene, through the pinhole at a pose near that frame's, with no holes."""
        nearness = np.zeros(self._size[::-1], np.float32)
        for window, share in self._shares(frame):
            if backdrop := self._of(window).backdrop:
                nearness += share * backdrop.nearness(self._course, world_from_cam, self._size)
            else:
                nearness += share / float(self._course.shot.depths[frame])
        return nearness

    def colours(self, frame: int, size: Size) -> np.ndarray | None:
        """As `Backdrop.colours`, from the steady pose, for a frame of this size. None where there is no scene."""
        course, size = self._course, self._course.projector.pinhole_size(size)
        found = [(backdrop, share) for w, share in self._shares(frame) if (backdrop := self._of(w).backdrop)]
        parts = [np.float32(share) * backdrop.colours(course, course.steady[frame], size) for backdrop, share in found]
        return np.add.reduce(parts) if parts else None


def in_one_piece(nearness: np.ndarray, movers: np.ndarray) -> np.ndarray:
    """Nearness with its steps smoothed away under what moves, whose own depth the scene does not know."""
    if movers.max() < 0.01:
        return nearness
    small = fields.shrunk(fields.size_of(nearness), MOVERS_SIDE)
    coarse = fields.resized(nearness, small)
    around = fields.spread(coarse, 1.001 - fields.ramp(fields.resized(movers, small), 0, 0.5))
    behind = np.minimum(coarse, _STRAY * around)
    smooth = fields.resized(fields.blurred(behind, _WHOLE * max(small)), fields.size_of(nearness))
    return nearness + movers * (smooth - nearness)
