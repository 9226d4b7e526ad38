"""Reading an axis, stands and angles out of poses that were found or given one by one."""

from pathlib import Path

import numpy as np
from scipy.sparse import csgraph
from scipy.spatial import KDTree
from scipy.spatial.transform import Rotation

from splatworks.capture.turntable.refusal import nothing_turns
from splatworks.capture.turntable.spin import UP, Spin, looks_upright, turn
from splatworks.geometry.rigid import centers, moved, rigid, rotated

_SAME_TILT = np.radians(1.5)
_SAME_HEIGHT = 0.025  # of the cameras' distance


def spin_of(poses: np.ndarray, background: np.ndarray, lens: np.ndarray, lenses: np.ndarray) -> tuple[Spin, np.ndarray]:
    """The spin with these very poses, and the rigid transform (4, 4) from their frame to the spin's.

    Args:
        poses: (N, 4, 4) `cam_from_object`, NaN for photos that are not placed.
        background: (N,) as in `Stillness`.
        lens, lenses: as in `Spin`.
    """
    photos = np.flatnonzero(np.isfinite(poses).all((1, 2)))
    poses, rotations = poses[photos], poses[photos, :3, :3]
    up = common_axis(rotations)
    up = up if looks_upright(rotations @ up) else -up
    stand = _group(poses, up, background[photos], lens[photos])
    pivot = _pivot(poses, up, stand)
    upright = Rotation.align_vectors([UP], [up])[0].as_matrix()
    spin_from_given = rigid(upright, -upright @ pivot)
    poses = poses @ np.linalg.inv(spin_from_given)

    spin = Spin.empty(lens, lenses)
    for k in range(stand.max() + 1):
        own, index = poses[stand == k], photos[stand == k]
        down, origin = np.median(own[:, :3, 1], axis=0), np.median(own[:, :3, 3], axis=0)
        down /= np.linalg.norm(down)
        right = np.cross(down, origin + 1e-9 * own[0, :3, 2])
        right /= np.linalg.norm(right)
        rotation = np.column_stack([right, down, np.cross(right, down)])
        spin.stand[index] = spin.add_stand(rotation, -origin @ rotation * (0, 1, 1))
        set_poses(spin, index, own)
    return spin, spin_from_given


def check_stands(source: Path, spin: Spin, background: np.ndarray, xyz: np.ndarray | None = None) -> None:
    """Refuse a spin that describes a moving camera, given each photo's background (N,) and the points (P, 3)."""
    stand = spin.stand[spin.placed]
    swing = np.array(
        [np.ptp(np.unwrap(spin.angle[spin.stand == k])) if k in stand else 0 for k in range(len(spin.center))]
    )
    if swing.max() < np.radians(3) and (background >= 0).any():
        raise nothing_turns(
            source, "each place of the camera shows one side only, or the steps are too large to follow"
        )
    if (background >= 0).mean() > 0.5 and swing.max() >= np.radians(3) and np.bincount(stand).max() >= 3:
        return
    steady = (np.bincount(stand)[stand] >= min(4, len(stand))) & (
        np.linalg.norm(spin.shake[spin.placed], axis=1) < _SAME_TILT
    )
    if steady.mean() < 0.6:
        raise nothing_turns(source, "no background stays in place, and the camera is somewhere else in most photos")
    # What stands on a platter cannot reach out to where the camera is.
    if xyz is not None and np.mean(np.hypot(xyz[:, 0], xyz[:, 2]) > np.abs(spin.center[stand, 2]).max()) > 0.05:
        raise nothing_turns(source, "the surroundings move with the subject, as when the camera circles it")


