"""The start cloud: its frame, and midpoints where the surface is flat, which structure from motion leaves bare."""

import numpy as np

from splatworks.capture.types import Points
from splatworks.geometry.compact import MIDDLE, Frame
from splatworks.geometry.neighbours import nearest_neighbours, unique_pairs

CURVATURE_NEIGHBOURS, OTHER_MIDPOINTS = 10, 2
MERGE_LEVEL = 4  # points that share a cell of this level count as one
_FARTHEST = 1e4  # scene sizes; what lies beyond is pulled in, so that one stray point cannot coarsen the lattice


def frame_for(xyz: np.ndarray, centers: np.ndarray) -> Frame:
    """For points (N, 3) and the cameras' centres (V, 3)."""
    center = np.median(xyz, axis=0)
    offsets = np.abs(xyz - center).max(1)
    distance = float(np.median(np.linalg.norm(xyz[:: len(xyz) // 256 + 1, None] - centers, axis=2))) or 1.0
    radius = max(float(np.quantile(offsets, 0.75)), distance / _FARTHEST)
    return Frame(center, 4 * float(np.clip(offsets.max(), distance, _FARTHEST * distance)) / MIDDLE, radius, distance)


def curvatures(xyz: np.ndarray, nearest: np.ndarray) -> np.ndarray:
    """(N,), the least singular value's share in each neighbourhood: 0 on a plane, and at most a third."""
    around = xyz[nearest] - xyz[nearest].mean(1, keepdims=True)
    singular = np.sqrt(np.linalg.eigvalsh(around.transpose(0, 2, 1) @ around).clip(0))
    return singular[:, 0] / (singular.sum(1) + 1e-300)


def densified(points: Points, frame: Frame, flat_midpoints: int, limit: int, random: np.random.Generator) -> Points:
    """The cloud and its midpoints, at most `limit` in all. Where they must be cut, flat points' midpoints go last."""
    distinct = np.unique(frame.to_lattice(points.xyz, MERGE_LEVEL), axis=0, return_index=True)[1]
    kept = random.permutation(distinct if len(distinct) > 1 else np.arange(2))[:limit]
    xyz, rgb = points.xyz[kept], points.rgb[kept]
    if not flat_midpoints or len(xyz) == limit:
        return Points(xyz, rgb)
    nearest = nearest_neighbours(frame.to_lattice(xyz), max(flat_midpoints, CURVATURE_NEIGHBOURS))
    curvature = curvatures(xyz, nearest[:, :CURVATURE_NEIGHBOURS])
    is_flat = curvature < curvature.mean() - curvature.std()
    counts = np.where(is_flat, flat_midpoints, min(flat_midpoints, OTHER_MIDPOINTS))
    pairs = random.permutation(unique_pairs(nearest, np.arange(nearest.shape[1]) < counts[:, None]))
    pairs = pairs[np.argsort(~is_flat[pairs].any(1), kind="stable")][: limit - len(xyz)]
    return Points(np.concatenate([xyz, xyz[pairs].mean(1)]), np.concatenate([rgb, rgb[pairs].mean(1).astype(np.uint8)]))
