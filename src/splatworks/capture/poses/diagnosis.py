"""Telling the user why photos could not be placed."""

from collections.abc import Iterable, Sequence
from pathlib import Path

import numpy as np

from splatworks.capture.poses.pairs import FIRM, MIN_INLIERS, Pair
from splatworks.errors import SplatworksError
from splatworks.geometry.neighbours import groups

NO_FIT = "overlaps others, but too slightly or inconsistently to fix its pose"
_BARE = 100  # features, below which a photo counts as having no texture


def no_parallax(source: Path) -> SplatworksError:
    """The error for a camera that stayed where it was."""
    return SplatworksError(
        f"{source} has no parallax: the camera stands still or turns on the spot, so depth cannot be measured. "
        "Walk around the subject, or step sideways between shots. If it is the subject that turns, "
        "use `splatworks scan`."
    )


def too_few_placed(
    source: Path, placed: int, features: Sequence[int], inliers: dict[Pair, int], repeats: int
) -> SplatworksError:
    """The error for a low registration, given each key's number of features and each pair's verified matches."""
    count, sizes = len(features), np.bincount(linked_groups(len(features), inliers, FIRM))
    if np.median(features) < _BARE:
        cause = (
            f"too little texture (a typical picture has {np.median(features):.0f} features). "
            "Include patterned surfaces, add light, and avoid blur."
        )
    elif sizes.max() < max(3, count / 2):
        cause = (
            f"too little overlap (at most {sizes.max()} of them are firmly linked by what they show). "
            "Take smaller steps, so that neighbours share two thirds of their view, and keep to one scene."
        )
    else:
        cause = (
            "they overlap but show too little parallax, or fit no single rigid scene. "
            "Move the camera around the subject instead of turning it, and keep the subject still."
        )
    aside = f" (not counting {repeats} that nearly repeat others)" if repeats else ""
    return SplatworksError(f"Only {placed} of the {count} pictures of {source}{aside} could be placed: {cause}")


def linked_groups(count: int, inliers: dict[Pair, int], least: int = MIN_INLIERS) -> np.ndarray:
    """A label (count,) shared by the photos joined by pairs with at least that many verified matches."""
    return groups(count, (pair for pair, number in inliers.items() if number >= least))


def why_not_placed(placed: Sequence[int], features: Sequence[int], inliers: dict[Pair, int]) -> dict[int, str]:
    """The reason for each photo that is not among `placed`."""
    group = linked_groups(len(features), inliers)
    sizes, main = np.bincount(group), group[placed[0]]

    def reason(i: int) -> str:
        if features[i] < _BARE:
            return f"too little texture or too blurred ({features[i]} features)"
        if sizes[group[i]] == 1:
            return "no overlap with any other picture"
        if group[i] != main:
            return f"in a group of {sizes[group[i]]} that has no overlap with the rest"
        return NO_FIT

    return {i: reason(i) for i in sorted(set(range(len(features))) - set(placed))}


def only_turns(matches: Iterable[Sequence[np.ndarray]], pairs: int) -> bool:
    """Whether turning the camera explains nearly all of `pairs` sets of matches: (M, 2) pixels from the centre, twice.

    The mappers cannot be left to notice: with a wrong focal length, a panorama fits a flat scene perfectly.
    """
    moved = 0
    for first, second in matches:
        moved += _parallax(first, second) > 1.0
        if moved > 0.1 * pairs:
            return False
    return pairs > 0


def _parallax(first: np.ndarray, second: np.ndarray) -> float:
    """The pixels of motion that remain, for most matches, after the best rotation under the best radial lens."""
    from scipy.optimize import least_squares

    both = np.stack([first, second])[:, :: max(1, len(first) // 200)]
    radius = np.abs(both).max()

    def residuals(lens: np.ndarray) -> np.ndarray:
        focal, bend = radius * np.exp(lens[0]), 1 + lens[1] * ((both / radius) ** 2).sum(2, keepdims=True)
        rays = np.concatenate([both * bend, np.full_like(bend, focal)], 2)
        a, b = rays / np.linalg.norm(rays, axis=2, keepdims=True)
        u, _, vt = np.linalg.svd(a.T @ b)
        return focal * (a @ u @ vt - b).ravel()

    fit = least_squares(residuals, [0.7, 0.0], bounds=([-0.7, -0.2], [3.0, 0.2]), loss="soft_l1", max_nfev=20)
    return float(np.percentile(np.linalg.norm(fit.fun.reshape(-1, 3), axis=1), 80))
