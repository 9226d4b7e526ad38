"""Pictures of a scene's shape."""

import numpy as np

from splatworks.geometry.camera import Camera
from splatworks.rendering.scene import Scene
from splatworks.runs.scenes import to_bytes

_SIDE = 640  # pixels, at most
_NEAR_TO_FAR = np.array([[1.0, 0.95, 0.6], [0.95, 0.45, 0.2], [0.55, 0.15, 0.5], [0.05, 0.05, 0.25]])


def normals_of(depth: np.ndarray, camera: Camera) -> np.ndarray:
    """(H, W, 3) unit vectors in the camera's axes, facing it, from a depth picture with sides of at least 2."""
    y, x = np.mgrid[: camera.height, : camera.width] + 0.5
    points = depth[..., None] * np.stack([(x - camera.cx) / camera.fx, (y - camera.cy) / camera.fy, np.ones_like(x)], 2)
    normals = np.cross(*np.gradient(points, axis=(0, 1)))
    return normals / (np.linalg.norm(normals, axis=2, keepdims=True) + 1e-300)


def geometry_pictures(scene: Scene, camera: Camera) -> dict[str, np.ndarray]:
    """Depth and normals by title, as (H, W, 3) uint8 that are white where the scene is empty."""
    downscale = max(1.0, max(camera.width, camera.height) / _SIDE)
    camera = camera.downscaled(downscale)
    depth = scene.depth(camera, downscale)
    if min(depth.shape) < 2 or np.isnan(depth).all():
        return {}
    near, far = np.nanquantile(depth, [0.02, 0.98])
    stops = np.geomspace(near, far, len(_NEAR_TO_FAR))
    colors = np.stack([np.interp(depth, stops, channel) for channel in _NEAR_TO_FAR.T], 2)
    normals = 0.5 + 0.5 * normals_of(depth, camera) * (1, -1, -1)
    return {
        "Depth, light is near": to_bytes(np.nan_to_num(colors, nan=1)),
        "Normals": to_bytes(np.nan_to_num(normals, nan=1)),
    }
