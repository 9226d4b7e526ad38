"""Points from posed pictures: matched features tell the range of depths, and plane sweeps fill it."""

from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from splatworks import progress
from splatworks.capture.poses.features import Features, detect, match
from splatworks.capture.start_points.neighbours import FEATURE_PIXELS, Layout, directions, inside, shrunk
from splatworks.capture.start_points.sweep import DepthMap, Shot, sweep
from splatworks.capture.start_points.triangulation import intersect
from splatworks.capture.types import Picture, Points
from splatworks.geometry.camera import Camera
from splatworks.threads import in_order, in_threads

MAX_POINTS = 40_000
_SWEEP_PIXELS = 22_000
_FEATURES = 1500
_PARTNERS = 4
_FEWEST_MAPS, _MOST_MAPS = 32, 128


class _Cloud(NamedTuple):
    """Points (N, 3) with their colours (N, 3) and the width (N,) in the world of the pixel that found each."""

    xyz: np.ndarray
    rgb: np.ndarray
    pixel: np.ndarray


_NOTHING = _Cloud(np.zeros((0, 3)), np.zeros((0, 3), np.uint8), np.zeros(0))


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
    references = layout.spread(_FEWEST_MAPS, min(len(cameras) // 8, _MOST_MAPS), guess)
    shots: dict[int, Shot] = {}

    # `in_order` takes its items on this thread, so pictures may come from a cache of the caller's that has no lock.
    def load(i: int) -> Picture:
        picture = picture_of(i)
        shots[i] = _shot(cameras[i], picture, _SWEEP_PIXELS)
        return picture

    def sweeps(sparse: np.ndarray) -> Iterator[tuple[Shot, list[Shot], float, float]]:
        for i in references:
            near, far = depth_range or _depth_range(cameras[i], sparse, guess)
            if partners := layout.partners(i, 1 / np.linspace(1 / near, 1 / far, 5)[1:-1], _PARTNERS):
                for j in sorted({i, *partners} - set(shots)):
                    load(j)
                yield shots[i], [shots[j] for j in partners], near, far

    with progress.task("Making start points", 3 * len(references)) as update:
        links = sorted({(min(i, j), max(i, j)) for i in references for j in layout.partners(i, [guess], 1)})
        linked = sorted(set().union(*links))
        pictures = ((cameras[i], load(i)) for i in linked)
        features = dict(zip(linked, in_order(lambda job: _features(*job), pictures), strict=True))
        matched = [_NOTHING, *(_triangulate(*features[i], *features[j]) for i, j in links)]
        maps = []
        for found in in_order(lambda job: sweep(*job), sweeps(np.concatenate([cloud.xyz for cloud in matched]))):
            maps.append(found)
            update(len(references) + 2 * len(maps))
        clouds = [*matched, *in_threads(lambda own: _confirmed(own, maps), maps)]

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


def _features(camera: Camera, picture: Picture) -> tuple[Camera, Features]:
    shot = _shot(camera, picture, FEATURE_PIXELS)
    return shot.camera, detect(shot.rgb.transpose(2, 0, 1), shot.usable, _FEATURES, generous=True)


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
