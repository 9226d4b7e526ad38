"""Points from posed pictures: matched features tell the range of depths, and plane sweeps fill it."""

import os
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

import numpy as np

from splatworks import progress
from splatworks.capture.poses.features import Features, detect, match
from splatworks.capture.start_points.neighbours import Layout, directions, inside
from splatworks.capture.start_points.sweep import DepthMap, Shot, sweep
from splatworks.capture.start_points.triangulation import intersect
from splatworks.capture.types import Picture, Points
from splatworks.geometry.camera import Camera

MAX_POINTS = 40_000
FEATURE_PIXELS = 130_000
_SWEEP_PIXELS = 22_000
_PARTNERS = 4


class _Cloud(NamedTuple):
    """Points (N, 3) with their colours (N, 3) and the width (N,) in the world of the pixel that found each."""

    xyz: np.ndarray
    rgb: np.ndarray
    pixel: np.ndarray


_NOTHING = _Cloud(np.zeros((0, 3)), np.zeros((0, 3), np.uint8), np.zeros(0))


def shrunk(camera: Camera, pixels: int) -> Camera:
    """The camera with at most about that many pixels."""
    return camera.downscaled(max(1, (camera.width * camera.height / pixels) ** 0.5))


def stereo_points(
    cameras: Sequence[Camera], picture_of: Callable[[int], Picture], depth_range: tuple[float, float] | None, seed: int
) -> Points:
    """At most MAX_POINTS evenly spread points, perhaps none. `picture_of(i)` may be of any size."""
    layout = Layout(cameras)
    if depth_range and not 0 < depth_range[0] < depth_range[1] < np.inf:
        depth_range = None
    guess = 2 / (1 / depth_range[0] + 1 / depth_range[1]) if depth_range else layout.guess_depth()
    if not guess > 0:
        return Points(_NOTHING.xyz, _NOTHING.rgb)
    references = layout.spread(int(np.clip(len(cameras) // 8, 32, 128)), guess)
    shots: dict[int, Shot] = {}

    def load(i: int) -> Picture:
        picture = picture_of(i)
        shots[i] = _shot(cameras[i], picture, _SWEEP_PIXELS)
        return picture

    # Pictures are fetched on this thread only, since they may come from the caller's cache.
    workers = min(8, os.cpu_count() or 1)
    with progress.task("Making start points", 3 * len(references)) as update, ThreadPoolExecutor(workers) as pool:
        links = {(min(i, j), max(i, j)) for i in references for j in layout.partners(i, [guess], 1)}
        jobs = {
            i: pool.submit(_features, _shot(cameras[i], load(i), FEATURE_PIXELS)) for i in sorted(set().union(*links))
        }
        matched = [_NOTHING, *(_triangulate(*jobs[i].result(), *jobs[j].result()) for i, j in sorted(links))]
        sparse = np.concatenate([cloud.xyz for cloud in matched])

        sweeps = []
        for i in references:
            near, far = depth_range or _depth_range(cameras[i], sparse, guess)
            if partners := layout.partners(i, 1 / np.linspace(1 / near, 1 / far, 5)[1:-1], _PARTNERS):
                for j in sorted({i, *partners} - set(shots)):
                    load(j)
                sweeps.append(pool.submit(sweep, shots[i], [shots[j] for j in partners], near, far))
        maps = []
        for job in sweeps:
            maps.append(job.result())
            update(len(references) + 2 * len(maps))
        clouds = [*matched, *pool.map(lambda own: _confirmed(own, maps), maps)]

    xyz, rgb, pixel = (np.concatenate(parts) for parts in zip(*clouds, strict=True))
    kept = np.random.default_rng(seed).permutation(len(xyz))[: 8 * MAX_POINTS]
    kept = kept[_carve(xyz[kept], [shots[i] for i in references if i in shots])]
    kept = kept[_thin(xyz[kept] - layout.centers[0], pixel[kept])]
    return Points(xyz[kept], rgb[kept])


def _shot(camera: Camera, picture: Picture, pixels: int) -> Shot:
    import cv2

    camera = shrunk(camera.resized(picture.rgb.shape[2], picture.rgb.shape[1]), pixels)

    def resized(plane: np.ndarray | None) -> np.ndarray:
        if plane is None:
            return np.full((camera.height, camera.width), 255, np.uint8)
        return cv2.resize(plane, (camera.width, camera.height), interpolation=cv2.INTER_AREA)

    alpha, counts = resized(picture.alpha), resized(picture.mask) > 250
    rgb = np.stack([resized(plane) for plane in picture.rgb], -1)
    return Shot(camera, rgb, (alpha > 0) | ~counts, (alpha > 127) & counts)


def _features(shot: Shot) -> tuple[Camera, Features]:
    return shot.camera, detect(shot.rgb.transpose(2, 0, 1), shot.usable, 1500)


def _triangulate(first: Camera, in_first: Features, second: Camera, in_second: Features) -> _Cloud:
    """The matches between two views whose rays meet."""
    i, j = match(in_first.descriptors, in_second.descriptors).T
    rays = np.concatenate([directions(first, in_first.xy[i]), directions(second, in_second.xy[j])])
    rays /= np.linalg.norm(rays, axis=1, keepdims=True)
    origins = np.repeat([first.center, second.center], len(i), axis=0)
    tolerance = np.repeat([0.6 / first.fx, 0.6 / second.fx], len(i))
    xyz, sound = intersect(np.tile(np.arange(len(i)), 2), origins, rays, tolerance, len(i))
    sound &= sound.sum() >= 5  # a few meet by chance
    return _Cloud(xyz[sound], in_first.rgb[i[sound]], first.project(xyz[sound])[1] / first.fx)


def _depth_range(camera: Camera, xyz: np.ndarray, guess: float) -> tuple[float, float]:
    """The depths to search: around those of the known points (N, 3) in view, or else widely around the guess."""
    xy, depth = camera.project(xyz)
    depth = depth[inside(camera, xy, depth)]
    if len(depth) < 30:
        return 0.3 * guess, 20 * guess
    near, middle, far = np.percentile(depth, [2, 50, 98])
    # A smooth subject may have no features, so keep the place where the cameras look in range.
    return max(min(0.7 * near, 0.5 * guess), 0.2 * middle), 1.5 * far


def _confirmed(own: DepthMap, maps: Sequence[DepthMap]) -> _Cloud:
    """The pixels of a depth map that other depth maps agree with, or that leave no doubt by themselves."""
    found = np.isfinite(own.depth)
    xyz = own.points(found)
    votes = np.zeros(len(xyz), int)
    others = [other for other in maps if other is not own]
    others.sort(key=lambda other: float(np.linalg.norm(other.shot.camera.center - own.shot.camera.center)))
    for other in others[:16]:
        xy, depth = other.shot.camera.project(xyz)
        seen = np.flatnonzero(inside(other.shot.camera, xy, depth))
        column, row = xy[seen].astype(int).T
        gap = np.abs(1 / other.depth[row, column] - 1 / depth[seen])
        votes[seen] += gap < 0.6 * other.step
    score, agreeing = own.score[found], own.agreeing[found]
    good = (votes >= 3) | ((votes + agreeing >= 4) & (score > 0.6))
    if len(maps) <= 3:  # too few to outvote anything
        good |= (votes == len(others)) & (score > 0.8)
    return _Cloud(xyz[good], own.shot.rgb[found][good], own.depth[found][good] / own.shot.camera.fx)


def _carve(xyz: np.ndarray, shots: Sequence[Shot]) -> np.ndarray:
    """Which points (N,) no view shows to be in empty space."""
    kept = np.ones(len(xyz), bool)
    for shot in shots:
        if not shot.solid.all():
            xy, depth = shot.camera.project(xyz)
            seen = np.flatnonzero(inside(shot.camera, xy, depth))
            column, row = xy[seen].astype(int).T
            kept[seen] &= shot.solid[row, column]
    return kept


def _thin(xyz: np.ndarray, pixel: np.ndarray) -> np.ndarray:
    """Indices of the first point in each cell of a grid that is finer where pixels (N,) are smaller."""
    level = np.round(np.log2(pixel))
    kept, size = np.arange(len(xyz)), 0.5
    while True:
        cell = np.floor(xyz[kept] / (size * 2 ** level[kept, None])).astype(np.int64)
        key = cell @ np.array([1, 1 << 18, 1 << 36]) + (level[kept].astype(np.int64) << 54)
        kept = kept[np.sort(np.unique(key, return_index=True)[1])]
        if len(kept) <= MAX_POINTS:
            return kept
        size *= 1.15
