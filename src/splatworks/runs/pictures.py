"""Writing a picture for each photo."""

from collections import Counter
from collections.abc import Iterable, Sequence
from pathlib import Path

import numpy as np

from splatworks import progress
from splatworks.capture.names import folded
from splatworks.capture.picture_files import without_suffix
from splatworks.capture.types import Photo
from splatworks.formats.writing import write_parts
from splatworks.runs.scenes import to_bytes
from splatworks.threads import in_order


def picture_paths(photos: Sequence[Photo], folder: Path) -> list[Path]:
    """By stem; where stems repeat, with the photos' folders; and where that is not enough, with their suffixes too."""
    stems = [without_suffix(photo.name) for photo in photos]
    for names in [stem.rpartition("/")[2] for stem in stems], stems:
        if max(Counter(folded(name) for name in names).values()) == 1:
            return [folder / f"{name}.png" for name in names]
    return [folder / f"{photo.name}.png" for photo in photos]


def write_pictures(title: str, pictures: Iterable[np.ndarray], files: Sequence[Path]) -> None:
    """`pictures` are (H, W, 3) or (H, W), from 0 to 1."""

    def save(task: tuple[np.ndarray, Path]) -> None:
        pixels, file = task
        write_parts(file, [_png(pixels)])

    # Compressing a picture takes longer than drawing it, so several are compressed while the next is drawn.
    with progress.task(title, len(files)) as update:
        for done, _ in enumerate(in_order(save, zip(map(to_bytes, pictures), files, strict=True)), 1):
            update(done)


def _png(pixels: np.ndarray) -> np.ndarray:
    """Pillow tries every filter on every row. One filter takes two thirds of the time, for a sixth more bytes."""
    import cv2

    options = [cv2.IMWRITE_PNG_COMPRESSION, 1, cv2.IMWRITE_PNG_STRATEGY, cv2.IMWRITE_PNG_STRATEGY_RLE]
    options += [cv2.IMWRITE_PNG_FILTER, cv2.IMWRITE_PNG_FILTER_UP]
    if pixels.ndim == 3:
        cv2.cvtColor(pixels, cv2.COLOR_RGB2BGR, pixels)
    return cv2.imencode(".png", pixels, options)[1]
