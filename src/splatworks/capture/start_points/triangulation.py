"""Points from rays that are known to meet."""

import numpy as np

_MIN_ANGLE = np.radians(0.75)  # between two rays; below this, depth is mostly noise


def intersect(
    point: np.ndarray, origins: np.ndarray, directions: np.ndarray, tolerance: np.ndarray, count: int
) -> tuple[np.ndarray, np.ndarray]:
    """Where the rays of each of `count` points meet, (count, 3), and whether that can be trusted, (count,).

    Args:
        point: (M,) the point that each ray belongs to.
        origins, directions: (M, 3) in the world; directions of length 1.
        tolerance: (M,) radians by which a ray may miss, in the root mean square over a point's rays.
    """

    def total(values: np.ndarray) -> np.ndarray:
        return np.bincount(point, values, count)

    middle = origins[0] if len(origins) else np.zeros(3)  # geo-referenced coordinates would drown the sums
    o, d = np.ascontiguousarray((origins - middle).T), np.ascontiguousarray(directions.T)
    rays = np.maximum(np.bincount(point, minlength=count), 1)
    spread = 1 - sum(total(axis) ** 2 for axis in d) / rays**2  # for two rays, the squared sine of half their angle
    sound = (rays >= 2) & (spread > np.sin(_MIN_ANGLE / 2) ** 2)

    feet = o - d * (o * d).sum(0)
    weight = np.ones(len(point))
    for _ in range(2):  # the second round weighs by distance, so that it is angles that are least
        normal = np.empty((3, 3, count))
        for i, j in zip(*np.triu_indices(3), strict=True):
            normal[i, j] = normal[j, i] = total(weight * (float(i == j) - d[i] * d[j]))
        adjugate = np.cross(normal[[1, 2, 0]], normal[[2, 0, 1]], axis=1)
        determinant = (adjugate[0] * normal[0]).sum(0)
        sound &= determinant > 0
        xyz = (adjugate * np.stack([total(weight * foot) for foot in feet])).sum(1) / np.where(sound, determinant, 1)
        offset = xyz.take(point, axis=1) - o
        weight = 1 / np.maximum((offset**2).sum(0), 1e-30)
    along = (offset * d).sum(0)
    missed = total((1 - along**2 * weight) / tolerance**2) / rays
    return xyz.T + middle, sound & (missed < 1) & (total(along <= 0) == 0)
