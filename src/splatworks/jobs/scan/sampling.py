"""Choosing a few of many."""

from collections.abc import Sequence
from typing import Any, cast

import numpy as np

from splatworks.geometry.camera import Camera


def some[Items: Sequence[Any] | np.ndarray](items: Items, count: int) -> Items:
    """At most `count` of them, at even steps."""
    return cast(Items, items[:: -(-len(items) // count)])


def all_around(cameras: Sequence[Camera], count: int) -> list[int]:
    """The indices, ascending, of at most `count` cameras that look in the most different directions.

    Even steps would miss whole heights where several cameras take turns.
    """
    directions = np.array([camera.cam_from_world[2, :3] for camera in cameras])
    chosen, closeness = [], np.full(len(cameras), -1.0)
    for _ in range(min(count, len(cameras))):
        chosen.append(index := int(closeness.argmin()))
        closeness = np.maximum(closeness, directions @ directions[index])
        closeness[index] = np.inf
    return sorted(chosen)
