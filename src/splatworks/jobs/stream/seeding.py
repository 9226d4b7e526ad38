"""New splats for what the cameras see and the scene lacks."""

import numpy as np

from splatworks.capture.start_points.neighbours import directions
from splatworks.geometry import moving
from splatworks.geometry.splats import SH_DC
from splatworks.jobs.stream.backdrop import Backdrop
from splatworks.jobs.stream.studio import Shots
from splatworks.training.seeding import START_LOGIT

_SIZE = 1.5  # pixels
_DEPTHS = 128  # tried along each ray
_FARTHEST = 3.0  # typical distances
_RAYS_AT_ONCE = 2000
_MISSES = 0.15  # cameras that may see no change at a point, for each one that does
_ALIKE = 25.0  # levels of 255


def seeds(
    backdrop: Backdrop,
    shots: Shots,
    changes: list[np.ndarray],
    wanted: dict[int, np.ndarray],
    *,
    count: int,
    random: np.random.Generator,
) -> np.ndarray:
    """Up to `count` round, faint splats (N, FIELDS) behind pixels of the `wanted` glances.

    Each lies where its ray runs through the changes that the other cameras see, and their colours agree best.
    """
    studio, pixels = backdrop.studio, {view: np.flatnonzero(mask) for view, mask in wanted.items()}
    share = min(1.0, count / max(1, sum(map(len, pixels.values()))))
    rays = [np.zeros((0, 10))]
    for view, flat in pixels.items():
        flat, camera, tint = flat[random.random(len(flat)) < share], studio.glances[view], studio.tints[view]
        along = directions(camera, np.column_stack([flat % camera.width, flat // camera.width]) + 0.5)
        color = (shots.glances[view].reshape(-1, 3)[flat] / 255 - tint[:, 3]) @ np.linalg.pinv(tint[:, :3]).T
        far = np.minimum(backdrop.plates[view].depth[flat], _FARTHEST * studio.typical_distance)
        rays.append(np.column_stack([np.broadcast_to(camera.center, along.shape), along, color, far]))
    everything = np.concatenate(rays).astype(np.float32)
    found = [np.zeros((0, 7))]
    for first in range(0, len(everything), _RAYS_AT_ONCE):
        found.append(_search(backdrop, shots, changes, wanted, everything[first : first + _RAYS_AT_ONCE], random))
    xyz, color, depth = np.hsplit(np.concatenate(found), [3, 6])
    values = np.zeros((len(xyz), moving.FIELDS), np.float32)
    values[:, moving.MEANS], values[:, moving.COLOR] = xyz, (color - 0.5) / SH_DC
    values[:, moving.WXYZ.start], values[:, moving.OPACITY] = 1, START_LOGIT
    values[:, moving.LOG_SCALES] = np.log(_SIZE * studio.pixel_angle * depth)
    return values


def _search(
    backdrop: Backdrop,
    shots: Shots,
    changes: list[np.ndarray],
    wanted: dict[int, np.ndarray],
    rays: np.ndarray,
    random: np.random.Generator,
) -> np.ndarray:
    """From rows of (origin, direction, colour, farthest depth) to those of (point, colour, depth), for some rays."""
    studio, (origins, along, colors, far) = backdrop.studio, np.hsplit(rays, [3, 6, 9])
    shares = (np.arange(_DEPTHS) + random.random((len(rays), 1))).astype(np.float32) / _DEPTHS
    depths = studio.near + (far - studio.near) * shares
    xyz = (origins[:, None] + depths[..., None] * along[:, None]).reshape(-1, 3)
    units = along / np.linalg.norm(along, axis=1, keepdims=True)
    hits, misses, asked, score = np.zeros((4, len(xyz)), np.float32)
    alive = np.arange(len(xyz))
    for view in random.permutation(len(studio)).tolist():
        seen, pixels = backdrop.sees(view, xyz[alive])
        hit, seen = changes[view].ravel()[pixels], alive[seen]
        misses[seen] += ~hit
        seen, pixels, tint = seen[hit], pixels[hit], studio.tints[view]
        expected = 255 * (np.einsum("ij,nj->ni", tint[:, :3], colors) + tint[:, 3])
        gap = np.abs(shots.glances[view].reshape(-1, 3)[pixels] - expected[seen // _DEPTHS]).sum(1) / (3 * _ALIKE)
        facing = np.einsum("nj,j->n", units, studio.cameras[view].cam_from_world[2, :3]).clip(min=0)
        score[seen] += 0.25 + facing[seen // _DEPTHS] * np.exp(-gap * gap)
        hits[seen] += 1
        if view in wanted:
            asked[seen] += wanted[view].ravel()[pixels]
        alive = alive[misses[alive] <= _MISSES * len(studio) / 2]
    sound = (hits >= min(4, len(studio))) & (asked >= 2) & (misses <= _MISSES * hits)
    sound &= misses <= _MISSES * len(studio) / 2
    score = np.where(sound, score - misses, -np.inf).reshape(depths.shape)
    found = np.flatnonzero(sound.reshape(depths.shape).any(1))
    best = found * _DEPTHS + score[found].argmax(1)
    return np.column_stack([xyz[best], colors[found], depths.ravel()[best]])
