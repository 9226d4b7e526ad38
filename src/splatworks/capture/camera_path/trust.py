"""Telling the background from what moves in front of it, by the picture's motion alone.

Features that have long moved with the background decide what the background does next, so a bus may fill the view
without taking over. Where there is no history, the rim of the frame counts for more than its middle. Votes go by area,
so a few marks on a plain wall outweigh the many corners of a person before it.
"""

import numpy as np

from splatworks.capture.camera_path.robust import agreement, quantile

MEMORY = 8  # frames
_GUESSES = 48
_LEAST_SCALE = 0.3  # pixels a frame
_STEEP = 2.0  # pixels a frame, from the middle to the rim
_NODES = np.linspace(-1, 1, 16)  # at which the frame's area is shared out
_REACH = 0.15  # of a feature's claim to the area around it, in half frames
_SPARSE = 0.01  # share of the mean density below which a feature gains no more by being alone


class Jury:
    """The records of `count` features in frames of `size` (2,) pixels, by slot.

    Attributes:
        ages: (count,) how many steps each has been judged on.
        stray: (count,) how far it has lately been from the background's motion, squared, in units of what is usual.
        firmness: (count,) from 0 to 1: how clear a corner it is.
    """

    def __init__(self, count: int, size: np.ndarray, random: np.random.Generator) -> None:
        self.ages, self.stray, self.firmness = np.zeros((3, count))
        self._size, self.random = size, random

    def trust(self, slots: np.ndarray) -> np.ndarray:
        """(M,) from 0 to 1: that each is background."""
        return np.where(self.ages[slots] > 0, 1 / (1 + self.stray[slots]) ** 2, 0.1).astype(np.float32)

    def votes(self, slots: np.ndarray, xy: np.ndarray) -> np.ndarray:
        """(M,) the say that features at pixels `xy` (M, 2) have in what the background does."""
        record = np.minimum(self.ages[slots] + 0.3, MEMORY) / (1 + self.stray[slots]) ** 2
        return claims(xy, self.firmness[slots], self._size) * record

    def judge(self, slots: np.ndarray, before: np.ndarray, after: np.ndarray) -> None:
        """Add a step between pixels (M, 2) to the records."""
        stray = _strays(2 * after / self._size - 1, after - before, self.votes(slots, after), self._size, self.random)
        self.ages[slots] += 1
        self.stray[slots] += (np.minimum(stray, 50) - self.stray[slots]) / np.minimum(self.ages[slots], MEMORY)


def claims(xy: np.ndarray, firmness: np.ndarray, size: np.ndarray | tuple[int, int]) -> np.ndarray:
    """(M,) the say of features at pixels `xy` (M, 2) that have no record."""
    where = 2 * xy / size - 1
    return _rim_weight(where) * _areas(where, firmness)


def _rim_weight(where: np.ndarray) -> np.ndarray:
    """How likely features at `where` (..., 2), from -1 to 1 across the frame, are to be background."""
    return 0.15 + 0.85 * np.minimum(1.2 * where[..., 0] ** 2 + 0.5 * where[..., 1] ** 2, 1)


def _areas(where: np.ndarray, firmness: np.ndarray) -> np.ndarray:
    """How much of the frame each feature at `where` (M, 2) stands for. Neighbours share it by `firmness` (M,)."""
    across, down = np.exp(-0.5 * ((where.T[..., None] - _NODES) / _REACH) ** 2)
    areas = firmness
    for _ in range(2):  # the second round gives a gap to the lone feature beside it, not to the crowd's edge
        crowds = (across.T * areas) @ down
        areas = areas * ((across @ (1 / (crowds + _SPARSE * crowds.mean()))) * down).sum(1)
    return areas


def _strays(
    where: np.ndarray, flow: np.ndarray, weights: np.ndarray, size: np.ndarray, random: np.random.Generator
) -> np.ndarray:
    """How far each feature's `flow` (M, 2) is from the background's, squared, in units of what is usual."""
    x, y = where.T.astype(float)
    # A turn moves the rim faster than the middle, by an amount that depends on the lens and the shutter.
    shift = np.array([quantile(axis, weights) for axis in flow.T])
    speed, rays = float(np.hypot(*shift)), where * size / (1.6 * size.max())
    flow, least = flow - 0.85 * rays * (rays @ shift)[:, None], max(_LEAST_SCALE, 0.05 * speed)
    # The curved terms are held back, or they would bend round a large subject.
    stiffness = np.diag([1e-9, 1e-6, 1e-6, *[3e-3 / (1 + (speed / 6) ** 2)] * 3])
    terms = np.stack([np.ones_like(x), x, y, x * x, x * y, y * y], 1)
    picks = random.choice(len(x), (_GUESSES, 3), p=weights / weights.sum())
    chosen = terms[picks, :3]
    across = chosen.transpose(0, 2, 1)
    guesses = np.linalg.solve(across @ chosen + 1e-6 * np.eye(3), across @ flow[picks])
    guesses[::3, 0], guesses[::3, 1:] = flow[picks[::3, 0]], 0  # a plain shift takes only one lucky pick
    errors = terms[:, :3] @ guesses - flow
    errors = errors[..., 0] ** 2 + errors[..., 1] ** 2
    slopes = (guesses[:, 1:] ** 2).sum((1, 2))  # a steep guess may just be a bridge from a subject to the background
    squares = errors[np.argmax(1 / (1 + errors / least**2) @ weights * (1 - 0.5 * slopes / (slopes + _STEEP**2)))]
    for _ in range(3):
        scale = max(least, 3 * quantile(squares, weights, 0.35) ** 0.5)
        weighted = terms.T * (weights * agreement(squares, scale))
        normal = weighted @ terms + weighted[0].sum() * stiffness
        squares = ((terms @ np.linalg.solve(normal, weighted @ flow) - flow) ** 2).sum(1)
    return squares / scale**2
