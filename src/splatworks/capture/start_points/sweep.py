"""Depth maps by plane sweep: a view is compared with its partners on planes parallel to its picture."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from splatworks.capture.start_points.neighbours import directions
from splatworks.geometry.camera import Camera

PLANES = 96
_WINDOW = (7, 7)
_NOISE = 0.5  # variance of grey levels that counts as no texture
_AT_ONCE = 4  # planes to a call: enough to hide Python, few enough to stay in the cache


@dataclass(frozen=True, eq=False)
class Shot:
    """A small picture: `rgb` (H, W, 3) uint8; `solid` is False in empty space and `usable` also where masked."""

    camera: Camera
    rgb: np.ndarray
    solid: np.ndarray
    usable: np.ndarray


@dataclass(frozen=True, eq=False)
class DepthMap:
    """What a sweep found for each pixel, all (H, W).

    Attributes:
        depth: NaN where nothing matched.
        score: the correlation there, at most 1.
        agreeing: how many partners found that depth on their own.
        step: the inverse depth from one plane to the next.
    """

    shot: Shot
    depth: np.ndarray
    score: np.ndarray
    agreeing: np.ndarray
    step: float

    def points(self, where: np.ndarray) -> np.ndarray:
        """World points (N, 3) of the pixels `where` (H, W) is True."""
        camera = self.shot.camera
        return camera.center + directions(camera, np.argwhere(where)[:, ::-1] + 0.5) * self.depth[where][:, None]


def sweep(shot: Shot, partners: Sequence[Shot], near: float, far: float) -> DepthMap:
    """The depth between `near` and `far` at which each pixel's surroundings correlate best with two partners."""
    import cv2

    def gray(of: Shot) -> np.ndarray:
        return cv2.cvtColor(of.rgb.astype(np.float32), cv2.COLOR_RGB2GRAY) - 128

    height, width = shot.usable.shape
    inverse_depths = np.linspace(1 / far, 1 / near, PLANES)
    correlation = _Correlation(np.tile(gray(shot), (_AT_ONCE, 1)))
    first, second = np.zeros((2, PLANES, height, width), np.float32)  # the two best scores: others may be occluded
    warped, lesser = np.empty((2, _AT_ONCE, height, width), np.float32)
    picks = []
    for partner in partners:
        source = np.where(partner.usable | ~partner.solid, gray(partner), np.float32(0))
        homographies = _homographies(shot.camera, partner.camera, inverse_depths)
        best, pick = np.zeros((height, width), np.float32), np.zeros((height, width), np.uint8)
        for start in range(0, PLANES, _AT_ONCE):
            planes = slice(start, start + _AT_ONCE)
            for homography, out in zip(homographies[planes], warped, strict=True):
                cv2.warpPerspective(source, homography, (width, height), out, cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP)
            scores = correlation.of(warped.reshape(-1, width)).reshape(warped.shape)
            np.maximum(second[planes], np.minimum(first[planes], scores, out=lesser), out=second[planes])
            np.maximum(first[planes], scores, out=first[planes])
            for plane, score in enumerate(scores, start):
                np.maximum(pick, (score > best) * np.uint8(plane), out=pick)
                np.maximum(best, score, out=best)
        picks.append(pick)

    volume = np.divide(np.add(first, second, out=first), 2, out=first) if len(partners) > 1 else first
    peak = volume.argmax(0)
    before, score, after = np.take_along_axis(volume, np.clip(peak + np.arange(-1, 2)[:, None, None], 0, PLANES - 1), 0)
    between = peak + 0.5 * (after - before) / np.maximum(2 * score - before - after, 1e-6)  # the parabola's top
    step = float(inverse_depths[1] - inverse_depths[0])
    found = shot.usable & (peak > 0) & (peak < PLANES - 1) & (score > 0.4)
    found[:2] = found[-2:] = False  # windows here reach into the plane stacked above or below
    depth = 1 / np.where(found, 1 / far + step * between, np.nan)
    return DepthMap(shot, depth, score, (np.abs(np.array(picks) - peak) <= 1).sum(0), step)


class _Correlation:
    """Of the windows of one float32 picture with those of others. It reuses its arrays, as new ones cost more."""

    def __init__(self, own: np.ndarray) -> None:
        self._own, self._room = own, np.empty((4, *own.shape), np.float32)
        self._mean = _window_mean(own)
        self._scale = 1 / np.sqrt(_window_mean(own * own) - self._mean**2 + _NOISE)

    def of(self, theirs: np.ndarray) -> np.ndarray:
        """At most 1, and valid until the next call."""
        mean, covariance, variance, product = self._room
        _window_mean(theirs, mean)
        _window_mean(np.multiply(self._own, theirs, out=product), covariance)
        covariance -= np.multiply(self._mean, mean, out=product)
        _window_mean(np.square(theirs, out=product), variance)
        variance -= np.square(mean, out=product)
        variance += _NOISE
        covariance *= self._scale
        return np.divide(covariance, np.sqrt(variance, out=variance), out=covariance)


def _window_mean(image: np.ndarray, out: np.ndarray | None = None) -> np.ndarray:
    import cv2

    return cv2.blur(image, _WINDOW, out)


def _homographies(camera: Camera, other: Camera, inverse_depths: np.ndarray) -> np.ndarray:
    """Maps (D, 3, 3) from the array indices of `camera` to those of `other`, by way of planes at (D,) depths."""

    def intrinsics(of: Camera) -> np.ndarray:
        return np.array([[of.fx, 0, of.cx - 0.5], [0, of.fy, of.cy - 0.5], [0, 0, 1]])

    rotation = other.cam_from_world[:3, :3]
    through_plane = np.tile(rotation @ camera.cam_from_world[:3, :3].T, (len(inverse_depths), 1, 1))
    through_plane[:, :, 2] += np.outer(inverse_depths, rotation @ (camera.center - other.center))
    return intrinsics(other) @ through_plane @ np.linalg.inv(intrinsics(camera))
