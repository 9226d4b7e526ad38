"""Opening a saved stream, and drawing its frames in colour or as maps."""

from pathlib import Path

import numpy as np

from splatworks.errors import SplatworksError
from splatworks.formats.gsv import Stream, StreamFrame
from splatworks.geometry.camera import Camera
from splatworks.kernels.backend import Backend
from splatworks.rendering.drawing import MIN_TRANSMITTANCE
from splatworks.rendering.scene import SplatScene
from splatworks.runs.settings import Frames, frame_range

_FASTEST = 0.015  # of the picture's longer side in one frame; such motion has its full colour


class FrameScene(SplatScene):
    """A stream's frame. `show` is what `draw` gives: colour, the motion map or the confidence map."""

    def __init__(self, frame: StreamFrame, backend: Backend, show: str = "color") -> None:
        super().__init__(frame.lit(), backend)
        self.frame, self.near, self.show = frame, frame.near, show

    def maps(self, camera: Camera, downscale: float = 1.0) -> tuple[np.ndarray, np.ndarray]:
        """The pixels (H, W, 2) that each one has moved since the frame before, and the confidence (H, W)."""
        features, live = np.zeros((len(self), 3), np.float32), np.s_[len(self) - self.frame.live :]
        now = self.means[live] + self.origin
        travel = camera.project(now)[0] - camera.project(now - self.frame.motion)[0]
        features[live] = np.column_stack([np.nan_to_num(travel, posinf=0, neginf=0), self.frame.confidence])
        projection, backend = self.projected(camera, downscale), self.backend
        image = backend.blend(projection, backend.upload(features), MIN_TRANSMITTANCE, self._buffers).image
        planes = image[:, : camera.height, : camera.width].cpu().numpy().transpose(1, 2, 0)
        return planes[..., :2] / (1 - planes[..., 3:] + 1e-6), planes[..., 2].copy()

    def draw(self, camera: Camera, background: tuple[float, float, float], downscale: float = 1.0) -> np.ndarray:
        if self.show == "color":
            return super().draw(camera, background, downscale)
        motion, confidence = self.maps(camera, downscale)
        if self.show == "confidence":
            return confidence.clip(0, 1)[..., None].repeat(3, 2)
        # White is still. The hue is the direction, from red for right, and its strength is the speed.
        x, y = motion[..., :1], motion[..., 1:]
        strength = np.sqrt(np.minimum(np.hypot(x, y) / (_FASTEST * max(camera.width, camera.height)), 1))
        hue = 0.5 + 0.5 * np.cos(np.arctan2(y, x) - np.arange(3, dtype=np.float32) * (2 * np.pi / 3))
        return 1 - strength * (1 - hue)


def open_checked(path: Path, frames: Frames) -> tuple[Stream, range]:
    """A stream as far as it is intact, and the numbers of those of `frames` that it has."""
    wanted, stream = frame_range(frames), Stream(path)
    stream.verify()
    stream.tell_if_incomplete()
    first, end = stream.numbers.start, stream.numbers.stop
    numbers = range(
        wanted.start + max(0, -((wanted.start - first) // wanted.step)) * wanted.step,
        min(end, wanted.stop),
        wanted.step,
    )
    if not numbers:
        raise SplatworksError(f"{path} has the frames {first} to {end - 1}, and none of {frames}. Choose among those.")
    return stream, numbers
