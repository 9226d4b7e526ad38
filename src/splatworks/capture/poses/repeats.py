"""Photos that nearly repeat the one before, as the frames of a video do.

A point that hundreds of photos see costs the mappers the square of that number, and photos that are so close measure
depth poorly. So only key photos are mapped, and each of the others is placed by the points of the keys around it.
"""

from collections.abc import Callable, Hashable, Sequence
from concurrent.futures import Executor
from functools import lru_cache

import numpy as np

from splatworks import progress
from splatworks.capture.poses.features import Features
from splatworks.capture.poses.vocabulary import Filed, learn_words, match_filed

Links = dict[int, np.ndarray]  # by key, a repeat's matches (M, 2): the key's feature, and its own

ALL_KEYS_UP_TO = 200  # photos
_SHARE, _LEAST = 0.4, 100  # of its features, and the number, that a repeat matches in the key before it
_LONGEST = 12  # photos from one key to the next
_STRETCH = 4 * _LONGEST  # photos that one thread goes through


def find_repeats(
    features_of: Callable[[int], Features], lenses: Sequence[Hashable], pool: Executor, seed: int
) -> dict[int, Links]:
    """The photos that are no keys. `lenses` are equal for photos that share one."""
    count, repeats = len(lenses), dict[int, Links]()
    if count <= ALL_KEYS_UP_TO:
        return repeats
    words = learn_words(lambda i: features_of(i).descriptors, count, seed)

    def among(first: int) -> dict[int, Links]:
        filed = lru_cache(2 * _LONGEST)(lambda i: Filed.of(features_of(i).descriptors, words))
        return _between(first, min(first + _STRETCH, count - 1), filed, lenses)

    with progress.task("Choosing key photos", count) as update:
        for done, found in enumerate(pool.map(among, range(0, count - 1, _STRETCH)), 1):
            repeats |= found
            update(done * _STRETCH)
    return repeats


def _between(key: int, last: int, filed: Callable[[int], Filed], lenses: Sequence[Hashable]) -> dict[int, Links]:
    """Both ends are keys. So is the last of each run of repeats, which keeps each key well linked to the next."""
    repeats = {}
    while key < last:
        run = {}
        for i in range(key + 1, min(key + _LONGEST, last) + 1):
            matches = match_filed(filed(key), filed(i)) if lenses[i] == lenses[key] else np.zeros((0, 2), np.uint32)
            if len(matches) < max(_LEAST, _SHARE * len(filed(i).descriptors)):
                break
            run[i] = matches
        following = max(run, default=key + 1)
        for i in range(key + 1, following):
            repeats[i] = {key: run[i], following: match_filed(filed(following), filed(i))}
        key = following
    return repeats
