"""Camera paths for fly-throughs. Here a camera's `axes` are its right, down and forward rows, in the world."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from numpy.typing import ArrayLike
from scipy.interpolate import make_interp_spline
from scipy.ndimage import gaussian_filter1d
from scipy.sparse.csgraph import dijkstra, minimum_spanning_tree
from scipy.spatial.distance import cdist
from scipy.spatial.transform import Rotation, Slerp

from splatworks.errors import SplatworksError
from splatworks.geometry.camera import Camera
from splatworks.geometry.gravity import gravity_if_level

_MAX_CAMERAS = 1000  # routes compare every pair
_SAMPLES = 2048  # along the route, before it is cut into frames
_TURN_COST = 0.25  # a turn of one radian counts as a move of this many capture radii
_ORBIT_FIELD, _ORBIT_PITCH = np.radians(45), np.radians(25)


def path_through(cameras: Sequence[Camera], frames: int) -> list[Camera]:
    """A smooth, level path at a steady pace that stays near `cameras` and looks where they look.

    Cameras that surround a subject give one loop around it, in whatever order they come. Others give a walk from
    end to end, and a single pose gives a slow pan. All frames have a typical camera's lens.
    """
    if not cameras or frames < 1:
        raise SplatworksError(f"A path needs at least one camera and one frame; got {len(cameras)} and {frames}.")
    lens = sorted(cameras, key=lambda camera: (camera.width, camera.height, camera.fx))[len(cameras) // 2]
    centers, axes, middle, radius = _normalised(cameras[:: -(-len(cameras) // _MAX_CAMERAS)])
    down, focus = gravity_if_level(axes), focus_of(centers, axes[:, 2])
    if _steps(centers, axes).sum() < 1e-4:
        centers, axes = centers[[0, 0]], Rotation.from_rotvec([[0, 0.12, 0], [0, -0.12, 0]]).as_matrix() @ axes[0]
    order, in_sequence = _visiting_order(centers, axes)
    sweep = None if down is None or focus is None else _sweep(centers - focus, down, in_sequence)
    order, stations, blur, closed = sweep or _walk(centers, axes, order)

    # Smoothing the point looked at, not the position, keeps an arc at its distance from the subject.
    reach = 0.0 if focus is None else np.median(np.linalg.norm(centers - focus, axis=1))
    along = np.linspace(stations[0], stations[-1], _SAMPLES, endpoint=False)
    targets = make_interp_spline(stations, (centers + reach * axes[:, 2])[order], k=1)(along)
    axes = Slerp(stations, Rotation.from_matrix(axes[order]))(along).as_matrix()
    targets, axes = (
        gaussian_filter1d(values, blur * _SAMPLES, axis=0, mode="wrap" if closed else "reflect")
        for values in (targets, axes)
    )
    if sweep and down is not None:
        # Blurring around a turn shortens the level part of the gaze, which would lift the path. Restore it.
        dip = axes[:, 2] @ down[:, None]
        axes[:, 2] = dip * down + np.sqrt(np.maximum(1 - dip**2, 0)) * _unit(axes[:, 2] - dip * down)
    axes = _levelled(axes, down)
    centers = targets - reach * axes[:, 2]

    if closed:
        centers, axes = np.concatenate([centers, centers[:1]]), np.concatenate([axes, axes[:1]])
    travelled = np.r_[0, (_steps(centers, axes) + 1e-12).cumsum()]
    stops = np.linspace(0, travelled[-1], frames, endpoint=not closed)
    centers, axes = (make_interp_spline(travelled, values, k=1)(stops) for values in (centers, axes))
    return _posed(lens, middle + radius * centers, _levelled(axes, None))


def orbit(points: np.ndarray, frames: int, *, up: ArrayLike = (0, -1, 0), width: int, height: int) -> list[Camera]:
    """One looping turn about `up`, seen from a little above, that keeps the bulk of (N, 3) `points` in view."""
    points = np.asarray(points, np.float64)
    points = points[np.isfinite(points).all(axis=1)]
    if not len(points) or frames < 1:
        raise SplatworksError(f"An orbit needs at least one point and one frame; got {len(points)} and {frames}.")
    middle = np.percentile(points, [15, 85], axis=0).mean(axis=0)
    radius = np.percentile(np.linalg.norm(points - middle, axis=1), 85) or 1.0
    down = -_unit(np.asarray(up, np.float64))
    ahead, aside = _horizontal(down)
    turn = np.linspace(0, 2 * np.pi, frames, endpoint=False)[:, None]
    forward = np.cos(_ORBIT_PITCH) * (np.cos(turn) * ahead + np.sin(turn) * aside) + np.sin(_ORBIT_PITCH) * down
    right = _unit(np.cross(down, forward))
    focal = min(width, height) / 2 / np.tan(_ORBIT_FIELD / 2)
    lens = Camera(width, height, focal, focal, width / 2, height / 2)
    centers = middle - 1.15 * radius / np.sin(_ORBIT_FIELD / 2) * forward
    return _posed(lens, centers, np.stack([right, np.cross(forward, right), forward], axis=1))


def _normalised(cameras: Sequence[Camera]) -> tuple[np.ndarray, np.ndarray, np.ndarray, float]:
    """Centres (N, 3) in radii from their middle, axes (N, 3, 3), the middle and the radius. Strays are dropped."""
    centers = np.array([camera.center for camera in cameras])
    axes = np.array([camera.cam_from_world[:3, :3] for camera in cameras])
    middle = np.median(centers, axis=0)
    distances = np.linalg.norm(centers - middle, axis=1)
    radius = float(np.percentile(distances, 90, method="lower"))
    if radius <= 1e-9 * np.abs(middle).max():  # one spot, up to rounding
        radius = 1.0
    near = distances <= 5 * radius
    return (centers[near] - middle) / radius, axes[near], middle, radius


def focus_of(centers: np.ndarray, forward: np.ndarray) -> np.ndarray | None:
    """The point (3,) that most cameras look at, if there is one."""
    across = np.eye(3) - forward[:, :, None] * forward[:, None]
    if np.linalg.eigvalsh(across.mean(axis=0))[0] < 0.01:
        return None
    focus = np.linalg.solve(across.sum(axis=0), np.einsum("nij,nj->i", across, centers))
    facing = (_unit(focus - centers) * forward).sum(axis=1) > np.cos(np.radians(25))
    return focus if facing.mean() > 0.8 and np.ptp(centers, axis=0).max() > 1e-3 else None


# A route is the cameras' order, each one's rising station, the share of the route to blur over, and whether it loops.
_Route = tuple[np.ndarray, np.ndarray, float, bool]


def _sweep(offsets: np.ndarray, down: np.ndarray, in_sequence: bool) -> _Route | None:
    """The route by bearing, for cameras at `offsets` from their subject. None where a walk suits them better."""
    ahead, aside = _horizontal(down)
    bearing = np.arctan2(offsets @ aside, offsets @ ahead)
    # Start at the first camera, and go the way the photographer went.
    bearing = (np.copysign(1, np.sin(np.diff(bearing)).sum()) * (bearing - bearing[0])) % (2 * np.pi)
    order = np.argsort(bearing, kind="stable")
    gaps = np.diff(bearing[order], append=2 * np.pi) + 1e-9
    if gaps.max() < np.radians(100):
        return np.r_[order, order[0]], np.r_[0, gaps.cumsum()], 0.05 if in_sequence else 0.09, True
    if in_sequence or gaps.max() > np.radians(300):
        return None
    order, gaps = (np.roll(values, -1 - gaps.argmax()) for values in (order, gaps))
    return order, np.r_[0, gaps[:-1].cumsum()], 0.08, False


def _walk(centers: np.ndarray, axes: np.ndarray, order: np.ndarray) -> _Route:
    """The route from camera to camera."""
    stations = np.r_[0, (_steps(centers[order], axes[order]) + 1e-9).cumsum()]
    return order, stations, float(np.clip(1.5 / len(order), 0.025, 0.06)), False


def _visiting_order(centers: np.ndarray, axes: np.ndarray) -> tuple[np.ndarray, bool]:
    """The given order and True if that is a short way through the cameras, else their spanning tree's longest way."""
    poses = _as_points(centers, axes)
    tree = minimum_spanning_tree(cdist(poses, poses) + 1e-6)
    if _steps(centers, axes).sum() <= 1.6 * tree.sum():
        return np.arange(len(poses)), True
    end = dijkstra(tree, directed=False, indices=0).argmax()
    distances, previous = dijkstra(tree, directed=False, indices=end, return_predecessors=True)
    branch = [distances.argmax()]
    while branch[-1] != end:
        branch.append(previous[branch[-1]])
    return np.array(branch), False


