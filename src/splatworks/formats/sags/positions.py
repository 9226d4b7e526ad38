"""The code of the anchors' positions: an octree, level by level."""

import numpy as np

from splatworks.formats.reading import Damaged
from splatworks.formats.sags.entropy import Adaptive, Stream
from splatworks.geometry import octree
from splatworks.geometry.compact import MIDDLE, ROOT_LEVEL

_PATTERNS, _SIDES = np.arange(256), np.arange(8)
_CHILDREN = np.bitwise_count(_PATTERNS).astype(np.int64)
# Row s has every pattern as it looks after the reflection that takes side s to side 0. Doing it twice undoes it.
_MIRRORED = ((_PATTERNS[:, None] >> (_SIDES ^ _SIDES[:, None, None]) & 1) << _SIDES).sum(2)
_KINDS = 18  # twice the number of children, and one more if the node holds a point


def code_positions(stream: Stream, count: int, layers: list[np.ndarray] | None = None) -> np.ndarray:
    """The `count` positions in breadth-first order. A writer gives the `layers` of their octree."""
    patterns = Adaptive(stream, 32 * (np.arange(9).repeat(8)[:, None] == _CHILDREN))
    centers, sides, above = np.full((1, 3), MIDDLE), np.zeros(1, np.int64), np.zeros(1, np.int64)
    found, left = [], count
    for level in range(ROOT_LEVEL, -1, -1):
        symbols = layers[ROOT_LEVEL - level] if layers else np.zeros(len(centers), np.int64)
        siblings, pattern = _MIRRORED[sides, above], _MIRRORED[sides, symbols % octree.HOLDS]
        touching = (siblings >> 1 & 3) | (siblings >> 2 & 4)  # the siblings across each axis
        kinds = Adaptive(stream, np.full((24, _KINDS), 4))
        context = 4 * _CHILDREN[siblings].clip(max=5) + _CHILDREN[touching]
        children, holds = np.divmod(kinds.code(2 * _CHILDREN[pattern] + symbols // octree.HOLDS, context), 2)
        pattern[children > 0] = patterns.code(pattern[children > 0], (8 * children + touching)[children > 0])
        found.append(centers[holds > 0])
        left, symbols = left - len(found[-1]), _MIRRORED[sides, pattern]
        if _CHILDREN[symbols].sum() > left:  # each node leads to a point
            break
        centers, parents, sides = octree.children(centers, symbols, level)
        if not len(centers):
            if not left:
                return np.concatenate(found)
            break
        above = symbols[parents]
    raise Damaged(f"its octree does not hold {count} anchors")
