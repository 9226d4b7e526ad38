"""The pinhole camera. Axes are x right, y down, z forward; the first pixel's centre is (0.5, 0.5)."""

from dataclasses import dataclass, field, replace

import numpy as np


@dataclass(frozen=True, eq=False)
class Camera:
    """A posed pinhole camera. Lengths are in pixels; `cam_from_world` is a rigid (4, 4) matrix, kept in float64."""

    width: int
    height: int
    fx: float
    fy: float
    cx: float
    cy: float
    cam_from_world: np.ndarray = field(default_factory=lambda: np.eye(4))

    def __post_init__(self) -> None:
        pose = np.array(self.cam_from_world, dtype=np.float64)
        if pose.shape != (4, 4) or not np.isfinite(pose).all():
            raise ValueError(f"cam_from_world must be a finite (4, 4) matrix; got shape {pose.shape}")
        if min(self.width, self.height) < 1 or self.width % 1 or self.height % 1:
            raise ValueError(f"the image size must be whole and positive; got {self.width} x {self.height}")
        if not (np.isfinite([self.fx, self.fy, self.cx, self.cy]).all() and self.fx > 0 and self.fy > 0):
            raise ValueError("fx and fy must be positive, and cx and cy finite")
        object.__setattr__(self, "cam_from_world", pose)
        for name, kind in ("width", int), ("height", int), ("fx", float), ("fy", float), ("cx", float), ("cy", float):
            object.__setattr__(self, name, kind(getattr(self, name)))

    @property
    def center(self) -> np.ndarray:
        """The camera's position in the world, (3,)."""
        return -self.cam_from_world[:3, :3].T @ self.cam_from_world[:3, 3]

    def resized(self, width: int, height: int) -> "Camera":
        """The same view on another pixel grid, scaled per axis."""
        sx, sy = width / self.width, height / self.height
        return Camera(width, height, self.fx * sx, self.fy * sy, self.cx * sx, self.cy * sy, self.cam_from_world)

    def downscaled(self, factor: float) -> "Camera":
        """The same view with about `factor` times fewer pixels along each side."""
        return self.resized(max(1, round(self.width / factor)), max(1, round(self.height / factor)))

    def recentred(self, origin: np.ndarray) -> "Camera":
        """The same camera in a world whose origin has moved to the point `origin`, (3,)."""
        pose = self.cam_from_world.copy()
        pose[:3, 3] += pose[:3, :3] @ origin
        return replace(self, cam_from_world=pose)

    def project(self, points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Pixel positions (..., 2) and depths (...) of world points (..., 3). Depth is negative behind the camera."""
        local = points @ self.cam_from_world[:3, :3].T + self.cam_from_world[:3, 3]
        with np.errstate(divide="ignore", invalid="ignore"):
            return local[..., :2] / local[..., 2:] * (self.fx, self.fy) + (self.cx, self.cy), local[..., 2]