def _as_points(centers: np.ndarray, axes: np.ndarray) -> np.ndarray:
    """Poses as (N, 12) points whose distances count both moving and turning."""
    return np.concatenate([centers, axes.reshape(-1, 9) * _TURN_COST / np.sqrt(2)], axis=1)


def _steps(centers: np.ndarray, axes: np.ndarray) -> np.ndarray:
    return np.linalg.norm(np.diff(_as_points(centers, axes), axis=0), axis=1)


def _levelled(axes: np.ndarray, down: np.ndarray | None) -> np.ndarray:
    """Blended (N, 3, 3) axes made orthonormal again, and without roll if `down` is known."""
    right, forward = axes[:, 0], _unit(axes[:, 2])
    if down is not None:
        level = np.cross(down, forward)
        # A camera that looks straight down has no horizon, and keeps its own roll.
        trust = np.clip(5 * np.linalg.norm(level, axis=1, keepdims=True) - 0.5, 0, 1)
        right = trust * _unit(level) + (1 - trust) * right
    below = _unit(np.cross(forward, right))
    return np.stack([np.cross(below, forward), below, forward], axis=1)


def _horizontal(down: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Two unit vectors square to `down` and to each other."""
    ahead = _unit(np.cross(np.eye(3)[np.abs(down).argmin()], down))
    return ahead, np.cross(ahead, down)


def _unit(vectors: np.ndarray) -> np.ndarray:
    return vectors / np.maximum(np.linalg.norm(vectors, axis=-1, keepdims=True), 1e-300)


def _posed(lens: Camera, centers: np.ndarray, axes: np.ndarray) -> list[Camera]:
    poses = np.tile(np.eye(4), (len(centers), 1, 1))
    poses[:, :3, :3], poses[:, :3, 3] = axes, -np.einsum("nij,nj->ni", axes, centers)
    return [replace(lens, cam_from_world=pose) for pose in poses]
