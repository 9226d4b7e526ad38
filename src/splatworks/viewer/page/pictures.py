"""Pictures that our own renderer draws from the page's camera."""

import numpy as np
import viser

from splatworks.geometry.camera import Camera
from splatworks.runs.geometry import geometry_pictures
from splatworks.runs.scenes import WHITE, to_bytes
from splatworks.runs.streams import FrameScene
from splatworks.viewer.clouds import Cloud, FrameCloud

COLOR, EXACT, DEPTH, NORMALS = "Colour", "Exact colour", "Depth", "Normals"
_MAPS = {"Motion map": "motion", "Confidence map": "confidence"}
_SIDE = 1600  # pixels, at most


def shows_for(clouds: tuple[Cloud, ...]) -> list[str]:
    """The first is the browser's own drawing."""
    if len(clouds) != 1 or not len(clouds[0]):
        return [COLOR]
    return [COLOR, EXACT, DEPTH, NORMALS, *(_MAPS if isinstance(clouds[0], FrameCloud) else ())]


class PictureDisplay:
    def __init__(self, client: viser.ClientHandle) -> None:
        self._client = client
        self._shown: tuple[object, ...] | None = None

    def show(self, clouds: tuple[Cloud, ...], show: str, camera: Camera) -> bool:
        """Whether a picture stands in for the splats."""
        view = camera.width, camera.height, camera.fx, camera.cam_from_world.tobytes()
        shown = None if show == COLOR else (clouds, show, view)
        if shown != self._shown:
            picture = _draw(clouds[0], show, camera) if shown else None
            self._client.scene.set_background_image(picture, "jpeg", jpeg_quality=92)
            self._shown = shown
        return shown is not None


def _draw(cloud: Cloud, show: str, camera: Camera) -> np.ndarray:
    """(H, W, 3) uint8."""
    scene = cloud.scene
    if show in (DEPTH, NORMALS):
        pictures = list(geometry_pictures(scene, camera).values())
        return pictures[show == NORMALS] if pictures else np.full((2, 2, 3), 255, np.uint8)
    if isinstance(scene, FrameScene):
        scene.show = _MAPS.get(show, "color")
    return to_bytes(scene.draw(camera.downscaled(max(1, max(camera.width, camera.height) / _SIDE)), WHITE))
