"""SAGS decoding as docs/sags-format.md states it, plainly and in float64, and random scenes to try it on."""

import itertools
import math

import numpy as np
import torch

from splatworks.geometry import octree
from splatworks.geometry.compact import MIDDLE, CompactScene, Frame, nearest_count
from splatworks.geometry.neighbours import nearest_neighbours
from splatworks.geometry.splats import SH_DC, Splats

SHAPES = (32, 64), (32, 16), (16, 16), (32, 32), (16, 16), (64, 16)
WEIGHTS = sum(a * b for a, b in SHAPES)


def decode(inputs, centers, reach, gap, weights, distance, eye):
    """Splats from rows (P, 32) of position, bounds, features and encoding, for a camera at `eye`."""
    parts = weights.split([a * b for a, b in SHAPES])
    first, straight, *seconds, last = (part.view(shape) for part, shape in zip(parts, SHAPES, strict=True))
    line = centers - torch.as_tensor(eye)
    length = line.norm(dim=1, keepdim=True)
    view = line / length, (length - distance) / (length + distance), torch.ones_like(length), gap[:, None]
    x = torch.cat([inputs[:, 6:], *view], 1)
    out = x @ straight + ((x @ first).relu() @ torch.block_diag(*seconds)).relu() @ last
    return Splats(
        inputs[:, :3] + reach[:, None] * (2 * out[:, :3].sigmoid() - 1),
        out[:, 6:10],
        inputs[:, 3:6] + out[:, 3:6].sigmoid().log(),
        out[:, 10],
        (out[:, None, 11:14].sigmoid() - 0.5) / SH_DC,
    )


def nearest(positions, count):
    """By brute force on Python's unbounded integers."""
    points = positions.tolist()

    def others(i):
        squares = [sum((a - b) ** 2 for a, b in zip(points[i], point, strict=True)) for point in points]
        return [j for _, j in sorted(zip(squares, itertools.count())) if j != i][:count]

    return np.array([others(i) for i in range(len(points))])


def local_features(xyz, features, neighbours):
    listers = [[j, *(m for m, row in enumerate(neighbours) if j in row)] for j in range(len(xyz))]
    contrast = torch.stack([(features[j] - features[group]).amax(0) for j, group in enumerate(listers)])
    closeness = 1 / (xyz[neighbours] - xyz[:, None]).norm(dim=2)
    return 0.5 * ((closeness / closeness.sum(1, keepdim=True))[..., None] * contrast[neighbours]).mean(1)


def encoding(offset, grid):
    """Of one point's offset from the centre, in radii."""
    reach, rows = max(1, np.abs(offset).max()), grid.shape[1]
    found = np.zeros(grid[:, 0].shape)
    for level, corner in itertools.product(range(4), itertools.product((0, 1), repeat=3)):
        place = (offset * (2 - 1 / reach) / reach + 2) * 0.7 * math.sqrt(rows) / 2**level
        x, y, z = cell = [math.floor(p) + c for p, c in zip(place, corner, strict=True)]
        row = (x ^ y * 2654435761 ^ z * 805459861) % 2**31 % rows
        found[level] += np.prod(1 - np.abs(place - cell)) * grid[level, row]
    return found.ravel()


def splats_of(scene, eye):
    frame = scene.frame
    offsets = (scene.positions - 2**30) * frame.spacing
    xyz = torch.tensor(offsets + frame.center)
    values = torch.tensor(scene.codes * 2.0 ** scene.octaves[:, None] * scene.steps)
    if scene.neighbours:
        values[:, 3:] += local_features(xyz, values[:, 3:], nearest(scene.positions, scene.neighbours))
    encoded = torch.tensor(np.array([encoding(offset / frame.radius, scene.grid) for offset in offsets]))
    reach = torch.tensor([[math.gcd(x, 2**31) * frame.spacing] for x in scene.positions[:, 0].tolist()])
    links = {tuple(sorted((i, j))) for i, row in enumerate(nearest(scene.positions, scene.midpoints)) for j in row}
    pairs = torch.tensor([(i, i) for i in range(len(xyz))] + sorted(links))
    points = torch.cat([xyz, values, encoded, reach], 1)[pairs].mean(1)
    length = (xyz[pairs[:, 0]] - xyz[pairs[:, 1]]).norm(dim=1)
    gap = length / (length + points[:, 3:6].amax(1).exp())
    weights = torch.tensor(scene.weights.astype(float))
    return decode(points[:, :32], points[:, :3], points[:, 32], gap, weights, frame.distance, eye)


def patterned(count, modulus, salt):
    """Whole numbers below `modulus` that look random, and are the same with any version of any library."""
    return np.array([pow(48271, 1 + i + 100_003 * salt, 2**31 - 1) % modulus for i in range(count)], np.int64)


def patterned_scene(count, *, neighbours=10, midpoints=0, rows=37, spread=6):
    """Up to `count` anchors within a unit of the origin, on cells of four sizes, so that distances often tie."""
    levels = 13 + patterned(count, 4, 0)[:, None]
    positions = (MIDDLE - 2**19 + patterned(3 * count, 2**20, 1).reshape(-1, 3) >> levels | 1) << levels
    positions = positions[octree.build(positions)[1]]
    count = len(positions)
    codes = patterned(13 * count, 2 * spread + 1, 2).reshape(-1, 13) - spread
    octaves = patterned(count, 3, 3)
    codes[:, :3] -= 64 >> octaves[:, None]
    return CompactScene(
        Frame(np.array([0.125, 0, -0.25]), 2.0**-19, 0.5, 3.0),
        positions,
        nearest_neighbours(positions, nearest_count(neighbours, midpoints)),
        octaves,
        codes.astype(np.int32),
        np.array([1 / 32] * 3 + [1 / 8] * 10, np.float32),
        (patterned(16 * rows, 3, 4).reshape(4, rows, 4) - 1).astype(np.int8),
        ((patterned(WEIGHTS, 33, 5) - 16) / 64).astype(np.float16),
        neighbours,
        midpoints,
        np.array([1e6, 0, -2.5]),
        False,
    )
