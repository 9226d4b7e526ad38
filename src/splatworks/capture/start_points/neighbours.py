"""Which views to measure depth in, and which to compare each with."""

from collections.abc import Sequence

import numpy as np

from splatworks.geometry.camera import Camera

FEATURE_PIXELS = 130_000  # the most of a picture that start points need
_NEW_VIEW = 0.1  # of the depth, by which a view differs from another; about six degrees of an orbit


def shrunk(camera: Camera, pixels: int) -> Camera:
    """The camera with at most about that many pixels."""
    return camera.downscaled(max(1, (camera.width * camera.height / pixels) ** 0.5))


def directions(camera: Camera, xy: np.ndarray) -> np.ndarray:
    """World vectors (..., 3) from the camera through pixels (..., 2) to depth 1."""
    plane = (xy - (camera.cx, camera.cy)) / (camera.fx, camera.fy)
    return plane @ camera.cam_from_world[:2, :3] + camera.cam_from_world[2, :3]


def inside(camera: Camera, xy: np.ndarray, depth: np.ndarray) -> np.ndarray:
    """Which results (...) of `camera.project` fall in the picture."""
    x, y = xy[..., 0], xy[..., 1]
    return (depth > 0) & (x >= 0) & (x < camera.width) & (y >= 0) & (y < camera.height)


class Layout:
    """Where a set of cameras stand and look."""

    def __init__(self, cameras: Sequence[Camera]) -> None:
        self.cameras = cameras
        self.centers = np.array([camera.center for camera in cameras])
        self.axes = np.array([camera.cam_from_world[2, :3] for camera in cameras])

    def guess_depth(self) -> float:
        """The likely distance to the scene: where the cameras' axes meet, or else several times their spacing."""
        offsets = self.centers - self.centers.mean(0)
        across = np.eye(3) - self.axes[:, :, None] * self.axes[:, None, :]
        if np.linalg.eigvalsh(across.mean(0))[0] > 0.005:
            meeting = np.linalg.solve(across.sum(0), np.einsum("pij,pj->i", across, offsets))
            depths = ((meeting - offsets) * self.axes).sum(1)
            if np.percentile(depths, 10) > 0:
                return float(np.median(depths))
        gaps = [np.sort(np.linalg.norm(offsets - own, axis=1))[:9][-1] for own in offsets[:: len(offsets) // 50 + 1]]
        return 5 * float(np.median(gaps))

    def spread(self, fewest: int, most: int, depth: float) -> list[int]:
        """The cameras that differ most in place and in what they see at `depth`. Past `fewest`, each must be new."""
        places = np.hstack([self.centers, self.centers + depth * self.axes])
        chosen, gap = [0], np.full(len(places), np.inf)
        while len(chosen) < min(max(fewest, most), len(places)):
            gap = np.minimum(gap, np.linalg.norm(places - places[chosen[-1]], axis=1))
            gap[chosen[-1]] = -1
            if len(chosen) >= fewest and gap.max() < _NEW_VIEW * depth:
                break
            chosen.append(int(gap.argmax()))
        return sorted(chosen)

    def partners(self, index: int, depths: Sequence[float] | np.ndarray, number: int) -> list[int]:
        """At most `number` cameras, best first, that see what camera `index` sees at `depths`, from a useful angle."""
        camera = self.cameras[index]
        grid = np.stack(np.meshgrid(*[np.linspace(0.1, 0.9, 4)] * 2), -1).reshape(-1, 2) * (camera.width, camera.height)
        own = np.multiply.outer(depths, directions(camera, grid)).reshape(-1, 3)
        theirs = own + (self.centers[index] - self.centers)[:, None]  # (P, samples, 3)
        ratio = np.linalg.norm(own, axis=1) / np.maximum(np.linalg.norm(theirs, axis=2), 1e-30)
        angle = np.degrees(np.arccos(np.clip((own * theirs).sum(2) * ratio / (own**2).sum(1), -1, 1)))
        # Narrow angles measure depth poorly; at wide ones, or from another distance, patches no longer look alike.
        merit = np.minimum(angle / 8, 1) ** 2 * np.exp(-angle / 25) * np.minimum(ratio, 1 / ratio) * (angle > 0.3)
        score = np.zeros(len(self.cameras))
        for j in np.argsort(-merit.mean(1) * (self.axes @ self.axes[index] > 0), kind="stable")[:100]:
            other = self.cameras[j]
            score[j] = (merit[j] * inside(other, *other.project(own + self.centers[index]))).mean()
        return [int(j) for j in np.argsort(-score, kind="stable")[:number] if score[j] > 0]