def set_poses(spin: Spin, photos: np.ndarray, poses: np.ndarray) -> None:
    """Give `photos` (K,), which have their stands, the angle, shake and slide that make these poses (K, 4, 4)."""
    stands = spin.rotation[spin.stand[photos]]
    turns = stands.transpose(0, 2, 1) @ poses[:, :3, :3]
    spin.angle[photos] = angles = np.arctan2(turns[:, 2, 0] - turns[:, 0, 2], turns[:, 0, 0] + turns[:, 2, 2])
    rotations = poses[:, :3, :3] @ turn(-angles)
    spin.shake[photos] = Rotation.from_matrix(rotations @ stands.transpose(0, 2, 1)).as_rotvec()
    spin.slide[photos] = rotated(rotations.transpose(0, 2, 1), poses[:, :3, 3]) + spin.center[spin.stand[photos]]


def common_axis(rotations: np.ndarray) -> np.ndarray:
    """The direction (3,), of either sign, that most often stays the same between neighbouring rotations (N, 3, 3)."""
    count = len(rotations)
    flat = rotations.reshape(count, 9)
    near = KDTree(flat).query(flat, list(range(2, min(count, 6) + 1)))[1]
    first = np.append(np.arange(count - 1), np.repeat(np.arange(count), near.shape[1]))
    second = np.append(np.arange(1, count), near)
    steps = Rotation.from_matrix(rotations[first].transpose(0, 2, 1) @ rotations[second]).as_rotvec()
    sizes = np.linalg.norm(steps, axis=1)
    axes, weight = steps / np.maximum(sizes, 1e-12)[:, None], np.minimum(sizes, 0.2)

    def agreement(axis: np.ndarray) -> np.ndarray:
        return weight / (1 + (1 - (axes @ axis) ** 2) / 0.05**2) ** 2

    axis = max(axes[:: len(axes) // 300 + 1], key=lambda axis: agreement(axis).sum())
    for _ in range(5):
        axis = np.linalg.eigh((steps.T * agreement(axis)) @ steps)[1][:, -1]
    return axis


def _group(poses: np.ndarray, up: np.ndarray, background: np.ndarray, lens: np.ndarray) -> np.ndarray:
    """Stands (N,) in order of appearance: by background where there is one, and otherwise by tilt and height."""
    tilts, places = poses[:, :3, :3] @ up, centers(poses)
    # The cameras look at the object, so the point nearest to their axes tells how far away it is.
    across = np.eye(3) - poses[:, 2, :3, None] * poses[:, 2, None, :3]
    target = np.linalg.lstsq(across.sum(0), rotated(across, places).sum(0))[0]
    heights = places @ up / np.median(np.linalg.norm(places - target, axis=1))
    known = background >= 0
    shared = known & (background[:, None] == background)
    # A logo or a dirty sensor is the same from every stand, so even a shared background is checked.
    slack = np.where(shared, 3, 1)
    alike = (tilts @ tilts.T > np.cos(slack * _SAME_TILT)) & (np.abs(heights[:, None] - heights) < slack * _SAME_HEIGHT)
    label = csgraph.connected_components(
        alike & (background[:, None] == background) & (shared | (lens[:, None] == lens)), directed=False
    )[1]
    for k in np.unique(label[~known]):  # a background may be recognised in only some of a stand's photos
        if (votes := (alike & (lens[:, None] == lens))[label == k].sum(0) * known).any():
            label[label == k] = label[votes.argmax()]
    _, first, stand = np.unique(label, return_index=True, return_inverse=True)
    return np.argsort(np.argsort(first))[stand]


def _pivot(poses: np.ndarray, up: np.ndarray, stand: np.ndarray) -> np.ndarray:
    """The point (3,) that stays in place in each stand's pictures, at the height that the cameras look at."""
    means = np.stack([poses[stand == k].mean(0) for k in range(stand.max() + 1)])
    change, aims = (poses - means[stand])[:, :3], poses[:, :2].reshape(-1, 4)
    level = (change[:, :, :3] @ (np.eye(3) - np.outer(up, up))).reshape(-1, 3)
    pivot = np.linalg.lstsq(level, -change[:, :, 3].ravel(), rcond=1e-6)[0]
    slope = aims[:, :3] @ up
    return pivot - up * (slope @ moved(poses, pivot)[:, :2].ravel()) / max(slope @ slope, 1e-9)
